"""Uniformity analysis: finds a barrier that only some invocations of a workgroup reach.

That hangs or corrupts a GPU, and wgpu does not check for it. As in WGSL's specification, values and
control flow become a dependence graph, and no barrier may depend on a non-uniform source. Where the
rules are simplified, it is towards accepting.
"""

import graphlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from hesper_typed.wgsl import syntax as s
from hesper_typed.wgsl.analysis.reflection import SUBGROUP_FUNCTIONS, Reflection
from hesper_typed.wgsl.analysis.screening import BARRIERS
from hesper_typed.wgsl.trampoline import Recursive, run

_UNIFORM_BUILTINS: Final = ("workgroup_id", "num_workgroups", "subgroup_size", "num_subgroups")


class Divergence(NamedTuple):
    """The line of a barrier, from 1, and the non-uniform value on which reaching it depends."""

    line: int
    cause: str

    def __str__(self) -> str:
        return (
            "a barrier is under non-uniform control flow: every invocation of a workgroup "
            f"has to reach it, but a branch, loop or `return` depends on {self.cause}"
        )


def find_divergence(module: Reflection, entry: s.Function) -> Divergence | None:
    """The first barrier that `entry` reaches under non-uniform control flow, if there is one."""
    functions = _callees_first(module, entry)
    if not any(name in BARRIERS for function in functions for name in function.callees):
        return None
    graph = _Graph(module)
    for function in functions[:-1]:
        graph.summaries[function.name] = _summarise(graph, function)
    inputs = {
        place: _Flow(varying=f"`{place}`")
        for builtin, place in module.builtin_inputs(entry).items()
        if builtin not in _UNIFORM_BUILTINS
    }
    _FunctionWalk(graph, inputs).compound(entry.body)
    if _Flow(*graph.barriers.values()).cause_of_variation():  # One search settles most shaders.
        for barrier in sorted(graph.barriers, key=lambda call: call.span):
            if cause := graph.barriers[barrier].cause_of_variation():
                return Divergence(module.unit.line(barrier), cause)
    return None


def _callees_first(module: Reflection, entry: s.Function) -> list[s.Function]:
    """The functions that `entry` reaches, and then itself. Empty if any is recursive."""
    calls: dict[s.Function, list[s.Function]] = {}
    pending = [entry]
    for function in pending:
        if function not in calls:
            known = (name for name in function.callees if name in module.functions)
            calls[function] = [module.functions[name] for name in known]
            pending += calls[function]
    try:
        return list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError:
        return []  # The compiler will say so.


class _Flow:
    """A node of the dependence graph: a value, or the fact of reaching a point.

    It is non-uniform if any of its sources is. A loop's back edge adds sources later.
    """

    def __init__(self, *sources: "_Flow", varying: str | None = None) -> None:
        self.sources = list(sources)
        self.varying = varying
        """A description, if this is itself a source of non-uniformity."""

    def ancestors(self) -> Iterator["_Flow"]:
        """Itself and all that it depends on, the nearest first."""
        seen, found = {self}, [self]
        for flow in found:
            yield flow
            for source in flow.sources:
                if source not in seen:
                    seen.add(source)
                    found.append(source)

    def cause_of_variation(self) -> str | None:
        return next((flow.varying for flow in self.ancestors() if flow.varying), None)


def _join(flows: Iterable[_Flow]) -> _Flow:
    distinct = list(dict.fromkeys(flows))
    return distinct[0] if len(distinct) == 1 else _Flow(*distinct)


class _Variable:
    """A `var` or a parameter, which pointers may alias."""


_Meaning: TypeAlias = _Flow | _Variable


@dataclass
class _State:
    """A point in a function: its control dependence, and what each variable then holds."""

    control: _Flow
    values: dict[_Variable, _Flow]

    def under(self, *conditions: _Flow) -> "_State":
        return _State(_Flow(self.control, *conditions), dict(self.values))


def _merge(states: Sequence[_State]) -> _State:
    values: dict[_Variable, _Flow] = dict(states[0].values) if states else {}
    for state in states[1:]:
        for variable, value in state.values.items() - states[0].values.items():
            values[variable] = _join((values.get(variable, value), value))
    return _State(_join(state.control for state in states), values)


class _Output(NamedTuple):
    """What a function's result, or what it stores through a pointer, depends on."""

    parameters: list[int]
    varying: str | None

    def given(self, arguments: Sequence[_Flow]) -> _Flow:
        return _Flow(*(arguments[at] for at in self.parameters), varying=self.varying)


