"""What is new in PostgreSQL 19 works beside pg_furrow, and is not lost where we begin a scan."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from differential import load
from effort import wait_until
from logs import CheckedCluster, check_log
from tables import FORCED, OFF, cold_connection, plan_nodes, plan_of, run_cold, stats

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, one

SCHEMA = [
    "CREATE EXTENSION pg_visibility",
    """CREATE TABLE parents WITH (fillfactor = 10) AS
       SELECT i AS a, md5(i::text) AS b, repeat('x', 400) AS filler
       FROM generate_series(0, 2999) i ORDER BY hashint4(i)""",
    "CREATE UNIQUE INDEX ON parents (b, a)",
    "CREATE UNIQUE INDEX ON parents (b)",
    "CREATE UNIQUE INDEX ON parents USING furrow (a)",
    "CREATE TABLE by_text (b text REFERENCES parents (b))",
    "CREATE TABLE by_pair (a bigint, b text, FOREIGN KEY (a, b) REFERENCES parents (a, b))",
    "CREATE TABLE by_furrow (a int REFERENCES parents (a))",
    """CREATE VIEW wanted AS
       SELECT a, md5(a::text) AS b FROM generate_series(0, 2999, 10) a""",
    "VACUUM (FREEZE, ANALYZE)",
]
SCANS = {
    "Seq Scan": {"enable_seqscan": "on", "enable_indexscan": "off"},
    "Bitmap Heap Scan": {"enable_bitmapscan": "on", "enable_indexscan": "off"},
    "Index Scan": {},
}


@pytest.fixture(scope="module")
def created(server):
    if server.major < 19:
        pytest.skip("these features are new in PostgreSQL 19")
    with CheckedCluster(server) as cluster:
        load(cluster.create(), SCHEMA)
        yield cluster


@pytest.fixture
def db(created):
    with created.connect() as connection:
        yield connection
        connection.execute("DROP TABLE IF EXISTS t")
    check_log(created)


@pytest.mark.parametrize("scan", SCANS)
def test_a_query_still_marks_pages_all_visible(created, db, scan):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, filler text)")
    db.execute("INSERT INTO t SELECT i, repeat('x', 400) FROM generate_series(1, 900) i")
    query = "SELECT count(filler) FROM t WHERE id > 0"
    with created.connect({**INDEX_SCANS_ONLY, **SCANS[scan], **FORCED}) as reader:
        assert scan in plan_of(reader, query)
        assert one(reader, query) == 900
    assert one(db, "SELECT all_visible FROM pg_visibility_map_summary('t')") > 40


@pytest.mark.parametrize("scan", ["Seq Scan", "Bitmap Heap Scan"])
def test_explain_still_shows_the_io_of_a_scan(created, scan):
    explain = "EXPLAIN (ANALYZE, IO, FORMAT json) SELECT filler FROM parents WHERE b > '8'"
    with cold_connection(created, SCANS[scan]) as connection:
        [node] = (
            node
            for node in plan_nodes(one(connection, explain)[0]["Plan"])
            if node["Node Type"] == scan
        )
    assert node["I/O Count"] * node["Average I/O Size"] > 0.8 * node["Shared Read Blocks"] > 500


def test_a_stream_that_joins_our_reads_repeats_none(created):
    explain = "EXPLAIN (ANALYZE, FORMAT json) SELECT filler FROM parents WHERE b > '8'"
    reads = []
    created.settings = IO_MODES["direct-worker"]
    for settings in (OFF, FORCED):
        with cold_connection(created, SCANS["Bitmap Heap Scan"] | settings) as connection:
            reads.append(one(connection, explain)[0]["Plan"]["Shared Read Blocks"])
            used = stats(connection).used
    created.start({})
    assert reads[0] == reads[1] < 1.2 * used


@pytest.mark.parametrize(
    ("table", "columns"), [("by_text", "b"), ("by_pair", "a, b"), ("by_furrow", "a")]
)
def test_foreign_keys_are_read_ahead_and_still_checked(created, table, columns):
    insert = f"INSERT INTO {table} SELECT {columns} FROM"
    outcome = run_cold(created, f"{insert} wanted", FORCED, "ri")
    assert outcome.stats.used > 0.8 * outcome.table_reads > 200
    assert outcome.stats.wasted < 0.05 * outcome.stats.used

    with cold_connection(created, FORCED, "ri") as connection:
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute(f"{insert} (SELECT -1 AS a, '' AS b UNION ALL TABLE wanted) s")
        with connection.transaction(force_rollback=True):
            assert connection.execute(f"{insert} wanted").rowcount == 300
    check_log(created)


OTHER_SEARCHES = {
    "planner": "EXECUTE $q$ SELECT count(*) FROM t WHERE name > 'zz' $q$",
    "upsert": "INSERT INTO t VALUES (1000, NULL) ON CONFLICT (name) DO NOTHING",
}


@pytest.mark.parametrize("search", OTHER_SEARCHES)
def test_a_trigger_in_a_cascade_may_search_the_parents_index_for_nulls(created, search):
    """Like a direct check, these have a snapshot of their own.  But their keys have no value."""
    with created.connect(FORCED) as writer, writer.transaction(force_rollback=True):
        writer.execute(
            f"""CREATE TABLE t (id int PRIMARY KEY, name text UNIQUE NULLS NOT DISTINCT);
                CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE,
                                    name text REFERENCES t (name));
                INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 300) i;
                ANALYZE t;
                INSERT INTO child TABLE t;
                CREATE FUNCTION search() RETURNS trigger LANGUAGE plpgsql
                    AS $$ BEGIN {OTHER_SEARCHES[search]}; RETURN OLD; END $$;
                CREATE TRIGGER search BEFORE DELETE ON child
                    FOR EACH ROW EXECUTE FUNCTION search()"""
        )
        assert writer.execute("DELETE FROM t WHERE id <= 20").rowcount == 20
        assert one(writer, "SELECT count(*) FROM child") == 280
    check_log(created)


def test_on_conflict_do_select_finds_rows_through_a_furrow_index(created):
    upsert = """INSERT INTO parents SELECT a, 'new' FROM wanted
                ON CONFLICT (a) DO SELECT RETURNING a, b = md5(a::text)"""
    outcome = run_cold(created, upsert, FORCED, "ri")
    assert outcome.rows == [(a, True) for a in range(0, 3000, 10)]
    assert outcome.stats.used > 200


def test_the_triggers_of_leftover_rows_see_no_value_drawn_early(created, db):
    """FOR PORTION OF runs AFTER triggers between its rows."""
    db.execute(
        """CREATE SEQUENCE numbers;
           CREATE TABLE t AS SELECT i AS id, gen_random_uuid() AS uid, int4range(0, 10) AS valid
               FROM generate_series(1, 90) i;
           CREATE INDEX ON t (uid);
           CREATE TABLE seen (number bigint);
           CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN INSERT INTO seen VALUES (currval('numbers')); RETURN NULL; END $$;
           CREATE TRIGGER look AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION look()"""
    )
    script = """ALTER SEQUENCE numbers RESTART;
                UPDATE t FOR PORTION OF valid FROM 0 TO 5
                    SET id = nextval('numbers'), uid = gen_random_uuid();
                SELECT array_agg(number ORDER BY number) FROM seen"""
    for settings in (OFF, FORCED):
        with created.connect(settings) as writer, writer.transaction(force_rollback=True):
            for statement in script.split(";"):
                cursor = writer.execute(statement)
            assert cursor.fetchone()[0] == list(range(1, 91))


def repack_beside(cluster, table, changes):
    """Has REPACK (CONCURRENTLY) copy the table, and makes changes that it must then apply."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = %s::regclass"
    with cluster.connect() as repacker, ThreadPoolExecutor(1) as pool, cluster.connect() as writer:
        before = one(writer, "SELECT pg_relation_filenode(%s)", table)
        with writer.transaction():
            writer.execute(f"LOCK {table} IN ACCESS SHARE MODE")
            repacking = pool.submit(repacker.execute, f"REPACK (CONCURRENTLY) {table}")
            wait_until(lambda: repacking.done() or one(writer, waiting, table))
            writer.execute(changes)
        repacking.result()
        assert one(writer, "SELECT pg_relation_filenode(%s)", table) != before


