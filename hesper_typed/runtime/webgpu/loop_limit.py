"""Whether the driver silently ends long loops, as llvmpipe does in Mesa 22."""

import functools
from typing import Final

from hesper_typed import runtime
from hesper_typed.runtime.executor import Device
from hesper_typed.runtime.webgpu.pipelines import WRITABLE, Slot
from hesper_typed.runtime.webgpu.raw_buffer import Buffer
from hesper_typed.runtime.webgpu.raw_pipeline import PlainPipeline
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.analysis.screening import has_loops

_PASSES_TO_TRY: Final = 70_000
_COUNTING: Final = f"""
@group(0) @binding(0) var<storage, read_write> count: array<u32>;
@compute @workgroup_size(1)
fn main() {{
    while count[0] < {_PASSES_TO_TRY}u * arrayLength(&count) {{ count[0]++; }}
}}
"""


def failure_of(name: str, wgsl: str) -> str | None:
    """What to raise if the loops of a user's shader are cut short. None if they cannot be."""
    device = runtime.device()
    if device.backend != "wgpu" or not runtime.target().may_cut_loops or not has_loops(wgsl):
        return None
    if (limit := _measured_limit(device)) is None:
        return None
    return (
        f"{name} ran into the loop limit of this driver ({device.driver}), which ends an "
        f"invocation's loops after {limit:,} passes in all; spread the work over more "
        "invocations or launches, or use Mesa 26"
    )


@functools.cache
def _measured_limit(device: Device) -> int | None:
    """Measured, so that no list of Mesa's versions has to be right."""
    count = Buffer(4)
    bindings = {"count": Slot(0, WRITABLE)}
    pipeline = PlainPipeline("the test of long loops", _COUNTING, "main", bindings)
    pipeline.dispatch((1, 1, 1), {"count": count})
    passes = int(count.read(DType.uint32)[0])
    return passes if passes < _PASSES_TO_TRY else None
