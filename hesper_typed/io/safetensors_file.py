"""Reads safetensors. The library vets the header, but cannot hand bfloat16 to NumPy."""

import json
from pathlib import Path
from typing import Final

import numpy as np
from safetensors import SafetensorError, safe_open

from hesper_typed.graph.quantized import Block
from hesper_typed.io.stored import Array, Contents, Stored
from hesper_typed.runtime.blocks import dequantize

METADATA_KEY: Final = "__metadata__"
LENGTH_BYTES: Final = 8
"""The file opens with the length of its JSON header."""

_DTYPES: Final = {
    "BOOL": "?",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}


def read(path: Path) -> Contents:
    try:
        safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise ValueError(f"the safetensors file is truncated or damaged ({error})") from None
    data = np.asarray(np.memmap(path, mode="r"))
    header_end = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES].tobytes(), "little")
    header = json.loads(data[LENGTH_BYTES:header_end].tobytes())
    metadata = header.pop(METADATA_KEY, None) or {}
    tensors = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        raw = data[header_end + start : header_end + stop]
        tensors[name] = _stored(name, raw, entry["dtype"], tuple(entry["shape"]))
    return Contents(tensors, metadata)


def _stored(name: str, raw: Array, dtype: str, shape: tuple[int, ...]) -> Stored:
    if dtype == "BF16":
        return Stored(
            shape,
            np.dtype(np.float32),
            lambda: dequantize(raw, Block.BF16, (len(raw) // 2,)).reshape(shape),
        )
    if dtype not in _DTYPES:
        raise ValueError(f"tensor {name!r} has the dtype {dtype}, which is not supported")
    return Stored.of(raw.view(_DTYPES[dtype]).reshape(shape))
