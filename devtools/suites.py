"""PostgreSQL's own regression and isolation suites, on a server that preloads pg_furrow."""

import re
import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from devtools.cluster import INDEX_SCANS_ONLY, Cluster, Settings, one
from devtools.host import DevError, as_server, give_to_server, run, say
from devtools.server import Server

# What pg_regress sets on a server of its own, where a Cluster differs.
AS_PG_REGRESS: Settings = {"autovacuum": "on", "max_prepared_transactions": 2}

FORCED: Settings = {"furrow.debug_force_prefetch": "on"}

MODES: dict[str, Settings] = {
    "default": {},
    # A pool that holds the suites' tables would leave nothing to prefetch. One under 11 MB
    # would synchronize scans of tenk1, which changes the order of rows on stock too.
    "forced": {**FORCED, "shared_buffers": "16MB"},
}

# For suites whose tables are tiny. Those of the isolation suite also need _evicting().
TINY_POOL: Settings = {"shared_buffers": "2MB", "max_connections": 16, "max_wal_senders": 0}

# Each suite's driver and schedule, by its folder below src/test.
SUITES = {
    "regress": ("pg_regress", "parallel_schedule"),
    "isolation": ("pg_isolation_regress", "isolation_schedule"),
}

# The libraries that the suites load from their own folder.
LIBRARIES = ("src/test/regress/regress.c", "contrib/spi/refint.c", "contrib/spi/autoinc.c")


@dataclass
class Outcome:
    total: int
    failed: list[str]

    def __str__(self) -> str:
        return f"{self.total - len(self.failed)} of {self.total} passed"


def check_source(server: Server, source: Path) -> None:
    try:
        configure = (source / "configure.ac").read_text()
    except OSError as error:
        raise DevError(f"{source} is not PostgreSQL's source: {error.strerror}") from error
    if f"[PostgreSQL], [{server.version}]" not in configure:
        raise DevError(f"{source} is not the source of PostgreSQL {server.version}")


def build_libraries(server: Server, source: Path, folder: Path) -> None:
    for library in (source / name for name in LIBRARIES):
        headers = [f"-I{server.folder('INCLUDEDIR-SERVER')}", f"-I{server.source / 'src/port'}"]
        flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-DREFINT_VERBOSE", *headers]
        run(["cc", *flags, library, "-o", folder / f"{library.stem}.so"])


def installed_driver(server: Server, suite: str) -> Path:
    return server.folder("PGXS").parent.parent / "test" / suite / SUITES[suite][0]


def drive(
    cluster: Cluster, folder: Path, suite: str, arguments: Sequence[str], name: str
) -> Outcome:
    """Runs a suite's driver on the tests in a folder, and keeps any differences as NAME.diffs."""
    server = cluster.server
    driver = installed_driver(server, suite)
    # The server writes there, and the driver finds the isolation tester beside itself.
    shutil.copytree(driver.parent, folder, dirs_exist_ok=True)
    give_to_server(folder)
    options = [f"--bindir={server.folder('BINDIR')}", "--dlpath=."]
    command = as_server([folder / driver.name, *options, *arguments])
    done = subprocess.run(command, cwd=folder, env=cluster.env(), capture_output=True, text=True)

    diffs = folder / "regression.diffs"
    failed = []
    if diffs.exists():
        failed = re.findall(
            r"^\+\+\+ .*/results/(.+)\.out", diffs.read_text(errors="replace"), re.M
        )
        say(f"differences: {shutil.copy(diffs, server.home / f'{name}.diffs')}")
    if done.returncode != 0 and not failed:
        raise DevError(f"{driver.name} failed:\n{done.stdout}{done.stderr}")
    return Outcome(len(list((folder / "results").glob("*.out"))), failed)


def blocks_requested(cluster: Cluster) -> int:
    with cluster.connect() as db:
        return int(one(db, "SELECT blocks_requested FROM furrow.stats"))


def refuse_failures(failed: Sequence[str]) -> None:
    if failed:
        raise DevError(f"these of PostgreSQL's tests failed: {', '.join(failed)}")


@contextmanager
def _evicting(cluster: Cluster) -> Iterator[None]:
    """Keeps turning the pool over, so that even a table that was just made has to be read."""
    finished = threading.Event()
    settings: Settings = {"furrow.prefetch": "off", **INDEX_SCANS_ONLY}
    with cluster.connect(settings) as db, ThreadPoolExecutor(1) as pool:
        db.execute("CREATE TABLE ballast (id int PRIMARY KEY, pad text) WITH (fillfactor = 10)")
        db.execute("INSERT INTO ballast SELECT i, repeat('x', 900) FROM generate_series(1, 900) i")

        def scan() -> None:
            while not finished.is_set():
                db.execute("SELECT count(pad) FROM ballast WHERE id > 0")

        scanning = pool.submit(scan)
        try:
            yield
        finally:
            finished.set()
        scanning.result()


def _run(server: Server, source: Path, suite: str, mode: str) -> list[str]:
    """Returns the names of the tests that failed."""
    with Cluster(server) as cluster:
        evicts = (suite, mode) == ("isolation", "forced")
        pool = TINY_POOL if evicts else {}
        cluster.create({**AS_PG_REGRESS, **MODES[mode], **pool})
        folder = cluster.home / suite
        shutil.copytree(source / "src/test" / suite, folder)
        if suite == "regress":
            build_libraries(server, source, folder)
        schedule = f"--schedule={SUITES[suite][1]}"
        with _evicting(cluster) if evicts else nullcontext():
            outcome = drive(cluster, folder, suite, [schedule], f"{suite}-{mode}")
        requested = blocks_requested(cluster)

    say(f"{suite}, {mode}: {outcome}; {requested} blocks prefetched")
    if mode == "forced" and requested == 0:
        raise DevError(f"nothing was prefetched, so {suite} has proved nothing")
    return outcome.failed


def run_suites(server: Server, source: Path) -> None:
    failed = [
        f"{test} ({mode})"
        for mode in MODES
        for suite in SUITES
        for test in _run(server, source, suite, mode)
    ]
    refuse_failures(failed)
