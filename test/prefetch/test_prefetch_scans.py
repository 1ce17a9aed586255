"""With default settings, each kind of cold scan wakes the prefetcher and keeps its rows."""

import pytest
from logs import CheckedCluster
from tables import FORCED, cold_connection, observe, off_and_on, plan_of, stats

from devtools.cluster import INDEX_SCANS_ONLY, one

MERGE = {"enable_hashjoin": "off", "enable_nestloop": "off", "enable_material": "off"}
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_index_scan_size": 0,
    "min_parallel_table_scan_size": 0,
    "cpu_tuple_cost": 10,
}
IN_LIST = ", ".join(map(str, range(5, 60000, 101)))
SPARSE_LIST = ", ".join(map(str, range(5, 60000, 901)))

# name: (what the plan must contain, statements, settings)
SCANS = {
    "forward": ("using items_id", "SELECT seq FROM items WHERE id < 600", {}),
    "backward": ("Backward", "SELECT seq FROM items WHERE id < 600 ORDER BY id DESC", {}),
    "descending heap": ("Backward", "SELECT id FROM items WHERE seq < 9000 ORDER BY seq DESC", {}),
    "filter": ("Filter", "SELECT seq FROM items WHERE id < 600 AND id + seq * 0 = 599", {}),
    "in list": ("ANY", f"SELECT seq FROM items WHERE id IN ({IN_LIST})", {}),
    "run-time key": ("InitPlan", "SELECT seq FROM items WHERE id < (SELECT 600)", {}),
    "rescans": (
        "Nested Loop",
        """SELECT s.* FROM generate_series(1, 30) i, LATERAL (
           SELECT seq FROM items WHERE id BETWEEN i * 1000 AND i * 1000 + 20 OFFSET 0) s""",
        {},
    ),
    "subplan": (
        "SubPlan",
        "SELECT (SELECT sum(seq) FROM items WHERE kind = i) FROM generate_series(1, 2) i",
        {},
    ),
    "hash": ("using items_kind", "SELECT seq FROM items WHERE kind = 7", {}),
    "gist": ("using items_place", "SELECT seq FROM items WHERE place <@ box '0,0,100,100'", {}),
    "nearest": ("Order By", "SELECT seq FROM items ORDER BY place <-> point '5,5' LIMIT 600", {}),
    "spgist": ("using items_name", "SELECT seq FROM items WHERE name ^@ 'a1'", {}),
    "index-only": ("Index Only", "SELECT id FROM unvacuumed WHERE id < 600", {}),
    "index-only gist": (
        "Index Only",
        "SELECT place FROM unvacuumed WHERE place <@ box '0,0,100,100'",
        {},
    ),
    "partitions": ("Merge Append", "SELECT seq FROM parts WHERE id < 600 ORDER BY id", {}),
    "restores": (
        "Merge Join",
        """SELECT a.i, b.seq FROM (SELECT i / 3 AS i FROM generate_series(1, 1800) i ORDER BY 1) a
           JOIN items b ON b.id = a.i WHERE b.id < 600""",
        MERGE,
    ),
    "cursor": (
        "using items_id",
        """DECLARE c SCROLL CURSOR FOR SELECT seq FROM items WHERE id < 600 ORDER BY id;
           FETCH 1 FROM c; FETCH BACKWARD 2 FROM c; FETCH 50 FROM c; FETCH BACKWARD 9 FROM c;
           FETCH ALL FROM c""",
        {},
    ),
    "for update": ("LockRows", "SELECT seq FROM items WHERE id < 600 FOR UPDATE", {}),
    "delete": ("Delete", "DELETE FROM parts WHERE id < 600 RETURNING seq", {}),
    "update": ("Update", "UPDATE parts SET kind = 0 WHERE id < 600 RETURNING seq", {}),
    "parallel": ("Parallel Index", "SELECT sum(seq) FROM items WHERE id < 3000", PARALLEL),
}


