"""The views of what prefetch has done: by statement, by kind of work and by device."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from backlog import backlog_on, one_by_one
from differential import load
from effort import wait_until
from logs import check_log
from psycopg.rows import namedtuple_row
from reports import (
    PLANNER,
    SPARSE,
    WITH_LEADER,
    WORKERS_ONLY,
    cold,
    insert,
    probes,
    scan,
    small_database,
)
from tables import FORCED, stats

from devtools.cluster import INDEX_SCANS_ONLY, configure, one

CAPACITY = 2048
WITH_IDS = {"shared_preload_libraries": "pg_stat_statements,pg_furrow"}
IDS = {"hashed": {}, "computed": {"compute_query_id": "on"}, "pg_stat_statements": WITH_IDS}
SCAN_TEXT = "SELECT sum(link) FROM a WHERE id BETWEEN ? AND ?"

SCHEMA = [
    "CREATE EXTENSION pg_stat_statements",
    "CREATE ROLE alice IN ROLE pg_read_all_data",
    "CREATE ROLE bob",
    "CREATE ROLE monitor IN ROLE pg_monitor",
    "CREATE TABLE children (id int REFERENCES b)",
    "CREATE TABLE put_off (id int REFERENCES b DEFERRABLE INITIALLY DEFERRED)",
    "CREATE TABLE docs (id int, body text)",
    "ALTER TABLE docs ALTER body SET STORAGE external",
    "INSERT INTO docs SELECT i, repeat('b', 7900) FROM generate_series(1, 200) i",
    """CREATE TABLE places AS
       SELECT point(hashint4(i), hashint4(-i)) AS place, ARRAY[md5(i::text)] AS tags
       FROM generate_series(1, 20000) i""",
    f"CREATE INDEX ON places USING gist (place) {SPARSE}",
    "CREATE INDEX ON places USING gin (tags)",
    """CREATE FUNCTION stuck() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
           PERFORM CASE WHEN link = 100 THEN pg_advisory_lock(1) END FROM a WHERE id <= 1000;
       END $$""",
]


@pytest.fixture(scope="module")
def created(server):
    with small_database(server, SCHEMA) as cluster:
        yield cluster


@pytest.fixture
def small(created):
    created.settings = {}
    yield created
    check_log(created)


def rows_of(connection, view="statements", condition="true"):
    cursor = connection.cursor(row_factory=namedtuple_row)
    return cursor.execute(f"SELECT * FROM furrow.{view} WHERE {condition}").fetchall()


def cold_and_reset(cluster, settings=None):
    """Making the tables cold runs queries of its own."""
    connection = cold(cluster, settings)
    connection.execute("SELECT furrow.reset_stats()")
    return connection


def helped(connection):
    """The rows of the statements that have used the test's tables, and not just the catalogs."""
    return rows_of(connection, condition="query IS NULL OR query !~ 'furrow\\.|set_config'")


@pytest.mark.parametrize("ids", IDS)
def test_a_statement_has_one_row_whatever_its_constants(small, ids):
    small.settings = IDS[ids]
    with cold_and_reset(small) as connection:
        connection.execute(scan(1))
        connection.execute(f"/* a /* nested */ comment's end */ {scan(201)} -- more\n;")
        connection.execute(f"SELECT 1; {scan(401)}; {scan(601)}")
        connection.execute(scan(1))
        counts = stats(connection)
        [row] = helped(connection)
        identity = (
            "SELECT oid, 'postgres'::regrole::oid FROM pg_database WHERE datname = 'postgres'"
        )
        assert (row.dbid, row.userid) == connection.execute(identity).fetchone()
    assert (row.query, row.calls_helped, row.off_reason) == (SCAN_TEXT, 4, None)
    assert (row.blocks_requested, row.blocks_used) == (counts.requested, counts.used)
    assert row.blocks_used > 400
    assert row.time_saved >= 0
    assert row.time_waited > 0


def test_no_constant_is_kept(small):
    constants = ["'it''s 7'", r"E'\'7'", "$$7'$$", "$x$7$$7$x$", "'é7'"]
    lists = ["7", "-7, 7.7, 7e7", "7e-7, .7, -.7"]
    with cold_and_reset(small, FORCED) as connection:
        for number, constant in enumerate(constants):
            numbers = lists[number % len(lists)]
            start = scan(1 + number * 50, 50)
            connection.execute(f"{start} AND pad <> {constant} AND link NOT IN ({numbers})")
        [row] = helped(connection)
        assert row.query == f"{SCAN_TEXT} AND pad <> ? AND link NOT IN (?)"
        assert row.calls_helped == len(constants)

        connection.execute("SELECT furrow.reset_stats()")
        for last in "12":
            name = '"' + "é" * 30 + '"'
            padding = ", ".join([f"1 AS {name}"] * 5)
            connection.execute(f"SELECT {padding}, ({scan(int(last) * 500)}) AS c{last}")
        first, second = helped(connection)
    assert first.query == second.query
    assert 250 < len(first.query.encode()) < 256


