"""The state that iterators and `lru_cache`s keep in C, as far as it can be seen from outside."""

import ctypes
import functools
import gc
import io
import itertools
import random
from collections.abc import Iterator
from typing import Any, Final

LruCache: Final[type] = type(functools.cache(len))
_INLINE_PACKAGES: Final = ("builtins", "itertools", "collections", "_collections", "_io", "_csv")
_COMBINATORIAL: Final = (
    itertools.product,
    itertools.permutations,
    itertools.combinations,
    itertools.combinations_with_replacement,
)
"""These keep their indices in memory of their own."""


def position_of(iterator: Any) -> object:
    """Something that changes whenever an iterator written in C, or a `Random`, advances.

    No protocol tells, so this is the bytes of its struct, for the types that are known to keep
    their index or their count there. One that only wraps others, such as `map`, may stay the same:
    see `sources_of`. The position of any other type is never the same twice.
    """
    kind = type(iterator)
    if isinstance(iterator, random.Random):
        return random.Random.getstate(iterator)
    if isinstance(iterator, io.IOBase):
        if iterator.closed:
            return None
        if isinstance(iterator, io.StringIO | io.BytesIO):
            return len(iterator.getvalue()) - iterator.tell()  # Printing to it leaves this alone.
        if iterator.writable():
            return None
        if not isinstance(iterator, io.TextIOBase) and iterator.seekable():
            return iterator.tell()
    if kind.__module__ not in _INLINE_PACKAGES or kind in _COMBINATORIAL:
        return object()
    header = object.__basicsize__
    return ctypes.string_at(id(iterator) + header, kind.__basicsize__ - header)


def sources_of(iterator: object) -> Iterator[object]:
    """The iterators and functions that it draws on, and an item that it gives without moving."""
    for referent in gc.get_referents(iterator):
        if type(iterator) is itertools.repeat:
            yield referent
        elif type(iterator) is itertools.cycle and type(referent) is list and len(referent) == 1:
            yield referent[0]
        for each in referent if type(referent) is tuple else (referent,):
            if hasattr(type(each), "__next__") or (callable(each) and not isinstance(each, type)):
                yield each


def table_of(cache: object) -> dict[object, object]:
    """The dict in which an `lru_cache` looks up its keys."""
    referents = reversed(gc.get_referents(cache))
    return next(each for each in referents if type(each) is dict and each is not vars(cache))


def held_by(cache: object) -> list[object]:
    """The arguments and results that an `lru_cache` remembers, among other things."""
    table = table_of(cache)
    others = (x for x in gc.get_referents(cache) if x is not table and x is not vars(cache))
    return [*table, *table.values(), *(each for each in others if not isinstance(each, type))]
