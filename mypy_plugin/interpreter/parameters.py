"""Values that stand for whatever arguments a signature allows.

To check a function, sizes have the names that the user wrote. One that no annotation can spell is
named after its object, as in `cfg.d`, and differs only from that object's other sizes. To summarise
a function, every size is named by its path, which a call then follows through its own arguments.
"""

from collections.abc import Iterable
from typing import Final

from hesper_typed.shapes.binding import Annotation, Bindings
from hesper_typed.shapes.facts import Doubt, Fact, Spelling
from hesper_typed.shapes.shape import ANY_SHAPE, Batch, Shape
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import TensorType

from ..domain import names
from ..domain.declared import (
    Declared,
    InstanceOf,
    Parameter,
    Plain,
    Signature,
    TupleOf,
    UnionOf,
    binders_in,
    is_shaped,
    may_be_int,
    without_none,
)
from ..domain.values import Condition, Instance, OneOf, Series, Value
from ..syntax.configs import is_config
from .frame import Frame
from .matching import Matcher

# A config in a config in a module's arguments is the deepest that is followed.
MAX_PATH: Final = 3


def written_integers(frame: Frame, signature: Signature, *, names_fields: bool) -> dict[str, Value]:
    """The `int` parameters and the configs. `names_fields` is for a module's `__init__`."""
    taken = {p.name for p in signature.parameters if may_be_int(p.declared)}
    arguments: dict[str, Value] = {}
    for parameter in signature.parameters:
        name, declared = parameter.name, parameter.whole
        match without_none(declared):
            case Plain.INT:
                arguments[name] = _optional(declared, Size.named(name), [Doubt(Size.named(name))])
            case InstanceOf(class_name, None) if _is_config(frame, class_name):
                config = _config(frame, class_name, name, taken if names_fields else None)
                arguments[name] = _optional(declared, config)
    return arguments


def written_parameter(matcher: Matcher, signature: Signature, parameter: Parameter) -> Value:
    """Where an optional tensor is None, the names that only it binds are free."""
    value = matcher.describe(parameter.whole)
    if not isinstance(value, OneOf) or None not in value.options:
        return value
    certain = (p.declared for p in signature.parameters if not isinstance(p.declared, UnionOf))
    others = {*(axis.name for axis in binders_in(*certain)), *matcher.given}
    own = (axis for axis in binders_in(parameter.declared) if axis.name not in others)
    doubts = (Doubt(a) if isinstance(a, Size) else Spelling(a.name or "", ANY_SHAPE) for a in own)
    return OneOf(value.options, Condition((), tuple(doubts)))


def written_self(frame: Frame, class_name: str) -> Instance:
    summary = frame.symbols.class_summary(class_name)
    if summary is None:
        return Instance(class_name)
    signature = summary.signature
    if not frame.symbols.is_subclass(class_name, names.MODULE):
        return _config(frame, class_name, "self", None)
    arguments = written_integers(frame, signature, names_fields=True)
    integers = {name: size for name, size in arguments.items() if isinstance(size, Size)}
    return Instance(class_name, _shaped(frame, signature, "self", integers) | arguments)


def arguments_by_path(frame: Frame, signature: Signature, prefix: str = "") -> dict[str, Value]:
    return {p.name: _by_path(frame, p.whole, prefix + p.name) for p in signature.parameters}


def instance_by_path(frame: Frame, class_name: str, prefix: str = "") -> Instance:
    summary = frame.symbols.class_summary(class_name)
    return Instance(
        class_name, arguments_by_path(frame, summary.signature, prefix) if summary else {}
    )


def _by_path(frame: Frame, declared: Declared, path: str) -> Value:
    match without_none(declared):
        case Plain.INT:
            return _optional(declared, Size.named(path))
        case InstanceOf(class_name) if path.count(".") < MAX_PATH:
            return _optional(declared, instance_by_path(frame, class_name, f"{path}."))
        case TupleOf(items):
            parts = (_by_path(frame, item, f"{path}.{i}") for i, item in enumerate(items))
            return _optional(declared, Series(tuple(parts)))
        case Annotation(pattern, dtypes) if pattern.shape.rank is not None:
            sizes = enumerate(pattern.shape.sizes)
            shape = Shape(Size.named(f"{path}.{i}") if s.value is None else s for i, s in sizes)
            return _optional(declared, TensorType(shape, dtypes))
    return Matcher(frame).describe(declared)


def _is_config(frame: Frame, class_name: str) -> bool:
    info = frame.symbols.info(class_name)
    return info is not None and is_config(info) and not info.has_base(names.MODULE)


def _config(frame: Frame, class_name: str, path: str, taken: set[str] | None) -> Instance:
    """With `taken`, a dataclass's `int` fields go by their own names, where those are free."""
    summary = frame.symbols.class_summary(class_name)
    if summary is None or path.count(".") >= MAX_PATH:
        return Instance(class_name)
    signature = summary.signature
    if frame.symbols.is_subclass(class_name, "builtins.tuple"):
        taken = None
    fields: dict[str, Value] = {}
    for parameter in signature.parameters:
        name, declared = parameter.name, parameter.whole
        match without_none(declared):
            case Plain.INT:
                size = Size.named(f"{path}.{name}" if taken is None or name in taken else name)
                fields[name] = _optional(declared, size, [Doubt(size)])
            case InstanceOf(inner, None) if _is_config(frame, inner):
                fields[name] = _optional(declared, _config(frame, inner, f"{path}.{name}", None))
    if taken is not None:
        taken.update(fields)
    integers = {name: size for name, size in fields.items() if isinstance(size, Size)}
    return Instance(class_name, _shaped(frame, signature, path, integers) | fields)


def _shaped(
    frame: Frame, signature: Signature, path: str, integers: dict[str, Size]
) -> dict[str, Value]:
    """The tensors and sized layers that an object was built from."""
    shaped = [parameter for parameter in signature.parameters if is_shaped(parameter.declared)]
    axes = binders_in(*(parameter.declared for parameter in shaped))
    free = {a.name or "": Size.named(f"{path}.{a.name}") for a in axes if not isinstance(a, Batch)}
    matcher = Matcher(frame, Bindings(free | integers))
    return {parameter.name: matcher.describe(parameter.whole) for parameter in shaped}


def _optional(declared: Declared, value: Value, when_absent: Iterable[Fact] = ()) -> Value:
    if isinstance(declared, UnionOf):
        return OneOf((value, None), Condition((), tuple(when_absent)))
    return value
