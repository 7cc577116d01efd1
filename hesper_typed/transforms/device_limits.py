"""Whether the device can run a launch of a user's shader."""

import functools
import math
from typing import Final

from hesper_typed import runtime
from hesper_typed.runtime import CompileError, DeviceError, backend
from hesper_typed.shader.program import Program

_MOST_PASSES_ON_MESA_22: Final = 65_535

_compile_once = functools.lru_cache(maxsize=1024)(runtime.compile_check)


def check_device(program: Program, grid: tuple[int, int, int], uniforms: list[bytes]) -> None:
    """Raises `DeviceError` now, and not when the result is read, far from the call."""
    backend.wgpu_executor(f"the kernel {program.name}")
    target = runtime.target()
    for feature, is_there in (("shader-f16", target.has_f16), ("subgroup", target.has_subgroups)):
        if feature in program.features and not is_there:
            raise DeviceError(f"{program.name} needs the feature {feature}, which the device lacks")
    invocations = math.prod(program.workgroup or ())
    buffers = sum(parameter.role != "number" for parameter in program.parameters)
    for what, needed, limit in (
        ("workgroups along one axis", max(grid), target.max_workgroups),
        ("storage buffers", buffers, target.max_storage_buffers),
        ("bytes of workgroup memory", program.workgroup_bytes, target.max_workgroup_bytes),
        ("invocations in a workgroup", invocations, target.max_workgroup_invocations),
    ):
        if needed > limit:
            raise DeviceError(
                f"{program.name} needs {needed:,} {what}; the device's limit is {limit:,}"
            )
    _check_loops(program, uniforms)
    try:
        _compile_once(program.name, program.wgsl)
    except CompileError as error:
        if (origin := program.origins.get(error.line or 0)) is None:
            raise
        raise CompileError(f"{error}\nmade by {origin}", error.wgsl, error.line) from None


def _check_loops(program: Program, uniforms: list[bytes]) -> None:
    device = runtime.device()
    if program.loops and device.name.startswith("llvmpipe") and "Mesa 22." in device.driver:
        passes = program.loops.passes([int.from_bytes(word, "little") for word in uniforms])
        if passes > _MOST_PASSES_ON_MESA_22:
            raise DeviceError(
                f"{program.name} loops {passes:,} times in one invocation, and this driver "
                f"(Mesa 22) silently stops after {_MOST_PASSES_ON_MESA_22:,}; "
                "spread the work over more invocations"
            )
