"""Detects a driver that silently ends long loops, as llvmpipe does in Mesa 22."""

import functools
from typing import Final

from hesper_typed.runtime.accelerator.executor import AcceleratorExecutor
from hesper_typed.runtime.accelerator.memory import Memory
from hesper_typed.runtime.accelerator.protocol import WRITABLE, Dispatch, Slot, Source
from hesper_typed.wgsl.analysis.screening import has_loops

_PASSES_TO_TRY: Final = 70_000
_COUNTING: Final = f"""
@group(0) @binding(0) var<storage, read_write> count: array<u32>;
@compute @workgroup_size(1)
fn main() {{
    while count[0] < {_PASSES_TO_TRY}u * arrayLength(&count) {{ count[0]++; }}
}}
"""


def failure_of(executor: AcceleratorExecutor, name: str, wgsl: str) -> str | None:
    """What to raise if the loops of a user's shader are cut short. None if they cannot be."""
    if not executor.target().may_cut_loops or not has_loops(wgsl):
        return None
    if (limit := _measured_limit(executor.memory)) is None:
        return None
    driver = executor.device.driver
    return (
        f"{name} ran into the loop limit of this driver ({driver}), which ends an "
        f"invocation's loops after {limit:,} passes in all; spread the work over more "
        "invocations or launches, or use Mesa 26"
    )


@functools.cache
def _measured_limit(memory: Memory) -> int | None:
    """Measured, so that no list of Mesa's versions has to be right."""
    device = memory.device
    with memory:
        count = memory.upload(memoryview(bytes(4)), 0)
        source = Source("the test of long loops", _COUNTING, (Slot(0, WRITABLE),))
        (kernel,) = device.compile([source])
        sequence = device.prepare([Dispatch(kernel, (0,), ((0, 4),), (1, 1, 1))])
        device.dispatch(sequence, [count.allocation.buffer])
        passes = int.from_bytes(memory.download(count, 4), "little")
    return passes if passes < _PASSES_TO_TRY else None
