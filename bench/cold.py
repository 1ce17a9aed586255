"""An application's statements, with the planner's own plans, on a server that has nothing cached.

bench/cold-work/README.md has the method.
"""

import contextlib
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench.cold_work import (
    Statement,
    cluster_for,
    from_cases,
    from_file,
    from_reports,
    psql,
    tablespace_of,
)
from bench.disk import Disk, device_limits, device_reads, local_disk, slow_disk
from bench.measure import COLD_SHARE, OFF, ON, take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster, Settings
from devtools.host import DevError, run, say
from devtools.server import Server

SERVER: Settings = {"shared_buffers": "1GB", "jit": "off", "max_parallel_workers_per_gather": 0}
SSD_COSTS: Settings = {"random_page_cost": "1.1"}
EXPERT: Settings = {"io_method": "io_uring", "effective_io_concurrency": 128, **SSD_COSTS}
STOCK, TUNED, FURROW, CACHED = "Stock", "Tuned", "pg_furrow", "Cached"

# Reads a second, as on a common cloud volume.
CAP = 3000

# The settings of each column. pg_furrow comes last, and is compared with each of the others.
Variants = Mapping[str, Settings]
REPORT_VARIANTS: Variants = {STOCK: {**OFF, **SSD_COSTS}, FURROW: {**ON, **SSD_COSTS}}

TIMED_RUN = r"""
    BEGIN;
    \o /dev/null
    \timing on
    {sql}
    \timing off
    \o
    SELECT 'Missed: ' || sum(pg_stat_get_xact_blocks_fetched(oid)
        - pg_stat_get_xact_blocks_hit(oid)) FROM pg_class WHERE oid >= 16384;
    ROLLBACK;
    SELECT 'Requested: ' || blocks_requested || ', wasted: ' || blocks_wasted FROM furrow.stats;
    SELECT 'Saved: ' || coalesce(round(sum(time_saved)), 0) FROM furrow.statements;
"""


@dataclass(frozen=True)
class Run:
    cold: float
    cached: float
    requested: int  # blocks that pg_furrow asked for in the cold run
    wasted: int  # those of them that the statement did not go on to read
    saved: float  # what furrow.statements then said, in seconds


@dataclass(frozen=True)
class Group:
    """The statements of one table of results."""

    statements: Sequence[Statement]
    title: str = ""
    shows_waste: bool = False
    shows_mean: bool = True


