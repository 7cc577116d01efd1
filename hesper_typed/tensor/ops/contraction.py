"""Matrix products and their relatives."""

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
    """`x1 @ x2`: `*batch m k` by `*batch k n`. Batches broadcast, and either may be a vector."""
    left, right = node_of(x1), node_of(x2)
    if right.ndim <= 2:
        # One tall matrix makes one large product, and another for the gradient of `right`.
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
    """The matrix of the products of each element of `x1` with each of `x2`."""
    return x1.reshape(x1.size, 1) * x2.flatten()


@operation
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    return (moveaxis(x1, axis, -1) * moveaxis(x2, axis, -1)).sum(-1)


@operation
def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sizes, Sizes] = 2) -> Tensor:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or two lists of axes."""
    named = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    inner1, inner2 = as_axes(named[0], x1.ndim), as_axes(named[1], x2.ndim)
    left = moveaxis(x1, inner1, tuple(range(-len(inner1), 0)))
    right = moveaxis(x2, inner2, tuple(range(len(inner2))))
    rows, columns = left.shape[: x1.ndim - len(inner1)], right.shape[len(inner2) :]
    inner = math.prod(right.shape[: len(inner2)])
    product = left.reshape(*rows, inner) @ right.reshape(inner, math.prod(columns))
    return product.reshape((*rows, *columns))
