"""The autoregressive loop: chunked prefill, then one jitted step a token, run one step ahead.

Prompts are padded, and caches rounded up, to a few sizes. Each model keeps the recordings of its
recent sizes, so that a later text of about the same length traces nothing.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Final, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed.models._core.kv_cache import Cache, keys_and_values
from hesper_typed.models._core.language_model import LanguageModel
from hesper_typed.models._core.sampling import Sampler
from hesper_typed.runtime.finalizers import WeakKeyMap
from hesper_typed.transforms.jit.speculation import RunAhead

_PREFILL_WIDTHS: Final = (4, 8, 16, 32, 64, 128, 192, 256)
"""The tokens of each prompt that one pass may read."""
_MOST_PREFILL_TOKENS: Final = 256
"""Of all the prompts in one pass, which bounds the memory for activations."""
_INITIAL_HEADROOM: Final = 256
"""Free cache positions after the prompt. It then doubles, as each step attends over all of it."""
_LEAST_CAPACITY_STEP: Final = 64
_MOST_RECORDINGS: Final = 32

_Jit: TypeAlias = Callable[[Callable[..., Tensor], Hashable], Callable[..., Tensor]]
_jits: Final[WeakKeyMap[LanguageModel, _Jit]] = WeakKeyMap()


def decode(
    model: LanguageModel,
    prompts: Sequence[Sequence[int]],
    count: int,
    sampler: Sampler,
    cache_dtype: ht.DType | None,
) -> Iterator[list[int]]:
    """Yields the next token of every prompt, `count` times."""
    if count == 0 or not prompts:
        return
    start = max(map(len, prompts))
    total = start + count
    capacity = _capacity(min(total, start + _INITIAL_HEADROOM), model.context)
    cache = model.new_cache(len(prompts), capacity, dtype=cache_dtype)
    seen = None if sampler.repetition_penalty == 1 else _seen_in(prompts, model.vocab)
    tokens = _choose(sampler, _prefill(model, prompts, cache), seen)[:]  # A copy, to write to.
    yield tokens.tolist()

    position = start
    while position < total - 1:
        if position == cache.capacity:
            cache.grow(_capacity(min(total, 2 * position), model.context))
        # A subclass need not be hashable, and may hold tensors that a key would keep alive.
        is_plain = type(sampler) is Sampler
        step = _jitted(model, _step, cache, sampler) if is_plain else ht.jit(_step)
        end = min(total - 1, cache.capacity)
        # Keys and values past the cache's length mean nothing, so a step too many may leave them.
        steps = RunAhead(step, (model, cache, sampler, tokens, seen), keys_and_values(cache))
        for remaining in range(end - position, 0, -1):
            yield steps.call(is_last=remaining == 1).tolist()
        position = end


def _step(
    model: LanguageModel,
    cache: Cache,
    sampler: Sampler,
    tokens: Int[Tensor, "b"],
    seen: Bool[Tensor, "b vocab"] | None,
) -> Int[Tensor, "b"]:
    """Appends `tokens` to the texts, and replaces them with those that follow."""
    if seen is not None:
        seen |= ht.arange(seen.shape[1]) == tokens[:, None]
    tokens[...] = chosen = _choose(sampler, model.next_logits(tokens[:, None], cache), seen)
    return chosen


def _choose(
    sampler: Sampler, logits: Float[Tensor, "b vocab"], seen: Bool[Tensor, "b vocab"] | None
) -> Int[Tensor, "b"]:
    return sampler(logits) if seen is None else sampler(logits, seen)


def _seen_in(prompts: Sequence[Sequence[int]], vocab: int) -> Bool[Tensor, "b vocab"]:
    seen = np.zeros((len(prompts), vocab), np.bool_)
    for row, prompt in enumerate(prompts):
        seen[row, prompt] = True
    return ht.asarray(seen)


def _prefill(
    model: LanguageModel, prompts: Sequence[Sequence[int]], cache: Cache
) -> Float[Tensor, "b vocab"]:
    """Fills the cache. The prompts are padded on the left, so that all end in the last chunk."""
    widths = _chunk_widths(model, len(prompts), max(map(len, prompts)))
    tokens = np.full((len(prompts), sum(widths)), -1, np.int32)
    for row, prompt in enumerate(prompts):
        tokens[row, -len(prompt) :] = prompt
    cache.lengths = cache.lengths  # So that the first chunk's recording also fits the others.
    for chunk in np.split(tokens, np.cumsum(widths)[:-1], axis=1):
        read = _jitted(model, _read_chunk, cache, chunk.shape[1])
        logits = read(model, cache, ht.asarray(chunk))
    return logits


def _read_chunk(
    model: LanguageModel, cache: Cache, tokens: Int[Tensor, "b t"]
) -> Float[Tensor, "b vocab"]:
    return model.next_logits(tokens, cache, mask=tokens >= 0)


def _chunk_widths(model: LanguageModel, batch: int, length: int) -> list[int]:
    """The widths of the passes that read `length` tokens. Only the first has any to spare."""
    if model._depends_on_length:
        return [min(_width(length), model.context)]
    fitting = (width for width in _PREFILL_WIDTHS if width * batch <= _MOST_PREFILL_TOKENS)
    widest = min(max(fitting, default=_PREFILL_WIDTHS[0]), model.context)
    whole, rest = divmod(length - 1, widest)
    return [min(_width(rest + 1), widest)] + [widest] * whole


def _width(length: int) -> int:
    wide_enough = (width for width in _PREFILL_WIDTHS if width >= length)
    return next(wide_enough, length + -length % _PREFILL_WIDTHS[-1])


def _capacity(length: int, context: int) -> int:
    """Rounds up, a large one by at most a quarter."""
    step = max(_LEAST_CAPACITY_STEP, 2 ** length.bit_length() // 8)
    return min(length + -length % step, context)


def _jitted(
    model: LanguageModel, function: Callable[..., Tensor], cache: Cache, variant: Hashable
) -> Callable[..., Tensor]:
    """The model's `jit(function)` for these sizes. One for all would warn of its many traces."""
    if (jit := _jits.get(model)) is None:
        jit = _jits[model] = functools.lru_cache(_MOST_RECORDINGS)(lambda each, _: ht.jit(each))
    return jit(function, (cache.batch, cache.capacity, keys_and_values(cache)[0].dtype, variant))
