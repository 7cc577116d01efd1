"""The effect of each kind of statement."""

from mypy import nodes
from mypy.operators import op_methods
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain.declared import Plain
from ..domain.values import Series, Value, present
from . import containers, functions, loops, operators
from .assignment import assign
from .conditions import doubts_about, split
from .frame import Arguments, Frame
from .state import State, merge, path_of


def execute(frame: Frame, statement: nodes.Statement) -> None:
    match statement:
        case nodes.AssignmentStmt():
            _assignment(frame, statement)
        case nodes.ExpressionStmt(expr=expression):
            frame.evaluate(expression)
        case nodes.ReturnStmt(expr=expression):
            functions.give_back(frame, frame.evaluate(expression) if expression else None)
            _jump(frame, [])
        case nodes.OperatorAssignmentStmt():
            _update(frame, statement)
        case nodes.IfStmt():
            _if(frame, statement)
        case nodes.ForStmt():
            loops.run_for(frame, statement)
        case nodes.WhileStmt():
            loops.run_while(frame, statement)
        case nodes.AssertStmt(expr=expression):
            _assert(frame, expression)
        case nodes.RaiseStmt():
            frame.state.is_reachable = False
        case nodes.BreakStmt() if frame.loops:
            _jump(frame, frame.loops[-1].breaks)
        case nodes.ContinueStmt() if frame.loops:
            _jump(frame, frame.loops[-1].continues)
        case nodes.WithStmt():
            for expression, target in zip(statement.expr, statement.target, strict=True):
                frame.evaluate(expression)
                if target:
                    assign(frame, target, OPAQUE)
            _with(frame, statement.body)
        case nodes.TryStmt():
            _try(frame, statement)
        case nodes.MatchStmt():
            _match(frame, statement)
        case nodes.DelStmt(expr=target):
            for part in target.items if isinstance(target, nodes.TupleExpr) else [target]:
                if isinstance(part, nodes.IndexExpr):
                    containers.delete(frame, frame.evaluate(part.base))
        case nodes.FuncDef() | nodes.Decorator() | nodes.OverloadedFuncDef():
            frame.define(statement)


def _assignment(frame: Frame, statement: nodes.AssignmentStmt) -> None:
    if statement.is_alias_def:
        return
    path = path_of(statement.lvalues[0])
    if statement.unanalyzed_type and path:
        declared = frame.file.annotations.read(statement.unanalyzed_type, frame.scope)
        if declared is not Plain.ANY:
            frame.declared[path] = declared
    if not isinstance(statement.rvalue, nodes.TempNode):
        value = frame.evaluate(statement.rvalue)
        for target in statement.lvalues:
            assign(frame, target, value)


def _update(frame: Frame, statement: nodes.OperatorAssignmentStmt) -> None:
    """`x += y` changes a tensor or a list in place, and rebinds anything else."""
    sign = statement.op
    old, operand = present(frame.evaluate(statement.lvalue)), frame.evaluate(statement.rvalue)
    if isinstance(old, TensorType) and sign != "@":
        frame.call_method(old, f"__i{op_methods[sign][2:]}", operators.as_operand(operand))
    elif isinstance(old, Series) and old.identity and sign == "+":
        containers.series_method(frame, old, "extend", Arguments((operand,)))
    else:
        new: Value = OPAQUE
        with frame.reporting():
            new = operators.binary(frame, sign, old, operand)
        assign(frame, statement.lvalue, new)


def _assert(frame: Frame, expression: nodes.Expression) -> None:
    """One about a tensor's shape that cannot pass is a mistake."""
    before = frame.state.copy()
    frame.state = split(frame, expression).if_true
    if frame.state.is_reachable:
        return
    for part in get_subexpressions(expression):
        if (
            isinstance(part, nodes.MemberExpr)
            and part.name in ("shape", "ndim")
            and isinstance(tensor := frame.latest.get(part.expr), TensorType)
        ):
            frame.state = before
            raise ShapeError(f"this assert always fails: the shape is {tensor.shape}")


def _jump(frame: Frame, destination: list[State]) -> None:
    destination.append(frame.state.copy())
    frame.state.is_reachable = False
    frame.jumps += 1


def _run(frame: Frame, state: State, block: nodes.Block | None, is_undecided: bool = True) -> State:
    frame.state = state
    if block is not None:
        state.is_reachable &= not block.is_unreachable
        with frame.doubting(is_undecided):
            frame.execute(block.body)
    return frame.state


def _if(frame: Frame, statement: nodes.IfStmt) -> None:
    condition = split(frame, statement.expr[0])
    is_undecided = condition.is_undecided
    taken = _run(frame, condition.if_true, statement.body[0], is_undecided)
    frame.state = merge([taken, _run(frame, condition.if_false, statement.else_body, is_undecided)])


def _with(frame: Frame, body: nodes.Block) -> None:
    """A context that swallows what its body raises goes on from before it."""
    before, jumps = frame.state.copy(), frame.jumps
    frame.execute(body.body)
    if not frame.state.is_reachable and jumps == frame.jumps:
        frame.state = before


def _try(frame: Frame, statement: nodes.TryStmt) -> None:
    interruptions = [frame.state.copy()]
    frame.interruptions.append(interruptions)
    frame.execute(statement.body.body)
    frame.interruptions.pop()
    interrupted = merge(interruptions)
    ends = [_run(frame, frame.state, statement.else_body, is_undecided=False)]
    for name, handler in zip(statement.vars, statement.handlers, strict=True):
        frame.state = interrupted.copy()
        if name:
            assign(frame, name, OPAQUE)
        ends.append(_run(frame, frame.state, handler))
    frame.state = merge(ends)
    if statement.finally_body:
        goes_on = frame.state.is_reachable
        _run(frame, frame.state if goes_on else interrupted, statement.finally_body, False)
        frame.state.is_reachable &= goes_on


def _match(frame: Frame, statement: nodes.MatchStmt) -> None:
    """Patterns are not followed, so whatever they test or capture becomes unknown."""
    subject = frame.evaluate(statement.subject)
    tested = [frame.latest.get(part, OPAQUE) for part in get_subexpressions(statement.subject)]
    before = frame.state
    ends = [before]
    for pattern, guard, body in zip(
        statement.patterns, statement.guards, statement.bodies, strict=True
    ):
        frame.state = before.copy()
        frame.state.assume(fact for value in (subject, *tested) for fact in doubts_about(value))
        if (path := path_of(statement.subject)) and not isinstance(subject, Size | TensorType):
            frame.state.assign(path, OPAQUE)
        for name in _captures(pattern):
            assign(frame, name, OPAQUE)
        ends.append(_run(frame, split(frame, guard).if_true if guard else frame.state, body))
    frame.state = merge(ends)


def _captures(pattern: nodes.Node) -> list[nodes.NameExpr]:
    parts = get_subexpressions(pattern)
    return [
        part
        for part in parts
        if isinstance(part, nodes.NameExpr)
        and isinstance(part.node, nodes.Var)
        and part.kind == nodes.LDEF
    ]
