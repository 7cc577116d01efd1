"""Reads GGUF through the `gguf` package, memory-mapped."""

import math
import struct
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import DTypeLike

from hesper_typed.graph.quantized import Block
from hesper_typed.io.stored import Array, Contents, Stored

# By name, so that mypy does not analyse the package in every user's run.
gguf: Any = import_module("gguf")

_PLAIN_TYPES: Final = ("F32", "F16", "F64", "I8", "I16", "I32", "I64")
_SUPPORTED: Final = ", ".join(["F32", *Block])
_TYPE_NAMES: Final = {int(kind): kind.name for kind in gguf.GGMLQuantizationType}


def read(path: Path) -> Contents:
    try:
        reader = _Reader(path)
        metadata = {name: field.contents() for name, field in reader.fields.items()}
    except (KeyError, UnicodeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the GGUF header is damaged ({error})") from None
    return Contents(
        {tensor.name: _stored(tensor) for tensor in reader.tensors},
        {name: value for name, value in metadata.items() if not name.startswith("GGUF.")},
    )


def _stored(tensor: Any) -> Stored:
    kind, data = tensor.tensor_type.name, np.asarray(tensor.data)
    if kind not in _PLAIN_TYPES:
        return Stored.of_blocks(data, Block(kind))
    needs_no_conversion = data.dtype in (np.dtype(np.float32), np.dtype(np.float16))
    return replace(Stored.of(data), stays_mapped=needs_no_conversion)


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """The package's reader, which on its own trusts every size and is slow on vocabularies."""

    def _require(self, offset: int, nbytes: int) -> None:
        if offset + nbytes > len(self.data):
            raise ValueError(
                f"the GGUF file is truncated or damaged: its header calls for at least "
                f"{offset + nbytes:,} bytes, and it has {len(self.data):,}"
            )

    def _get(
        self,
        offset: int,
        dtype: DTypeLike,
        count: int = 1,
        override_order: Literal["I", "S", "<"] | None = None,
    ) -> Any:
        self._require(offset, int(count) * np.dtype(dtype).itemsize)
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> Any:
        self._require(offs, int(count))
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        self._require(offs, int(count))
        return super()._build_tensor_info(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        item_type = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count = int(self._get(orig_offs + 4, np.uint64)[0])
        start = orig_offs + 12
        self._require(start, count)
        if item_type is gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        if item_type is gguf.GGUFValueType.STRING:
            parts, stop = self._strings(start, count)
        else:
            parts = [self._get(start, self.gguf_scalar_to_np[item_type], count)]
            stop = start + parts[0].nbytes
        types = [gguf.GGUFValueType.ARRAY, item_type]
        return stop - orig_offs, parts, list(range(len(parts))), types

    def _strings(self, offset: int, count: int) -> tuple[list[Array], int]:
        data = np.asarray(self.data)
        length = struct.Struct("<Q" if self.endianess is gguf.GGUFEndian.LITTLE else ">Q")
        strings = []
        for _ in range(count):
            self._require(offset, length.size)
            start = offset + length.size
            offset = start + length.unpack_from(data.data, offset)[0]
            self._require(start, offset - start)
            strings.append(data[start:offset])
        return strings, offset

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        for field in fields:
            *_, sizes, (number,), (offset,) = field.parts
            kind = _TYPE_NAMES.get(int(number), f"number {number}")
            if kind not in _PLAIN_TYPES:
                self._require_block(field.name, kind)
            elements, nbytes = gguf.GGML_QUANT_SIZES[number]
            size = math.prod(sizes.tolist()) * nbytes // elements
            self._require(int(start_offs) + int(offset), size)
        super()._build_tensors(int(start_offs), fields)

    def _require_block(self, name: str, kind: str) -> None:
        if kind not in Block.__members__:
            raise ValueError(
                f"tensor {name!r} has the block type {kind}, which is not supported; "
                f"these are: {_SUPPORTED}"
            )
        if self.endianess is gguf.GGUFEndian.BIG:
            # Writers disagree on whether the fields within a block are swapped.
            raise ValueError(
                f"tensor {name!r} is {kind} in a big-endian file, which is not supported"
            )
