"""Per-primitive lowering. Importing this package registers every rewrite and hand-tuned kernel."""

from hesper_typed.lowering.ops import (
    attention,
    custom,
    matmul,
    oversized,
    reduce,
    scan,
    scatter,
    sort,
)

__all__ = ["attention", "custom", "matmul", "oversized", "reduce", "scan", "scatter", "sort"]