@pytest.mark.parametrize("ids", IDS)
def test_prepared_statements(small, ids):
    small.settings = IDS[ids]
    with cold_and_reset(small) as connection:
        connection.execute("PREPARE p AS SELECT sum(link) FROM a WHERE id BETWEEN $1 AND $2")
        connection.prepare_threshold = 0
        with connection.transaction():
            for low in (1, 201, 401):
                bounds = [low, low + 199]
                connection.execute(f"EXECUTE p({low}, {low + 199})", prepare=False)
                connection.execute(
                    "SELECT sum(link) FROM b WHERE id >= %s::int AND id <= %s::int", bounds
                )
        connection.prepare_threshold = None
        rows = helped(connection)
    assert [row.calls_helped for row in rows] == [3, 3]
    assert [row.blocks_used + row.blocks_wasted for row in rows] == [
        row.blocks_requested for row in rows
    ]


def test_rows_join_to_pg_stat_statements(small):
    small.settings = WITH_IDS
    with cold_and_reset(small, FORCED) as connection:
        connection.execute("SELECT pg_stat_statements_reset()")
        connection.execute(scan())
        connection.execute("SELECT sum(link) FROM b WHERE id BETWEEN %s AND %s", [1, 200])
        connection.execute("PREPARE p AS SELECT max(link) FROM a WHERE id BETWEEN $1 AND $2")
        connection.execute("EXECUTE p(201, 400)")
        connection.execute("SELECT total(n, n + 199) FROM generate_series(201, 201) n")
        connection.execute("DO $$ BEGIN PERFORM total(401, 600); END $$")
        connection.execute(f"EXPLAIN (ANALYZE) {scan(401)}")
        connection.execute(f"CREATE TEMP TABLE made AS {scan(601)}")
        connection.execute("INSERT INTO put_off SELECT generate_series(601, 800)")
        configure(connection, WORKERS_ONLY)
        connection.execute("SELECT min(link) FROM a WHERE id > 1000")
        joined = connection.execute("""
            SELECT f.query, calls_helped, calls FROM furrow.statements f
            LEFT JOIN pg_stat_statements USING (dbid, userid, queryid)
            WHERE blocks_used > 100""").fetchall()
        connection.execute("TRUNCATE put_off")
    assert [row for row in joined if row[1:] != (1, 1)] == []
    assert len(joined) == 9


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("settings", [WORKERS_ONLY, WITH_LEADER], ids=["alone", "with leader"])
def test_a_parallel_call_counts_once(small, settings, ids):
    small.settings = IDS[ids]
    with cold_and_reset(small, {**FORCED, **settings}) as connection:
        assert "Gather" in str(connection.execute(f"EXPLAIN {scan(1, 600)}").fetchall())
        connection.execute(scan(1, 600))
        connection.execute(f"\n {scan(601, 600)};")
        if ids != "hashed":
            connection.execute(f"SELECT 1; {scan(1201, 600)}")
        [row] = helped(connection)
        assert row.blocks_used == stats(connection).used > 1000
    assert (row.query, row.calls_helped) == (SCAN_TEXT, 2 if ids == "hashed" else 3)


def test_a_query_that_the_planner_runs_belongs_to_the_statement(small):
    with cold_and_reset(small, FORCED) as connection:
        connection.execute("SELECT sum(link) FROM a WHERE id < total(1, 200) / 100")
        [row] = helped(connection)
    assert row.query == "SELECT sum(link) FROM a WHERE id < total(?) / ?"
    assert (row.calls_helped, row.blocks_used > 350) == (1, True)


def test_a_statement_that_fails_is_counted(small):
    with cold_and_reset(small, FORCED) as connection:
        with pytest.raises(psycopg.errors.DivisionByZero):
            connection.execute("SELECT sum(1 / (link - 100)) FROM a WHERE id < 1000")
        [row] = helped(connection)
    assert (row.calls_helped, row.blocks_wasted > 0) == (1, True)
    assert row.blocks_requested == row.blocks_used + row.blocks_wasted


