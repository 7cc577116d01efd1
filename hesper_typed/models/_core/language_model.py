"""`LanguageModel`, the base class of the causal language models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from jaxtyping import Bool, Float, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._core.kv_cache import Cache, Span, require_cache_dtype, require_room


class LanguageModel(nn.Module, ABC):
    """A causal language model, from tokens `b t` to logits `b t vocab`. `load` makes one.

    Attributes:
        vocab: The number of tokens in the vocabulary.
        context: The most tokens that a text may have.
    """

    _depends_on_length: bool = False
    """Whether a token's keys depend on how long its text is, so that a prompt is read whole."""

    def __init__(self, vocab: int, context: int, cached_heads: Sequence[tuple[int, int]]) -> None:
        """Private. `cached_heads` has the number and size of each cached layer's key heads."""
        self.vocab = vocab
        self.context = context
        self._cached_heads = tuple(cached_heads)

    def __call__(
        self,
        tokens: Integer[Tensor, "b t"],
        cache: Cache | None = None,
        *,
        mask: Bool[Tensor, "b t"] | None = None,
    ) -> Float[Tensor, "b t vocab"]:
        """The logits of the token after each one, `b t vocab`.

        Args:
            tokens: Token numbers, `b t`.
            cache: Holds the text that `tokens` continue, and is extended with them.
            mask: True at real tokens and false at padding, `b t`. Padding may be anywhere in a row
                and hold any number. The other tokens get the logits that they would without it,
                and its own mean nothing.

        Example:
            ```python
            model = models.load("distilbert/distilgpt2")
            assert model(ht.asarray([[464, 3290]])).shape == (1, 2, model.vocab)
            ```
        """
        return self._head(self._padded_features(tokens, cache, mask))

    def next_logits(
        self,
        tokens: Integer[Tensor, "b t"],
        cache: Cache | None = None,
        *,
        mask: Bool[Tensor, "b t"] | None = None,
    ) -> Float[Tensor, "b vocab"]:
        """The logits of the token after the last one, `b vocab`, without the cost of the others.

        Args:
            tokens: Token numbers, `b t`.
            cache: Holds the text that `tokens` continue, and is extended with them.
            mask: True at real tokens and false at padding, `b t`. Each row's logits are then those
                after its last real token, and mean nothing if it has none.

        Example:
            ```python
            model = models.load("distilbert/distilgpt2")
            assert model.next_logits(ht.asarray([[464, 3290]])).shape == (1, model.vocab)
            ```
        """
        features = self._padded_features(tokens, cache, mask)
        if mask is None:
            return self._head(features[:, -1])
        last = ht.where(mask, ht.arange(mask.shape[1]), 0).max(axis=1)
        return self._head(ht.take_along_axis(features, last[:, None, None], axis=1)[:, 0])

    def new_cache(self, batch: int, capacity: int, *, dtype: ht.DType | None = None) -> Cache:
        """An empty key-value cache.

        Args:
            batch: The number of texts.
            capacity: The tokens of each to allocate for, up to `context`. A row that is given
                padding needs room for one more. Writing past it raises `IndexError` when the logits
                are read.
            dtype: How keys and values are stored, by default as the model computes. `ht.float16`
                halves a `float32` model's cache, and attention still computes in `float32`.

        Example:
            ```python
            model = models.load("distilbert/distilgpt2")
            assert model.new_cache(2, 64, dtype=ht.float16).lengths.tolist() == [0, 0]
            ```
        """
        require_cache_dtype(dtype)
        dtype = dtype or next(iter(self.state_dict().values())).dtype
        return Cache(batch, capacity, self.context, self._cached_heads, dtype)

    @abstractmethod
    def _features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        """The last layer's output for each token."""

    @abstractmethod
    def _head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        """Turns features into logits."""

    def _padded_features(
        self, tokens: Integer[Tensor, "b t"], cache: Cache | None, mask: Bool[Tensor, "b t"] | None
    ) -> Float[Tensor, "b t d"]:
        b, t = tokens.shape
        require_room(t, self.context)
        if cache is not None and b != cache.batch:
            raise ht.ShapeError(f"the cache is for a batch of {cache.batch}, not {b}")
        if mask is not None:
            tokens = ht.where(mask, tokens, 0)
        return self._features(tokens, Span(t, cache, mask))
