"""What prefetching does to other sessions, when they share a disk or a few I/O workers."""

import contextlib
import itertools
import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import psycopg

from bench.disk import device_limits, device_reads, slow_disk
from bench.layouts import SCATTERED, Table
from bench.measure import COLD_SHARE, DIRECT, OFF, ON, take_turns, timed
from bench.report import Report, Results, rate, ratio, seconds, times
from devtools.cluster import (
    INDEX_SCANS_ONLY,
    IO_MODES,
    Cluster,
    Connection,
    Settings,
    io_modes,
    one,
)
from devtools.host import DevError, say
from devtools.server import Server

SECONDS = 4
READS_PER_SECOND = 3000

# The scans of a run divide these rows among them. That is more than the disk can supply in time.
SCANNED_ROWS = 14_000
MOST_SCANS = 8

# 1 GB, so that the scanned rows lie on about one page in ten. Each of eight scans has an eighth of
# the table to itself, or they would find each other's pages in the cache.
SPARSE = Table(
    "sparse",
    784_000,
    order=f"(i - 1) / {SCANNED_ROWS // MOST_SCANS} % {MOST_SCANS}, random()",
    fillfactor=10,
)
LOOKED_UP = Table("looked_up", 200_000)

# The pause keeps the lookups' own share of the cap near 3%.
PAUSE_SECONDS = 0.01

# Keys that are four pages apart, so that the kernel sees no reason to read ahead.
KEYS = range(250, LOOKED_UP.rows, 250)


@dataclass(frozen=True)
class Scans:
    count: int
    node: str
    mode: str

    @property
    def name(self) -> str:
        return f"{self.count} {self.node.split()[0].lower()} scan{'s' * (self.count > 1)}"


@dataclass(frozen=True)
class CappedRun:
    lookup_seconds: float  # the median
    share_of_cap: float
    rows_per_second: float


def _create(cluster: Cluster, *tables: Table) -> None:
    say("making the tables")
    with cluster.create({"wal_level": "minimal", "max_wal_senders": 0}).connect() as db:
        for table in tables:
            table.create(db)


def _range_query(table: Table, first: int, rows: int) -> str:
    return f"SELECT sum(abalance) FROM {table.name} WHERE aid >= {first} AND aid < {first + rows}"


def _page_query(table: Table, first: int, rows: int) -> str:
    page = f"SELECT abalance FROM {table.name} WHERE aid >= {first} ORDER BY aid LIMIT {rows}"
    return f"SELECT sum(abalance) FROM ({page}) page"


# Two ways to ask for the same rows, by the node that the planner chooses for each.
SCAN_KINDS = {"Index Scan": _page_query, "Bitmap Heap Scan": _range_query}


def _check_plan(db: Connection, query: str, node: str) -> None:
    plan = db.execute(f"EXPLAIN {query}").fetchall()
    if f"->  {node}" not in str(plan):
        raise DevError(f"{query} has the wrong plan: {plan}")


def _scan(db: Connection, query: str) -> float:
    """Scans until the time is up, and returns the rows fetched a second."""
    fetched = "pg_stat_get_xact_tuples_fetched(%s::regclass)"
    with db.transaction():
        db.execute(f"SET LOCAL statement_timeout = '{SECONDS}s'")
        start = time.perf_counter()
        with contextlib.suppress(psycopg.errors.QueryCanceled), db.transaction():
            db.execute(query)
        elapsed = time.perf_counter() - start
        return float(one(db, f"SELECT {fetched} + {fetched}", SPARSE.name, SPARSE.index) / elapsed)


def _look_up(db: Connection, scans: Sequence[Future[float]]) -> list[float]:
    """Times lookups, of one cold page each, for as long as all the scans run."""
    latencies = []
    with db.transaction():
        for key in random.Random(1).sample(KEYS, len(KEYS)):
            time.sleep(PAUSE_SECONDS)
            if any(scan.done() for scan in scans):
                break
            latencies.append(timed(db, f"SELECT * FROM {LOOKED_UP.name} WHERE aid = {key}"))
        missed = "SELECT pg_stat_get_xact_blocks_fetched(r) - pg_stat_get_xact_blocks_hit(r)"
        reads = one(db, f"{missed} FROM to_regclass(%s) r", LOOKED_UP.name)
    if reads < max(COLD_SHARE * len(latencies), 1):
        raise DevError(f"{len(latencies)} lookups read only {reads} blocks")
    return latencies


