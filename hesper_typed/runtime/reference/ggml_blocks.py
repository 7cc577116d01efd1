"""What each quantised block means, in NumPy. A decoder maps `count nbytes` to `count elements`."""

from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hesper_typed.graph.quantized import Block

Bytes: TypeAlias = NDArray[np.uint8]
Array: TypeAlias = NDArray[Any]


def dequantize(words: Array, block: Block, shape: tuple[int, ...]) -> Array:
    """The `float32` values of `shape` that rows of words, or of bytes, pack."""
    if 0 in shape:
        return np.zeros(shape, np.float32)
    row_bytes = shape[-1] // block.elements * block.nbytes
    rows = np.ascontiguousarray(words).view(np.uint8)[..., :row_bytes]
    return _DECODERS[block](rows.reshape(-1, block.nbytes)).reshape(shape)


def pack_q8_0(values: Array) -> Bytes:
    """`*rows n` values as rows of Q8_0 blocks, rounded as llama.cpp rounds them."""
    blocks = values.astype(np.float32, copy=False).reshape(-1, Block.Q8_0.elements)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    is_usable = scales >= np.finfo(np.float32).tiny
    exact = blocks * np.divide(1, scales, out=np.zeros_like(scales), where=is_usable)
    levels = np.trunc(exact)
    levels += np.trunc(2 * (exact - levels))  # Halves go away from zero.
    return _as_rows([_half_bytes(scales), levels.astype(np.int8).view(np.uint8)], values.shape)


def pack_tq2_0(levels: Array, scales: Array) -> Bytes:
    """`*rows n` levels of -1, 0 or 1, and a scale for each block or for all, as TQ2_0 rows."""
    fields = (levels + 1).astype(np.uint8).reshape(-1, 2, 4, 32)
    packed = fields[:, :, 0] | fields[:, :, 1] << 2 | fields[:, :, 2] << 4 | fields[:, :, 3] << 6
    scales = np.broadcast_to(scales.reshape(-1, 1), (len(packed), 1))
    return _as_rows([packed.reshape(-1, 64), _half_bytes(scales)], levels.shape)


