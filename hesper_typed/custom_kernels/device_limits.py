"""Whether the device can run a launch of a user's shader."""

import functools
import math

from hesper_typed import runtime
from hesper_typed.runtime import CompileError, DeviceError, backend
from hesper_typed.runtime.accelerator.limits import check_limit
from hesper_typed.shader.program import Program

_compile_once = functools.lru_cache(maxsize=1024)(runtime.compile_check)


def check_syntax(program: Program, *, ask_device: bool) -> None:
    """Raises `CompileError` for WGSL that does not parse, in the compiler's words if it can."""
    if (failure := program.parse_failure) is None:
        return
    if ask_device and not failure.is_too_deep:
        runtime.compile_check(program.name, program.wgsl)
    message = f"cannot compile {program.name}: line {failure.line}: {failure.cause}"
    raise CompileError(message, program.wgsl, failure.line)


def check_device(program: Program, grid: tuple[int, int, int]) -> None:
    """Raises `DeviceError` now, and not when the result is read, far from the call."""
    backend.accelerator(f"the kernel {program.name}")
    target = runtime.target()
    for feature, is_there in (("shader-f16", target.has_f16), ("subgroup", target.has_subgroups)):
        if feature in program.features and not is_there:
            raise DeviceError(f"{program.name} needs the feature {feature}, which the device lacks")
    invocations = math.prod(program.workgroup or ())
    buffers = len(program.buffers) + (runtime.loop_failure(program.name, program.wgsl) is not None)
    for what, needed, limit in (
        ("workgroups along one axis", max(grid), target.max_workgroups),
        ("storage buffers", buffers, target.max_storage_buffers),
        ("bytes of workgroup memory", program.workgroup_bytes, target.max_workgroup_bytes),
        ("invocations in a workgroup", invocations, target.max_workgroup_invocations),
    ):
        check_limit(program.name, what, needed, limit)
    try:
        _compile_once(program.name, program.wgsl)
    except CompileError as error:
        if (origin := program.origins.get(error.line or 0)) is None:
            raise
        raise CompileError(f"{error}\nmade by {origin}", error.wgsl, error.line) from None