@pytest.mark.parametrize("scan", SCANS)
def test_scan_is_helped(cluster, mode, scan):
    marker, script, settings = SCANS[scan]
    off, on = off_and_on(cluster, script, settings)

    with cluster.connect({**INDEX_SCANS_ONLY, **settings}) as connection:
        assert marker in plan_of(connection, script.split(";")[0])
    assert on.stats.scans >= 1
    assert on.stats.used > 100
    if scan not in ("parallel", "update"):
        assert on.stats.used > 0.8 * off.table_reads
        assert on.stats.wasted <= 5


@pytest.mark.every_mode
def test_every_io_mode(cluster, mode):
    off, on = off_and_on(cluster, "SELECT id FROM items ORDER BY seq DESC")
    assert on.stats.used > 0.9 * off.table_reads
    assert on.stats.wasted == 0
    assert on.table_reads == off.table_reads


def test_ascending_run_is_left_to_the_kernel(cluster, mode):
    off, on = off_and_on(cluster, "SELECT id FROM items ORDER BY seq")
    if mode == "buffered":
        assert on.stats.requested == 0
    else:
        assert on.stats.used > 0.9 * off.table_reads


@pytest.mark.parametrize("order", ["id", "place <-> point '5,5'"])
def test_cold_tail_after_a_cached_stretch(cluster, mode, order):
    query = f"SELECT seq FROM items ORDER BY {order} LIMIT "
    with cold_connection(cluster) as connection:
        connection.execute(query + "1500")
        outcome = observe(connection, query + "4000")
    assert outcome.stats.used > 0.8 * outcome.table_reads > 500


@pytest.mark.every_mode
def test_temporary_table(cluster, mode):
    script = """
        CREATE TEMPORARY TABLE t AS SELECT * FROM items; CREATE INDEX ON t (id);
        SELECT furrow.reset_stats(); SELECT seq FROM t WHERE id < 600"""
    _, on = off_and_on(cluster, script, {"temp_buffers": "2MB", **FORCED})
    assert on.stats.used > 400


def test_blocks_are_requested_again_after_eviction(cluster, mode):
    if mode == "buffered":
        pytest.skip("what leaves the pool stays in the kernel's cache")
    script = """
        CREATE TEMPORARY TABLE t AS SELECT * FROM items WHERE seq <= 15000; CREATE INDEX ON t (id);
        SELECT furrow.reset_stats(); SELECT count(seq) FROM t WHERE id < 20000"""
    _, on = off_and_on(cluster, script, {"temp_buffers": "2MB"})
    assert on.stats.used > 3000


