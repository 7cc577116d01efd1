"""The key-value cache, and attention over it.

The cache is allocated ahead and written in place, and its length is a tensor. Every step of
decoding therefore has the same shapes, and `jit` replays it.
"""

from collections.abc import Sequence

from jaxtyping import Bool, Float, Int, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Cache(nn.Module):
    """The key-value cache of a batch of texts. `LanguageModel.new_cache` makes one.

    Passing it to the model appends that call's keys and values in place.

    Example:
        ```python
        cache = model.new_cache(batch=1, capacity=64)
        model(ht.asarray([[464, 3290]]), cache)
        logits = model.next_logits(ht.asarray([[318]]), cache)
        assert cache.length.item() == 3
        ```
    """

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
        """Enlarges the cache, keeping its contents. A jitted step is then traced again.

        Args:
            capacity: The tokens to have room for in all, up to the model's `context`. The cache
                never shrinks.
        """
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
    """One forward pass's view of the cache: its positions, keys, values and attention masks."""

    def __init__(self, length: int, cache: Cache | None) -> None:
        self._positions = ht.arange(length)
        self._cache = cache
        self._keys_and_values: dict[int, tuple[Tensor, Tensor]] = {}
        self._masks: dict[int | None, Tensor] = {}
        if cache is not None:
            self._positions = self._positions + cache.length
            cache.length += length

    def positions_of(self, tokens: Integer[Tensor, "b t"]) -> Int[Tensor, "t"]:
        """The absolute position of each token. The argument only gives the checker `t`."""
        return self._positions

    def remember(
        self, layer: int, k: Float[Tensor, "b kv_heads t e"], v: Float[Tensor, "b kv_heads t e"]
    ) -> None:
        """Appends this pass's keys and values to a layer's."""
        if self._cache is None:
            self._keys_and_values[layer] = (k, v)
        else:
            keys, values = self._cache._keys[layer], self._cache._values[layer]
            keys[:, :, self._positions] = k
            values[:, :, self._positions] = v
            self._keys_and_values[layer] = (keys, values)

    def attend(
        self,
        layer: int,
        q: Float[Tensor, "b heads t e"],
        *,
        window: int | None = None,
        scale: float | None = None,
    ) -> Float[Tensor, "b heads t e"]:
        """Causal attention over a layer's keys and values, within a sliding `window` if given."""
        keys, values = self._keys_and_values[layer]
        if window is not None and window >= keys.shape[2]:
            window = None
        if self._cache is None and window is None:
            return nn.attention(q, keys, values, causal=True, scale=scale)
        if window not in self._masks:
            self._masks[window] = _causal_mask(self._positions, keys.shape[2], window)
        return nn.attention(q, keys, values, mask=self._masks[window], scale=scale)


def _causal_mask(
    positions: Int[Tensor, "t"], keys: int, window: int | None
) -> Bool[Tensor, "t keys"]:
    age = positions[:, None] - ht.arange(keys)
    return age >= 0 if window is None else (age >= 0) & (age < window)