@pytest.mark.parametrize("statement", ["SELECT stuck()", "EXECUTE p"])
def test_a_session_that_is_ended_within_a_function_is_counted(small, statement):
    """Its portals are freed before the function's memory."""
    settings = {**INDEX_SCANS_ONLY, **FORCED}
    with cold_and_reset(small) as admin, small.connect(settings) as session:
        admin.execute("SELECT pg_advisory_lock(1)")
        session.execute("PREPARE p AS SELECT stuck()")
        pid = session.info.backend_pid
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(session.execute, statement)
            wait_until(lambda: one(admin, "SELECT pg_blocking_pids(%s)", pid))
            assert one(admin, "SELECT pg_terminate_backend(%s, 60000)", pid)
            assert "administrator command" in str(running.exception())
        [row] = rows_of(admin, condition="query ~ 'stuck'")
    assert row.blocks_wasted > 0
    assert row.blocks_requested == row.blocks_used + row.blocks_wasted


# (what the reason must contain, the query, settings)
REASONS = [
    ("effective_io_concurrency is 0", scan(), {"effective_io_concurrency": 0}),
    (
        "furrow.prefetch_depth is 0",
        scan(),
        {"furrow.prefetch_depth": 0, "enable_bitmapscan": "on", "enable_indexscan": "off"},
    ),
    ('computed by function "opaque"', probes(key="opaque(n)"), {}),
    ('function "total" runs', "SELECT total(n, n + 1) FROM generate_series(1, 400, 2) n", {}),
]


@pytest.mark.parametrize(("reason", "query", "settings"), REASONS, ids=[r[0] for r in REASONS])
def test_a_statement_that_was_not_helped_says_why(small, reason, query, settings):
    with cold_and_reset(small, settings) as connection:
        connection.execute(query)
        [row] = helped(connection)
    assert reason in row.off_reason
    assert (row.calls_helped, row.time_saved, row.time_waited > 0) == (0, 0, True)


def test_the_commonest_reason_is_shown(small):
    rare, common = {"effective_io_concurrency": 0}, {"furrow.prefetch_depth": 0}
    with cold_and_reset(small) as connection:
        for number, settings in enumerate([rare, common, common, common, rare]):
            with connection.transaction(force_rollback=True):
                configure(connection, settings)
                connection.execute(scan(1 + number * 200))
        assert [row.off_reason for row in helped(connection)] == ["furrow.prefetch_depth is 0"]


def test_cached_data_saves_nothing(small):
    with cold(small) as connection:
        connection.execute(f"{scan(1, 1000)}; {probes()}; SELECT furrow.reset_stats()")
        connection.execute(f"{scan(1, 1000)}; {probes()}")
        assert helped(connection) == []

    # Now the blocks are in the kernel's cache only.
    small.start()
    with small.connect({**INDEX_SCANS_ONLY, **FORCED}) as connection:
        connection.execute(scan(1, 1000))
        [row] = helped(connection)
    assert (row.blocks_used > 900, row.time_saved) == (True, 0)