class _Summary(NamedTuple):
    """Of a function. Each call site adds its own sources to `entry` and to the `parameters`."""

    entry: _Flow
    parameters: list[_Flow]
    result: _Output
    pointers: dict[int, _Output]


class _Graph:
    """What the walks of all the functions share."""

    def __init__(self, module: Reflection) -> None:
        self.memory: dict[str, _Meaning] = {
            each.name: _Flow(varying=f"`{each.name}`, which invocations write")
            for each in module.globals
            if each.access == "read_write"
        }
        self.summaries: dict[str, _Summary] = {}
        self.barriers: dict[s.Call, _Flow] = {}
        """What must be uniform at each."""


def _summarise(graph: _Graph, function: s.Function) -> _Summary:
    variables = {_Variable(): _Flow() for _ in function.parameters}
    names = (parameter.name for parameter in function.parameters)
    walk = _FunctionWalk(graph, dict(zip(names, variables, strict=True)))
    walk.state.values.update(variables)
    entry, parameters = walk.state.control, list(variables.values())
    walk.compound(function.body)
    ends = [walk.state, *(state for _, state in walk.jumps)]

    def output(flow: _Flow) -> _Output:
        sources = set(flow.ancestors())
        used = [at for at, parameter in enumerate(parameters) if parameter in sources]
        return _Output(used, flow.cause_of_variation())

    pointers = {
        at: output(_join(end.values[variable] for end in ends if variable in end.values))
        for at, variable in enumerate(variables)
        if function.parameters[at].type.name == "ptr"
    }
    return _Summary(entry, parameters, output(walk.result), pointers)


