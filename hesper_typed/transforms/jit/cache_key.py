"""Everything that a call can see, as a signature and a list of its tensors and containers."""

from collections.abc import Hashable, Iterable
from types import FunctionType
from typing import Any, Final

import numpy as np

from hesper_typed.contracts.observations import INIT_SIZES
from hesper_typed.graph.quantized import Dequantize
from hesper_typed.module.base import Module
from hesper_typed.tensor import Tensor
from hesper_typed.tensor.handle import node_of
from hesper_typed.transforms.jit.containers import form_of, is_tuple

_EXACT: Final = frozenset({int, bool, str, type(None)})
_SEEN: Final = "seen"


class Snapshot:
    """Where two have given equal signatures, their `objects` correspond one to one."""

    __slots__ = ("objects", "others", "positions")

    def __init__(self) -> None:
        self.objects: list[Any] = []
        """The tensors and mutable containers, each once."""
        self.positions: dict[int, int] = {}
        """From the `id` of each of those to its position."""
        self.others: list[object] = []
        """The objects that were not looked inside, apart from numbers and strings."""

    def add(self, roots: Iterable[object]) -> tuple[Hashable, ...]:
        """Takes in all that `roots` reach, and returns its signature. This runs on every call."""
        objects, positions = self.objects, self.positions
        signature: list[Any] = []
        # These seldom tell two calls apart, and hashing them would take as long as the walk.
        unhashed: list[object] = []
        pending: list[Any] = list(roots)
        for value in pending:
            kind = type(value)
            signature.append(kind)
            if kind in _EXACT:
                signature.append(value)
            elif kind is float:
                signature.append(value.hex())  # So that -0.0 is not 0.0, and NaN is itself.
            elif (identity := id(value)) in positions:
                signature += _SEEN, positions[identity]
            elif isinstance(value, Tensor):
                positions[identity] = len(objects)
                objects.append(value)
                node = node_of(value)
                signature += node.dtype._value_, node.shape
                if type(node.op) is Dequantize:
                    signature.append(node.op)
            elif isinstance(value, Module):
                # A shortcut for the commonest container. Its form would do as well.
                positions[identity] = len(objects)
                objects.append(value)
                attributes = value.__dict__.copy()
                unhashed.append(attributes.pop(INIT_SIZES, None))  # These never change.
                unhashed += attributes
                signature.append(len(attributes))
                pending += attributes.values()
            elif form := form_of(kind):
                positions[identity] = len(objects)
                objects.append(value)
                keys, values = form.read(value)
                signature.append(keys)
                pending += values
            elif is_tuple(kind):
                signature.append(len(value))
                pending += value
            else:
                self.others.append(value)
                signature.append(token_of(value))
        if unhashed:
            signature.append(_Unhashed(unhashed))
        return tuple(signature)


class _Unhashed(tuple[object, ...]):
    """Part of a key that only counts for equality."""

    __slots__ = ()

    def __hash__(self) -> int:
        return 0


class _Identity:
    """Stands for an object that cannot be hashed, and keeps its `id` from being used again."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def token_of(value: object) -> Hashable:
    """What stands in a signature for an object that is not looked inside."""
    if type(value) is FunctionType:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, hash(value.tobytes())
    if isinstance(value, set | bytearray):
        return frozenset(value) if isinstance(value, set) else bytes(value)
    if isinstance(value, slice):
        return token_of(value.start), token_of(value.stop), token_of(value.step)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return value
