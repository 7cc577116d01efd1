"""Autoregressive decoding: chunked prefill, then one jitted step a token, sampled on the device."""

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
_INITIAL_HEADROOM: Final = 256
"""Free cache positions after the prompt. It then doubles, as each step attends over all of it."""
_LOWEST_TEMPERATURE: Final = 1e-30
"""Its reciprocal is still a finite `float32`."""


@dataclass(frozen=True)
class Sampler:
    """Chooses a token from logits: `b vocab` to `b`. Draws come from `ht.random`.

    Args:
        temperature: Divides the logits. At 0 the choice is greedy, whatever the other two are.
        top_k: Sample among only this many of the likeliest tokens.
        top_p: Nucleus sampling: among those, keep the fewest whose probabilities reach this.

    Example:
        >>> logits = ht.asarray([[0.0, 5.0, 1.0]])
        >>> models.Sampler()(logits).tolist()
        [1]
        >>> models.Sampler(temperature=1.0, top_k=2)(logits).item() in (1, 2)
        True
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
    """Yields the tokens that follow a prompt, one at a time.

    Args:
        model: What `load` gave.
        prompt: Token numbers, at least one, as from `Tokenizer.encode`.
        count: The most tokens to yield.
        sampler: How each token is chosen. The default is greedy.
        stop: Tokens that end the text and are not yielded, such as `Tokenizer.stop_tokens`.

    Raises:
        ValueError: The prompt is empty, or with `count` more exceeds `model.context`. This is
            raised by the call, before any iteration.
        IndexError: A token is outside the vocabulary.

    Example:
        ```python
        name = "distilbert/distilgpt2"
        model, tokenizer = models.load(name), models.load_tokenizer(name)
        prompt = tokenizer.encode("Once upon a time", context=model.context)
        tokens = models.generate(model, prompt, 20)
        print(tokenizer.decode(tokens))
        ```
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
    cache = model.new_cache(1, min(total, len(prompt) + _INITIAL_HEADROOM))

    def advance(token: Int[Tensor, "1"]) -> Int[Tensor, "1"]:
        return sampler(model.next_logits(token[:, None], cache))

    token, step = _prefill(model, prompt, cache, sampler), ht.jit(advance)
    for position in range(len(prompt), total):
        if (chosen := int(token.item())) in stop:
            return
        yield chosen
        if position + 1 < total:
            if position == cache.capacity:
                cache.grow(min(total, 2 * position))
                step = ht.jit(advance)  # The trace for the smaller cache is of no more use.
            token = step(token)


def _prefill(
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
