"""A long loop gives the right number, or on a driver that cuts it short, an error."""

import numpy as np
import pytest
from jaxtyping import UInt32

import hesper_typed as ht
from hesper_typed import Tensor, gpu
from hesper_typed import shader as sh
from hesper_typed.shader import Input, Output, u32


@sh.compute(workgroup=16)
def with_while(n: Input[u32], out: Output[u32]):
    if sh.global_id().x != 21:
        return
    while out[0] < n[0]:
        out[0] += 1


@sh.function
def count_to(n: u32) -> u32:
    total = u32(0)
    for _ in sh.range(n):
        total += 1
    return total


@sh.compute(workgroup=16)
def in_two_loops(n: Input[u32], out: Output[u32]):
    first = count_to(n[0] // 2)
    sh.barrier()
    out[0] = first + count_to(n[0] - first)


RAW = """
@group(0) @binding(0) var<storage> n: array<u32>;
@group(0) @binding(5) var<storage, read_write> out: array<u32>;
struct Ids { @builtin(global_invocation_id) global: vec3u }
@compute @workgroup_size(16)
fn count(ids: Ids, @builtin(local_invocation_index) lane: u32,) {
    if ids.global.x != 21u { return; }
    loop { if out[0] >= n[0] { return; } out[0]++; }
} // The end."""


@ht.kernel
def counted(shader: sh.Compute, n: UInt32[Tensor, "1"]) -> UInt32[Tensor, "1"]:
    return ht.launch(shader, n, threads=32)


def plain(n):
    out = gpu.Buffer(4)
    gpu.Shader(RAW, "count").dispatch(2, n=gpu.buffer_of(n), out=out)
    return out.read(ht.uint32)


def is_limited():
    return ht.device().name.startswith("llvmpipe") and "Mesa 22." in ht.device().driver


@pytest.mark.parametrize(
    "count",
    [
        lambda n: counted(with_while, n),
        lambda n: counted(in_two_loops, n) * 1,
        lambda n: counted(sh.wgsl(RAW), n),
        ht.jit(lambda n: counted(with_while, n) + 0),
        plain,
    ],
)
def test_loops_are_never_cut_short_in_silence(count):
    for n in (65_000, 80_000, 3):
        try:
            assert count(ht.asarray(np.uint32([n]))).item() == n
        except ht.DeviceError as error:
            assert n == 80_000
            assert "after 65,535 passes" in str(error)


def test_only_what_depends_on_a_cut_loop_raises():
    cut, whole = (counted(with_while, ht.asarray(np.uint32([n]))) for n in (80_000, 5))
    ht.eval(cut, whole)
    assert whole.item() == 5
    if is_limited():
        with pytest.raises(ht.DeviceError, match="with_while ran into the loop limit"):
            (cut + whole).item()
    else:
        assert (cut + whole).item() == 80_005
