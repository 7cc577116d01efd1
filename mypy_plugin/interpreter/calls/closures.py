"""Closures: the variables that lambdas and nested functions capture, and their calls."""

from dataclasses import replace

from mypy import nodes
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.values import OPAQUE

from ...domain.declared_types import binders_in
from ...domain.traversal import erased, without_contents
from ...domain.values import Closure, Value
from ...syntax.definitions import inner_function
from ...syntax.walk import Path
from ..machine.frame import Arguments, Frame
from . import functions
from .summaries import propagate_effects


def closure_of(frame: Frame, node: nodes.LambdaExpr | nodes.FuncDef) -> Closure:
    """Captures the free variables, and the size names that its own parameters do not bind."""
    file = frame.file
    used = file.memoised((closure_of, node), lambda: _names_in(node))
    captured = {name: value for name, value in capturable(frame).items() if name in used}
    if isinstance(node, nodes.LambdaExpr):
        file.index.lambdas[node] = frame.scope
        file.writes.by_function[node] = frame.writes.of_lambda()
        return Closure(node, file.name, captured, {}, frame.identity)
    parameters = file.annotations.signature(node).parameters
    own = {axis.name for axis in binders_in(*(parameter.declared for parameter in parameters))}
    outer = {name: size for name, size in frame.bindings().sizes.items() if name not in own}
    return Closure(node, file.name, captured, {**frame.given, **outer}, frame.identity)


def capturable(frame: Frame) -> dict[str, Value]:
    """The variables as an inner function may find them, whenever it is called."""
    writes, captured = frame.writes, {}
    for (name, *attributes), value in frame.state.variables.items():
        if not attributes:
            is_stable = writes.is_stable(name) or name not in writes.counts
            is_mutated = name in writes.mutated or name in writes.mutated_within
            value = without_contents(value) if is_mutated else value
            captured[name] = value if is_stable else erased(value)
    return captured


def call_closure(frame: Frame, closure: Closure, arguments: Arguments) -> Value:
    """Calls a closure. In the frame that made it, it sees the variables' current values."""
    node, file = closure.node, frame.symbols.file(closure.module)
    if file is None or (node not in file.index.lambdas and node not in file.index.inner):
        return functions.call_unknown(frame, arguments)
    if closure.frame == frame.identity and not _is_in_own_lambda(frame):
        closure = replace(closure, captured={**closure.captured, **_live(frame, closure)})
    if frame.uncalled_lambdas.pop(node, None) or (
        isinstance(node, nodes.LambdaExpr) and frame.is_checking and closure.frame == frame.identity
    ):
        return _call_in_place(frame, closure, arguments)
    title = node.name if isinstance(node, nodes.FuncDef) else "a lambda"
    return functions.call(frame, inner_function(file, node), title, arguments, closure=closure)


def _names_in(node: nodes.FuncItem) -> set[str]:
    parts = get_subexpressions(node.body)
    names = {part.name for part in parts if isinstance(part, nodes.NameExpr)}
    has_super = any(isinstance(part, nodes.SuperExpr) for part in parts)
    return names | {"self"} if has_super else names


def _live(frame: Frame, closure: Closure) -> dict[str, Value]:
    """A name that is assigned once may since have been hidden by a comprehension's variable."""
    writes, variables = frame.writes, frame.state.variables
    used = frame.file.memoised((closure_of, closure.node), lambda: _names_in(closure.node))
    names = (name for name in used if (name,) in variables and name not in writes.shared)
    return {
        name: variables[name,]
        for name in names
        if name not in closure.captured or writes.counts[name] > 1 or name in writes.mutated
    }


def _call_in_place(frame: Frame, closure: Closure, arguments: Arguments) -> Value:
    """Inlines a lambda of the checked function, so that errors are reported inside it."""
    node, context = closure.node, frame.context
    assert isinstance(node, nodes.LambdaExpr)
    function = inner_function(frame.file, node)
    bound = functions.bind(frame, function, function.signature, arguments)
    if bound is None or node in context.stack:
        return OPAQUE
    values = {
        **closure.captured,
        **{p.name: bound.get(p.name, OPAQUE) for p in function.signature.parameters},
    }
    variables: dict[Path, Value] = {(name,): value for name, value in values.items()}
    outer, frame.state = frame.state, replace(frame.state, variables=variables)
    context.stack.append(node)
    result = frame.evaluate(node.expr())
    context.stack.pop()
    end, frame.state = frame.state, outer
    propagate_effects(outer, end)
    return result


def _is_in_own_lambda(frame: Frame) -> bool:
    stack = frame.context.stack
    return bool(stack) and stack[-1] is not frame.function
