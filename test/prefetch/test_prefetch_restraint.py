"""Prefetching stays off where it cannot help, and wastes little where it guesses wrong."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from tables import FORCED, OFF, cold_connection, observe, off_and_on, plan_of, run_cold, stats

from devtools.cluster import INDEX_SCANS_ONLY, configure, one

SCAN = "SELECT seq FROM items WHERE id > 100 ORDER BY id"
DEPTH = 128


def abandon(query, rows):
    return f"DECLARE c CURSOR FOR {query}; FETCH {rows} FROM c; CLOSE c"


@pytest.mark.parametrize(
    "setting", [{"effective_io_concurrency": 0}, {"furrow.prefetch_depth": 0}], ids=str
)
def test_switched_off(cluster, mode, setting):
    outcome = run_cold(cluster, f"{SCAN} LIMIT 500", {**FORCED, **setting})
    assert outcome.table_reads > 400
    assert outcome.stats.requested == 0


def test_tablespace_can_switch_it_off(cluster):
    script = f"ALTER TABLESPACE pg_default SET (effective_io_concurrency = 0); {SCAN} LIMIT 500"
    outcome = run_cold(cluster, script, FORCED)
    assert outcome.table_reads > 400
    assert outcome.stats.requested == 0


def test_data_in_the_kernels_cache_does_not_wake_it(cluster):
    with cold_connection(cluster) as connection:
        one(connection, "SELECT pg_prewarm('items', 'read')")
        outcome = observe(connection, f"{SCAN} LIMIT 3000")
    assert outcome.table_reads > 2000
    assert outcome.stats.requested == 0


def test_it_stops_where_the_kernels_cache_begins(cluster):
    with cold_connection(cluster, {"furrow.prefetch_depth": 16}) as connection:
        # After very slow reads, the balance pays for up to 1,400 needless requests.
        one(connection, "SELECT pg_prewarm('items', 'read', last_block => 3000)")
        one(connection, "SELECT pg_prewarm('items_seq', 'read')")
        outcome = observe(connection, "SELECT id FROM items ORDER BY seq DESC")
    assert 100 < outcome.stats.requested < outcome.table_reads - 1000


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 16, 50])
def test_limit_reads_nothing_extra(cluster, mode, rows):
    off, on = off_and_on(cluster, f"{SCAN} LIMIT {rows}")
    assert (on.table_reads, on.index_reads) == (off.table_reads, off.index_reads)
    assert on.stats.wasted == 0
    if rows >= 16:
        assert on.stats.used >= rows // 2


def test_limit_above_a_filter_still_prefetches(cluster, mode):
    off, on = off_and_on(cluster, "SELECT seq FROM items WHERE id > 0 AND id + 0 = 900 LIMIT 1")
    assert on.stats.used > 0.8 * off.table_reads
    assert on.stats.wasted <= DEPTH


def test_top_n_per_group_reads_nothing_extra(cluster, mode):
    query = """SELECT top.* FROM generate_series(1, 50) i, LATERAL (
               SELECT seq FROM items WHERE id > i * 1000 ORDER BY id LIMIT 10) top"""
    off, on = off_and_on(cluster, query)
    assert on.stats.used > 0.7 * off.table_reads
    assert on.stats.wasted == 0


def test_probes_that_stop_early_teach_it_patience(cluster, mode):
    """to_number() keeps the searches from being foreseen, so that each scan is on its own."""
    query = """SELECT EXISTS (SELECT FROM items WHERE id > to_number(i::text, '999')::int * 500
                              AND id + seq * 0 = i * 500 + 7)
               FROM generate_series(1, 100) i"""
    off, on = off_and_on(cluster, query)
    assert 0 < on.stats.wasted < 0.1 * off.table_reads


def test_rescanned_merge_join_does_not_build_up_credit(cluster, mode):
    query = """
        SELECT (SELECT sum(b.seq) FROM (SELECT i + n / 2 AS i FROM generate_series(2, 7) n) a
                JOIN items b ON b.id = a.i WHERE b.id > outer_row.i)
        FROM generate_series(0, 59000, 500) outer_row(i)"""
    merge = {"enable_hashjoin": "off", "enable_nestloop": "off", "enable_material": "off"}
    off, on = off_and_on(cluster, query, merge)
    with cluster.connect({**INDEX_SCANS_ONLY, **merge}) as connection:
        assert "Merge Join" in plan_of(connection, query)
    assert on.stats.wasted < 0.1 * off.table_reads


@pytest.mark.parametrize("rows", [1, 4, 5, 8, 30, 100, 1000])
def test_abandoned_scan_wastes_no_more_than_it_used(cluster, mode, rows):
    off, on = off_and_on(cluster, abandon(SCAN, rows))
    assert on.stats.wasted <= (min(off.table_reads, DEPTH) if rows > 4 else 0)
    assert on.index_reads - off.index_reads <= (off.index_reads if rows > 4 else 0)
    if rows >= 30:
        assert on.stats.wasted > 0


@pytest.mark.parametrize("depth", [1, 8, 300])
def test_depth_bounds_the_look_ahead(cluster, depth):
    """Unless it is forced, a scan may find that the device can use fewer."""
    settings = {"furrow.prefetch_depth": depth}
    assert run_cold(cluster, abandon(SCAN, 1000), settings).stats.wasted <= depth
    outcome = run_cold(cluster, abandon(SCAN, 1000), settings | FORCED)
    assert depth // 2 <= outcome.stats.wasted <= depth
    assert outcome.stats.used > 500


@pytest.fixture(scope="module")
def cliff(loaded):
    """Its first 400 rows are the only ones that match, or that are not all-visible."""
    loaded.start({})
    with loaded.connect() as connection:
        for statement in (
            """CREATE TABLE cliff AS
               SELECT 200000 - i AS a, (i > 199600)::int AS b, 200000 - i AS c,
                      repeat('x', CASE WHEN i > 199600 THEN 1900 ELSE 0 END) AS filler
               FROM generate_series(1, 200000) i""",
            "CREATE INDEX ON cliff (a, b)",
            "VACUUM (FREEZE, ANALYZE) cliff",
        ):
            connection.execute(statement)


@pytest.mark.usefixtures("cliff")
@pytest.mark.parametrize(
    "query",
    [
        "SELECT c FROM cliff WHERE a >= 0 AND b = 1 ORDER BY a",
        "SELECT a FROM cliff WHERE a >= 0 ORDER BY a",
    ],
    ids=["no more matches", "all-visible stretch"],
)
def test_scout_does_not_search_far_for_the_next_block(cluster, mode, query):
    def run(settings):
        # From 19, reading the pages makes them all-visible again.
        with cluster.connect() as connection:
            connection.execute("BEGIN; DELETE FROM cliff WHERE a < 400; ROLLBACK")
        return run_cold(cluster, abandon(query, 390), settings)

    off, on = run(OFF), run({})
    assert on.rows == off.rows
    assert on.stats.used > 50
    assert on.index_reads - off.index_reads <= off.index_reads


@pytest.mark.parametrize(
    ("method", "value", "match", "condition"),
    [
        # Points round a circle: all are within the box that the index searches, none in the circle.
        (
            "gist",
            "point(cos(i) * 1000.1, sin(i) * 1000.1)",
            "point(600 + i % 7, 790)",
            "key <@ circle '0,0,1000'",
        ),
        # Under a collation, SP-GiST compares text only at the leaves.
        ("spgist", """('b' || md5(i::text)) COLLATE "C.utf8" """, "'c' || i", "key > 'c'"),
    ],
    ids=["gist", "spgist"],
)
def test_tree_scout_does_not_search_far_either(fresh, method, value, match, condition):
    with fresh.connect() as connection:
        connection.execute(
            f"""CREATE TABLE far AS
                SELECT {value} AS key, '' AS filler FROM generate_series(1, 100000) i;
                INSERT INTO far
                SELECT CASE WHEN i % 8 = 0 THEN {match} END, repeat('x', 1900)
                FROM generate_series(1, 480) i;
                CREATE INDEX ON far USING {method} (key)"""
        )
    query = f"SELECT length(filler) FROM far WHERE {condition}"
    off, on = off_and_on(fresh, abandon(query, 55))
    whole = run_cold(fresh, query)
    assert on.stats.used > 5
    assert on.index_reads <= 2 * off.index_reads + 20 < whole.index_reads


def test_gist_search_for_nulls_does_not_search_far(fresh):
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT CASE WHEN i % 100 > 0 THEN point(i, i) END AS p, i
               FROM generate_series(1, 50000) i; CREATE INDEX ON t USING gist (p)"""
        )
    off, on = off_and_on(fresh, abandon("SELECT i FROM t WHERE p IS NULL", 100), FORCED)
    assert on.stats.used > 0

    # The scout gives up after 32 leaves without a match, and a few more have one.
    assert 0 < off.index_reads <= on.index_reads <= off.index_reads + 40


