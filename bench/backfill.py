"""pg_furrow run with :slice, beside one UPDATE of the whole table."""

import re
import statistics
import time
from dataclasses import dataclass

from bench.measure import take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import Cluster, Settings, one
from devtools.host import Command, DevError, need_packages, run, say
from devtools.server import Server

SIZES = (500_000, 5_000_000)
UPDATE = "UPDATE users SET domain = split_part(email, '@', 2)"

SETTINGS: Settings = {
    "shared_preload_libraries": "",
    "shared_buffers": "1GB",
    "max_wal_size": "16GB",
    "fsync": "on",
    # The log gives the start and the end of each transaction, to the millisecond.
    "log_min_duration_statement": 0,
    "log_line_prefix": "%n %a %p ",
}
LOGGED = re.compile(
    r"^([\d.]+) (?:psql|pg_furrow) (\d+) LOG:  duration: ([\d.]+) ms  "
    r"(?:statement|execute <unnamed>): (BEGIN|COMMIT)",
    re.M,
)


@dataclass(frozen=True)
class Backfill:
    seconds: float
    longest_transaction: float
    megabytes: float


def _make_template(cluster: Cluster, rows: int) -> None:
    say(f"making the table users, {rows:,} rows")
    with cluster.connect() as connection:
        connection.execute("DROP DATABASE IF EXISTS original")
        connection.execute("CREATE DATABASE original")
    with cluster.connect(database="original") as connection:
        connection.execute(f"""
            CREATE TABLE users (id bigint, email text, domain text);
            INSERT INTO users
                SELECT i, md5(i::text) || '@example.org' FROM generate_series(1, {rows}) i;
            ALTER TABLE users ADD PRIMARY KEY (id)""")
        connection.execute("VACUUM (FREEZE, ANALYZE) users")


def _longest_transaction(log: str) -> float:
    begun: dict[str, float] = {}
    lengths = []
    for end, backend, milliseconds, word in LOGGED.findall(log):
        if word == "BEGIN":
            begun[backend] = float(end) - float(milliseconds) / 1000
        else:
            lengths.append(float(end) - begun.pop(backend))
    return max(lengths)


def _backfill(cluster: Cluster, rows: int, command: Command) -> Backfill:
    """Runs the command on a new copy of the table, and checks that it did every row."""
    with cluster.connect() as connection:
        connection.execute("CREATE DATABASE copy TEMPLATE original STRATEGY file_copy")

    # A child of this process would be charged with this process's memory.
    peak = cluster.home / "peak"
    logged = len(cluster.log.read_text())
    start = time.perf_counter()
    run(["/usr/bin/time", "-f%M", "-o", peak, *command, "-d", "copy"], env=cluster.env())
    elapsed = time.perf_counter() - start
    longest = _longest_transaction(cluster.log.read_text()[logged:])

    with cluster.connect(database="copy") as connection:
        if one(connection, "SELECT count(*) FROM users WHERE domain = 'example.org'") != rows:
            raise DevError(f"{command} missed rows")
    with cluster.connect() as connection:
        connection.execute("DROP DATABASE copy")
    return Backfill(elapsed, longest, int(peak.read_text()) / 1024)


def _row(rows: int, name: str, runs: list[Backfill], baseline: list[Backfill]) -> list[str]:
    whole = [each.seconds for each in baseline]
    elapsed = [each.seconds for each in runs]
    longest = [each.longest_transaction for each in runs]
    return [
        f"{rows:,}",
        name,
        seconds(elapsed),
        times(ratio(whole, elapsed)),
        seconds(longest),
        f"1/{ratio(whole, longest):.0f}",
        f"{statistics.median(each.megabytes for each in runs):.1f} MB",
    ]


def by_key(server: Server, rounds: int, only: str) -> Results:
    need_packages("time")
    sliced = f"--query={UPDATE} WHERE :slice"
    variants: dict[str, Command] = {
        "one `UPDATE` in psql": [server.program("psql"), "-Xq1", "-c", UPDATE],
        "`run -j 2`": [server.tool, "run", "-q", "--name=fill", "--table=users", "-j2", sliced],
    }
    report = []
    with Cluster(server) as cluster:
        cluster.create().start(SETTINGS)
        for rows in (size for size in SIZES if only in f"{size:,}"):
            _make_template(cluster, rows)

            def turn(command: Command, rows: int = rows) -> Backfill:
                return _backfill(cluster, rows, command)

            runs = take_turns(rounds, list(variants.values()), turn)
            for name, own in zip(variants, runs, strict=True):
                report.append(_row(rows, name, own, runs[0]))
    header = ["Rows", "Backfill", "Time", "Faster", "Longest transaction", "Of the `UPDATE`"]
    yield Report("", [*header, "Client's memory"], report)
