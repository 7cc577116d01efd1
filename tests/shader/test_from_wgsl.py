"""What WGSL promises and wgpu leaves out, for WGSL that a user wrote."""

import pytest
from jaxtyping import UInt32

import hesper_typed as ht
from hesper_typed import Tensor, gpu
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


HELPERS = """ \
var<workgroup> flag: u32; var<private> own: u32; \
fn wait(n: u32) { if n > 0u { workgroupBarrier(); } } \
fn first(a: u32, b: u32) -> u32 { return a; } \
fn is_low(n: u32) -> bool { if n < 2u { return true; } return false; } \
fn put(place: ptr<function, u32>, n: u32) { *place = n; } \
fn flagged() -> bool { return flag > 0u; } \
struct Ids { @builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3u }"""


@pytest.mark.parametrize(
    "body",
    [
        "if lane < 2u { BARRIER }",
        "let i = lane * 2u; if (i > 2u) { return; } storageBarrier();",
        "if lane == 0u { } else if true { } else { BARRIER }",
        "for (var i = 0u; i < lane; i++) { if true { BARRIER } }",
        "for (var i = lane; i < 4u; i++) { BARRIER }",
        "var k = 0u; if lane == 0u { k = 1u; } if k == 1u { BARRIER }",
        "var k = vec2(0u); k.x = lane; k.y = 0u; if k.x == 1u { BARRIER }",
        "var k = 0u; while k < 4u { BARRIER k += lane + 1u; }",
        "var k = 0u; loop { if k > lane { break; } k++; } if k > 1u { BARRIER }",
        "loop { BARRIER continuing { break if lane < 9u; } }",
        "for (var i = 0; i < 2; i++) { if lane == 0u { continue; } BARRIER }",
        "for (var i = 0; i < 2; i++) { if lane == 0u { return; } } BARRIER",
        "switch lane { case 0u, 1u: { BARRIER } default: { } }",
        "var k = 0u; let p = &k; *p = lane; if k > 0u { BARRIER }",
        "if flag > 0u { BARRIER }",
        "if own > 0u { BARRIER }",
        "if out[0] > 0u { BARRIER }",
        "if flagged() { BARRIER }",
        "if is_low(lane) { BARRIER }",
        "if first(lane, 0u) > 0u { BARRIER }",
        "var k = 0u; put(&k, lane); if k > 0u { BARRIER }",
        "if lane > 0u { _ = workgroupUniformLoad(&flag); }",
    ],
)
def test_a_barrier_that_only_some_reach_is_refused(body):
    with pytest.raises(sh.KernelError, match=r"non-uniform .*\nraw_shader, line 3: "):
        module(body.replace("BARRIER", "workgroupBarrier();"), HELPERS)


@pytest.mark.parametrize("body", ["wait(1u); wait(ids.lane);", "if ids.lane > 0u { wait(1u); }"])
def test_a_barrier_in_a_function_depends_on_its_calls(body):
    with pytest.raises(sh.KernelError, match=r"depends on `ids.lane`\nraw_shader, line 1: "):
        module(body, HELPERS, "ids: Ids")


def test_what_a_workgroup_agrees_on_may_guard_a_barrier():
    body = """
        var k = ids.lane; k = 2u; wait(k);
        put(&k, ids.lane); put(&k, ids.group.x); wait(k);
        wait(first(1u, ids.lane)); wait(arrayLength(&out)); wait(workgroupUniformLoad(&flag));
        for (var i = 0u; i < 9u; i++) { if i == ids.lane { break; } }
        switch ids.lane { case 0u: { break; } default: { } }
        if is_low(ids.lane) { own = 1u; }
        if k > 99u { k = ids.lane; return; }
        wait(k);
        out[ids.group.x] = k;
    """
    assert launched(module(body, HELPERS, "ids: Ids")).tolist() == list(range(GROUPS))


def test_the_plain_layer_keeps_the_same_promises():
    source = (
        "@group(0) @binding(0) var<storage, read_write> out: array<u32>; var<workgroup> n: u32;"
        "@compute @workgroup_size(1) fn count(@builtin(workgroup_id) w: vec3u) {"
        "  n++; out[w.x] = n; }"
        "@compute @workgroup_size(2) fn hang(@builtin(local_invocation_index) i: u32) {"
        "  if i > 0u { workgroupBarrier(); } }"
    )
    out = gpu.Buffer(4 * GROUPS)
    gpu.Shader(source, "count").dispatch(GROUPS, out=out)
    assert out.read(ht.uint32).tolist() == [1] * GROUPS
    with pytest.raises(sh.KernelError, match="non-uniform"):
        gpu.Shader(source, "hang")


@pytest.mark.parametrize("type", ["array<f32, 50>", "Row", "Whole", "array<array<f32, 2>>"])
def test_a_buffers_dtype_is_found_inside_its_type(type):
    declared = f"@group(0) @binding(0) var<storage, read_write> out: {type};"
    types = "alias Row = array<f32>; struct Whole { data: Row }"
    with pytest.raises(ht.DTypeError, match="is float32"):
        launched(sh.wgsl(f"{types} {declared} @compute @workgroup_size(1) fn main() {{}}"))


def test_a_barrier_that_all_reach_is_accepted():
    shader = module("""
        if lane == 0u { out[0] = 1u; } // workgroupBarrier();
        workgroupBarrier();
        for (var lane = 0u; lane < 2u; lane++) { workgroupBarrier(); }
        { let lane = 1u; if lane > 0u { workgroupBarrier(); } else { return; } }
        if lane > 0u { return; }
    """)
    assert launched(shader)[:2].tolist() == [1, 0]
