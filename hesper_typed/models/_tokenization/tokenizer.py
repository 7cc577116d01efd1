"""`Tokenizer`: encoding, decoding and streaming detokenisation, over the `tokenizers` library."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    import tokenizers

    from hesper_typed.models._tokenization.chat_template import ChatTemplate

_INCOMPLETE: Final = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A model's tokenizer. `load_tokenizer` makes one."""

    def __init__(
        self,
        backend: "tokenizers.Tokenizer",
        *,
        vocab: int,
        start_token: int | None,
        stop_tokens: Collection[int],
        template: "ChatTemplate | None",
    ) -> None:
        """Private. `vocab` is the model's, which may be padded with tokens that have no text."""
        self.start_token: int | None = start_token
        """The token that may begin a text."""
        self.stop_tokens: frozenset[int] = frozenset(stop_tokens)
        """The tokens that end a text or a turn."""
        self._vocab = max(vocab, max(backend.get_vocab().values(), default=-1) + 1)
        self._backend = backend
        self._template = template

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, after the start token if the model expects one."""
        return self._encode(text, adds_start=True)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The prompt for the reply to `messages`, each of which has a `role` and its `content`."""
        if self._template is None:
            raise ValueError("this model has no chat template")
        # A template takes what is missing for empty, and would make a prompt of anything.
        if not all(isinstance(m, Mapping) and {"role", "content"} <= m.keys() for m in messages):
            raise TypeError('messages must be a list such as [{"role": "user", "content": "Hi"}]')
        return self._encode(self._template.render(messages), adds_start=False)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of `tokens`, without the special ones."""
        numbers = as_tokens(tokens, "tokens")
        require_in_vocabulary(numbers, self._vocab)  # The library would pass over the others.
        return str(self._backend.decode(numbers))

    def stream(
        self, tokens: Iterable[int], *, after: Sequence[int] = (), stop: Collection[str] = ()
    ) -> Iterator[str]:
        """Decodes `tokens` as they come, in whole characters, up to the first text in `stop`.

        `after` is what they follow, which decides whether the first one starts with a space.
        """
        if isinstance(stop, str) or "" in stop:
            raise ValueError("stop must be a list of texts, none of them empty")
        return _until_stop_text(self._pieces(tokens, list(after)), stop)

    def _encode(self, text: str, *, adds_start: bool) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"expected one text, got a {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"the text is not valid Unicode at character {error.start}") from None
        return list(self._backend.encode(text, add_special_tokens=adds_start).ids)

    def _pieces(self, tokens: Iterable[int], shown: list[int]) -> Iterator[str]:
        pending: list[int] = []
        text = ""
        for token in tokens:
            pending.append(token)
            text = self.decode(shown + pending)[len(self.decode(shown)) :]
            if text and not text.endswith(_INCOMPLETE):
                yield text
                shown, pending, text = pending, [], ""
        if text:
            yield text


def as_tokens(values: Iterable[int], name: str) -> list[int]:
    numbers = []
    for value in values:
        if isinstance(value, str):
            raise TypeError(f"{name} must be token numbers, not text; use `tokenizer.encode`")
        numbers.append(operator.index(value))
    return numbers


def require_in_vocabulary(tokens: Iterable[int], vocab: int) -> None:
    for token in tokens:
        if not 0 <= token < vocab:
            raise IndexError(f"token {token} is outside the model's vocabulary of {vocab}")


def _until_stop_text(pieces: Iterable[str], stops: Collection[str]) -> Iterator[str]:
    """Ends before the first stop text, holding back any suffix that may be the start of one."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        starts = (at for at in range(len(held)) if any(s.startswith(held[at:]) for s in stops))
        if safe := next(starts, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held
