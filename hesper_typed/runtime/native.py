"""The few things that wgpu-py's public API does slowly or not at all. Check them on an upgrade."""

from collections.abc import Iterable
from typing import TypeAlias

import wgpu
from wgpu.backends.wgpu_native import GPUCommandBuffer, GPUCommandEncoder, ffi, lib
from wgpu.backends.wgpu_native._api import libf

Dispatch: TypeAlias = tuple[wgpu.GPUComputePipeline, wgpu.GPUBindGroup, tuple[int, int, int]]


def new_encoder(device: wgpu.GPUDevice) -> wgpu.GPUCommandEncoder:
    """Like `finish`, this leaves out the descriptor, which takes longer to build than the call."""
    handle = libf.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
    return GPUCommandEncoder("", handle, device)


def finish(encoder: wgpu.GPUCommandEncoder) -> wgpu.GPUCommandBuffer:
    handle = libf.wgpuCommandEncoderFinish(encoder._internal, ffi.NULL)
    return GPUCommandBuffer("", handle, encoder._device)


def in_one_pass(encoder: wgpu.GPUCommandEncoder, dispatches: Iterable[Dispatch]) -> None:
    """Adds a compute pass, without a Python object for it."""
    handle = libf.wgpuCommandEncoderBeginComputePass(encoder._internal, ffi.NULL)
    try:
        _fill_pass(handle, dispatches)
    finally:
        lib.wgpuComputePassEncoderRelease(handle)


def record(compute_pass: wgpu.GPUComputePassEncoder, dispatches: Iterable[Dispatch]) -> None:
    """Fills and ends a pass that the caller began."""
    _fill_pass(compute_pass._internal, dispatches)


def _fill_pass(handle: object, dispatches: Iterable[Dispatch]) -> None:
    """Unchecked calls take a third of the time. Their errors surface when the encoder ends."""
    no_offsets = ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    for pipeline, bind_group, (x, y, z) in dispatches:
        if pipeline is not current:
            set_pipeline(handle, pipeline._internal)
            current = pipeline
        set_bind_group(handle, 0, bind_group._internal, 0, no_offsets)
        dispatch(handle, x, y, z)
    libf.wgpuComputePassEncoderEnd(handle)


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
