"""Well-known kernels, written as a user would write them, against NumPy."""

import math

import numpy as np
from jaxtyping import Float32, Int32, UInt32

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed import shader as sh
from hesper_typed.shader import Array, Input, Output, f32, i32, u32, vec3, vec4

RNG = np.random.default_rng(0)
WIDTH = 64


@sh.compute(workgroup=WIDTH)
def scan_shader(x: Input[i32], out: Output[i32], totals: Output[i32]) -> None:
    i, lane = sh.global_id().x, sh.local_index()
    tile = sh.shared(i32, WIDTH)
    tile[lane] = x[i] if i < x.size else 0
    offset = 1
    while offset < WIDTH:
        sh.barrier()
        left = tile[lane - offset] if lane >= offset else 0
        sh.barrier()
        tile[lane] += left
        offset *= 2
    out[i] = tile[lane]
    if lane == WIDTH - 1:
        totals[sh.workgroup_id().x] = tile[lane]


@ht.kernel
def scan_blocks(x: Int32[Tensor, "n"]) -> tuple[Int32[Tensor, "n"], Int32[Tensor, "(n+63)//64"]]:
    return ht.launch_many(scan_shader, x, threads=x.size)


def scan(x: Int32[Tensor, "n"]) -> Int32[Tensor, "n"]:
    partial, totals = scan_blocks(x)
    if x.size <= WIDTH:
        return partial
    return partial + ht.repeat(scan(totals) - totals, WIDTH)[: x.size]


def test_scan() -> None:
    x = RNG.integers(-9, 9, 5001)
    for function in (scan, ht.jit(scan)):
        np.testing.assert_array_equal(function(ht.asarray(x)), np.cumsum(x))
    names = [kernel.name for kernel in ht.trace(scan, ht.TensorDesc((5001,), ht.int32)).kernels]
    assert names.count("scan_shader") == 3


@sh.function
def across_workgroup(tile: Array[f32], lane: u32, value: f32, is_max: bool) -> f32:
    sh.barrier()
    tile[lane] = value
    for stride in (32, 16, 8, 4, 2, 1):
        sh.barrier()
        if lane < stride:
            a, b = tile[lane], tile[lane + stride]
            tile[lane] = sh.maximum(a, b) if is_max else a + b
    sh.barrier()
    return tile[0]


@sh.compute(workgroup=WIDTH)
def softmax_shader(x: Input[f32], out: Output[f32]) -> None:
    row, lane, columns = sh.workgroup_id().x, sh.local_index(), x.shape[1]
    tile = sh.shared(f32, WIDTH)
    peak = f32(-math.inf)
    for j in sh.range(lane, columns, WIDTH):
        peak = sh.maximum(peak, x[row, j])
    peak = across_workgroup(tile, lane, peak, True)
    total = f32(0)
    for j in sh.range(lane, columns, WIDTH):
        total += sh.exp(x[row, j] - peak)
    total = across_workgroup(tile, lane, total, False)
    for j in sh.range(lane, columns, WIDTH):
        out[row, j] = sh.exp(x[row, j] - peak) / total


