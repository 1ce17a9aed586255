"""Nested loops read ahead for their coming probes, where nobody could notice."""

import psycopg
import pytest
from tables import FORCED, OFF, cold_connection, observe, off_and_on, plan_of, run_cold

from devtools.cluster import INDEX_SCANS_ONLY, configure, one

LOOPS = {"enable_hashjoin": "off", "enable_mergejoin": "off", "join_collapse_limit": 1}
PLAIN = {**LOOPS, "enable_memoize": "off"}
KEYS = "unnest(ARRAY(SELECT i * 7919 % 60000 FROM generate_series(1, 400) i)) x"
JOIN = f"SELECT x, seq FROM {KEYS} JOIN items ON id = x"
MATCH = "SELECT FROM items WHERE id = x AND kind < 50"
PARALLEL = {"max_parallel_workers_per_gather": 2, "parallel_setup_cost": 0, "cpu_tuple_cost": 10}

# name: (what the plan must contain, statements, settings)
JOINS = {
    "inner": ("Function Scan", JOIN, {}),
    "left": ("Left Join", f"SELECT x, seq FROM {KEYS} LEFT JOIN items ON id = x AND kind < 50", {}),
    "semi": ("Semi Join", f"SELECT x FROM {KEYS} WHERE EXISTS ({MATCH})", {}),
    "anti": ("Anti Join", f"SELECT x FROM {KEYS} WHERE NOT EXISTS ({MATCH})", {}),
    "cross-type": ("Function Scan", JOIN.replace("7919", "7919::int8"), {}),
    "IN": ("HashAggregate", f"SELECT seq FROM items WHERE id IN (SELECT x FROM {KEYS})", {}),
    "Memoize": (
        "Memoize",
        """SELECT b.seq FROM part_0 a JOIN items b ON b.id = a.shelf AND b.kind <> a.shelf + 1
           JOIN unvacuumed c ON c.id = b.seq WHERE a.id < 2000""",
        {"enable_memoize": "on"},
    ),
    "sequential scan": (
        "Seq Scan on part_0",
        "SELECT a.*, b.name FROM part_0 a JOIN items b ON b.id = a.seq WHERE a.kind = 7",
        {"enable_seqscan": "on"},
    ),
    "parallel": (
        "Parallel Seq Scan on part_0",
        "SELECT sum(b.seq) FROM part_0 a JOIN items b ON b.id = a.seq WHERE a.kind < 4",
        {"enable_seqscan": "on", **PARALLEL},
    ),
    "index scan": (
        "using items_seq",
        "SELECT b.name FROM items a JOIN unvacuumed b ON b.id = a.seq WHERE a.seq < 400",
        {},
    ),
    "sort": (
        "Sort",
        f"SELECT seq FROM (SELECT x + 1 AS y FROM {KEYS} ORDER BY -x, 1) s JOIN items ON id = y",
        {},
    ),
    "two in a row": (
        "using unvacuumed_id",
        f"SELECT u.name FROM {KEYS} JOIN items a ON a.id = x JOIN unvacuumed u ON u.id = a.seq",
        {},
    ),
    "bitmaps": (
        "Bitmap Index Scan on unvacuumed_id",
        f"SELECT u.name FROM {KEYS} JOIN items a ON a.id = x JOIN unvacuumed u ON u.id = a.seq",
        {"enable_bitmapscan": "on", "enable_indexscan": "off"},
    ),
    "index-only": ("Index Only", f"SELECT shelf FROM {KEYS} JOIN items ON id = x", {}),
    "for update": ("LockRows", f"{JOIN} FOR UPDATE OF items", {}),
    "update": ("Update", f"UPDATE part_0 SET kind = 0 FROM {KEYS} WHERE id = x RETURNING seq", {}),
    "cursor": (
        "Function Scan",
        f"DECLARE c CURSOR FOR {JOIN}; FETCH 90 c; FETCH 9 c; FETCH ALL c",
        {},
    ),
}


def on_join(connection, query):
    """What EXPLAIN ANALYZE says of the topmost nested loop."""
    [node] = one(connection, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")
    node = node["Plan"]
    while node["Node Type"] != "Nested Loop":
        node = node["Plans"][-1]
    return node


@pytest.mark.parametrize("join", JOINS)
def test_join_is_helped(cluster, mode, join):
    wanted, script, settings = JOINS[join]
    settings = {**PLAIN, **settings}
    _, on = off_and_on(cluster, script, settings, kinds="ri")
    assert on.stats.used > 60
    assert on.stats.wasted == 0
    with cluster.connect({**INDEX_SCANS_ONLY, **settings}) as connection:
        plan = plan_of(connection, script.split(";")[0])
    assert "Nested Loop" in plan
    assert wanted in plan


@pytest.mark.parametrize("rows", [1, 4, 30, 200])
def test_limit_reads_nothing_extra(cluster, mode, rows):
    off, on = off_and_on(cluster, f"{JOIN} LIMIT {rows}", PLAIN)
    assert (on.table_reads, on.index_reads) == (off.table_reads, off.index_reads)
    assert on.stats.wasted == 0
    assert (on.stats.used > 0) == (rows > 4)


def test_ascending_probes_are_left_to_the_kernel(cluster):
    """Looking ahead for a probe goes through the index twice more."""
    query = "SELECT sum(id) FROM generate_series(1, 30000) x JOIN items ON seq = x"
    touched = "SELECT pg_stat_get_xact_blocks_fetched('items_seq'::regclass)"
    counts = []
    for settings in (OFF, FORCED):
        with cold_connection(cluster, {**PLAIN, **settings}) as db, db.transaction():
            db.execute(query)
            counts.append(one(db, touched))
    assert counts[1] < counts[0] * 1.5


def test_abandoned_join_wastes_no_more_than_it_used(cluster, mode):
    _, on = off_and_on(cluster, f"DECLARE c CURSOR FOR {JOIN}; FETCH 40 c; CLOSE c", PLAIN)
    assert 0 < on.stats.wasted <= 2 * 40


@pytest.mark.parametrize("below", ["", "JOIN part_0 p ON p.id = a.id"])
def test_search_for_the_next_outer_row_is_cut_short(cluster, below):
    """All the rows that pass the filter are on the first pages."""
    settings = {**PLAIN, "enable_seqscan": "on", "synchronize_seqscans": "off"}
    query = f"""SELECT b.name FROM unvacuumed a {below} JOIN items b ON b.id = a.id
                WHERE a.seq < 60"""
    scanned = "SELECT pg_stat_get_xact_tuples_returned('unvacuumed'::regclass)"
    with cold_connection(cluster, {**settings, **OFF}) as connection, connection.transaction():
        assert "Seq Scan on unvacuumed" in plan_of(connection, query)
        expected = connection.execute(query).fetchall()

        # With all cached there is no stall to save, and the search gets 60 microseconds.
        configure(connection, {"furrow.prefetch": "on", "furrow.prefetch_depth": 8, **FORCED})
        connection.execute(f"DECLARE c CURSOR FOR {query}")
        rows = connection.execute(f"FETCH {len(expected)} c").fetchall()
        assert 60000 + 60 < one(connection, scanned) < 2 * 60000
        assert (rows, connection.execute("FETCH ALL c").fetchall()) == (expected, [])
        assert one(connection, scanned) == 2 * 60000


@pytest.mark.parametrize(
    "outer",
    [
        f"(SELECT x FROM {KEYS} WHERE 1 / (x - 30 * 7919 % 60000) < 2)",
        f"(SELECT x + 1 / (x - 30 * 7919 % 60000) * 0 AS x FROM {KEYS} OFFSET 0)",
        f"(SELECT x FROM {KEYS} WHERE x <> 30 * 7919 % 60000 OR (SELECT 1 / (random() * 0)) > 0)",
        """(SELECT id AS x FROM unvacuumed WHERE id < 400
            AND (id < 30 OR name::int > 0))""",
    ],
    ids=["filter", "column", "subquery", "cast"],
)
def test_error_that_stopping_spares_is_not_raised(cluster, outer):
    query = f"SELECT seq FROM {outer} o JOIN items ON id = x"
    with cold_connection(cluster, {**PLAIN, **FORCED}) as connection:
        assert len(observe(connection, f"DECLARE c CURSOR FOR {query}; FETCH 25 c").rows) == 26
        with pytest.raises(psycopg.DataError):
            connection.execute(query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT v FROM o JOIN n ON id = k WHERE k < 30 OR starts_with(t, t)",
        """SELECT v FROM (SELECT CASE WHEN k < 30 THEN (k, k) ELSE (k, k::int8) END r
                          FROM o ORDER BY k OFFSET 0) s JOIN n ON p = r""",
        "SELECT o.xmax::text = '0' FROM o JOIN n ON id = k",
    ],
    ids=["collation", "records", "xmax"],
)
@pytest.mark.usefixtures("icu")
def test_what_only_looks_harmless(cluster, query):
    script = f"""
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TYPE pair AS (a int, b int);
        CREATE TABLE o AS SELECT k, 'a'::text COLLATE loose AS t FROM generate_series(1, 400) k;
        CREATE TABLE n AS SELECT i AS id, (i, i)::pair AS p, i AS v FROM generate_series(1, 9000) i;
        CREATE INDEX ON n (id); CREATE INDEX ON n (p); ANALYZE o, n;
        DECLARE c CURSOR FOR {query}; FETCH 5 c; DELETE FROM o; FETCH 20 c"""
    off, _ = off_and_on(cluster, script, {**PLAIN, **FORCED, "enable_seqscan": "on"})
    assert sum(isinstance(row, tuple) for row in off.rows) == 25


def test_users_function_is_not_called_early(cluster):
    script = f"""
        CREATE TEMP SEQUENCE calls;
        CREATE FUNCTION pg_temp.counted(int) RETURNS boolean IMMUTABLE LEAKPROOF LANGUAGE plpgsql
            AS 'BEGIN RETURN nextval(''calls'') > 0; END';
        DECLARE c CURSOR FOR SELECT seq FROM {KEYS} JOIN items ON id = x WHERE pg_temp.counted(x);
        MOVE 50 c; SELECT currval('calls')"""
    assert run_cold(cluster, script, {**PLAIN, **FORCED}).rows[-1] == (50,)


def test_rows_are_not_locked_early(cluster):
    query = (
        "SELECT a.id FROM part_0 a JOIN items b ON b.id = a.seq WHERE a.id < 900 FOR UPDATE OF a"
    )
    free = "SELECT count(*) FROM (SELECT FROM part_0 WHERE id < 900 FOR UPDATE SKIP LOCKED) s"
    with cold_connection(cluster, {**PLAIN, **FORCED}) as connection, cluster.connect() as other:
        before = one(other, free)
        with connection.transaction(force_rollback=True):
            connection.execute(f"DECLARE c CURSOR FOR {query}; MOVE 30 c")
            assert one(other, free) == before - 30


@pytest.mark.parametrize(
    ("outer", "helped"), [(KEYS, True), ("(SELECT id AS x FROM part_0) o", False)]
)
def test_serializable_join_takes_the_same_predicate_locks(cluster, outer, helped):
    """Only a table's rows cannot be taken early."""
    script = f"""DECLARE c CURSOR FOR SELECT seq FROM {outer} JOIN items ON id = x; FETCH 25 c;
                 SELECT locktype, relation, page, tuple FROM pg_locks
                 WHERE mode = 'SIReadLock' AND relation >= 16384 ORDER BY 1, 2, 3, 4"""
    settings = {**PLAIN, **FORCED, "default_transaction_isolation": "serializable"}
    _, on = off_and_on(cluster, script, {**settings, "enable_seqscan": "on"})
    assert len(on.rows) > 27
    assert (on.stats.requested > 0) == helped


def test_rescan_drops_the_rows_taken_early(cluster, mode):
    query = f"""SELECT (SELECT array_agg(seq) FROM ({JOIN} WHERE x > n AND kind < n / 500
                LIMIT 15) s) FROM generate_series(5000, 45000, 5000) n"""
    _, on = off_and_on(cluster, query, {**PLAIN, **FORCED})
    assert on.stats.wasted > 0


def test_explain_counts_the_same_rows(cluster):
    query = "SELECT b.name FROM part_0 a JOIN items b ON b.id = a.seq WHERE a.kind = 7"
    settings = {**PLAIN, **FORCED, "enable_seqscan": "on"}
    nodes = []
    for prefetch in ("off", "on"):
        with cold_connection(cluster, {**settings, "furrow.prefetch": prefetch}) as connection:
            nodes.append(on_join(connection, query))
    off, on = (
        [node["Plans"][0][n] for n in ("Actual Rows", "Rows Removed by Filter")] for node in nodes
    )
    assert on == off
    assert nodes[1]["Prefetch Blocks Used"] > 100


