"""Launch splitting. A generated kernel whose buffers outgrow a binding runs in several ranges."""

from collections.abc import Callable
from typing import Final

from hesper_typed.lowering.codegen.kernel_builder import KernelBuilder

_WORTHWHILE: Final = 0.8
"""A split must leave at most this share of the paged bytes, unless bindings have run out."""


def split_launch(
    build: Callable[[range], KernelBuilder], count: int, unit: int
) -> list[tuple[range, KernelBuilder]]:
    """Kernels for consecutive spans of `range(count)`, which start at multiples of `unit`.

    A span is halved while that narrows the windows that are still too wide for a binding.
    """
    done: list[tuple[range, KernelBuilder]] = []
    pending = [(range(count), build(range(count)))]
    while pending:
        span, builder = pending.pop()
        middle = len(span) // 2 // unit * unit
        if builder.paged_bytes and middle:
            halves = [(half, build(half)) for half in (span[middle:], span[:middle])]
            left = max(half.paged_bytes for _, half in halves)
            if left <= _WORTHWHILE * builder.paged_bytes or builder.has_too_many_bindings:
                pending += halves
                continue
        done.append((span, builder))
        if builder.has_too_many_bindings:
            break  # Its `launch` raises `LimitError`, so the other spans are not needed.
    return done
