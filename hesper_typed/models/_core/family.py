"""The registration record of a model family: its builders, GGUF mappings and tensor quirks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from hesper_typed.models._core.config import Options
from hesper_typed.models._core.language_model import LanguageModel

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class GgufMapping:
    """Maps one GGUF architecture's keys and tensor names to those that transformers uses."""

    config: Callable[[Options, Shapes], dict[str, object]]
    """Gives `config.json`'s options from the architecture's keys and the tensors' shapes."""
    names: Mapping[str, str]
    """The model's name for each of GGUF's. `#` stands for the number of a layer."""
    interleaves_heads: bool = False
    """Whether query and key rows are permuted for interleaved RoPE, as llama.cpp's Llama is."""


@dataclass(frozen=True)
class Family:
    builders: Mapping[str, Callable[[Options], LanguageModel]]
    """For each `model_type`, a function that builds the model, without weights."""
    gguf_mappings: Mapping[str, GgufMapping]
    """For each `general.architecture`."""
    unused: str = r".*\.rotary_emb\.inv_freq"
    """A pattern for the tensors that a checkpoint may hold and the model does not need."""
    transposed: str | None = None
    """A pattern for the matrices that a Hugging Face checkpoint holds transposed."""
