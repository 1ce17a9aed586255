"""Scans that end badly leave nothing behind, and damage is reported as it would have been."""

from concurrent.futures import ThreadPoolExecutor

import gin_queries
import psycopg
import pytest
import value_queries
from effort import wait_until
from logs import CheckedCluster, check_log
from queries import BITMAPS, only_scans
from tables import FORCED, OFF, cold_connection, observe, run_cold, stats

from devtools.cluster import IO_MODES, configure, one

pytestmark = pytest.mark.every_mode

# Each stops at its 300th row, by way of the expression put in.
SCANS = {
    "btree": "SELECT CASE WHEN n = 300 THEN {} END FROM (SELECT row_number() OVER () AS n, seq "
    "FROM items WHERE id > 0) s",
    "gist": "SELECT CASE WHEN n = 300 THEN {} END FROM (SELECT row_number() OVER () AS n, seq "
    "FROM items WHERE place <@ box '0,0,900,900') s",
}

# Those on TOAST tables and their indexes, in all sessions.
LOCKS = """SELECT string_agg(relname || ' ' || mode, ', ' ORDER BY relname, mode)
           FROM pg_locks JOIN pg_class c ON c.oid = relation
           WHERE c.oid >= 16384 AND relnamespace = 'pg_toast'::regnamespace"""


def assert_nothing_left(cluster, connection, outcome="wasted"):
    pins = """SELECT count(*) FROM pg_buffercache WHERE pinning_backends > 0
              AND relfilenode IN (SELECT relfilenode FROM pg_class WHERE oid >= 16384)"""
    assert one(connection, pins) == 0
    assert one(connection, LOCKS) is None
    if cluster.server.major >= 18:
        assert one(connection, "SELECT count(*) FROM pg_aios") == 0
    counts = stats(connection)
    assert getattr(counts, outcome) > 0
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


# Each reads pages that the others leave cold. "{}" is computed for the 40th row.
AT_ROW_40 = "SELECT CASE WHEN n = 40 THEN {{}} END, v FROM (SELECT row_number() OVER () n, {}) s"
SOURCES = {
    "bitmap": (BITMAPS, "id AS v FROM tagged WHERE id > 0 AND id % 50 = 0"),
    "filter": (BITMAPS, "id AS v FROM docs WHERE id < 300 AND length(body) > 0"),
    "target list": (only_scans("indexscan"), "md5(body) v FROM docs WHERE id BETWEEN 300 AND 600"),
    "sort": (BITMAPS, "md5(body) v FROM (SELECT * FROM docs WHERE id > 700 ORDER BY name) d"),
    "partitions": (only_scans("seqscan"), "md5(body) v FROM folders"),
}


