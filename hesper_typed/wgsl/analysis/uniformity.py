"""Finds a barrier in WGSL that only some invocations of a workgroup reach.

That hangs or corrupts a GPU, and wgpu does not check for it. The rules are those of WGSL's
uniformity analysis. Where they are simplified, it is towards accepting.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.wgsl.analysis.flow import Flow, joined
from hesper_typed.wgsl.analysis.lexer import Statement, Tokens, split, statements, text_at, tokenize
from hesper_typed.wgsl.analysis.reflection import Declarations, EntryPoint

_BARRIER: Final = re.compile(r"(workgroup|storage|texture)Barrier|workgroupUniformLoad")
_ACROSS_LANES: Final = re.compile(r"(subgroup|quad)[A-Z]\w*")
_ASSIGNMENT: Final = re.compile(r"([-+*/%&|^]|<<|>>)?=|\+\+|--")
_UNIFORM_BUILTINS: Final = ("workgroup_id", "num_workgroups", "subgroup_size", "num_subgroups")


class Divergence(NamedTuple):
    """The line of a barrier, from 1, and the varying value on which reaching it depends."""

    line: int
    cause: str

    def __str__(self) -> str:
        return (
            "a barrier is under non-uniform control flow: every invocation of a workgroup "
            f"has to reach it, but a branch, loop or `return` depends on {self.cause}"
        )


def find_divergence(declarations: Declarations, entry: EntryPoint) -> Divergence | None:
    code = declarations.code
    if not _BARRIER.search(code):
        return None
    module = _Module(declarations)
    ids = {
        place: Flow(varying=f"`{place}`")
        for builtin, place in declarations.builtins(entry).items()
        if builtin not in _UNIFORM_BUILTINS
    }
    if definition := module.definitions.get(entry.name):  # Unless its brackets do not match.
        _Walk(module, ids).block(definition.block or ())
    if Flow(*module.barriers.values()).cause_of_variation():  # One search settles most shaders.
        for position, reached in sorted(module.barriers.items()):
            if cause := reached.cause_of_variation():
                return Divergence(code.count("\n", 0, position) + 1, cause)
    return None


class _Variable:
    """A `var` or a parameter, which pointers may give further names."""


_Meaning: TypeAlias = Flow | _Variable


@dataclass
class _State:
    """A point in a function: reaching it, and what each variable then holds."""

    control: Flow
    values: dict[_Variable, Flow]

    def under(self, *conditions: Flow) -> "_State":
        return _State(Flow(self.control, *conditions), dict(self.values))


class _Outcome(NamedTuple):
    """What a function's result, or what it leaves behind a pointer, depends on."""

    parameters: list[int]
    varying: str | None

    def given(self, arguments: Sequence[Flow]) -> Flow:
        return Flow(*(arguments[at] for at in self.parameters), varying=self.varying)


class _Function(NamedTuple):
    """Each call adds its own sources to `reached` and to the `parameters`."""

    reached: Flow
    parameters: list[Flow]
    result: _Outcome
    pointers: dict[int, _Outcome]


class _Module:
    def __init__(self, declarations: Declarations) -> None:
        self.definitions = {
            text_at(each.head, 1): each
            for each in statements(tokenize(declarations.code))
            if each.keyword == "fn" and text_at(each.head, 2) == "("
        }
        self.memory: dict[str, _Meaning] = {
            name: Flow(varying=f"`{name}`, which invocations write")
            for name in declarations.writable_variables
        }
        self.barriers: dict[int, Flow] = {}
        """Reaching each, by its position."""
        self._functions: dict[str, _Function | None] = {}

    def function(self, name: str) -> _Function | None:
        if name in self.definitions and name not in self._functions:
            self._functions[name] = None  # Should it call itself, the compiler will say so.
            self._functions[name] = self._summary(self.definitions[name])
        return self._functions.get(name)

    def _summary(self, definition: Statement) -> _Function:
        listed = definition.head[2].inside
        colons = [at for at, token in enumerate(listed) if token.text == ":"]
        variables = {_Variable(): Flow() for _ in colons}
        names = (text_at(listed, at - 1) for at in colons)
        walk = _Walk(self, dict(zip(names, variables, strict=True)))
        walk.state.values.update(variables)
        reached, parameters = walk.state.control, list(variables.values())
        walk.block(definition.block or ())
        ends = [walk.state, *(state for _, state in walk.jumps)]

        def outcome(flow: Flow) -> _Outcome:
            sources = set(flow.ancestors())
            used = [at for at, parameter in enumerate(parameters) if parameter in sources]
            return _Outcome(used, flow.cause_of_variation())

        pointers = {
            at: outcome(joined(end.values[variable] for end in ends if variable in end.values))
            for at, (colon, variable) in enumerate(zip(colons, variables, strict=True))
            if text_at(listed, colon + 1) == "ptr"
        }
        return _Function(reached, parameters, outcome(walk.result), pointers)


