"""If coming rows will probe an index, their pages are on the way, whatever the plan."""

import pytest
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, cold_connection, off_and_on, plan_nodes, plan_of, run_cold

from devtools.cluster import INDEX_SCANS_ONLY, one

# Each of the 300 wanted rows leads to a block of its own in each table, in no order.
SCHEMA = [
    """CREATE TABLE wanted AS
       SELECT n, n * 7919 % 6000 AS id, 'Key' || n * 7919 % 6000 AS key, n % 10 AS kind,
              date '2026-01-01' + n AS day, ARRAY[n * 7919 % 6000, n * 6007 % 6000] AS ids,
              jsonb_build_object('id', n * 7919 % 6000) AS data,
              point(n + 0.3, n * 131 % 300 + 0.1) AS place
       FROM generate_series(1, 300) n""",
    "CREATE INDEX ON wanted (n) INCLUDE (id)",
    "CREATE INDEX ON wanted (id)",
    "CREATE INDEX ON wanted USING gist (place)",
    "CREATE TABLE kinds AS SELECT kind, 'kind ' || kind AS name FROM generate_series(0, 4) kind",
    "CREATE TABLE wanted_parts (LIKE wanted) PARTITION BY HASH (n)",
    *(
        f"""CREATE TABLE wanted_{n} PARTITION OF wanted_parts
            FOR VALUES WITH (MODULUS 5, REMAINDER {n})"""
        for n in range(5)
    ),
    "INSERT INTO wanted_parts TABLE wanted",
    """CREATE TABLE a WITH (fillfactor = 10) AS
       SELECT id, 'key' || id AS key, id * 4001 % 6000 AS link, id AS hashed, id AS furrowed,
              id / 4 AS family, id / 3 AS parent, int4range(id * 10, id * 10 + 9) AS span,
              point(id % 77 * 4, id / 77 * 4) AS place, ARRAY[id, -id / 3] AS tags,
              repeat('x', 400) AS filler
       FROM generate_series(0, 5999) id ORDER BY hashint4(id)""",
    "CREATE UNIQUE INDEX ON a (id)",
    "CREATE INDEX ON a (upper(key))",
    "CREATE INDEX ON a (family, link DESC)",
    "CREATE INDEX ON a (parent)",
    "CREATE INDEX ON a USING hash (hashed)",
    "CREATE INDEX ON a USING furrow (furrowed)",
    "CREATE INDEX ON a USING gin (tags)",
    "CREATE INDEX ON a USING gist (span)",
    "CREATE INDEX ON a USING gist (place)",
    "CREATE TABLE b WITH (fillfactor = 10) AS SELECT * FROM a ORDER BY hashint4(-id)",
    "CREATE UNIQUE INDEX ON b (id)",
    "CREATE TABLE parts (LIKE a) PARTITION BY RANGE (id)",
    "CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (3000) WITH (fillfactor = 10)",
    "CREATE TABLE high PARTITION OF parts DEFAULT PARTITION BY HASH (id)",
    *(
        f"""CREATE TABLE high_{n} PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER {n})
            WITH (fillfactor = 10)"""
        for n in range(2)
    ),
    "INSERT INTO parts TABLE a",
    "CREATE INDEX ON parts (id)",
    "CREATE INDEX ON parts (family, link)",
    "CREATE TABLE docs (id int PRIMARY KEY, body text)",
    "ALTER TABLE docs ALTER body SET STORAGE external",
    "INSERT INTO docs SELECT id, rpad(key, 7900, 'b') FROM wanted ORDER BY hashint4(id)",
    """CREATE FUNCTION opaque(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
       AS 'BEGIN RETURN $1; END'""",
    "VACUUM (FREEZE, ANALYZE)",
]

PLANNER = {
    "enable_seqscan": "on",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "random_page_cost": 0.1,
    "join_collapse_limit": 1,
}
BITMAPS = {"enable_bitmapscan": "on", "enable_indexscan": "off"}
NO_SORTS = {"enable_sort": "off"}
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
}


