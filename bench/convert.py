"""pg_furrow convert and place, under an application that goes on working."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from bench.live import Application, Load, Stall, schema
from bench.report import Report, Results, rate, seconds
from devtools.cluster import Cluster, Settings
from devtools.host import DevError, run, say
from devtools.server import Server

SETTINGS: Settings = {
    "shared_buffers": "1GB",
    "max_wal_size": "16GB",
    "fsync": "on",
    "autovacuum": "on",
}

# How long the load runs by itself, at the start and after each command.
SETTLE_SECONDS = 1

CONVERSIONS = {
    "`convert` to 8 tablets": ["convert", "--tablets=8"],
    "`convert` back": ["convert", "--plain"],
}
MOVES = {
    "`place` on three nodes": ["place", "--servers=n0,n1,n2", "--drop-primary-key"],
    "`place` back": ["place", "--coordinator"],
}


@dataclass(frozen=True)
class Run:
    seconds: float
    stall: Stall
    rate: float
    errors: int


def _tool(cluster: Cluster, arguments: Sequence[str]) -> None:
    run([cluster.server.tool, *arguments, "--table=accounts", "-dpostgres"], env=cluster.env())


def _time(cluster: Cluster, app: Application, arguments: Sequence[str]) -> Run:
    app.take_longest()
    commits, errors, start = app.commits, app.errors.total(), time.perf_counter()
    _tool(cluster, arguments)
    elapsed, commits = time.perf_counter() - start, app.commits - commits
    time.sleep(SETTLE_SECONDS)
    return Run(elapsed, app.take_longest(), commits / elapsed, app.errors.total() - errors)


def _rows(
    cluster: Cluster, load: Load, commands: dict[str, list[str]], rounds: int
) -> list[list[str]]:
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    with Application(load, cluster.connect) as app:
        time.sleep(SETTLE_SECONDS)
        for _ in range(rounds):
            for name, arguments in commands.items():
                say(f"timing {name}")
                runs[name].append(_time(cluster, app, arguments))
    if faults := app.faults():
        raise DevError(f"the table is not what the clients committed: {faults[:5]}")
    return [
        [
            f"{load.rows:,}",
            name,
            seconds([each.seconds for each in own]),
            seconds([each.stall.whole for each in own]),
            seconds([each.stall.before_commit for each in own]),
            rate([each.rate for each in own]),
            str(sum(each.errors for each in own)),
            str(len(faults)),
        ]
        for name, own in runs.items()
    ]


def _make_table(cluster: Cluster, rows: int, foreign_key: bool) -> None:
    say(f"making the table accounts, {rows:,} rows")
    with cluster.connect() as connection:
        connection.execute(schema(rows, foreign_key))
        connection.execute("VACUUM")
        connection.execute("CHECKPOINT")


def _report(rows: list[list[str]]) -> Report:
    header = [
        "Rows",
        "Command",
        "Time",
        "Longest stall",
        "Before `COMMIT`",
        "Transactions a second",
    ]
    return Report("", [*header, "Client errors", "Lost writes"], rows)


def convert(server: Server, rounds: int, only: str) -> Results:
    report = []
    for rows in (size for size in (1_000_000, 10_000_000) if only in f"{size:,}"):
        with Cluster(server) as cluster:
            _make_table(cluster.create(SETTINGS), rows, foreign_key=True)
            report += _rows(cluster, Load(rows), CONVERSIONS, rounds)
    yield _report(report)


def place(server: Server, rounds: int, only: str) -> Results:
    load = Load(1_000_000, changes_keys=False)
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(server)).create(SETTINGS)
        with cluster.connect() as connection:
            connection.execute("CREATE EXTENSION postgres_fdw")
            for number in range(3):
                node = stack.enter_context(Cluster(server)).create_node(SETTINGS)
                connection.execute(f"""
                    CREATE SERVER n{number} FOREIGN DATA WRAPPER postgres_fdw
                        OPTIONS (host '127.0.0.1', port '{node.port}', dbname 'postgres');
                    CREATE USER MAPPING FOR postgres SERVER n{number} OPTIONS (user 'postgres')""")
        _make_table(cluster, load.rows, foreign_key=False)
        _tool(cluster, ["convert", "--tablets=8"])
        yield _report(_rows(cluster, load, MOVES, rounds))
