"""Elementwise functions and operators on the wrong shapes and dtypes."""

from jaxtyping import Bool, Float, Float16, Float32, Int, UInt32

import hesper_typed as ht
from hesper_typed import Tensor


def acos_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.acos(x)  # error: acos: expected floating, got int32 ...; convert it with [dtype]


def acosh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.acosh(x)  # error: acosh: expected floating, got int32 ...; convert it with [dtype]


def asin_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.asin(x)  # error: asin: expected floating, got int32 ...; convert it with [dtype]


def asinh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.asinh(x)  # error: asinh: expected floating, got int32 ...; convert it with [dtype]


def atan_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.atan(x)  # error: atan: expected floating, got int32 ...; convert it with [dtype]


def atanh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.atanh(x)  # error: atanh: expected floating, got int32 ...; convert it with [dtype]


def cos_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.cos(x)  # error: cos: expected floating, got int32 ...; convert it with [dtype]


def cosh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.cosh(x)  # error: cosh: expected floating, got int32 ...; convert it with [dtype]


def erf_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.erf(x)  # error: erf: expected floating, got int32 ...; convert it with [dtype]


def exp_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.exp(x)  # error: exp: expected floating, got int32 ...; convert it with [dtype]


def expm1_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.expm1(x)  # error: expm1: expected floating, got int32 ...; convert it with [dtype]


def log_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.log(x)  # error: log: expected floating, got int32 ...; convert it with [dtype]


def log10_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.log10(x)  # error: log10: expected floating, got int32 ...; convert it with [dtype]


def log1p_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.log1p(x)  # error: log1p: expected floating, got int32 ...; convert it with [dtype]


def log2_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.log2(x)  # error: log2: expected floating, got int32 ...; convert it with [dtype]


def reciprocal_of_integers(x: Int[Tensor, "n"]) -> object:
    # error: reciprocal: expected floating, got int32 ...; convert it with [dtype]
    return ht.reciprocal(x)


def rsqrt_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.rsqrt(x)  # error: rsqrt: expected floating, got int32 ...; convert it with [dtype]


def sin_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.sin(x)  # error: sin: expected floating, got int32 ...; convert it with [dtype]


def sinh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.sinh(x)  # error: sinh: expected floating, got int32 ...; convert it with [dtype]


def sqrt_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.sqrt(x)  # error: sqrt: expected floating, got int32 ...; convert it with [dtype]


def tan_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.tan(x)  # error: tan: expected floating, got int32 ...; convert it with [dtype]


def tanh_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.tanh(x)  # error: tanh: expected floating, got int32 ...; convert it with [dtype]


def abs_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.abs(x)  # error: abs: expected numeric, got bool [dtype]


def ceil_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.ceil(x)  # error: ceil: expected numeric, got bool [dtype]


def conj_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.conj(x)  # error: conj: expected numeric, got bool [dtype]


def floor_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.floor(x)  # error: floor: expected numeric, got bool [dtype]


def imag_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.imag(x)  # error: imag: expected numeric, got bool [dtype]


def negative_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.negative(x)  # error: negative: expected numeric, got bool [dtype]


def positive_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.positive(x)  # error: positive: expected numeric, got bool [dtype]


def real_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.real(x)  # error: real: expected numeric, got bool [dtype]


def round_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.round(x)  # error: round: expected numeric, got bool [dtype]


def sign_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.sign(x)  # error: sign: expected numeric, got bool [dtype]


def square_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.square(x)  # error: square: expected numeric, got bool [dtype]


def trunc_of_mask(x: Bool[Tensor, "n"]) -> object:
    return ht.trunc(x)  # error: trunc: expected numeric, got bool [dtype]


