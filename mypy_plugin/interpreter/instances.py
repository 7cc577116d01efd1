"""Answers `isinstance`."""

from typing import Final

from mypy import nodes

from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import OPAQUE, TensorType

from ..domain import names
from ..domain.values import Instance, Reference, Series, Value, options_of
from ..syntax import analysed
from .frame import Frame
from .matching import Matcher

# What each kind of value may be an instance of. A `Size` is an `int`, and may be a `bool`.
_CLASSES: Final[dict[type, tuple[str, ...]]] = {
    TensorType: (names.TENSOR,),
    Size: ("builtins.int", "builtins.bool"),
    float: ("builtins.float", "builtins.int"),
    Series: ("builtins.list", "builtins.range", "builtins.str", "collections.deque"),
    type(None): ("types.NoneType",),
}


def instances_among(frame: Frame, value: Value, kinds: Value) -> tuple[list[Value], list[Value]]:
    """The options of a value that may be instances of the classes, and those that may not."""
    classes = kinds.parts if isinstance(kinds, Series) else [kinds]
    infos = [frame.symbols.info(k.name) if isinstance(k, Reference) else None for k in classes]
    passing: list[Value] = []
    failing: list[Value] = []
    for option in options_of(value):
        answers = [_is_instance(frame, option, info) for info in infos]
        if True in answers:
            passing.append(option)
            continue
        failing.append(option)
        possible = (info for info, answer in zip(infos, answers, strict=True) if answer is None)
        passing += (_narrowed(frame, option, info) for info in possible)
    return passing, failing


def _narrowed(frame: Frame, value: Value, info: nodes.TypeInfo | None) -> Value:
    if info is not None and (value is OPAQUE or isinstance(value, Instance)):
        return Matcher(frame).describe(analysed.of_class(info, ()))
    return value


def _is_instance(frame: Frame, value: Value, info: nodes.TypeInfo | None) -> bool | None:
    """None if it may be either."""
    if info is None or info.is_protocol or info.module_name in ("numbers", "typing"):
        return None
    if info.fullname == "builtins.object":
        return True
    if isinstance(value, Instance):
        if frame.symbols.is_subclass(value.class_name, info.fullname):
            return True
        own = frame.symbols.info(value.class_name)
        return None if own is None or own.is_protocol or info.has_base(own.fullname) else False
    if (possible := _CLASSES.get(type(value))) is None:
        return None
    if info.fullname == possible[0] and not isinstance(value, Series | float):
        return True
    may_be_tuple = isinstance(value, Series) and info.has_base("builtins.tuple")
    return None if may_be_tuple or info.fullname in possible else False
