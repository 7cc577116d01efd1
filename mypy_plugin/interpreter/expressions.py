"""The value of each kind of expression."""

from dataclasses import replace

from mypy import nodes
from mypy.server.subexpr import get_subexpressions

from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import OPAQUE

from ..domain.rewriting import erased, under, without_contents
from ..domain.series import list_of, tuple_of
from ..domain.values import (
    Closure,
    Instance,
    Method,
    Part,
    Reference,
    Run,
    Series,
    Table,
    Typed,
    Value,
    Wrapped,
    new_identity,
)
from ..syntax.callees import is_named_as_check
from ..syntax.statements import MUTATORS, Path, path_of
from . import conditions, containers, functions, operators
from .assignment import assign, check_contents
from .checks import assume_compared
from .frame import Arguments, Frame
from .loops import comprehend
from .objects import value_of
from .state import merge

# A longer display is a table of data, and is not read.
MAX_DISPLAY = 256


def evaluate(frame: Frame, expression: nodes.Expression) -> Value:
    match expression:
        case nodes.NameExpr():
            return _name(frame, expression)
        case nodes.MemberExpr(expr=owner, name=name):
            if (path := path_of(expression)) in frame.state.variables:
                return _read(frame, path)
            return under(frame.state.facts, frame.attribute(frame.evaluate(owner), name))
        case nodes.CallExpr():
            return _call(frame, expression)
        case nodes.IntExpr(value=number):
            return Size.of(number)
        case nodes.FloatExpr(value=real):
            return real
        case nodes.StrExpr(value=text):
            return text
        case nodes.EllipsisExpr():
            return ...
        case nodes.OpExpr(op="and" | "or") | nodes.UnaryExpr(op="not"):
            return conditions.evaluate_logic(frame, expression)
        case nodes.OpExpr(op=sign, left=left, right=right):
            return operators.binary(frame, sign, *_operands(frame, [left, right]))
        case nodes.UnaryExpr(op=sign, expr=operand):
            return operators.unary(frame, sign, frame.evaluate(operand))
        case nodes.ComparisonExpr():
            return conditions.evaluate_comparison(frame, expression)
        case nodes.IndexExpr(base=base, index=index):
            if expression.analyzed:
                return frame.evaluate(base)  # A generic class with its arguments.
            return containers.subscript(frame, frame.evaluate(base), frame.evaluate(index))
        case nodes.SliceExpr(begin_index=start, end_index=stop, stride=step):
            return operators.slice_of(
                *(frame.evaluate(part) if part else None for part in (start, stop, step))
            )
        case nodes.TupleExpr(items=items):
            return tuple_of(_display(frame, items))
        case nodes.ListExpr(items=items):
            return list_of(_display(frame, items))
        case nodes.ConditionalExpr():
            return _conditional(frame, expression)
    return _evaluate_rarer(frame, expression)


def _evaluate_rarer(frame: Frame, expression: nodes.Expression) -> Value:
    match expression:
        case nodes.ListComprehension(generator=generator) | (nodes.GeneratorExpr() as generator):
            return list_of(
                comprehend(frame, generator, lambda: frame.evaluate(generator.left_expr))
            )
        case nodes.DictionaryComprehension(key=nodes.Expression() as key, value=item):
            pairs = comprehend(frame, expression, lambda: tuple_of(_display(frame, [key, item])))
            return containers.updated(frame, Table({}, None, new_identity()), Series(pairs))
        case nodes.DictExpr(items=entries) if len(entries) <= MAX_DISPLAY:
            table = Table({}, None, new_identity())
            for name, entry in entries:
                if name is None:
                    table = containers.updated(frame, table, frame.evaluate(entry))
                else:
                    table = containers.with_entry(
                        table, frame.evaluate(name), frame.evaluate(entry)
                    )
            return table
        case nodes.LambdaExpr():
            return _closure(frame, expression)
        case nodes.AssignmentExpr(target=target, value=source):
            assign(frame, target, frame.evaluate(source))
            return _read(frame, (target.name,))
        case nodes.SuperExpr():
            return _super(frame, expression)
        case nodes.YieldExpr(expr=source) if source:
            functions.check_yield(frame, Series((frame.evaluate(source),)))
        case nodes.YieldFromExpr(expr=source):
            functions.check_yield(frame, Series(containers.items(frame, frame.evaluate(source))))
        case nodes.AwaitExpr(expr=source):
            frame.evaluate(source)
        case nodes.SetComprehension(generator=generator):
            _compare_in_set(frame, frame.evaluate(generator))
        case nodes.SetExpr(items=items):
            _compare_in_set(frame, tuple_of(_display(frame, items)))
    return OPAQUE


def _compare_in_set(frame: Frame, items: Value) -> None:
    """`len({x.shape, y.shape}) == 1` asks whether the shapes are equal."""
    frame.state.assume(conditions.doubts_about(items))


