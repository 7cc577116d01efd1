"""Imports every module that registers a rewrite or a hand-tuned kernel."""

from hesper_typed.lowering import attention, matmul, rows, scan, scatter, sort

__all__ = ["attention", "matmul", "rows", "scan", "scatter", "sort"]
