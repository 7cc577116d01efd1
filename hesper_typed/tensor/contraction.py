"""Matrix products and their relatives."""

import math

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.operands import broadcast_shapes
from hesper_typed.tensor.operation import operation
from hesper_typed.tensor.pointer import node_of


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
