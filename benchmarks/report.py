"""What a section of the benchmark found, as Markdown and as a chart."""

import math
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Report:
    title: str
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Our own wrong or missing results, which make the command fail."""
    milliseconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """What to chart, by workload and then by contender."""

    def markdown(self) -> str:
        table = [self.header, ["---"] * len(self.header), *self.rows] if self.rows else []
        return "\n".join(
            (
                f"### {self.title}\n",
                *(f"| {' | '.join(row)} |" for row in table),
                "",
                *(f"- {line}" for line in (*self.notes, *self.failures)),
                "",
            )
        )


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    decimals = max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def draw(report: Report, path: Path) -> None:
    """A panel of bars for each workload."""
    from matplotlib.figure import Figure

    rows = -(-len(report.milliseconds) // 3)
    chart = Figure(figsize=(12, 2.4 * rows + 0.6), layout="constrained")
    chart.suptitle(f"{report.title}, lower is better")
    for index, (workload, times) in enumerate(report.milliseconds.items(), 1):
        axes = chart.add_subplot(rows, 3, index, title=workload)
        colours = ["tab:orange" if name == "hesper" else "tab:gray" for name in times]
        bars = axes.barh(list(times), list(times.values()), color=colours)
        axes.bar_label(bars, [figure(value) for value in times.values()], padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)
