"""pg_furrow compare beside an export of both tables."""

import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from bench.export import CACHE_ALL, PAYLOAD
from bench.measure import take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster
from devtools.host import Command, DevError, need_packages, say, scratch
from devtools.server import Server

SIZES = {"small": 500_000, "large": 5_000_000}
DIFFERENT = 5  # the exit status


def _fill(cluster: Cluster) -> None:
    with cluster.connect() as connection:
        for table, rows in SIZES.items():
            say(f"making the table {table}, {rows:,} rows")
            connection.execute(f"""
                CREATE TABLE {table} AS
                    SELECT i::bigint AS id, {PAYLOAD} AS payload FROM generate_series(1, {rows}) i;
                ALTER TABLE {table} ADD PRIMARY KEY (id);
                CREATE VIEW {table}_ten AS SELECT id,
                    CASE WHEN id % {rows // 10} <> 0 THEN payload END AS payload FROM {table};
                CREATE VIEW {table}_all AS SELECT id, '' AS payload FROM {table}""")
            connection.execute(f"VACUUM (FREEZE, ANALYZE) {table}")
        connection.execute("CHECKPOINT")


def _pump(source: socket.socket, target: socket.socket) -> int:
    count = 0
    while data := source.recv(1 << 16):
        target.sendall(data)
        count += len(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
    return count


@contextlib.contextmanager
def _relay(cluster: Cluster, counts: list[Future[int]]) -> Iterator[str]:
    """Yields a connection string for the cluster, and counts the bytes that pass each way."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

        def accept() -> None:
            while True:
                client = sockets.enter_context(listener.accept()[0])
                backend = sockets.enter_context(socket.socket(socket.AF_UNIX))
                backend.connect(f"{cluster.socket}/.s.PGSQL.{cluster.port}")
                counts.extend(
                    [pool.submit(_pump, client, backend), pool.submit(_pump, backend, client)]
                )

        sockets = stack.enter_context(contextlib.ExitStack())
        pool = stack.enter_context(ThreadPoolExecutor(16))
        pool.submit(accept)
        stack.callback(listener.shutdown, socket.SHUT_RDWR)  # which ends accept()
        yield f"host=127.0.0.1 port={listener.getsockname()[1]} user=postgres dbname=postgres"


class Pair:
    """Two clusters with the same tables."""

    def __init__(self, clusters: Sequence[Cluster], folder: Path) -> None:
        self.clusters, self.folder = clusters, folder
        self.tool = clusters[0].server.tool
        self.addresses = [cluster.conninfo() for cluster in clusters]

    def time(self, commands: Sequence[Command], status: int = 0) -> float:
        """Runs the commands at the same time."""
        start = time.perf_counter()
        env, nowhere = self.clusters[0].env(), subprocess.DEVNULL
        clients = [subprocess.Popen(c, env=env, stdout=nowhere, stderr=nowhere) for c in commands]
        if {client.wait() for client in clients} != {status}:
            raise DevError(f"{commands} did not exit with {status}")
        return time.perf_counter() - start

    def compare(self, table: str, copy: str, addresses: Sequence[str]) -> Command:
        first, second = addresses
        return [self.tool, "compare", "-t", table, "--with-table", copy, "--with", second, first]

    def export(self, table: str, address: str) -> Command:
        return [self.tool, "export", "-t", table, address]

    def transferred(self, table: str, copy: str) -> int:
        counts: list[Future[int]] = []
        with _relay(self.clusters[0], counts) as first, _relay(self.clusters[1], counts) as second:
            self.time([self.compare(table, copy, [first, second])], DIFFERENT * (table != copy))
        return sum(count.result() for count in counts)


def _times(pair: Pair, rounds: int) -> Report:
    variants = {
        "`export` of both at once": [pair.export("large", address) for address in pair.addresses],
        "`compare`": [pair.compare("large", "large", pair.addresses)],
    }
    runs = take_turns(rounds, list(variants.values()), pair.time)
    rows = [
        [name, seconds(elapsed), times(ratio(runs[0], elapsed))]
        for name, elapsed in zip(variants, runs, strict=True)
    ]
    return Report(f"{SIZES['large']:,} equal rows:", ["Command", "Time", "Faster"], rows)


def _costs(pair: Pair) -> Report:
    # A child of this process would be charged with this process's memory.
    need_packages("time")
    peak = pair.folder / "peak"
    rows = []
    for suffix, differing in (("", "none"), ("_ten", "10"), ("_all", "all")):
        for table, size in SIZES.items():
            compare = pair.compare(table, table + suffix, pair.addresses)
            watched: Command = ["/usr/bin/time", "-qf%M", "-o", peak, *compare]
            elapsed = pair.time([watched], DIFFERENT if suffix else 0)
            memory = f"{int(peak.read_text()) / 1024:.0f} MB"
            traffic = f"{pair.transferred(table, table + suffix) / 1e6:.2f} MB"
            rows.append([f"{size:,}", differing, seconds([elapsed]), traffic, memory])
    return Report("One run each:", ["Rows", "Differing", "Time", "Transferred", "Memory"], rows)


def run(server: Server, rounds: int, only: str) -> Results:
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(Cluster(server)).create(CACHE_ALL) for _ in range(2)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(_fill, clusters))
        pair = Pair(clusters, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch()))))
        if only in "time":
            yield _times(pair, rounds)
        if only in "costs":
            yield _costs(pair)
