"""A checkpoint as llama.cpp writes it, in one GGUF file or in numbered parts."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

from hesper_typed.io.files import optional_packages, read_contents
from hesper_typed.io.stored import Array, StoredTensor
from hesper_typed.models._checkpoints.base import FAMILIES, Checkpoint
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family, GgufMapping
from hesper_typed.models._tokenization.tokenizer import Tokenizer

_MAPPINGS: Final = {
    name: each for family in FAMILIES for name, each in family.gguf_mappings.items()
}
_EMBEDDING: Final = "token_embd.weight"
_FREQUENCY_DIVISORS: Final = "rope_freqs.weight"
_PART: Final = re.compile(r"-00001-of-(\d{5})(\.gguf)$", re.IGNORECASE)


class GgufCheckpoint(Checkpoint):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        contents = read_contents(path)
        self._metadata, self._tensors = contents.metadata, contents.tensors
        if "split.count" in self._metadata and self._metadata["split.count"] not in (0, 1):
            if not (parts := later_parts(path.name)):
                raise ValueError(f"{path} is one part of several; name the first, -00001-of-...")
            for part in map(path.with_name, parts):
                if not part.is_file():
                    raise FileNotFoundError(f"{path} is in parts, and {part.name} is missing")
                self._tensors |= read_contents(part).tensors
        if "general.architecture" not in self._metadata:
            problem = "is not a GGUF model; for safetensors, name the folder with its config.json"
            raise ValueError(f"{path} {problem}")

    def options(self, ignored: Collection[str]) -> Options:
        keys = self._keys()
        keys.require("expert_count", 0)
        keys.require("expert_used_count", 0)
        keys.require("attention.causal", True)
        keys.require("tensor_data_layout", "Meta AI original pth", "reference")
        shapes = {name: stored.shape for name, stored in self._tensors.items()}
        if len(shapes.get(_EMBEDDING, ())) != 2:
            raise ValueError(f"{self.name} has no matrix {_EMBEDDING}")
        config = self._gguf_mapping().config(keys, shapes)
        keys.finish("vocab_size|expert_feed_forward_length", ignored)
        config["vocab_size"] = shapes[_EMBEDDING][0]
        config["tie_word_embeddings"] = "output.weight" not in shapes
        return Options(config, self.name)

    def tensors(self, family: Family) -> dict[str, StoredTensor]:
        mapping, keys = self._gguf_mapping(), self._keys()
        tensors = {}
        for name, stored in self._tensors.items():
            if mapping.interleaves_heads and re.fullmatch(r"blk\.\d+\.attn_[qk]\.\w+", name):
                usual = keys.size("embedding_length") // keys.size("attention.head_count")
                stored = _deinterleaved(stored, keys.size("attention.key_length", usual))
            if name != _FREQUENCY_DIVISORS:
                tensors[_renamed(name, mapping.names)] = stored.packed_if_16_bits()
        return tensors

    def tokenizer(self) -> Tokenizer:
        with optional_packages("a tokenizer"):
            from hesper_typed.models._tokenization.gguf import read_tokenizer

        return read_tokenizer(self._section("tokenizer."))

    def packed_bytes(self) -> int:
        return sum(stored.packed_if_16_bits().nbytes for stored in self._tensors.values())

    def _architecture(self) -> str:
        return self._section("general.").choice("architecture", _MAPPINGS)

    def _gguf_mapping(self) -> GgufMapping:
        return _MAPPINGS[self._architecture()]

    def _keys(self) -> Options:
        keys = self._section(f"{self._architecture()}.")
        if divisors := self._tensors.get(_FREQUENCY_DIVISORS):
            keys.assume(rope_freqs=divisors.numpy().tolist())
        return keys

    def _section(self, prefix: str) -> Options:
        values = {
            name.removeprefix(prefix): value
            for name, value in self._metadata.items()
            if name.startswith(prefix)
        }
        return Options(values, self.name, prefix)


def later_parts(name: str) -> list[str]:
    """The names of the files that follow the first part of a split model."""
    if not (match := _PART.search(name)):
        return []
    stem, count, suffix = name[: match.start()], match[1], match[2]
    return [f"{stem}-{part:05}-of-{count}{suffix}" for part in range(2, int(count) + 1)]


def _renamed(name: str, names: Mapping[str, str]) -> str:
    layer = match[1] if (match := re.match(r"blk\.(\d+)\.", name)) else "#"
    general = name.replace(f"blk.{layer}.", "blk.#.", 1)
    module, _, attribute = general.rpartition(".")
    renamed = f"{names[module]}.{attribute}" if module in names else names.get(general, name)
    return renamed.replace("#", layer)


def _deinterleaved(stored: StoredTensor, head_dim: int) -> StoredTensor:
    """From interleaved RoPE to half-split: a head's odd rows move after its even, still packed."""
    if not stored.shape or stored.shape[0] % head_dim:
        return stored  # The loader reports the shape.

    def read() -> Array:
        rows = stored.read()
        pairs = rows.reshape(-1, head_dim // 2, 2, *rows.shape[1:])
        return pairs.swapaxes(1, 2).reshape(rows.shape)

    return replace(stored, read=read)
