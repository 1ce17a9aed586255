"""How close time_saved in furrow.statements comes to what a stopwatch says."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bench.cold import (
    CAP,
    SERVER,
    TIMED_RUN,
    headline_groups,
    run_cold,
    saved_in,
)
from bench.cold_work import Statement, cluster_for, psql
from bench.disk import slow_disk
from bench.measure import OFF, ON, take_turns
from bench.report import Report, Results
from devtools.cluster import Cluster
from devtools.host import say
from devtools.server import Server


@dataclass(frozen=True)
class Saving:
    """In seconds."""

    measured: float
    estimated: float
    when_cached: float


def _measure(cluster: Cluster, statement: Statement, rounds: int) -> Saving:
    say(f"timing {statement.name}")
    stock, ours = take_turns(rounds, [OFF, ON], partial(run_cold, cluster, statement))

    # The pool is then empty, and the kernel has all that the statement has just read.
    cluster.start({**SERVER, **ON})
    return Saving(
        statistics.median(a.cold - b.cold for a, b in zip(stock, ours, strict=True)),
        statistics.median(turn.saved for turn in ours),
        saved_in(psql(cluster, statement.database, TIMED_RUN.format(sql=statement.sql))),
    )


def _cells(savings: Sequence[Saving]) -> list[str]:
    measured = sum(saving.measured for saving in savings)
    estimated = sum(saving.estimated for saving in savings)

    # So small a difference between two runs is mostly noise.
    error = f"{estimated / measured - 1:+.0%}" if measured >= 0.1 else ""
    return [f"{measured * 1000:,.0f}", f"{estimated * 1000:,.0f}", error]


def _row(name: str, slow: Sequence[Saving], capped: Sequence[Saving]) -> list[str]:
    cached = sum(saving.when_cached for saving in slow)
    return [name, *_cells(slow), *_cells(capped), f"{cached * 1000:,.0f}"]


def run(server: Server, rounds: int, only: str) -> Results:
    names: list[str] = []
    savings: dict[int, list[Saving]] = {0: [], CAP: []}
    for group in headline_groups():
        chosen = [statement for statement in group if only in statement.name]
        names += [statement.name for statement in chosen]
        for cap in savings if chosen else []:
            with (
                slow_disk(reads_per_second=cap) as disk,
                cluster_for(server, disk, group) as cluster,
            ):
                savings[cap] += [_measure(cluster, statement, rounds) for statement in chosen]

    rows = [_row(name, [a], [b]) for name, a, b in zip(names, *savings.values(), strict=True)]
    columns = [
        f"{disk}: {what}"
        for disk in ("1 ms disk", "Capped")
        for what in ("measured", "estimate", "error")
    ]
    header = ["Statement", *columns, "Estimate in the kernel's cache"]
    yield Report("Milliseconds saved:", header, [*rows, _row("all", *savings.values())])
