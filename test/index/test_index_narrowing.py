"""Conditions that must narrow a scan of a furrow index as they narrow one of a B-tree."""

import psycopg
import pytest
from index_twins import METHODS, measure
from index_work import BY_BITMAP, BY_INDEX, BY_TABLE, fails, same_as_table
from logs import CheckedCluster
from tables import plan_of

from devtools.cluster import configure, one

# Each tenant has hundreds of leaves. A state's rows fill a fifth, and ten rows share a time.
TABLE = """
    CREATE TABLE {method} AS
    SELECT i % 2 AS tenant, nullif(i / 2 % 5, 4) AS state, i / 20 AS at, i::int8 AS id,
           i % 3 = 0 AS flag, to_hex(i) AS word, inet '10.0.0.0' + i AS host
    FROM generate_series(1, 80000) i"""
INDEXES = {
    "time": "tenant, at, id",
    "state": "tenant, state, id",
    "flag": "tenant, flag, id",
    "word": "tenant, word {schema}text_pattern_ops",
    "host": "tenant, host",
}

# The index, the condition beside "tenant = 1" with its values, and the columns that order the rows.
CASES = {
    "keyset": ("time", "(at, id) > ({}, {})", ["3000", "60003"], "at, id"),
    "keyset down": ("time", "(at, id) <= ({}, {})", ["1000", "20003"], "at, id"),
    "keyset within a tie": ("state", "(state, id) > ({}, {})", ["2", "70000"], "state, id"),
    "keyset down a tie": ("state", "(state, id) < ({}, {})", ["2", "900"], "state, id"),
    "keyset turned round": ("state", "({}, {}) <= (state, id)", ["2", "70000"], "state, id"),
    "between two rows": (
        "state",
        "(state, id) > ({}, {}) AND (state, id) < ({}, {})",
        ["1", "79900", "2", "100"],
        "state, id",
    ),
    "keyset with the key": (
        "state",
        "(tenant, state, id) > ({}, {}, {})",
        ["1", "2", "70000"],
        "state, id",
    ),
    "keyset with more": ("state", "(state, id, word) > ({}, {}, 'x')", ["2", "70000"], "state, id"),
    "keyset with a null": ("state", "(state, id) > ({}, {})", ["2", "NULL::int"], "state, id"),
    "list": ("time", "at IN ({}, {})", ["5", "3999"], "at, id"),
    "array": ("time", "at = ANY ({})", ["ARRAY[3999, NULL, 5, 2000, 5]::int8[]"], "at, id"),
    "two lists": ("state", "state IN ({}, {}) AND id IN (3, 79997)", ["1", "3"], "state, id"),
    "list and range": ("state", "state IN (0, 3) AND id > {}", ["79900"], "state, id"),
    "common values": (
        "time",
        "at = ANY ({}) AND at IN (7, 8, 9)",
        ["'{9, 900, 1800}'::int[]"],
        "id",
    ),
    "null": ("state", "state IS NULL AND id > {}", ["79000"], "id"),
    "null and list": ("state", "state IS NULL AND id IN ({}, {})", ["9", "79999"], "id"),
    "not null": ("state", "state IS NOT NULL", [], "state, id"),
    "tightest of several": ("time", "at > {} AND at > 3990 AND at > {}", ["5", "7"], "at, id"),
    "skipped column": ("state", "id BETWEEN {} AND {}", ["40000", "40020"], "state, id"),
    "range before": ("state", "state > {} AND id = {}", ["0", "40003"], "state, id"),
    "boolean": ("flag", "flag AND id > {}", ["79000"], "id"),
    "prefix": ("word", "word LIKE 'abc%'", [], "word"),
    "subnet": ("host", "host << '10.0.200.0/27'", [], "host"),
}


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as db:
            for method in METHODS:
                db.execute(TABLE.format(method=method))
                for name, key in INDEXES.items():
                    key = key.format(schema="furrow." if method == "furrow" else "")
                    db.execute(
                        f"""CREATE INDEX {method}_{name} ON {method} USING {method} ({key})
                            WITH (fillfactor = 45)"""
                    )
            db.execute("VACUUM ANALYZE")
        yield cluster


@pytest.fixture
def db(shared):
    settings = {"jit": "off", "furrow.prefetch": "off", "plan_cache_mode": "force_generic_plan"}
    with shared.connect(settings) as connection, connection.transaction(force_rollback=True):
        yield connection


def use_only(db, name):
    db.execute(
        """UPDATE pg_index SET indisvalid = indexrelid::regclass::text LIKE '%%\\_' || %s
           WHERE indrelid IN ('btree'::regclass, 'furrow'::regclass)""",
        [name],
    )


def statement(db, text, values, generic):
    if not generic or not values:
        return text.format(*values)
    types = ", ".join(one(db, f"SELECT pg_typeof({value})::text") for value in values)
    numbered = text.format(*(f"${n + 1}" for n in range(len(values))))
    db.execute(f"DEALLOCATE ALL; PREPARE p ({types}) AS {numbered}")
    return f"EXECUTE p ({', '.join(values)})"