def softmax_rule(gradient: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return y * (gradient - (gradient * y).sum(-1, keepdims=True))


@ht.custom_gradient(softmax_rule)
@ht.kernel
def softmax(x: Float32[Tensor, "m n"]) -> Float32[Tensor, "m n"]:
    return ht.launch(softmax_shader, x, workgroups=len(x), clear=False)


def test_softmax_and_its_gradient() -> None:
    x = RNG.normal(size=(5, 131)).astype(np.float32) + 100
    y = np.exp(x - 100.0) / np.exp(x - 100.0).sum(1, keepdims=True)
    np.testing.assert_allclose(softmax(ht.asarray(x)), y, 1e-5)

    def loss(x: Tensor) -> Tensor:
        return ht.log(softmax(x)[:, 0]).sum()

    for slope in (ht.jit(ht.grad(loss)), ht.grad(ht.jit(loss))):
        np.testing.assert_allclose(slope(ht.asarray(x)), np.eye(131)[0] - y, 1e-4)


@sh.compute(workgroup=(8, 8))
def blur_shader(x: Input[f32], out: Output[f32]) -> None:
    column, row, _ = sh.global_id()
    height, width = x.shape
    total = f32(0)
    for dy in (-1, 0, 1):
        for dx in sh.range(i32(-1), 2):
            r, c = i32(row) + dy, i32(column) + dx
            total += x[r, c] if 0 <= r < i32(height) and 0 <= c < i32(width) else 0.0
    out[row, column] = total / 9


@ht.kernel
def blur(x: Float32[Tensor, "h w"]) -> Float32[Tensor, "h w"]:
    return ht.launch(blur_shader, x, threads=x.shape[::-1])


def test_a_stencil_needs_no_guard_for_its_write() -> None:
    x = RNG.random((13, 19), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
    np.testing.assert_allclose(blur(ht.asarray(x)), windows.mean((2, 3)), 1e-5)


@sh.compute(workgroup=WIDTH)
def bitonic_shader(x: Input[f32], out: Output[f32]) -> None:
    row, lane = sh.workgroup_id().x, sh.local_index()
    tile = sh.shared(f32, WIDTH)
    tile[lane] = x[row, lane] if lane < x.shape[1] else math.inf
    size = u32(2)
    while size <= WIDTH:
        gap = size // 2
        while gap > 0:
            sh.barrier()
            other = lane ^ gap
            if other > lane:
                a, b = tile[lane], tile[other]
                tile[lane], tile[other] = (b, a) if (a > b) == (lane & size == 0) else (a, b)
            gap >>= 1
        size <<= 1
    sh.barrier()
    out[row, lane] = tile[lane]


@ht.kernel
def sort_rows(x: Float32[Tensor, "m n"]) -> Float32[Tensor, "m n"]:
    return ht.launch(bitonic_shader, x, workgroups=len(x))


def test_bitonic_sort() -> None:
    x = RNG.normal(size=(3, 53)).astype(np.float32)
    np.testing.assert_array_equal(sort_rows(ht.asarray(x)), np.sort(x))


@sh.compute(workgroup=WIDTH)
def gravity_shader(bodies: Input[vec4[f32]], softening: f32, out: Output[f32]) -> None:
    i = sh.global_id().x
    if i >= bodies.size:
        return
    pull = vec3[f32](0.0)
    for j in sh.range(bodies.size):
        gap = bodies[j].xyz - bodies[i].xyz
        pull += bodies[j].w * gap * sh.rsqrt(sh.dot(gap, gap) + softening) ** 3
    for axis in range(3):
        out[i, axis] = pull[axis]


@ht.kernel
def gravity(bodies: Float32[Tensor, "n 4"], softening: float) -> Float32[Tensor, "n 3"]:
    return ht.launch(gravity_shader, bodies, softening, threads=len(bodies))


def test_n_bodies() -> None:
    bodies = RNG.random((77, 4), np.float32)
    gaps = bodies[None, :, :3].astype(float) - bodies[:, None, :3]
    pulls = bodies[:, 3:] * gaps * ((gaps**2).sum(2, keepdims=True) + 0.01) ** -1.5
    np.testing.assert_allclose(gravity(ht.asarray(bodies), 0.01), pulls.sum(1), 1e-4, 1e-4)


@sh.compute(workgroup=WIDTH)
def nibbles_shader(words: Input[u32], x: Input[vec4[f32]], out: Output[f32]) -> None:
    row = sh.global_id().x
    total = f32(0)
    for k in sh.range(words.shape[1]):
        word = words[row, k]
        for half in range(2):
            levels = vec4[f32](sh.unpack_u8(word >> 4 * half) & 15) - 8
            total += sh.dot(levels, x[2 * k + half])
    out[row] = total


@ht.kernel
def nibble_dot(words: UInt32[Tensor, "m k"], x: Float32[Tensor, "8*k"]) -> Float32[Tensor, "m"]:
    return ht.launch(nibbles_shader, words, x, threads=len(words))


def test_a_quantised_dot() -> None:
    levels = RNG.integers(0, 16, (67, 5, 2, 4), np.uint8)
    words = (levels[:, :, 0] | levels[:, :, 1] << 4).view(np.uint32)[..., 0]
    x = RNG.normal(size=40).astype(np.float32)
    expected = (levels.reshape(67, 40) - 8.0) @ x
    np.testing.assert_allclose(nibble_dot(ht.asarray(words), ht.asarray(x)), expected, 1e-4, 1e-4)
