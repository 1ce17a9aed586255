"""Scans that end badly leave nothing behind, and damage is reported as it would have been."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from effort import wait_until
from tables import FORCED, cold_connection, observe, run_cold, stats

from devtools.cluster import IO_MODES, one

pytestmark = pytest.mark.every_mode

# Each stops at its 300th row, by way of the expression put in.
SCANS = {
    "btree": "SELECT CASE WHEN n = 300 THEN {} END FROM (SELECT row_number() OVER () AS n, seq "
    "FROM items WHERE id > 0) s",
    "gist": "SELECT CASE WHEN n = 300 THEN {} END FROM (SELECT row_number() OVER () AS n, seq "
    "FROM items WHERE place <@ box '0,0,900,900') s",
}


def assert_nothing_left(cluster, connection):
    pins = """SELECT count(*) FROM pg_buffercache WHERE pinning_backends > 0
              AND relfilenode IN (SELECT relfilenode FROM pg_class WHERE relname LIKE 'items%')"""
    assert one(connection, pins) == 0
    if cluster.server.major >= 18:
        assert one(connection, "SELECT count(*) FROM pg_aios") == 0
    counts = stats(connection)
    assert counts.wasted > 0
    assert counts.requested == counts.used + counts.wasted


@pytest.mark.parametrize("scan", SCANS)
def test_error(cluster, mode, scan):
    with cold_connection(cluster, FORCED) as connection:
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute(SCANS[scan].format("seq / (n - 300)"))
        assert_nothing_left(cluster, connection)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("signal", ["pg_cancel_backend", "pg_terminate_backend"])
def test_signal(cluster, mode, scan, signal):
    with (
        cold_connection(cluster, FORCED) as victim,
        cluster.connect() as other,
        ThreadPoolExecutor(1) as pool,
    ):
        pid = victim.info.backend_pid
        state = "SELECT max(coalesce(wait_event, '')) FROM pg_stat_activity WHERE pid = %s"
        running = pool.submit(victim.execute, SCANS[scan].format("pg_sleep(60 + seq * 0)::text"))
        wait_until(lambda: one(other, state, pid) == "PgSleep")
        one(other, f"SELECT {signal}(%s)", pid)
        with pytest.raises(psycopg.OperationalError):
            running.result()
        wait_until(lambda: one(other, state, pid) in (None, "ClientRead"))
        assert_nothing_left(cluster, other)


def test_timeouts_at_any_moment(cluster, mode):
    cluster.settings = {**cluster.settings, "shared_buffers": "16MB", "max_connections": 10}
    endless = "SELECT count(filler) FROM generate_series(1, 10000) i, LATERAL ({} OFFSET 0) s"
    with cold_connection(cluster, FORCED) as connection:
        for milliseconds in range(3, 23):
            for where in ("id > i", "kind = i % 100"):
                scan = endless.format(f"SELECT filler FROM items WHERE {where}")
                with pytest.raises(psycopg.errors.QueryCanceled):
                    connection.execute(f"SET LOCAL statement_timeout = {milliseconds}; {scan}")
        assert_nothing_left(cluster, connection)


@pytest.mark.parametrize("scan", SCANS)
def test_savepoints(cluster, mode, scan):
    query = SCANS[scan].format("0").replace("END", "END, seq")
    with cold_connection(cluster, FORCED) as connection, connection.transaction():
        # One cursor outlives the savepoint under which it read ahead, and one does not.
        connection.execute(f"DECLARE outer_c CURSOR FOR {query}; SAVEPOINT s")
        rows = connection.execute("FETCH 100 FROM outer_c").fetchall()
        connection.execute(f"DECLARE inner_c CURSOR FOR {query}; MOVE 900 IN inner_c")
        connection.execute("ROLLBACK TO s")
        rows += connection.execute("FETCH 1900 FROM outer_c").fetchall()
        connection.execute("CLOSE outer_c")
        assert_nothing_left(cluster, connection)
        assert rows == connection.execute(f"{query} LIMIT 2000").fetchall()


def damage(cluster, relation, block, mode):
    with cluster.connect() as connection:
        path = cluster.data / one(connection, "SELECT pg_relation_filepath(%s)", relation)
    cluster.stop()
    with path.open("r+b") as file:
        file.seek(block * 8192)
        file.write(b"\xff" * 8192)
    cluster.settings = IO_MODES[mode]


@pytest.fixture
def damaged(fresh, mode):
    """A table of 100 pages, four rows to each, whose page 50 is garbage."""
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT i, repeat('x', 1900) AS x FROM generate_series(0, 399) i;
               CREATE INDEX ON t (i)"""
        )
    damage(fresh, "t", 50, mode)
    return fresh


def test_damaged_page_is_reported_when_reached(damaged):
    with pytest.raises(psycopg.errors.DataCorrupted, match="invalid page in block 50"):
        run_cold(damaged, "SELECT count(x) FROM t WHERE i >= 0", FORCED)


@pytest.mark.parametrize("zero", ["off", "on"])
def test_damaged_page_ahead_is_never_zeroed(damaged, mode, zero):
    script = "DECLARE c CURSOR FOR SELECT * FROM t ORDER BY i; MOVE 190 IN c; CLOSE c"
    with cold_connection(damaged, {**FORCED, "zero_damaged_pages": zero}) as connection:
        if (mode, zero) == ("direct-sync", "off"):
            with pytest.raises(psycopg.errors.DataCorrupted):
                observe(connection, script)
        else:
            assert (observe(connection, script).stats.wasted == 0) == (zero == "on")

        connection.execute("SET zero_damaged_pages = off")
        with pytest.raises(psycopg.errors.DataCorrupted):
            connection.execute("SELECT * FROM t WHERE i = 200")


def test_damaged_leaf_ahead_is_never_zeroed(fresh, mode):
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT i, repeat('x', 500) AS x FROM generate_series(1, 3000) i;
               CREATE INDEX ON t (i)"""
        )
    damage(fresh, "t_i_idx", 2, mode)

    # The first leaf has 366 entries.
    script = "DECLARE c CURSOR FOR SELECT * FROM t WHERE i > 0; MOVE 360 IN c; CLOSE c"
    with cold_connection(fresh, {**FORCED, "zero_damaged_pages": "on"}) as connection:
        assert "MOVE 360" in observe(connection, script).rows
        connection.execute("SET zero_damaged_pages = off")
        with pytest.raises(psycopg.errors.DataCorrupted, match="invalid page in block 2"):
            connection.execute("SELECT * FROM t WHERE i = 400")
