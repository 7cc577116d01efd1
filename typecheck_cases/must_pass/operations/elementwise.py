"""Functions of each element, and the operators."""

from jaxtyping import Bool, Float, Float16, Float32, Int, UInt32

import hesper_typed as ht
from hesper_typed import Tensor


def floating(x: Float16[Tensor, "*batch d"]) -> Tensor:
    y = ht.acos(x)  # shape: float16 *batch d
    y = ht.acosh(x)  # shape: float16 *batch d
    y = ht.asin(x)  # shape: float16 *batch d
    y = ht.asinh(x)  # shape: float16 *batch d
    y = ht.atan(x)  # shape: float16 *batch d
    y = ht.atanh(x)  # shape: float16 *batch d
    y = ht.cos(x)  # shape: float16 *batch d
    y = ht.cosh(x)  # shape: float16 *batch d
    y = ht.erf(x)  # shape: float16 *batch d
    y = ht.exp(x)  # shape: float16 *batch d
    y = ht.expm1(x)  # shape: float16 *batch d
    y = ht.log(x)  # shape: float16 *batch d
    y = ht.log10(x)  # shape: float16 *batch d
    y = ht.log1p(x)  # shape: float16 *batch d
    y = ht.log2(x)  # shape: float16 *batch d
    y = ht.reciprocal(x)  # shape: float16 *batch d
    y = ht.rsqrt(x)  # shape: float16 *batch d
    y = ht.sin(x)  # shape: float16 *batch d
    y = ht.sinh(x)  # shape: float16 *batch d
    y = ht.sqrt(x)  # shape: float16 *batch d
    y = ht.tan(x)  # shape: float16 *batch d
    y = ht.tanh(x)  # shape: float16 *batch d
    y = ht.stop_gradient(x)  # shape: float16 *batch d
    return y


def numeric(x: Int[Tensor, "n d"]) -> Tensor:
    y = ht.abs(x)  # shape: int32 n d
    y = ht.ceil(x)  # shape: int32 n d
    y = ht.conj(x)  # shape: int32 n d
    y = ht.floor(x)  # shape: int32 n d
    y = ht.imag(x)  # shape: int32 n d
    y = ht.negative(x)  # shape: int32 n d
    y = ht.positive(x)  # shape: int32 n d
    y = ht.real(x)  # shape: int32 n d
    y = ht.round(x)  # shape: int32 n d
    y = ht.sign(x)  # shape: int32 n d
    y = ht.square(x)  # shape: int32 n d
    y = ht.trunc(x)  # shape: int32 n d
    y = ht.bitwise_invert(x)  # shape: int32 n d
    return y


def predicates(x: Float[Tensor, "n d"]) -> Tensor:
    y = ht.isfinite(x)  # shape: bool n d
    y = ht.isinf(x)  # shape: bool n d
    y = ht.isnan(x)  # shape: bool n d
    y = ht.signbit(x)  # shape: bool n d
    return y


def pairs(x: Float32[Tensor, "n 1"], row: Float[Tensor, "d"]) -> Tensor:
    y = ht.atan2(x, row)  # shape: float32 n d
    y = ht.copysign(x, row)  # shape: float32 n d
    y = ht.divide(x, row)  # shape: float32 n d
    y = ht.hypot(x, row)  # shape: float32 n d
    y = ht.logaddexp(x, row)  # shape: float32 n d
    y = ht.nextafter(x, row)  # shape: float32 n d
    y = ht.add(x, row)  # shape: float32 n d
    y = ht.floor_divide(x, row)  # shape: float32 n d
    y = ht.maximum(x, row)  # shape: float32 n d
    y = ht.minimum(x, row)  # shape: float32 n d
    y = ht.multiply(x, row)  # shape: float32 n d
    y = ht.pow(x, row)  # shape: float32 n d
    y = ht.remainder(x, row)  # shape: float32 n d
    y = ht.subtract(x, row)  # shape: float32 n d
    y = ht.equal(x, row)  # shape: bool n d
    y = ht.not_equal(x, row)  # shape: bool n d
    y = ht.less(x, row)  # shape: bool n d
    y = ht.less_equal(x, row)  # shape: bool n d
    y = ht.greater(x, row)  # shape: bool n d
    y = ht.greater_equal(x, row)  # shape: bool n d
    y = ht.isclose(x, row)  # shape: bool n d
    y = ht.allclose(x, row)  # shape: bool ()
    y = ht.clip(x, -1, row)  # shape: float32 n d
    y = ht.clip(x, max=0.5)  # shape: float32 n 1
    return y


def bits(x: UInt32[Tensor, "n d"], mask: Bool[Tensor, "n d"]) -> Tensor:
    y = ht.bitwise_and(x, 3)  # shape: uint32 n d
    y = ht.bitwise_or(x, 3)  # shape: uint32 n d
    y = ht.bitwise_xor(x, 3)  # shape: uint32 n d
    y = ht.bitwise_left_shift(x, 3)  # shape: uint32 n d
    y = ht.bitwise_right_shift(x, 3)  # shape: uint32 n d
    y = ht.logical_and(mask, mask[0])  # shape: bool n d
    y = ht.logical_or(mask, mask[0])  # shape: bool n d
    y = ht.logical_xor(mask, mask[0])  # shape: bool n d
    y = ht.logical_not(mask)  # shape: bool n d
    y = (x << 1 | x >> 2) ^ (~x & 7)  # shape: uint32 n d
    return y


def operators(x: Float32[Tensor, "b t d"], bias: Float[Tensor, "d"]) -> Tensor:
    y = -x + bias - 1  # shape: float32 b t d
    y = 2 / abs(+x) * 0.5**bias  # shape: float32 b t d
    y = x // 2 % bias**2  # shape: float32 b t d
    y = (x < bias) | (x >= 0) & (x != 1)  # shape: bool b t d
    y = ht.round(x, 2).copy()  # shape: float32 b t d
    y = x * 1.0
    y += bias
    y /= 2
    return y


def masks(
    x: Float16[Tensor, "b t d"], mask: Bool[Tensor, "b t 1"], ids: Int[Tensor, "b t"]
) -> Tensor:
    y = x * mask  # shape: float16 b t d
    y = mask * -1e9  # shape: float32 b t 1
    y = mask[..., 0] * ids  # shape: int32 b t
    y = mask == 0  # shape: bool b t 1
    y = ht.where(mask, x, 0)  # shape: float16 b t d
    y = ht.where(mask, 1.0, 0)  # shape: float32 b t 1
    y = ht.where(mask, 1, 0)  # shape: int32 b t 1
    return y


def conversions(x: Float16[Tensor, "n d"], ids: Int[Tensor, "n"]) -> Tensor:
    y = ids.astype(x.dtype)  # shape: float16 n
    y = ht.astype(x, ht.int32)  # shape: int32 n d
    return y


def unknown_operand(x: Float32[Tensor, "b t d"]) -> Tensor:
    y = x + ht.asarray(x.numpy().tolist())  # shape: float32 ... b t d
    return y
