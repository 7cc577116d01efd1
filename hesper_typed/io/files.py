"""`load` and `save` for weight files. The format is detected from magic bytes, not the suffix."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from hesper_typed.io import npz_file, safetensors_file
from hesper_typed.io.atomic_write import replacing
from hesper_typed.io.stored import Contents
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.ops import evaluation

_PICKLE: Final = "this is a pickle, which could run code; convert it to safetensors"
_FOREIGN: Final = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the file; run `git lfs pull`",
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"(d": _PICKLE,
    b"}q": _PICKLE,
    b"\x93NUMPY": "this is a single .npy array; use ht.asarray(np.load(path))",
    **dict.fromkeys(
        (b"lmgg", b"fmgg", b"tjgg"), "this is in a format from before GGUF; convert it to GGUF"
    ),
    b"<": "this is a web page, not the file that it links to",
}


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The tensors in a safetensors, `.npz` or GGUF file, by name.

    Dtypes convert as in `asarray`, and bfloat16 becomes `float32`. GGUF's quantised tensors stay
    packed. Nothing in a file is ever executed.

    Args:
        path: The file. Its first bytes decide the format, whatever its suffix.

    Raises:
        ValueError: The file is damaged, or is in another format, such as a pickle.

    Example:
        >>> np.savez("weights.npz", w=np.eye(2))
        >>> w = ht.load("weights.npz")["w"]
        >>> w.shape, w.dtype == ht.float32
        ((2, 2), True)
    """
    tensors = {}
    for name, stored in read_contents(Path(path)).tensors.items():
        try:
            tensors[name] = stored.tensor()
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"cannot load {path}: tensor {name!r}: {error}") from None
    return tensors


def load_metadata(path: str | os.PathLike[str]) -> dict[str, object]:
    """The strings saved with a safetensors file, or the keys and values of a GGUF file.

    Args:
        path: A file that `load` reads. An `.npz` archive has no metadata.

    Example:
        >>> ht.save("w.safetensors", {"w": ht.ones(2)}, metadata={"step": "100"})
        >>> ht.load_metadata("w.safetensors")
        {'step': '100'}
    """
    return read_contents(Path(path)).metadata


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Tensor],
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes tensors as safetensors.

    The file is replaced atomically, so a save that fails leaves the old one as it was. Drafts that
    killed saves left in the same folder are removed.

    Args:
        path: The file to write. Its folder must exist, and its suffix may not be `.npz` or `.gguf`.
        tensors: The tensors by name, such as `model.state_dict()`. Quantised ones are written as
            their `float32` values.
        metadata: Strings for `load_metadata`.

    Raises:
        OSError: The file is read-only, or cannot be written.

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> ht.save("layer.safetensors", layer.state_dict())
        >>> sorted(ht.load("layer.safetensors"))
        ['bias', 'weight']
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(tensors, Mapping):
        raise TypeError("save takes a path, then a dict of tensors such as model.state_dict()")
    if (suffix := Path(path).suffix.lower()) in (".npz", ".gguf"):
        raise ValueError(f"cannot save {path}: save writes safetensors, not {suffix}")
    _check_entries("tensors", tensors, Tensor)
    _check_entries("metadata", metadata or {}, str)
    if safetensors_file.METADATA_KEY in tensors:
        raise ValueError(f"safetensors reserves the name {safetensors_file.METADATA_KEY!r}")
    evaluation.eval(*tensors.values())
    # safetensors writes an array's raw memory and ignores its strides.
    arrays = {name: np.asarray(tensor.numpy(), order="C") for name, tensor in tensors.items()}
    with replacing(Path(path)) as draft:
        try:
            save_file(arrays, draft, dict(metadata) if metadata else None)
        except SafetensorError as error:
            raise OSError(f"cannot save {path}: {error}") from None


def read_contents(path: Path) -> Contents:
    """What a weight file holds. Only an `.npz` archive is read beyond its header."""
    with path.open("rb") as file:
        start = file.read(64)
    try:
        if start.startswith(b"GGUF"):
            with optional_packages("reading GGUF"):
                from hesper_typed.io import gguf_file
            return gguf_file.read(path)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return npz_file.read(path)
        if start.startswith(b"{", safetensors_file.LENGTH_BYTES):
            return safetensors_file.read(path)
        raise ValueError(_describe_foreign(start))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


@contextmanager
def optional_packages(purpose: str) -> Iterator[None]:
    """Turns a failed import of a package in the `models` extra into advice to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = "pip install 'hesper-typed[models]'"
        raise ImportError(f"{purpose} needs the package {error.name}; run: {fix}") from None


def _describe_foreign(start: bytes) -> str:
    if len(start) <= safetensors_file.LENGTH_BYTES and not start.startswith(b"\x80"):
        return "the file is truncated" if start else "the file is empty"
    known = (problem for magic, problem in _FOREIGN.items() if start.startswith(magic))
    return next(known, "this is not a safetensors, .npz or GGUF file")


def _check_entries(what: str, entries: Mapping[str, object], kind: type) -> None:
    for name, value in entries.items():
        if not isinstance(name, str) or not isinstance(value, kind):
            raise TypeError(
                f"{what} must map str to {kind.__name__}, but maps {name!r} to "
                f"{type(value).__name__}"
            )