def test_replay_stays_off_where_snapshots_expire(cluster):
    if cluster.server.major >= 17:
        pytest.skip("old_snapshot_threshold is gone from 17")
    cluster.settings = {"old_snapshot_threshold": "1min"}
    assert run_cold(cluster, "SELECT seq FROM items WHERE kind = 7", FORCED).stats.scans == 0
    assert run_cold(cluster, f"{SCAN} LIMIT 500", FORCED).stats.scans == 1


@pytest.mark.parametrize(
    ("key", "depth"), [("(ascii(chr(i + 1)) - 1)", DEPTH), ("i", 4)], ids=["scan", "probes"]
)
def test_memory_does_not_grow_with_the_scan(cluster, mode, key, depth):
    """Probes fill their queue only where most are cached, and a short one soon enough."""
    # The list of TOAST tables is a cache that lasts as long as the backend.
    memory = """SELECT sum(total_bytes) FROM pg_backend_memory_contexts
                WHERE name LIKE 'pg_furrow%' AND name <> 'pg_furrow TOAST tables'"""
    settings = {**FORCED, "furrow.prefetch_depth": depth}
    with cold_connection(cluster, settings) as connection, connection.transaction():
        connection.execute(
            f"""DECLARE c CURSOR FOR SELECT s.* FROM generate_series(0, 2000) i, LATERAL (
                SELECT seq FROM items WHERE id BETWEEN {key} * 25 AND i * 25 + 400 OFFSET 0) s,
                LATERAL (SELECT sum(seq) FROM items
                         WHERE s.seq % 500 = 0 AND kind = {key} % 100) h;
               MOVE 5000 IN c"""
        )
        early = one(connection, memory)
        connection.execute("MOVE 300000 IN c")
        assert one(connection, memory) <= early + 32 * 1024 < 512 * 1024
        connection.execute("CLOSE c")
        assert one(connection, memory) is None


@pytest.mark.every_mode
def test_sixty_backends_share_sixteen_megabytes(cluster, mode):
    cluster.settings = {**cluster.settings, "shared_buffers": "16MB", "max_connections": 64}
    query = "SELECT count(filler) FROM items WHERE {} BETWEEN %s AND %s + 2999"

    def scan(number):
        with cluster.connect(INDEX_SCANS_ONLY) as connection:
            configure(connection, {**FORCED, "furrow.prefetch_depth": 1024})
            start = number * 900 + 1
            together.wait()
            return one(connection, query.format("id" if number % 2 else "seq"), start, start)

    together = Barrier(60, timeout=60)
    with cold_connection(cluster) as connection, ThreadPoolExecutor(60) as pool:
        assert list(pool.map(scan, range(60))) == [3000] * 60
        assert stats(connection).scans >= 45
