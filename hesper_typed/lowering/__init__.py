"""Compiles a graph to an `Executable` of fused WGSL kernels. Needs no device."""

from hesper_typed.lowering.pipeline import lower

__all__ = ["lower"]