def repack(values: Array) -> Bytes:
    """Rows of `float32` values, of which each 16 are signed bytes times one step, as REPACKED.

    The step is their greatest common divisor, which integer arithmetic finds exactly.
    """
    groups = values.reshape(-1, 16)
    if not np.isfinite(groups).all():
        raise ValueError("its blocks hold NaN or infinity")
    _, exponents = np.frexp(np.abs(groups).max(axis=1, keepdims=True))
    whole = np.ldexp(groups, 24 - exponents).astype(np.int32)
    divisors = np.maximum(np.gcd.reduce(whole, axis=1, keepdims=True), 1)
    # A byte reaches -128 but not 128.
    divisors = np.where(
        whole.max(axis=1, keepdims=True) > 127 * divisors.astype(int), -divisors, divisors
    )
    levels = (whole // divisors).astype(np.int8)
    steps = np.ldexp(divisors.astype(np.float32), exponents - 24)
    if not np.array_equal(levels * steps, groups):
        raise ValueError("its values cannot be repacked exactly")
    fields = [steps.reshape(-1, 2).view(np.uint8), levels.reshape(-1, 32).view(np.uint8)]
    return _as_rows(fields, values.shape)


def _half_bytes(scales: Array) -> Bytes:
    if not (scales <= np.finfo(np.float16).max).all():
        raise ValueError("cannot quantise values this large: the scale of a block is a float16")
    return scales.astype(np.float16).view(np.uint8)


def _as_rows(fields: list[Array], shape: tuple[int, ...]) -> Bytes:
    return np.hstack(fields).reshape(*shape[:-1], -1)


def _half(blocks: Bytes, offset: int) -> Array:
    return blocks[:, offset : offset + 2].view(np.float16).astype(np.float32)


def _fields(data: Bytes, bits: int, run: int) -> Array:
    """Unpacks fields of `bits`. Each `run` of bytes gives all its lowest fields, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = data.reshape(len(data), -1, 1, run) >> shifts & (1 << bits) - 1
    return fields.reshape(len(data), -1).view(np.int8)


def _bf16(blocks: Bytes) -> Array:
    return (blocks.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _q8_0(blocks: Bytes) -> Array:
    """A scale, then 32 signed bytes."""
    return np.asarray(_half(blocks, 0) * blocks[:, 2:].view(np.int8))


def _q4_0(blocks: Bytes) -> Array:
    """A scale, then 32 nibbles."""
    return np.asarray(_half(blocks, 0) * (_fields(blocks[:, 2:], bits=4, run=16) - 8))


def _q5_0(blocks: Bytes) -> Array:
    """A scale, 32 fifth bits, then 32 nibbles."""
    high, low = _fields(blocks[:, 2:6], bits=1, run=1), _fields(blocks[:, 6:], bits=4, run=16)
    return np.asarray(_half(blocks, 0) * ((high << 4 | low) - 16))


def _q4_1(blocks: Bytes) -> Array:
    """A scale, an offset, then 32 nibbles."""
    return np.asarray(_half(blocks, 0) * _fields(blocks[:, 4:], bits=4, run=16) + _half(blocks, 2))


def _q5_1(blocks: Bytes) -> Array:
    """A scale, an offset, 32 fifth bits, then 32 nibbles."""
    high, low = _fields(blocks[:, 4:8], bits=1, run=1), _fields(blocks[:, 8:], bits=4, run=16)
    return np.asarray(_half(blocks, 0) * (high << 4 | low) + _half(blocks, 2))


def _q2_k(blocks: Bytes) -> Array:
    """A 4-bit scale and minimum for each group of 16, 256 pairs of bits, then their two units."""
    steps, levels = blocks[:, :16], _fields(blocks[:, 16:80], bits=2, run=32).reshape(-1, 16, 16)
    scale, minimum = _half(blocks, 80) * (steps & 15), _half(blocks, 82) * (steps >> 4)
    return np.asarray(scale[..., None] * levels - minimum[..., None])


def _q3_k(blocks: Bytes) -> Array:
    """256 third bits, 256 pairs of bits, a 6-bit scale for each group of 16, and their unit."""
    high, low = _fields(blocks[:, :32], bits=1, run=32), _fields(blocks[:, 32:96], bits=2, run=32)
    steps = _fields(blocks[:, 104:108], bits=2, run=4) << 4 | _fields(
        blocks[:, 96:104], bits=4, run=8
    )
    scale = _half(blocks, 108) * (steps - 32)
    return np.asarray(scale[..., None] * ((high << 2 | low) - 4).reshape(-1, 16, 16))


def _q4_k(blocks: Bytes) -> Array:
    """The 16-byte header of `_scale_groups`, then 256 nibbles."""
    return _scale_groups(blocks, _fields(blocks[:, 16:], bits=4, run=32))


def _q5_k(blocks: Bytes) -> Array:
    """The 16-byte header of `_scale_groups`, 256 fifth bits, then 256 nibbles."""
    high, low = _fields(blocks[:, 16:48], bits=1, run=32), _fields(blocks[:, 48:], bits=4, run=32)
    return _scale_groups(blocks, high << 4 | low)


def _scale_groups(blocks: Bytes, levels: Array) -> Array:
    """The header is two `float16` units, then a 6-bit scale and minimum for each group of 32.

    Those of the first four groups have a byte each. Those of the last four have a nibble in the
    last four bytes, and the two bits that the first four left free.
    """
    scales, minima, nibbles = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scale = _half(blocks, 0) * np.hstack([scales & 63, scales >> 6 << 4 | nibbles & 15])
    minimum = _half(blocks, 2) * np.hstack([minima & 63, minima >> 6 << 4 | nibbles >> 4])
    return np.asarray(scale[..., None] * levels.reshape(-1, 8, 32) - minimum[..., None])


def _q6_k(blocks: Bytes) -> Array:
    """256 nibbles, 256 pairs of high bits, a signed scale for each group of 16, and their unit."""
    low = _fields(blocks[:, :128], bits=4, run=64)
    high = _fields(blocks[:, 128:192], bits=2, run=32)
    scale = _half(blocks, 208) * blocks[:, 192:208].view(np.int8)
    return np.asarray(scale[..., None] * ((high << 4 | low) - 32).reshape(-1, 16, 16))


def _tq2_0(blocks: Bytes) -> Array:
    """256 pairs of bits, then a scale."""
    return np.asarray(_half(blocks, 64) * (_fields(blocks[:, :64], bits=2, run=32) - 1))


def _repacked(blocks: Bytes) -> Array:
    """Two `float32` scales, then 16 signed bytes for each."""
    levels = blocks[:, 8:].view(np.int8).reshape(-1, 2, 16)
    return np.asarray(blocks[:, :8].view(np.float32)[..., None] * levels)


_DECODERS: Final[dict[Block, Callable[[Bytes], Array]]] = {
    Block.F16: lambda blocks: _half(blocks, 0),
    Block.BF16: _bf16,
    Block.Q8_0: _q8_0,
    Block.Q4_0: _q4_0,
    Block.Q4_1: _q4_1,
    Block.Q5_0: _q5_0,
    Block.Q5_1: _q5_1,
    Block.Q2_K: _q2_k,
    Block.Q3_K: _q3_k,
    Block.Q4_K: _q4_k,
    Block.Q5_K: _q5_k,
    Block.Q6_K: _q6_k,
    Block.TQ2_0: _tq2_0,
    Block.REPACKED: _repacked,
}
