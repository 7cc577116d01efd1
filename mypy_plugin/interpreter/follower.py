"""An interpreter that knows no names of sizes, and goes into the functions that it calls."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

from mypy import nodes

from hesper_typed.shapes.shape import ANY_SHAPE
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain.rewriting import Rewriter, renewed
from ..domain.summaries import Access
from ..domain.values import HELD, Instance, Method, Reference, Value
from ..syntax import analysed
from ..syntax.decorators import keeps_signature
from ..syntax.statements import functions_in
from ..syntax.writes import BUILDERS
from . import calls, classes, functions
from .frame import Arguments, Diagnostic, File
from .inheritance import is_redefined
from .machine import Interpreter
from .matching import refine
from .objects import as_base, matcher_for
from .summarising import lasting, returned

_RECEIVER: Final = "<receiver>"
_WITHOUT_NAMES: Final = Rewriter(
    lambda size: UNKNOWN if size.value is None else size, lambda _: ANY_SHAPE
)


@dataclass(frozen=True)
class _Visit:
    """What a body was run with, and what came of that."""

    given: Instance
    distrusted: frozenset[str]
    result: Value
    mistake: Diagnostic | None


@dataclass
class Course:
    """What the followers in one file share."""

    functions: Set[str]
    """The full names of those that are worth going into."""
    visits_left: int
    visits: dict[nodes.Statement, list[_Visit]] = field(default_factory=dict)
    active: set[nodes.Statement] = field(default_factory=set)

    @cached_property
    def classes(self) -> set[str]:
        """Those whose objects are worth building afresh."""
        return {name.rpartition(".")[0] for name in self.functions}


class Follower(Interpreter):
    doubts_loops = True
    course: Course

    @classmethod
    def start(cls, file: File, function: nodes.FuncDef | None, course: Course) -> list[Diagnostic]:
        """The mistakes on the way from a function, or from the top level."""
        frame = cls.inside(file, function) if function else cls.at_top_level(file)
        frame.course = course
        if function:
            is_method = analysed.access_of(function) in (Access.METHOD, Access.PROPERTY)
            receiver = _exact(Instance(function.info.fullname), {}) if is_method else OPAQUE
            functions.enter(frame, {}, receiver)
        frame.run(function.body.body if function else file.tree.defs)
        return frame.diagnostics

    def call(self, callee: Value, arguments: Arguments) -> Value:
        result = super().call(callee, arguments)
        if isinstance(callee, Method) and callee.name == "expect":
            return _WITHOUT_NAMES(result)
        if (function := self._body_of(callee)) is None:
            return result
        summary = self.symbols.function(function.fullname)
        bound = calls.bind(summary.overloads[0], arguments, summary.defaults) if summary else None
        if bound is None:
            return result
        receiver = callee.receiver if isinstance(callee, Method) else OPAQUE
        if isinstance(receiver, Instance) and function.is_class:
            receiver = Reference(receiver.class_name)
        followed = self._visit(function, Instance("", {_RECEIVER: receiver, **bound}))
        return result if followed is OPAQUE else followed

    def construct(self, class_name: str, arguments: Arguments) -> Instance:
        instance = super().construct(class_name, arguments)
        definition = self.file.index.classes.get(class_name)
        if definition is None or self.course.classes.isdisjoint(
            b.fullname for b in definition.info.mro
        ):
            return instance
        built = self._visit(definition, instance)
        return built if isinstance(built, Instance) else instance

    def remember(self, name: str, value: Size | TensorType) -> None:
        """The names of an `expect` are left out like any others."""

    def check_inner(self, function: nodes.FuncDef) -> None:
        """The first run has done that."""

    def report(self, code: str, message: str) -> None:
        """Notes, and what runs but looks wrong, are for the first run."""

    def report_mistake(self, mistake: Exception) -> None:
        """One in a `try` may be expected."""
        if not self.interruptions:
            super().report_mistake(mistake)

    def _body_of(self, callee: Value) -> nodes.FuncDef | None:
        """The function that a call is sure to run, if that is worth going into."""
        match callee:
            case Reference(name):
                access = {Access.FUNCTION}
            case Method(Reference(), method, owner):
                name, access = f"{owner}.{method}", {Access.FUNCTION, Access.CLASS_METHOD}
            case Method(Instance(class_name, arguments), method, owner) if HELD in arguments:
                name = f"{owner}.{method}"
                access = set() if is_redefined(self, class_name, method) else set(Access)
            case _:
                return None
        statement = self.file.index.functions.get(name)
        if name not in self.course.functions or not statement or not keeps_signature(statement):
            return None
        function, *overloads = functions_in(statement)
        if overloads or function.is_generator or function.is_coroutine or function.name in BUILDERS:
            return None
        return function if analysed.access_of(function) in access else None

    def _visit(self, definition: nodes.FuncDef | nodes.ClassDef, given: Instance) -> Value:
        """Runs a body once for the same values. After a mistake, the result is unknown."""
        nameless, distrusted = _WITHOUT_NAMES(given), frozenset(self.assigned_by_calls)
        assert isinstance(nameless, Instance)
        visits = self.course.visits.setdefault(definition, [])
        visit = next((v for v in visits if (v.given, v.distrusted) == (nameless, distrusted)), None)
        if visit is None:
            if definition in self.course.active or self.course.visits_left <= 0:
                return OPAQUE
            visit = _Visit(nameless, distrusted, *self._run_body(definition, nameless))
            visits.append(visit)
        if visit.mistake is None:
            return renewed(visit.result)
        if not self.interruptions:
            self.diagnostics.append(replace(visit.mistake, node=self.node, doubt=self.doubt))
        return OPAQUE

    def _run_body(
        self, definition: nodes.FuncDef | nodes.ClassDef, given: Instance
    ) -> tuple[Value, Diagnostic | None]:
        if isinstance(definition, nodes.FuncDef):
            frame = Follower.inside(self.file, definition)
        else:
            frame = classes.builder_frame(Follower, self.file, definition)
        frame.course, frame.assigned_by_calls = self.course, set(self.assigned_by_calls)
        self.course.visits_left -= 1
        self.course.active.add(definition)
        if isinstance(definition, nodes.FuncDef):
            result = frame._run_function(given)
        else:
            result = frame._run_builder(definition, given)
        self.course.active.remove(definition)
        return _WITHOUT_NAMES(result), frame._certain_mistake()

    def _run_builder(self, definition: nodes.ClassDef, given: Instance) -> Value:
        if (summary := self.symbols.class_summary(given.class_name)) is None:
            return OPAQUE
        end = classes.build(self, definition, summary, _exact(given, {}))
        held = {
            name: lasting(classes.kept_attribute(self, definition, summary, name, value))
            for name, value in classes.attributes_in(end).items()
            if name not in summary.rebound
        }
        return _exact(given, held)

    def _run_function(self, given: Instance) -> Value:
        assert self.function is not None
        arguments = dict(given.arguments)
        receiver = arguments.pop(_RECEIVER)
        functions.enter(self, arguments, receiver)
        owner = self.function.info
        view = as_base(self, receiver, owner.fullname) if isinstance(receiver, Instance) else OPAQUE
        matcher = matcher_for(self, self.signature, arguments, receiver, view)
        calls.check_arguments(matcher, self.signature, arguments, self.title)
        self.names, self.given = matcher.bindings, dict(matcher.given)
        self.run(self.function.body.body)
        return refine(matcher.describe(self.signature.result), returned(self))

    def _certain_mistake(self) -> Diagnostic | None:
        """A branch that is not decided may not be for these arguments."""
        found = next((diagnostic for diagnostic in self.diagnostics if not diagnostic.doubt), None)
        if found is None or found.cause:
            return found
        message = f"line {found.node.line}, in {self.title}: {found.message}"
        return replace(found, message=message, cause=found.node)


def _exact(instance: Instance, attributes: dict[str, Value]) -> Instance:
    """An object that is of its class, and of no subclass."""
    return replace(instance, arguments={**instance.arguments, HELD: Instance("", attributes)})
