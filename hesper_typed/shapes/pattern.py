"""Parses jaxtyping's shape strings. Nothing in one is ever evaluated as Python."""

import re
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Final, TypeAlias

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.shape import Axis, Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Size

MAX_LENGTH: Final = 500
MAX_NESTING: Final = 16

_NAME: Final = r"[^\W\d]\w*"
_STEP: Final = re.compile(rf"""\.({_NAME})|\[(-?[0-9]+)\]|\[(?:"(\w+)"|'(\w+)')\]""")
_TOKEN: Final = re.compile(rf"[0-9]+|{_NAME}(?:{_STEP.pattern})*|\*\*|//|.", re.DOTALL)
_PREFIX: Final = re.compile(rf"(?:[*#]|_(?=\*)|{_NAME}=)*")


@dataclass(frozen=True)
class Pattern:
    """A parsed shape string. A name written in braces keeps them: `{self.d}`."""

    text: str
    shape: Shape
    broadcasts: frozenset[int] = frozenset()
    """The positions that are marked `#`."""

    def __repr__(self) -> str:
        return f'"{self.text}"'


@dataclass(frozen=True)
class Attribute:
    """`.name`"""

    name: str


@dataclass(frozen=True)
class Item:
    """`[0]` or `["d"]`"""

    key: int | str


@dataclass(frozen=True)
class Length:
    """`len(...)`"""


Step: TypeAlias = Attribute | Item | Length


@lru_cache(maxsize=4096)
def brace_path(name: str) -> tuple[str, tuple[Step, ...]]:
    """The parameter that a name in braces starts from, and the steps from there to its value.

    `{len(x.rows[0])}` gives `"x", (Attribute("rows"), Item(0), Length())`.
    """
    path = name[1:-1].removeprefix("len(").removesuffix(")")
    steps: list[Step] = [
        Attribute(attribute) if attribute else Item(int(index) if index else "".join(key))
        for attribute, index, *key in _STEP.findall(path)
    ]
    return _STEP.sub("", path), (*steps, *[Length()] * name.startswith("{len("))


@lru_cache(maxsize=4096)
def parse(text: str) -> Pattern:
    if len(text) > MAX_LENGTH:
        raise ShapeError(f"a shape string may have {MAX_LENGTH} characters, not {len(text)}")
    words = text.split()
    try:
        parsed = [_parse_word(word) for word in words]
        if sum(isinstance(axis, Batch) for axis, _ in parsed) > 1:
            raise ShapeError("it has more than one `*name` or `...`")
    except ShapeError as error:
        raise ShapeError(f"invalid shape string {text!r}: {error}") from None
    broadcasts = frozenset(i for i, (_, is_marked) in enumerate(parsed) if is_marked)
    return Pattern(" ".join(words), Shape(axis for axis, _ in parsed), broadcasts)


def _parse_word(word: str) -> tuple[Axis, bool]:
    if word == "...":
        return Batch(), False
    match = _PREFIX.match(word)
    prefix = match[0] if match else ""
    body = word[len(prefix) :]
    if prefix.count("*") > 1 or prefix.count("#") > 1 or prefix.count("=") > 1:
        raise ShapeError(f"{word!r} repeats a modifier")
    if "," in body and "(" not in body:
        raise ShapeError("axes are separated by spaces, not commas")
    is_anonymous = body.startswith("_") and body.isidentifier()
    if "*" not in prefix:
        return UNKNOWN if is_anonymous else _Expression(body).parse(), "#" in prefix
    if "_*" in prefix and (not body or body.isidentifier()):
        return Batch(), False
    if not body.isidentifier():
        raise ShapeError(f"`*` needs a name after it, not {body!r}")
    return Batch(None if is_anonymous else body), "#" in prefix


class _Expression:
    """Recursive descent over integer arithmetic, with Python's precedence."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = [match[0] for match in _TOKEN.finditer(text)][::-1]
        self.depth = 0
        self.is_in_braces = False

    def parse(self) -> Size:
        size = self.sum()
        if self.tokens:
            raise self.unexpected()
        return size

    def sum(self) -> Size:
        size = self.product()
        while sign := self.take("+", "-"):
            size = size + self.product() if sign == "+" else size - self.product()
        return size

    def product(self) -> Size:
        size = self.factor()
        while sign := self.take("*", "//", "/", "%"):
            right = self.factor()
            if sign != "*" and right.value == 0:
                raise ShapeError(f"{self.text!r} divides by zero")
            size = size * right if sign == "*" else size % right if sign == "%" else size // right
        return size

    def factor(self) -> Size:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ShapeError(f"it nests more than {MAX_NESTING} deep")
        size = -self.factor() if self.take("-") else self.primary()
        if self.take("**"):
            size **= self.factor()
        self.depth -= 1
        return size

    def primary(self) -> Size:
        if self.take("("):
            return self.closed_by(")")
        if not self.is_in_braces and self.take("{"):
            self.is_in_braces = True
            size = self.closed_by("}")
            self.is_in_braces = False
            return size
        token = self.tokens[-1] if self.tokens else ""
        if token.isascii() and token.isdigit():
            return Size.of(int(self.tokens.pop()))
        name = self.name()
        if name in ("min", "max") and self.take("("):
            sizes = [self.closed_by(","), self.sum()]
            while self.take(","):
                sizes.append(self.sum())
            self.expect(")")
            return reduce(Size.minimum if name == "min" else Size.maximum, sizes)
        if name == "len" and self.is_in_braces and self.take("("):
            name = f"len({self.name()})"
            self.expect(")")
        return Size.named(f"{{{name}}}" if self.is_in_braces else name)

    def name(self) -> str:
        """In braces, attributes and indices may follow it."""
        token = self.tokens[-1] if self.tokens else ""
        if not (_STEP.sub("", token) if self.is_in_braces else token).isidentifier():
            raise self.unexpected()
        return self.tokens.pop()

    def closed_by(self, closer: str) -> Size:
        size = self.sum()
        self.expect(closer)
        return size

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected()

    def take(self, *wanted: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else None

    def unexpected(self) -> ShapeError:
        if not self.tokens:
            return ShapeError(f"{self.text!r} ends too early")
        return ShapeError(f"unexpected {self.tokens[-1]!r} in {self.text!r}")
