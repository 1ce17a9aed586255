"""pg_furrow export beside psql's COPY, on one server and on three nodes."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.disk import slow_disk
from bench.measure import take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster, Connection, one
from devtools.host import Command, DevError, need_packages, run, say, scratch
from devtools.server import Server

ROWS = 2_000_000
READERS = (1, 2, 3, 6, 12)
NODE_MEGABYTES_PER_SECOND = 30
CACHE_ALL = {"shared_buffers": "1GB", "max_wal_size": "16GB"}
CODE = "furrow.hash_code(id)"

# With the key, a row is about 100 bytes of CSV.
PAYLOAD = "repeat(md5(i::text), 3)"


@dataclass(frozen=True)
class Timing:
    seconds: float
    client_cpu: float
    server_cpu: float


def fill(connection: Connection, table: str, rows: int, tablets: bool = True) -> None:
    say(f"making the table {table}, {rows:,} rows")
    partitioning = f"PARTITION BY RANGE ({CODE})" if tablets else ""
    connection.execute(f"CREATE TABLE {table} (id bigint, payload text) {partitioning}")
    if tablets:
        connection.execute(f"SELECT furrow.create_tablets('{table}', 6)")
    connection.execute(f"INSERT INTO {table} SELECT i, {PAYLOAD} FROM generate_series(1, {rows}) i")
    connection.execute(f"VACUUM (FREEZE, ANALYZE) {table}")
    connection.execute("CHECKPOINT")


def server_cpu(cluster: Cluster) -> float:
    """The CPU seconds of the backends that have ended, once the clients' all have."""
    postmaster = (cluster.data / "postmaster.pid").read_text().split()[0]
    time.sleep(0.05)
    fields = Path(f"/proc/{postmaster}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


class Exports:
    """Times clients of one cluster, and checks that they wrote every row."""

    def __init__(self, cluster: Cluster, folder: Path, rows: int) -> None:
        self.cluster, self.folder, self.rows = cluster, folder, rows

    def time(self, commands: Sequence[Command]) -> Timing:
        server_before, before = server_cpu(self.cluster), os.times()
        start = time.perf_counter()
        clients = [subprocess.Popen(command, env=self.cluster.env()) for command in commands]
        if {client.wait() for client in clients} != {0}:
            raise DevError(f"{commands} failed")
        elapsed = time.perf_counter() - start
        client_cpu = sum(os.times()[2:4]) - sum(before[2:4])
        server_used = server_cpu(self.cluster) - server_before

        written = 0
        for file in self.folder.iterdir():
            with file.open("rb") as lines:
                written += sum(
                    block.count(b"\n") for block in iter(lambda: lines.read(1 << 20), b"")
                )
            file.unlink()
        if written != self.rows:
            raise DevError(f"{commands} wrote {written} rows")
        return Timing(elapsed, client_cpu, server_used)

    def psql(self, *connections: Sequence[str]) -> Callable[[], Timing]:
        """One psql for each list of relations or queries."""
        psql = self.cluster.server.program("psql")
        copy = "--command=COPY {} TO STDOUT (FORMAT csv)"
        commands: list[Command] = [
            [psql, "-Xq", "-o", self.folder / str(i), *map(copy.format, sources)]
            for i, sources in enumerate(connections)
        ]
        return lambda: self.time(commands)

    def tool(self, table: str, jobs: int, sync: bool = False) -> Callable[[], Timing]:
        """Like psql, it does not wait for the disk unless asked."""
        options = ["-q", "--no-header", f"--jobs={jobs}", *([] if sync else ["--no-sync"])]
        tool = self.cluster.server.tool
        return lambda: self.time([[tool, "export", "-t", table, "-o", self.folder / "0", *options]])


@contextlib.contextmanager
def _exports(server: Server, rows: int) -> Iterator[Exports]:
    with Cluster(server) as cluster, tempfile.TemporaryDirectory(dir=scratch()) as folder:
        yield Exports(cluster.create(CACHE_ALL), Path(folder), rows)


def _compare(
    variants: Mapping[str, Callable[[], Timing]],
    rounds: int,
    before: Callable[[], None] = lambda: None,
) -> dict[str, list[Timing]]:
    def turn(name: str) -> Timing:
        before()
        return variants[name]()

    return dict(zip(variants, take_turns(rounds, list(variants), turn), strict=True))


def _report(title: str, timings: Mapping[str, list[Timing]], with_cpu: bool) -> Report:
    baseline = [timing.seconds for timing in next(iter(timings.values()))]
    rows = []
    for name, runs in timings.items():
        elapsed = [timing.seconds for timing in runs]
        rows.append([name, seconds(elapsed), times(ratio(baseline, elapsed))])
        if with_cpu:
            share = statistics.median(timing.client_cpu / timing.server_cpu for timing in runs)
            rows[-1].append(f"{share:.0%}")
    return Report(
        title, ["Export", "Time", "Faster", "Client's CPU / server's"][: len(rows[0])], rows
    )


def _rows_read(connection: Connection) -> Report:
    rows = []
    for condition in (
        "true",
        f"{CODE} >= 10922 AND {CODE} < 21845",
        f"{CODE} >= 5000 AND {CODE} < 16000",
        f"{CODE} % 6 = 1",
    ):
        with connection.transaction():
            connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")
            counter = "SELECT sum(pg_stat_get_xact_tuples_returned(tablet)) FROM furrow.tablets"
            before = one(connection, counter)
            found = one(connection, f"SELECT count(*) FROM jobs WHERE {condition}")
            rows.append([f"`{condition}`", f"{found:,}", f"{one(connection, counter) - before:,}"])
    return Report("", ["Condition", "Rows returned", "Rows read"], rows)


def _tablets(connection: Connection) -> list[str]:
    listed = connection.execute("SELECT tablet::text FROM furrow.tablets ORDER BY start_hash_code")
    return [name for (name,) in listed]


def one_server(server: Server, rounds: int, only: str) -> Results:
    with _exports(server, ROWS) as exports, exports.cluster.connect() as connection:
        if only in "tablets":
            fill(connection, "jobs", ROWS)
            yield _rows_read(connection)
            tablets = _tablets(connection)
            variants = {
                "one psql `COPY`": exports.psql(["(TABLE jobs)"]),
                "two psql `COPY`s, three tablets each": exports.psql(tablets[:3], tablets[3:]),
                **{f"`-j {jobs}`": exports.tool("jobs", jobs) for jobs in READERS},
                "`-j 2`, with fsync": exports.tool("jobs", 2, sync=True),
            }
            yield _report("Six tablets:", _compare(variants, rounds), True)

        if only in "plain":
            fill(connection, "plain", ROWS, tablets=False)
            middle = one(connection, "SELECT relpages / 2 FROM pg_class WHERE relname = 'plain'")
            halves = [
                [f"(SELECT * FROM plain WHERE ctid {op} '({middle},0)')"] for op in ("<", ">=")
            ]
            variants = {
                "one psql `COPY`": exports.psql(["plain"]),
                "two psql `COPY`s, by `ctid`": exports.psql(*halves),
                "`-j 2`": exports.tool("plain", 2),
            }
            yield _report("A plain table:", _compare(variants, rounds), True)


def nodes(server: Server, rounds: int, only: str) -> Results:
    with contextlib.ExitStack() as stack:
        exports = stack.enter_context(_exports(server, ROWS))
        connection = stack.enter_context(exports.cluster.connect())
        fill(connection, "jobs", ROWS)
        connection.execute("CREATE EXTENSION postgres_fdw")
        clusters = []
        for name in "abc":
            disk = stack.enter_context(slow_disk(NODE_MEGABYTES_PER_SECOND))
            clusters.append(stack.enter_context(Cluster(server, disk.folder)).create_node())
            connection.execute(f"""
                CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS
                    (host '127.0.0.1', port '{clusters[-1].port}', dbname 'postgres');
                CREATE USER MAPPING FOR postgres SERVER {name} OPTIONS (user 'postgres')""")
        say("placing the tablets")
        run([server.tool, "place", "-t", "jobs", "--servers", "a,b,c"], env=exports.cluster.env())

        def chill() -> None:
            for cluster in clusters:
                cluster.start()
                with cluster.connect() as node:
                    cluster.drop_from_kernel_cache(node, _tablets(node))

        variants = {f"`-j {jobs}`": exports.tool("jobs", jobs) for jobs in READERS}
        variants["one psql `COPY`, through postgres_fdw"] = exports.psql(["(TABLE jobs)"])
        chosen = {name: variant for name, variant in variants.items() if only in name}
        yield _report("", _compare(chosen, rounds, chill), False)


def memory(server: Server, rounds: int, only: str) -> Results:
    # A child of this process would be charged with this process's memory.
    need_packages("time")
    report = []
    with _exports(server, 0) as exports, exports.cluster.connect() as connection:
        for table, rows in (("small", ROWS), ("large", ROWS * 10)):
            fill(connection, table, rows)
            report.append([f"{rows:,}"])
            for options in (["-j2"], ["-j12"], ["-j12", "-Zzstd"]):
                peak = exports.folder / "peak"
                export: Command = [server.tool, "export", "-t", table, "-o", os.devnull, *options]
                run(["/usr/bin/time", "-f%M", "-o", peak, *export], env=exports.cluster.env())
                report[-1].append(f"{int(peak.read_text()) / 1024:.0f} MB")
    yield Report(
        "The tool's peak memory:", ["Rows", "`-j 2`", "`-j 12`", "`-j 12 -Z zstd`"], report
    )


def demo(server: Server, rounds: int) -> tuple[list[float], list[float]]:
    with _exports(server, ROWS // 2) as exports, exports.cluster.connect() as connection:
        fill(connection, "jobs", exports.rows)
        variants = {"copy": exports.psql(["(TABLE jobs)"]), "tool": exports.tool("jobs", 2)}
        copy, tool = _compare(variants, rounds).values()
    return [timing.seconds for timing in copy], [timing.seconds for timing in tool]
