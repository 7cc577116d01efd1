"""The shapes and dtypes that a run-time check observes in a call, and the binding of size names.

Observations are small hashable tuples, so a call with shapes seen before costs a cache lookup.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final, Literal, NamedTuple, TypeAlias, get_origin

from hesper_typed.contracts.hints import annotation_of
from hesper_typed.shapes.binding import Annotation, Bindings, Claim
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType, exactly, no_tensor_is
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.shapes.shape import Shape
from hesper_typed.shapes.size import UNKNOWN, Size
from hesper_typed.shapes.values import TensorType

INIT_SIZES: Final = "_init_sizes"
"""The attribute in which a module keeps the sizes that each of its `__init__`s was given."""

_MODULE_PATH: Final = re.compile(r"\b(?:jaxtyping|typing|collections|hesper_typed)(?:\.\w+)*\.")


class Given(NamedTuple):
    """A size that is known before any tensor is looked at, and where it comes from."""

    name: str
    value: int
    origin: str | None = None


RecordedSizes: TypeAlias = dict[str, tuple[str, int, str | None]]
"""The fields of each `Given`, by name. They are plain tuples, since they are pickled."""


class Observation(NamedTuple):
    """An array's shape and dtype, the hint that it must fit, and its name in an error message."""

    subject: str
    hint: Any
    shape: tuple[int | None, ...]
    dtype: DType | None

    def claim(self) -> Claim:
        annotation = annotation_of(self.hint)
        if self.dtype is None:
            annotation = Annotation(annotation.pattern, ANY_DTYPE)
        elif not annotation.dtypes:
            raise DTypeError(f"{self.subject}: {no_tensor_is(self.hint.dtype.__name__)}")
        dtypes = ANY_DTYPE if self.dtype is None else exactly(self.dtype)
        shape = Shape(UNKNOWN if size is None else size for size in self.shape)
        return Claim(self.subject, annotation, TensorType(shape, dtypes))


class WrongTypeError(Exception):
    """A value is not even of the hint's type."""

    def __init__(self, subject: str, hint: object, value: object) -> None:
        wanted = hint.__name__ if isinstance(hint, type) else _MODULE_PATH.sub("", str(hint))
        given = type(value).__name__
        if get_origin(hint) is Literal and isinstance(value, str | int):
            given = repr(value)
        elif isinstance(value, tuple | list):
            given += f" of length {len(value)}"
        super().__init__(f"{subject}: expected {wanted}, got {given}")


Validator: TypeAlias = Callable[[Any, str, list[Observation]], None]
"""Given a value and its name in errors, appends its arrays or raises `WrongTypeError`."""


@lru_cache(maxsize=4096)
def bind_names(observations: tuple[Observation, ...], given: tuple[Given, ...]) -> Bindings:
    """Checks the arrays together. The result is shared between calls, and must not be changed."""
    bindings = Bindings(
        sizes={size.name: Size.of(size.value) for size in given},
        origins={size.name: size.origin for size in given if size.origin},
    )
    bindings.check([observation.claim() for observation in observations])
    return bindings


def recorded_sizes(module: object, kind: type) -> RecordedSizes:
    """The sizes that were given to the `__init__` which `kind` defines or inherits."""
    by_class: dict[type, RecordedSizes] = getattr(module, "__dict__", {}).get(INIT_SIZES, {})
    return by_class.get(next(base for base in kind.__mro__ if "__init__" in vars(base)), {})
