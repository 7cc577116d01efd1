"""Reads GGUF versions 2 and 3, memory-mapped.

The `gguf` package supplies the tables of types, and decodes the types that we repack. Its reader is
not used: it trusts every size in the header, flattens nested arrays, and makes several arrays for
each word of a vocabulary.
"""

import functools
import math
import struct
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from hesper_typed.graph.quantized import Block
from hesper_typed.io.stored import Array, Contents, StoredTensor
from hesper_typed.runtime.reference.ggml_blocks import pack_tq2_0, repack

# By name, so that mypy does not analyse the package in every user's run.
gguf: Any = import_module("gguf")

_MAGIC: Final = b"GGUF"
_VERSIONS: Final = (2, 3)
_BLOCK_VERSION: Final = 2
"""The `general.quantization_version` whose block layouts the kernels read."""
_MAX_ARRAY_DEPTH: Final = 32
_MAX_RANK: Final = 32
_REPACKED_AT_ONCE: Final = 1 << 20
"""In values. It bounds the memory that repacking takes beside its result."""

_TENSOR_TYPES: Final = {int(kind): kind.name for kind in gguf.GGMLQuantizationType}
_VALUE_TYPES: Final = {int(kind): kind.name for kind in gguf.GGUFValueType}
# Both give `struct` format characters, which are also NumPy dtype codes.
_PLAIN_TENSORS: Final = {
    **{"F16": "e", "F32": "f", "F64": "d"},
    **{"I8": "b", "I16": "h", "I32": "i", "I64": "q"},
}
_NUMBERS: Final = {
    **{"UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q", "FLOAT32": "f"},
    **{"INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q", "FLOAT64": "d"},
}


class _Entry(NamedTuple):
    """A tensor as the header describes it. `offset` counts from the start of the data."""

    name: str
    shape: tuple[int, ...]
    kind: str
    offset: int

    @property
    def nbytes(self) -> int:
        elements, nbytes = _block_size(self.kind)
        return math.prod(self.shape) * nbytes // elements


