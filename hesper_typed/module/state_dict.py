"""Loading a state dict: matching its names, checking its values, and assigning all or none."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from numpy.typing import NDArray

from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.shapes.dtypes import FLOATING
from hesper_typed.shapes.errors import DTypeError, ShapeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.tensor import Tensor, asarray
from hesper_typed.tensor.call_site import CallSite
from hesper_typed.tensor.handle import assign, node_of

_NAMES_SHOWN: Final = 5


class UnmatchedKeys(NamedTuple):
    """The names by which a state dict and a module differ."""

    missing: list[str]
    """The module's tensors that have no value in the state dict, under any of their names."""
    unexpected: list[str]
    """The state dict's names that the module does not have."""


def load_state(
    owner: str,
    tensors: Mapping[str, Tensor],
    state: Mapping[str, Tensor | NDArray[Any]],
    *,
    strict: bool,
) -> None:
    """Points `tensors` at the values in `state`, once everything has been checked."""
    unmatched = unmatched_keys(tensors, state)
    groups = unmatched._asdict().items()
    if problems := "; ".join(f"{word} {_listed(names)}" for word, names in groups if names):
        if strict:
            raise ValueError(f"cannot load into {owner}: {problems}")
        if len(unmatched.unexpected) == len(state):
            CallSite.current().warn(
                f"nothing was loaded into {owner}, as no name matches: {problems}"
            )
    loaded: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in tensors.items():
        if name in state:
            value = _fitted(f"cannot load {name!r} into {owner}", state[name], tensor)
            first, earlier = loaded.setdefault(id(tensor), (name, value))
            if state[first] is not state[name] and not _are_equal(earlier, value):
                raise ValueError(f"{owner} ties {first!r} to {name!r}, but their values differ")
    nodes = {name: node_of(value) for name, value in loaded.values()}
    with interrupts:
        for name, node in nodes.items():
            assign(tensors[name], node)


def suggestion(name: str, known: Sequence[str]) -> str:
    return "".join(
        f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, 1)
    )


def unmatched_keys(tensors: Mapping[str, Tensor], state: Mapping[str, object]) -> UnmatchedKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected a dict of tensors to load, got {type(state).__name__}")
    supplied = {id(tensor) for name, tensor in tensors.items() if name in state}
    return UnmatchedKeys(
        missing=[name for name, tensor in tensors.items() if id(tensor) not in supplied],
        unexpected=[name for name in state if name not in tensors],
    )


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {rest} more" if rest > 0 else "")


def _fitted(failure: str, given: Tensor | NDArray[Any], tensor: Tensor) -> Tensor:
    try:
        value = given if isinstance(given, Tensor) else asarray(given)
    except (TypeError, ValueError, OverflowError) as error:
        raise DTypeError(f"{failure}: {error}") from None
    if value.shape != tensor.shape:
        hint = "is it transposed?" if value.shape[::-1] == tensor.shape else None
        raise ShapeError(
            f"{failure}: expected {Shape(tensor.shape)}, got {Shape(value.shape)}", hint
        )
    if value.dtype is not tensor.dtype and not {value.dtype, tensor.dtype} <= FLOATING:
        raise DTypeError(f"{failure}: expected {tensor.dtype}, got {value.dtype}")
    return value.astype(tensor.dtype)


def _are_equal(left: Tensor, right: Tensor) -> bool:
    both_nan = (left != left) & (right != right)
    return node_of(left) is node_of(right) or bool(((left == right) | both_nan).all())
