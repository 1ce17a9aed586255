"""An application's statements, with the planner's own plans, on a server that has nothing cached.

bench/cold-work/README.md has the method.
"""

import contextlib
import os
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bench.cold_work import Statement, cluster_for, from_cases, from_file, psql, tablespace_of
from bench.disk import Disk, device_limits, device_reads, local_disk, slow_disk
from bench.measure import COLD_SHARE, OFF, ON, take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster, Settings
from devtools.host import DevError, run, say
from devtools.server import Server

SERVER: Settings = {"shared_buffers": "1GB", "jit": "off", "max_parallel_workers_per_gather": 0}
EXPERT: Settings = {
    "io_method": "io_uring",
    "effective_io_concurrency": 128,
    "random_page_cost": "1.1",
}
STOCK, TUNED, FURROW, CACHED = "Stock", "Tuned", "pg_furrow", "Cached"
VARIANTS: dict[str, Settings] = {STOCK: OFF, TUNED: {**OFF, **EXPERT}, FURROW: ON}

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
"""


@dataclass(frozen=True)
class Run:
    cold: float
    cached: float


def _chill(cluster: Cluster, settings: Settings) -> None:
    """Restarts the server and drops all its files, catalogs included, from the kernel's cache."""
    cluster.start(settings)
    run(["sync", "--file-system", cluster.data, tablespace_of(cluster)])
    for folder, _, names in os.walk(cluster.data, followlinks=True):
        for name in names:
            # A server that has just started still removes and renames files.
            with contextlib.suppress(FileNotFoundError), open(f"{folder}/{name}", "rb", 0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _run(cluster: Cluster, statement: Statement, variant: str) -> Run:
    _chill(cluster, {**SERVER, **VARIANTS[variant]})
    before = device_reads(tablespace_of(cluster)).blocks
    output = psql(cluster, statement.database, TIMED_RUN.format(sql=statement.sql) * 2)
    supplied = device_reads(tablespace_of(cluster)).blocks - before

    missed = int(re.findall(r"^Missed: (\d+)", output, re.M)[0])
    if supplied < max(COLD_SHARE * missed, 1):
        raise DevError(f"{statement.name} was not cold: {supplied} of {missed} blocks were read")
    # psql words its timings in the user's language, and may follow one with minutes in brackets.
    cold, cached = re.findall(r"(\d+[.,]\d{3}) \w+", output)
    return Run(*(float(ms.replace(",", ".")) / 1000 for ms in (cold, cached)))


def _compare(
    server: Server, disk: Disk, statements: Sequence[Statement], rounds: int, only: str
) -> Results:
    statements = [statement for statement in statements if only in statement.name]
    if not statements:
        return
    rivals = [STOCK, TUNED] if server.has_io_uring else [STOCK]
    variants = [*rivals, FURROW]

    rows, gains = [], []
    limits = device_limits(disk)
    with cluster_for(server, disk, statements) as cluster:
        for statement in statements:
            say(f"timing {statement.name}")
            runs = take_turns(rounds, variants, partial(_run, cluster, statement))
            cold = [[turn.cold for turn in sample] for sample in runs]
            cached = [turn.cached for turn in runs[variants.index(STOCK)]]
            gains.append([ratio(rival, cold[-1]) for rival in cold[:-1]])
            rows.append([statement.name, *map(seconds, [*cold, cached]), *map(times, gains[-1])])

    means = [times(statistics.geometric_mean(column)) for column in zip(*gains, strict=True)]
    rows.append(["geometric mean", *[""] * (len(variants) + 1), *means])
    faster = [f"Faster than {rival.lower()}" for rival in rivals]
    yield Report(limits, ["Statement", *variants, CACHED, *faster], rows)


def _scans() -> list[Statement]:
    return from_file("scans.sql") + from_cases("sensor-history", "gin-substring", "filter-on-jsonb")


def scans(server: Server, rounds: int, only: str) -> Results:
    with slow_disk() as disk:
        yield from _compare(server, disk, _scans(), rounds, only)


def scans_local(server: Server, rounds: int, only: str) -> Results:
    with local_disk() as disk:
        yield from _compare(server, disk, _scans(), rounds, only)


def probes(server: Server, rounds: int, only: str) -> Results:
    cases = from_cases(
        "devices-to-readings", "lateral-by-key", "gist-substring", "skip-scan-backward"
    )
    with slow_disk() as disk:
        yield from _compare(server, disk, from_file("probes.sql") + cases, rounds, only)


def writes(server: Server, rounds: int, only: str) -> Results:
    cases = from_cases("batch-upsert", "random-uuid-inserts", "two-level-cascade")
    with slow_disk() as disk:
        yield from _compare(server, disk, from_file("writes.sql") + cases, rounds, only)
