"""Every use of wgpu-py's private API, for what its public one does slowly or not at all."""

import copy
import re
from collections.abc import Iterable, Sequence
from queue import SimpleQueue
from typing import Any, Final, TypeAlias

import wgpu
from wgpu.backends.wgpu_native import (
    GPUBindGroup,
    GPUCommandBuffer,
    GPUCommandEncoder,
    GPUShaderModule,
    ffi,
    lib,
)
from wgpu.backends.wgpu_native._api import libf

from hesper_typed.runtime.webgpu.errors import MappingFailed

BoundDispatch: TypeAlias = tuple[object, object, int, int, int, tuple[object, ...]]
"""The handles of a pipeline and a bind group, the workgroups, and the handles' owners."""

BOUNDS_CHECKS: Final = 1
"""`WGPUShaderRuntimeChecks_BoundsChecks` in `wgpu.h`."""


def parse_type(declaration: str) -> Any:
    """cffi's parse of a C type, given only the declarations that the type names.

    cffi would declare all 450 of wgpu's types again for each one that it meets, which adds up to a
    second in every process.
    """
    parser, words = copy.copy(ffi._parser), set(re.findall(r"\w+", declaration))
    parser._declarations = {
        key: value for key, value in parser._declarations.items() if key.split()[-1] in words
    }
    return type(parser).parse_type(parser, declaration)


if isinstance(getattr(getattr(ffi, "_parser", None), "_declarations", None), dict):
    ffi._parser.parse_type = parse_type

# The callback runs on whichever thread polls the device, which other code may be doing too.
_map_statuses: Final[SimpleQueue[int]] = SimpleQueue()
_ON_MAPPED: Final = {
    "mode": lib.WGPUCallbackMode_AllowProcessEvents,
    "callback": ffi.callback("WGPUBufferMapCallback", lambda status, *_: _map_statuses.put(status)),
}


def module_with_unbounded_loops(
    device: wgpu.GPUDevice, label: str, wgsl: str
) -> wgpu.GPUShaderModule:
    """A shader that keeps its bounds checks, but lacks the counter that wgpu adds to each loop."""
    texts = [ffi.new("char[]", text.encode()) for text in (label, wgsl)]
    label_view, code = ({"data": text, "length": len(text) - 1} for text in texts)
    chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
    source = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": code})
    descriptor = ffi.new(
        "WGPUShaderModuleDescriptor *",
        {"nextInChain": ffi.cast("WGPUChainedStruct *", source), "label": label_view},
    )
    handle = libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, BOUNDS_CHECKS)
    return GPUShaderModule(label, handle, device)


def new_encoder(device: wgpu.GPUDevice) -> wgpu.GPUCommandEncoder:
    """Like `finish`, this leaves out the descriptor, which takes longer to build than the call."""
    handle = libf.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
    return GPUCommandEncoder("", handle, device)


def finish(encoder: wgpu.GPUCommandEncoder) -> wgpu.GPUCommandBuffer:
    handle = libf.wgpuCommandEncoderFinish(encoder._internal, ffi.NULL)
    return GPUCommandBuffer("", handle, encoder._device)


def new_bind_group(
    layout: wgpu.GPUBindGroupLayout, bindings: Iterable[tuple[int, wgpu.GPUBuffer, int, int]]
) -> wgpu.GPUBindGroup:
    """From each binding's number, buffer, offset and size, without wgpu-py's checks of them."""
    fields = [
        {"binding": number, "buffer": buffer._internal, "offset": offset, "size": size}
        for number, buffer, offset, size in bindings
    ]
    entries = ffi.new("WGPUBindGroupEntry[]", fields)
    descriptor = ffi.new(
        "WGPUBindGroupDescriptor *",
        {"layout": layout._internal, "entryCount": len(fields), "entries": entries},
    )
    device = layout._device
    return GPUBindGroup("", libf.wgpuDeviceCreateBindGroup(device._internal, descriptor), device)


def bound(
    pipeline: wgpu.GPUComputePipeline, group: wgpu.GPUBindGroup, workgroups: tuple[int, int, int]
) -> BoundDispatch:
    """Unwraps the handles once, which saves every replay two cache misses for each."""
    return pipeline._internal, group._internal, *workgroups, (pipeline, group)


