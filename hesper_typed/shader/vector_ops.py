"""Reductions over a vector's lanes, and operations on bits and packed bytes."""

from typing import TypeVar, cast

from hesper_typed.shader.operators import Integer, Value, unwrap, wrap
from hesper_typed.shader.values import S, Vector, bool_, f32, i32, type_of, u32, vec2, vec4
from hesper_typed.shapes.dtypes import INTEGER, NUMERIC, DType
from hesper_typed.shapes.errors import DTypeError
from hesper_typed.wgsl import expression as e
from hesper_typed.wgsl.types import BOOL, F32, I32, U32, Type

Word = TypeVar("Word", f32, i32, u32)


def any(mask: Vector[bool_], /) -> bool_:
    """Whether some lane is true."""
    return _reduce_mask("any", mask)


def all(mask: Vector[bool_], /) -> bool_:
    """Whether every lane is true."""
    return _reduce_mask("all", mask)


def dot(a: Vector[S], b: Vector[S], /) -> S:
    """The sum of the products of the lanes."""
    left, right = e.unify("dot", NUMERIC, unwrap(a), unwrap(b))
    if left.type.lanes == 1:
        raise DTypeError(f"`dot` takes vectors, not {left.type}")
    return cast(S, wrap(e.call("dot", left.type.scalar, left, right)))


def dot4_i8(a: u32, b: u32, /) -> i32:
    """The dot product of the four signed bytes that each word packs."""
    return cast(i32, _packed_call("dot4I8Packed", I32, a, b))


def dot4_u8(a: u32, b: u32, /) -> u32:
    """The dot product of the four unsigned bytes that each word packs."""
    return cast(u32, _packed_call("dot4U8Packed", U32, a, b))


def unpack_i8(word: u32, /) -> vec4[i32]:
    """The four signed bytes of a word, the lowest first."""
    return cast(vec4[i32], _packed_call("unpack4xI8", I32.with_lanes(4), word))


def unpack_u8(word: u32, /) -> vec4[u32]:
    """The four unsigned bytes of a word, the lowest first."""
    return cast(vec4[u32], _packed_call("unpack4xU8", U32.with_lanes(4), word))


def unpack_f16(word: u32, /) -> vec2[f32]:
    """The two `float16` values of a word, the lower first. It needs no feature."""
    return cast(vec2[f32], _packed_call("unpack2x16float", F32.with_lanes(2), word))


def bitcast(x: f32 | i32 | u32, kind: type[Word], /) -> Word:
    """Reinterprets the bits of one 32-bit scalar as another type.

    Args:
        x: An `f32`, `i32` or `u32`.
        kind: The type of the result, which is one of the same three.

    Example:
        >>> from hesper_typed.shader import Input, Output, f32, i32
        >>> @shader.compute(workgroup=3)
        ... def exponents(x: Input[f32], out: Output[i32]) -> None:
        ...     i = shader.global_id().x
        ...     out[i] = (shader.bitcast(x[i], i32) >> 23) - 127
        >>> @ht.kernel
        ... def run(x: Float[Tensor, "n"]) -> Int[Tensor, "n"]:
        ...     return ht.launch(exponents, x, threads=x.size)
        >>> run(ht.asarray([0.5, 1.0, 9.0])).tolist()
        [-1, 0, 3]
    """
    (value,) = e.unify("bitcast", NUMERIC, unwrap(x))
    if (type := type_of(kind)) is None:
        raise DTypeError(f"`bitcast` gives an `f32`, an `i32` or a `u32`, not {kind!r}")
    return cast(Word, wrap(e.bitcast(value, type.dtype)))


def bit_count(x: Integer, /) -> Integer:
    """The number of bits that are set."""
    (value,) = e.unify("bit_count", INTEGER, unwrap(x))
    return cast(Integer, wrap(e.call("countOneBits", value.type, value)))


def _reduce_mask(function: str, mask: Vector[bool_]) -> bool_:
    (value,) = e.unify(function, frozenset({DType.bool}), unwrap(mask))
    return cast(bool_, wrap(e.call(function, BOOL, value)))


def _packed_call(function: str, result: Type, *words: u32) -> Value:
    arguments = (e.of_type(unwrap(word), U32, "a word of packed values") for word in words)
    return wrap(e.call(function, result, *arguments))
