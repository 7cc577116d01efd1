"""Compiles WGSL to pipelines, a batch at a time on several threads, and caches them."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Final

import wgpu

from hesper_typed.runtime.accelerator.progress import Progress
from hesper_typed.runtime.accelerator.protocol import Slot, Source
from hesper_typed.runtime.errors import CompileError
from hesper_typed.runtime.executor import Stats
from hesper_typed.runtime.interrupts import interrupts
from hesper_typed.runtime.log import logger
from hesper_typed.runtime.webgpu import ffi
from hesper_typed.runtime.webgpu.errors import compile_error
from hesper_typed.runtime.webgpu.pipelines import MOST_PIPELINES, Kernel

_MOST_THREADS: Final = 8
"""Bounds the memory that the driver's compiler takes at once."""


class Compiler:
    def __init__(
        self,
        device: wgpu.GPUDevice,
        layout: Callable[[tuple[Slot, ...]], wgpu.GPUBindGroupLayout],
        stats: Stats,
        threads: int,
    ) -> None:
        self._device = device
        self._layout = layout
        self._stats = stats
        self._threads = min(threads, _MOST_THREADS)
        self._cache: OrderedDict[Hashable, Kernel] = OrderedDict()
        """By a source without its name, the least recently used first."""

    def kernels(self, sources: Sequence[Source]) -> list[Kernel]:
        cache, keys = self._cache, [source[1:] for source in sources]
        missing: dict[Hashable, Source] = {}
        for key, source in zip(keys, sources, strict=True):
            if key in cache:
                cache.move_to_end(key)
            else:
                missing.setdefault(key, source)
        if missing:
            self._compile_all(list(missing.values()))
        kernels = [cache[key] for key in keys]
        while len(cache) > MOST_PIPELINES:
            cache.popitem(last=False)
        return kernels

    def module(self, name: str, wgsl: str, *, is_trusted: bool = False) -> wgpu.GPUShaderModule:
        if "\0" in wgsl:  # wgpu would take it for the end.
            raise CompileError(f"cannot compile {name}: WGSL may not hold a null character", wgsl)
        try:
            if is_trusted:
                return ffi.module_with_unbounded_loops(self._device, "wgsl", wgsl)
            return self._device.create_shader_module(label="wgsl", code=wgsl)
        except wgpu.GPUError as error:
            raise compile_error(name, wgsl, error) from None

    def _compile_all(self, sources: Sequence[Source]) -> None:
        """Ctrl-C or an error cancels the compiles that have not begun, and waits for the rest."""
        threads = min(self._threads, len(sources))
        pool = ThreadPoolExecutor(threads, "hesper-compile") if threads > 1 else None
        with Progress("compiling kernels") as progress:
            try:
                results = [_started(pool, partial(self._compile, source)) for source in sources]
                for count, (source, result) in enumerate(zip(sources, results, strict=True), 1):
                    progress.text = f"compiling kernel {count} of {len(sources)}"
                    interrupts.deliver()
                    self._cache[source[1:]], seconds = result()
                    self._stats.compiles += 1
                    logger.info("compiled %s in %.1f ms", source.name, seconds * 1e3)
            finally:
                if pool:
                    pool.shutdown(cancel_futures=True)

    def _compile(self, source: Source) -> tuple[Kernel, float]:
        started, device = time.perf_counter(), self._device
        module = self.module(source.name, source.wgsl, is_trusted=source.is_trusted)
        stage = {"module": module, "entry_point": source.entry_point}
        try:
            layout = device.create_pipeline_layout(bind_group_layouts=[self._layout(source.slots)])
            pipeline = device.create_compute_pipeline(layout=layout, compute=stage)
        except wgpu.GPUError as error:
            raise compile_error(source.name, source.wgsl, error) from None
        return Kernel(pipeline, source.slots), time.perf_counter() - started


def _started(
    pool: ThreadPoolExecutor | None, work: Callable[[], tuple[Kernel, float]]
) -> Callable[[], tuple[Kernel, float]]:
    """A function that gives the work's result, and does the work itself if no thread can."""
    try:
        return pool.submit(work).result if pool else work
    except RuntimeError:  # Python is shutting down, as in an `atexit` handler.
        return work
