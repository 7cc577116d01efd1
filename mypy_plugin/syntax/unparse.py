"""Prints a condition for an error message, since mypy keeps no source text."""

from mypy import nodes


def unparse(expression: nodes.Expression) -> str:
    """Prints `...` for any part that has no bearing on sizes."""
    match expression:
        case nodes.NameExpr(name=name):
            return name
        case nodes.IntExpr(value=number):
            return str(number)
        case nodes.MemberExpr(expr=owner, name=name):
            return f"{_operand(owner)}.{name}"
        case nodes.IndexExpr(base=base, index=index):
            return f"{_operand(base)}[{unparse(index)}]"
        case nodes.SliceExpr(begin_index=start, end_index=stop):
            return ":".join(unparse(bound) if bound else "" for bound in (start, stop))
        case nodes.CallExpr(callee=callee, args=arguments):
            return f"{_operand(callee)}({', '.join(map(unparse, arguments))})"
        case nodes.TupleExpr(items=items):
            return f"({', '.join(map(unparse, items))}{',' * (len(items) == 1)})"
        case nodes.UnaryExpr(op=sign, expr=operand):
            return f"{'not ' if sign == 'not' else sign}{_operand(operand)}"
        case nodes.OpExpr(op="and" | "or" as word, left=left, right=right):
            return f" {word} ".join(_operand(side, nodes.OpExpr) for side in (left, right))
        case nodes.OpExpr(op=sign, left=left, right=right):
            return f"{_operand(left)} {sign} {_operand(right)}"
        case nodes.ComparisonExpr(operators=signs, operands=[first, *others]):
            links = (f" {sign} {unparse(other)}" for sign, other in zip(signs, others, strict=True))
            return unparse(first) + "".join(links)
    return "..."


def _operand(
    expression: nodes.Expression,
    looser: type | tuple[type, ...] = (nodes.OpExpr, nodes.ComparisonExpr),
) -> str:
    text = unparse(expression)
    return f"({text})" if isinstance(expression, looser) else text