def _beside(cluster: Cluster, case: Scans, settings: Settings) -> CappedRun:
    cluster.start({**IO_MODES[case.mode], **settings})
    rows = SCANNED_ROWS // case.count
    queries = [SCAN_KINDS[case.node](SPARSE, 1 + n * rows, rows) for n in range(case.count)]

    with contextlib.ExitStack() as stack:
        db = stack.enter_context(cluster.connect())
        links = [stack.enter_context(cluster.connect()) for _ in queries]
        for table in (SPARSE, LOOKED_UP):
            one(db, "SELECT pg_prewarm(%s)", table.index)
        for link, query in zip(links, queries, strict=True):
            _check_plan(link, query, case.node)
        cluster.drop_from_kernel_cache(db, [SPARSE.name, LOOKED_UP.name])

        pool = stack.enter_context(ThreadPoolExecutor(case.count))
        before, start = device_reads(cluster.data).requests, time.perf_counter()
        scans = [pool.submit(_scan, *pair) for pair in zip(links, queries, strict=True)]
        latencies = _look_up(db, scans)
        elapsed = time.perf_counter() - start
        reads = device_reads(cluster.data).requests - before - len(latencies)
        rows_per_second = sum(scan.result() for scan in scans)

    if elapsed < SECONDS / 2:
        raise DevError(f"one of {case.name} was done after only {elapsed:.1f} s")
    share = reads / elapsed / READS_PER_SECOND
    return CappedRun(statistics.median(latencies), share, rows_per_second)


def capped(server: Server, rounds: int, only: str) -> Results:
    """Another session's lookups beside scans, on a disk that makes only so many reads a second."""
    modes = filter(io_modes(server).__contains__, ("buffered", DIRECT))
    every = itertools.product(modes, (1, MOST_SCANS), SCAN_KINDS)
    cases = [Scans(count, node, mode) for mode, count, node in every]
    cases = [case for case in cases if only in f"{case.name} {case.mode}"]
    if not cases:
        return

    rows = []
    with (
        slow_disk(reads_per_second=READS_PER_SECOND) as disk,
        Cluster(server, disk.folder) as cluster,
    ):
        limits = device_limits(disk)
        _create(cluster, SPARSE, LOOKED_UP)
        for case in cases:
            say(f"timing lookups beside {case.name}, {case.mode}")
            runs = take_turns(rounds, [OFF, ON], partial(_beside, cluster, case))
            off, on = ([run.lookup_seconds for run in sample] for sample in runs)
            shares = (statistics.median(run.share_of_cap for run in sample) for sample in runs)
            speeds = (statistics.median(run.rows_per_second for run in sample) for sample in runs)
            rows.append(
                [
                    *(case.name, case.mode, seconds(off), seconds(on), times(ratio(on, off))),
                    ", ".join(f"{share:.0%}" for share in shares),
                    " and ".join(f"{speed:,.0f}" for speed in speeds),
                ]
            )
    header = ["Beside", "I/O", "Lookup, off", "Lookup, on", "Slower"]
    yield Report(limits, [*header, "Scans' share of the cap", "Their rows a second"], rows)


def _repeat_scans(db: Connection, seed: int) -> tuple[float, bool]:
    """Returns one client's queries a second, and whether an error stopped it."""
    chance = random.Random(seed)
    done, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        first = chance.randrange(1, SCATTERED.rows - 300)
        try:
            db.execute(_range_query(SCATTERED, first, chance.randint(200, 300)))
        except psycopg.errors.InternalError_ as error:
            if "no unpinned buffers" not in str(error):
                raise
            return done / (time.perf_counter() - start), True
        done += 1
    return done / elapsed, False


def _crowd(cluster: Cluster, count: int, pool: str, settings: Settings) -> tuple[float, int]:
    """Returns all clients' queries a second, and how many of the clients failed."""
    cluster.start({**IO_MODES["direct-worker"], "shared_buffers": pool, **settings})
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(cluster.connect(INDEX_SCANS_ONLY)) for _ in range(count)]
        for link in links:
            _check_plan(link, _range_query(SCATTERED, 1, 300), "Index Scan")
        # A busy server's pool is full.
        one(links[0], "SELECT pg_prewarm(%s, last_block => 4095)", SCATTERED.name)
        with ThreadPoolExecutor(count) as threads:
            speeds, failures = zip(*threads.map(_repeat_scans, links, range(count)), strict=True)
    return sum(speeds), sum(failures)


def clients(server: Server, rounds: int, only: str) -> Results:
    """Many short scans at once, under direct I/O through the server's three I/O workers."""
    if server.major < 18:
        raise DevError("prefetch-clients needs PostgreSQL 18")
    loads = [*((count, "32MB") for count in (1, 8, 16, 24)), (100, "1600kB")]
    cases = {f"{n} client{'s' * (n > 1)}, {pool} of buffers": (n, pool) for n, pool in loads}
    cases = {name: load for name, load in cases.items() if only in name}
    if not cases:
        return

    rows = []
    with slow_disk() as disk, Cluster(server, disk.folder) as cluster:
        _create(cluster, SCATTERED)
        for name, load in cases.items():
            say(f"timing {name}")
            runs = take_turns(rounds, [OFF, ON], partial(_crowd, cluster, *load))
            off, on = ([speed for speed, _ in sample] for sample in runs)
            failed = [str(sum(failures for _, failures in sample)) for sample in runs]
            rows.append([name, rate(off, 1), rate(on, 1), times(ratio(on, off)), *failed])
    header = ["Case", "Off", "On", "Faster", "Clients that failed, off", "On"]
    yield Report("Queries a second:", header, rows)
