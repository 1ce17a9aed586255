"""Has sqlsmith write statements for a database, which the caller then runs."""

import subprocess
from contextlib import contextmanager

from devtools.cluster import one
from devtools.host import as_server, need_packages

# sqlsmith takes every operator and function in the catalog, and the server refuses two thirds of
# what it then writes. So it reads a copy of the database, which shows only those that it can use.
# Hiding the functions behind operators and types' I/O also makes it pick ours more often.
SHORTEN_CATALOG = """
    CREATE TABLE information_schema.pg_proc AS
    SELECT oid, proname, pronamespace, prokind, proretset, prorettype, proargtypes
    FROM pg_catalog.pg_proc p
    WHERE NOT (proargtypes::oid[] || prorettype) && '{unusable}'
        AND has_function_privilege('{role}', p.oid, 'EXECUTE')
        AND p.oid NOT IN (SELECT oprcode FROM pg_operator UNION SELECT typsend FROM pg_type);
    CREATE INDEX ON information_schema.pg_proc (oid);
    GRANT SELECT ON information_schema.pg_proc TO PUBLIC;

    UPDATE pg_operator SET oprresult = 0 WHERE ARRAY[oprleft, oprright] && '{unusable}'"""

UNUSABLE_TYPES = """SELECT array_agg(oid)::text FROM pg_type
    WHERE typtype = 'm' OR typtype = 'p' AND typname NOT IN ('any', 'void')"""

COPY = "shortened"


def copy_catalog(cluster, database, role):
    with cluster.connect() as db:
        db.execute(f"CREATE DATABASE {COPY} TEMPLATE {database}")
        db.execute(f"ALTER DATABASE {COPY} SET search_path = information_schema, pg_catalog")
    with cluster.connect(database=COPY) as db:
        db.execute(SHORTEN_CATALOG.format(role=role, unusable=one(db, UNUSABLE_TYPES)))


def _split(lines):
    statement = ""
    for line in lines:
        statement += line
        if line.endswith(";\n"):
            yield statement
            statement = ""
    raise AssertionError("sqlsmith has ended by itself")


@contextmanager
def statements(cluster, role, seed):
    """An endless series, on what the role can see of the database that was copied."""
    need_packages("sqlsmith")
    target = f"host={cluster.socket} port={cluster.port} user={role} dbname={COPY}"
    options = [f"--target={target}", f"--seed={seed}", "--exclude-catalog", "--dry-run"]
    command = as_server(["sqlsmith", *options])
    with subprocess.Popen(
        command, cwd=cluster.home, env=cluster.env(), stdout=subprocess.PIPE, text=True
    ) as sqlsmith:
        try:
            yield _split(sqlsmith.stdout)
        finally:
            sqlsmith.kill()
