"""Shaders and their kernels, as mypy and Pyright see them."""

from typing import assert_type

from jaxtyping import Float32, Int32, UInt32

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed import shader as sh
from hesper_typed.shader import Atomic, Input, Output, bool_, f32, i32, u32, vec3, vec4


@sh.function
def _softplus(v: f32, limit: f32) -> f32:
    if v > limit:
        return v
    return sh.log1p(sh.exp(v))


@sh.compute(workgroup=64)
def _statistics(x: Input[f32], scale: f32, out: Output[f32], counts: Atomic[u32]) -> None:
    i = assert_type(sh.global_id(), vec3[u32]).x
    rows, columns = x.shape
    total = f32(0)
    for column in sh.range(columns):
        total += 2 * _softplus(x[i, assert_type(column, u32)], scale) / 3.0
    for offset in sh.range(i32(-1), 2):
        total -= f32(assert_type(offset, i32) % 2)
    lanes = assert_type(vec4(total, 1.0, scale, 0.0) * scale + 1.0, vec4[f32])
    assert_type(lanes > 0.0, vec4[bool_])
    assert_type(sh.where(lanes > 0.0, lanes, 0.0), vec4[f32])
    assert_type(sh.maximum(0.0, sh.dot(lanes, sh.tanh(lanes))), f32)
    assert_type(sh.minimum(i, 3) << 1 | 1, u32)
    assert_type(~sh.isnan(total) & (i == 0), bool_)
    assert_type(sh.where(i > 0, 1.0, 0.0), f32)
    assert_type(sh.where(i > 0, 1, 0), i32)
    assert_type(sh.sign(i32(i)), i32)
    assert_type(sh.isfinite(lanes.xyz), vec3[bool_])
    assert_type(sh.maximum(0.0, lanes)[1] * (1 if i > 0 else -1), f32)
    assert_type(sh.uniform_load(sh.shared(u32, 1), 0), u32)
    if i < rows and not total < 0:
        out[i] = sh.clip(total, 0.0, scale)
        assert_type(counts.add(i % 2, 1), u32)


@ht.kernel
def statistics(x: Float32[Tensor, "m n"]) -> tuple[Float32[Tensor, "m"], UInt32[Tensor, "2"]]:
    return ht.launch_many(_statistics, x, 20.0, threads=len(x))


def caller(x: Float32[Tensor, "b d"]) -> Float32[Tensor, "d"]:
    totals, _ = statistics(x.T)
    return totals


def squared_error(a: Float32[Tensor, "n d"], b: Float32[Tensor, "d"]) -> Float32[Tensor, "n d"]:
    return ht.map(lambda p, q: (p - q) * (p - q), a, b)


def halved(counts: Int32[Tensor, "n"]) -> Float32[Tensor, "n"]:
    return ht.map(lambda count: count.astype(ht.float32) / 2, counts)
