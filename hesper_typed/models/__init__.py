"""Pretrained language models: loading them, their tokenizers, and generating text."""

from hesper_typed._pickle_names import publish as _publish
from hesper_typed.models._core.kv_cache import Cache
from hesper_typed.models._core.language_model import LanguageModel
from hesper_typed.models._core.sampling import Sampler
from hesper_typed.models._generation import generate, generate_batch
from hesper_typed.models._loading import load, load_tokenizer
from hesper_typed.models._tokenization.tokenizer import Tokenizer

__all__ = [
    "Cache",
    "LanguageModel",
    "Sampler",
    "Tokenizer",
    "generate",
    "generate_batch",
    "load",
    "load_tokenizer",
]

_publish(__name__)