def isfinite_is_a_mask(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return ht.isfinite(x)  # error: got bool [dtype]


def isinf_is_a_mask(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return ht.isinf(x)  # error: got bool [dtype]


def isnan_is_a_mask(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return ht.isnan(x)  # error: got bool [dtype]


def signbit_is_a_mask(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return ht.signbit(x)  # error: got bool [dtype]


def atan2_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.atan2(x, y)  # error: atan2: cannot broadcast "n" with "m" [shape]


def copysign_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.copysign(x, y)  # error: copysign: cannot broadcast "n" with "m" [shape]


def divide_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.divide(x, y)  # error: divide: cannot broadcast "n" with "m" [shape]


def hypot_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.hypot(x, y)  # error: hypot: cannot broadcast "n" with "m" [shape]


def logaddexp_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.logaddexp(x, y)  # error: logaddexp: cannot broadcast "n" with "m" [shape]


def nextafter_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.nextafter(x, y)  # error: nextafter: cannot broadcast "n" with "m" [shape]


def add_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.add(x, y)  # error: add: cannot broadcast "n" with "m" [shape]


def floor_divide_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.floor_divide(x, y)  # error: floor_divide: cannot broadcast "n" with "m" [shape]


def maximum_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.maximum(x, y)  # error: maximum: cannot broadcast "n" with "m" [shape]


def minimum_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.minimum(x, y)  # error: minimum: cannot broadcast "n" with "m" [shape]


def multiply_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.multiply(x, y)  # error: multiply: cannot broadcast "n" with "m" [shape]


def pow_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.pow(x, y)  # error: pow: cannot broadcast "n" with "m" [shape]


def remainder_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.remainder(x, y)  # error: remainder: cannot broadcast "n" with "m" [shape]


def subtract_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.subtract(x, y)  # error: subtract: cannot broadcast "n" with "m" [shape]


def equal_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.equal(x, y)  # error: equal: cannot broadcast "n" with "m" [shape]


def not_equal_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.not_equal(x, y)  # error: not_equal: cannot broadcast "n" with "m" [shape]


def less_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.less(x, y)  # error: less: cannot broadcast "n" with "m" [shape]


def less_equal_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.less_equal(x, y)  # error: less_equal: cannot broadcast "n" with "m" [shape]


def greater_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.greater(x, y)  # error: greater: cannot broadcast "n" with "m" [shape]


def greater_equal_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.greater_equal(x, y)  # error: greater_equal: cannot broadcast "n" with "m" [shape]


def isclose_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.isclose(x, y)  # error: isclose: cannot broadcast "n" with "m" [shape]


def allclose_of_two_lengths(x: Float[Tensor, "n"], y: Float[Tensor, "m"]) -> object:
    return ht.allclose(x, y)  # error: allclose: cannot broadcast "n" with "m" [shape]


def bitwise_and_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_and(x, 1)  # error: bitwise_and: expected [dtype]


def bitwise_or_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_or(x, 1)  # error: bitwise_or: expected [dtype]


def bitwise_xor_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_xor(x, 1)  # error: bitwise_xor: expected [dtype]


def bitwise_left_shift_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_left_shift(x, 1)  # error: bitwise_left_shift: expected integer [dtype]


def bitwise_right_shift_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_right_shift(x, 1)  # error: bitwise_right_shift: expected integer [dtype]


def logical_and_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.logical_and(x, x)  # error: logical_and: expected bool, got int32 [dtype]


def logical_or_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.logical_or(x, x)  # error: logical_or: expected bool, got int32 [dtype]


def logical_xor_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.logical_xor(x, x)  # error: logical_xor: expected bool, got int32 [dtype]


def logical_not_of_integers(x: Int[Tensor, "n"]) -> object:
    return ht.logical_not(x)  # error: expected bool, got int32 [dtype]


def bitwise_invert_of_floats(x: Float[Tensor, "n"]) -> object:
    return ht.bitwise_invert(x)  # error: got floating "n" [dtype]


def stop_gradient_keeps_the_shape(x: Float[Tensor, "n d"]) -> Float[Tensor, "d n"]:
    return ht.stop_gradient(x)  # error: "n d" [shape]


def astype_sets_the_dtype(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return ht.astype(x, ht.int32)  # error: got int32 [dtype]


def missing_keepdims(x: Float[Tensor, "n d"]) -> object:
    # error: d is not n; to line "n" up in front...`keepdims=True` [shape]
    return x / x.sum(axis=-1)


def missing_keepdims_in_a_batch(x: Float[Tensor, "*batch d"]) -> object:
    return x - x.mean(-1)  # error: d meets an axis of *batch...`keepdims=True` [shape]


def half_with_single(x: Float16[Tensor, "n"], y: Float32[Tensor, "n"]) -> object:
    return x + y  # error: convert the float16 one with `.astype(ht.float32)` [dtype]


def integers_with_floats(x: Int[Tensor, "n"], y: Float[Tensor, "n"]) -> object:
    return x * y  # error: multiply: cannot mix int32 "n" with floating "n" [dtype]


def float_with_integers(x: Int[Tensor, "n"]) -> object:
    return 0.5 * x  # error: cannot mix a float with int32 [dtype]


def true_division_of_integers(x: Int[Tensor, "n"]) -> object:
    return x / 2  # error: divide: expected floating, got int32 [dtype]


def arithmetic_on_a_mask(mask: Bool[Tensor, "n"]) -> object:
    return 1 - mask  # error: subtract: expected numeric, got bool [dtype]


def negative_unsigned(x: UInt32[Tensor, "n"]) -> object:
    return x * -1  # error: -1 does not fit in uint32 [dtype]


def growing_in_place(x: Float[Tensor, "d"], y: Float[Tensor, "n d"]) -> None:
    x += y  # error: the result is "n d", which cannot be stored in "d" [shape]


def mask_scaled_in_place(mask: Bool[Tensor, "n"], x: Float[Tensor, "n"]) -> None:
    mask *= x  # error: cannot mix bool "n" with floating "n" [dtype]


def where_without_a_mask(x: Float[Tensor, "n"]) -> object:
    return ht.where(x, x, 0)  # error: where: expected bool, got floating [dtype]


def where_with_a_short_mask(mask: Bool[Tensor, "t t"], x: Float[Tensor, "t s"]) -> object:
    return ht.where(mask, x, 0)  # error: on axis -1, t is not s [shape]


def clip_to_a_float(x: Int[Tensor, "n"]) -> object:
    return ht.clip(x, 0, 0.5)  # error: clip: cannot mix a float [dtype]