@pytest.mark.parametrize("name", CASES)
def test_condition_narrows(db, name):
    index, condition, values, order = CASES[name]
    use_only(db, index)
    for way, generic in [("", False), (" DESC", False), ("", True), (" DESC", True)]:
        ordering = ", ".join(column + way for column in order.split(", "))
        text = f"SELECT id FROM furrow WHERE tenant = 1 AND {condition} ORDER BY {ordering} LIMIT 9"
        configure(db, BY_TABLE)
        expected = db.execute(text.format(*values)).fetchall()
        configure(db, BY_INDEX)
        ours = measure(db, statement(db, text, values, generic), "furrow", f"furrow_{index}")
        assert ours.rows == expected != []

        # After the first leaf, a skip takes two for each of the five states.
        assert 0 < ours.index_pages <= (11 if name in ("skipped column", "range before") else 4)
        assert ours.table_pages <= 20


@pytest.mark.parametrize(
    "condition",
    [
        "tenant = 1 AND at > 900 AND at < 800",
        "tenant = 1 AND at IN (1, 2) AND at > 2",
        "tenant = 1 AND id = 5 AND id IS NULL",
        "tenant = 1 AND tenant > 1",
        "tenant IN (0, 1) AND tenant IN (2, 3)",
        "tenant = 1 AND (tenant, at) > (2, 0)",
    ],
)
def test_contradiction_reads_nothing(db, condition):
    use_only(db, "time")
    configure(db, BY_INDEX)
    ours = measure(db, f"SELECT id FROM furrow WHERE {condition}", "furrow", "furrow_time")
    assert (ours.rows, ours.index_pages, ours.table_pages) == ([], 0, 0)


def test_column_after_a_missing_hashed_one_skips_from_key_to_key(db):
    use_only(db, "time")
    ours = measure(db, "SELECT id FROM furrow WHERE at = 2000", "furrow", "furrow_time")
    assert len(ours.rows) == 20
    assert 0 < ours.index_pages <= 8


JOINED = """SELECT id FROM (VALUES (1, 79900), (2, 79990)) v (s, i) JOIN furrow
            ON tenant = 1 AND (state, id) > (s, i) AND state <= s"""
EITHER = """SELECT id FROM furrow WHERE (tenant = 1 AND (state, id) < (0, 99))
            OR (tenant = 0 AND (state, id) > (3, 79900))"""


@pytest.mark.parametrize(
    ("query", "scans"),
    [(JOINED, BY_INDEX), (JOINED, BY_BITMAP), (EITHER, BY_BITMAP)],
    ids=["join", "join by bitmap", "or"],
)
def test_row_comparison_in_a_join_or_an_arm_of_or(db, query, scans):
    use_only(db, "state")
    assert "furrow.#>" in same_as_table(db, query, {**scans, "enable_material": "off"})
    assert 0 < measure(db, query, "furrow", "furrow_state").index_pages <= 6


@pytest.mark.parametrize(
    ("predicate", "query"),
    [
        ("WHERE state = 2", "WHERE state = 2 AND id > 50000 ORDER BY id DESC"),
        ("WHERE state = 2 AND flag", "WHERE flag AND state = 2 ORDER BY id"),
        ("WHERE state IS NULL", "WHERE state IS NULL ORDER BY id"),
        ("", "WHERE state IS NULL ORDER BY state, id"),
    ],
)
def test_order_within_a_key_that_is_not_given_by_an_equality(db, predicate, query):
    use_only(db, "none")
    db.execute(f"CREATE INDEX by_state ON furrow USING furrow (state, id) {predicate}")
    plan = same_as_table(db, f"SELECT id FROM furrow {query} LIMIT 9")
    assert "Index Only Scan" in plan
    assert "Sort" not in plan


def test_row_comparison_is_rechecked(db):
    use_only(db, "state")
    query = "SELECT id FROM furrow WHERE tenant = 1 AND (state, id) > (1, 40000)"
    same_as_table(db, query, {**BY_BITMAP, "work_mem": "64kB"})
    db.execute(
        """CREATE TABLE bare AS SELECT tenant, state, id FROM furrow WHERE id % 7 = 0;
           CREATE INDEX ON bare USING furrow (tenant, state, id) WITH (store_keys = off)"""
    )
    assert "furrow.#>" in same_as_table(db, query.replace("furrow", "bare"), BY_INDEX)


def test_keyset_paging_in_a_parallel_worker_and_on_partitions(db):
    db.execute(
        """CREATE TABLE parts (tenant int, state int, id int8) PARTITION BY HASH (id);
           CREATE TABLE p0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE p1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
           INSERT INTO parts SELECT tenant, state, id FROM furrow WHERE id % 7 = 0;
           CREATE INDEX ON parts USING furrow (tenant, state, id); ANALYZE parts"""
    )
    worker = "debug_parallel_query" if db.info.server_version >= 160000 else "force_parallel_mode"
    query = """SELECT id FROM parts WHERE tenant = 1 AND (state, id) > (1, 40000)
               ORDER BY state, id LIMIT 9"""
    plan = same_as_table(db, query, {worker: "on"})
    assert "Gather" in plan
    assert "Merge Append" in plan
    assert plan.count("furrow.#>") == 2