def test_the_table_is_bounded(small):
    """Under a small pool, each of the statements has to read."""
    small.settings = {"shared_buffers": "4MB", "max_connections": 10}
    with cold_and_reset(small, FORCED) as connection:
        for number in range(CAPACITY * 3 // 2):
            start = scan(1 + number * 4 % 2000, 4)
            connection.execute(start.replace("FROM", f"AS c{number} FROM"))
        rows = rows_of(connection)
        assert stats(connection).scans > CAPACITY * 1.4
    assert CAPACITY * 0.9 < len(rows) <= CAPACITY
    assert any(f" c{number} " in row.query for row in rows)


def test_who_sees_what(small):
    def seen_by(role):
        connection.execute(f"SET ROLE {role}")
        for view in ("stats", "prefetch_stats", "devices"):
            assert rows_of(connection, view)
        [row] = rows_of(connection, condition="userid = 'alice'::regrole AND blocks_used > 100")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("SELECT furrow.reset_stats()")
        return row

    query = f"SELECT ({scan()}), ({probes(key='opaque(n)')})"
    with cold_and_reset(small, FORCED) as connection:
        connection.execute("SET ROLE alice")
        connection.execute(query)
        own = seen_by("alice")
        assert None not in own
        assert seen_by("monitor") == own
        assert seen_by("bob") == own._replace(queryid=None, query=None, off_reason=None)

        connection.execute("RESET ROLE")
        connection.execute(query.replace("1 AND 200", "201 AND 400"))
        assert len(rows_of(connection, condition=f"queryid = {own.queryid}")) == 2

        connection.execute("SELECT furrow.reset_stats()")
        assert helped(connection) == []
        assert rows_of(connection, "prefetch_stats", "blocks_requested + time_waited > 0") == []


def test_a_database_of_an_older_release_and_another_encoding(small):
    with cold(small) as connection:
        connection.execute("CREATE DATABASE older TEMPLATE template0 ENCODING 'LATIN1'")
    with small.connect(database="older") as older:
        older.execute("CREATE EXTENSION pg_furrow VERSION '0.1.0'")
        older.execute(f"""CREATE TABLE "é" {SPARSE} AS SELECT id, id AS link, repeat('x', 500)
                          FROM generate_series(1, 200) id ORDER BY hashint4(id)""")
        older.execute('CREATE INDEX ON "é" (id)')
    small.start()
    with small.connect({**INDEX_SCANS_ONLY, **FORCED}, "older") as older, small.connect() as ours:
        older.execute(scan(table='"é"'))
        assert stats(older).used > 150
        assert [row.query for row in helped(ours)] == [SCAN_TEXT.replace(" a ", ' "?" ')]
        older.execute("ALTER EXTENSION pg_furrow UPDATE")
        assert rows_of(older, condition="""query ~ '"é"'""")


BITMAPS = {"enable_bitmapscan": "on", "enable_indexscan": "off", "enable_indexonlyscan": "off"}
SEQUENTIAL = {"enable_seqscan": "on"}
TAGS = "ARRAY(SELECT md5(i::text) FROM generate_series(1, 200) i)"
NEW_KEYS = "SELECT n, md5('new' || n) FROM generate_series(1, 200) n"

# kind: (the statement, settings)
KINDS = {
    "index scans": (scan(), {}),
    "bitmap scans": (scan(), BITMAPS),
    "index leaves": ("SELECT count(*) FROM keys WHERE key < '5'", {}),
    "GIN searches": (f"SELECT count(*) FROM places WHERE tags && {TAGS}", BITMAPS),
    "GiST searches": ("SELECT count(*) FROM places WHERE place << '(0,0)'", {}),
    "probes": (probes(), {}),
    "sequential scans": (
        "SELECT (SELECT link FROM b WHERE id = a.link) FROM a WHERE link % 50 = 0",
        SEQUENTIAL,
    ),
    "large values": ("SELECT md5(body) FROM docs", SEQUENTIAL),
    "writes": (insert(), {}),
    "single rows": (
        """CREATE INDEX ON keys (md5(key)); SELECT furrow.reset_stats();
           DO $$ BEGIN FOR n IN 1..200 LOOP INSERT INTO keys VALUES (n, md5('new' || n)); END LOOP;
           END $$""",
        {},
    ),
    "COPY FROM": (f"COPY ({NEW_KEYS}) TO '{{file}}'; COPY keys FROM '{{file}}'", {}),
    "foreign keys": ("INSERT INTO children SELECT generate_series(1, 200)", {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_work_has_its_totals(small, kind):
    statement, settings = KINDS[kind]
    with cold_and_reset(small, {**FORCED, **settings}) as connection:
        with connection.transaction(force_rollback=True):
            connection.execute(statement.replace("{file}", str(small.home / "rows")))
        kinds = {row.kind: row for row in rows_of(connection, "prefetch_stats")}
        statements = rows_of(connection)
        counts = stats(connection)
    assert kinds.keys() == {*KINDS, "logical apply", "other"}
    assert kinds[kind].blocks_used > 50
    assert sum(row.scans_helped for row in kinds.values()) == counts.scans
    for rows in (kinds.values(), statements):
        assert sum(row.blocks_used for row in rows) == counts.used
        assert sum(row.blocks_wasted for row in rows) == counts.wasted


def test_an_apply_worker_has_totals_but_no_statement(server):
    with backlog_on(server) as backlog, backlog.subscribed("binary = false"):
        load(backlog.publisher, [one_by_one("DELETE FROM items WHERE id = k", 300, 0)])
        backlog.chill(FORCED)
        backlog.enable()
        backlog.await_applied()
        with backlog.subscriber.connect() as connection:
            [row] = rows_of(connection, "prefetch_stats", "kind = 'logical apply'")
            assert row.blocks_used > 200
            assert rows_of(connection, condition="blocks_used > 100") == []


def test_devices(small):
    small.settings = {"furrow.max_prefetch_reads": 24}
    with cold(small, PLANNER) as connection:
        assert rows_of(connection, "devices") == []
        connection.execute(scan(1, 2000))
        [device] = rows_of(connection, "devices")
        assert (device.tablespace, 1 <= device.depth <= 24) == ("pg_default", True)
        assert (device.latency > 0, device.rate > 0) == (True, True)
        wait_until(lambda: rows_of(connection, "devices", "readers = 0"))
