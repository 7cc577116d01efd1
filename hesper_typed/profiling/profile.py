"""`profile`, which adds measured times to a trace and draws them under the device's roofline."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Final, NamedTuple

import numpy as np

from hesper_typed.graph.build import from_array
from hesper_typed.graph.node import Node
from hesper_typed.profiling.trace import TensorDesc, Trace, TracedKernel, kernel_of, record
from hesper_typed.runtime import backend
from hesper_typed.runtime.planning import lower_for
from hesper_typed.shapes.dtypes import FLOATING

# The sides of the square matrices that measure the roof, on a software device and on a GPU.
_ROOF_SIDES: Final = {"CPU": 1024, "GPU": 4096}
_MOST_NAMES: Final = 7


@dataclass(frozen=True, kw_only=True)
class TimedKernel(TracedKernel):
    """One dispatch, and its best time on the device."""

    seconds: float


class Roof(NamedTuple):
    """The most that the device does in a second."""

    flops_per_second: float
    bytes_per_second: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Profile(Trace):
    """A trace whose kernels also have `seconds`. It prints as a table."""

    kernels: tuple[TimedKernel, ...]

    @property
    def seconds(self) -> float:
        """The total over the kernels."""
        return sum(kernel.seconds for kernel in self.kernels)

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, roof: tuple[float, float] | None = None
    ) -> Any:
        """Draws the roofline, with a dot for each kernel, and saves it to `path` if there is one.

        Args:
            path: A file whose suffix matplotlib knows, such as `.png` or `.svg`.
            roof: The device's FLOPs and bytes per second. By default it is measured, on a large
                matrix product and a large sum of two tensors.

        Returns:
            The matplotlib figure.

        Example:
            >>> measured = ht.profile(lambda x: x @ x, ht.TensorDesc((8, 8)))
            >>> figure = measured.plot("roofline.svg", roof=(1e12, 2e11))
        """
        try:
            figures = import_module("matplotlib.figure")
        except ImportError as error:
            raise ImportError("a plot needs `pip install 'hesper-typed[plot]'`") from error
        figure = figures.Figure(figsize=(9, 4.5), layout="constrained")
        axes = figure.add_subplot(xscale="log", yscale="log")
        dots = [kernel for kernel in self.kernels if kernel.flops and kernel.seconds]
        _draw_roof(axes, dots, Roof(*roof) if roof else _roof_over(dots))
        _draw_kernels(axes, dots)
        axes.set_xlabel("FLOPs per byte (a dot's area is its share of the time)")
        axes.set(ylabel="GFLOP/s", title=str(backend.executor().device))
        figure.legend(loc="outside right upper", fontsize=8, labelspacing=1.6, frameon=False)
        if path is not None:
            figure.savefig(path, dpi=150)
        return figure

    def _columns(self) -> list[list[str]]:
        rows: list[TimedKernel | Profile] = [*self.kernels, self]
        return [
            *super()._columns(),
            ["ms", *(f"{row.seconds * 1e3:.3f}" for row in rows)],
            ["GFLOP/s", *(_rate(int(row.flops), row.seconds) for row in rows)],
            ["GB/s", *(_rate(int(row.bytes), row.seconds) for row in rows)],
        ]


def profile(
    function: Callable[..., object], /, *args: object, fuse: bool = True, **kwargs: object
) -> Profile:
    """Like `trace`, but also runs the kernels and times each. It changes no tensor or module.

    Args:
        function: A function, method or module.
        *args: Its arguments. A `TensorDesc` stands for ones if it is floating, or else for zeros.
        fuse: Whether to fuse operations. If not, each primitive but a view has its own kernel.
        **kwargs: Its keyword arguments.

    Raises:
        DeviceError: The backend is NumPy, or the adapter has no timestamp queries.

    Example:
        >>> measured = ht.profile(lambda x: ht.exp(x) + 1, ht.TensorDesc((4, 100)))
        >>> len(measured.kernels), measured.seconds > 0
        (1, True)
    """
    executor = backend.accelerator("profile")
    graph, operands = record(function, args, kwargs, _filled)
    executable, inputs, _ = lower_for(graph.outputs, executor.target(), fuse=fuse)
    nodes = dict(zip(graph.inputs, operands, strict=True))
    times = executor.time(executable, [nodes[each] for each in inputs])
    pairs = zip(map(kernel_of, executable.launches), times, strict=True)
    kernels = (TimedKernel(**vars(kernel), seconds=seconds) for kernel, seconds in pairs)
    return Profile(kernels=tuple(kernels))


def _filled(desc: TensorDesc) -> Node:
    return from_array(np.full(desc.shape, desc.dtype in FLOATING, desc.dtype.value))


def _rate(amount: int, seconds: float) -> str:
    return f"{amount / seconds / 1e9:,.2f}" if seconds else ""


def _draw_roof(axes: Any, kernels: Sequence[TimedKernel], roof: Roof) -> None:
    peak, bandwidth = roof
    ridge = peak / bandwidth
    intensities = [ridge, *(kernel.flops / kernel.bytes for kernel in kernels)]
    span = np.array([min(intensities) / 4, ridge, max(intensities) * 4])
    label = f"roof: {peak / 1e9:,.1f} GFLOP/s, {bandwidth / 1e9:,.1f} GB/s"
    axes.plot(span, np.minimum(peak, span * bandwidth) / 1e9, color="0.3", label=label)
    axes.margins(y=0.12)


def _draw_kernels(axes: Any, kernels: Sequence[TimedKernel]) -> None:
    """The names that take the most time each get a colour."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for kernel in kernels:
        seconds[kernel.name] += kernel.seconds
    total = sum(seconds.values())
    for rank, name in enumerate(sorted(seconds, key=seconds.__getitem__, reverse=True)):
        group = [kernel for kernel in kernels if kernel.name == name]
        is_named = rank < _MOST_NAMES
        axes.scatter(
            [kernel.flops / kernel.bytes for kernel in group],
            [kernel.flops / kernel.seconds / 1e9 for kernel in group],
            [15 + 400 * kernel.seconds / total for kernel in group],
            color=f"C{rank}" if is_named else "0.7",
            alpha=0.7,
            label=f"{seconds[name] / total:.0%} {name}" if is_named else None,
        )


def _roof_over(kernels: Sequence[TimedKernel]) -> Roof:
    """A kernel that beats the measurement shows that the roof is higher."""
    measured = _measured_roof()
    return Roof(
        max([measured.flops_per_second, *(each.flops / each.seconds for each in kernels)]),
        max([measured.bytes_per_second, *(each.bytes / each.seconds for each in kernels)]),
    )


@functools.cache
def _measured_roof() -> Roof:
    side = _ROOF_SIDES["CPU" if backend.executor().device.kind == "CPU" else "GPU"]
    square, long = TensorDesc((side, side)), TensorDesc((2 * side * side,))
    product = profile(lambda a, b: a @ b, square, square)
    total = profile(lambda a, b: a + b, long, long)
    return Roof(product.flops / product.seconds, total.bytes / total.seconds)