def probing(outer):
    """Whatever the planner thinks of the outer side, this is a nested loop above it."""
    return f"SELECT a.link FROM {outer} w, LATERAL (SELECT link FROM a WHERE id = w.id OFFSET 0) a"


def filtered(condition):
    return f"SELECT a.link FROM wanted w JOIN a USING (id) WHERE {condition}"


def joined(condition, table="a"):
    return f"SELECT t.filler FROM wanted w JOIN {table} t ON {condition}"


def lateral(subquery):
    return f"SELECT s.* FROM wanted w, LATERAL ({subquery}) s"


LINK = "(SELECT link FROM a WHERE id = w.id)"
VALUES = ", ".join(f"({n * 7919 % 6000})" for n in range(300))
UNCHANGED = "UPDATE wanted_parts SET kind = kind RETURNING id"
GROUPS = "(SELECT id FROM wanted GROUP BY id HAVING sum(kind::numeric) > 3)"
OPAQUE_SETS = "(SELECT id FROM wanted GROUP BY GROUPING SETS (id, kind) HAVING opaque(min(id)) > 0)"

# name: (what the plan must contain, the query, settings)
OUTER_SIDES = {
    "LIKE": ("~~", filtered("w.key LIKE '%1%'"), {}),
    "dates": ("now()", filtered("w.day + 200 > date '2026-11-01' AND w.day < now() + '99 y'"), {}),
    "volatile filter": ("random()", filtered("random() + w.n > 0"), {}),
    "procedural filter": ("opaque", filtered("opaque(w.n) > 0"), {}),
    "hash join": (
        "Hash Join",
        probing("(SELECT id + length(name) AS id FROM wanted JOIN kinds USING (kind) OFFSET 0)"),
        {"enable_hashjoin": "on"},
    ),
    "hash anti join": (
        "Hash Anti Join",
        probing(
            """(SELECT id FROM wanted w
                WHERE NOT EXISTS (SELECT FROM kinds k WHERE k.kind = w.kind) OFFSET 0)"""
        ),
        {"enable_hashjoin": "on"},
    ),
    "merge join": (
        "Merge Join",
        probing("(SELECT v.id FROM wanted v JOIN wanted u USING (n) OFFSET 0)"),
        {"enable_mergejoin": "on"},
    ),
    "CTE": ("CTE Scan", f"WITH c AS MATERIALIZED (TABLE wanted) {probing('c')}", {}),
    "CTE read twice": (
        "CTE Scan",
        f"WITH c AS (TABLE wanted) {probing('c')} WHERE (SELECT count(*) FROM c) > 0",
        {},
    ),
    "hashed groups": ("HashAggregate", probing(GROUPS), {"enable_indexonlyscan": "off", **BITMAPS}),
    "sorted groups": (
        "GroupAggregate",
        probing("(SELECT id, count(*) FROM wanted GROUP BY id HAVING count(*) > 0)"),
        {"enable_hashagg": "off"},
    ),
    "window": (
        "WindowAgg",
        probing("(SELECT id, rank() OVER (ORDER BY n) FROM wanted)") + " WHERE rank > 0",
        {},
    ),
    "key from a window": (
        "WindowAgg",
        probing("(SELECT lag(id) OVER (ORDER BY n) AS id FROM wanted)"),
        {},
    ),
    "key from a sorted group": (
        "GroupAggregate",
        probing("(SELECT max(id) AS id FROM wanted GROUP BY n / 2)"),
        {"enable_hashagg": "off"},
    ),
    "grouping sets": ("Agg", probing("(SELECT id FROM wanted GROUP BY ROLLUP (id))"), {}),
    "DISTINCT ON": (
        "Unique",
        probing("(SELECT DISTINCT ON (n / 2) id FROM wanted ORDER BY n / 2, id)"),
        {},
    ),
    "EXCEPT": ("SetOp", probing("(SELECT id FROM wanted EXCEPT SELECT n FROM wanted)"), {}),
    "both sides of a merge join": (
        "Merge Join",
        probing("(SELECT (v.id + u.id) / 2 AS id FROM wanted v JOIN wanted u USING (n) OFFSET 0)"),
        {"enable_mergejoin": "on"},
    ),
    "full join": (
        "Hash Full Join",
        probing(
            """(SELECT coalesce(v.id, u.id) AS id FROM (SELECT * FROM wanted WHERE n < 150) v
                FULL JOIN (SELECT * FROM wanted WHERE n > 150) u USING (n) OFFSET 0)"""
        ),
        {"enable_hashjoin": "on"},
    ),
    "CTE that is still being computed": (
        "CTE Scan",
        f"WITH c AS (TABLE wanted) {probing('c')} UNION ALL SELECT n FROM c",
        {},
    ),
    "sample": (
        "Sample",
        probing("(SELECT id FROM wanted TABLESAMPLE bernoulli (90) REPEATABLE (1))"),
        {},
    ),
    "partitions": ("Append", probing("wanted_parts"), {}),
    "top rows": ("Limit", probing("(SELECT id FROM wanted ORDER BY -n LIMIT 140)"), {}),
    "index-only": (
        "Index Only",
        probing("(SELECT id FROM wanted WHERE n > 99 ORDER BY n)"),
        NO_SORTS,
    ),
    "bitmap": (
        "Bitmap",
        probing("(SELECT id FROM wanted WHERE n > 99)"),
        {**BITMAPS, "enable_seqscan": "off", "enable_indexonlyscan": "off"},
    ),
    "nearest": ("Order By", probing("(SELECT id FROM wanted ORDER BY place <-> '9,9')"), NO_SORTS),
    "VALUES": ("Values Scan", probing(f"(SELECT column1 AS id FROM (VALUES {VALUES}) v)"), {}),
    "set function": ("ProjectSet", probing("(SELECT unnest(ids) AS id FROM wanted)"), {}),
}
INNER_SIDES = {
    "expression index": ("a_upper_idx", joined("upper(t.key) = upper(w.key)"), {}),
    "computed key": ("->>", joined("t.id = (w.data ->> 'id')::int"), {}),
    "formatted key": ("format", joined("upper(t.key) = format('KEY%s', w.id)"), {}),
    "pattern": ("regexp", joined("t.id = regexp_replace(w.key, '[^0-9]', '', 'g')::int"), {}),
    "GIN, all of": ("a_tags_idx", joined("t.tags @> ARRAY[w.id, -w.id / 3]"), BITMAPS),
    "GIN, any of": ("a_tags_idx", joined("t.tags && w.ids"), BITMAPS),
    "elements of jsonb": (
        "jsonb_array_elements_text",
        probing("(SELECT e::int id FROM wanted, jsonb_array_elements_text(to_jsonb(ids)) e)"),
        {},
    ),
    "series": (
        "generate_series",
        probing("(SELECT i AS id FROM wanted, generate_series(id, id + 1) i)"),
        {},
    ),
    "join after a sort": (
        "Sort",
        lateral(
            """SELECT (SELECT filler FROM b WHERE id = first.link)
               FROM (SELECT link FROM a WHERE parent = w.id / 3 ORDER BY key DESC LIMIT 1) first"""
        ),
        {},
    ),
    "last of equal keys": (
        "Backward",
        lateral("SELECT key FROM a WHERE parent <= w.id / 3 ORDER BY parent DESC LIMIT 1"),
        {},
    ),
    "range": (">=", joined("t.id BETWEEN w.id AND w.id + 2"), {}),
    "ANY": ("ANY", joined("t.id = ANY (w.ids)"), {}),
    "unnest": ("Function Scan", "SELECT link FROM wanted, unnest(ids) i JOIN a ON a.id = i", {}),
    "hash index": ("a_hashed_idx", joined("t.hashed = w.id"), {}),
    "furrow index": ("a_furrowed_idx", joined("t.furrowed = w.id"), {}),
    "GiST": ("a_span_idx", joined("t.span @> w.id * 10"), {}),
    "nearest rows": (
        "Order By",
        lateral("SELECT key FROM a ORDER BY place <-> w.place LIMIT 3"),
        {},
    ),
    "BitmapOr": ("BitmapOr", joined("t.id = w.id OR t.hashed = w.n"), BITMAPS),
    "Append": ("Append", joined("t.family = w.id / 4", "parts"), {}),
    "pruning": ("Append", joined("t.id = w.id", "parts"), {}),
    "latest": (
        "Backward",
        lateral("SELECT filler FROM a WHERE family = w.id / 4 ORDER BY link LIMIT 1"),
        {},
    ),
    "OFFSET": (
        "Limit",
        lateral("SELECT filler FROM a WHERE id > w.id ORDER BY id OFFSET 1 LIMIT 2"),
        {},
    ),
    "MergeAppend": (
        "Merge Append",
        lateral("SELECT filler FROM parts WHERE family = w.id / 4 ORDER BY link LIMIT 1"),
        NO_SORTS,
    ),
    "Sort": ("Sort", lateral("SELECT key FROM a WHERE parent = w.id / 3 ORDER BY 1 LIMIT 1"), {}),
    "Aggregate": ("Aggregate", lateral("SELECT sum(link) FROM a WHERE parent = w.id / 3"), {}),
    "join": (
        "using b_id_idx",
        lateral("SELECT b.key FROM a JOIN b ON b.id = a.link WHERE a.id = w.id OFFSET 0"),
        {},
    ),
    "left joins": (
        "Left Join",
        """SELECT b.key FROM wanted w LEFT JOIN a ON a.id = w.id AND a.link % 2 = 0
           LEFT JOIN b ON b.id = coalesce(a.link, w.n)""",
        {},
    ),
    "after an anti join": (
        "Anti Join",
        probing(
            """(SELECT n * 19 AS id FROM wanted w
                WHERE NOT EXISTS (SELECT FROM b WHERE id = w.id AND link % 2 = 0) OFFSET 0)"""
        ),
        {},
    ),
}
SUBQUERIES = {
    "target list": ("SubPlan", f"SELECT {LINK} FROM wanted w", {}),
    "filter that rejects all": ("SubPlan", f"SELECT n FROM wanted w WHERE {LINK} < 0", {}),
    "after a filter": ("SubPlan", f"SELECT n FROM wanted w WHERE kind < 5 AND {LINK} < 99", {}),
    "two": ("SubPlan 2", f"SELECT {LINK}, (SELECT key FROM b WHERE id = w.id) FROM wanted w", {}),
    "nested": (
        "SubPlan 2",
        """SELECT (SELECT (SELECT key FROM b WHERE b.id = a.link) FROM a WHERE a.id = w.id)
           FROM wanted w""",
        {},
    ),
    "as a key": ("SubPlan", f"SELECT (SELECT key FROM b WHERE id = {LINK}) FROM wanted w", {}),
    "CASE": (
        "SubPlan",
        f"SELECT CASE kind % 3 WHEN 0 THEN 0 WHEN 1 THEN {LINK} END FROM wanted w",
        {},
    ),
    "OR": (
        "SubPlan",
        """SELECT n FROM wanted w
           WHERE kind < 5 OR EXISTS (SELECT FROM a WHERE id = w.id AND link > w.n)""",
        {},
    ),
    "COALESCE": (
        "SubPlan 2",
        f"""SELECT coalesce(nullif({LINK} % 2, 0), (SELECT link FROM b WHERE id = w.id))
            FROM wanted w""",
        {},
    ),
    "aggregate's argument": (
        "SubPlan",
        f"SELECT sum({LINK}) FILTER (WHERE kind < 5) FROM wanted w",
        {},
    ),
    "HAVING": ("SubPlan", f"SELECT id FROM wanted w GROUP BY id HAVING {LINK} < count(*)", {}),
    "max": (
        "InitPlan",
        "SELECT (SELECT max(id) FROM a WHERE id < w.id AND filler <> '') FROM wanted w",
        {},
    ),
    "recursion": (
        "WorkTable Scan",
        """WITH RECURSIVE tree AS (SELECT 7 AS id UNION ALL
               SELECT a.id FROM tree JOIN a ON a.parent = tree.id) TABLE tree""",
        {},
    ),
    "max as a key": (
        "Aggregate",
        """SELECT (SELECT filler FROM b
                   WHERE id = (SELECT max(link) FROM a WHERE parent = w.id / 3))
           FROM wanted w""",
        {},
    ),
    "count as a condition": (
        "Aggregate",
        """SELECT (SELECT filler FROM b WHERE id = w.id) FROM wanted w
           WHERE (SELECT count(*) FROM a WHERE parent = w.id / 3 AND link % 3 = 0) > 1""",
        {},
    ),
    "array as a key": (
        "ANY",
        """SELECT (SELECT count(filler) FROM b
                   WHERE id = ANY (ARRAY(SELECT link FROM a WHERE parent = w.id / 3)))
           FROM wanted w""",
        {},
    ),
    "recursion for each row": (
        "WorkTable Scan",
        """SELECT (WITH RECURSIVE chain AS (SELECT w.id, 0 AS steps UNION ALL
                       SELECT (link + 1) % 6000, steps + 1 FROM chain JOIN a USING (id)
                       WHERE steps < 3)
                   SELECT max(id) FROM chain)
           FROM wanted w""",
        {},
    ),
    "UPDATE": ("SubPlan", f"UPDATE wanted w SET kind = {LINK} RETURNING kind", {}),
    "FOR UPDATE": ("LockRows", f"SELECT {LINK} FROM wanted w FOR UPDATE", {}),
}
KINDS = OUTER_SIDES | INNER_SIDES | SUBQUERIES


