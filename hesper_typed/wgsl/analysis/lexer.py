"""Splits WGSL without comments into tokens and statements. The text need not be valid."""

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple, TypeAlias

_TOKEN: Final = re.compile(r"\w+|<<=|>>=|[-+*/%&|^<>=!]=|\+\+|--|&&|\S")


class Token(NamedTuple):
    """A word or a symbol. An opening bracket stands for all that is `inside` it too."""

    text: str
    position: int
    inside: list["Token"]


Tokens: TypeAlias = Sequence[Token]


class Statement(NamedTuple):
    """What comes before a semicolon, or before a `block` in braces, without its attributes."""

    head: Tokens
    block: Tokens | None

    @property
    def keyword(self) -> str:
        return text_at(self.head, 0)


def tokenize(code: str) -> Tokens:
    open_lists: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(code):
        token = Token(match[0], match.start(), [])
        if token.text not in (")", "]", "}"):
            open_lists[-1].append(token)
        elif len(open_lists) > 1:
            open_lists.pop()
        if token.text in ("(", "[", "{"):
            open_lists.append(token.inside)
    return open_lists[0]


def statements(tokens: Tokens) -> Iterator[Statement]:
    start = 0
    for at, token in enumerate(tokens):
        if token.text in (";", "{"):
            block = token.inside if token.text == "{" else None
            yield Statement(_without_attributes(tokens[start:at]), block)
            start = at + 1


def split(tokens: Tokens, separator: str) -> list[Tokens]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return list(parts)


def text_at(tokens: Tokens, at: int) -> str:
    """Nothing, beyond either end."""
    return tokens[at].text if 0 <= at < len(tokens) else ""


def _without_attributes(head: Tokens) -> Tokens:
    while text_at(head, 0) == "@":
        head = head[3 if text_at(head, 2) == "(" else 2 :]
    return head
