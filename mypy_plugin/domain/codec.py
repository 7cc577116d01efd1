"""Summaries as JSON, for mypy's cache. Equal summaries give equal text."""

import dataclasses
from enum import Enum
from functools import cache
from typing import Any, Final, TypeAlias

from mypy.nodes import ArgKind

from hesper_typed.shapes import binding, facts, pattern
from hesper_typed.shapes import values as rule_values
from hesper_typed.shapes.dtypes import DType
from hesper_typed.shapes.polynomial import Monomial, Polynomial
from hesper_typed.shapes.shape import Batch, Shape
from hesper_typed.shapes.size import UNKNOWN, Operation, Size

from . import checks, declared, summaries, values

Json: TypeAlias = Any

_CLASSES: Final[dict[str, Any]] = {
    candidate.__name__: candidate
    for candidate in [
        *(ArgKind, Batch, DType, Operation, binding.Annotation),
        *(checks.Check, checks.Step, checks.Term),
        *(x for m in (declared, facts, rule_values, summaries, values) for x in vars(m).values()),
    ]
    if isinstance(candidate, type)
    and (dataclasses.is_dataclass(candidate) or issubclass(candidate, Enum))
}


def encode(thing: object) -> Json:
    """A list is a tag followed by contents. Scalars and dicts stand for themselves."""
    if thing is None or isinstance(thing, str | int | float):
        return thing
    kind: type = type(thing)
    if (fields := _fields_of(kind)) is not None:
        return [kind.__name__, *(encode(getattr(thing, name)) for name in fields)]
    match thing:
        case Size() if thing.value is not None:
            return ["literal", thing.value]
        case Size() if thing.name is not None:
            return ["name", thing.name]
        case Size() if thing.exact is not None and thing.is_known:
            terms = [(int(factor), tuple(term.powers.items())) for term, factor in thing.exact]
            return ["size", *map(encode, terms)]
        case Size():
            return ["unknown"]
        case Shape():
            return ["shape", *map(encode, thing.axes)]
        case pattern.Pattern():
            return ["pattern", thing.text]
        case tuple():
            return ["tuple", *map(encode, thing)]
        case frozenset():
            return ["dtypes", *sorted(dtype.name for dtype in thing)]
        case dict():
            return {key: encode(item) for key, item in thing.items()}
        case Enum():
            return [type(thing).__name__, thing.name]
        case values.Series(parts, identity):
            return ["list", *map(encode, parts)] if identity else ["Series", encode(parts)]
        case values.Table(entries, others):
            return ["dict", encode(entries), encode(others)]
    return encode(rule_values.OPAQUE)  # A lambda's syntax does not outlive its file.


@cache
def _fields_of(kind: type) -> list[str] | None:
    """None, unless it is a class that is stored field by field."""
    is_special = kind in (pattern.Pattern, values.Series, values.Table, values.Closure)
    if is_special or not dataclasses.is_dataclass(kind):
        return None
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def decode(data: Json) -> Any:
    if isinstance(data, dict):
        return {key: decode(item) for key, item in data.items()}
    if not isinstance(data, list):
        return data
    tag, contents = data[0], tuple(map(decode, data[1:]))
    match tag:
        case "literal":
            return Size.of(*contents)
        case "name":
            return Size.named(*contents)
        case "size":
            return Size(Polynomial((Monomial(dict(term)), k) for k, term in contents))
        case "unknown":
            return UNKNOWN
        case "shape":
            return Shape(contents)
        case "pattern":
            return pattern.parse(*contents)
        case "tuple":
            return contents
        case "dtypes":
            return frozenset(DType[name] for name in contents)
        case "list":
            return values.Series(contents, values.new_identity())
        case "dict":
            return values.Table(contents[0], contents[1], values.new_identity())
    made = _CLASSES[tag]
    return made[contents[0]] if issubclass(made, Enum) else made(*contents)
