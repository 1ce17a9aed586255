"""Bitmap scans read their table and their indexes ahead, whatever the server's own settings."""

import os
import signal
from threading import Timer

import pytest
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, OFF, cold_connection, off_and_on, plan_of, run_cold

from devtools.cluster import IO_MODES, configure, one

BITMAPS = {"enable_bitmapscan": "on", "enable_indexscan": "off", "enable_indexonlyscan": "off"}
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "min_parallel_table_scan_size": 0,
    "cpu_tuple_cost": 10,
}
KEYS = "ARRAY(SELECT i * 7919 % 120000 FROM generate_series(1, 300) i)"
TAGS = "ARRAY(SELECT 100 + i * 101 % 290 * 200 FROM generate_series(1, 290) i)"

# name: (what the plan must contain, the condition on "items", settings)
HEAP_SCANS = {
    "exact": ("Bitmap Heap", "id < 600", {}),
    "lossy": ("Bitmap Heap", "id < 3000", {"work_mem": "64kB"}),
    "or": ("BitmapOr", "id < 300 OR id > 59700", {}),
    "and": ("BitmapAnd", "id < 9000 AND place <@ box '0,0,250,250'", {"random_page_cost": 20}),
    "gist": ("items_place", "place <@ box '0,0,100,100'", {}),
    "parallel": ("Parallel Bitmap Heap", "id < 1500", PARALLEL),
    "one at a time": ("Bitmap Heap", "id < 600", {"effective_io_concurrency": 1}),
    "many at a time": ("Bitmap Heap", "id < 600", {"effective_io_concurrency": 200}),
}

TABLES = """
    CREATE TABLE keyed (id int, n int);
    CREATE INDEX keyed_tree ON keyed (id);
    CREATE INDEX keyed_furrow ON keyed USING furrow (n);
    INSERT INTO keyed SELECT i, i FROM generate_series(1, 120000) i ORDER BY hashint4(i);

    CREATE TABLE tagged AS
    SELECT i, ARRAY[i % 7, 100 + i % 60000] AS tags FROM generate_series(1, 1200000) i
    WHERE i % 4 = 0;
    CREATE INDEX ON tagged USING gin (tags);

    CREATE TABLE worded AS
    SELECT array_to_tsvector(ARRAY[md5(i::text)]) AS words FROM generate_series(1, 60000) i;
    CREATE INDEX ON worded USING gin (words);
"""
PENDING = """
    CREATE TABLE pending (tags int[]);
    CREATE INDEX ON pending USING gin (tags) WITH (gin_pending_list_limit = 65536);
    INSERT INTO pending SELECT ARRAY[i, -i] FROM generate_series(1, 30000) i"""
SCHEMA = [TABLES, "VACUUM (FREEZE, ANALYZE)", PENDING]

INDEX_SCANS = {
    "B-tree range": "keyed WHERE id BETWEEN 9000 AND 70000",
    "B-tree keys": f"keyed WHERE id = ANY ({KEYS})",
    "furrow slice": "keyed WHERE furrow.hash_code(n) BETWEEN 9000 AND 40000",
    "furrow keys": f"keyed WHERE n = ANY ({KEYS})",
    "GIN keys": f"tagged WHERE tags && {TAGS}",
    "GIN prefix": "worded WHERE words @@ 'a:* | b:* | c:*'::tsquery",
    "GIN posting trees": "tagged WHERE tags && ARRAY[0, 1, 2, 3, 4, 5, 6]",
    "GIN pending list": "pending WHERE tags @> ARRAY[7]",
}


def count_neighbours(cluster, condition):
    """How many of the blocks that have matching rows come right after another such block."""
    with cluster.connect() as connection:
        rows = connection.execute(f"SELECT (ctid::text::point)[0] FROM items WHERE {condition}")
        blocks = {block for (block,) in rows}
    return sum(block - 1 in blocks for block in blocks)


@pytest.mark.parametrize("scan", HEAP_SCANS)
def test_table_is_read_ahead(cluster, mode, scan):
    marker, condition, settings = HEAP_SCANS[scan]
    query = f"SELECT count(filler), sum(seq) FROM items WHERE {condition}"

    # On a fast disk, the kernel's read-ahead is left to serve a bitmap that has most blocks.
    dense = mode == "buffered" and scan == "lossy"
    # The process that reads ahead for all may not get a processor until the others have finished.
    forced = FORCED if dense or scan == "parallel" else {}
    off, on = off_and_on(cluster, query, BITMAPS | settings | forced)
    with cluster.connect({"enable_seqscan": "off"} | BITMAPS | settings) as connection:
        assert marker in plan_of(connection, query)
    assert on.stats.used > 100
    if scan not in ("parallel", "lossy"):
        assert on.stats.used > 0.8 * off.table_reads
    if scan != "parallel":
        # A read stream counts no hit for a neighbouring block that it found an I/O worker reading.
        # From 19 it takes all neighbours together, so that each of them may be miscounted.
        miscounted = 10 if mode == "direct-worker" else 0
        if miscounted and cluster.server.major >= 19:
            miscounted += count_neighbours(cluster, condition)
        assert 0 <= on.table_reads - off.table_reads <= miscounted
        assert on.stats.wasted == 0


