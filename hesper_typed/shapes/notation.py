"""Parses the notations of `einsum` and `rearrange`."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, TypeAlias

from hesper_typed.shapes.errors import ShapeError
from hesper_typed.shapes.pattern import MAX_LENGTH

ELLIPSIS: Final = "..."

Labels: TypeAlias = tuple[str, ...]

_LETTER: Final = re.compile(r"\.\.\.|\S")
_WORD: Final = re.compile(r"\.\.\.|\w+|\S")


@dataclass(frozen=True)
class Equation:
    """`bij,bjk->bik`: the labels of each operand's axes, and of the result's."""

    inputs: tuple[Labels, ...]
    output: Labels


@dataclass(frozen=True)
class Rearrangement:
    """`b t (h e) -> b h t e`: for each axis before and after, the names that it merges."""

    before: tuple[Labels, ...]
    after: tuple[Labels | str, ...]
    """A bare `...` stays a string here: it stands for several axes, where `(...)` merges them."""


@lru_cache(maxsize=1024)
def parse_equation(text: str) -> Equation:
    left, arrow, right = _bounded(text).partition("->")
    inputs = tuple(_letters(term, text) for term in left.split(","))
    counts = Counter(label for term in inputs for label in term)
    if not arrow:
        once = sorted(label for label, count in counts.items() if count == 1 and label != ELLIPSIS)
        return Equation(inputs, (*[ELLIPSIS] * (ELLIPSIS in counts), *once))
    output = _letters(right, text)
    for label in output:
        if output.count(label) > 1:
            raise _invalid(text, f"the result has {label} twice")
        if label not in counts and label != ELLIPSIS:
            raise _invalid(text, f"the result has {label}, but no operand does")
    return Equation(inputs, output)


def _letters(term: str, text: str) -> Labels:
    labels = tuple(_LETTER.findall(term))
    for label in labels:
        if label != ELLIPSIS and not (label.isascii() and label.isalpha()):
            raise _invalid(text, f"unexpected {label!r}")
    if labels.count(ELLIPSIS) > 1:
        raise _invalid(text, "a term has `...` twice")
    return labels


@lru_cache(maxsize=1024)
def parse_rearrangement(text: str) -> Rearrangement:
    left, arrow, right = _bounded(text).partition("->")
    if not arrow:
        raise _invalid(text, "it has no `->`")
    before, after = _groups(left, text), _groups(right, text)
    old, new = names_in(before), names_in(after)
    for name in (*old, *new):
        if max(old.count(name), new.count(name)) > 1:
            raise _invalid(text, f"{name} is twice on one side")
        if (name in old) != (name in new):
            raise _invalid(text, f"{name} is on one side only")
    if any(ELLIPSIS in group for group in before if not isinstance(group, str)):
        raise _invalid(text, "on the left, `...` cannot be in parentheses")
    return Rearrangement(tuple(names_in((group,)) for group in before), after)


def names_in(groups: tuple[Labels | str, ...]) -> Labels:
    return tuple(
        name for group in groups for name in ((group,) if isinstance(group, str) else group)
    )


def _groups(side: str, text: str) -> tuple[Labels | str, ...]:
    groups: list[Labels | str] = []
    open_group: list[str] | None = None
    for word in _WORD.findall(side):
        if word == "(" and open_group is None:
            open_group = []
        elif word == ")" and open_group is not None:
            groups.append(tuple(open_group))
            open_group = None
        elif word not in (ELLIPSIS, "1") and not word.isidentifier():
            raise _invalid(text, f"unexpected {word!r}")
        elif open_group is not None:
            open_group += [] if word == "1" else [word]
        else:
            groups.append(word if word == ELLIPSIS else () if word == "1" else (word,))
    if open_group is not None:
        raise _invalid(text, "a parenthesis is not closed")
    return tuple(groups)


def _bounded(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise ShapeError(f"a pattern may have {MAX_LENGTH} characters, not {len(text)}")
    return text


def _invalid(text: str, reason: str) -> ShapeError:
    return ShapeError(f"invalid pattern {text!r}: {reason}")
