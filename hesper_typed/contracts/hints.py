"""Reads annotations at run time: resolves the quoted ones, and finds the shapes in them."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FrameType, SimpleNamespace
from typing import Any, cast

from jaxtyping import AbstractArray, Shaped

from hesper_typed.shapes.binding import Annotation
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType
from hesper_typed.shapes.pattern import parse


def is_array_hint(hint: object) -> bool:
    """Whether this is one of jaxtyping's, such as `Float[Tensor, "b d"]`."""
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def array_hints(hint: Any) -> list[type]:
    """The jaxtyping hints anywhere inside a hint."""
    if is_array_hint(hint):
        return [hint]
    if sizes := sizes_hint(hint):
        return [sizes]
    return [found for part in _parts(hint) for found in array_hints(part)]


def sizes_hint(hint: Any) -> type | None:
    """The string of `Annotated[nn.Linear, "d 10"]`, as if the sizes were an array's."""
    if typing.get_origin(hint) is not typing.Annotated:
        return None
    kind, text, *_ = typing.get_args(hint)
    is_module = isinstance(kind, type) and hasattr(kind, "state_dict")
    return _shaped(text) if is_module and isinstance(text, str) else None


@cache
def _shaped(text: str) -> Any:
    return cast(Any, Shaped)[Any, text]


def may_be_int(hint: object) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return any(may_be_int(option) for option in arguments)
    return hint is int or origin is typing.Literal or getattr(hint, "__supertype__", None) is int


@cache
def annotation_of(hint: Any) -> Annotation:
    """A jaxtyping hint as an `Annotation`. Raises `ShapeError` if the string is malformed."""
    names = hint.dtypes
    is_any = not isinstance(names, tuple | list)
    dtypes = ANY_DTYPE if is_any else frozenset(d for d in DType if _is_named(d, names))
    return Annotation(parse(hint.dim_str), dtypes)


def _is_named(dtype: DType, names: Sequence[str | re.Pattern[str]]) -> bool:
    """A user's subclass of `AbstractDtype` may list regular expressions."""
    return any(n == dtype.value if isinstance(n, str) else n.match(dtype.value) for n in names)


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def resolve(hint: object, global_names: dict[str, Any], local_names: Mapping[str, Any]) -> Any:
    """The hint with its quoted parts looked up, or `Any` if only a type checker can see them."""
    if hint is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": hint})
    try:
        hints = typing.get_type_hints(holder, global_names, dict(local_names), include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any
    return hints["hint"]


def resolved_hints(
    function: Callable[..., object], signature: inspect.Signature, local_names: Mapping[str, Any]
) -> dict[str, Any]:
    """By parameter, and `"return"`."""
    written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    written["return"] = signature.return_annotation
    global_names = getattr(inspect.unwrap(function), "__globals__", {})
    return {name: resolve(hint, global_names, local_names) for name, hint in written.items()}


def enclosing_names(
    function: Callable[..., object], signature: inspect.Signature
) -> dict[str, Any]:
    """The locals that quoted annotations name, from the frames that are defining `function`."""
    hints = [parameter.annotation for parameter in signature.parameters.values()]
    mentioned = _quoted_words([*hints, signature.return_annotation])
    qualified_name = getattr(function, "__qualname__", "")
    found: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if qualified_name.startswith(frame.f_code.co_qualname + "."):
            found = {name: frame.f_locals[name] for name in mentioned & {*frame.f_locals}} | found
        frame = frame.f_back
    return found


def _quoted_words(hint: object) -> set[str]:
    text = hint.__forward_arg__ if isinstance(hint, typing.ForwardRef) else hint
    if isinstance(text, str):
        return set(re.findall(r"\w+", text))
    return {word for part in _parts(hint) for word in _quoted_words(part)}


def _parts(hint: object) -> Sequence[object]:
    """What is directly inside a hint, or inside the list of a `Callable`'s parameters."""
    return hint if isinstance(hint, list) else typing.get_args(hint)
