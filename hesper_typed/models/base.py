"""What every language model offers."""

from abc import abstractmethod
from collections.abc import Sequence

from jaxtyping import Float, Integer

import hesper_typed as ht
from hesper_typed import Tensor, nn
from hesper_typed.models.cache import Cache, Span


class LanguageModel(nn.Module):
    """A causal language model over `vocab` tokens, for texts of up to `context` of them."""

    depends_on_length: bool = False
    """Whether a token's keys depend on how long its text is, so that a prompt is read whole."""

    def __init__(self, vocab: int, context: int, cached_heads: Sequence[tuple[int, int]]) -> None:
        """`cached_heads` has the number and size of the key heads of each layer that has any."""
        self.vocab = vocab
        self.context = context
        self._cached_heads = tuple(cached_heads)

    def __call__(
        self, tokens: Integer[Tensor, "b t"], cache: Cache | None = None
    ) -> Float[Tensor, "b t vocab"]:
        """The logits of the token after each one. With a cache, `tokens` continue its text."""
        return self.head(self.features(tokens, self._span(tokens, cache)))

    def next_logits(
        self, tokens: Integer[Tensor, "b t"], cache: Cache | None = None
    ) -> Float[Tensor, "b vocab"]:
        """The logits of the token after the last one, without the cost of the others."""
        return self.head(self.features(tokens, self._span(tokens, cache))[:, -1])

    def new_cache(self, batch: int, capacity: int) -> Cache:
        """An empty cache for `batch` texts. Writing past `capacity` tokens raises `IndexError`."""
        self.require_room(capacity)
        dtype = next(iter(self.state_dict().values())).dtype
        return Cache(batch, capacity, self._cached_heads, dtype)

    def require_room(self, count: int) -> None:
        """Raises `ValueError` unless `count` tokens fit in the context."""
        if count > self.context:
            raise ValueError(f"{count} tokens exceed the model's context length of {self.context}")

    @abstractmethod
    def features(self, tokens: Integer[Tensor, "b t"], span: Span) -> Float[Tensor, "b t d"]:
        """The last layer's output for each token."""

    @abstractmethod
    def head(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch vocab"]:
        """Turns features into logits."""

    def _span(self, tokens: Integer[Tensor, "b t"], cache: Cache | None) -> Span:
        b, t = tokens.shape
        self.require_room(t)
        if cache is not None and b != cache.batch:
            raise ht.ShapeError(f"the cache is for a batch of {cache.batch}, not {b}")
        return Span(t, cache)
