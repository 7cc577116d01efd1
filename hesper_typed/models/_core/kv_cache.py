"""The key-value cache, and attention over it.

The cache is allocated ahead and written in place, and its length is a tensor. Every step of
decoding therefore has the same shapes, and `jit` replays it.

Padding takes no position. Each row's real tokens are stored from position 0 without gaps, so one
comparison of positions is the causal mask, the sliding window and the padding mask.
"""

from collections.abc import Sequence

from jaxtyping import Bool, Float, Int, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn


class Cache(nn.Module):
    """The key-value cache of a batch of texts. `LanguageModel.new_cache` makes one.

    Passing it to the model appends that call's keys and values in place. Each text has a length of
    its own, which counts no padding.

    Example:
        ```python
        model = models.load("distilbert/distilgpt2")
        cache = model.new_cache(batch=1, capacity=64)
        model(ht.asarray([[464, 3290]]), cache)
        logits = model.next_logits(ht.asarray([[318]]), cache)
        assert cache.length.item() == 3
        ```
    """

    _shortfalls: Int[Tensor, "_"] | None = None
    """How many tokens fewer than `length` each text has, once they may differ."""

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
        """How many tokens of the longest it holds. Lowering it takes as many from each."""
        self._context = context
        self._keys = [ht.zeros((batch, count, capacity, e), dtype=dtype) for count, e in heads]
        self._values = [ht.zeros((batch, count, capacity, e), dtype=dtype) for count, e in heads]

    @property
    def lengths(self) -> Int[Tensor, "_"]:
        """How many tokens of each text it holds, as a new tensor. Assign less to forget tokens."""
        shortfalls = 0 if self._shortfalls is None else self._shortfalls
        return ht.broadcast_to(ht.maximum(self.length - shortfalls, 0), (self.batch,))

    @lengths.setter
    def lengths(self, lengths: Int[Tensor, "_"]) -> None:
        if lengths.shape != (self.batch,):
            raise ht.ShapeError(f"lengths must have the shape {(self.batch,)}, not {lengths.shape}")
        self.length[...] = longest = lengths.max()
        if self.batch > 1:
            self._shortfalls = longest - lengths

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


def keys_and_values(cache: Cache) -> list[Tensor]:
    return [*cache._keys, *cache._values]


def require_room(count: int, context: int) -> None:
    if count > context:
        raise ValueError(f"{count} tokens exceed the model's context length of {context}")


def require_cache_dtype(dtype: object) -> None:
    if dtype is not None and dtype is not ht.float32 and dtype is not ht.float16:
        raise ht.DTypeError(f"a cache holds ht.float32 or ht.float16, not {dtype!r}")


class Span:
    """One forward pass's view of the cache: its positions, keys, values and attention masks.

    All the padding of a row has the position after its last real token, which no real query sees.
    Where every row has the same positions, they are held once and broadcast.
    """

    def __init__(self, count: int, cache: Cache | None, mask: Bool[Tensor, "b t"] | None) -> None:
        self._cache = cache
        self._is_real = mask
        self._keys_and_values: dict[int, tuple[Tensor, Tensor]] = {}
        self._masks: dict[int | None, Tensor] = {}
        starts = _starts(cache)
        if mask is None:
            self._lengths = starts + count
            self._positions = starts[:, None] + ht.arange(count)
        else:
            so_far = starts[:, None] + ht.cumsum(mask.astype(ht.int32), axis=1)
            self._lengths = starts + mask.astype(ht.int32).sum(axis=1)
            self._positions = ht.where(mask, so_far - 1, self._lengths[:, None])
        if cache is not None and len(self._lengths) == 1:
            cache.length[...] = self._lengths[0]
        elif cache is not None:
            cache.lengths = self._lengths

    def positions_of(self, tokens: Integer[Tensor, "b t"]) -> Int[Tensor, "#b t"]:
        """The position of each token in its text. The argument only gives the checker the sizes."""
        return self._positions

    def lengths_of(self, tokens: Integer[Tensor, "b t"]) -> Int[Tensor, "#b"]:
        """The length of each text, with this pass's tokens."""
        return self._lengths

    def remember(
        self, layer: int, k: Float[Tensor, "b kv_heads t e"], v: Float[Tensor, "b kv_heads t e"]
    ) -> None:
        """Appends this pass's keys and values to a layer's."""
        if self._cache is None:
            self._keys_and_values[layer] = (k, v)
        else:
            keys, values = self._cache._keys[layer], self._cache._values[layer]
            _write(keys, self._positions, k.astype(keys.dtype))
            _write(values, self._positions, v.astype(values.dtype))
            self._keys_and_values[layer] = (keys.astype(k.dtype), values.astype(v.dtype))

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
            is_real = None if self._is_real is None else self._is_real[:, None, None]
            return nn.attention(q, keys, values, mask=is_real, causal=True, scale=scale)
        if window not in self._masks:
            of_keys = self._positions if self._cache is None else ht.arange(keys.shape[2])[None]
            self._masks[window] = _causal_mask(self._positions, of_keys, window)[:, None]
        return nn.attention(q, keys, values, mask=self._masks[window], scale=scale)


def _starts(cache: Cache | None) -> Tensor:
    """The position of each row's next token, or the one that they all share."""
    if cache is None:
        return ht.zeros((1,), dtype=ht.int32)
    return cache.length[None] if cache._shortfalls is None else cache.lengths


def _write(
    stored: Float[Tensor, "b heads capacity e"],
    positions: Int[Tensor, "#b t"],
    new: Float[Tensor, "b heads t e"],
) -> None:
    if len(positions) == 1:
        stored[:, :, positions[0]] = new
    else:
        # With an index on each leading axis, the scatter needs no transpose and stays in place.
        b, heads, _, _ = new.shape
        stored[ht.arange(b)[:, None, None], ht.arange(heads)[:, None], positions[:, None]] = new


def _causal_mask(
    of_queries: Int[Tensor, "#b t"], of_keys: Int[Tensor, "#b s"], window: int | None
) -> Bool[Tensor, "#b t s"]:
    age = of_queries[:, :, None] - of_keys[:, None, :]
    return age >= 0 if window is None else (age >= 0) & (age < window)
