"""Reads NumPy's `.npz` archives, without ever unpickling."""

import math
import zlib
from pathlib import Path
from typing import IO, Final
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from hesper_typed.io.stored import Array, Contents, Stored

_MOST_DEFLATION: Final = 1032
"""No deflate stream expands by more."""


def read(path: Path) -> Contents:
    try:
        with ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if any(member.filename.endswith(".pkl") for member in members):
                raise ValueError(
                    "this is a PyTorch checkpoint, which is a pickle and could run code; "
                    "convert it to safetensors"
                )
            limit = path.stat().st_size * _MOST_DEFLATION
            arrays = {member.filename: _array(archive, member, limit) for member in members}
    except (BadZipFile, EOFError, zlib.error, RuntimeError) as error:
        raise ValueError(f"the .npz archive is truncated or damaged ({error})") from None
    return Contents({name.removesuffix(".npy"): Stored.of(x) for name, x in arrays.items()})


def _array(archive: ZipFile, member: ZipInfo, limit: int) -> Array:
    if not member.filename.endswith(".npy"):
        raise ValueError(f"this is not an .npz archive: it holds {member.filename!r}")
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as file:
        shape, dtype = _header(file)
        if dtype.hasobject:
            raise ValueError(f"array {name!r} is a pickle of Python objects, and could run code")
        if dtype.kind not in "biuf":
            raise ValueError(f"array {name!r} has the dtype {dtype}, which is not supported")
        if math.prod(shape) * dtype.itemsize > min(member.file_size, limit):
            raise ValueError(f"array {name!r} claims the shape {shape}, more than the file holds")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype
