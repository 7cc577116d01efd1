"""Turns a graph into fused kernels, as WGSL text with costs. Needs no device."""

from hesper_typed.lowering.pipeline import lower

__all__ = ["lower"]
