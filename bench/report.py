"""Medians, and tables that are readable both on a terminal and as Markdown."""

import statistics
from collections.abc import Sequence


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


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[i]) for row in [header, *rows]) for i in range(len(header))]
    print(f"\n{title}\n")
    for row in [header, ["-" * width for width in widths], *rows]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
