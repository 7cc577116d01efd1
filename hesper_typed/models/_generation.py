"""Generating tokens: one replayed step for each, with the choice made on the device."""

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from jaxtyping import Float, Int

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._core.kv_cache import Cache, tensors_of
from hesper_typed.models._core.language_model import LanguageModel
from hesper_typed.models._tokenization.tokenizer import as_tokens, require_in_vocabulary

_PREFILL_CHUNK: Final = 256
"""A prompt is read this many tokens at a time, which bounds the memory for activations."""
_FIRST_ROOM: Final = 256
"""The cache starts with this much free, and then doubles: each step attends over all of it."""
_LOWEST_TEMPERATURE: Final = 1e-30
"""Its reciprocal is still a finite `float32`."""


@dataclass(frozen=True)
class Sampler:
    """How to choose a token. At temperature 0 it is the likeliest.

    Otherwise it is drawn, with `ht.random`, from the `top_k` likeliest, and among those from the
    fewest whose probabilities reach `top_p`.
    """

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"the temperature must be 0 or more, not {self.temperature}")
        if self.top_k is not None and operator.index(self.top_k) < 1:
            raise ValueError(f"top-k must be at least 1, not {self.top_k}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top-p must be above 0 and at most 1, not {self.top_p}")

    def __call__(self, logits: Float[Tensor, "b vocab"]) -> Int[Tensor, "b"]:
        if self.temperature < _LOWEST_TEMPERATURE:
            return logits.argmax(axis=-1)
        logits = logits.astype(ht.float32)
        logits = (logits - logits.max(axis=-1, keepdims=True)) / self.temperature
        if self.top_k is None and self.top_p == 1:
            return ht.random.categorical(logits)
        vocab = logits.shape[-1]
        best, tokens = ht.topk(logits, min(self.top_k or vocab, vocab))
        if self.top_p < 1:
            probabilities = nn.softmax(best)
            likelier = ht.cumsum(probabilities, axis=-1) - probabilities
            is_first = ht.arange(best.shape[-1]) == 0
            best = ht.where((likelier < self.top_p) | is_first, best, -math.inf)
        rank = ht.random.categorical(best)
        return ht.take_along_axis(tokens, rank[:, None], axis=-1)[:, 0]


def generate(
    model: LanguageModel,
    prompt: Sequence[int],
    count: int,
    *,
    sampler: Sampler | None = None,
    stop: Collection[int] = (),
) -> Iterator[int]:
    """Yields up to `count` tokens that follow `prompt`, ending before any token in `stop`.

    The choice is greedy unless a `sampler` says otherwise.
    """
    tokens, stops = as_tokens(prompt, "prompt"), set(as_tokens(stop, "stop"))
    require_fit(model, tokens, operator.index(count))
    return _generate(model, tokens, count, sampler or Sampler(), stops)


def require_fit(model: LanguageModel, prompt: Sequence[int], count: int) -> None:
    """Raises unless the model can add `count` tokens to `prompt`. It needs no weights."""
    if len(prompt) == 0:
        raise ValueError("the prompt is empty")
    if count < 0:
        raise ValueError(f"cannot generate {count} tokens")
    if len(prompt) + count > model.context:
        raise ValueError(
            f"a prompt of {len(prompt)} tokens and {count} more exceed the model's context "
            f"length of {model.context}"
        )
    require_in_vocabulary(prompt, model.vocab)


def _generate(
    model: LanguageModel, prompt: list[int], count: int, sampler: Sampler, stop: Collection[int]
) -> Iterator[int]:
    if count == 0:
        return
    total = len(prompt) + count
    cache = model.new_cache(1, min(total, len(prompt) + _FIRST_ROOM))

    def advance(token: Int[Tensor, "1"]) -> Int[Tensor, "1"]:
        return sampler(model.next_logits(token[:, None], cache))

    token, step = _read_prompt(model, prompt, cache, sampler), ht.jit(advance)
    for position in range(len(prompt), total):
        if (chosen := int(token.item())) in stop:
            return
        yield chosen
        if position + 1 < total:
            if position == cache.capacity:
                cache.grow(min(total, 2 * position))
                step = ht.jit(advance)  # The trace for the smaller cache is of no more use.
            token = step(token)


def _read_prompt(
    model: LanguageModel, prompt: list[int], cache: Cache, sampler: Sampler
) -> Int[Tensor, "1"]:
    """Fills the cache, and chooses the first new token."""
    size = len(prompt) if model._depends_on_length else _PREFILL_CHUNK
    *earlier, last = (prompt[start : start + size] for start in range(0, len(prompt), size))
    for chunk in earlier:
        model.next_logits(ht.asarray([chunk]), cache)
        ht.eval(*tensors_of(cache))
    token = sampler(model.next_logits(ht.asarray([last]), cache))
    ht.eval(token, *tensors_of(cache))
    return token