def assert_plan_has(tables, wanted, query, settings):
    with tables.connect({**INDEX_SCANS_ONLY, **settings}) as connection:
        # PostgreSQL 19 says "SubPlan expr_2" for "SubPlan 2".
        assert wanted in plan_of(connection, query).replace("SubPlan expr_", "SubPlan ")


@pytest.mark.parametrize("kind", KINDS)
def test_probes_are_foreseen(tables, kind):
    wanted, query, settings = KINDS[kind]
    settings = {**PLANNER, **settings, **FORCED}
    off, on = off_and_on(tables, query, settings, kinds="ri")
    assert_plan_has(tables, wanted, query, settings)
    assert off.table_reads > 80
    assert on.stats.used > 0.8 * off.table_reads
    assert on.stats.wasted <= 0.03 * on.stats.used


@pytest.mark.parametrize(
    "kind", ["hash join", "partitions", "target list", "filter that rejects all"]
)
def test_stalls_alone_start_it(tables, mode, kind):
    _, query, settings = KINDS[kind]
    off, on = off_and_on(tables, query, {**PLANNER, **settings}, kinds="ri")
    assert on.stats.used > 0.4 * off.table_reads


def test_subquery_above_a_gather(tables):
    query = f"SELECT sum({LINK}) FROM wanted w"
    settings = {**PLANNER, **PARALLEL, **FORCED, "enable_indexonlyscan": "off"}
    off, on = off_and_on(tables, query, settings, kinds="ri")
    assert_plan_has(tables, "Gather", query, settings)
    assert on.stats.used > 0.8 * off.table_reads > 200


