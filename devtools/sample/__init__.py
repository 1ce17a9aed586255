"""A database with one of everything that pg_furrow stores, for upgrades and restores to carry."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from devtools.cluster import Cluster, Connection, one
from devtools.host import Command, DevError, run

FOLDER = Path(__file__).parent

# The name and the statement of the run on each table.
RUNS = {
    "backfill": (
        "sample",
        """UPDATE backfill SET visits = visits + 1
           WHERE furrow.hash_code(id) >= :lo AND furrow.hash_code(id) < :hi""",
    ),
    "keyed": ("sample by key", "UPDATE keyed SET visits = visits + 1 WHERE :slice"),
}


def _run_script(cluster: Cluster, database: str, script: Path) -> None:
    """A warning is a failure too."""
    psql = cluster.server.program("psql")
    command: Command = [psql, "-Xq", "-vON_ERROR_STOP=1", "-d", database, "-f", script]
    env = cluster.env() | {"PGCLIENTENCODING": "UTF8"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0 or done.stderr:
        raise DevError(done.stderr)


def _tool(cluster: Cluster, database: str, *arguments: str) -> None:
    run([cluster.server.tool, *arguments, "--jobs=1", database], env=cluster.env())


def _has(db: Connection, table: str) -> bool:
    """The sample of an earlier release lacks the tables for what its tool could not do."""
    return bool(one(db, "SELECT to_regclass(%s) IS NOT NULL", table))


def _backfill(cluster: Cluster, database: str, table: str) -> None:
    name, query = RUNS[table]
    _tool(cluster, database, "run", f"--name={name}", "--slices=8", f"--query={query}")


def _expect_visits(db: Connection, table: str, expected: list[int]) -> None:
    visits = one(db, f"SELECT array_agg(DISTINCT visits) FROM {table}")
    if visits != expected:
        raise DevError(f"pg_furrow run has changed {table} {visits} times, and not {expected}")


def _export(cluster: Cluster, database: str, db: Connection) -> None:
    """The folder is kept in the database, so that it goes wherever that does."""
    with tempfile.TemporaryDirectory() as folder:
        _tool(cluster, database, "export", "--table=keyed", "--slices=3", f"--output={folder}/")
        for file in Path(folder).iterdir():
            db.execute("INSERT INTO notes.folder VALUES (%s, %s)", [file.name, file.read_bytes()])


def _import(cluster: Cluster, database: str, db: Connection) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in db.execute("TABLE notes.folder"):
            Path(folder, name).write_bytes(content)
        _tool(cluster, database, "import", "--table=imported", f"--input={folder}")


def _expect_imported(db: Connection, state: str) -> None:
    query = """SELECT CASE WHEN count(*) > count(DISTINCT id) THEN 'doubled'
                   WHEN count(*) = (SELECT count(*) FROM keyed) THEN 'whole'
                   WHEN count(*) > 0 THEN 'partial' ELSE 'empty' END FROM imported"""
    if (found := one(db, query)) != state:
        raise DevError(f"the table of pg_furrow import is {found}, and not {state}")


def store(cluster: Cluster, database: str = "postgres", scripts: Path = FOLDER) -> None:
    """The database must have the extension."""
    _run_script(cluster, database, scripts / "store.sql")
    with cluster.connect(database=database) as db:
        for table in (table for table in RUNS if _has(db, table)):
            with contextlib.suppress(DevError):
                _backfill(cluster, database, table)
            _expect_visits(db, table, [0, 1])
        if _has(db, "imported"):
            _export(cluster, database, db)
            with contextlib.suppress(DevError):
                _import(cluster, database, db)
            _expect_imported(db, "partial")


def check(cluster: Cluster, database: str = "postgres", scripts: Path = FOLDER) -> None:
    """Raises DevError unless the sample is whole and works. It can be checked only once."""
    _run_script(cluster, database, scripts / "check.sql")
    with cluster.connect(database=database) as db:
        for table in (table for table in RUNS if _has(db, table)):
            _expect_visits(db, table, [0, 1])
            db.execute(f"ALTER TABLE {table} DROP CONSTRAINT halt")
            _backfill(cluster, database, table)
            _expect_visits(db, table, [1])
        if _has(db, "imported"):
            _expect_imported(db, "partial")
            db.execute("ALTER TABLE imported DROP CONSTRAINT halt")
            _import(cluster, database, db)
            _expect_imported(db, "whole")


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
