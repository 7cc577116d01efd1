"""Matrix products, `einsum` and `rearrange`."""

from hesper_typed.shapes.dtypes import NUMERIC
from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.promotion import common_dtypes
from hesper_typed.shapes.rule import read_tensor, rule
from hesper_typed.shapes.rules.elementwise import register_operator
from hesper_typed.shapes.shape import ANY_SHAPE, Shape, broadcast
from hesper_typed.shapes.values import TensorType


@rule("matmul", x1=read_tensor, x2=read_tensor)
def matrix_product(x1: TensorType, x2: TensorType) -> TensorType:
    """`*batch m k` with `*batch k n` gives `*batch m n`. A vector has no `m`, or no `n`."""
    left, right = x1.shape, x2.shape
    dtypes = common_dtypes((x1, x2), NUMERIC)
    if 0 in (left.rank, right.rank):
        raise ShapeError(f"cannot multiply {left} by {right}: one is a scalar", "use `*`")
    rows, (k,) = left.split_last(1)
    inner = right[0 if right.rank == 1 else -2]
    if k.differs_from(inner):
        raise ShapeError(
            f"cannot multiply {left} by {right}: inner sizes {k} and {inner} differ",
            _transpose_hint(left, right),
        )
    if right.rank == 1:
        return TensorType(rows, dtypes)
    if right.rank is None and len(right.trailing) < 2:
        return TensorType(ANY_SHAPE, dtypes)
    right_batch, (_, n) = right.split_last(2)
    if left.rank == 1 or right.rank == 2:
        return TensorType((right_batch if left.rank == 1 else rows).append(n), dtypes)
    if not rows.trailing:
        return TensorType(ANY_SHAPE.append(n), dtypes)
    left_batch, (m,) = rows.split_last(1)
    try:
        return TensorType(broadcast(left_batch, right_batch).append(m, n), dtypes)
    except ShapeError as error:
        raise ShapeError(f"cannot multiply {left} by {right}: in the batches, {error}") from None


def _transpose_hint(left: Shape, right: Shape) -> str | None:
    if right.rank != 1 and left[-1].matches(right[-1]):
        return "did you mean `.mT` on the right?"
    if left.rank != 1 and left[-2].matches(right[0 if right.rank == 1 else -2]):
        return "did you mean `.mT` on the left?"
    return None


register_operator("matmul", "matmul")
