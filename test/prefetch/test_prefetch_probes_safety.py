"""Plans and values that a forecast could trip over, where the executor does not."""

import pytest
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, off_and_on, plan_of, run_cold

from devtools.cluster import INDEX_SCANS_ONLY

SCHEMA = [
    """CREATE TABLE wanted AS
       SELECT n, n * 7919 % 3000 AS id, n % 10 AS kind,
              CASE WHEN n <= 40 THEN '[]' ELSE 'bad' END AS bounds,
              CASE WHEN n <= 40 THEN 'bb' ELSE repeat('a', 301) || 'bb' END AS word
       FROM generate_series(1, 300) n""",
    "CREATE TABLE kinds AS SELECT kind, 'kind ' || kind AS name FROM generate_series(0, 9) kind",
    """CREATE TABLE a WITH (fillfactor = 10) AS
       SELECT id, id * 2003 % 3000 AS link, repeat('x', 400) AS filler
       FROM generate_series(0, 2999) id ORDER BY hashint4(id)""",
    "CREATE UNIQUE INDEX ON a (id)",
    "CREATE TABLE triples AS SELECT id, id AS x, id AS y, id AS z FROM a",
    "CREATE INDEX ON triples (x, y, z)",
    """CREATE FUNCTION opaque(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
       AS 'BEGIN RETURN $1; END'""",
    "CREATE ROLE tenant IN ROLE pg_read_all_data",
    "VACUUM (FREEZE, ANALYZE)",
]

PLANNER = {
    "enable_seqscan": "on",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "random_page_cost": 0.1,
    "join_collapse_limit": 1,
    "jit": "off",
    **FORCED,
}
LINK = "(SELECT link FROM a WHERE id = w.id)"
SLOW_PATTERN = r"^(a*)(a*)(a*)(a*)(a*)\1\2\3\4\5bb$"


def assert_same_and_helped(tables, query, settings=None):
    _, on = off_and_on(tables, query, {**PLANNER, **(settings or {})}, kinds="ri")
    assert on.stats.used > 10


@pytest.mark.parametrize("shared", ["off", "on"])
def test_hash_table_in_a_parallel_plan(tables, shared):
    query = """SELECT sum(a.link) FROM wanted w JOIN kinds k USING (kind)
               LEFT JOIN a ON a.id BETWEEN w.id AND w.id + length(k.name) - 6"""
    settings = {
        "enable_hashjoin": "on",
        "enable_parallel_hash": shared,
        "max_parallel_workers_per_gather": 2,
        "parallel_setup_cost": 0,
        "parallel_tuple_cost": 0,
        "min_parallel_table_scan_size": 0,
    }
    assert_same_and_helped(tables, query, settings)
    with tables.connect({**INDEX_SCANS_ONLY, **PLANNER, **settings}) as connection:
        plan = plan_of(connection, query)
    assert plan.index("Gather") < plan.index("Hash Join")
    assert ("Parallel Hash" in plan) == (shared == "on")


def test_work_table_that_starts_after_the_first_cold_probe(tables):
    """Such a scan has no projection until it is first called."""
    query = f"""WITH RECURSIVE r (id, depth) AS (
                    SELECT {LINK}, 0 FROM wanted w
                    UNION ALL SELECT id + 1, depth + 1 FROM r w WHERE depth < 2 AND {LINK} > 9)
                TABLE r"""
    assert_same_and_helped(tables, query)


@pytest.mark.parametrize(
    ("condition", "settings"),
    [
        ("int4range(0, w.n, w.bounds) @> 0", {}),
        ("100 / (w.n - 41) < 0", {"exit_on_error": "on"}),
        (f"lower(w.word) ~ '{SLOW_PATTERN}'", {"statement_timeout": "5s"}),
        (f"substring(w.word, '{SLOW_PATTERN}') = ''", {"statement_timeout": "5s"}),
    ],
    ids=["bounds of a range", "exit_on_error", "slow match", "slow substring"],
)
def test_no_error_for_a_row_that_is_never_asked_for(tables, condition, settings):
    query = f"SELECT {LINK} FROM wanted w WHERE {condition}"
    assert_same_and_helped(tables, f"DECLARE c NO SCROLL CURSOR FOR {query}; FETCH 40 c", settings)


def nested_unions(depth):
    """Each level has 30 branches, of which one yields a row."""
    branches = " UNION ALL ".join(
        f"SELECT kind FROM kinds WHERE kind = w.kind + {10 * n}" for n in range(30)
    )
    joins = "".join(f", LATERAL ({branches} OFFSET 0) u{n}" for n in range(depth))
    return f"""SELECT w.link, (SELECT link FROM a WHERE id = u{depth - 1}.kind)
               FROM (SELECT kind, {LINK} FROM wanted w LIMIT 30) w {joins}"""


