"""Reads NumPy's `.npz` archives, without ever unpickling."""

import math
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Final
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from hesper_typed.io.stored import Contents, StoredTensor

_MAX_DEFLATE_RATIO: Final = 1032
"""No deflate stream expands by more."""
_BFLOAT16: Final = np.dtype("V2")
"""NumPy has no such dtype, and saves another library's as two opaque bytes."""


def read(path: Path) -> Contents:
    try:
        with ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if any(member.filename.endswith(".pkl") for member in members):
                raise ValueError(
                    "this is a PyTorch checkpoint, which is a pickle and could run code; "
                    "convert it to safetensors"
                )
            limit = path.stat().st_size * _MAX_DEFLATE_RATIO
            tensors = {}
            for member in members:
                if (name := member.filename.removesuffix(".npy")) == member.filename:
                    raise ValueError(f"this is not an .npz archive: it holds {name!r}")
                if name in tensors:
                    raise ValueError(f"the .npz archive holds the array {name!r} twice")
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                    raise ValueError(f"array {name!r} is not compressed as NumPy would, by deflate")
                with archive.open(member) as file:
                    tensors[name] = _stored(name, file, min(member.file_size, limit))
    except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
        raise ValueError(f"the .npz archive is truncated or damaged ({error})") from None
    return Contents(tensors)


def _stored(name: str, file: IO[bytes], size: int) -> StoredTensor:
    shape, dtype = _header(name, file)
    if dtype.hasobject:
        raise ValueError(f"array {name!r} is a pickle of Python objects, and could run code")
    if dtype.kind not in "biuf" and dtype != _BFLOAT16:
        raise ValueError(f"array {name!r} has the dtype {dtype}, which is not supported")
    # The size must match exactly: `zipfile` verifies the CRC only once a whole member is read.
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"array {name!r} claims the shape {shape}, which the file does not hold")
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    return (
        StoredTensor.of_bfloat16(array.view("<u2"))
        if dtype == _BFLOAT16
        else StoredTensor.of(array)
    )


def _header(name: str, file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    try:
        # Version 3 differs from 2 only in how the names of a record's fields are encoded.
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except (ValueError, SyntaxError, TokenError, TypeError):
        raise ValueError(f"the header of array {name!r} is damaged") from None
    return shape, dtype