@pytest.mark.parametrize(
    "query",
    [
        "SELECT md5(body) FROM wanted JOIN docs USING (id)",
        "SELECT (SELECT md5(body) FROM docs WHERE id = w.id) FROM wanted w",
        "SELECT md5(body), link FROM docs JOIN a USING (id)",
    ],
    ids=["inner side", "subquery", "outer side"],
)
def test_chain_goes_on_to_large_values(tables, mode, query):
    """Each value has one block, so no fetch has anything to read ahead for itself."""
    settings = {**PLANNER, **FORCED}
    _, on = off_and_on(tables, query, settings, kinds="rti")
    _, unopened = off_and_on(tables, query.replace("md5(body)", "body IS NULL"), settings, "rti")
    assert on.stats.used - unopened.stats.used > 250
    assert on.stats.wasted <= 5


def test_idle_cursor_has_no_lock_on_a_toast_table(tables):
    locks = """SELECT count(*) FROM pg_locks JOIN pg_class c ON c.oid = relation
               WHERE relnamespace = 'pg_toast'::regnamespace"""
    script = f"""DECLARE c CURSOR FOR SELECT md5(body) FROM wanted JOIN docs USING (id);
                 FETCH 50 c; {locks}"""
    outcome = run_cold(tables, script, {**PLANNER, **FORCED}, kinds="rti")
    assert outcome.stats.used > 30
    assert outcome.rows[-1] == (0,)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {LINK} FROM wanted w WHERE kind < 5",
        filtered("a.link % 2 = 0"),
        joined("t.parent = w.id / 3"),
        "SELECT b.key FROM a JOIN b ON b.id = a.link ORDER BY a.id",
    ],
    ids=["subquery", "half are rejected", "three for each", "index scan"],
)
def test_little_is_wasted_under_a_limit(tables, mode, query):
    off, on = off_and_on(tables, f"{query} LIMIT 90", {**PLANNER, **NO_SORTS}, kinds="ri")
    assert on.stats.used > 0.3 * off.table_reads
    assert on.stats.wasted <= 0.15 * on.stats.requested


