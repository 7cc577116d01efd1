"""Reads safetensors, memory-mapped.

The `safetensors` package only validates the header, since it cannot give bfloat16 to NumPy.
"""

import json
from pathlib import Path
from typing import Any, Final

import numpy as np
from safetensors import SafetensorError, safe_open

from hesper_typed.io.stored import Array, Contents, StoredTensor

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
    header = json.loads(data[LENGTH_BYTES:header_end].tobytes(), object_pairs_hook=_unique)
    metadata = header.pop(METADATA_KEY, None) or {}
    tensors = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        raw = data[header_end + start : header_end + stop]
        tensors[name] = _stored(name, raw, entry["dtype"], tuple(entry["shape"]))
    return Contents(tensors, metadata)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Rejects a duplicate key. The format forbids one, but the package would keep the last."""
    entries = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the safetensors file is damaged: it has the key {key!r} twice")
        entries[key] = value
    return entries


def _stored(name: str, raw: Array, dtype: str, shape: tuple[int, ...]) -> StoredTensor:
    if dtype == "BF16":
        return StoredTensor.of_bfloat16(raw.view("<u2").reshape(shape))
    if dtype not in _DTYPES:
        raise ValueError(f"tensor {name!r} has the dtype {dtype}, which is not supported")
    return StoredTensor.of(raw.view(_DTYPES[dtype]).reshape(shape))
