"""The functions of `numerics.wgsl`, which are generic over the number of lanes, as helpers."""

from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Final

from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.lexer import Tokens, tokenize
from hesper_typed.wgsl.types import BOOL, F32, I32, U32, Type

_PLACEHOLDERS: Final = {"F": F32, "U": U32, "I": I32, "B": BOOL}
_SUFFIXES: Final = {
    DType.float32: "",
    DType.int32: "_int",
    DType.uint32: "_uint",
    DType.bool: "_bool",
}
_PREFIX: Final = "np_"


@dataclass(frozen=True, slots=True)
class Helper:
    """A WGSL function, which a shader includes once if any of its expressions calls it."""

    name: str
    source: str
    needs: tuple["Helper", ...] = ()


def overload(function: str, dtype: DType) -> str:
    """The name of the function's version for that dtype."""
    return function + _SUFFIXES[dtype]


def result_type(function: str, lanes: int) -> Type:
    texts = _tokens(function).texts
    return _PLACEHOLDERS[texts[texts.index("->") + 1]].with_lanes(lanes)


@cache
def definitions() -> dict[str, str]:
    """Each function's text, up to the next function. Every one starts at the start of a line.

    Nearly all programs come here before their first result, so only the functions that they call
    are tokenised, and none is parsed: instantiating one only replaces identifiers.
    """
    library = resources.files(__package__).joinpath("numerics.wgsl").read_text(encoding="utf-8")
    _, *pieces = library.split(f"\nfn {_PREFIX}")
    return {piece.partition("(")[0]: f"fn {_PREFIX}{piece}" for piece in pieces}


@cache
def _tokens(function: str) -> Tokens:
    return tokenize(definitions()[function])


@cache
def instantiate(function: str, lanes: int) -> Helper:
    """Instantiates a function for vectors of that many lanes, and those that it calls."""
    source, (texts, starts, ends) = definitions()[function], _tokens(function)
    name, *callees = dict.fromkeys(text for text in texts if text.startswith(_PREFIX))
    renamed = {each: each + ("" if lanes == 1 else f"_x{lanes}") for each in (name, *callees)}
    renamed |= {letter: str(type.with_lanes(lanes)) for letter, type in _PLACEHOLDERS.items()}
    pieces: list[str] = []
    position = 0
    for text, start, end in zip(texts, starts, ends, strict=True):
        if text in renamed:
            pieces += source[position:start], renamed[text]
            position = end
    pieces.append(source[position : ends[-2]])  # Up to the closing brace.
    needs = tuple(instantiate(callee.removeprefix(_PREFIX), lanes) for callee in callees)
    return Helper(renamed[name], "".join(pieces), needs)
