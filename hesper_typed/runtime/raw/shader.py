"""A user's WGSL on raw buffers, patched where wgpu or a driver departs from the specification."""

from collections.abc import Sequence
from typing import Final

from hesper_typed import runtime
from hesper_typed.runtime.accelerator.limits import check_limit
from hesper_typed.runtime.accelerator.protocol import READ_ONLY, UNIFORM, WRITABLE, Slot
from hesper_typed.runtime.errors import CompileError, DeviceError
from hesper_typed.runtime.raw.buffer import Buffer
from hesper_typed.runtime.raw.pipeline import RawPipeline
from hesper_typed.shader.from_wgsl import conformance_edits, source_text
from hesper_typed.shader.program import as_extent
from hesper_typed.shapes.dtypes import DType
from hesper_typed.wgsl.analysis import loop_guard
from hesper_typed.wgsl.analysis.edits import apply_edits
from hesper_typed.wgsl.analysis.reflection import Reflection, reflect
from hesper_typed.wgsl.parser import NestingError, WgslSyntaxError

_BINDING_KINDS: Final = {
    ("uniform", "read"): UNIFORM,
    ("storage", "read"): READ_ONLY,
    ("storage", "read_write"): WRITABLE,
}


class Shader:
    """Compiled WGSL, whose buffers are in `@group(0)` and are bound by their names.

    Args:
        wgsl: The source of a module.
        entry_point: The name of its `@compute` function to run.

    Raises:
        CompileError: The source is invalid, or has no such function.

    Example:
        >>> fill = gpu.Shader('''
        ... @group(0) @binding(0) var<storage, read_write> out: array<u32>;
        ... @compute @workgroup_size(1)
        ... fn main(@builtin(workgroup_id) id: vec3u) { out[id.x] = 10 * id.x; }
        ... ''')
        >>> fill.dispatch(3, out=(buffer := gpu.Buffer(12)))
        >>> buffer.read(ht.uint32).tolist()
        [0, 10, 20]
    """

    def __init__(self, wgsl: str, entry_point: str = "main") -> None:
        self._wgsl = wgsl = source_text(wgsl)
        self._name = name = f"the shader `{entry_point}`"
        module, most = _checked(name, wgsl), runtime.target().max_workgroup_bytes
        check_limit(name, "bytes of workgroup memory", module.workgroup_bytes, most)
        if (entry := module.entry_points.get(entry_point)) is None:
            found = ", ".join(module.entry_points) or "none"
            raise CompileError(
                f"no `@compute` function is named {entry_point}; it has {found}", wgsl
            )
        self._bindings = slots = _slots(name, module)
        wgsl = apply_edits(wgsl, conformance_edits(module, entry, name))
        self._failure = runtime.loop_failure(name, self._wgsl)
        if self._failure:
            number = max((slot.number for slot in slots.values()), default=0) + 1
            wgsl = loop_guard.with_loop_guard(wgsl, entry_point, number)
            slots = slots | {loop_guard.REPORT: Slot(number, WRITABLE)}
        self._pipeline = RawPipeline(name, wgsl, entry_point, slots)

    @property
    def wgsl(self) -> str:
        """The source, as it was given."""
        return self._wgsl

    def dispatch(self, workgroups: int | Sequence[int], /, **buffers: Buffer) -> None:
        """Starts that many workgroups, along one to three axes, and does not wait for them.

        On a driver that cuts long loops short, a shader with a loop is waited for, and raises
        `DeviceError` if that happened.

        Args:
            workgroups: `x`, `(x, y)` or `(x, y, z)`.
            **buffers: A buffer for each name that the source declares.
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


def _checked(name: str, wgsl: str) -> Reflection:
    """Raises `CompileError` for invalid WGSL, in the compiler's words if it can."""
    try:
        module = reflect(wgsl)
    except WgslSyntaxError as error:
        if not isinstance(error, NestingError):
            runtime.compile_check(name, wgsl)
        raise CompileError(f"cannot compile {name}: {error}", wgsl, error.line) from None
    runtime.compile_check(name, wgsl)
    return module


def _slots(name: str, module: Reflection) -> dict[str, Slot]:
    slots = {}
    for binding in module.bindings:
        kind = _BINDING_KINDS.get((binding.space, binding.access))
        number = binding.number("binding")
        if kind is None or number is None or binding.number("group") != 0:
            line = module.unit.line(binding.declaration)
            raise CompileError(
                f"cannot bind `{binding.name}` on line {line} of {name}: it must be a storage or "
                "uniform buffer, with `@group(0)` and a number in `@binding`",
                module.unit.source,
                line,
            )
        slots[binding.name] = Slot(number, kind)
    return slots
