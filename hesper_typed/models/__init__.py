"""Pretrained language models: loading them, their tokenizers, and generating text."""

from hesper_typed.models.base import LanguageModel
from hesper_typed.models.cache import Cache
from hesper_typed.models.generation import Sampler, generate
from hesper_typed.models.loading import load, load_tokenizer
from hesper_typed.models.tokenizer import Tokenizer

__all__ = ["Cache", "LanguageModel", "Sampler", "Tokenizer", "generate", "load", "load_tokenizer"]
