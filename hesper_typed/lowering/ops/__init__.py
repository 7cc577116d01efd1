"""Imports every module that registers a rewrite or a hand-tuned kernel."""

from hesper_typed.lowering.codegen import reduction_layout
from hesper_typed.lowering.ops import attention, custom, matmul, oversized, scan, scatter, sort

__all__ = [
    "attention",
    "custom",
    "matmul",
    "oversized",
    "reduction_layout",
    "scan",
    "scatter",
    "sort",
]
