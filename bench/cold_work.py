"""The statements in bench/cold-work, and a cluster that has their tables."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.disk import Disk
from devtools.cluster import Cluster, Settings
from devtools.host import ROOT, give_to_server, say, scratch
from devtools.server import Server

FOLDER = ROOT / "bench" / "cold-work"

FAST_LOAD: Settings = {
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "wal_level": "minimal",
    "max_wal_senders": 0,
}

# The server finds this file in its data directory.
CUSTOMERS_FILE = "customers.copy"
WRITE_CUSTOMERS_FILE = f"""
    SELECT current_setting('data_directory') || '/{CUSTOMERS_FILE}' AS file \\gset
    COPY (SELECT 2000000 + n, uid, uid || '@example.org', customer_id, 1, '' FROM batch) TO :'file';
"""


@dataclass(frozen=True)
class Statement:
    name: str
    sql: str
    database: str
    setup: str  # the psql script that fills the database


def _split(name: str, database: str, setup: str) -> list[Statement]:
    _, *parts = re.split(r"^-- (\S+)\n", (FOLDER / name).read_text(), flags=re.M)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Statement(title, sql.strip(), database, setup) for title, sql in pairs]


def from_file(name: str) -> list[Statement]:
    """The statements of a file that runs on schema.sql."""
    return _split(name, "application", (FOLDER / "schema.sql").read_text() + WRITE_CUSTOMERS_FILE)


def from_reports() -> list[Statement]:
    """The statements of reports.sql, which run on reports-schema.sql."""
    return _split("reports.sql", "reports", (FOLDER / "reports-schema.sql").read_text())


def from_cases(*names: str) -> list[Statement]:
    """Each case has a database of its own, since their tables' names clash."""
    statements = []
    for name in names:
        setup, sql = (FOLDER / "cases" / f"{name}.sql").read_text().split("-- query\n")
        statements.append(Statement(name, sql.strip(), name, setup))
    return statements


def psql(cluster: Cluster, database: str, script: str) -> str:
    """Runs a script in one session, and returns what it printed."""
    file = cluster.socket / f"{database}.sql"
    file.write_text(script)
    variables = ["--set=ON_ERROR_STOP=1", f"--set=customers_file={CUSTOMERS_FILE}"]
    return cluster.client("psql", "-XqAt", *variables, f"--file={file}", database)


def _load(server: Server, setups: Mapping[str, str], target: Path) -> None:
    """Leaves a data directory without the extension, whose objects differ from build to build."""
    say(f"loading {', '.join(setups)} into {target}, where later runs will find them")
    with Cluster(server) as cluster:
        with cluster.create(FAST_LOAD).connect() as db:
            db.execute("DROP EXTENSION pg_furrow")
            db.execute("SET allow_in_place_tablespaces = on")
            db.execute("CREATE TABLESPACE measured LOCATION ''")
            for database in setups:
                db.execute(f'CREATE DATABASE "{database}"')
                db.execute(f'ALTER DATABASE "{database}" SET default_tablespace = measured')
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda database: psql(cluster, database, setups[database]), setups))
        cluster.stop()
        cluster.data.rename(target)


@contextlib.contextmanager
def cluster_for(server: Server, disk: Disk, statements: Sequence[Statement]) -> Iterator[Cluster]:
    """Loading takes longer than measuring, so each run works on a copy of data that is kept."""
    setups = {statement.database: statement.setup for statement in statements}
    digest = hashlib.sha256(repr((server.pg_config, setups)).encode()).hexdigest()[:8]
    kept = scratch() / f"cold-work-{server.version}-{digest}"
    if not kept.exists():
        _load(server, setups, kept)

    # The tables and indexes lie on the disk to be measured, and the catalogs on the local one.
    with Cluster(server) as cluster, tempfile.TemporaryDirectory(dir=disk.folder) as volume:
        [tablespace] = (kept / "pg_tblspc").iterdir()
        elsewhere = shutil.ignore_patterns("pg_tblspc")
        give_to_server(shutil.copytree(kept, cluster.data, ignore=elsewhere))
        give_to_server(shutil.copytree(tablespace, Path(volume), dirs_exist_ok=True))
        (cluster.data / "pg_tblspc").mkdir()
        (cluster.data / "pg_tblspc" / tablespace.name).symlink_to(volume)
        cluster.start()
        for database in setups:
            psql(cluster, database, "CREATE EXTENSION pg_furrow")
        try:
            yield cluster
        finally:
            cluster.stop()


def tablespace_of(cluster: Cluster) -> Path:
    """The folder that has the tables and indexes."""
    [link] = (cluster.data / "pg_tblspc").iterdir()
    return link.resolve()
