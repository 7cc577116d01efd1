"""Block quantisation of tensors."""

from typing import Final, Literal, TypeAlias

import numpy as np
from jaxtyping import Float, Float32

from hesper_typed.graph.quantized import Block, from_blocks
from hesper_typed.runtime.reference.ggml_blocks import Array, Bytes, pack_q8_0, pack_tq2_0
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.tensor.core import Tensor
from hesper_typed.tensor.interchange import export

Quantization: TypeAlias = Literal["q8_0", "ternary"]

BLOCKS: Final = {"q8_0": Block.Q8_0, "ternary": Block.TQ2_0}


def quantize(
    x: Float[Tensor, "*rows n"], kind: Quantization = "q8_0"
) -> Float32[Tensor, "*rows n"]:
    """Rounds a tensor and packs it in blocks along its last axis, once, on the host.

    Args:
        x: Finite floats, `*rows n`, where `n` is a multiple of the block size.
        kind: `"q8_0"` keeps 8 bits of each value, and a scale for each block of 32. `"ternary"`
            rounds to -1, 0 or 1 in units of the mean magnitude, as BitNet b1.58 does, and keeps the
            best scale for each block of 256.

    Returns:
        A `float32` tensor of the same shape, which stays packed in memory.

    Example:
        >>> weight = ht.ones((4, 64))
        >>> weight.nbytes, ht.quantize(weight).nbytes
        (1024, 272)
    """
    if kind not in BLOCKS:
        raise ValueError(f"cannot quantise to {kind!r}; the kinds are 'q8_0' and 'ternary'")
    block, values = BLOCKS[kind], export(x, "ht.quantize")
    if values.dtype.kind != "f":
        raise DTypeError(f"quantize needs a floating tensor, not {x.dtype}")
    if x.ndim == 0 or x.size == 0 or x.shape[-1] % block.elements:
        raise ShapeError(
            f"cannot quantise the shape {x.shape} to {kind}: it needs rows of whole blocks of "
            f"{block.elements}"
        )
    if not np.isfinite(values).all():
        raise ValueError("cannot quantise NaN or infinity")
    rows = pack_q8_0(values) if block is Block.Q8_0 else _pack_ternary(values)
    return Tensor(from_blocks(rows, block))


def _pack_ternary(values: Array) -> Bytes:
    magnitudes = np.abs(values).reshape(-1, Block.TQ2_0.elements)
    is_kept = magnitudes > magnitudes.mean(dtype=np.float64) / 2
    # The mean of the kept magnitudes gives the least squared error, and keeps ternary input exact.
    total = magnitudes.sum(axis=1, dtype=np.float64, where=is_kept)
    scales = total / np.maximum(is_kept.sum(axis=1), 1)
    return pack_tq2_0(np.sign(values) * is_kept.reshape(values.shape), scales)
