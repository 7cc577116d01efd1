"""Functions of a kernel's values. Those named as NumPy's give NumPy's answers."""

from typing import Any, Protocol, TypeVar, cast, overload

from hesper_typed.shader import expression as e
from hesper_typed.shader import numerics
from hesper_typed.shader.expression import AnyFloating, AnyInteger, Expr, Floating, Mask
from hesper_typed.shader.types import I32, U32
from hesper_typed.shader.values import S, Scalar, Vector, bool_, f16, f32, i32, u32, vec2, vec4
from hesper_typed.shapes.dtypes import ANY_DTYPE, INTEGER, NUMERIC, DType
from hesper_typed.shapes.errors import DTypeError

# With a bound in place of constraints, a checker would widen an `i32` and a `u32` to their base.
Same = TypeVar("Same", f32, f16, i32, u32, bool_)
V = TypeVar("V", bound=Vector[Any])
Word = TypeVar("Word", f32, i32, u32)


class _Unary(Protocol):
    def __call__(self, x: AnyFloating, /) -> AnyFloating: ...


class _Test(Protocol):
    def __call__(self, x: Expr[Any, Mask, Floating], /) -> Mask: ...


class _Binary(Protocol):
    @overload
    def __call__(self, a: Same, b: Same | float, /) -> Same: ...
    @overload
    def __call__(self, a: float, b: Same, /) -> Same: ...
    @overload
    def __call__(self, a: V, b: V | float, /) -> V: ...


def _numpys(name: str, numpy_name: str | None = None, arity: int = 1) -> Any:
    def function(*operands: object) -> Expr:
        if len(operands) != arity:
            raise TypeError(f"`{name}` takes {arity} value{'s' * (arity > 1)}, not {len(operands)}")
        return numerics.apply(numpy_name or name, *e.unify(name, ANY_DTYPE, *operands))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `ht.{name}`, of a scalar or of each lane."
    return function


floor: _Unary = _numpys("floor")
ceil: _Unary = _numpys("ceil")
round: _Unary = _numpys("round", "rint")
trunc: _Unary = _numpys("trunc")
sign: _Unary = _numpys("sign")
sqrt: _Unary = _numpys("sqrt")
rsqrt: _Unary = _numpys("rsqrt")
exp: _Unary = _numpys("exp")
expm1: _Unary = _numpys("expm1")
log: _Unary = _numpys("log")
log1p: _Unary = _numpys("log1p")
log2: _Unary = _numpys("log2")
log10: _Unary = _numpys("log10")
sin: _Unary = _numpys("sin")
cos: _Unary = _numpys("cos")
tan: _Unary = _numpys("tan")
asin: _Unary = _numpys("asin")
acos: _Unary = _numpys("acos")
atan: _Unary = _numpys("atan")
sinh: _Unary = _numpys("sinh")
cosh: _Unary = _numpys("cosh")
tanh: _Unary = _numpys("tanh")
erf: _Unary = _numpys("erf")
sigmoid: _Unary = _numpys("sigmoid")
isnan: _Test = _numpys("isnan")
isinf: _Test = _numpys("isinf")
maximum: _Binary = _numpys("maximum", arity=2)
minimum: _Binary = _numpys("minimum", arity=2)
atan2: _Binary = _numpys("atan2", arity=2)
hypot: _Binary = _numpys("hypot", arity=2)
copysign: _Binary = _numpys("copysign", arity=2)


@overload
def clip(x: Same, low: Same | float, high: Same | float, /) -> Same: ...
@overload
def clip(x: V, low: V | float, high: V | float, /) -> V: ...
def clip(x: Any, low: Any, high: Any, /) -> Any:
    """`x`, kept between the bounds. NaN stays NaN."""
    return minimum(maximum(x, low), high)


@overload
def where(condition: bool_, if_true: Same, if_false: Same | float, /) -> Same: ...
@overload
def where(condition: bool_, if_true: float, if_false: Same, /) -> Same: ...
@overload
def where(condition: bool_ | Vector[bool_], if_true: V, if_false: V | float, /) -> V: ...
def where(condition: Any, if_true: Any, if_false: Any, /) -> Any:
    """Chooses without a branch, lane by lane if the condition is a vector."""
    (mask,) = e.unify("where", ANY_DTYPE, condition)
    return e.where(mask, if_true, if_false)


def any(mask: Vector[bool_], /) -> bool_:
    """Whether some lane is true."""
    return cast(bool_, e.call("any", bool_.TYPE, *e.unify("any", frozenset({DType.bool}), mask)))


def all(mask: Vector[bool_], /) -> bool_:
    """Whether every lane is true."""
    return cast(bool_, e.call("all", bool_.TYPE, *e.unify("all", frozenset({DType.bool}), mask)))


def dot(a: Vector[S], b: Vector[S], /) -> S:
    """The sum of the products of the lanes."""
    left, right = e.unify("dot", NUMERIC, a, b)
    if left.type.lanes == 1:
        raise DTypeError(f"`dot` takes vectors, not {left.type}")
    return cast(S, e.call("dot", left.type.scalar, left, right))


def dot4_i8(a: u32, b: u32, /) -> i32:
    """The dot product of the four signed bytes that each word packs."""
    return cast(i32, e.call("dot4I8Packed", I32, *_words("dot4_i8", a, b)))


def dot4_u8(a: u32, b: u32, /) -> u32:
    """The dot product of the four unsigned bytes that each word packs."""
    return cast(u32, e.call("dot4U8Packed", U32, *_words("dot4_u8", a, b)))


def unpack_i8(word: u32, /) -> vec4[i32]:
    """The four signed bytes of a word, the lowest first."""
    return cast(vec4[i32], e.call("unpack4xI8", I32.with_lanes(4), *_words("unpack_i8", word)))


def unpack_f16(word: u32, /) -> vec2[f32]:
    """The two `float16` values of a word, the lower first. It needs no feature."""
    type = f32.TYPE.with_lanes(2)
    return cast(vec2[f32], e.call("unpack2x16float", type, *_words("unpack_f16", word)))


def bitcast(x: f32 | i32 | u32, kind: type[Word], /) -> Word:
    """The bits of one 32-bit scalar as another: `bitcast(x, u32)`."""
    (value,) = e.unify("bitcast", NUMERIC, x)
    return cast(Word, e.bitcast(value, kind.TYPE.dtype))


def bit_count(x: AnyInteger, /) -> AnyInteger:
    """The number of bits that are set."""
    (value,) = e.unify("bit_count", INTEGER, x)
    return cast(AnyInteger, e.call("countOneBits", value.type, value))


def _words(function: str, *operands: Scalar) -> list[Expr]:
    return [e.of_type(operand, U32, f"an argument of `{function}`") for operand in operands]
