"""Matrix products and tensor contractions."""

import math

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.tensor.operands import Sizes, as_axes, broadcast_shapes
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.ops.reshaping import moveaxis


@operation
def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product `x1 @ x2`. The batch axes broadcast.

    Args:
        x1: `*batch m k`, or a vector `k`.
        x2: `*batch k n`, or a vector `k`.

    Returns:
        `*batch m n`, without `m` or `n` where that operand is a vector.

    Example:
        >>> ht.matmul(ht.ones((5, 2, 3)), ht.ones((3, 4))).shape
        (5, 2, 4)
    """
    left, right = node_of(x1), node_of(x2)
    if right.ndim <= 2:
        # Folding the batch into the rows gives one GEMM, and one for the gradient of `right`.
        rows, columns = left.shape[:-1], right.shape[1:]
        tall = build.reshape(left, (math.prod(rows), left.shape[-1]))
        product = build.matmul(tall, build.reshape(right, (right.shape[0], math.prod(columns))))
        return Tensor(build.reshape(product, (*rows, *columns)))
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    product = build.matmul(_batched(left, batch), _batched(right, batch))
    return Tensor(build.reshape(product, (*batch, *left.shape[-2:-1], right.shape[-1])))


def _batched(x: Node, batch: tuple[int, ...]) -> Node:
    return build.broadcast(x, (*batch, *(1, *x.shape)[-2:]))


@operation
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product `m n` of `m` and `n` elements."""
    return x1.reshape(x1.size, 1) * x2.flatten()


@operation
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis.

    Args:
        x1: A tensor.
        x2: A tensor with the same size along `axis`. The other axes broadcast.
        axis: The axis to contract.

    Example:
        >>> ht.vecdot(ht.asarray([[1.0, 2.0], [3.0, 4.0]]), ht.asarray([10.0, 1.0])).tolist()
        [12.0, 34.0]
    """
    return (moveaxis(x1, axis, -1) * moveaxis(x2, axis, -1)).sum(-1)


@operation
def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sizes, Sizes] = 2) -> Tensor:
    """Contracts two tensors over pairs of axes.

    Args:
        x1: A tensor.
        x2: A tensor whose contracted axes have the sizes of those of `x1`.
        axes: A count `n`, which pairs the last `n` axes of `x1` with the first `n` of `x2`, or the
            axes of `x1` and of `x2` to pair.

    Returns:
        The remaining axes of `x1`, followed by those of `x2`.

    Example:
        >>> ht.tensordot(ht.ones((2, 3, 4)), ht.ones((3, 5)), axes=([1], [0])).shape
        (2, 4, 5)
    """
    named = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    inner1, inner2 = as_axes(named[0], x1.ndim), as_axes(named[1], x2.ndim)
    left = moveaxis(x1, inner1, tuple(range(-len(inner1), 0)))
    right = moveaxis(x2, inner2, tuple(range(len(inner2))))
    rows, columns = left.shape[: x1.ndim - len(inner1)], right.shape[len(inner2) :]
    inner = math.prod(right.shape[: len(inner2)])
    product = left.reshape(*rows, inner) @ right.reshape(inner, math.prod(columns))
    return product.reshape((*rows, *columns))
