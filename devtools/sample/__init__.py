"""A database with one of everything that pg_furrow stores, for upgrades and restores to carry."""

import contextlib
import subprocess
from pathlib import Path

from devtools.cluster import Cluster, Connection, one
from devtools.host import Command, DevError, run

FOLDER = Path(__file__).parent

BACKFILL = """UPDATE backfill SET visits = visits + 1
              WHERE furrow.hash_code(id) >= :lo AND furrow.hash_code(id) < :hi"""


def _run_script(cluster: Cluster, database: str, script: Path) -> None:
    """A warning is a failure too."""
    psql = cluster.server.program("psql")
    command: Command = [psql, "-Xq", "-vON_ERROR_STOP=1", "-d", database, "-f", script]
    env = cluster.env() | {"PGCLIENTENCODING": "UTF8"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0 or done.stderr:
        raise DevError(done.stderr)


def _backfill(cluster: Cluster, database: str) -> None:
    options = ["--name=sample", "--slices=8", "--jobs=1", f"--query={BACKFILL}", database]
    run([cluster.server.tool, "run", *options], env=cluster.env())


def _expect_visits(db: Connection, expected: list[int]) -> None:
    visits = one(db, "SELECT array_agg(DISTINCT visits) FROM backfill")
    if visits != expected:
        raise DevError(f"pg_furrow run has changed rows {visits} times, and not {expected}")


def store(cluster: Cluster, database: str = "postgres", scripts: Path = FOLDER) -> None:
    """The database must have the extension."""
    _run_script(cluster, database, scripts / "store.sql")
    with contextlib.suppress(DevError):
        _backfill(cluster, database)
    with cluster.connect(database=database) as db:
        _expect_visits(db, [0, 1])


def check(cluster: Cluster, database: str = "postgres", scripts: Path = FOLDER) -> None:
    """Raises DevError unless the sample is whole and works. It can be checked only once."""
    _run_script(cluster, database, scripts / "check.sql")
    with cluster.connect(database=database) as db:
        _expect_visits(db, [0, 1])
        db.execute("ALTER TABLE backfill DROP CONSTRAINT halt")
        _backfill(cluster, database)
        _expect_visits(db, [1])


def describe(cluster: Cluster, query: str, database: str = "postgres") -> set[str]:
    """The lines of "interface" or "catalog"."""
    with cluster.connect(database=database) as db:
        return {line for (line,) in db.execute((FOLDER / f"{query}.sql").read_bytes())}


def add_dependents(cluster: Cluster, database: str) -> None:
    """Gives the extension's objects views, functions and privileges of a user's."""
    _run_script(cluster, database, FOLDER / "dependents.sql")


def dependents(cluster: Cluster, database: str) -> set[str]:
    """Those views and functions, and the privileges on each of the extension's objects."""
    objects = """SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
                 WHERE refclassid = 'pg_namespace'::regclass
                   AND refobjid = 'dependents'::regnamespace"""
    with cluster.connect(database=database) as db:
        found = {name for (name,) in db.execute(objects)}
    return found | _privileges(describe(cluster, "catalog", database))


def _privileges(catalog: set[str]) -> set[str]:
    return {line for line in catalog if line.startswith("privilege")}


def check_like_fresh(cluster: Cluster, database: str = "postgres", privileges: bool = True) -> None:
    """Raises DevError unless the extension's objects are those that CREATE EXTENSION makes."""
    with cluster.connect() as admin:
        admin.execute("CREATE DATABASE fresh TEMPLATE template0")
        with cluster.connect(database="fresh") as db:
            db.execute("CREATE EXTENSION pg_furrow")
        fresh = describe(cluster, "catalog", "fresh")
        admin.execute("DROP DATABASE fresh WITH (FORCE)")

    differing = fresh ^ describe(cluster, "catalog", database)
    # store.sql makes a grant on that schema, and check.sql looks for it.
    differing -= {
        line for line in _privileges(differing) if not privileges or "schema furrow_queues" in line
    }
    differences = [f"{'-' if line in fresh else '+'} {line}" for line in sorted(differing)]
    if differences:
        raise DevError("\n".join(["the extension differs from a fresh one:", *differences]))
