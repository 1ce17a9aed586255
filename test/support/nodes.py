"""Databases on a coordinator and on its nodes, for the tests of tablets and the tool."""

import contextlib
import itertools
import signal
import subprocess

from effort import wait_until

from devtools.cluster import PATIENCE_SECONDS, one

ROWS = 3000
JOBS = f"""
    CREATE TABLE jobs (id bigint, payload text, n int DEFAULT 0)
        PARTITION BY RANGE (furrow.hash_code(id));
    SELECT furrow.create_tablets('jobs', 6, unique_key => true);
    INSERT INTO jobs SELECT i, md5(i::text) FROM generate_series(1, {ROWS}) i"""
ACCOUNTS = f"""
    CREATE TABLE accounts (id bigint PRIMARY KEY, payload text, n int DEFAULT 0)
        PARTITION BY HASH (id furrow.int8_tablet_ops);
    SELECT furrow.create_tablets('accounts', 8);
    INSERT INTO accounts SELECT i, md5(i::text) FROM generate_series(1, {ROWS}) i"""
PLAIN = f"""
    CREATE TABLE plain AS
    SELECT i::bigint AS id, md5(i::text) AS payload, 0 AS n FROM generate_series(1, {ROWS}) i"""
SLICE = "furrow.hash_code(id) >= :lo AND furrow.hash_code(id) < :hi"

_numbers = itertools.count()


def rows(connection, query, *parameters):
    return connection.execute(query, parameters or None).fetchall()


def checksum(connection, table):
    return rows(connection, f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {table} t")[0]


class Site:
    """A database of one test's own, with the extension. Leaving the `with` block drops it."""

    def __init__(self, cluster, options="", extension=True):
        self.cluster = cluster
        # PostgreSQL 19 has only standard strings.
        self.odd_strings = f"standard_conforming_strings={cluster.server.major >= 19}"
        self.name = f"site{next(_numbers)}"
        self._stack = contextlib.ExitStack()
        self._admin(f"CREATE DATABASE {self.name} STRATEGY file_copy {options}")
        self._stack.callback(self._drop)
        self.db = self.connect()
        if extension:
            self.db.execute("CREATE EXTENSION pg_furrow")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _admin(self, statement):
        with self.cluster.connect() as connection:
            connection.execute(statement)

    def _drop(self):
        if self.cluster.data.exists():
            self._admin(f"DROP DATABASE {self.name} WITH (FORCE)")

    def connect(self):
        connection = self.cluster.connect(database=self.name)
        self._stack.callback(connection.close)
        return connection

    def sibling(self):
        return Site(self.cluster, extension=False)

    def role(self, options=""):
        name = f"role{next(_numbers)}"
        self.db.execute(f"CREATE ROLE {name} LOGIN {options}")
        return name

    def add_node(self, name, cluster, **how):
        node = self._stack.enter_context(Site(cluster, **how))
        self.db.execute(f"""
            CREATE EXTENSION IF NOT EXISTS postgres_fdw;
            CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '127.0.0.1', port '{cluster.port}', dbname '{node.name}');
            CREATE USER MAPPING FOR postgres SERVER {name} OPTIONS (user 'postgres')""")
        return node

    def start(self, *arguments, env=None, **how):
        """Starts the tool on this database."""
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **how}
        environment = self.cluster.env() | {"PGDATABASE": self.name} | (env or {})
        command = [self.cluster.server.tool, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **how)
        self._stack.callback(_reap, process)
        return process

    def tool(self, *arguments, status=0, **how):
        return finish(self.start(*arguments, **how), status)

    def sessions(self, condition="true"):
        """The process IDs of the tool's backends in this database."""
        query = f"""SELECT array_agg(pid) FROM pg_stat_activity WHERE ({condition})
                    AND datname = current_database() AND application_name = 'pg_furrow'"""
        return one(self.db, query) or []

    def blocked(self, count=1):
        """Waits until that many of the tool's backends wait for a lock, and returns them."""
        wait_until(lambda: len(self.sessions("wait_event_type = 'Lock'")) >= count)
        return self.sessions("wait_event_type = 'Lock'")

    def terminate(self, pids):
        for pid in pids:
            self.db.execute("SELECT pg_terminate_backend(%s)", [pid])


def _reap(process):
    process.send_signal(signal.SIGKILL)
    process.wait()
    for pipe in (process.stdout, process.stderr):
        if pipe is not None:
            pipe.close()


def finish(process, status=0):
    """The tool's output as bytes, and its messages as text."""
    out, err = process.communicate(timeout=PATIENCE_SECONDS / 2)
    assert process.returncode == status, err
    return subprocess.CompletedProcess(process.args, status, out, (err or b"").decode())


def copy_out(connection, query, options):
    with connection.cursor().copy(f"COPY ({query}) TO STDOUT ({options})") as copy:
        return b"".join(bytes(block) for block in copy)


def lines(output):
    return sorted(output.splitlines())


@contextlib.contextmanager
def gate(site):
    """Until the block ends, a query stops when it calls gate(true)."""
    holder = site.connect()
    holder.execute("""
        CREATE OR REPLACE FUNCTION gate(stop bool) RETURNS bool LANGUAGE plpgsql COST 1000 AS
            'BEGIN IF stop THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END';
        SELECT pg_advisory_lock(1)""")
    yield
    holder.close()
