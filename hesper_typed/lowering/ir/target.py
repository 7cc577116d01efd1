"""What lowering needs to know of a device."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A device's kind, features and limits. The defaults are what WebGPU promises of any."""

    is_cpu: bool = False
    """A software rasteriser such as lavapipe, which wants other kernels than a GPU."""
    has_f16: bool = False
    has_int64: bool = False
    has_subgroups: bool = False
    simd_lanes: int = 0
    """lavapipe's subgroup size, and 0 on any other driver."""
    max_binding_bytes: int = 128 << 20
    max_buffer_bytes: int = 256 << 20
    max_storage_buffers: int = 8
    max_workgroup_bytes: int = 16 << 10
    max_workgroup_invocations: int = 256
    max_workgroups: int = 65_535
    binding_alignment: int = 256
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
