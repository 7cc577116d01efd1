"""`Tokenizer`: encoding, decoding and streaming detokenisation, over the `tokenizers` library."""

import itertools
import operator
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    import tokenizers

    from hesper_typed.models._tokenization.chat_template import ChatTemplate

_INCOMPLETE: Final = "\N{REPLACEMENT CHARACTER}"
_BYTE_TOKEN: Final = re.compile(r"<0x[0-9A-Fa-f]{2}>")


class Tokenizer:
    """A model's tokenizer. `load_tokenizer` makes one.

    Example:
        ```python
        tokenizer = models.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
        prompt = tokenizer.encode_chat([{"role": "user", "content": "What is a tensor?"}])
        print(tokenizer.decode(prompt))
        ```
    """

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

    def encode(self, text: str, *, context: int | None = None) -> list[int]:
        """The tokens of `text`, after the start token if the model expects one.

        Args:
            text: Special tokens that are spelt out in it become those tokens.
            context: The model's `context`, for a prompt. A text that is far longer then raises
                `ValueError` once its start has been tokenised. `generate` makes the exact check.

        Example:
            ```python
            tokenizer = models.load_tokenizer("distilbert/distilgpt2")
            assert tokenizer.encode("The dog") == [464, 3290]
            ```
        """
        return self._encode(text, context, adds_start=True)

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, object]],
        *,
        tools: Sequence[Mapping[str, object]] | None = None,
        context: int | None = None,
        **variables: object,
    ) -> list[int]:
        """The prompt for the reply to `messages`, from the model's chat template.

        Args:
            messages: The conversation so far. Each message has a `role` and its `content`, which
                a turn of the assistant or of a tool may lack.
            tools: The JSON schema of each function that the model may call.
            context: As for `encode`.
            **variables: Others for the template, such as `enable_thinking=False`. For a finished
                conversation to train on, pass `add_generation_prompt=False`.

        Raises:
            ValueError: The model has no chat template, or the template refuses the messages.

        Example:
            ```python
            tokenizer = models.load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
            prompt = tokenizer.encode_chat([{"role": "user", "content": "What is a tensor?"}])
            assert tokenizer.decode(prompt).endswith("assistant\\n")
            ```
        """
        if self._template is None:
            raise ValueError("this model has no chat template")
        # A template takes what is missing for empty, and would make a prompt of anything.
        if not all(map(_is_message, messages)):
            raise TypeError('messages must be a list such as [{"role": "user", "content": "Hi"}]')
        if not all(isinstance(tool, Mapping) for tool in tools or ()):
            raise TypeError('tools must be a list of schemas such as {"type": "function", ...}')
        text = self._template.render(messages, tools=tools, **variables)
        return self._encode(text, context, adds_start=False)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of `tokens`, without the special ones. An incomplete character is U+FFFD."""
        numbers = as_tokens(tokens, "tokens")
        require_in_vocabulary(numbers, self._vocab)  # The library would pass over the others.
        text = str(self._backend.decode(numbers))
        decoder = self._backend.decoder
        if _INCOMPLETE in text and decoder and decoder.decode(["<0x41>"]) == "A":
            # With byte fallback, one bad byte makes the library discard its whole run of bytes.
            added = self._backend.get_added_tokens_decoder()
            shown = (
                number for number in numbers if not (number in added and added[number].special)
            )
            pieces = filter(None, map(self._backend.id_to_token, shown))
            return str(decoder.decode(list(_with_valid_utf8(pieces))))
        return text

    def stream(
        self, tokens: Iterable[int], *, after: Sequence[int] = (), stop: Collection[str] = ()
    ) -> Iterator[str]:
        """Decodes `tokens` as they come, in whole characters.

        Args:
            tokens: An iterable, such as what `generate` gives. If it ends inside a character,
                the last piece ends with U+FFFD.
            after: The tokens before these, which decide whether the first starts with a space.
            stop: Texts that end the stream, and are not yielded.

        Example:
            ```python
            tokenizer = models.load_tokenizer("distilbert/distilgpt2")
            pieces = tokenizer.stream(tokenizer.encode("One two. Three"), stop=["."])
            assert list(pieces) == ["One", " two"]
            ```
        """
        if isinstance(stop, str) or "" in stop:
            raise ValueError("stop must be a list of texts, none of them empty")
        return _until_stop_text(self._pieces(tokens, list(after)), stop)

    def _encode(self, text: str, context: int | None, *, adds_start: bool) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"expected one text, got a {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"the text is not valid Unicode at character {error.start}") from None
        if context is not None and len(text) > context and self._is_far_past(text, context):
            raise ValueError(
                f"a prompt of {len(text):,} characters far exceeds the model's context length of "
                f"{context} tokens"
            )
        return list(self._backend.encode(text, add_special_tokens=adds_start).ids)

    def _is_far_past(self, text: str, context: int) -> bool:
        """Whether some prefix has far more than `context` tokens. The prefixes tried double.

        Tokenising takes over 100 bytes a token. The length in characters would prove nothing, as
        a tokenizer may drop any amount of text, or make one unknown token of it.
        """
        for token in self._backend.get_added_tokens_decoder().values():
            if token.lstrip:  # It absorbs the white space before it, which a prefix would count.
                *before, last = text.split(token.content)
                text = token.content.join([*map(str.rstrip, before), last])
        # A cut changes how the end of the prefix merges, and may split a token into its bytes.
        size = most = context + context // 4 + 4 * self._longest_token + 256
        while size < len(text):
            if len(self._backend.encode(text[:size], add_special_tokens=False)) > most:
                return True
            size *= 2
        return False

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._backend.get_vocab()), default=0)

    def _pieces(self, tokens: Iterable[int], earlier: list[int]) -> Iterator[str]:
        """Decodes `pending` after the `earlier` tokens, until it ends on a character's boundary."""
        pending: list[int] = []
        text, sent = "", 0
        for token in tokens:
            pending.append(token)
            before, both = self.decode(earlier), self.decode(earlier + pending)
            if not both.startswith(before):  # `pending` completes the last character.
                before = before.removesuffix(_INCOMPLETE)
            text = both[len(before) :]
            whole = text.removesuffix(_INCOMPLETE)
            if len(whole) > sent:
                yield whole[sent:]
                sent = len(whole)
            if text and text == whole:
                earlier, pending, text, sent = pending, [], "", 0
        if text[sent:]:
            yield text[sent:]


def _is_message(message: object) -> bool:
    if not isinstance(message, Mapping) or "role" not in message:
        return False
    return "content" in message or message["role"] not in ("user", "system")


def _with_valid_utf8(pieces: Iterable[str]) -> Iterator[str]:
    """Replaces each invalid sequence among byte tokens, such as `<0xF0>`, with those of U+FFFD."""
    for is_byte, run in itertools.groupby(pieces, lambda piece: bool(_BYTE_TOKEN.fullmatch(piece))):
        if is_byte:
            data = bytes(int(piece[3:5], 16) for piece in run)
            yield from (f"<0x{byte:02X}>" for byte in data.decode(errors="replace").encode())
        else:
            yield from run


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
