"""Prints abstract values, for `reveal_type` and `hesper shapes`."""

from hesper_typed.shapes.dtypes import describe
from hesper_typed.shapes.shape import Batch
from hesper_typed.shapes.size import Size
from hesper_typed.shapes.values import TensorType

from . import fullnames
from .join import values_of
from .values import Instance, OneOf, Part, Run, Series, Table


def show(value: Part) -> str:
    match value:
        case TensorType() | Size() | Batch() | None:
            return str(value)
        case frozenset():
            return describe(value)
        case Run(item):
            return f"{show(item)}, ..."
        case Series(parts, identity):
            return ("[{}]" if identity else "({})").format(", ".join(map(show, parts)))
        case Table():
            return "{" + ", ".join(map(show, values_of(value))) + "}"
        case OneOf(options):
            return " | ".join(map(show, options))
        case Instance(class_name, arguments):
            sizes = (f"{k}={v}" for k, v in arguments.items() if isinstance(v, Size))
            return f"{fullnames.short(class_name)}({', '.join(sizes)})"
    return "_"
