"""Quantised storage: `float32` values that stay packed in GGUF's blocks."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph.build import from_array
from hesper_typed.graph.node import Node
from hesper_typed.graph.primitives import Primitive
from hesper_typed.shapes.dtypes import DType


class Block(StrEnum):
    """How a run of neighbours in a row is packed. All but the last are GGUF's own layouts."""

    F16 = "F16"
    BF16 = "BF16"
    Q8_0 = "Q8_0"
    Q4_0 = "Q4_0"
    Q4_1 = "Q4_1"
    Q5_0 = "Q5_0"
    Q5_1 = "Q5_1"
    Q2_K = "Q2_K"
    Q3_K = "Q3_K"
    Q4_K = "Q4_K"
    Q5_K = "Q5_K"
    Q6_K = "Q6_K"
    TQ2_0 = "TQ2_0"
    REPACKED = "REPACKED"
    """Bytes with a `float32` scale for every 16, which hold GGUF's other types exactly."""

    @property
    def elements(self) -> int:
        return _ELEMENTS_AND_BYTES[self][0]

    @property
    def nbytes(self) -> int:
        return _ELEMENTS_AND_BYTES[self][1]


_ELEMENTS_AND_BYTES: Final = {
    Block.F16: (1, 2),
    Block.BF16: (1, 2),
    Block.Q8_0: (32, 34),
    Block.Q4_0: (32, 18),
    Block.Q4_1: (32, 20),
    Block.Q5_0: (32, 22),
    Block.Q5_1: (32, 24),
    Block.Q2_K: (256, 84),
    Block.Q3_K: (256, 110),
    Block.Q4_K: (256, 144),
    Block.Q5_K: (256, 176),
    Block.Q6_K: (256, 210),
    Block.TQ2_0: (256, 66),
    Block.REPACKED: (32, 40),
}


@dataclass(frozen=True, slots=True)
class Dequantize(Primitive):
    """`uint32` words `*rows words` as the `float32` values `*rows n` that they pack.

    A row is `n // block.elements` whole blocks, back to back and little-endian. It starts on a
    word, so it may end with two bytes of padding; a block within it may start mid-word.

    The node is never materialised, since its values take several times the memory of the words.
    Code that keeps or passes the tensor's data uses `stored(node)`.
    """

    block: Block


def from_blocks(rows: NDArray[np.uint8], block: Block) -> Node:
    """Takes ownership of the bytes `*rows nbytes`, without a copy if the rows are whole words."""
    length = rows.shape[-1] // block.nbytes * block.elements
    if padding := -rows.shape[-1] % 4:
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padding)])
    words = from_array(np.ascontiguousarray(rows).view(np.uint32))
    return Node(Dequantize(block), (words,), (*rows.shape[:-1], length), DType.float32)


def stored(node: Node) -> Node:
    """The node whose value holds `node`'s data: the words if it is quantised, or else itself."""
    return node.inputs[0] if isinstance(node.op, Dequantize) else node


def with_stored(node: Node, data: Node) -> Node:
    """`node` with `data` in place of `stored(node)`."""
    if isinstance(node.op, Dequantize):
        return Node(node.op, (data,), node.shape, node.dtype)
    return data