def chill(cluster: Cluster, settings: Settings) -> None:
    """Restarts the server and drops all its files, catalogs included, from the kernel's cache."""
    cluster.start(settings)
    run(["sync", "--file-system", cluster.data, tablespace_of(cluster)])
    for folder, _, names in os.walk(cluster.data, followlinks=True):
        for name in names:
            # A server that has just started still removes and renames files.
            with contextlib.suppress(FileNotFoundError), open(f"{folder}/{name}", "rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def saved_in(output: str) -> float:
    """Takes what TIMED_RUN has printed."""
    return int(re.findall(r"^Saved: (\d+)", output, re.M)[0]) / 1000


def run_cold(
    cluster: Cluster, statement: Statement, settings: Settings, must_be_cold: bool = True
) -> Run:
    chill(cluster, {**SERVER, **settings})
    before = device_reads(tablespace_of(cluster)).blocks
    output = psql(cluster, statement.database, TIMED_RUN.format(sql=statement.sql) * 2)
    supplied = device_reads(tablespace_of(cluster)).blocks - before

    missed = int(re.findall(r"^Missed: (\d+)", output, re.M)[0])
    if must_be_cold and supplied < max(COLD_SHARE * missed, 1):
        raise DevError(f"{statement.name} was not cold: {supplied} of {missed} blocks were read")
    # psql words its timings in the user's language, and may follow one with minutes in brackets.
    timings = re.findall(r"(\d+[.,]\d{3}) \w+", output)
    cold, cached = (float(ms.replace(",", ".")) / 1000 for ms in timings)
    # The restart has set furrow.stats to zero, so its first reading is that of the cold run.
    requested, wasted = re.findall(r"^Requested: (\d+), wasted: (\d+)", output, re.M)[0]
    return Run(cold, cached, int(requested), int(wasted), saved_in(output))


def _waste(runs: Sequence[Run]) -> str:
    """The share that was wasted in all rounds together, and the blocks requested in a round."""
    requested = sum(turn.requested for turn in runs)
    if requested == 0:
        return "none requested"
    return f"{sum(turn.wasted for turn in runs) / requested:.1%} of {requested / len(runs):,.0f}"


def _measure(cluster: Cluster, group: Group, variants: Variants, rounds: int) -> Report:
    faster = [f"Faster than {rival.lower()}" for rival in variants if rival != FURROW]
    header = ["Statement", *variants, CACHED, *faster]
    rows, gains = [], []
    for statement in group.statements:
        say(f"timing {statement.name}")
        samples = take_turns(rounds, list(variants.values()), partial(run_cold, cluster, statement))
        runs = dict(zip(variants, samples, strict=True))
        cold = [[turn.cold for turn in sample] for sample in samples]
        cached = [turn.cached for turn in runs[STOCK]]
        gains.append([ratio(rival, cold[-1]) for rival in cold[:-1]])
        row = [statement.name, *map(seconds, [*cold, cached]), *map(times, gains[-1])]
        rows.append([*row, _waste(runs[FURROW])])

    if group.shows_mean:
        means = [times(statistics.geometric_mean(column)) for column in zip(*gains, strict=True)]
        rows.append(["geometric mean", *[""] * (len(variants) + 1), *means, ""])
    if group.shows_waste:
        return Report(group.title, [*header, "Blocks wasted"], rows)
    return Report(group.title, header, [row[:-1] for row in rows])


def _compare(
    server: Server, disk: Disk, groups: Sequence[Group], variants: Variants, rounds: int, only: str
) -> Results:
    """Gives a table for each group that has a chosen statement, the first with the disk's speed."""
    chosen = [
        replace(group, statements=statements)
        for group in groups
        if (statements := [each for each in group.statements if only in each.name])
    ]
    if not chosen:
        return
    chosen[0] = replace(chosen[0], title=f"{device_limits(disk)} {chosen[0].title}".strip())

    everything = [statement for group in chosen for statement in group.statements]
    with cluster_for(server, disk, everything) as cluster:
        tables = [_measure(cluster, group, variants, rounds) for group in chosen]
    yield from tables


def _variants(server: Server) -> Variants:
    tuned = {TUNED: {**OFF, **EXPERT}} if server.has_io_uring else {}
    return {STOCK: OFF, **tuned, FURROW: ON}


def scan_statements() -> list[Statement]:
    return from_file("scans.sql") + from_cases("sensor-history", "gin-substring", "filter-on-jsonb")


def probe_statements() -> list[Statement]:
    return from_file("probes.sql") + from_cases(
        "devices-to-readings", "lateral-by-key", "gist-substring", "skip-scan-backward"
    )


def write_statements() -> list[Statement]:
    return from_file("writes.sql") + from_cases(
        "batch-upsert", "random-uuid-inserts", "two-level-cascade"
    )


def headline_groups() -> list[list[Statement]]:
    return [scan_statements(), probe_statements(), write_statements()]


def scans(server: Server, rounds: int, only: str) -> Results:
    with slow_disk() as disk:
        yield from _compare(
            server, disk, [Group(scan_statements())], _variants(server), rounds, only
        )


def probes(server: Server, rounds: int, only: str) -> Results:
    groups = [
        Group(probe_statements(), shows_waste=True),
        Group(from_file("limits.sql"), "Under a LIMIT:", shows_waste=True, shows_mean=False),
    ]
    with slow_disk() as disk:
        yield from _compare(server, disk, groups, _variants(server), rounds, only)


def reports(server: Server, rounds: int, only: str) -> Results:
    group = Group(from_reports(), shows_waste=True)
    with slow_disk() as disk:
        yield from _compare(server, disk, [group], REPORT_VARIANTS, rounds, only)


def writes(server: Server, rounds: int, only: str) -> Results:
    group = Group(write_statements(), shows_waste=True)
    with slow_disk() as disk:
        yield from _compare(server, disk, [group], _variants(server), rounds, only)


def _everything(server: Server, disk: Disk, rounds: int, only: str) -> Results:
    for statements in headline_groups():
        yield from _compare(server, disk, [Group(statements)], _variants(server), rounds, only)


def capped(server: Server, rounds: int, only: str) -> Results:
    with slow_disk(reads_per_second=CAP) as disk:
        yield from _everything(server, disk, rounds, only)


def local(server: Server, rounds: int, only: str) -> Results:
    with local_disk() as disk:
        yield from _everything(server, disk, rounds, only)