def test_limit_counts_only_entries_that_match(fresh):
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT i AS a, i % 100 AS b, repeat('x', 40) AS filler
               FROM generate_series(1, 50000) i; CREATE INDEX ON t (a, b)"""
        )
    query = "SELECT filler FROM t WHERE a > 0 AND b = 7 ORDER BY a DESC LIMIT 100"
    script = f"SELECT pg_prewarm('t_a_b_idx'); DECLARE c CURSOR FOR {query}; MOVE 20 IN c; CLOSE c"
    _, on = off_and_on(fresh, script, FORCED)
    assert on.stats.requested == 99


@pytest.mark.parametrize("order", ["ASC", "DESC"])
@pytest.mark.parametrize(
    "where", ["id BETWEEN 5000 AND 55000", f"id IN ({SPARSE_LIST})"], ids=["range", "list"]
)
def test_cold_leaves_are_read_ahead(cluster, mode, where, order):
    query = f"SELECT sum(seq) FROM (SELECT seq FROM items WHERE {where} ORDER BY id {order}) s"
    off, on = off_and_on(cluster, query, FORCED)
    assert on.index_reads <= off.index_reads + 2
    assert on.stats.used > off.table_reads + off.index_reads * 0.7
    assert on.stats.wasted <= 1


def test_standby(cluster, mode):
    query = "SELECT seq FROM items WHERE id < 600"
    cluster.start()
    with cluster.connect(INDEX_SCANS_ONLY) as primary, CheckedCluster(cluster.server) as standby:
        standby.follow(cluster, cluster.settings)
        off, on = off_and_on(standby, query)
        with standby.connect() as connection:
            assert one(connection, "SELECT pg_is_in_recovery()")
        assert on.rows == primary.execute(query).fetchall()
    assert on.stats.used > 0.8 * off.table_reads


def test_explain(cluster, mode):
    query = "SELECT seq FROM items WHERE id < 600"

    with cold_connection(cluster) as connection:
        assert "Prefetch" not in plan_of(connection, query)
        text = plan_of(connection, f"(ANALYZE, BUFFERS) {query}")
        n = stats(connection).requested
        assert f"  Prefetch: scans=1 requested={n} used={n} wasted=0 saved=" in text
        assert "Prefetch" not in plan_of(connection, f"(ANALYZE, BUFFERS) {query}")

    with cold_connection(cluster) as connection:
        assert "Prefetch" not in plan_of(connection, f"(ANALYZE, BUFFERS OFF) {query}")
        assert stats(connection).used > 0

    with cold_connection(cluster) as connection:
        [explained] = one(connection, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")
        plan, counts = explained["Plan"], stats(connection)
    assert plan["Prefetch Scans Helped"] == counts.scans == 1
    assert plan["Prefetch Blocks Requested"] == counts.requested
    assert plan["Prefetch Blocks Used"] == counts.used
    assert plan["Prefetch Blocks Wasted"] == counts.wasted


@pytest.mark.parametrize("scan", ["forward", "in list", "hash", "nearest", "spgist", "rescans"])
def test_scan_and_tuple_counts_are_unchanged(cluster, scan):
    counts = """
        SELECT relname, pg_stat_get_xact_numscans(oid), pg_stat_get_xact_tuples_returned(oid),
               pg_stat_get_xact_tuples_fetched(oid)
        FROM pg_class WHERE relname LIKE 'items%' ORDER BY 1"""
    off, on = off_and_on(cluster, f"{SCANS[scan][1]}; {counts}", FORCED)
    assert sum(row[1] for row in off.rows[-6:]) > 0
    assert on.stats.used > 100


@pytest.mark.parametrize("scan", ["forward", "gist", "hash"])
def test_predicate_locks_are_unchanged(cluster, scan):
    locks = """SELECT locktype, relation::regclass::text, page, tuple FROM pg_locks
               WHERE mode = 'SIReadLock' AND relation >= 16384 ORDER BY 1, 2, 3, 4"""
    script = f"DECLARE c CURSOR FOR {SCANS[scan][1]}; MOVE 20 IN c; {locks}"
    settings = {"default_transaction_isolation": "serializable", **FORCED}
    off, on = off_and_on(cluster, script, settings)
    assert len(off.rows) > 20
    assert (on.stats.used > 0) == (scan != "hash")


def test_dead_entries_are_still_marked(fresh):
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE jobs AS SELECT i % 20 + i % 3 * 20 AS status, repeat('x', 500) AS filler
               FROM generate_series(1, 60000) i;
               CREATE INDEX ON jobs (status) WITH (deduplicate_items = off)"""
        )
        connection.execute("SET enable_indexscan = off; DELETE FROM jobs WHERE status = 1")

    query = "SELECT count(filler) FROM jobs WHERE status BETWEEN 1 AND 1"
    with cold_connection(fresh) as connection:
        first = observe(connection, query)
        fetched = "SELECT pg_stat_get_xact_tuples_returned('jobs_status_idx'::regclass)"
        connection.execute("SELECT pg_stat_force_next_flush()")
        second = observe(connection, f"{query}; {fetched}")
    assert first.stats.used > 800
    assert second.rows == [(0,), (0,)]
