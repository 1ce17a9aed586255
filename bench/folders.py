"""pg_furrow export into a folder, and import from it beside psql's \\copy."""

import contextlib
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.export import CACHE_ALL, fill, server_cpu
from bench.measure import take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster, Connection, one
from devtools.host import Command, DevError, need_packages, run, scratch
from devtools.server import Server

ROWS = 5_000_000
SIZES = {"small": ROWS // 10, "large": ROWS}
DISCARD = "--output=/dev/null"


class Rig:
    """A cluster with the tables of SIZES, and a folder to work in."""

    def __init__(self, cluster: Cluster, connection: Connection, folder: Path) -> None:
        self.cluster, self.connection, self.folder = cluster, connection, folder
        self.out = folder / "out"
        self.peak_megabytes = 0.0
        self.cpu_seconds = 0.0

    def time(self, command: Command) -> float:
        """Also notes the command's processor time and peak memory."""
        usage = self.folder / "usage"
        start = time.perf_counter()
        run(["/usr/bin/time", "-f%M %U %S", "-o", usage, *command], env=self.cluster.env())
        elapsed = time.perf_counter() - start
        peak, user, system = map(float, usage.read_text().split())
        self.peak_megabytes, self.cpu_seconds = peak / 1024, user + system
        return elapsed

    def export(self, table: str, *options: str) -> float:
        shutil.rmtree(self.out, ignore_errors=True)
        tool = self.cluster.server.tool
        if DISCARD in options:
            return self.time([tool, "export", "-t", table, "-j2", *options])
        elapsed = self.time(
            [tool, "export", "-t", table, "-j2", "--no-sync", "-o", f"{self.out}/", *options]
        )
        if json.loads((self.out / "manifest.json").read_text())["rows"] != SIZES[table]:
            raise DevError(f"the export of {table} is not whole")
        return elapsed

    def load(self, command: Command, rows: int) -> float:
        """Times a command that fills the table "loaded", which is new each time."""
        self.connection.execute("DROP TABLE IF EXISTS loaded; CREATE TABLE loaded (LIKE large)")
        self.connection.execute("CHECKPOINT")
        elapsed = self.time(command)
        if one(self.connection, "SELECT count(*) FROM loaded") != rows:
            raise DevError(f"{command} did not load {rows} rows")
        return elapsed


@contextlib.contextmanager
def _rig(server: Server) -> Iterator[Rig]:
    need_packages("time")
    with (
        Cluster(server) as cluster,
        tempfile.TemporaryDirectory(dir=scratch()) as folder,
        cluster.create(CACHE_ALL).connect() as connection,
    ):
        for table, rows in SIZES.items():
            fill(connection, table, rows, tablets=False)
        yield Rig(cluster, connection, Path(folder))


def exports(server: Server, rounds: int, only: str) -> Results:
    variants: dict[str, list[str]] = {
        "`--no-checksums`": ["--no-checksums"],
        "to `/dev/null`, so without the file system's share": [DISCARD],
        "with SHA-256": [],
        "with SHA-256, `-Z zstd`": ["-Zzstd"],
    }
    chosen = [name for name in variants if only in name]
    with _rig(server) as rig:

        def turn(name: str) -> tuple[float, float, float]:
            before = server_cpu(rig.cluster)
            elapsed = rig.export("large", *variants[name])
            return elapsed, rig.cpu_seconds / (server_cpu(rig.cluster) - before), rig.peak_megabytes

        rows = []
        for name, runs in zip(chosen, take_turns(rounds, chosen, turn), strict=True):
            elapsed, shares, peaks = zip(*runs, strict=True)
            rig.export("small", *variants[name])
            memory = [f"{peak:.0f} MB" for peak in (rig.peak_megabytes, max(peaks))]
            rows.append([name, seconds(elapsed), f"{statistics.median(shares):.0%}", *memory])
    header = ["Export with `-j 2`", "Time", "Client's CPU / server's"]
    yield Report("", [*header, *(f"Memory, {count:,} rows" for count in SIZES.values())], rows)


def imports(server: Server, rounds: int, only: str) -> Results:
    with _rig(server) as rig:
        whole = rig.folder / "whole.csv"
        psql: Command = [server.program("psql"), "-Xqc"]
        tool: Command = [server.tool, "import", "-i", rig.out, "-t", "loaded", "-j2"]
        variants: dict[str, Command] = {
            "one psql `\\copy`": [*psql, f"\\copy loaded FROM '{whole}' (FORMAT csv)"],
            "`import -j 2`": tool,
        }
        rig.export("small")
        rig.load(tool, SIZES["small"])
        peaks = [rig.peak_megabytes]
        rig.export("large")
        rig.load(tool, ROWS)
        peaks.append(rig.peak_megabytes)

        rig.time([*psql, f"\\copy large TO '{whole}' (FORMAT csv)"])
        runs = take_turns(rounds, list(variants.values()), lambda command: rig.load(command, ROWS))
    yield Report(
        "",
        ["Load", "Time", "Faster"],
        [
            [name, seconds(elapsed), times(ratio(runs[0], elapsed))]
            for name, elapsed in zip(variants, runs, strict=True)
        ],
    )
    yield Report(
        "The tool's peak memory:",
        ["Rows", "`import -j 2`"],
        [[f"{n:,}", f"{peak:.0f} MB"] for n, peak in zip(SIZES.values(), peaks, strict=True)],
    )