@pytest.mark.parametrize("column", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo", "Pacific/Apia"])
def test_times_of_other_types_are_looked_up(db, column, zone):
    """In these zones the clocks have skipped 02:00, midnight and a whole day."""
    configure(db, {"timezone": zone})
    days = "unnest('{2024-03-10, 2024-11-03, 2017-10-15, 2011-12-30}'::timestamp[]) day"
    db.execute(
        f"""CREATE TABLE moments AS
            SELECT day + step * interval '30 min' AS at
            FROM {days}, unnest('{{-1,0,1,2,4,5,6,7,47,48,49}}'::int[]) step
            UNION ALL VALUES (timestamp 'infinity'), ('-infinity');
            CREATE TABLE v AS SELECT at::{column} AS k, 1 AS one, row_number() OVER () AS n
            FROM moments;
            INSERT INTO v SELECT date '1900-01-01' + i, 1, i FROM generate_series(1, 600) i;
            CREATE INDEX hashed ON v USING furrow (k) WITH (fillfactor = 10); ANALYZE v"""
    )
    for other in ("date", "timestamp", "timestamptz"):
        each = "SELECT at::text, (SELECT sum(n) FROM v WHERE {}) FROM moments ORDER BY at"
        query = each.format(f"k = at::{other}")
        assert "using hashed" in same_as_table(db, query, BY_INDEX)
        assert measure(db, query, "v", "hashed").index_pages <= 3 * 46

    db.execute(
        """DROP INDEX hashed;
           CREATE INDEX sorted ON v USING furrow (one, k, n) WITH (fillfactor = 10)"""
    )
    for other in ("date", "timestamp", "timestamptz"):
        for condition in (
            f"k = ANY (ARRAY[at, at + '1 day']::{other}[]) AND n > 3",
            f"(k, n) > (at::{other}, 20) AND k < '2030-01-01' AND k > at::date - 2",
            f"(k, n) <= (at::{other}, 20) AND k > (at - interval '50 min')::{other}",
        ):
            query = each.format(f"one = 1 AND {condition}")
            assert "using sorted" in same_as_table(db, query, BY_INDEX)


def test_names_and_texts_are_looked_up_by_each_other(db):
    db.execute(
        """CREATE TABLE v AS SELECT rpad(i::text, 63, 'x')::name AS n,
               rpad(i::text, 63, 'x') COLLATE "C" AS t FROM generate_series(1, 5000) i;
           CREATE INDEX by_n ON v USING furrow (n); CREATE INDEX by_t ON v USING furrow (t)"""
    )
    configure(db, BY_INDEX)
    for index, condition, count in [
        ("by_n", "n = rpad('7', 63, 'x')", 1),
        ("by_n", "n = ANY (ARRAY[rpad('7', 63, 'x'), rpad('8', 64, 'x')])", 1),
        ("by_t", "t = rpad('7', 63, 'x')::name", 1),
    ]:
        ours = measure(db, f"SELECT count(*) FROM v WHERE {condition}", "v", index)
        assert (ours.rows, ours.index_pages) == ([(count,)], 1)


def test_operator_that_only_the_btree_family_has_stays_a_filter(db):
    use_only(db, "time")
    db.execute(
        """CREATE FUNCTION same(int, oid) RETURNS bool LANGUAGE plpgsql IMMUTABLE STRICT
               AS 'BEGIN RETURN $1 = $2::int; END';
           CREATE OPERATOR === (LEFTARG = int, RIGHTARG = oid, FUNCTION = same);
           ALTER OPERATOR FAMILY pg_catalog.integer_ops USING btree ADD OPERATOR 3 === (int, oid)"""
    )
    query = "SELECT id FROM furrow WHERE tenant = 1 AND at < 9 AND at === 7::oid"
    assert "Filter: (at ===" in same_as_table(db, query, BY_INDEX)


@pytest.mark.usefixtures("icu")
def test_pattern_classes_refuse_a_nondeterministic_collation(db):
    db.execute("CREATE COLLATION blind (provider = icu, locale = 'und', deterministic = false)")
    create = (
        "CREATE INDEX ON furrow USING furrow (tenant, word COLLATE blind furrow.text_pattern_ops)"
    )
    fails(db, create, psycopg.NotSupportedError, "nondeterministic")


def test_planner_knows_that_rows_of_one_key_lie_together(db):
    db.execute(
        """CREATE TABLE v AS SELECT i / 2000 AS k, repeat('x', 200) AS pad
           FROM generate_series(1, 30000) i;
           CREATE INDEX ON v USING furrow (k); ANALYZE v"""
    )
    assert plan_of(db, "SELECT pad FROM v WHERE k = 7").startswith("Index Scan")


def test_planner_knows_that_a_range_without_keys_reads_every_row(db):
    db.execute(
        """CREATE TABLE v AS SELECT i AS k, repeat('x', 900) AS pad
           FROM generate_series(1, 20000) i;
           CREATE INDEX ON v USING furrow (k) WITH (store_keys = off); ANALYZE v"""
    )
    assert "Index" not in plan_of(db, "SELECT pad FROM v WHERE k < 5")
