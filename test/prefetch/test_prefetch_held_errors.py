"""A part of a plan that runs early keeps its error until the row is asked for."""

import pytest
from logs import CheckedCluster, check_log
from tables import FORCED, OFF, cold_connection, stats
from wire import Wire, error_in

SCHEMA = [
    "CREATE TABLE wanted AS SELECT n, n * 7919 % 3000 AS id FROM generate_series(1, 300) n",
    "CREATE INDEX ON wanted (n)",
    """CREATE TABLE a WITH (fillfactor = 10) AS
       SELECT id, repeat('x', 400) AS filler
       FROM generate_series(0, 2999) id ORDER BY hashint4(id)""",
    "CREATE UNIQUE INDEX ON a (id)",
    """CREATE FUNCTION noisy(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
       AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$""",
    "VACUUM (FREEZE, ANALYZE)",
]
PLANNER = {
    "enable_hashagg": "off",
    "enable_hashjoin": "off",
    "enable_material": "off",
    "jit": "off",
}

# Each has one row for each of wanted's, in the order of n, and computes {} on the way.
PARTS = {
    "window": "SELECT sum({}) OVER (ORDER BY n ROWS 0 PRECEDING)::int AS id FROM wanted",
    "groups": "SELECT max({}) AS id FROM wanted GROUP BY n",
    "distinct": "SELECT DISTINCT ON (n) {} AS id FROM wanted ORDER BY n",
    "merge join": """SELECT {} + u.m * 0 AS id
                     FROM wanted FULL JOIN (SELECT n AS m FROM wanted) u ON n = m""",
    "CTE": "WITH c AS (SELECT {} AS id FROM wanted) TABLE c UNION ALL TABLE c",
}
FAILS_AT_100 = "id + 0 / (n - 100)"


@pytest.fixture(scope="module")
def created(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            for statement in SCHEMA:
                connection.execute(statement)
        yield cluster


@pytest.fixture
def tables(created):
    yield created
    check_log(created)


def probing(part, value):
    inner = "LATERAL (SELECT * FROM a WHERE id = w.id AND filler <> '' OFFSET 0) a"
    return f"SELECT a.id FROM ({PARTS[part].format(value)} OFFSET 0) w, {inner}"


def compare(cluster, script):
    """Returns the messages that a client gets, and the blocks that were read ahead and used."""
    outcomes = []
    for settings in (OFF, FORCED):
        with cold_connection(cluster) as other, Wire(cluster, {**PLANNER, **settings}) as wire:
            outcomes.append(wire.send(script))
            used = stats(other).used
    assert outcomes[0] == outcomes[1]
    return outcomes[0], used


@pytest.mark.parametrize("part", PARTS)
def test_error_comes_after_the_same_rows(tables, part):
    messages, used = compare(tables, probing(part, FAILS_AT_100))
    assert error_in(messages) == "22012"
    assert used > 60


@pytest.mark.parametrize("part", PARTS)
def test_error_that_is_never_due_is_dropped_also_by_a_rescan(tables, part):
    """No LIMIT tells how far a subquery will be read that stops at its first match."""
    rows = probing(part, FAILS_AT_100)
    query = f"SELECT n * 7919 % 3000 IN ({rows} OFFSET 0 * n) FROM unnest(ARRAY[90, 60, 95]) n"
    messages, used = compare(
        tables, f"{query}; DO $$ BEGIN EXECUTE $q$EXPLAIN ANALYZE {query}$q$; END $$"
    )
    assert not error_in(messages)
    assert used > 60


def test_another_scan_of_a_cte_comes_to_its_error(tables):
    query = f"""WITH c AS (SELECT n, {FAILS_AT_100} AS id FROM wanted)
                SELECT CASE n WHEN 90 THEN (SELECT count(*) FROM c) END FROM c w,
                LATERAL (SELECT FROM a WHERE id = w.id AND filler <> '' OFFSET 0) a"""
    messages, used = compare(tables, query)
    assert error_in(messages) == "22012"
    assert sum(kind == "row" for kind, _ in messages) == 89
    assert used > 60


@pytest.mark.parametrize("part", PARTS)
def test_users_function_is_not_run_early(tables, part):
    messages, _ = compare(tables, probing(part, "noisy(id)"))
    kinds = [kind for kind, _ in messages if kind in ("row", "notice")]
    assert kinds[:20].count("row") >= 8