def doubled_ctes(depth):
    ctes = "".join(
        f", c{n + 1} AS (SELECT x.link FROM c{n} x, c{n} y WHERE x.link <= y.link)"
        for n in range(depth)
    )
    return f"SELECT {LINK}, (WITH c0 AS {LINK} {ctes} TABLE c{depth}) FROM wanted w"


def long_case(length):
    branches = " ".join(f"WHEN kind = {n} THEN {LINK}" for n in range(length))
    return f"SELECT CASE {branches} END FROM wanted w"


LARGE_FORECASTS = {
    "unions": nested_unions(5),
    "CTEs": doubled_ctes(16),
    "arrays": f"""SELECT {LINK}, (SELECT id FROM triples
                      WHERE x = ANY (w.many) AND y = ANY (w.many) AND z = ANY (w.few))
                  FROM (SELECT id, ARRAY(SELECT generate_series(1, 1500)) AS many,
                               (ARRAY[n])[2:] AS few FROM wanted LIMIT 40) w""",
    "OR": "SELECT n FROM wanted w WHERE " + " OR ".join(f"{LINK} + n >= {n}" for n in range(400)),
    "CASE": long_case(2000),
}


@pytest.mark.parametrize("kind", LARGE_FORECASTS)
def test_forecast_does_not_outgrow_its_plan(tables, kind):
    memory = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name ~ 'pg_furrow'"
    # The planner of 19 takes cubic time to name its subplans.
    query = (
        long_case(500) if kind == "CASE" and tables.server.major >= 19 else LARGE_FORECASTS[kind]
    )
    script = f"DECLARE c NO SCROLL CURSOR FOR {query}; FETCH 25 c; {memory}"
    outcome = run_cold(tables, script, {**PLANNER, "statement_timeout": "5s"}, kinds="ri")
    assert outcome.stats.requested > 10
    assert outcome.rows[-1][0] < 100e6


HIDING = {
    "policy": """ALTER TABLE wanted ENABLE ROW LEVEL SECURITY;
                 CREATE POLICY mine ON wanted USING ({});
                 CREATE VIEW shown WITH (security_invoker) AS TABLE wanted""",
    "barrier": "CREATE VIEW shown WITH (security_barrier) AS SELECT * FROM wanted WHERE {}",
}


@pytest.mark.parametrize("means", HIDING)
@pytest.mark.parametrize(
    ("condition", "helped"),
    [
        ("kind < current_setting('app.kinds')::int", True),
        ("(SELECT link FROM a WHERE a.id = wanted.n) % 2 = 0", True),
        ("opaque(kind) < 5", False),
    ],
)
def test_hidden_rows_lead_to_no_read(tables, means, condition, helped):
    """Which blocks have been read is no secret, so they must not depend on a hidden row."""
    script = f"""{HIDING[means].format(condition)};
                 SET LOCAL ROLE tenant; SET LOCAL app.kinds = 5;
                 SELECT {LINK} FROM shown w; RESET ROLE"""
    _, on = off_and_on(tables, script, PLANNER, kinds="ri")
    assert on.stats.wasted == 0
    assert (on.stats.used > 100) == helped


def test_recheck_of_an_updated_row_that_prunes_partitions(fresh):
    """On 18 the recheck computes its pruning from the last outer row of the main plan's join."""
    with fresh.connect() as other:
        other.execute(
            """CREATE TABLE locked AS SELECT id, 0 AS n FROM generate_series(1, 50) id;
               CREATE TABLE docs AS SELECT id % 50 AS id, jsonb_build_object('to', id) AS doc,
                   repeat('x', 400) AS filler FROM generate_series(1, 200) id;
               CREATE TABLE parts (id int PRIMARY KEY, filler text) PARTITION BY RANGE (id);
               CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (1000);
               CREATE TABLE high PARTITION OF parts FOR VALUES FROM (1000) TO (9000);
               INSERT INTO parts SELECT id, repeat('x', 400) FROM generate_series(1, 2000) id;
               ANALYZE"""
        )
        query = """SELECT id, (SELECT count(p.filler) FROM docs d
                               LEFT JOIN parts p ON p.id = (doc ->> 'to')::int WHERE d.id = l.id)
                   FROM locked l WHERE id < 50 FOR UPDATE"""
        with fresh.connect(PLANNER) as connection, connection.transaction():
            connection.execute(f"DECLARE c CURSOR FOR {query}")
            other.execute("UPDATE locked SET n = 1 WHERE id > 10")
            rows = connection.execute("FETCH ALL c").fetchall()
    assert rows == [(id_, 4) for id_ in range(1, 50)]
