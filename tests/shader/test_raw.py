"""What WGSL promises and wgpu leaves out, for WGSL that a user wrote."""

import pytest
from jaxtyping import UInt32

import hesper_typed as ht
from hesper_typed import Tensor
from hesper_typed import shader as sh

GROUPS = 50


def module(body, declarations="", parameters="@builtin(local_invocation_index) lane: u32"):
    return sh.wgsl(
        f"@group(0) @binding(0) var<storage, read_write> out: array<u32>; {declarations}\n"
        f"@compute @workgroup_size(4) fn run({parameters}) {{\n{body}\n}}"
    )


@ht.kernel
def launched(shader: sh.Compute, groups: int = GROUPS) -> UInt32[Tensor, "groups"]:
    return ht.launch(shader, workgroups=groups)


MEMORY = """
const N = 3; alias Bins = array<atomic<u32>, N * 3>;
struct Tile { @align(16) rows: array<array<vec2<u32>, 5>, N>, total: atomic<i32> }
struct Ids { @builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3u }
var<workgroup> bins: Bins; var<workgroup> tile: Tile; var<workgroup> last: u32;
"""
COUNT = """
atomicAdd(&bins[8], 1u); atomicAdd(&tile.total, 10);
workgroupBarrier();
if LANE == 0u {
    tile.rows[2][4].y += 100u; last += 1000u;
    out[GROUP.x] = atomicLoad(&bins[8]) + u32(atomicLoad(&tile.total)) + tile.rows[2][4].y + last;
}
"""


@pytest.mark.parametrize(
    ("parameters", "lane", "group"),
    [
        ("@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_index) i: u32", "i", "w"),
        ("@builtin(workgroup_id) w: vec3u, @builtin(local_invocation_id) i: vec3u", "i.x", "w"),
        ("ids: Ids", "ids.lane", "ids.group"),
    ],
)
def test_workgroup_memory_starts_as_zeros(parameters, lane, group):
    shader = module(COUNT.replace("LANE", lane).replace("GROUP", group), MEMORY, parameters)
    assert launched(shader).tolist() == [1144] * GROUPS


@pytest.mark.parametrize(
    "body",
    [
        "if lane < 2u { workgroupBarrier(); }",
        "let i = lane * 2u; if (i > 2u) { return; } storageBarrier();",
        "if lane == 0u { } else if true { } else { workgroupBarrier(); }",
        "for (var i = 0u; i < lane; i++) { if true { workgroupBarrier(); } }",
    ],
)
def test_a_barrier_that_only_some_reach_is_refused(body):
    with pytest.raises(sh.KernelError, match=r"non-uniform .*\nraw_shader, line 3: .*Barrier"):
        module(body)


def test_a_barrier_that_all_reach_is_accepted():
    shader = module("""
        if lane == 0u { out[0] = 1u; } // workgroupBarrier();
        workgroupBarrier();
        for (var lane = 0u; lane < 2u; lane++) { workgroupBarrier(); }
        { let lane = 1u; if lane > 0u { workgroupBarrier(); } else { return; } }
        if lane > 0u { return; }
    """)
    assert launched(shader)[:2].tolist() == [1, 0]