def in_one_pass(encoder: wgpu.GPUCommandEncoder, dispatches: Iterable[BoundDispatch]) -> None:
    """Adds a compute pass, without a Python object for it."""
    handle = libf.wgpuCommandEncoderBeginComputePass(encoder._internal, ffi.NULL)
    try:
        _fill_pass(handle, dispatches)
    finally:
        lib.wgpuComputePassEncoderRelease(handle)


def copy_buffer(
    encoder: wgpu.GPUCommandEncoder,
    source: wgpu.GPUBuffer,
    destination: wgpu.GPUBuffer,
    offset: int,
    nbytes: int,
) -> None:
    """The start of `source`, to `offset`. As in a pass, errors surface when the encoder ends."""
    lib.wgpuCommandEncoderCopyBufferToBuffer(
        encoder._internal, source._internal, 0, destination._internal, offset, nbytes
    )


def clear_buffer(encoder: wgpu.GPUCommandEncoder, buffer: wgpu.GPUBuffer, nbytes: int) -> None:
    lib.wgpuCommandEncoderClearBuffer(encoder._internal, buffer._internal, 0, nbytes)


def record(compute_pass: wgpu.GPUComputePassEncoder, dispatches: Iterable[BoundDispatch]) -> None:
    """Fills and ends a pass that the caller began."""
    _fill_pass(compute_pass._internal, dispatches)


def _fill_pass(handle: object, dispatches: Iterable[BoundDispatch]) -> None:
    """Unchecked calls take a third of the time. Their errors surface when the encoder ends."""
    no_offsets = ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    for pipeline, bind_group, x, y, z, _ in dispatches:
        if pipeline is not current:
            set_pipeline(handle, pipeline)
            current = pipeline
        set_bind_group(handle, 0, bind_group, 0, no_offsets)
        dispatch(handle, x, y, z)
    libf.wgpuComputePassEncoderEnd(handle)


def submit(queue: wgpu.GPUQueue, commands: Sequence[wgpu.GPUCommandBuffer]) -> int:
    """Returns the submission's index, for `wait_for`."""
    handles = [each._internal for each in commands]
    return int(libf.wgpuQueueSubmitForIndex(queue._internal, len(handles), handles))


def wait_for(device: wgpu.GPUDevice, submission: int | None = None) -> None:
    """Waits for one submission and those before it, or else for all.

    The public way to wait goes through another thread, which took 0.5 ms more on lavapipe.
    """
    if submission is None:
        device._poll_wait()
    else:
        libf.wgpuDevicePoll(device._internal, True, ffi.new("WGPUSubmissionIndex *", submission))


def map_for_reading(buffer: wgpu.GPUBuffer, nbytes: int, submission: int | None) -> memoryview:
    """The start of a buffer that nothing after `submission` uses, until `unmap`. One at a time.

    wgpu-py would submit once more, build a callback and a promise, and wake a thread to poll.
    """
    while not _map_statuses.empty():  # Left by a mapping that failed.
        _map_statuses.get()
    libf.wgpuBufferMapAsync(buffer._internal, wgpu.MapMode.READ, 0, nbytes, _ON_MAPPED)
    try:
        wait_for(buffer._device, submission)
        status = _map_statuses.get()
    except BaseException:
        unmap(buffer)  # A submit that uses a mapped buffer would abort.
        raise
    if status != lib.WGPUMapAsyncStatus_Success:
        raise MappingFailed
    start = libf.wgpuBufferGetConstMappedRange(buffer._internal, 0, nbytes)
    return memoryview(ffi.buffer(start, nbytes))


def unmap(buffer: wgpu.GPUBuffer) -> None:
    libf.wgpuBufferUnmap(buffer._internal)


def seconds_per_tick(queue: wgpu.GPUQueue) -> float:
    """Unlike a browser's, native timestamps are not in nanoseconds."""
    return float(lib.wgpuQueueGetTimestampPeriod(queue._internal)) * 1e-9


def device_of(buffer: wgpu.GPUBuffer) -> wgpu.GPUDevice:
    return buffer._device