class _Walk:
    """Follows one function's statements in order."""

    def __init__(self, module: _Module, parameters: Mapping[str, _Meaning]) -> None:
        self.state = _State(Flow(), {})
        self.result = Flow()
        self.jumps: list[tuple[str, _State]] = []
        """Each `break`, `continue` and `return` whose target is still to come."""
        self._module = module
        self._names = ChainMap(dict(parameters), module.memory)

    def block(self, tokens: Tokens) -> None:
        with self._scope():
            self._sequence(list(statements(tokens)))

    def _sequence(self, body: Sequence[Statement]) -> None:
        for at, (head, block) in enumerate(body):
            match body[at].keyword, block:
                case _, None:
                    self._simple(head)
                case "if", _:
                    self._if(body, at)
                case "else", _:
                    pass
                case "switch", [*cases]:
                    self._switch(head, cases)
                case "for", [*inner] if text_at(head, 1) == "(":
                    start, test, step, *_ = (*split(head[1].inside, ";"), (), ())
                    with self._scope():
                        self._simple(start)
                        self._loop(test, [Statement((), inner)], [Statement(step, None)])
                case "while", _:
                    self._loop(head[1:], [Statement((), block)], [])
                case "loop", [*inner]:
                    parts = list(statements(inner))
                    steps = [each for each in parts if each.keyword == "continuing"]
                    self._loop((), [each for each in parts if each.keyword != "continuing"], steps)
                case _, [*inner]:
                    self.block(inner)

    def _simple(self, tokens: Tokens) -> None:
        word = text_at(tokens, 0)
        if word in ("let", "const", "var"):
            self._declare(tokens)
        elif word == "break" and len(tokens) > 1:
            self._break_if(tokens[2:])
        elif word in ("break", "continue", "return"):
            if len(tokens) > 1:
                self.result.sources += [self._value(tokens[1:]), self.state.control]
            self.jumps.append((word, self.state))
            self.state = _State(Flow(), {})  # Nothing comes from here, so it adds nothing.
        else:
            signs = [at for at, token in enumerate(tokens) if _ASSIGNMENT.fullmatch(token.text)]
            target = tokens[: signs[0]] if signs else ()
            # A store to a part of a variable, or one such as `+=`, keeps what that depended on.
            is_whole = text_at(tokens, len(target)) == "=" and all(
                token.text == "*" for token in target[:-1]
            )
            self._store(target, self._value(tokens[len(target) :] if is_whole else tokens))

    def _declare(self, tokens: Tokens) -> None:
        at = 4 if text_at(tokens, 1) == "<" else 1  # `var<function> name`
        name, rest = text_at(tokens, at), tokens[at + 1 :]
        value = self._value(rest)
        if tokens[0].text == "var":
            self._names[name] = variable = _Variable()
            self.state.values[variable] = value
        elif text_at(rest, 0) == "=" and text_at(rest, 1) == "&":
            self._names[name] = self._variable_in(rest) or value
        else:
            self._names[name] = value

    def _store(self, place: Tokens, value: Flow) -> None:
        if variable := self._variable_in(place):
            self.state.values[variable] = Flow(value, self.state.control)

    def _variable_in(self, place: Tokens) -> _Variable | None:
        for token in place:
            if token.text == "(":
                return self._variable_in(token.inside)
            if token.text.isidentifier():
                meaning = self._names.get(token.text)
                return meaning if isinstance(meaning, _Variable) else None
        return None

    def _if(self, body: Sequence[Statement], at: int) -> None:
        """The `if` at that place, with each `else` that follows it."""
        with self._branches() as ends:
            while True:
                head, block = body[at]
                otherwise = self.state.under(self._value(head))
                self.state = otherwise.under()
                self.block(block or ())
                ends.append(self.state)
                self.state, at = otherwise, at + 1
                if at == len(body) or body[at].keyword != "else":
                    break
            if any(token.text == "if" for token in head):
                ends.append(otherwise)

    def _switch(self, selector: Tokens, cases: Tokens) -> None:
        with self._branches() as ends:
            earlier, choice = len(self.jumps), self._value(selector)
            before = self.state
            for _, block in statements(cases):
                self.state = before.under(choice)
                self.block(block or ())
                ends.append(self.state)
            ends += self._arrivals("break", earlier)

    def _loop(self, test: Tokens, body: Sequence[Statement], step: Sequence[Statement]) -> None:
        with self._branches() as ends, self._scope():
            earlier, before = len(self.jumps), self.state
            top = _State(Flow(before.control), {x: Flow(y) for x, y in before.values.items()})
            self.state = top.under()
            if test:
                self._break_if(test)
            self._sequence(body)
            self.state = _merged([self.state, *self._arrivals("continue", earlier)])
            self._sequence(step)
            top.control.sources.append(self.state.control)
            for variable, value in top.values.items():
                value.sources.append(self.state.values.get(variable, value))
            ends += self._arrivals("break", earlier)

    def _break_if(self, test: Tokens) -> None:
        condition = self._value(test)
        self.jumps.append(("break", self.state.under(condition)))
        self.state = self.state.under(condition)

    def _arrivals(self, word: str, earlier: int) -> list[_State]:
        """Takes out the jumps of that kind, but for the `earlier` ones."""
        jumps = self.jumps[earlier:]
        self.jumps[earlier:] = [jump for jump in jumps if jump[0] != word]
        return [state for kind, state in jumps if kind == word]

    @contextmanager
    def _branches(self) -> Iterator[list[_State]]:
        """Collects the ends of a statement's paths. They meet again, unless one jumped past."""
        ends: list[_State] = []
        control, earlier = self.state.control, len(self.jumps)
        yield ends
        self.state = _merged(ends)
        if len(self.jumps) == earlier:
            self.state.control = control

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    def _value(self, tokens: Tokens) -> Flow:
        sources = []
        for at, (text, position, inside) in enumerate(tokens):
            before = text_at(tokens, at - 1)
            if text == "(" and before.isidentifier():
                sources.append(self._call(before, inside, position))
            elif inside:
                sources.append(self._value(inside))
            elif before != ".":
                field = "".join(token.text for token in tokens[at : at + 3])  # As in `ids.lane`.
                meaning = self._names.get(text) or self._names.get(field)
                flow = self.state.values.get(meaning) if isinstance(meaning, _Variable) else meaning
                sources += [flow] if flow else []
        return joined(sources)

    def _call(self, name: str, inside: Tokens, position: int) -> Flow:
        arguments = [argument for argument in split(inside, ",") if argument]
        values = [self._value(argument) for argument in arguments]
        if function := self._module.function(name):
            function.reached.sources.append(self.state.control)
            if len(values) != len(function.parameters):  # As with the comma of `array<u32, 2>`.
                return Flow()
            for parameter, value in zip(function.parameters, values, strict=True):
                parameter.sources.append(value)
            for at, outcome in function.pointers.items():
                self._store(arguments[at], outcome.given(values))
            return function.result.given(values)
        if _BARRIER.fullmatch(name):
            indices = (self._value(token.inside) for token in inside if token.text == "[")
            self._module.barriers[position] = Flow(self.state.control, *indices)
            return Flow()
        if _ACROSS_LANES.fullmatch(name):
            return Flow(varying="a subgroup operation")
        return Flow() if name == "arrayLength" else joined(values)


def _merged(states: Sequence[_State]) -> _State:
    values: dict[_Variable, Flow] = dict(states[0].values) if states else {}
    for state in states[1:]:
        for variable, value in state.values.items() - states[0].values.items():
            values[variable] = joined((values.get(variable, value), value))
    return _State(joined(state.control for state in states), values)