def _name(frame: Frame, expression: nodes.NameExpr) -> Value:
    name, node = expression.name, expression.node
    if name in ("None", "True", "False") and expression.fullname.startswith("builtins."):
        return {"None": None, "True": True, "False": False}[name]
    is_local = expression.kind == nodes.LDEF or (
        frame.is_top_level and expression.fullname == f"{frame.file.tree.fullname}.{name}"
    )
    if is_local and (name,) in frame.state.variables:
        value = _read(frame, (name,))
        if name in frame.writes.shared:
            return erased(value)
        return without_contents(value) if name in frame.writes.mutated_within else value
    is_unassigned = (
        expression.kind == nodes.LDEF
        and isinstance(node, nodes.Var | nodes.FuncDef | nodes.Decorator)
        and "." not in node.fullname
    )
    return OPAQUE if is_unassigned else value_of(frame, node)


def _read(frame: Frame, path: Path) -> Value:
    value = frame.state.variables[path]
    if isinstance(value, Size) and value == UNKNOWN:
        value = frame.state.variables[path] = Size.fresh()
    return under(frame.state.facts, value)


def _operands(frame: Frame, expressions: list[nodes.Expression]) -> list[Value]:
    """What a later one checks holds for the earlier ones too."""
    facts = frame.state.facts
    values = [frame.evaluate(expression) for expression in expressions]
    return values if frame.state.facts is facts else [under(frame.state.facts, v) for v in values]


def _display(frame: Frame, expressions: list[nodes.Expression]) -> list[Part]:
    if len(expressions) > MAX_DISPLAY:
        return [Run(OPAQUE)]
    parts: list[Part] = []
    for expression in expressions:
        if isinstance(expression, nodes.StarExpr):
            parts += containers.items(frame, frame.evaluate(expression.expr))
        else:
            parts.append(frame.evaluate(expression))
    return parts


def _conditional(frame: Frame, expression: nodes.ConditionalExpr) -> Value:
    """The value passes through a variable, to be joined as those of an `if` are."""
    condition = conditions.split(frame, expression.cond)
    ends = []
    for state, branch in [
        (condition.if_true, expression.if_expr),
        (condition.if_false, expression.else_expr),
    ]:
        frame.state = state
        if state.is_reachable:
            with frame.doubting(condition.is_undecided):
                value = frame.evaluate(branch)
            frame.state.variables["<if>",] = value
        ends.append(frame.state)
    frame.state = merge(ends)
    return frame.state.variables.pop(("<if>",), OPAQUE)


def _call(frame: Frame, expression: nodes.CallExpr) -> Value:
    special = expression.analyzed
    if isinstance(special, nodes.RevealExpr) and special.expr:
        return frame.reveal(frame.evaluate(special.expr))
    if isinstance(special, nodes.CastExpr):
        return functions.cast(frame, expression.args[0], frame.evaluate(special.expr))
    if isinstance(special, nodes.AssertTypeExpr):
        return frame.evaluate(special.expr)
    if special is not None and not isinstance(special, nodes.DictExpr | nodes.OpExpr):
        return OPAQUE
    callee = frame.evaluate(expression.callee)
    arguments = _arguments(frame, expression)
    if isinstance(callee, Typed) and (path := path_of(expression.callee)):
        callee = replace(callee, name=".".join(path))
    result = frame.call(callee, arguments)
    if is_named_as_check(expression.callee) and not _is_read(frame, callee):
        assume_compared(frame, arguments.parts)
    if isinstance(method := expression.callee, nodes.MemberExpr) and method.name in MUTATORS:
        check_contents(frame, method.expr)
    return under(frame.state.facts, result)


def _is_read(frame: Frame, callee: Value) -> bool:
    """Whether the checks that a function makes are known."""
    match callee:
        case Reference(name):
            return frame.symbols.summary(name) is not None
        case Method(_, name, owner):
            return frame.symbols.summary(f"{owner}.{name}") is not None
        case Typed():
            return callee.definition is not None
    return isinstance(callee, Closure | Wrapped)


def _arguments(frame: Frame, call: nodes.CallExpr) -> Arguments:
    positional: list[Part] = []
    keywords: dict[str, Value] = {}
    is_open = False
    values = _operands(frame, call.args)
    for value, kind, name in zip(values, call.arg_kinds, call.arg_names, strict=True):
        if kind is nodes.ARG_STAR:
            positional += containers.items(frame, value)
        elif kind is nodes.ARG_STAR2:
            keywords.update(value.entries if isinstance(value, Table) else {})
            is_open |= not isinstance(value, Table) or value.others is not None
        elif name is not None:
            keywords[name] = value
        else:
            positional.append(value)
    return Arguments(tuple(positional), keywords, is_open)


def _closure(frame: Frame, expression: nodes.LambdaExpr) -> Closure:
    used = {e.name for e in get_subexpressions(expression) if isinstance(e, nodes.NameExpr)}
    captured = {name: value for name, value in functions.capturable(frame).items() if name in used}
    closure = Closure(expression, captured, frame.identity)
    if expression not in frame.observed:
        frame.uncalled_lambdas[expression] = closure
    return closure


def _super(frame: Frame, expression: nodes.SuperExpr) -> Value:
    receiver = frame.state.variables.get((frame.receiver or "",))
    bases = expression.info.mro[1:] if expression.info else []
    owner = next((base for base in bases if expression.name in base.names), None)
    if owner is None or not isinstance(receiver, Instance):
        return OPAQUE
    if expression.name == "__init__":
        owner = next(base for base in bases if owner in base.mro)
    return Method(receiver, expression.name, owner.fullname)
