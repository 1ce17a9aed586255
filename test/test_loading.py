"""The library beside others, without the preload, and taken away again."""

import contextlib
import json
import random
import re

import index_work
import psycopg
import pytest
import queue_work
from bare import BareServer
from effort import SEED, wait_until
from nodes import JOBS, checksum
from tables import FORCED, cold_connection, run_cold

from devtools import sample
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

USES = {
    "index": "CREATE TABLE t (id int); CREATE INDEX ON t USING furrow (id)",
    "tablets": JOBS,
    "queue": "SELECT furrow.create_queue('q')",
}


def nodes_of(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes_of(child)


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
    return read, [(n["Node Type"], n["Actual Rows"], n["Actual Loops"]) for n in nodes_of(plan)]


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


def test_removal_keeps_every_row(fresh):
    """The manual's steps. Until the last is done, DROP EXTENSION must refuse."""
    sample.store(fresh)
    tables = ["kinds", "pages", "orders", "lines"]
    steps = [
        "DROP FUNCTION notes.observe; ALTER TABLE backfill DROP CONSTRAINT halt",
        "ALTER TABLE pages DROP CONSTRAINT pages_exclusive",
        """DO $$ DECLARE i regclass; BEGIN
               FOR i IN SELECT c.oid FROM pg_class c JOIN pg_am am ON am.oid = relam
                        WHERE amname = 'furrow' AND NOT relispartition
               LOOP EXECUTE format('DROP INDEX %s', i); END LOOP;
           END $$""",
        *(
            f"""CREATE TABLE plain (LIKE {table} INCLUDING ALL); INSERT INTO plain TABLE {table};
                DROP TABLE {table}; ALTER TABLE plain RENAME TO {table}"""
            for table in ("orders", "lines")
        ),
        "SELECT furrow.drop_queue(name) FROM furrow.queues",
    ]
    with fresh.connect() as db:
        before = [checksum(db, table) for table in tables]
        for step in steps:
            with pytest.raises(psycopg.errors.DependentObjectsStillExist):
                db.execute("DROP EXTENSION pg_furrow")
            db.execute(step)
        db.execute("DROP EXTENSION pg_furrow")

    fresh.server = BareServer(fresh.server)
    fresh.start({"shared_preload_libraries": ""})
    fresh.client("vacuumdb", "--analyze")
    with fresh.connect() as db:
        assert [checksum(db, table) for table in tables] == before
        assert one(db, "SELECT count(*) FROM pg_namespace WHERE nspname ~ 'furrow'") == 0
    assert not re.search(r"furrow[ .]", fresh.client("pg_dump", "--schema-only"))


@pytest.mark.parametrize("use", USES)
def test_each_use_alone_keeps_the_extension_from_being_dropped(site, use):
    site.db.execute(USES[use])
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        site.db.execute("DROP EXTENSION pg_furrow")


def test_the_extension_can_be_dropped_after_its_files(fresh):
    fresh.server = BareServer(fresh.server)
    fresh.start({"shared_preload_libraries": ""})
    join = "SELECT count(*) FROM pg_am a JOIN pg_am b USING (oid)"
    with fresh.connect() as db:
        if fresh.server.major >= 18:
            # Its planner asks each index method that knows an operator about that operator.
            with pytest.raises(psycopg.errors.UndefinedFile):
                db.execute(join)
        db.execute("DROP EXTENSION pg_furrow")
        assert one(db, join) == one(db, "SELECT count(*) FROM pg_am")
