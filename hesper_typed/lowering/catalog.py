"""Imports every module that registers a rewrite or a hand-tuned kernel."""

from hesper_typed.lowering import attention, custom, matmul, ranges, rows, scan, scatter, sort

__all__ = ["attention", "custom", "matmul", "ranges", "rows", "scan", "scatter", "sort"]
