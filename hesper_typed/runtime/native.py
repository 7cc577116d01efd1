"""The few things that wgpu-py's public API does slowly or not at all. Check them on an upgrade."""

from collections.abc import Iterable
from typing import TypeAlias

import wgpu
from wgpu.backends.wgpu_native import ffi, lib

Dispatch: TypeAlias = tuple[wgpu.GPUComputePipeline, wgpu.GPUBindGroup, tuple[int, int, int]]


def record(compute_pass: wgpu.GPUComputePassEncoder, dispatches: Iterable[Dispatch]) -> None:
    """Fills and ends a pass, in a third of the time. Its errors surface when the encoder ends."""
    handle, no_offsets = compute_pass._internal, ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bind_group, (x, y, z) in dispatches:
        set_pipeline(handle, pipeline._internal)
        set_bind_group(handle, 0, bind_group._internal, 0, no_offsets)
        dispatch(handle, x, y, z)
    compute_pass.end()


def wait_for(device: wgpu.GPUDevice) -> None:
    """The public way to wait goes through another thread, which took 0.5 ms more on lavapipe."""
    device._poll_wait()


def start_reading(buffer: wgpu.GPUBuffer, nbytes: int) -> "wgpu.GPUPromise[None]":
    """Maps a buffer whose commands are submitted. Plain "READ" would make a submit of its own."""
    if device_of(buffer)._poller is None:  # After `destroy`, wgpu-py would trip over this.
        raise wgpu.GPUError("Parent device is lost")
    return buffer.map_async("READ_NOSYNC", 0, nbytes)


def seconds_per_tick(queue: wgpu.GPUQueue) -> float:
    """Unlike a browser's, native timestamps are not in nanoseconds."""
    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal)) * 1e-9


def device_of(buffer: wgpu.GPUBuffer) -> wgpu.GPUDevice:
    return buffer._device
