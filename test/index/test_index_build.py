"""Building a furrow index: in little memory, beside writers, without WAL, and from a dump."""

import signal
from concurrent.futures import ThreadPoolExecutor

import index_work as work
import psycopg
import pytest
from effort import wait_until
from logs import CheckedCluster

from devtools.cluster import one

ROWS = 150_000


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as db:
            db.execute(
                f"""CREATE TABLE t AS SELECT i AS id, i % 3 AS few, i * 7919::int8 % 50021 AS at,
                        CASE WHEN i % 2 = 0 THEN 0 ELSE i END AS half_same, md5(i::text) AS note
                    FROM generate_series(1, {ROWS}) i"""
            )
        yield cluster


def build(cluster, statement, memory):
    """Returns how many temporary files the build had, and how many merge sorts."""
    settings = {"log_temp_files": 0, "trace_sort": "on", "client_min_messages": "log"}
    said = []
    with cluster.connect({**settings, "maintenance_work_mem": memory}) as db:
        db.add_notice_handler(lambda notice: said.append(notice.message_primary))
        with db.transaction(force_rollback=True):
            db.execute(statement)
            counts = [
                sum(line.startswith(start) for line in said)
                for start in ("temporary file", "begin tuple sort")
            ]
            one(db, "SELECT furrow.check_index('built')")
            assert one(db, "SELECT reltuples FROM pg_class WHERE relname = 'built'") == ROWS
    return counts


@pytest.mark.parametrize(
    ("columns", "memory", "spills", "merges"),
    [
        ("id", "64MB", False, 0),
        ("few, at, note", "64MB", False, 0),
        ("id", "4MB", True, 0),
        ("at, note", "8MB", True, 0),
        ("half_same", "4MB", True, 1),
        ("few, at, note", "1MB", True, None),
    ],
)
def test_build_in_limited_memory(shared, columns, memory, spills, merges):
    files, sorts = build(shared, f"CREATE INDEX built ON t USING furrow ({columns})", memory)
    assert (files > 0) == spills
    assert sorts > 0 if merges is None else sorts == merges


@pytest.mark.parametrize("memory", ["64MB", "1MB"])
def test_unique_build_finds_the_one_duplicate(shared, memory):
    work.need_unique(shared.server)
    build(shared, "CREATE UNIQUE INDEX built ON t USING furrow (note)", memory)
    with pytest.raises(psycopg.errors.UniqueViolation, match=r"=\(1\) is duplicated"):
        build(shared, f"CREATE UNIQUE INDEX built ON t USING furrow ((id % {ROWS - 1}))", memory)


def test_concurrent_build_reports_progress_and_misses_no_write(fresh):
    progress = "SELECT phase, blocks_done > 0 FROM pg_stat_progress_create_index"
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with fresh.connect() as db, fresh.connect() as builder, ThreadPoolExecutor() as pool:
        db.execute(
            """CREATE TABLE t AS SELECT generate_series(1, 20000) AS id;
               CREATE FUNCTION pause(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
               'BEGIN IF i = 9000 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN i; END';
               SELECT pg_advisory_lock(1)"""
        )
        statement = "CREATE INDEX CONCURRENTLY built ON t USING furrow (pause(id))"
        built = pool.submit(builder.execute, statement)
        try:
            wait_until(lambda: one(db, waiting) or built.done())
            assert db.execute(progress).fetchall() == [("building index: scanning table", True)]
            db.execute("UPDATE t SET id = -id WHERE id % 7 = 0; DELETE FROM t WHERE id % 11 = 0")
        finally:
            db.execute("SELECT pg_advisory_unlock(1)")
        built.result()
        one(db, "SELECT furrow.check_index('built')")
        db.execute("SET enable_seqscan = off")
        assert one(db, "SELECT count(*) FROM t WHERE pause(id) IN (7, -7, 11, 12, -14000)") == 3


def test_build_without_wal_survives_a_crash(server):
    """Recovery goes by the pages' positions in the WAL, which such a build must leave at zero."""
    with CheckedCluster(server) as cluster:
        with cluster.create({"wal_level": "minimal", "max_wal_senders": 0}).connect() as db:
            db.execute("SET wal_skip_threshold = 0")
            work.create(db, 5000)
            db.execute("CREATE TABLE later AS SELECT generate_series(1, 100000) i")
            db.execute("CREATE INDEX later_i ON later USING furrow (i)")
            db.execute("CHECKPOINT")
            db.execute("INSERT INTO later SELECT generate_series(-1000, 0)")
        cluster.stop(signal.SIGQUIT)
        cluster.start()
        with cluster.connect() as db:
            work.check_all(db)
            assert one(db, "SELECT count(*) FROM t") == 5000
            one(db, "SELECT furrow.check_index('later_i')")
