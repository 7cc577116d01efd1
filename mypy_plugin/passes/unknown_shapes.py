"""Finds where an annotated function loses track of a tensor, for `shape-unknown`."""

from collections.abc import Iterator

from mypy import nodes
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.values import OPAQUE

from ..domain import fullnames
from ..domain.declared_types import is_shaped
from ..domain.printing import show
from ..domain.traversal import tensors_in
from ..domain.values import Instance, Value
from ..interpreter.machine.diagnostics import Diagnostic
from ..interpreter.machine.frame import Frame
from ..interpreter.operations.matching import Matcher
from ..syntax.walk import Path, path_of, statements_in, targets_of


def losses_in(frame: Frame) -> Iterator[Diagnostic]:
    """The expressions whose shape is not known though their operands' are. Each variable once."""
    for inner in frame.inner_frames[-1:]:
        yield from losses_in(inner)
    parameters, observed = frame.signature.parameters, frame.observed
    annotations = (frame.signature.result, *(parameter.declared for parameter in parameters))
    if frame.function is None or frame.is_wrong or not any(map(is_shaped, annotations)):
        return
    matcher = Matcher(frame, frame.names)
    explained: set[Path] = {(p.name,) for p in parameters if _is_lost(matcher.describe(p.declared))}
    targets, excused = _targets(frame.function.body), _excused(frame, frame.function.body)
    for expression in get_subexpressions(frame.function.body):
        value, path = observed.get(expression), path_of(expression)
        if expression in excused or not (_is_lost(value) or _is_opaque_layer(frame, expression)):
            continue
        operands = (e for e in get_subexpressions(expression)[1:] if e not in excused)
        is_inherited = any(_is_lost(observed.get(operand)) for operand in operands)
        if not (
            is_inherited
            or expression in targets
            or (path and path[:1] in explained)
            or path in explained
        ):
            subject = f'"{".".join(path)}"' if path else "the result"
            message = f"the shape of {subject} is not known: {show(value)}"
            yield Diagnostic(expression, "shape-unknown", message)
        explained |= {path} if path else set()


def _targets(body: nodes.Block) -> set[nodes.Expression]:
    written = (t for statement in statements_in(body.body) for t in targets_of(statement) if t)
    loops = (e for e in get_subexpressions(body) if isinstance(e, nodes.GeneratorExpr))
    indices = (index for loop in loops for index in loop.indices)
    return {part for target in (*written, *indices) for part in get_subexpressions(target)}


def _excused(frame: Frame, body: nodes.Block) -> set[nodes.Expression]:
    """Expressions whose shape is stated at once: by an annotation, `expect` or a launch."""
    found = [
        statement.rvalue
        for statement in statements_in(body.body)
        if isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type
    ]
    for expression in get_subexpressions(body):
        match expression:
            case nodes.MemberExpr(name="expect", expr=tensor):
                found.append(tensor)
            case nodes.CallExpr(callee=callee) if (
                fullnames.public(frame.full_name(callee)) == fullnames.LAUNCH
            ):
                found.append(expression)
    return {part for expression in found for part in get_subexpressions(expression)}


def _is_lost(value: Value) -> bool:
    return any(not tensor.shape.is_known for tensor in tensors_in(value))


def _is_opaque_layer(frame: Frame, expression: nodes.Expression) -> bool:
    """A call of a plain `nn.Module`, whose result is not even known to be a tensor."""
    if not isinstance(expression, nodes.CallExpr) or frame.observed.get(expression) is not OPAQUE:
        return False
    is_given_tensor = any(any(tensors_in(frame.observed.get(a))) for a in expression.args)
    return is_given_tensor and isinstance(frame.observed.get(expression.callee), Instance)
