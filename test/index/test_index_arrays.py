"""Arrays on several hashed columns are looked up or scanned for, whichever is cheaper."""

import pytest
from index_twins import measure
from index_work import BY_BITMAP, BY_INDEX, same_as_table
from logs import CheckedCluster
from tables import plan_nodes, plan_of

from devtools.cluster import configure, one

ROWS = 20000


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as db:
            db.execute(
                f"""CREATE TABLE x AS SELECT i AS a, i::text AS b, i % 7 AS c
                    FROM generate_series(1, {ROWS}) i;
                    CREATE INDEX x_key ON x USING furrow (a, b, c)
                        WITH (hash_columns = 2, fillfactor = 10);
                    CREATE TABLE bare AS TABLE x;
                    CREATE INDEX bare_key ON bare USING furrow (a, b)
                        WITH (hash_columns = 2, store_keys = off, fillfactor = 10)"""
            )
            db.execute("VACUUM ANALYZE")
        yield cluster


@pytest.fixture
def db(shared):
    with shared.connect({**BY_INDEX, "jit": "off", "furrow.prefetch": "off"}) as connection:
        yield connection


def crossed(table, first, second):
    return f"""SELECT a, c FROM {table} WHERE a = ANY (ARRAY(SELECT generate_series(1, {first})))
               AND b = ANY (ARRAY(SELECT generate_series(1, {second})::text))"""


def pages(db, table):
    return one(db, "SELECT leaf_pages FROM furrow.index_stats(%s)", f"{table}_key")


@pytest.mark.parametrize("table", ["x", "bare"])
@pytest.mark.parametrize(("first", "second"), [(3, 4), (100, 100), (ROWS, 1), (1000, 1000)])
def test_no_leaf_is_read_twice(db, table, first, second):
    ours = measure(db, crossed(table, first, second), table, f"{table}_key")
    assert sorted(ours.rows) == [(i, i % 7) for i in range(1, min(first, second) + 1)]
    assert 0 < ours.index_pages <= min(first * second, pages(db, table))


def test_index_without_keys_is_not_scanned_for_what_it_can_look_up(db):
    ours = measure(db, crossed("bare", 1000, 1000), "bare", "bare_key")
    assert ours.table_pages < ROWS // 5


@pytest.mark.parametrize(("size", "listed"), [(200, True), (3000, False)])
def test_combinations_are_listed_only_if_they_are_fewer_than_the_entries(db, size, listed):
    size_of = "SELECT sum(used_bytes) FROM pg_backend_memory_contexts WHERE name = %s"
    with db.transaction():
        db.execute(f"DECLARE c CURSOR FOR {crossed('x', size, size)}; FETCH c")
        assert (one(db, size_of, "pg_furrow scan keys") >= 4 * size * size) == listed


@pytest.mark.parametrize("scans", [BY_INDEX, BY_BITMAP])
@pytest.mark.parametrize("size", [40, 2000])
def test_repeats_nulls_and_other_conditions(db, scans, size):
    numbers = f"ARRAY(SELECT nullif(i / 2, 3)::int8 FROM generate_series(1, {size}) i)"
    query = f"""SELECT a FROM x WHERE a = ANY ({numbers}) AND b = ANY ({numbers}::text[])
                AND a > 1 AND c IN (2, 5)"""
    assert "x_key" in same_as_table(db, query, scans)


@pytest.mark.parametrize("scans", [BY_INDEX, BY_BITMAP], ids=["index", "bitmap"])
@pytest.mark.parametrize(
    ("key", "options", "shown"),
    [
        ("b", "store_keys = off", "c"),
        ("lower(b)", "store_keys = off", "c"),
        ("long", "store_keys = on", "a"),
    ],
)
def test_executor_rechecks_no_row_against_long_arrays(db, scans, key, options, shown):
    """It would search them from the start for each. Some keys are too long to be stored."""
    db.execute(
        f"""CREATE TEMPORARY TABLE v WITH (fillfactor = 70) AS
            SELECT a, b, c, repeat(b, CASE WHEN a % 9 = 0 THEN 600 ELSE 1 END) AS long FROM x;
            CREATE INDEX v_key ON v USING furrow (a, ({key})) WITH (hash_columns = 2, {options});
            UPDATE v SET c = -c WHERE a % 5 = 0; UPDATE v SET a = -a WHERE a % 7 = 0;
            DELETE FROM v WHERE a % 11 = 0; ANALYZE v"""
    )
    query = f"""SELECT {shown} FROM v WHERE a = ANY (ARRAY(SELECT generate_series(1, 2000)))
                AND {key} = ANY (ARRAY(SELECT {key} FROM v WHERE b::int BETWEEN 500 AND 2000))"""
    configure(db, {"work_mem": "64kB"})
    assert "v_key" in same_as_table(db, query, scans)

    configure(db, scans)
    nodes = list(plan_nodes(one(db, f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]))
    assert nodes[0]["Actual Rows"] > 1000
    assert nodes[0]["Rows Removed by Index Recheck"] == 0


def test_generic_plan_keeps_both_arrays(db):
    """It expects ten values in each, and so the whole table."""
    db.execute(
        """CREATE TEMPORARY TABLE few AS SELECT a % 5 AS a, a % 2 AS b, c FROM x;
           CREATE INDEX ON few USING furrow (a, b) WITH (hash_columns = 2); ANALYZE few;
           SET plan_cache_mode = force_generic_plan;
           PREPARE p AS SELECT c FROM few WHERE a = ANY ($1) AND b = ANY ($2)"""
    )
    assert "Filter" not in plan_of(db, "EXECUTE p ('{1}', '{1}')")


def test_more_combinations_than_any_list_could_hold(db):
    db.execute(
        """CREATE TEMPORARY TABLE wide AS SELECT a, a AS b, a AS c, a AS d, a AS e FROM x;
           CREATE INDEX ON wide USING furrow (a, b, c, d, e) WITH (hash_columns = 5)"""
    )
    values = "ANY (ARRAY(SELECT generate_series(1, 10000)))"
    where = " AND ".join(f"{column} = {values}" for column in "abcde")
    query = f"SELECT count(*) FROM wide WHERE {where}"
    assert "Index Cond" in plan_of(db, query)
    assert one(db, query) == 10000