def test_scan_that_is_foreseen_wrongly_does_not_stop_the_others(tables):
    query = """SELECT (SELECT link FROM a WHERE id = s.id), (SELECT link FROM b WHERE id = s.link),
                      CASE WHEN opaque(s.id) < 0 THEN (SELECT link FROM parts WHERE id = s.id) END
               FROM (SELECT i * 7919 % 6000 AS id, i * 4001 % 6000 AS link
                     FROM generate_series(1, 2000) i OFFSET 0) s"""
    off, on = off_and_on(tables, query, {**PLANNER, **FORCED}, kinds="ri")
    assert on.stats.used > 0.8 * off.table_reads
    assert 0 < on.stats.wasted < 0.15 * on.stats.requested


@pytest.mark.parametrize(
    ("reason", "query", "settings"),
    [
        ("serializable", joined("t.id = w.id"), {"default_transaction_isolation": "serializable"}),
        ("system column", f"SELECT xmin, {LINK} FROM wanted w", {}),
        ("system column", f"SELECT sum({LINK}), max(xmin::text) FROM wanted w", {}),
        (
            "serializable",
            f"SELECT sum({LINK}) FROM wanted w",
            {"default_transaction_isolation": "serializable"},
        ),
        ('function "opaque"', joined("t.id = opaque(w.id)"), {}),
        (
            "final function",
            probing(GROUPS.replace("sum", "var_pop").replace("> 3", "= 0")),
            BITMAPS,
        ),
        ("from their node", probing(OPAQUE_SETS), {"enable_sort": "off"}),
    ],
)
def test_explain_says_why_not(tables, reason, query, settings):
    with (
        cold_connection(tables, {**PLANNER, **FORCED, **settings}) as connection,
        connection.transaction(force_rollback=True),
    ):
        [explained] = one(connection, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")

    # A sequential scan below may have waited too, and then gives a reason of its own.
    assert reason in explained["Plan"]["Prefetch Off"]


def test_probes_for_the_rows_that_a_write_returns(tables):
    def blocks_used(query):
        with (
            cold_connection(tables, {**PLANNER, **FORCED}) as connection,
            connection.transaction(force_rollback=True),
        ):
            [explained] = one(connection, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")
        return sum(n.get("Prefetch Blocks Used", 0) for n in plan_nodes(explained["Plan"]))

    write = f"WITH u AS ({UNCHANGED})"
    assert blocks_used(f"{write} {probing('u')}") > blocks_used(f"{write} TABLE u") + 100
