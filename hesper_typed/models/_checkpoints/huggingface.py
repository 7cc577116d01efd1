"""A checkpoint as transformers saves it, on disk or on Hugging Face."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np

from hesper_typed.io.files import optional_packages, read_contents
from hesper_typed.io.stored import StoredTensor
from hesper_typed.models._checkpoints.base import Checkpoint
from hesper_typed.models._core.config import Options
from hesper_typed.models._core.family import Family
from hesper_typed.models._tokenization.tokenizer import Tokenizer

_WEIGHTS: Final = "model.safetensors"
_INDEX: Final = "model.safetensors.index.json"
_WRAPPERS: Final = re.compile(r"^((model|language_model|transformer)\.)+")


class FolderCheckpoint(Checkpoint):
    def __init__(self, folder: Path, repository: str | None = None) -> None:
        """With a `repository`, the folder is its snapshot, and may still lack the weights."""
        self.name = repository or str(folder)
        self._folder = folder
        self._repository = repository

    def options(self, ignored: Collection[str]) -> Options:
        if not (path := self._folder / "config.json").is_file():
            hint = f"for a GGUF file, name the file: {self.name}/FILE.gguf"
            raise FileNotFoundError(f"{self.name} has no config.json; {hint}")
        return Options.from_file(path, f"{self.name}/config.json")

    def tensors(self, family: Family) -> dict[str, StoredTensor]:
        tensors = {}
        for shard in self._shards():
            for full_name, stored in read_contents(self._file(shard)).tensors.items():
                if (name := _WRAPPERS.sub("", full_name)) in tensors:
                    raise ValueError(f"{self.name} holds the tensor {name!r} twice")
                is_transposed = family.transposed and re.fullmatch(family.transposed, name)
                tensors[name] = _transposed(stored) if is_transposed else stored
        return tensors

    def tokenizer(self) -> Tokenizer:
        with optional_packages("a tokenizer"):
            from hesper_typed.models._tokenization.huggingface import read_tokenizer

        return read_tokenizer(self._folder, self.name)

    def _shards(self) -> list[str]:
        if (self._folder / _WEIGHTS).exists() or not (self._folder / _INDEX).exists():
            return [_WEIGHTS]
        places = Options.from_file(self._folder / _INDEX).section("weight_map")
        for name in places.names():
            if Path(shard := places.text(name)).name != shard:
                raise places.error(name, f"points outside the folder, to {shard!r}")
        return sorted({places.text(name) for name in places.names()})

    def _file(self, name: str) -> Path:
        if (path := self._folder / name).is_file():
            return path
        if self._repository:
            # A repository was downloaded, so `huggingface_hub` is installed.
            from hesper_typed.models._checkpoints import hub

            return hub.download(self._repository, name, revision=self._folder.name)
        if pickles := sorted(self._folder.glob("pytorch_model*.bin")):
            problem = f"{pickles[0].name} is a pickle, which could run code; convert it"
            raise FileNotFoundError(f"{self.name} has no {name}, and {problem}")
        raise FileNotFoundError(f"{self.name} has no {name}")


def _transposed(stored: StoredTensor) -> StoredTensor:
    return replace(
        stored, shape=stored.shape[::-1], read=lambda: np.ascontiguousarray(stored.read().T)
    )
