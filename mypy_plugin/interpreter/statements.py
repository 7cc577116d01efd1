"""The effect of each kind of statement."""

from mypy import nodes
from mypy.operators import op_methods
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.facts import weakened
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain.declared import Plain
from ..domain.values import Condition, OneOf, Series, Table, Value, present
from ..syntax.handlers import expected_codes
from ..syntax.statements import changed_by, path_of
from . import containers, functions, loops, operators
from .assignment import assign, check_lasting
from .conditions import split
from .frame import Arguments, Frame
from .patterns import run_match
from .state import State, merge


def execute(frame: Frame, statement: nodes.Statement) -> None:
    if reflected := frame.file.writes.reflected.get(statement):
        _forget_fields(frame, reflected)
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
            _with(frame, statement)
        case nodes.TryStmt():
            _try(frame, statement)
        case nodes.MatchStmt():
            run_match(frame, statement)
        case nodes.DelStmt(expr=target):
            for part in target.items if isinstance(target, nodes.TupleExpr) else [target]:
                if isinstance(part, nodes.IndexExpr):
                    containers.delete(frame, frame.evaluate(part.base))
        case nodes.FuncDef() | nodes.Decorator() | nodes.OverloadedFuncDef():
            frame.define(statement)


def _forget_fields(frame: Frame, owner: nodes.Expression) -> None:
    """An object that is being built has the attributes that its `__init__` spells out."""
    if path_of(owner) != (frame.state.building,):
        frame.forget_object(frame.evaluate(owner))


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
        if isinstance(statement.lvalue, nodes.IndexExpr):
            check_lasting(frame, statement.lvalue.base)
    elif isinstance(old, Series) and old.identity and sign == "+":
        containers.series_method(frame, old, "extend", Arguments((operand,)))
        _store_again(frame, statement.lvalue)
    elif isinstance(old, Table) and sign == "|":
        containers.table_method(frame, old, "update", Arguments((operand,)))
        _store_again(frame, statement.lvalue)
    else:
        new: Value = OPAQUE
        with frame.reporting():
            new = operators.binary(frame, sign, old, operand)
        assign(frame, statement.lvalue, new)


def _store_again(frame: Frame, target: nodes.Expression) -> None:
    """So that the class's summary learns of a change in place."""
    if isinstance(target, nodes.MemberExpr):
        assign(frame, target, frame.evaluate(target))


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


def _if(frame: Frame, statement: nodes.IfStmt) -> None:
    condition = split(frame, statement.expr[0])
    if not condition.is_undecided:
        taken = frame.branch(condition.if_true, statement.body[0], False)
        frame.state = merge([taken, frame.branch(condition.if_false, statement.else_body, False)])
        return
    starts = condition.if_true, condition.if_false
    blocks = statement.body[0], statement.else_body
    ends = [frame.branch(start.copy(), block) for start, block in zip(starts, blocks, strict=True)]
    frame.state = merge(ends)
    if all(end.is_reachable for end in ends) and not _is_flag(frame, statement.expr[0]):
        # The same condition may be tested again, by code that relies on what a branch checked.
        for start, end in zip(starts, ends, strict=True):
            frame.state.doubt_checks(start, end)
    if _notes_a_problem(statement.body[0]):
        frame.state.assume(weakened(starts[1].assumed[len(frame.state.assumed) :]))


def _is_flag(frame: Frame, test: nodes.Expression) -> bool:
    """Whether a condition is one that brings its branch's facts back when it is tested again."""
    match test:
        case nodes.UnaryExpr(op="not", expr=inner):
            return _is_flag(frame, inner)
        case nodes.ComparisonExpr(operators=["is" | "is not"], operands=[subject, _]):
            return bool(path_of(subject)) and isinstance(frame.latest.get(subject), OneOf)
    return bool(path_of(test)) and isinstance(frame.latest.get(test), Condition)


def _notes_a_problem(block: nodes.Block) -> bool:
    """`problems.append("the lengths differ")`, to be raised with the others."""
    match block.body:
        case [nodes.ExpressionStmt(expr=nodes.CallExpr(args=[note]) as call)] if changed_by(call):
            is_formatted = isinstance(note, nodes.CallExpr) and isinstance(
                getattr(note.callee, "expr", None), nodes.StrExpr
            )
            return is_formatted or isinstance(note, nodes.StrExpr)
    return False


def _with(frame: Frame, statement: nodes.WithStmt) -> None:
    """A context that swallows what its body raises goes on from before it."""
    for expression, target in zip(statement.expr, statement.target, strict=True):
        frame.evaluate(expression)
        if target:
            assign(frame, target, OPAQUE)
    before, jumps = frame.state.copy(), frame.jumps
    _guarded_body(frame, statement)
    if not frame.state.is_reachable and jumps == frame.jumps:
        frame.state = before


def _guarded_body(frame: Frame, statement: nodes.TryStmt | nodes.WithStmt) -> None:
    expected = expected_codes(statement)
    with frame.withholding() as found:
        frame.execute(statement.body.body)
    frame.diagnostics += [diagnostic for diagnostic in found if diagnostic.code not in expected]


def _try(frame: Frame, statement: nodes.TryStmt) -> None:
    interruptions = [frame.state.copy()]
    frame.interruptions.append(interruptions)
    _guarded_body(frame, statement)
    frame.interruptions.pop()
    interrupted = merge(interruptions)
    ends = [frame.branch(frame.state, statement.else_body, is_undecided=False)]
    for name, handler in zip(statement.vars, statement.handlers, strict=True):
        frame.state = interrupted.copy()
        if name:
            assign(frame, name, OPAQUE)
        ends.append(frame.branch(frame.state, handler))
    frame.state = merge(ends)
    if statement.finally_body:
        goes_on = frame.state.is_reachable
        frame.branch(frame.state if goes_on else interrupted, statement.finally_body, False)
        frame.state.is_reachable &= goes_on