@pytest.fixture(scope="module")
def pairs(loaded):
    """Each value of "a" has 50 scattered rows, of which a join wants one."""
    loaded.start({})
    with loaded.connect() as connection:
        connection.execute(
            """CREATE TABLE pairs AS SELECT a, b, repeat('x', 500) AS pad
               FROM generate_series(1, 50) b, generate_series(1, 1000) a
               ORDER BY md5(a || '/' || b);
               CREATE INDEX ON pairs (a, b);
               CREATE TABLE wanted AS SELECT a, 40 AS b FROM generate_series(1, 1000, 4) a;
               ANALYZE pairs, wanted"""
        )


@pytest.mark.usefixtures("pairs")
@pytest.mark.parametrize(
    ("condition", "foreseen"),
    [
        ("p.a = w.a AND p.b = w.b + 1", True),
        ("p.a = w.a + 1 AND p.b = w.b", True),
        ("p.a = w.a AND p.b > w.b + 9", True),
        ("p.a = w.a AND p.b = ascii(chr(w.b))", False),
        ("p.a = w.a AND p.b = ANY (ARRAY[w.b, 99])", True),
    ],
)
def test_computed_key_does_not_lead_to_the_wrong_blocks(cluster, mode, condition, foreseen):
    """Under direct I/O the server's own count of reads includes those made for nothing."""
    query = f"SELECT length(pad) FROM wanted w JOIN pairs p ON {condition}"
    off, on = off_and_on(cluster, query, {**PLAIN, "enable_seqscan": "on"}, kinds="ri")
    assert on.table_reads <= off.table_reads + 2
    assert on.stats.used <= off.table_reads + off.index_reads
    assert on.stats.wasted <= 2

    # The leaves are probed in ascending order, which under buffered I/O is left to the kernel.
    wanted = off.table_reads + (0 if mode == "buffered" else off.index_reads)
    assert (on.stats.used > 0.7 * wanted) == foreseen


@pytest.mark.usefixtures("pairs")
def test_key_that_fails_early_fails_only_where_it_would_have(cluster):
    query = "SELECT p.a FROM wanted w JOIN pairs p ON p.a = w.a AND p.b = 1 + 1 / (w.a - 201) / 9"
    settings = {**PLAIN, **FORCED, "enable_seqscan": "on"}
    _, on = off_and_on(cluster, f"DECLARE c CURSOR FOR {query}; FETCH 50 c", settings)
    assert on.stats.wasted > 0
    with pytest.raises(psycopg.errors.DivisionByZero):
        run_cold(cluster, query, settings)


@pytest.mark.usefixtures("pairs")
def test_blocks_that_the_join_does_not_read_count_as_wasted_and_stop_it(cluster, mode):
    """Each search has two matches by the key that is known, and none by the other."""
    query = """SELECT length(pad) FROM wanted w JOIN pairs p
               ON p.a = w.a AND p.b > 48 AND p.b < ascii(chr(w.b))"""
    settings = {**PLAIN, "enable_seqscan": "on"}
    off, forced = off_and_on(cluster, query, settings | FORCED, kinds="ri")
    assert off.table_reads < 5
    assert forced.stats.wasted > forced.stats.used
    assert forced.stats.used <= off.index_reads
    assert 0 < run_cold(cluster, query, settings, kinds="ri").stats.wasted < 150


def test_inner_side_has_run_before_its_keys_are_used(fresh):
    """The join's first run has no outer row, so its second is the first to compute the keys."""
    query = """SELECT (SELECT count(*) FROM o JOIN i ON i.a = o.k AND i.t = current_setting('x.y')
                       WHERE o.g = s.g)
               FROM generate_series(0, 1) s (g)"""
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE i AS SELECT a, 't' AS t FROM generate_series(1, 50000) a
               ORDER BY hashint4(a);
               CREATE INDEX ON i (a, t);
               CREATE TABLE o AS SELECT 1 AS g, k * 400 AS k FROM generate_series(1, 100) k;
               ANALYZE"""
        )
    bitmaps = {"enable_bitmapscan": "on", "enable_indexscan": "off", "enable_seqscan": "on"}
    outcome = run_cold(fresh, query, {**PLAIN, **FORCED, **bitmaps, "x.y": "t"})
    assert outcome.rows == [(0,), (100,)]
    assert outcome.stats.used > 20
