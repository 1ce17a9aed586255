"""sqlsmith's random statements, on a database that uses every feature."""

import itertools
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from effort import SEED, SOAKING
from internal_errors import Failure, is_postgresqls_own
from logs import check_log
from smith_statements import copy_catalog, statements

from devtools.cluster import IO_MODES, configure, io_modes, one

SECONDS = int(os.environ.get("FURROW_SQLSMITH_SECONDS", 30 * 60))

# Each starts the server afresh, in the next I/O mode.
ROUNDS = 6

# The role and its database.
SMITH = "smith"

SERVER = {
    "furrow.debug_force_prefetch": "on",
    "shared_buffers": "4MB",
    "max_connections": 12,
    "max_wal_senders": 0,
    "autovacuum": "on",
    "temp_file_limit": "1GB",
    "track_functions": "all",
    "jit": "off",
    "log_line_prefix": "%b %e ",
    "log_min_error_statement": "panic",
}

# Each statement gets one of these plans, and one of these prefixes.
PLANNERS = [
    {},
    {"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off"},
    {"enable_seqscan": "off", "enable_bitmapscan": "off", "enable_material": "off"},
    {"enable_seqscan": "off", "enable_indexscan": "off", "work_mem": "64kB"},
    {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0},
    {"enable_partitionwise_join": "on", "enable_nestloop": "off"},
]
PREFIXES = ["", "", "", "EXPLAIN (ANALYZE, VERBOSE) "]

# This view splits a tablet. EXPLAIN cannot print a plan that names a table which the statement has
# dropped, and says "could not open relation with OID". It is the same without the extension.
DROPS_A_TABLE = "public.halves"

# Each statement is rolled back. These give it committed changes to meet, and a convoy to join.
WRITES = """UPDATE accounts SET region = (region + 1) %% 100 WHERE id = %(n)s;
    UPDATE events SET kind = (kind + 1) %% 100 WHERE id = %(n)s;
    UPDATE customers SET region = region %% 99 + 1 WHERE id = %(n)s;
    SELECT furrow.send(q, payload, key), furrow.ack(q, ARRAY[receipt])
    FROM unnest('{plain, ordered}'::text[]) q, furrow.claim(q)"""
SLOW_SCAN = "SELECT count(pg_sleep(0.02)) FROM events WHERE id %% 200 = %(n)s %% 200"

# Syntax errors, unknown names, missing rights and unsupported features.
REFUSALS = ("42", "0A")

# What no client is told of as an error.
UNTOLD = re.compile(r"^autovacuum \w+ XX.*|.*(problem in alloc set|write past chunk end).*", re.M)

FURROW_INDEXES = """pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
    WHERE amname = 'furrow' AND relkind = 'i'"""

# The other sessions search no furrow index, except to check a unique key.
INDEX_SCANS = f"""SELECT sum(pg_stat_get_numscans(c.oid))::bigint
    FROM {FURROW_INDEXES} AND NOT indisunique"""
FUNCTIONS_CALLED = "SELECT count(*) FROM pg_stat_user_functions WHERE schemaname = 'furrow'"


def load(cluster):
    with cluster.connect() as db:
        db.execute(f"CREATE ROLE {SMITH} LOGIN")
        db.execute(f"CREATE DATABASE {SMITH} OWNER {SMITH}")
    with cluster.connect(database=SMITH) as db:
        db.execute(f"""CREATE EXTENSION pg_furrow;
            GRANT ALL ON SCHEMA furrow_queues TO {SMITH};
            GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA furrow TO {SMITH}""")
        # It would wipe the evidence, and sqlsmith favours functions without arguments.
        db.execute(f"REVOKE EXECUTE ON FUNCTION furrow.reset_stats FROM {SMITH}")
    schema = Path(__file__).with_name("sqlsmith.sql")
    cluster.client("psql", f"-U{SMITH}", "-X", "-vON_ERROR_STOP=1", f"--file={schema}", SMITH)
    cluster.client("vacuumdb", "--analyze", SMITH)
    with cluster.connect(database=SMITH) as db:
        db.execute("SELECT pg_stat_reset()")
    copy_catalog(cluster, SMITH, SMITH)


@contextmanager
def company(cluster, seed):
    """Other sessions, which do not prefetch, so that the counts are sqlsmith's alone."""
    finished = threading.Event()
    settings = {"furrow.prefetch": "off", "max_parallel_workers_per_gather": 0}

    def repeat(work, extra):
        numbers = random.Random(seed)
        with cluster.connect(settings | extra, SMITH) as db:
            while not finished.wait(0.2):
                with suppress(psycopg.errors.DeadlockDetected):
                    psycopg.ClientCursor(db).execute(work, {"n": numbers.randint(1, 3000)})

    with ThreadPoolExecutor(2) as pool:
        sessions = [
            pool.submit(repeat, WRITES, {"enable_seqscan": "off"}),
            pool.submit(repeat, SLOW_SCAN, {"enable_indexscan": "off"}),
        ]
        try:
            yield
        finally:
            finished.set()
        for session in sessions:
            session.result()


