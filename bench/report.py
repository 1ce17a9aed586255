"""What benchmarks give: medians, tables and plots."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass


def seconds(samples: Sequence[float]) -> str:
    """The median, with the lowest and the highest."""
    scale, unit = (1000, "ms") if statistics.median(samples) < 1 else (1, "s")
    low, middle, high = (
        x * scale for x in (min(samples), statistics.median(samples), max(samples))
    )
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    spread = f" ({low:.{digits}f}-{high:.{digits}f})" if len(samples) > 1 else ""
    return f"{middle:.{digits}f} {unit}{spread}"


def ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """The median of the rounds' own ratios, which a drifting machine disturbs least."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def times(factor: float) -> str:
    return f"{factor:.{0 if factor >= 10 else 2}f}x"


def rate(samples: Sequence[float], digits: int = 0) -> str:
    form = f",.{digits}f"
    spread = f" ({min(samples):{form}}-{max(samples):{form}})" if len(samples) > 1 else ""
    return f"{statistics.median(samples):{form}}{spread}"


@dataclass(frozen=True)
class Report:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self, aligned: bool) -> str:
        columns = zip(self.header, *self.rows, strict=True)
        widths = [max(map(len, column)) if aligned else 0 for column in columns]
        lines = [f"{self.title}\n"] if self.title else []
        for row in [self.header, ["-" * max(width, 3) for width in widths], *self.rows]:
            lines.append(f"| {' | '.join(map(str.ljust, row, widths))} |")
        return "\n".join(lines)


# Points (x, y). A y that is not a number leaves a gap.
Line = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    """Panels of named lines, side by side and to one scale."""

    name: str
    panels: Mapping[str, Mapping[str, Line]]
    x_label: str
    y_label: str
    legend: bool


@dataclass(frozen=True)
class Dots:
    """Panels side by side, in which each named series has a value for each row."""

    name: str
    rows: Sequence[str]
    panels: Mapping[str, Mapping[str, Sequence[float]]]
    x_label: str


Results = Iterator[Report | Plot]
