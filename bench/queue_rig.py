"""What the queue benchmarks share: databases that start alike, and twelve workers."""

import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from devtools.cluster import Cluster, Connection, Settings
from devtools.host import DevError, say
from devtools.server import Server

WORKERS = 12

SETTINGS: Settings = {
    "fsync": "on",
    "autovacuum": "on",
    "shared_buffers": "4GB",
    "min_wal_size": "4GB",
    "max_wal_size": "20GB",
    "checkpoint_timeout": "1h",
}


@dataclass(frozen=True)
class Load:
    batch: int
    synchronous_commit: str

    def __str__(self) -> str:
        return f"batch {self.batch}, sync {self.synchronous_commit}"


LOADS = [Load(batch, commit) for batch in (10, 1) for commit in ("off", "on")]


@dataclass(frozen=True)
class Shift:
    """One run of the workers."""

    seconds: float
    progress: list[tuple[float, float]]  # for each second, how often the script ran


def loads(only: str) -> list[Load]:
    return [load for load in LOADS if only in str(load)]


class Rig:
    def __init__(self, cluster: Cluster, admin: Connection) -> None:
        self._cluster = cluster
        self._admin = admin

    def connect(self, database: str) -> Connection:
        return self._cluster.connect(database=database)

    def make_templates(self, statements: Mapping[str, Sequence[str]]) -> None:
        def fill(name: str) -> None:
            with self.connect(f"{name}_template") as db:
                for statement in [*statements[name], "VACUUM (FREEZE, ANALYZE)"]:
                    db.execute(statement)

        say("making the tables")
        for name in statements:
            self._admin.execute(f"CREATE DATABASE {name}_template TEMPLATE postgres")
        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, statements))

    @contextmanager
    def copy_of(self, name: str) -> Iterator[Connection]:
        """A new database that is just like the template, and cached."""
        self._admin.execute(f"CREATE DATABASE {name} TEMPLATE {name}_template STRATEGY FILE_COPY")
        with self.connect(name) as db:
            db.execute(
                """SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i')
                   AND relnamespace::regnamespace::text IN ('public', 'furrow_queues')"""
            )
            yield db
        self._admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def old_snapshot(self, db: Connection) -> Iterator[None]:
        with self.connect(db.info.dbname) as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            yield

    def work(self, db: Connection, script: str, load: Load, limit: float, *options: str) -> Shift:
        """Runs pgbench until its options say, or for `limit` seconds. No transaction may fail."""
        path = self._cluster.home / "script.sql"
        path.write_text(script.replace("{batch}", str(load.batch)))
        command = [
            str(self._cluster.server.program("pgbench")),
            "--no-vacuum",
            "--protocol=prepared",
        ]
        command += [f"--client={WORKERS}", "--jobs=2", "--progress=1", f"--file={path}", *options]
        session = f"-csynchronous_commit={load.synchronous_commit}"
        session += " -cplan_cache_mode=force_generic_plan"

        start = time.perf_counter()
        with subprocess.Popen(
            [*command, db.info.dbname],
            env=self._cluster.env() | {"PGOPTIONS": session},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as pgbench:
            try:
                output = pgbench.communicate(timeout=limit)[0]
            except subprocess.TimeoutExpired:
                pgbench.terminate()
                output = pgbench.communicate()[0]
        seconds = time.perf_counter() - start

        if pgbench.returncode > 0 or re.search(r"error|[1-9]\d* failed", output):
            raise DevError(f"pgbench failed:\n{output}")
        seen = re.findall(r"^progress: ([\d.]+) s, ([\d.]+) tps", output, re.M)
        return Shift(seconds, [(float(second), float(tps)) for second, tps in seen])


@contextmanager
def rig_on(server: Server, settings: Settings | None = None) -> Iterator[Rig]:
    settings = {**SETTINGS, **(settings or {})}
    with Cluster(server) as cluster, cluster.create(settings).connect() as admin:
        yield Rig(cluster, admin)