def test_repack_finds_changed_rows_through_a_furrow_index(created, db):
    db.execute(
        """CREATE TABLE t (id int NOT NULL, n int);
           INSERT INTO t SELECT i, 0 FROM generate_series(1, 3000) i;
           CREATE UNIQUE INDEX t_id ON t USING furrow (id);
           ALTER TABLE t REPLICA IDENTITY USING INDEX t_id"""
    )
    repack_beside(
        created,
        "t",
        """UPDATE t SET n = 1 WHERE id <= 100; DELETE FROM t WHERE id > 2000;
           INSERT INTO t VALUES (5000, 7)""",
    )
    db.execute("SELECT furrow.check_index('t_id')")
    assert db.execute("SELECT count(*), sum(n) FROM t").fetchone() == (2001, 107)
    assert one(db, "SELECT n FROM t WHERE id = 5000") == 7


def test_a_queue_keeps_its_jobs_through_repack(created, db):
    send = "SELECT furrow.send('mail', to_jsonb(i)) FROM generate_series({}, {}) i"
    finish = "SELECT furrow.ack('mail', array_agg(receipt)) FROM furrow.claim('mail', 10)"
    db.execute("SELECT furrow.create_queue('mail')")
    db.execute(send.format(1, 30))
    assert one(db, finish) == 10
    table = one(db, "SELECT oid::regclass::text FROM pg_class WHERE relname = 'mail'")
    repack_beside(created, table, f"{finish}; {send.format(31, 40)}")
    assert one(db, "SELECT count(DISTINCT id) FROM furrow.claim('mail', 100)") == 20


def test_tablets_can_be_merged_and_split_by_alter_table(db):
    db.execute(
        """CREATE TABLE t (id bigint) PARTITION BY RANGE (furrow.hash_code(id));
           SELECT furrow.create_tablets('t', 4);
           CREATE INDEX ON t USING furrow (id);
           INSERT INTO t SELECT generate_series(1, 1000);
           ALTER TABLE t MERGE PARTITIONS (t_00000_16384, t_16384_32768) INTO low;
           ALTER TABLE t SPLIT PARTITION low INTO (PARTITION a FOR VALUES FROM (0) TO (100),
                                                   PARTITION b FOR VALUES FROM (100) TO (32768))"""
    )
    starts = "SELECT array_agg(start_hash_code ORDER BY start_hash_code) FROM furrow.tablets"
    assert one(db, starts) == [0, 100, 32768, 49152]
    assert "Append" not in plan_of(db, "SELECT * FROM t WHERE id = 7")
    found = (
        "SELECT count(*) FROM generate_series(1, 1000) i WHERE (SELECT id FROM t WHERE id = i) > 0"
    )
    assert one(db, found) == 1000
