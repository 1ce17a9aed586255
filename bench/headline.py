"""Sums up the tables of docs/benchmarks.md, for the top of that page and for the README.

Nothing is measured here. In both files, whatever stands between these two lines is rewritten:

    <!-- summary NAME -->
    <!-- /summary -->
"""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench import cold
from bench.report import Dots, Report, times
from devtools.host import DevError

BLOCK = re.compile(r"^<!-- summary (\w+) -->\n(?:.*\n)*?<!-- /summary -->$", re.M)

# A table's row, by the titles of its columns.
Row = Mapping[str, str]

# The rows of each benchmark's tables, on the newest version of PostgreSQL that the page has.
Figures = Mapping[str, Sequence[Row]]

DISKS = {
    "1 ms disk": ("cold-scans", "cold-probes", "cold-writes"),
    f"1 ms disk at {cold.CAP:,} reads a second": ("cold-capped",),
    "Fast local disk": ("cold-local",),
}


@dataclass(frozen=True)
class Cell:
    row: str  # how the row begins, with ", " between its cells
    column: str


@dataclass(frozen=True)
class Example:
    title: str
    benchmark: str
    without: Cell
    ours: Cell


def _side_by_side(title: str, benchmark: str, row: str, rival: str = cold.STOCK) -> Example:
    return Example(title, benchmark, Cell(row, rival), Cell(row, cold.FURROW))


EXAMPLES = [
    _side_by_side("Cold bitmap scan for one shop's orders", "cold-scans", "shop-orders,"),
    _side_by_side("Cold search of a trigram GIN index", "cold-scans", "trigram,"),
    _side_by_side("Cold `LATERAL` for customers' latest orders", "cold-probes", "lateral-by-key,"),
    _side_by_side("Cold batch of upserts", "cold-writes", "batch-upsert,"),
    _side_by_side("A cold subscriber applies 4,000 updates", "cold-subscriber", "updates,"),
    Example(
        "Eight clients scan one table, at 125 MB/s",
        "convoy-slow",
        Cell("buffered, 8 clients, equal speeds, stock", "Time"),
        Cell("buffered, 8 clients, equal speeds, convoy", "Time"),
    ),
    Example(
        "Export from three nodes at 30 MB/s each, by one reader and by three",
        "export-nodes",
        Cell("`-j 1`", "Time"),
        Cell("`-j 3`", "Time"),
    ),
    _side_by_side(
        "Jobs a second while an old snapshot is open, cached",
        "queue-drain",
        "batch 10, sync on, Under an old snapshot",
        "Plain SQL",
    ),
]


def rows_in(markdown: str) -> list[Row]:
    rows: list[Row] = []
    for table in re.findall(r"(?:^\|.*\n)+", markdown, re.M):
        titles, _, *lines = ([c.strip() for c in x[1:-1].split("|")] for x in table.splitlines())
        rows += [dict(zip(titles, line, strict=True)) for line in lines]
    return rows


def _median(cell: str) -> str:
    """Leaves out the lowest and the highest."""
    return cell.partition(" (")[0]


def _seconds(cell: str) -> float:
    number, unit = _median(cell).split()
    return float(number) / {"s": 1, "ms": 1000}[unit]


def _find(figures: Figures, benchmark: str, start: str) -> Row:
    for row in figures[benchmark]:
        if ", ".join(row.values()).startswith(start):
            return row
    raise DevError(f"the figures of {benchmark} have no row that begins with {start!r}")


def _cold_rows(figures: Figures, disk: str) -> dict[str, Row]:
    names = {statement.name for group in cold.headline_groups() for statement in group}
    rows = (row for benchmark in DISKS[disk] for row in figures[benchmark])
    return {row["Statement"]: row for row in rows if row["Statement"] in names}


def _cold_summary(figures: Figures) -> Report:
    lines = []
    for disk in DISKS:
        rows = _cold_rows(figures, disk).values()
        cells = [disk, str(len(rows))]
        for rival in (cold.STOCK, cold.TUNED):
            gains = [_seconds(row[rival]) / _seconds(row[cold.FURROW]) for row in rows]
            cells += [times(statistics.median(gains)), times(min(gains))]
        lines.append(cells)
    header = ["Faster than stock, median", "Worst", "Than tuned stock, median", "Worst"]
    return Report("", ["Disk", "Statements", *header], lines)


def _examples(figures: Figures) -> Report:
    lines = []
    for example in EXAMPLES:
        without = _find(figures, example.benchmark, example.without.row)[example.without.column]
        ours = _find(figures, example.benchmark, example.ours.row)
        faster = next(cell for title, cell in ours.items() if title.startswith("Faster"))
        lines.append([example.title, _median(without), _median(ours[example.ours.column]), faster])
    return Report("", ["Work", "Without", "With", "Faster"], lines)


def rewrite(text: str, figures: Figures) -> str:
    summaries = {"cold": _cold_summary, "examples": _examples}

    def replace(block: re.Match[str]) -> str:
        table = summaries[block[1]](figures).markdown(aligned=False)
        return f"<!-- summary {block[1]} -->\n\n{table}\n\n<!-- /summary -->"

    return BLOCK.sub(replace, text)


def plot(figures: Figures) -> Dots:
    """Every cold statement on each disk, the slowest on stock first."""
    disks = {disk: _cold_rows(figures, disk) for disk in DISKS}
    first = next(iter(disks.values()))
    names = sorted(first, key=lambda name: -_seconds(first[name][cold.STOCK]))
    panels = {
        disk: {
            column: [_seconds(rows[name][column]) for name in names]
            for column in (cold.STOCK, cold.TUNED, cold.FURROW, cold.CACHED)
        }
        for disk, rows in disks.items()
    }
    return Dots("cold", names, panels, "Seconds")
