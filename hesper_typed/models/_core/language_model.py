"""`LanguageModel`, the base class of the causal language models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from jaxtyping import Float, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models._core.kv_cache import Cache, Span, require_room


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
        self, tokens: Integer[Tensor, "b t"], cache: Cache | None = None
    ) -> Float[Tensor, "b t vocab"]:
        """The logits of the token after each one, `b t vocab`.

        Args:
            tokens: Token numbers, `b t`. There is no padding mask, so pad on the right.
            cache: Holds the text that `tokens` continue, and is extended with them.
        """
        return self._head(self._features(tokens, self._span(tokens, cache)))

    def next_logits(
        self, tokens: Integer[Tensor, "b t"], cache: Cache | None = None
    ) -> Float[Tensor, "b vocab"]:
        """The logits of the token after the last one, `b vocab`, without the cost of the others.

        Args:
            tokens: Token numbers, `b t`.
            cache: Holds the text that `tokens` continue, and is extended with them.
        """
        return self._head(self._features(tokens, self._span(tokens, cache))[:, -1])

    def new_cache(self, batch: int, capacity: int) -> Cache:
        """An empty key-value cache.

        Args:
            batch: The number of texts.
            capacity: The tokens of each to allocate for, up to `context`. Writing past it raises
                `IndexError` when the logits are read.
        """
        dtype = next(iter(self.state_dict().values())).dtype
        return Cache(batch, capacity, self.context, self._cached_heads, dtype)

    @abstractmethod
    def _features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        """The last layer's output for each token."""

    @abstractmethod
    def _head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        """Turns features into logits."""

    def _span(self, tokens: Integer[Tensor, "b t"], cache: Cache | None) -> Span:
        b, t = tokens.shape
        require_room(t, self.context)
        if cache is not None and b != cache.batch:
            raise ht.ShapeError(f"the cache is for a batch of {cache.batch}, not {b}")
        return Span(t, cache)
