"""The places that a call reads and writes: single variables, and whole containers."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import CellType
from typing import Any, Final, NamedTuple

from hesper_typed.transforms.jit.bytecode import Use
from hesper_typed.transforms.jit.kinds import MISSING, kind_of


class Access(NamedTuple):
    """How to reach one kind of variable. Both take its holder, its key and a value."""

    get: Callable[[Any, Any, object], object]
    """Returns the given value if the variable is not set."""
    put: Callable[[Any, Any, object], None]
    """Deletes the variable if given `MISSING`."""


def _putting(
    store: Callable[[Any, Any, object], None], delete: Callable[[Any, Any], None]
) -> Callable[[Any, Any, object], None]:
    def put(holder: object, key: object, value: object) -> None:
        if value is not MISSING:
            store(holder, key, value)
        else:
            with suppress(KeyError, AttributeError):
                delete(holder, key)

    return put


def _get_cell(cell: CellType, _: str, default: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _get_class_variable(kind: type, name: str, default: object) -> object:
    return kind.__dict__.get(name, default)


ITEM: Final = Access(dict.get, _putting(operator.setitem, operator.delitem))
"""An item of a namespace: a global, or an attribute in an object's `__dict__`."""
SLOT: Final = Access(getattr, _putting(object.__setattr__, object.__delattr__))
CELL: Final = Access(_get_cell, SLOT.put)
CLASS_VARIABLE: Final = Access(_get_class_variable, _putting(type.__setattr__, type.__delattr__))


@dataclass(eq=False, slots=True)
class Variable:
    """A variable, its value before the call, and what the call's code does with it."""

    access: Access
    holder: Any
    key: Any
    before: Sequence[object]
    uses: Use
    name: str | None = None
    """What the code calls it, if it is a global or a cell."""

    def read(self) -> Sequence[object]:
        return (self.access.get(self.holder, self.key, MISSING),)

    @property
    def writer(self) -> Callable[[Any, Sequence[object]], None]:
        """Sets this variable in any holder. It keeps neither this holder nor its value alive."""
        put, key = self.access.put, self.key
        return lambda holder, values: put(holder, key, values[0])


@dataclass(eq=False, slots=True)
class Contents:
    """A container, and its parts before the call."""

    holder: Any
    before: Sequence[object] = ()

    def read(self) -> Sequence[object]:
        read = kind_of(type(self.holder)).read
        assert read is not None
        return tuple(read(self.holder))

    @property
    def writer(self) -> Callable[[Any, Sequence[object]], None] | None:
        """Refills any container of this type, if that can be done."""
        return kind_of(type(self.holder)).fill


class Change(NamedTuple):
    """What a call left in a place."""

    place: Variable | Contents
    after: Sequence[object]

    def undo(self) -> None:
        if write := self.place.writer:
            write(self.place.holder, self.place.before)

    def redo(self) -> None:
        if write := self.place.writer:
            write(self.place.holder, self.after)
