"""The state that iterators and `lru_cache`s keep in C, as far as it can be seen from outside."""

import ctypes
import functools
import gc
import io
from collections.abc import Iterator
from typing import Any, Final

LruCache: Final[type] = type(functools.cache(len))


def position_of(iterator: Any) -> object:
    """Something that changes whenever an iterator written in C advances.

    No protocol tells, so this is the bytes of its struct, which hold its index or its count. One
    that only wraps others, such as `map`, may stay the same: see `sources_of`.
    """
    if isinstance(iterator, io.IOBase) and (iterator.closed or iterator.writable()):
        # Writing is printing. In memory, what is left to read shows whether it was read from.
        if isinstance(iterator, io.StringIO | io.BytesIO) and not iterator.closed:
            return len(iterator.getvalue()) - iterator.tell()
        return None
    header = object.__basicsize__
    return ctypes.string_at(id(iterator) + header, type(iterator).__basicsize__ - header)


def sources_of(iterator: object) -> Iterator[object]:
    """The iterators and functions that an iterator draws on."""
    for referent in (*gc.get_referents(iterator), *getattr(iterator, "__dict__", {}).values()):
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
