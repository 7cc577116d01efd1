"""The progress bar and the plot that the longer examples share."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import tqdm


def run(step: Callable[[], float], steps: range, plot: Path) -> list[float]:
    """Calls `step` for each of `steps`, and saves a plot of the losses that it returns."""
    losses = []
    for _ in (bar := tqdm(steps, unit="step", disable=None)):
        losses.append(step())
        bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    figure = Figure(layout="constrained")
    figure.add_subplot(xlabel="step", ylabel="loss").plot(steps, losses)
    figure.savefig(plot)
    return losses
