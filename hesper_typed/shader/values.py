"""The scalar and vector types of shaders. Calling one converts: `f32(i)`, `vec4[f32](0.0)`."""

import builtins
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

from hesper_typed.shader.builder import current
from hesper_typed.shader.operators import (
    CLASSES,
    Family,
    HasBits,
    HasDivision,
    HasShifts,
    Mask,
    Other,
    Value,
    unwrap,
    wrap,
)
from hesper_typed.shapes.dtypes import ANY_DTYPE, DType
from hesper_typed.shapes.errors import DTypeError, OutOfRangeError
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl import numerics
from hesper_typed.wgsl.expression import Expr
from hesper_typed.wgsl.types import BOOL, F16, F32, I32, U32, Type


def type_of(hint: object) -> Type | None:
    """The type that an annotation such as `f32` or `vec4[f32]` names, if it names one."""
    return getattr(hint, "_TYPE", None) if isinstance(hint, type) else None


class Scalar(Value[Other, "bool_", Family]):
    """The base of the five scalar types."""

    __slots__ = ()

    def __init_subclass__(cls, type: Type) -> None:
        cls._TYPE = type
        CLASSES[type] = cls

    def __new__(cls, value: "Scalar | float", /) -> Self:
        """Converts as `astype` does."""
        return cast(Self, wrap(_converted(unwrap(value), cls._TYPE)))


class f32(Scalar[float, HasDivision], type=F32):
    """A 32-bit float.

    Types never mix: call one to convert, as `astype` does. A Python number takes the type of the
    other operand.

    Example:
        >>> @shader.compute(workgroup=3)
        ... def halves(out: shader.Output[shader.f32]) -> None:
        ...     i = shader.global_id().x
        ...     out[i] = shader.f32(i) / 2
        >>> @ht.kernel
        ... def run() -> Float[Tensor, "3"]:
        ...     return ht.launch(halves, threads=3)
        >>> run().tolist()
        [0.0, 0.5, 1.0]
    """

    __slots__ = ()


class f16(Scalar[float, HasDivision], type=F16):
    """A 16-bit float. It needs an adapter with the feature `shader-f16`."""

    __slots__ = ()


class i32(Scalar[int, HasShifts], type=I32):
    """A signed integer, which wraps."""

    __slots__ = ()


class u32(Scalar[int, HasShifts], type=U32):
    """An unsigned integer, which wraps. Ids, sizes and loop counters have this type."""

    __slots__ = ()


class bool_(Scalar[builtins.bool, HasBits], type=BOOL):
    """A boolean, which comparisons give. It has `&`, `|`, `^` and `~`."""

    __slots__ = ()


S = TypeVar("S", bound=Scalar)


class Vector(Value[S | float, Mask], Generic[S, Mask]):
    """The base of the three vector types. Operators work lane by lane."""

    __slots__ = ()
    _LANES: ClassVar[int]

    def __new__(cls, *parts: "S | float | Vector[Any]") -> Self:
        """Takes a scalar for each lane, one for all lanes, or a vector to convert."""
        lanes, type = cls._LANES, type_of(cls)
        if len(parts) not in (1, lanes):
            raise TypeError(f"a vec{lanes} is made of 1 or {lanes} values, not {len(parts)}")
        given = [unwrap(part) for part in parts]
        if type is None:
            values = e.unify(cls.__name__, ANY_DTYPE, *given)
        elif len(parts) == 1 and isinstance(parts[0], Vector):
            values = [_converted(given[0], type)]
        else:
            values = [e.of_type(part, type.scalar, f"a lane of a {type}") for part in given]
        if len(values) > 1 and values[0].type.lanes > 1:
            raise DTypeError(f"the lanes of a vec{lanes} are scalars, not {values[0].type}")
        return cast(Self, wrap(e.splat(e.vector(values), lanes)))

    if not TYPE_CHECKING:

        def __class_getitem__(cls, item):
            if (type := type_of(item)) and type.lanes == 1 and hasattr(cls, "_LANES"):
                return CLASSES[type.with_lanes(cls._LANES)]
            return super().__class_getitem__(item)

    def __getitem__(self, lane: int) -> S:
        lane = operator.index(lane)
        if not -self._LANES <= lane < self._LANES:
            raise OutOfRangeError(f"a {self._TYPE} has no lane {lane}")
        return cast(S, wrap(e.lane(self._expression, lane % self._LANES)))

    def __iter__(self) -> Iterator[S]:
        return (self[lane] for lane in range(self._LANES))

    @property
    def x(self) -> S:
        """The first lane."""
        return self[0]

    @property
    def y(self) -> S:
        """The second lane."""
        return self[1]


class vec2(Vector[S, "vec2[bool_]"]):
    """A vector of two scalars: `vec2[f32]`. See `vec4`."""

    __slots__ = ()
    _LANES = 2


class vec3(Vector[S, "vec3[bool_]"]):
    """A vector of three scalars: `vec3[u32]`. See `vec4`. A buffer cannot hold it."""

    __slots__ = ()
    _LANES = 3

    @property
    def z(self) -> S:
        """The third lane."""
        return self[2]


class vec4(Vector[S, "vec4[bool_]"]):
    """A vector of four scalars: `vec4[f32]`.

    It is made of a scalar for each lane, of one for all lanes, or of a vector to convert. Operators
    and mathematical functions work lane by lane.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32, vec4
        >>> @shader.compute(workgroup=1)
        ... def digits(x: Input[vec4[f32]], out: Output[f32]) -> None:
        ...     out[0] = shader.dot(x[0], vec4[f32](1000.0, 100.0, 10.0, 1.0))
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "4"]) -> Float[Tensor, "1"]:
        ...     return ht.launch(digits, x, threads=1)
        >>> run(ht.asarray([1.0, 2.0, 3.0, 4.0])).tolist()
        [1234.0]
    """

    __slots__ = ()
    _LANES = 4

    @property
    def z(self) -> S:
        """The third lane."""
        return self[2]

    @property
    def w(self) -> S:
        """The fourth lane."""
        return self[3]

    @property
    def xyz(self) -> vec3[S]:
        """The first three lanes."""
        type = self._TYPE.with_lanes(3)
        return cast(vec3[S], wrap(e.raw("{}.xyz", type, self._expression)))


def _define_vectors() -> None:
    for base in (vec2, vec3, vec4):
        for scalar in (f32, f16, i32, u32, bool_):
            vector = scalar._TYPE.with_lanes(base._LANES)
            members = {"__slots__": (), "_TYPE": vector}
            CLASSES[vector] = type(f"{base.__name__}[{scalar.__name__}]", (base,), members)


_define_vectors()


def _converted(value: object, type: Type) -> Expr:
    if not isinstance(value, Expr):
        return e.literal(value, type)
    if value.type.lanes != type.lanes:
        raise DTypeError(f"cannot convert {value.type} to {type}")
    if value.type.dtype is DType.bool and type.dtype is not DType.bool:
        return current().opaque(e.cast(value, type.dtype))
    return numerics.convert(value, type.dtype)
