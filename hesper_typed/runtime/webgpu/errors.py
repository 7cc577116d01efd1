"""Reads wgpu's exceptions, which tell their kinds apart only in their messages."""

import re

import wgpu

from hesper_typed.runtime.errors import CompileError, DeviceError


class MappingFailed(DeviceError):
    """A buffer of ours could not be mapped, which only happens on a device that is lost."""


def is_loss(error: wgpu.GPUError) -> bool:
    return "device is lost" in str(error)


def is_out_of_memory(error: wgpu.GPUError) -> bool:
    return "Not enough memory" in str(error)  # wgpu reports it as a validation error.


def cause_of(error: wgpu.GPUError) -> str:
    """wgpu's message, without the heading that names the C function."""
    heading, found, rest = str(error).partition("  In wgpu")
    return (rest.partition("\n")[2] if found else heading).strip()


def compile_error(name: str, wgsl: str, error: Exception) -> Exception:
    if is_loss(error):
        return error
    # The compiler's report quotes the source, and then repeats its causes after two blank lines.
    report = cause_of(error).partition("\n\n\n")[0].removeprefix("Shader 'wgsl' ")
    # It marks the function and then the expression within it, so the last mark is the nearest.
    marked = re.findall(r"^ *(\d+) │.*\n[ │╭]*[-^]", report, re.MULTILINE)
    lines = marked or re.findall(r"wgsl:(\d+):\d+", report)
    return CompileError(f"cannot compile {name}: {report}", wgsl, int(lines[-1]) if lines else None)