def test_no_worker_sleeps_on_a_read_that_the_leader_has_left(cluster, mode):
    """The race is narrow, so this gives it many chances."""
    if mode != "direct-io_uring":
        pytest.skip("only io_uring leaves a read open until somebody waits for it")
    query = "SELECT count(filler), sum(seq) FROM items WHERE id < 1500"
    settings = BITMAPS | PARALLEL | {"statement_timeout": "30s"}
    outcomes = [run_cold(cluster, query, settings) for _ in range(60)]
    assert {outcome.rows[0][0] for outcome in outcomes} == {1499}
    assert sum(outcome.stats.used for outcome in outcomes) > 1000


def test_each_rescan_is_read_ahead(cluster, mode):
    query = """SELECT (SELECT sum(seq) FROM items WHERE id BETWEEN i * 5000 AND i * 5000 + 80)
               FROM generate_series(1, 10) i"""
    off, on = off_and_on(cluster, query, BITMAPS)
    assert on.stats.scans >= 9
    assert on.stats.used > 0.8 * off.table_reads
    assert on.stats.wasted == 0


@pytest.mark.parametrize("rows", [1, 40])
def test_limit_bounds_the_reads(cluster, mode, rows):
    _, on = off_and_on(cluster, f"SELECT seq FROM items WHERE id < 600 LIMIT {rows}", BITMAPS)
    assert on.stats.requested <= rows
    assert (on.stats.used > 20) == (rows == 40)


@pytest.mark.parametrize("scan", INDEX_SCANS)
def test_index_is_read_ahead(created, mode, scan):
    """The table is in the pool, so all that is requested is the index's."""
    created.settings = IO_MODES[mode]
    table = INDEX_SCANS[scan].split()[0]
    script = f"SELECT pg_prewarm('{table}'); SELECT count(*) FROM {INDEX_SCANS[scan]}"

    # On a fast disk, the kernel's read-ahead is left to serve pages that lie in order.
    in_order = mode == "buffered" and scan.startswith("GIN p")
    off, on = off_and_on(created, script, BITMAPS | (FORCED if in_order else {}), kinds="ri")
    assert off.index_reads > 30
    assert on.stats.used > off.index_reads / 2
    assert on.stats.wasted <= 1
    assert on.index_reads <= off.index_reads + 8


def test_rare_key_does_not_read_all_of_a_frequent_ones_tree(created, mode):
    created.settings = IO_MODES[mode]
    script = "SELECT pg_prewarm('tagged'); SELECT i FROM tagged WHERE tags @> ARRAY[4, 104]"
    off, on = off_and_on(created, script, BITMAPS, kinds="ri")
    assert len(off.rows) > 1
    assert on.stats.requested > 0
    assert on.index_reads <= 2 * off.index_reads


@pytest.mark.parametrize("scan", ["exact", "lossy"])
def test_io_workers_copy_from_the_kernel_until_the_scan_turns_cold(cluster, scan):
    """The kernel's count of the backend's own reads shows who has made them."""
    if cluster.server.major < 18:
        pytest.skip("I/O workers are new in 18")
    query = "SELECT seq FROM items WHERE id < 2000"
    copied = r"SELECT substring(pg_read_file('/proc/self/io'), 'rchar: (\d+)')::int8 / 8192"
    workers = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'io worker'"

    with cold_connection(cluster, BITMAPS | HEAP_SCANS[scan][2]) as db, db.transaction():
        one(db, "SELECT pg_prewarm('items', 'read')")
        db.execute(f"DECLARE c CURSOR FOR {query}")
        before = one(db, copied)
        rows = db.execute("FETCH 1000 c").fetchall()
        assert one(db, copied) - before < 500

        # To the scan, workers that stand still for a moment are a slow device.
        pids = [pid for (pid,) in db.execute(workers)]
        cluster.drop_from_kernel_cache(db, ["items"])
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
            Timer(0.2, os.kill, [pid, signal.SIGCONT]).start()
        before = one(db, copied)
        rows += db.execute("FETCH ALL c").fetchall()
        assert one(db, copied) - before > 32

        configure(db, OFF)
        assert rows == db.execute(query).fetchall()
