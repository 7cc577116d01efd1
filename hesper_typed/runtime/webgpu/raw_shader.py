"""A user's WGSL on plain buffers, with the promises that wgpu and some drivers do not keep."""

from collections.abc import Sequence

from hesper_typed import runtime
from hesper_typed.runtime.errors import CompileError, DeviceError
from hesper_typed.runtime.webgpu import loop_limit
from hesper_typed.runtime.webgpu.declarations import declared_bindings
from hesper_typed.runtime.webgpu.executable import check_limit
from hesper_typed.runtime.webgpu.raw_buffer import Buffer
from hesper_typed.runtime.webgpu.raw_pipeline import PlainPipeline
from hesper_typed.shader.from_wgsl import as_promised, text_of
from hesper_typed.shader.program import as_extent
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.analysis import loop_guard
from hesper_typed.wgsl.analysis.reflection import Declarations


class Shader:
    """Compiled WGSL, whose buffers are in `@group(0)` and are bound by their names."""

    def __init__(self, wgsl: str, entry_point: str = "main") -> None:
        self._wgsl = wgsl = text_of(wgsl)
        self._name = name = f"the shader `{entry_point}`"
        runtime.compile_check(name, wgsl)
        declarations, most = Declarations(wgsl), runtime.target().max_workgroup_bytes
        check_limit(name, "bytes of workgroup memory", declarations.workgroup_bytes, most)
        if entry_point not in declarations.entry_points:
            found = ", ".join(declarations.entry_points) or "none"
            raise CompileError(
                f"no `@compute` function is named {entry_point}; it has {found}", wgsl
            )
        self._bindings = declared_bindings(name, wgsl)
        wgsl = as_promised(wgsl, entry_point, name)
        self._failure = loop_limit.failure_of(name, self._wgsl)
        if self._failure:
            last = max((slot.number for slot in self._bindings.values()), default=0)
            wgsl = loop_guard.watched(wgsl, entry_point, last + 1)
        self._pipeline = PlainPipeline(name, wgsl, entry_point)

    @property
    def wgsl(self) -> str:
        """The source, as it was given."""
        return self._wgsl

    def dispatch(self, workgroups: int | Sequence[int], /, **buffers: Buffer) -> None:
        """Starts that many workgroups, along one to three axes, and does not wait for them.

        On a driver that cuts long loops short, a shader with a loop is waited for, and raises
        `DeviceError` if that happened.
        """
        counts = as_extent(workgroups, "workgroups", 0)
        if buffers.keys() != self._bindings.keys():
            wanted, given = (", ".join(names) or "none" for names in (self._bindings, buffers))
            raise TypeError(f"{self._name} takes the buffers {wanted}, but was given {given}")
        if self._failure is None:
            self._pipeline.dispatch(counts, buffers)
            return
        report = Buffer(loop_guard.REPORT_BYTES)
        self._pipeline.dispatch(counts, buffers | {loop_guard.REPORT: report})
        if report.read(DType.uint32)[0]:
            raise DeviceError(self._failure)
