"""The classes of a kernel's values. Calling one converts: `f32(i)`, `vec4[f32](0.0)`."""

import builtins
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

from hesper_typed.shader import expression as e
from hesper_typed.shader import numerics
from hesper_typed.shader.expression import Bits, Expr, Floating, Integer
from hesper_typed.shader.types import BOOL, F16, F32, I32, U32, Type
from hesper_typed.shapes.dtypes import ANY_DTYPE
from hesper_typed.shapes.errors import DTypeError


class Scalar(Expr[e.Other, "bool_", e.Family]):
    """The base of the five scalar types."""

    __slots__ = ()
    TYPE: ClassVar[Type]

    def __init_subclass__(cls, type: Type) -> None:
        cls.TYPE = type
        e.CLASSES[type] = cls

    def __new__(cls, value: "Scalar | float") -> Self:
        return cast(Self, _converted(value, cls.TYPE))


class f32(Scalar[float, Floating], type=F32):
    """A 32-bit float."""

    __slots__ = ()


class f16(Scalar[float, Floating], type=F16):
    """A 16-bit float. It needs an adapter with the feature `shader-f16`."""

    __slots__ = ()


class i32(Scalar[int, Integer], type=I32):
    """A signed integer, which wraps."""

    __slots__ = ()


class u32(Scalar[int, Integer], type=U32):
    """An unsigned integer, which wraps. Ids, sizes and loop counters have this type."""

    __slots__ = ()


class bool_(Scalar[builtins.bool, Bits], type=BOOL):
    """What a comparison gives."""

    __slots__ = ()


S = TypeVar("S", bound=Scalar)


class Vector(Expr[S | float, e.Mask], Generic[S, e.Mask]):
    """The base of the three vector types. Operators work lane by lane."""

    __slots__ = ()
    TYPE: ClassVar[Type]
    LANES: ClassVar[int]

    def __new__(cls, *parts: "S | float | Vector[Any]") -> Self:
        """Takes a scalar for each lane, one for all lanes, or a vector to convert."""
        if len(parts) not in (1, cls.LANES):
            raise TypeError(
                f"a vec{cls.LANES} is made of 1 or {cls.LANES} values, not {len(parts)}"
            )
        if not hasattr(cls, "TYPE"):
            values = e.unify(cls.__name__, ANY_DTYPE, *parts)
        elif len(parts) == 1 and isinstance(parts[0], Vector):
            values = [_converted(parts[0], cls.TYPE)]
        else:
            *values, _ = e.unify(cls.__name__, ANY_DTYPE, *parts, e.name("", cls.TYPE.scalar))
        if len(values) > 1 and values[0].type.lanes > 1:
            raise DTypeError(f"the lanes of a vec{cls.LANES} are scalars, not {values[0].type}")
        return cast(Self, e.splat(e.vector(values), cls.LANES))

    if not TYPE_CHECKING:

        def __class_getitem__(cls, item):
            if isinstance(item, type) and issubclass(item, Scalar) and hasattr(cls, "LANES"):
                return e.CLASSES[item.TYPE.with_lanes(cls.LANES)]
            return super().__class_getitem__(item)

    @property
    def x(self) -> S:
        """The first lane."""
        return cast(S, e.lane(self, 0))

    @property
    def y(self) -> S:
        """The second lane."""
        return cast(S, e.lane(self, 1))


class vec2(Vector[S, "vec2[bool_]"]):
    """Two scalars: `vec2[f32]`."""

    __slots__ = ()
    LANES = 2


class vec3(Vector[S, "vec3[bool_]"]):
    """Three scalars: `vec3[u32]`."""

    __slots__ = ()
    LANES = 3

    @property
    def z(self) -> S:
        """The third lane."""
        return cast(S, e.lane(self, 2))


class vec4(Vector[S, "vec4[bool_]"]):
    """Four scalars: `vec4[f32]`."""

    __slots__ = ()
    LANES = 4

    @property
    def z(self) -> S:
        """The third lane."""
        return cast(S, e.lane(self, 2))

    @property
    def w(self) -> S:
        """The fourth lane."""
        return cast(S, e.lane(self, 3))


def _define_vectors() -> None:
    for base in (vec2, vec3, vec4):
        for scalar in (f32, f16, i32, u32, bool_):
            members = {"__slots__": (), "TYPE": scalar.TYPE.with_lanes(base.LANES)}
            kind = type(f"{base.__name__}[{scalar.__name__}]", (base,), members)
            e.CLASSES[scalar.TYPE.with_lanes(base.LANES)] = kind


_define_vectors()


def type_of(hint: object) -> Type | None:
    """The type that an annotation such as `f32` or `vec4[f32]` names, if it names one."""
    return getattr(hint, "TYPE", None) if isinstance(hint, type) else None


def _converted(value: object, type: Type) -> Expr:
    if not isinstance(value, Expr):
        return e.literal(value, type)
    if value.type.lanes != type.lanes:
        raise DTypeError(f"cannot convert {value.type} to {type}")
    return numerics.convert(value, type.dtype)
