"""The library beside others, and without the preload."""

import contextlib
import json
import random

import index_work
import psycopg
import pytest
import queue_work
from effort import SEED, wait_until
from nodes import JOBS
from tables import FORCED, cold_connection, plan_nodes, run_cold

from devtools.cluster import INDEX_SCANS_ONLY, one

QUERY = "SELECT sum(seq) FROM items WHERE id < 600"


ORDERS = ["pg_furrow,auto_explain,pg_stat_statements", "pg_stat_statements,auto_explain,pg_furrow"]

OBSERVED = {
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": "on",
    "auto_explain.log_buffers": "on",
    "auto_explain.log_format": "json",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
}

# name: (statement, settings, a column of furrow.stats that shows it was helped)
STATEMENTS = {
    "scan": (QUERY, FORCED, "blocks_used"),
    "join": (
        "SELECT b.seq FROM items a JOIN unvacuumed b ON b.id = a.seq WHERE a.seq < 400",
        FORCED,
        "blocks_used",
    ),
    "convoy": ("SELECT sum(seq) FROM items", index_work.BY_TABLE, "convoy_joins"),
}

SLOW_SCAN = b"SELECT max(name) FROM items WHERE seq % 30 > 0 OR pg_sleep(0.001) IS NULL"


def as_others_see(cluster, db, statement):
    """Runs a statement, on which both must agree. Returns its reads, and its plan's rows."""
    db.execute(
        "CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()"
    )
    start = len(cluster.log.read_text())
    count = db.execute(statement).rowcount
    [logged] = cluster.log.read_text()[start:].split(" plan:\n")[1:]
    plan = json.JSONDecoder().raw_decode(logged.lstrip())[0]["Plan"]

    counted = """SELECT calls, rows, shared_blks_hit, shared_blks_read FROM pg_stat_statements
                 WHERE query !~ 'pg_stat_statements'"""
    [(calls, rows, hit, read)] = db.execute(counted).fetchall()
    assert (calls, rows) == (1, count)
    assert (hit, read) == (plan["Shared Hit Blocks"], plan["Shared Read Blocks"])
    return read, [(n["Node Type"], n["Actual Rows"], n["Actual Loops"]) for n in plan_nodes(plan)]


@pytest.mark.parametrize("libraries", ORDERS)
@pytest.mark.parametrize("name", STATEMENTS)
def test_other_modules_count_the_same_with_read_ahead(cluster, libraries, name):
    statement, settings, counter = STATEMENTS[name]
    cluster.settings = {"shared_preload_libraries": libraries, "shared_buffers": "64MB"}
    seen = []
    for switch in ("off", "on"):
        switches = {"furrow.prefetch": switch, "furrow.convoy": switch}
        with (
            cold_connection(cluster, {**OBSERVED, **settings, **switches}) as db,
            contextlib.closing(cluster.connect()) as other,
            db.transaction(force_rollback=True),
        ):
            if name == "convoy":
                other.pgconn.send_query(SLOW_SCAN)
                wait_until(lambda: one(db, "SELECT max(blocks_done) > 100 FROM furrow.convoys"))
            seen.append(as_others_see(cluster, db, statement))
            assert (one(db, f"SELECT {counter} FROM furrow.stats") > 0) == (switch == "on")

    (plain_reads, plain_nodes), (reads, nodes) = seen
    assert nodes == plain_nodes
    # How many a neighbouring scan has read first is chance.
    assert name == "convoy" or reads == pytest.approx(plain_reads, rel=0.1)


@pytest.mark.parametrize("libraries", ORDERS)
def test_other_modules_see_indexes_tablets_and_queues(fresh, libraries):
    fresh.start({"shared_preload_libraries": libraries})
    with fresh.connect({**INDEX_SCANS_ONLY, **OBSERVED}) as db:

        def nodes(statement):
            return as_others_see(fresh, db, statement)[1]

        db.execute(f"{JOBS}; CREATE INDEX ON jobs USING furrow (payload); ANALYZE jobs")
        assert nodes("SELECT n FROM jobs WHERE id = 7") == [("Index Scan", 1, 1)]
        probes = nodes("SELECT n FROM generate_series(1, 2) i JOIN jobs ON id = i")
        assert sum(loops for kind, _, loops in probes if kind == "Index Scan") == 2
        in_slice = "SELECT n FROM jobs_00000_10922 WHERE furrow.hash_code(payload) >= 0"
        tablet_rows = one(db, "SELECT count(*) FROM jobs_00000_10922")
        assert nodes(in_slice) == [("Index Scan", tablet_rows, 1)]

        queue_work.create(db)
        queue_work.send(db, 5)
        assert nodes("SELECT * FROM furrow.claim('q', 3)") == [("Function Scan", 3, 1)]
        assert nodes("SELECT furrow.send('q', '6')") == [("Result", 1, 1)]
        assert queue_work.counts(db) == (3, 3, 0, 0)


def test_works_in_a_database_without_the_extension(cluster):
    script = f"DROP EXTENSION pg_furrow; {QUERY}"
    assert run_cold(cluster, script).stats.used > 400


def test_without_the_preload(cluster):
    expected = run_cold(cluster, QUERY).rows
    cluster.start({"shared_preload_libraries": ""})
    with cluster.connect() as connection:
        assert connection.execute(QUERY).fetchall() == expected

        for query in ("TABLE furrow.stats", "SELECT furrow.reset_stats()"):
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as caught:
                connection.execute(query)
            assert "shared_preload_libraries" in caught.value.diag.message_hint

        hints = []
        connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
        connection.execute("SET furrow.prefetch = off")
        assert hints == []
        connection.execute("SET furrow.prefetch = on")
        assert "shared_preload_libraries" in hints[0]
        assert one(connection, QUERY) == expected[0][0]


def test_the_index_needs_no_preload(fresh):
    fresh.start({"shared_preload_libraries": ""})
    with fresh.connect() as db:
        index_work.create(db, 2000)
    with fresh.connect() as db:
        rng = random.Random(SEED)
        assert sum(index_work.compare_with_table(db, rng) for _ in range(20)) > 0
        db.execute(f"INSERT INTO t {index_work.ROWS.format(1, 2000)}")
        index_work.check_all(db)
