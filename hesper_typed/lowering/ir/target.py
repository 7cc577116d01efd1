"""The compilation target: a device's features and limits, and its driver's peculiarities."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final


@dataclass(frozen=True, kw_only=True)
class Target:
    """What lowering and the runtime know of a device. The defaults are WebGPU's least GPU."""

    # Optional features.
    has_f16: bool = False
    has_int64: bool = False
    has_subgroups: bool = False

    # Limits.
    max_binding_bytes: int = 128 << 20
    max_buffer_bytes: int = 256 << 20
    max_storage_buffers: int = 8
    max_workgroup_bytes: int = 16 << 10
    max_workgroup_invocations: int = 256
    max_workgroups: int = 65_535
    binding_alignment: int = 256

    # The kind of device. `preset` sets these together.
    is_cpu: bool = False
    """A software rasteriser. It selects the tile shapes and size classes measured on lavapipe."""
    has_watchdog: bool = True
    """The driver resets a GPU that one submit keeps busy, so long work takes several submits."""
    has_slow_barriers: bool = False
    """lavapipe runs a workgroup on one thread, so sharing a row or a scan only adds barriers."""
    has_slow_division: bool = False
    """lavapipe divides one lane at a time, so indices are multiplied by reciprocals instead."""
    has_slow_loads: bool = False
    """lavapipe spends a gather on each component, whatever its width, so pairs load as `u64`."""
    has_slow_column_reads: bool = False
    """A processor prefetches only a few rows at once, so column sums go by short chunks."""
    has_4k_aliasing: bool = False
    """Rows a multiple of 4 KiB apart share a CPU's cache sets, and suit the general GEMV."""
    prefers_bounded_loops: bool = False
    """Mesa 22's lavapipe takes 1.2 times as long over a GEMM whose loops wgpu has not bounded."""
    prefers_small_workgroups: bool = False
    """lavapipe spreads workgroups over cores, so one is no larger than a SIMD vector or two."""
    parallelism: int = 1 << 17
    """How many independent sums keep the device busy. A product with fewer is split along K."""
    max_attention_iterations: int = 0
    """If not 0, a longer flash-attention loop is avoided. Mesa 22 would end it at 65,535."""

    # One driver's behaviour, which `is_cpu=0` does not change.
    simd_lanes: int = 0
    """lavapipe's subgroup size, and 0 on any other driver."""
    packs_non_finite: bool = False
    """lavapipe's `pack2x16float` keeps infinities and NaNs, which WGSL does not promise."""
    may_cut_loops: bool = False
    """Mesa 22's llvmpipe silently ends long loops. If set, the runtime tests the driver for it."""

    variants: tuple[tuple[str, str], ...] = ()
    """Pairs of a kernel and the variant to use for it, where the usual choice is overridden."""

    @property
    def full_workgroup(self) -> int:
        """256 invocations, or the greatest power of two where a phone allows fewer."""
        return min(256, 1 << (self.max_workgroup_invocations.bit_length() - 1))

    def variant(self, kernel: str, usual: str, known: Collection[str]) -> str:
        """The variant of `kernel` to use: `usual`, unless it is overridden by another `known`."""
        wanted = dict(self.variants).get(kernel, usual)
        if wanted not in known:
            raise ValueError(
                f"{kernel} has no variant {wanted!r}: it has {', '.join(known)}. "
                "Correct HESPER_TARGET, or run `hesper tune --reset`"
            )
        return wanted


_CPU_PRESET: Final = {
    "is_cpu": True,
    "has_watchdog": False,
    "has_slow_barriers": True,
    "has_slow_division": True,
    "has_slow_loads": True,
    "has_slow_column_reads": True,
    "has_4k_aliasing": True,
    "prefers_bounded_loops": True,
    "prefers_small_workgroups": True,
    "parallelism": 1 << 12,
    "max_attention_iterations": 60_000,
}


def preset(*, is_cpu: bool) -> dict[str, Any]:
    """The fields that follow from the kind of device, for a software rasteriser or for a GPU."""
    return {name: value if is_cpu else getattr(Target, name) for name, value in _CPU_PRESET.items()}
