"""Cuts a generated kernel into several launches, where its buffers outgrow a binding."""

from collections.abc import Callable
from typing import Final

from hesper_typed.lowering.codegen.kernel_builder import KernelBuilder

_WORTHWHILE: Final = 0.8
"""A cut must leave no more than this share of the paged bytes, unless bindings have run out."""


def pieces(
    build: Callable[[range], KernelBuilder], count: int, unit: int
) -> list[tuple[range, KernelBuilder]]:
    """Programs for consecutive spans of `range(count)`, which start at multiples of `unit`.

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
            break  # Launching it says why, and the rest would fare no better.
    return done