@pytest.fixture(scope="module")
def sources_cluster(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            connection.execute("CREATE EXTENSION pg_buffercache")
            for statement in [*gin_queries.SCHEMA, *value_queries.SCHEMA]:
                connection.execute(statement)
        yield cluster


@pytest.fixture
def sources(sources_cluster, mode):
    """A server that has in its pool only the tables that are scanned sequentially.

    After an error, PostgreSQL leaves such a scan's own reads in flight.
    """
    sources_cluster.start(IO_MODES[mode])
    with sources_cluster.connect() as connection:
        connection.execute("SELECT pg_prewarm('folder_0'), pg_prewarm('folder_1')")
    yield sources_cluster
    check_log(sources_cluster)


def each_source(connection):
    """Makes the settings for each, and yields its query."""
    for settings, query in SOURCES.values():
        configure(connection, settings)
        connection.execute("SELECT furrow.reset_stats()")
        yield AT_ROW_40.format(query)


def test_error_in_each_source(sources):
    with sources.connect(FORCED) as connection:
        for query in each_source(connection):
            with pytest.raises(psycopg.errors.DivisionByZero):
                connection.execute(query.format("1 / (n - 40)"))
            assert_nothing_left(sources, connection)


def test_cancel_in_each_source(sources):
    with sources.connect(FORCED) as connection:
        for query in each_source(connection):
            cancel = "pg_cancel_backend(pg_backend_pid()) AND pg_sleep(60) IS NULL"
            with pytest.raises(psycopg.errors.QueryCanceled):
                connection.execute(query.format(cancel))
            assert_nothing_left(sources, connection)


def test_savepoints_in_each_source(sources):
    with sources.connect(FORCED) as connection:
        for query in each_source(connection):
            sound, failing = query.format(0), query.format("1 / (n - 40)")
            with connection.transaction():
                # One cursor outlives the savepoint under which it read ahead, and one fails there.
                connection.execute(
                    f"DECLARE outer_c NO SCROLL CURSOR FOR {sound}; MOVE 2 IN outer_c"
                )
                connection.execute(
                    f"DECLARE failed_c NO SCROLL CURSOR FOR {failing}; MOVE 2 IN failed_c"
                )
                connection.execute("SAVEPOINT s")
                rows = connection.execute("FETCH 20 FROM outer_c").fetchall()
                with pytest.raises(psycopg.errors.DivisionByZero):
                    connection.execute("MOVE 50 IN failed_c")
                connection.execute("ROLLBACK TO s")
                rows += connection.execute("FETCH 40 FROM outer_c").fetchall()
            assert_nothing_left(sources, connection)
            assert rows == connection.execute(f"{sound} OFFSET 2 LIMIT 60").fetchall()


def test_timeouts_while_a_bitmap_is_built_or_values_are_copied(sources):
    """Each timeout is longer than the last, and so comes where the pages are still cold."""
    rare = ",".join(map(str, range(1000, 10000, 40)))
    statements = [
        "SELECT FROM tagged WHERE id > 0 LIMIT 1",
        f"SELECT FROM tagged WHERE tags && '{{{rare}}}' LIMIT 1",
        "SELECT FROM tagged WHERE words @@ 'x:* & w0 & w1'",
        """SELECT FROM tagged WHERE attrs @> '{"kind": 0}' AND attrs @> '{"kind": 1}'""",
        "COPY folder_0 TO '/dev/null'",
        "SELECT md5(body) FROM docs WHERE id > 0",
    ]
    with sources.connect({**FORCED, **BITMAPS}) as connection:
        for statement in statements:
            connection.execute("SELECT furrow.reset_stats()")
            milliseconds = 1
            while milliseconds < 8 or stats(connection).requested == 0:
                assert milliseconds < 5000, statement
                with pytest.raises(psycopg.errors.QueryCanceled):
                    # In one string, so that the timeout goes with the transaction.
                    connection.execute(
                        f"SET LOCAL statement_timeout = {milliseconds}; {statement}; "
                        "SELECT pg_sleep(60)"
                    )
                milliseconds += 1 + milliseconds // 8
            assert_nothing_left(sources, connection, "requested")


def test_paused_cursor_holds_the_locks_that_it_would_on_stock(sources):
    held = "SELECT relation, mode FROM pg_locks WHERE relation >= 16384 ORDER BY 1, 2"

    # The rows of this sort have values in two TOAST tables.
    both = "SELECT md5(body) FROM (SELECT * FROM folders ORDER BY name) s"
    with sources.connect() as connection:
        for query in [both, "SELECT id FROM docs WHERE length(body) > 0"]:
            locks = []
            for settings in (FORCED, OFF):
                configure(connection, {"furrow.prefetch": "on", **settings})
                script = f"DECLARE c NO SCROLL CURSOR FOR {query}; MOVE 30 IN c; {held}"
                outcome = observe(connection, script)
                assert (outcome.stats.wasted > 0) == (settings is FORCED)
                locks.append(outcome.rows)
            assert locks[0] == locks[1]


def test_toast_table_that_another_session_has_locked_is_not_waited_for(sources):
    """The cursor stops before the first row of the locked partition."""
    query = "SELECT md5(body) FROM (SELECT * FROM folders ORDER BY id % 2, id) s"
    with (
        sources.connect({**FORCED, "lock_timeout": "10s"}) as connection,
        sources.connect() as other,
        connection.transaction(),
        other.transaction(force_rollback=True),
    ):
        toast = one(
            other, "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'folder_1'"
        )
        connection.execute(f"DECLARE c NO SCROLL CURSOR FOR {query}")
        other.execute(f"REINDEX INDEX {toast}_index")
        assert connection.execute("MOVE 200 IN c").statusmessage == "MOVE 200"
        assert stats(connection).used > 100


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
