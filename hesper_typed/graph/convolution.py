"""The decomposition of convolution into im2col and a matmul, and its gradients."""

import itertools
import math
from typing import Final

from hesper_typed.graph import build
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Convolution, Reduction

_MOST_WINDOW_ELEMENTS: Final = 1 << 25
"""im2col repeats an image once for each tap, so a large batch is taken in parts."""


def decompose(op: Convolution, node: Node) -> Node:
    x, weight = node.inputs
    windows = _windows(op, node, x)
    rows = (op.groups, weight.shape[0] // op.groups, windows.shape[2])
    filters = build.broadcast(build.reshape(weight, rows), (x.shape[0], *rows))
    return build.reshape(build.matmul(filters, windows), node.shape)


def gradients(op: Convolution, node: Node, gradient: Node) -> list[Node | None]:
    return [_input_gradient(op, node, gradient), _weight_gradient(op, node, gradient)]


def _weight_gradient(op: Convolution, node: Node, gradient: Node) -> Node:
    x, weight = node.inputs
    positions = math.prod(node.shape[2:])
    per_image = x.shape[1] * math.prod(weight.shape[2:]) * positions
    most = max(_MOST_WINDOW_ELEMENTS // max(per_image, 1), 1)
    products = []
    for start in range(0, x.shape[0], most):
        count = min(most, x.shape[0] - start)
        images, rows = (build.narrow(whole, 0, start, count) for whole in (x, gradient))
        rows = build.reshape(rows, (count, op.groups, weight.shape[0] // op.groups, positions))
        products.append(build.matmul(rows, build.transpose(_windows(op, node, images))))
    return build.reshape(build.reduce(build.concat(products, 0), Reduction.SUM, [0]), weight.shape)


def _windows(op: Convolution, node: Node, x: Node) -> Node:
    """im2col: each output position's window of `x`, as `b groups c//groups*kh*kw out_h*out_w`."""
    weight = node.inputs[1]
    (b, c), output = x.shape[:2], node.shape[2:]
    padded = build.pad(x, ((0, 0), (0, 0), *op.padding))
    taps = []
    for row, column in itertools.product(*map(range, weight.shape[2:])):
        starts = (0, 0, row * op.dilations[0], column * op.dilations[1])
        tap = build.strided_slice(padded, starts, (1, 1, *op.strides), (b, c, *output))
        taps.append(build.reshape(tap, (b, c, 1, *output)))
    shape = (b, op.groups, c // op.groups * len(taps), math.prod(output))
    return build.reshape(build.concat(taps, 2), shape)


def _input_gradient(op: Convolution, node: Node, gradient: Node) -> Node:
    """A transposed convolution: the gradient, dilated by the stride, with the flipped filters."""
    x, weight = node.inputs
    out, c, kh, kw = weight.shape
    reach = (op.dilations[0] * (kh - 1), op.dilations[1] * (kw - 1))
    padded = [size + sum(pair) for size, pair in zip(x.shape[2:], op.padding, strict=True)]
    zeros = build.constant(
        0, (*node.shape[:2], padded[0] + reach[0], padded[1] + reach[1]), x.dtype
    )
    spread = build.write_slice(zeros, (0, 0, *reach), (1, 1, *op.strides), gradient)
    for axis, (before, _), extra in zip((2, 3), op.padding, reach, strict=True):
        spread = build.narrow(spread, axis, before, x.shape[axis] + extra)

    mirrored = build.strided_slice(weight, (0, 0, kh - 1, kw - 1), (1, 1, -1, -1), weight.shape)
    grouped = build.reshape(mirrored, (op.groups, out // op.groups, c, kh, kw))
    swapped = build.permute(grouped, (0, 2, 1, 3, 4))
    filters = build.reshape(swapped, (op.groups * c, out // op.groups, kh, kw))
    plain = Convolution((1, 1), ((0, 0), (0, 0)), op.dilations, op.groups)
    return build.convolution(spread, filters, plain)
