"""Parses the notations of `einsum` and `rearrange`, and those of einops."""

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
    separator: str = ""
    """What is written between two labels."""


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
        return _verified(Equation(inputs, (*[ELLIPSIS] * (ELLIPSIS in counts), *once)), text)
    return _verified(Equation(inputs, _letters(right, text)), text)


@lru_cache(maxsize=1024)
def parse_worded_equation(text: str) -> Equation:
    """einops' form, whose labels are words: `batch i k, batch k j -> batch i j`."""
    left, right = _sides(text)
    inputs = tuple(_words(term, text) for term in left.split(","))
    return _verified(Equation(inputs, _words(right, text), " "), text)


def _verified(equation: Equation, text: str) -> Equation:
    if any(term.count(ELLIPSIS) > 1 for term in (*equation.inputs, equation.output)):
        raise _invalid(text, "a term has `...` twice")
    for label in equation.output:
        if equation.output.count(label) > 1:
            raise _invalid(text, f"the result has {label} twice")
        if label not in names_in(equation.inputs) and label != ELLIPSIS:
            raise _invalid(text, f"the result has {label}, but no operand does")
    return equation


def _letters(term: str, text: str) -> Labels:
    labels = tuple(_LETTER.findall(term))
    for label in labels:
        if label != ELLIPSIS and not (label.isascii() and label.isalpha()):
            raise _invalid(text, f"unexpected {label!r}")
    return labels


def _words(term: str, text: str) -> Labels:
    groups = _groups(term, text)
    if any(group != ELLIPSIS and (len(group) != 1 or group[0].isdecimal()) for group in groups):
        raise _invalid(text, "each axis needs one name")
    # To einops, `(...)` is a name like any other here.
    return names_in(tuple("(...)" if group == (ELLIPSIS,) else group for group in groups))


@lru_cache(maxsize=1024)
def parse_rearrangement(text: str, *, adds: bool = False, drops: bool = False) -> Rearrangement:
    """`repeat` adds axes and `reduce` drops them. Such an axis may be written as its size."""
    left, right = _sides(text)
    before, after = _groups(left, text), _groups(right, text)
    old, new = names_in(before), names_in(after)
    for names, others, may_be_alone in [(old, new, drops), (new, old, adds)]:
        for name in names:
            if name.isdecimal():
                if not (may_be_alone and int(name)):
                    raise _invalid(text, f"unexpected {name!r}")
            elif names.count(name) > 1:
                raise _invalid(text, f"{name} is twice on one side")
            elif name not in others and not may_be_alone:
                raise _invalid(text, f"{name} is on one side only")
    if ELLIPSIS in new and ELLIPSIS not in old:
        raise _invalid(text, "... is on one side only")
    if any(ELLIPSIS in group for group in before if not isinstance(group, str)):
        raise _invalid(text, "on the left, `...` cannot be in parentheses")
    return Rearrangement(tuple(names_in((group,)) for group in before), after)


@lru_cache(maxsize=1024)
def parse_packing(text: str) -> Labels:
    """`b * d`, with `...` in place of the `*`."""
    words = _bounded(text).split()
    for word in words:
        if word != "*" and not word.isidentifier():
            raise _invalid(text, f"unexpected {word!r}")
        if words.count(word) > 1:
            raise _invalid(text, f"it has {word} twice")
    if "*" not in words:
        raise _invalid(text, "it has no `*`")
    return tuple(ELLIPSIS if word == "*" else word for word in words)


def names_in(groups: tuple[Labels | str, ...]) -> Labels:
    return tuple(
        name for group in groups for name in ((group,) if isinstance(group, str) else group)
    )


def _groups(side: str, text: str) -> tuple[Labels | str, ...]:
    groups: list[Labels | str] = []
    open_group: list[str] | None = None
    for word in _WORD.findall(side):
        is_one = word.isdecimal() and int(word) == 1
        if word == "(" and open_group is None:
            open_group = []
        elif word == ")" and open_group is not None:
            groups.append(tuple(open_group))
            open_group = None
        elif not (word == ELLIPSIS or word.isdecimal() or word.isidentifier()):
            raise _invalid(text, f"unexpected {word!r}")
        elif open_group is not None:
            open_group += [] if is_one else [word]
        else:
            groups.append(word if word == ELLIPSIS else () if is_one else (word,))
    if open_group is not None:
        raise _invalid(text, "a parenthesis is not closed")
    return tuple(groups)


def _sides(text: str) -> tuple[str, str]:
    left, arrow, right = _bounded(text).partition("->")
    if not arrow:
        raise _invalid(text, "it has no `->`")
    return left, right


def _bounded(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise ShapeError(f"a pattern may have {MAX_LENGTH} characters, not {len(text)}")
    return text


def _invalid(text: str, reason: str) -> ShapeError:
    return ShapeError(f"invalid pattern {text!r}: {reason}")
