"""Times queries on caches that are proved cold."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bench.layouts import Table
from devtools.cluster import INDEX_SCANS_ONLY, Cluster, Connection, Settings, configure, one
from devtools.host import DevError, say

V = TypeVar("V")
R = TypeVar("R")

BLOCK_SIZE = 8192
DIRECT = "direct-io_uring"

# A run is cold if the device supplied at least this share of the blocks that the server missed.
COLD_SHARE = 0.95

OFF: Settings = {"furrow.prefetch": "off"}
ON: Settings = {"furrow.prefetch": "on"}


@dataclass(frozen=True)
class Case:
    name: str
    table: Table
    query: str  # {t} is the table
    settings: Settings = field(default_factory=dict)
    before: str = ""  # runs on the cold table, untimed
    cached_in: str = ""  # "pool" or "kernel", if the table is not to be cold
    index_warm: bool = True


@dataclass(frozen=True)
class Run:
    seconds: float
    table_reads: int
    index_reads: int
    device_reads: int


def _counters(connection: Connection, table: Table) -> list[int]:
    missed = "SELECT pg_stat_get_xact_blocks_fetched(r) - pg_stat_get_xact_blocks_hit(r)"
    pool = [
        one(connection, f"{missed} FROM to_regclass(%s) r", name)
        for name in (table.name, table.index)
    ]
    if one(connection, "SELECT current_setting('debug_io_direct', true)"):
        return [*pool, sum(pool)]
    accounting = one(connection, "SELECT pg_read_file('/proc/self/io')")
    return [*pool, int(re.findall(r"^read_bytes: (\d+)", accounting, re.M)[0]) // BLOCK_SIZE]


class Bench:
    """A cluster, the tables made in it so far, and one connection."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._tables: set[Table] = set()
        self._connection: Connection | None = None
        with cluster.connect() as connection:
            connection.execute("CREATE EXTENSION pg_buffercache")

    def restart(self, settings: Settings | None = None) -> Connection:
        if self._connection is not None:
            self._connection.close()
        self.cluster.start(settings)
        self._connection = self.cluster.connect()
        return self._connection

    def use_whole_pool(self, table: Table) -> None:
        """The first use of a buffer costs page faults, which a server pays only once."""
        self.make(table)
        assert self._connection is not None
        left = one(self._connection, "SELECT buffers_unused FROM pg_buffercache_summary()")
        while left > 0:
            left -= one(self._connection, "SELECT pg_prewarm(%s)", table.name)
            one(self._connection, "SELECT pg_buffercache_evict_relation(%s)", table.name)

    def make(self, table: Table) -> None:
        if table not in self._tables:
            say(f"making the table {table.name}, {table.rows:,} rows")
            with self.cluster.connect() as connection:
                table.create(connection)
                connection.execute("CHECKPOINT")
            self._tables.add(table)

    def _chill(self, case: Case) -> Connection:
        table = case.table
        self.make(table)

        # Before 18, only a restart empties the pool.
        if self.cluster.server.major < 18 or self._connection is None:
            connection = self.restart()
        else:
            connection = self._connection
            connection.execute("RESET ALL")
            for name in (table.name, table.index):
                connection.execute("SELECT pg_buffercache_evict_relation(%s)", [name])

        if case.cached_in != "kernel":
            self.cluster.drop_from_kernel_cache(connection, [table.name, table.index])
        if case.cached_in:
            mode = "buffer" if case.cached_in == "pool" else "read"
            one(connection, "SELECT pg_prewarm(%s, %s)", table.name, mode)
        if case.index_warm:
            one(connection, "SELECT pg_prewarm(%s)", table.index)
        return connection

    def run(self, case: Case, settings: Settings) -> Run:
        connection = self._chill(case)
        configure(connection, {**INDEX_SCANS_ONLY, **case.settings, **settings})
        query = case.query.format(t=case.table.name)
        if case.before:
            connection.execute(case.before.format(t=case.table.name))

        # Planning may read catalogs and the ends of the index, which is not what is timed.
        plan = connection.execute(f"EXPLAIN {query.split(';')[0]}").fetchall()
        if ("parallel" in case.name) != ("Parallel Index" in str(plan)):
            raise DevError(f"{case.name} has the wrong plan: {plan}")

        with connection.transaction():
            before = _counters(connection, case.table)
            elapsed = timed(connection, query)
            after = _counters(connection, case.table)
        run = Run(elapsed, *(a - b for a, b in zip(after, before, strict=True)))

        if not case.cached_in and run.device_reads < max(COLD_SHARE * run.table_reads, 1):
            raise DevError(f"{case.name} was not cold: {run}")
        return run


def timed(connection: Connection, statement: str) -> float:
    start = time.perf_counter()
    connection.execute(statement)
    return time.perf_counter() - start


def take_turns(rounds: int, variants: Sequence[V], run: Callable[[V], R]) -> list[list[R]]:
    """Runs each variant once a round, each round starting with the next."""
    runs: list[list[R]] = [[] for _ in variants]
    for first in range(rounds):
        for step in range(len(variants)):
            turn = (first + step) % len(variants)
            runs[turn].append(run(variants[turn]))
    return runs


def off_and_on(bench: Bench, case: Case, rounds: int) -> list[list[Run]]:
    say(f"timing {case.name}")
    return take_turns(rounds, [OFF, ON], lambda settings: bench.run(case, settings))


def elapsed(runs: Sequence[Run]) -> list[float]:
    return [run.seconds for run in runs]