def read(path: Path) -> Contents:
    header = _Cursor(np.asarray(np.memmap(path, mode="r")))
    tensor_count, key_count = header.count(), header.count()
    metadata: dict[str, object] = {}
    for _ in range(key_count):
        if (key := header.text()) in metadata:
            raise _damaged(f"it has the key {key!r} twice")
        (metadata[key],) = header.values(header.number("I"), 1)
    entries = [header.entry() for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise _damaged(f"general.alignment is {alignment!r}")
    start = header.position + -header.position % alignment
    tensors = {}
    for entry in entries:
        if entry.kind not in _PLAIN_TENSORS:
            _check_blocks(entry, header.order, metadata)
        if entry.name in tensors:
            raise _damaged(f"it has the tensor {entry.name!r} twice")
        if entry.offset % alignment:
            raise _damaged(f"tensor {entry.name!r} does not start on a multiple of {alignment}")
        data = header.bytes_at(start + entry.offset, entry.nbytes)
        tensors[entry.name] = _stored(entry, data, header.order)
    _check_disjoint(entries)
    return Contents(tensors, metadata)


class _Cursor:
    """Reads the header's fields in turn, from after the version, and never past the file's end."""

    def __init__(self, data: Array) -> None:
        self._data, self._memory = data, data.data
        self.position = len(_MAGIC)
        # There is no byte-order mark: the order that gives the smaller version is the file's.
        field = self._take(4)
        little, big = int.from_bytes(field, "little"), int.from_bytes(field, "big")
        self.order = "<" if little <= big else ">"
        if (version := min(little, big)) not in _VERSIONS:
            raise ValueError(f"GGUF version {version} is not supported; 2 and 3 are")

    def bytes_at(self, start: int, count: int) -> Array:
        self._require(start + count)
        return self._data[start : start + count]

    def number(self, letter: str) -> int:
        layout = self.order + letter
        return int(struct.unpack(layout, self._take(struct.calcsize(layout)))[0])

    def count(self) -> int:
        """How many items follow. Each takes a byte at least, so an absurd count fails at once."""
        count = self.number("Q")
        self._require(self.position + count)
        return count

    def text(self) -> str:
        try:
            return str(self._take(self.number("Q")), "utf-8")
        except UnicodeDecodeError:
            raise _damaged(f"the text before byte {self.position:,} is not UTF-8") from None

    def values(self, type_number: int, count: int, depth: int = 0) -> list[Any]:
        match kind := _VALUE_TYPES.get(type_number):
            case "STRING":
                return [self.text() for _ in range(count)]
            case "ARRAY" if depth < _MAX_ARRAY_DEPTH:
                return [
                    self.values(self.number("I"), self.count(), depth + 1) for _ in range(count)
                ]
            case "ARRAY":
                raise _damaged(f"its arrays are nested more than {_MAX_ARRAY_DEPTH} deep")
            case "BOOL":
                if max(flags := self._numbers("B", count), default=0) > 1:
                    raise _damaged(f"a bool before byte {self.position:,} is neither 0 nor 1")
                return list(map(bool, flags))
        if kind not in _NUMBERS:
            raise _damaged(f"it has a value of the unknown type {type_number}")
        return self._numbers(_NUMBERS[kind], count)

    def entry(self) -> _Entry:
        name = self.text()
        rank = self.number("I")
        if rank > _MAX_RANK:
            raise _damaged(f"tensor {name!r} has {rank} axes")
        sizes = self._numbers("Q", rank)  # The innermost axis comes first.
        type_number = self.number("I")
        kind = _TENSOR_TYPES.get(type_number, f"number {type_number}")
        return _Entry(name, tuple(sizes[::-1]), kind, self.number("Q"))

    def _numbers(self, letter: str, count: int) -> list[Any]:
        dtype = np.dtype(self.order + letter)
        return list(np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist())

    def _take(self, count: int) -> memoryview:
        start, self.position = self.position, self.position + count
        self._require(self.position)
        return self._memory[start : self.position]

    def _require(self, length: int) -> None:
        if length > len(self._data):
            raise ValueError(
                f"the GGUF file is truncated or damaged: its header calls for at least "
                f"{length:,} bytes, and it has {len(self._data):,}"
            )


def _block_size(kind: str) -> tuple[int, int]:
    """The values and the bytes in a block."""
    elements, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return elements, nbytes


@functools.cache
def _can_decode(kind: str) -> bool:
    if kind not in _TENSOR_TYPES.values():
        return False
    try:
        gguf.dequantize(np.zeros(_block_size(kind)[1], np.uint8), gguf.GGMLQuantizationType[kind])
    except NotImplementedError:
        return False
    return True


def _check_blocks(entry: _Entry, order: str, metadata: dict[str, object]) -> None:
    name, kind = entry.name, entry.kind
    if not _can_decode(kind):
        known = ", ".join(filter(_can_decode, _TENSOR_TYPES.values()))
        raise ValueError(
            f"tensor {name!r} has the block type {kind}, which is not supported; these are: {known}"
        )
    if order == ">":  # Writers disagree on whether the fields within a block are swapped.
        raise ValueError(f"tensor {name!r} is {kind} in a big-endian file, which is not supported")
    version = metadata.get("general.quantization_version", _BLOCK_VERSION)
    elements, _ = _block_size(kind)
    if elements > 1 and version != _BLOCK_VERSION:
        raise ValueError(f"general.quantization_version {version} is not supported; 2 is")
    if math.prod(entry.shape[-1:]) % elements:
        raise _damaged(f"the rows of tensor {name!r}, {entry.shape}, are not whole {kind} blocks")


def _check_disjoint(entries: list[_Entry]) -> None:
    filled = sorted((entry for entry in entries if entry.nbytes), key=lambda entry: entry.offset)
    for first, second in pairwise(filled):
        if first.offset + first.nbytes > second.offset:
            raise _damaged(f"the tensors {first.name!r} and {second.name!r} overlap")


def _stored(entry: _Entry, data: Array, order: str) -> StoredTensor:
    if entry.kind in _PLAIN_TENSORS:
        array = data.view(order + _PLAIN_TENSORS[entry.kind]).reshape(entry.shape)
        needs_no_conversion = array.dtype in (np.dtype(np.float32), np.dtype(np.float16))
        return replace(StoredTensor.of(array), stays_mapped=needs_no_conversion)
    if not entry.shape:  # Only bfloat16 has blocks of one, and a scalar has no row to pack.
        return StoredTensor.of_bfloat16(data.view("<u2").reshape(()))
    (elements, nbytes), (*rows, length) = _block_size(entry.kind), entry.shape
    if entry.kind in Block.__members__:
        blocks = data.reshape(*rows, length // elements * nbytes)
        return StoredTensor.of_blocks(blocks, Block(entry.kind))
    block = Block.TQ2_0 if entry.kind == "TQ1_0" else Block.REPACKED
    read = functools.partial(_repacked, entry, data.reshape(-1, nbytes), block)
    return StoredTensor(entry.shape, np.dtype(np.float32), read, block)


def _repacked(entry: _Entry, blocks: Array, block: Block) -> Array:
    """Rows of `block` with the very values of `blocks`, a type that no kernel reads."""
    elements, _ = _block_size(entry.kind)
    result = np.empty((len(blocks), elements // block.elements * block.nbytes), np.uint8)
    for start in range(0, len(blocks), step := _REPACKED_AT_ONCE // elements):
        with np.errstate(all="ignore"):
            values = gguf.dequantize(
                blocks[start : start + step], gguf.GGMLQuantizationType[entry.kind]
            )
        try:
            is_ternary = block is Block.TQ2_0
            packed = (
                pack_tq2_0(np.sign(values), np.abs(values).max(1)) if is_ternary else repack(values)
            )
        except ValueError as error:
            raise ValueError(
                f"cannot repack the {entry.kind} tensor {entry.name!r}: {error}"
            ) from None
        result[start : start + step] = packed
    *rows, length = entry.shape
    return result.reshape(*rows, length // block.elements * block.nbytes)


def _damaged(problem: str) -> ValueError:
    return ValueError(f"the GGUF header is damaged: {problem}")