class _FunctionWalk:
    """Adds one function's statements to the graph, in order."""

    def __init__(self, graph: _Graph, parameters: Mapping[str, _Meaning]) -> None:
        self.state = _State(_Flow(), {})
        self.result = _Flow()
        self.jumps: list[tuple[str, _State]] = []
        """Each `break`, `continue` and `return` whose target is still to come."""
        self._graph = graph
        self._names = ChainMap(dict(parameters), graph.memory)

    def compound(self, compound: s.Compound) -> None:
        with self._scope():
            for statement in compound.statements:
                self._statement(statement)

    def _statement(self, statement: s.Statement | None) -> None:
        match statement:
            case s.Variable():
                self._declare(statement)
            case s.Assignment(None, _, value) | (s.Call() as value):
                self._value(value)
            case s.Assignment(target, "=", value) if target and _is_whole_variable(target):
                self._store(target, self._value(value))
            case s.Assignment(target, _, value) if target:
                # A store to a part of a variable, or one such as `+=`, keeps its old dependences.
                self._store(target, self._value(target, value))
            case s.Increment(target):
                self._store(target, self._value(target))
            case s.Compound():
                self.compound(statement)
            case s.If():
                self._if(statement)
            case s.Switch():
                self._switch(statement)
            case s.For(initializer, condition, update, body):
                with self._scope():
                    self._statement(initializer)
                    self._loop(condition, [body], update)
            case s.While(condition, body):
                self._loop(condition, [body], None)
            case s.Loop(body, continuing):
                self._loop(None, body.statements, continuing)
            case s.BreakIf(condition):
                self._break_if(condition)
            case s.Jump("break" | "continue" as keyword):
                self._jump(keyword)
            case s.Return(result):
                if result:
                    self.result.sources += [self._value(result), self.state.control]
                self._jump("return")

    def _jump(self, keyword: str) -> None:
        self.jumps.append((keyword, self.state))
        self.state = _State(_Flow(), {})  # What follows is unreachable, and so adds nothing.

    def _declare(self, declaration: s.Variable) -> None:
        name, initializer = declaration.name, declaration.initializer
        value = self._value(initializer) if initializer else _Flow()
        if declaration.keyword == "var":
            self._names[name] = variable = _Variable()
            self.state.values[variable] = value
        elif isinstance(initializer, s.Unary) and initializer.operator == "&":
            self._names[name] = self._root_variable(initializer) or value
        else:
            self._names[name] = value

    def _store(self, place: s.Expression, value: _Flow) -> None:
        if variable := self._root_variable(place):
            self.state.values[variable] = _Flow(value, self.state.control)

    def _root_variable(self, place: s.Expression) -> _Variable | None:
        *_, root = _access_path(place)
        meaning = self._names.get(root.name) if isinstance(root, s.Identifier) else None
        return meaning if isinstance(meaning, _Variable) else None

    def _if(self, statement: s.If) -> None:
        with self._branches() as ends:
            for branch in statement.branches:
                condition = self._value(branch.condition)
                otherwise = self.state.under(condition)
                self.state = otherwise.under()
                self.compound(branch.body)
                ends.append(self.state)
                self.state = otherwise
            if statement.otherwise:
                self.compound(statement.otherwise)
            ends.append(self.state)

    def _switch(self, statement: s.Switch) -> None:
        with self._branches() as ends:
            earlier, choice = len(self.jumps), self._value(statement.selector)
            before = self.state
            for case in statement.cases:
                self.state = before.under(choice)
                self.compound(case.body)
                ends.append(self.state)
            ends += self._take_jumps("break", earlier)

    def _loop(
        self,
        condition: s.Expression | None,
        body: Sequence[s.Statement],
        continuing: s.Statement | None,
    ) -> None:
        with self._branches() as ends, self._scope():
            earlier, before = len(self.jumps), self.state
            head = _State(_Flow(before.control), {x: _Flow(y) for x, y in before.values.items()})
            self.state = head.under()
            if condition:
                self._break_if(condition)
            for statement in body:
                self._statement(statement)
            self.state = _merge([self.state, *self._take_jumps("continue", earlier)])
            self._statement(continuing)
            head.control.sources.append(self.state.control)
            for variable, value in head.values.items():
                value.sources.append(self.state.values.get(variable, value))
            ends += self._take_jumps("break", earlier)

    def _break_if(self, condition: s.Expression) -> None:
        value = self._value(condition)
        self.jumps.append(("break", self.state.under(value)))
        self.state = self.state.under(value)

    def _take_jumps(self, keyword: str, earlier: int) -> list[_State]:
        """Removes and returns the jumps of that kind, but for the `earlier` ones."""
        jumps = self.jumps[earlier:]
        self.jumps[earlier:] = [jump for jump in jumps if jump[0] != keyword]
        return [state for kind, state in jumps if kind == keyword]

    @contextmanager
    def _branches(self) -> Iterator[list[_State]]:
        """Collects the ends of a statement's paths. They reconverge, unless one jumped past."""
        ends: list[_State] = []
        control, earlier = self.state.control, len(self.jumps)
        yield ends
        self.state = _merge(ends)
        if len(self.jumps) == earlier:
            self.state.control = control

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    def _value(self, *expressions: s.Expression) -> _Flow:
        return run(self._dependences(expressions))

    def _dependences(self, expressions: Sequence[s.Expression]) -> Recursive[_Flow]:
        sources, pending = [], list(reversed(expressions))
        while pending:
            match expression := pending.pop():
                case s.Identifier(name):
                    meaning = self._names.get(name)
                    if isinstance(meaning, _Variable):
                        meaning = self.state.values.get(meaning)
                    sources += [meaning] if meaning else []
                case s.Binary(left, _, right) | s.Index(left, right):
                    pending += right, left
                case s.Member(s.Identifier(name), member) if name not in self._names:
                    meaning = self._names.get(f"{name}.{member}")  # A built-in input in a struct.
                    sources += [meaning] if isinstance(meaning, _Flow) else []
                case s.Member(operand) | s.Unary(_, operand):
                    pending.append(operand)
                case s.Call():
                    sources.append((yield self._call(expression)))
        return _join(sources)

    def _call(self, call: s.Call) -> Recursive[_Flow]:
        name, values = call.callee.name, []
        for argument in call.arguments:
            values.append((yield self._dependences([argument])))
        if summary := self._graph.summaries.get(name):
            summary.entry.sources.append(self.state.control)
            if len(values) != len(summary.parameters):  # The compiler will say so.
                return _Flow()
            for parameter, value in zip(summary.parameters, values, strict=True):
                parameter.sources.append(value)
            for at, output in summary.pointers.items():
                self._store(call.arguments[at], output.given(values))
            return summary.result.given(values)
        if name in BARRIERS:
            # `workgroupUniformLoad` also needs a uniform address.
            path = (part for argument in call.arguments for part in _access_path(argument))
            address = yield self._dependences([x.index for x in path if isinstance(x, s.Index)])
            self._graph.barriers[call] = _Flow(self.state.control, address)
            return _Flow()
        if name in SUBGROUP_FUNCTIONS:
            return _Flow(varying="a subgroup operation")
        return _Flow() if name == "arrayLength" else _join(values)


def _access_path(place: s.Expression) -> Iterator[s.Expression]:
    """`place` and each expression that it is a part of, or points to, down to the variable."""
    yield place
    while isinstance(place, s.Index | s.Member | s.Unary):
        place = place.operand if isinstance(place, s.Unary) else place.base
        yield place


def _is_whole_variable(place: s.Expression) -> bool:
    return not any(isinstance(part, s.Index | s.Member) for part in _access_path(place))
