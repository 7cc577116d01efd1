"""The analysis of one file: its top level, the summary of each definition, and its functions."""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

from mypy import nodes
from mypy.options import Options

from hesper_typed.shapes.values import OPAQUE

from .domain.rewriting import holds_sizes
from .domain.summaries import Access, Alias, Constant, Summary
from .domain.values import Reference, Value
from .following import mistakes_in_calls
from .guard import guarded
from .interpreter import classes, summarising
from .interpreter.frame import Diagnostic, File
from .interpreter.machine import Interpreter
from .interpreter.parameters import written_self
from .symbols import Symbols
from .syntax import analysed, configs
from .syntax.annotations import AnnotationReader
from .syntax.index import AliasDefinition, Index
from .syntax.writes import WriteFinder

S = TypeVar("S", bound=Summary)


class Analysis:
    """Everything is worked out when it is first asked for, since files in a cycle ask each other.

    Of a file without tensors, only what a model may take from it is read: see `configs`.
    """

    def __init__(
        self,
        tree: nodes.MypyFile,
        modules: Mapping[str, nodes.MypyFile],
        summarise: Callable[[nodes.MypyFile, str], Summary | None],
        options: Options,
        has_tensors: bool,
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.frames: list[Interpreter] = []
        self._has_tensors = has_tensors
        index = Index(tree)
        symbols = Symbols(modules, index.classes, summarise)
        reader = AnnotationReader(tree, index, symbols, options, self._note_mistake)
        writes = WriteFinder(tree, lambda function: has_tensors or configs.is_read(function))
        self.file = File(tree, index, writes, symbols, reader, options.check_untyped_defs)
        self._summaries: dict[str, Summary | None] = {}
        self._top_level: Interpreter | None = None

    def summary(self, name: str) -> Summary | None:
        self._run_top_level()
        owner, _, last = name.rpartition(".")
        if owner == self.file.tree.fullname and last in self.file.globals:
            return Constant(self.file.globals[last])
        if name not in self._summaries:
            self._summaries[name] = None
            guarded(lambda: self._summarise(name, owner, last))
        return self._summaries[name]

    def summaries(self) -> dict[str, Summary]:
        self._run_top_level()
        index, module = self.file.index, self.file.tree.fullname
        variables = [name for name, value in self.file.globals.items() if holds_sizes(value)]
        aliases = [
            name for name, found in index.top_level.items() if isinstance(found, AliasDefinition)
        ]
        for name in (
            *(f"{module}.{name}" for name in (*variables, *aliases)),
            *index.classes,
            *index.functions,
        ):
            summary = self.summary(name)
            self._summaries[name] = summary
        return {name: found for name, found in sorted(self._summaries.items()) if found is not None}

    def check(self) -> None:
        top_level = self._run_top_level()
        self.frames.append(top_level)
        for function in self.file.index.bodies:
            guarded(lambda: self._check_function(function))  # noqa: B023
        self.diagnostics += [found for frame in self.frames for found in frame.diagnostics]
        guarded(lambda: self.diagnostics.extend(mistakes_in_calls(self.frames)))

    def _run_top_level(self) -> Interpreter:
        if self._top_level is None:
            frame = self._top_level = Interpreter.at_top_level(self.file)
            body = self.file.tree.defs
            if not self._has_tensors:
                body = list(filter(configs.may_be_constant, body))
            guarded(lambda: frame.run(body))
        return self._top_level

    def _check_function(self, function: nodes.FuncDef) -> None:
        frame = Interpreter.inside(self.file, function)
        receiver: Value = OPAQUE
        if analysed.access_of(function) is Access.CLASS_METHOD:
            receiver = Reference(function.info.fullname)
        elif frame.receiver:
            receiver = written_self(frame, function.info.fullname)
        frame.check(receiver)
        self.frames.append(frame)

    def _summarise(self, name: str, owner: str, last: str) -> None:
        """Each stage is stored, so that a definition that uses itself sees what is known."""
        index, file = self.file.index, self.file
        if name in index.classes and self._is_of_use(name):
            self._summarise_class(index.classes[name])
        elif (statement := index.functions.get(name)) and self._is_of_use(owner):
            self._summaries[name] = summary = summarising.signature_summary(file, statement)
            self._summaries[name] = summary = summarising.with_effects(file, statement, summary)
            if self._has_tensors or summarising.is_sized(file, summary.overloads[0].result):
                self._summaries[name] = summarising.with_result(file, statement, summary)
        elif statement and configs.is_helper(statement) and "@" not in owner:
            self._summaries[name] = summarising.helper_summary(file, statement)
        elif owner in index.classes:
            self.summary(owner)
        elif isinstance(alias := index.top_level.get(last), AliasDefinition) and self._has_tensors:
            self._summaries[name] = Alias(file.annotations.alias(alias))

    def _summarise_class(self, definition: nodes.ClassDef) -> None:
        name, file = definition.info.fullname, self.file
        if definition.info.typeddict_type is not None:
            self._summaries[name] = Alias(file.annotations.record(definition.info))
            return
        for constant, value in classes.class_constants(file, definition).items():
            self._summaries[f"{name}.{constant}"] = Constant(value)
        self._summaries[name] = summary = classes.declarations(file, definition)
        settled = set(self._summaries)
        self._summaries[name] = summary = classes.with_attributes(file, definition, summary)
        for rounds in itertools.count() if summary.rebound else ():
            earlier = summary
            summary = classes.with_later_stores(file, definition, earlier, rounds)
            # A property that was summarised meanwhile took the attributes so far for final.
            self._summaries = {key: self._summaries[key] for key in settled} | {name: summary}
            if summary == earlier:
                break

    def _is_of_use(self, owner: str) -> bool:
        definition = self.file.index.classes.get(owner)
        if definition is None:
            return self._has_tensors
        # One inside a function is out of other files' reach.
        is_config = configs.is_config(definition.info) and "@" not in owner
        return not definition.info.is_enum and (self._has_tensors or is_config)

    def _note_mistake(self, node: nodes.Context, mistake: Exception) -> None:
        self.diagnostics.append(Diagnostic.of(node, mistake))