def attempt(db, statement, planner):
    """Returns the statement's error, if it has one. It may leave the connection closed."""
    try:
        db.execute("BEGIN")
        configure(db, {**planner, "statement_timeout": "1s"})
        db.execute(statement)
    except psycopg.Error as error:
        return error
    finally:
        try:
            db.execute("ROLLBACK")
        except psycopg.OperationalError:
            # The statement has ended its own session, or its timeout has come late.
            db.close()
    return None


def outcome(error):
    if error is None:
        return "completed"
    if isinstance(error, psycopg.errors.QueryCanceled):
        return "timed out"
    return "refused" if error.sqlstate.startswith(REFUSALS) else "failed while running"


def play_round(cluster, seed, outcomes):
    """Counts the statements in `outcomes`, and returns their internal errors."""
    internal = []
    choices = random.Random(seed)
    address = cluster.conninfo(SMITH).replace("user=postgres", f"user={SMITH}")
    with statements(cluster, SMITH, seed) as series:
        # sqlsmith reads the catalog before its first statement.
        next(series)
        deadline = time.monotonic() + SECONDS / ROUNDS
        while time.monotonic() < deadline:
            with psycopg.connect(address, autocommit=True, prepare_threshold=None) as db:
                while time.monotonic() < deadline and not db.closed:
                    statement, prefix = next(series), choices.choice(PREFIXES)
                    if DROPS_A_TABLE in statement:
                        prefix = ""
                    planner = choices.choice(PLANNERS)
                    error = attempt(db, prefix + statement, planner)
                    assert error is None or error.sqlstate, (
                        f"{error}\n{planner}\n{prefix}{statement}"
                    )
                    outcomes[outcome(error)] += 1
                    if error is not None and error.sqlstate.startswith("XX"):
                        internal.append(Failure.of(error, statement))
    return internal


@pytest.mark.skipif(not SOAKING, reason="takes half an hour; set FURROW_SOAK=1")
def test_sqlsmith_finds_no_crash_and_no_internal_error(fresh, capsys):
    load(fresh)
    modes = itertools.cycle(mode for mode in io_modes(fresh.server) if "sync" not in mode)
    outcomes, evidence, internal = Counter(), Counter(), {}
    for seed in range(SEED * ROUNDS, (SEED + 1) * ROUNDS):
        fresh.start({**SERVER, **IO_MODES[next(modes)]})
        try:
            with company(fresh, seed):
                failures = play_round(fresh, seed, outcomes)
        finally:
            untold = UNTOLD.search(fresh.log.read_text(errors="replace"))
            check_log(fresh)
        assert not untold, untold[0]
        with fresh.connect() as db:
            for counter in ("blocks_requested", "convoy_joins"):
                evidence[counter] += one(db, f"SELECT {counter} FROM furrow.stats")
        internal |= {each: is_postgresqls_own(fresh, SMITH, SMITH, each) for each in failures}

    fresh.start()
    with fresh.connect(database=SMITH) as db:
        evidence["index_scans"] = one(db, INDEX_SCANS)
        evidence["functions_called"] = one(db, FUNCTIONS_CALLED)
        assert one(db, f"SELECT count(furrow.check_index(c.oid)) FROM {FURROW_INDEXES}") > 0
    with capsys.disabled():
        print(f"\n{dict(outcomes)}\n{dict(evidence)}")
        print("internal errors:", dict(Counter(failure.function for failure in internal)))

    ours = [failure for failure, excused in internal.items() if not excused]
    assert not ours, "\n\n".join("\n".join(error) for error in ours)
    assert outcomes["completed"] > outcomes.total() / 2
    assert all(evidence.values()), evidence
    # More than the other sessions and the tables' definitions call.
    assert evidence["functions_called"] > 20


def test_only_postgresqls_own_internal_errors_are_excused(fresh):
    stock = "SELECT pg_describe_object(id, 1, 1) FROM t, furrow.stats"
    with fresh.connect() as db:
        db.execute("""CREATE TABLE t AS SELECT 1 AS id; CREATE INDEX ON t USING furrow (id);
            SELECT furrow.create_queue('q');
            ALTER TABLE furrow_queues.q ADD CHECK (pg_describe_object(1, 1, 1) > '')""")
        failure = Failure.of(attempt(db, stock, {}), stock)
    assert failure.code == "XX000"
    assert is_postgresqls_own(fresh, "postgres", "postgres", failure)

    for ours in (
        failure._replace(code="XX002"),
        failure._replace(file="stats.c", function="stats_add"),
        failure._replace(statement="SELECT * FROM t"),
        failure._replace(statement="SELECT furrow.send('q', '1'::jsonb)"),
    ):
        assert not is_postgresqls_own(fresh, "postgres", "postgres", ours)
