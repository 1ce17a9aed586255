"""A part of a plan that runs early keeps its error until the row is asked for."""

import pytest
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, OFF, cold_connection, stats
from wire import Wire, error_in

SCHEMA = [
    "CREATE TYPE mood AS ENUM ('calm')",
    """CREATE TABLE wanted AS
       SELECT n, n * 7919 % 3000 AS id, 1 AS one, 'calm'::mood, ARRAY[point(n, 0)] AS spots,
              'x' COLLATE "C" AS c, 'x' COLLATE "POSIX" AS posix
       FROM generate_series(1, 300) n""",
    "CREATE INDEX ON wanted (n)",
    """CREATE TABLE a WITH (fillfactor = 10) AS
       SELECT id, repeat('x', 400) AS filler
       FROM generate_series(0, 2999) id ORDER BY hashint4(id)""",
    "CREATE UNIQUE INDEX ON a (id)",
    """CREATE FUNCTION noisy(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
       AS $$ BEGIN RAISE NOTICE '%', n; RETURN n; END $$""",
    "CREATE FUNCTION noisy(mood) RETURNS json RETURN to_json(noisy((random() * 0)::int))",
    "CREATE CAST (mood AS json) WITH FUNCTION noisy(mood)",
    "CREATE FUNCTION compare(a point, b point) RETURNS int RETURN noisy((a[0] - b[0])::int)",
    """CREATE OPERATOR CLASS point_order DEFAULT FOR TYPE point USING btree
       AS OPERATOR 1 <<, OPERATOR 3 ~=, FUNCTION 1 compare(point, point)""",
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


def probing_from(rows):
    inner = "LATERAL (SELECT * FROM a WHERE id = w.id AND filler <> '' OFFSET 0) a"
    return f"SELECT a.id FROM ({rows} OFFSET 0) w, {inner}"


def probing(part, value):
    return probing_from(PARTS[part].format(value))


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


def test_rescan_forgets_the_distinct_values_of_a_group_that_failed(tables):
    """The group that fails has been given the value that the next run begins with."""
    groups = f"SELECT count(DISTINCT one) * max({FAILS_AT_100}) AS id FROM wanted GROUP BY n"
    query = f"""SELECT n * 7919 % 3000 IN ({probing_from(groups)} OFFSET 0 * n)
                FROM unnest(ARRAY[95, 1]) n"""
    messages, used = compare(tables, query)
    assert not error_in(messages)
    assert used > 60


@pytest.mark.parametrize("rows", ["GROUP BY n", ""])
def test_aggregate_does_not_run_a_users_cast_early(tables, rows):
    """jsonb_object_agg() is marked immutable, though its transition function is not."""
    window = "" if rows else "OVER (ORDER BY n ROWS 0 PRECEDING)"
    value = f"(jsonb_object_agg(id, mood) {window} ->> 'none')::int"
    key = "max(id)" if rows else "id"
    part = f"SELECT coalesce({value}, {key}) AS id FROM wanted {rows}"
    messages, _ = compare(tables, probing_from(part))
    assert not error_in(messages)


def test_aggregate_without_a_collation_fails_in_its_turn(tables):
    """Only the last group has two values to compare."""
    part = "SELECT max(id) + 0 * (max(coalesce(c, posix)) IS NULL)::int AS id FROM wanted"
    messages, _ = compare(tables, probing_from(f"{part} GROUP BY least(n, 299)"))
    assert error_in(messages) == "42P22"


@pytest.mark.parametrize(
    "one",
    [
        "max((spots <= spots)::int)",
        "max(greatest(point(n, 0), point(0, 0)) <-> point(n, 0))::int + 1",
    ],
)
def test_users_order_of_a_built_in_type_is_not_run_early(tables, one):
    part = f"SELECT max(id) * {one} AS id FROM wanted GROUP BY n / 2"
    messages, _ = compare(tables, probing_from(part))
    assert not error_in(messages)


def test_recursion_is_not_followed_while_its_values_double(tables):
    """The subquery stops at its second row.  Its last would take 64 MB."""
    if tables.server.sanitized:
        pytest.skip("ASan keeps freed memory, so the peak says nothing")
    query = """SELECT 1 IN (WITH RECURSIVE r (depth, id, s) AS (
                                SELECT 0, w.id, 'x' UNION ALL
                                SELECT depth + 1, a.id, s || s FROM r, LATERAL (
                                    SELECT id FROM a WHERE id = r.id + octet_length(s) / 999999999
                                    AND filler <> '' OFFSET 0) a WHERE depth < 26)
                            SELECT depth FROM r)
               FROM wanted w WHERE n < 12"""
    peak = r"SELECT substring(pg_read_file('/proc/self/status'), 'VmHWM:\s*(\d+)')::int"
    with cold_connection(tables, {**PLANNER, **FORCED}) as connection:
        before = connection.execute(peak).fetchone()[0]
        connection.execute(query)
        assert connection.execute(peak).fetchone()[0] - before < 50_000


@pytest.mark.parametrize(
    "rows",
    [
        PARTS["window"].format("id + length(c::bytea::text)"),
        "SELECT id FROM wanted WHERE c::bytea::text = 'x' OR n <= 20",
    ],
    ids=["window", "filter"],
)
def test_text_of_a_value_follows_a_setting_that_changes(tables, rows):
    """The output functions for bytea and floats are marked immutable."""
    script = f"""BEGIN; DECLARE c CURSOR FOR {probing_from(rows)};
                 FETCH 19 c; SET bytea_output = escape; FETCH 20 c; COMMIT"""
    messages, _ = compare(tables, script)
    assert not error_in(messages)


def test_join_is_not_run_early_through_all_pairs(tables):
    """After 50 rows all keys are equal, and no pair passes.  The subquery stops before that."""
    side = "(SELECT n, least(n, 51) AS k FROM generate_series(1, 20000) n OFFSET 0)"
    rows = f"""SELECT x.n * 7919 % 3000 AS id
               FROM {side} x JOIN {side} y ON x.k = y.k AND x.n + y.n <= 100"""
    query = f"""SELECT n * 7919 % 3000 IN ({probing_from(rows)} OFFSET 0 * n)
                FROM unnest(ARRAY[45]) n"""
    messages, _ = compare(tables, f"SET statement_timeout = '10s'; {query}")
    assert not error_in(messages)
