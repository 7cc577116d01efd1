"""The key-value cache, and attention over it.

The cache is allocated ahead and written in place, and its length is a tensor. Every step of
decoding therefore has the same shapes, and `jit` replays it.
"""

from collections.abc import Sequence

from jaxtyping import Bool, Float, Int, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Cache(nn.Module):
    """The keys and values of the tokens seen so far. `LanguageModel.new_cache` makes one."""

    def __init__(
        self,
        batch: int,
        capacity: int,
        context: int,
        heads: Sequence[tuple[int, int]],
        dtype: ht.DType,
    ) -> None:
        """Private."""
        require_room(capacity, context)
        self.batch: int = batch
        """How many texts it holds."""
        self.capacity: int = capacity
        """How many tokens of each it has room for."""
        self.length: Int[Tensor, ""] = ht.zeros((), dtype=ht.int32)
        """How many tokens of each it holds."""
        self._context = context
        self._keys = [ht.zeros((batch, count, capacity, e), dtype=dtype) for count, e in heads]
        self._values = [ht.zeros((batch, count, capacity, e), dtype=dtype) for count, e in heads]

    def grow(self, capacity: int) -> None:
        """Makes room for at least `capacity` tokens in all, keeping those that it has."""
        require_room(capacity, self._context)
        if capacity > self.capacity:
            widths = ((0, 0), (0, 0), (0, capacity - self.capacity), (0, 0))
            self._keys = [ht.pad(keys, widths) for keys in self._keys]
            self._values = [ht.pad(values, widths) for values in self._values]
            self.capacity = capacity


def tensors_of(cache: Cache) -> list[Tensor]:
    return [cache.length, *cache._keys, *cache._values]


def require_room(count: int, context: int) -> None:
    if count > context:
        raise ValueError(f"{count} tokens exceed the model's context length of {context}")


class Span:
    """The positions that one pass covers, and the keys and values that they may attend to."""

    def __init__(self, length: int, cache: Cache | None) -> None:
        self._positions = ht.arange(length)
        self._cache = cache
        self._remembered: dict[int, tuple[Tensor, Tensor]] = {}
        self._masks: dict[int | None, Tensor] = {}
        if cache is not None:
            self._positions = self._positions + cache.length
            cache.length += length

    def positions_of(self, tokens: Integer[Tensor, "b t"]) -> Int[Tensor, "t"]:
        """Where the span's tokens stand in the text."""
        return self._positions

    def remember(
        self, layer: int, k: Float[Tensor, "b kv_heads t e"], v: Float[Tensor, "b kv_heads t e"]
    ) -> None:
        """Adds this span's keys and values to those of a layer."""
        if self._cache is None:
            self._remembered[layer] = (k, v)
        else:
            keys, values = self._cache._keys[layer], self._cache._values[layer]
            keys[:, :, self._positions] = k
            values[:, :, self._positions] = v
            self._remembered[layer] = (keys, values)

    def attend(
        self,
        layer: int,
        q: Float[Tensor, "b heads t e"],
        *,
        window: int | None = None,
        scale: float | None = None,
    ) -> Float[Tensor, "b heads t e"]:
        """Causal attention to what a layer remembers, over the last `window` positions or all."""
        keys, values = self._remembered[layer]
        if window is not None and window >= keys.shape[2]:
            window = None
        if self._cache is None and window is None:
            return nn.attention(q, keys, values, causal=True, scale=scale)
        if window not in self._masks:
            self._masks[window] = _visible(self._positions, keys.shape[2], window)
        return nn.attention(q, keys, values, mask=self._masks[window], scale=scale)


def _visible(positions: Int[Tensor, "t"], keys: int, window: int | None) -> Bool[Tensor, "t keys"]:
    age = positions[:, None] - ht.arange(keys)
    return age >= 0 if window is None else (age >= 0) & (age < window)
