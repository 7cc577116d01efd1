"""Bounded caches of what is slow to make: compiled pipelines, and bind groups."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

import wgpu

from hesper_typed.runtime.errors import CompileError
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.log import logger
from hesper_typed.runtime.webgpu.allocator import Allocation
from hesper_typed.runtime.webgpu.device import Connection, cause_of, is_loss
from hesper_typed.runtime.webgpu.ffi import Dispatch, new_bind_group

MOST_PIPELINES: Final = 1024
MOST_BIND_GROUPS: Final = 16_384
MOST_BOUND_PROGRAMS: Final = 64

UNIFORM: Final = "uniform"
READ_ONLY: Final = "read-only-storage"
WRITABLE: Final = "storage"


class Slot(NamedTuple):
    """A binding of a kernel. `kind` is `UNIFORM`, `READ_ONLY` or `WRITABLE`."""

    number: int
    kind: str


class Arrangement:
    """A bind group but for its buffers. Equal ones are shared, and so compare by identity."""

    __slots__ = ("ranges", "slots")

    def __init__(self, slots: tuple[Slot, ...], ranges: tuple[tuple[int, int], ...]) -> None:
        self.slots = slots
        self.ranges = ranges
        """The offset and size of each binding."""


class Step(NamedTuple):
    """A dispatch but for its buffers, which `pick` takes from those of the whole program."""

    pipeline: wgpu.GPUComputePipeline
    arrangement: Arrangement
    pick: Callable[[Sequence[Allocation]], tuple[Allocation, ...]]
    workgroups: tuple[int, int, int]


class Steps:
    """All those of one program, hashed by identity."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)


class Pipelines:
    def __init__(self, connection: Connection) -> None:
        self._device = connection.device
        self._stats = connection.stats
        self.pipeline = functools.lru_cache(MOST_PIPELINES)(self._create_pipeline)
        self.arrangement = functools.lru_cache(MOST_BIND_GROUPS)(Arrangement)
        self.bind_group = functools.lru_cache(MOST_BIND_GROUPS)(self._create_bind_group)
        self._layout = functools.lru_cache(MOST_PIPELINES)(self._create_layout)
        self.bind_again = functools.lru_cache(MOST_BOUND_PROGRAMS)(self.bind)

    def bind(self, program: Steps, *allocations: Allocation) -> list[Dispatch]:
        return [
            (pipeline, self.bind_group(arrangement, *pick(allocations)), workgroups)
            for pipeline, arrangement, pick, workgroups in program.steps
        ]

    def forget_buffers(self) -> None:
        self.bind_group.cache_clear()
        self.bind_again.cache_clear()

    def module(self, name: str, wgsl: str) -> wgpu.GPUShaderModule:
        if "\0" in wgsl:  # wgpu would take it for the end.
            raise CompileError(f"cannot compile {name}: WGSL may not hold a null character", wgsl)
        try:
            return self._device.create_shader_module(label="wgsl", code=wgsl)
        except wgpu.GPUError as error:
            raise _compile_error(name, wgsl, error) from None

    def try_binding(self, buffer: wgpu.GPUBuffer) -> None:
        """Has wgpu raise if the buffer was destroyed, which there is no other way to ask."""
        slot = Slot(0, READ_ONLY if buffer.usage & wgpu.BufferUsage.STORAGE else UNIFORM)
        self._create_bind_group(Arrangement((slot,), ((0, 4),)), Allocation(buffer))

    def _create_pipeline(
        self, name: str, wgsl: str, slots: tuple[Slot, ...], entry_point: str
    ) -> wgpu.GPUComputePipeline:
        interrupts.deliver()
        started = time.perf_counter()
        stage = {"module": self.module(name, wgsl), "entry_point": entry_point}
        try:
            layout = self._device.create_pipeline_layout(bind_group_layouts=[self._layout(slots)])
            pipeline = self._device.create_compute_pipeline(layout=layout, compute=stage)
        except wgpu.GPUError as error:
            raise _compile_error(name, wgsl, error) from None
        self._stats.compiles += 1
        logger.info("compiled %s in %.1f ms", name, (time.perf_counter() - started) * 1e3)
        return pipeline

    def _create_layout(self, slots: tuple[Slot, ...]) -> wgpu.GPUBindGroupLayout:
        # Not wgpu's automatic layout, which leaves out the bindings that the source does not use.
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for number, kind in slots
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def _create_bind_group(
        self, arrangement: Arrangement, *allocations: Allocation
    ) -> wgpu.GPUBindGroup:
        parts = zip(arrangement.slots, allocations, arrangement.ranges, strict=True)
        bindings = ((slot.number, allocation.buffer, *span) for slot, allocation, span in parts)
        return new_bind_group(self._layout(arrangement.slots), bindings)


def _compile_error(name: str, wgsl: str, error: Exception) -> Exception:
    if is_loss(error):
        return error
    # The compiler's report quotes the source, and then repeats its causes after two blank lines.
    report = cause_of(error).partition("\n\n\n")[0].removeprefix("Shader 'wgsl' ")
    # It marks the function and then the expression within it, so the last mark is the nearest.
    marked = re.findall(r"^ *(\d+) │.*\n[ │╭]*[-^]", report, re.MULTILINE)
    lines = marked or re.findall(r"wgsl:(\d+):\d+", report)
    return CompileError(f"cannot compile {name}: {report}", wgsl, int(lines[-1]) if lines else None)
