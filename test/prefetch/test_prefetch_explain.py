"""EXPLAIN (ANALYZE, BUFFERS) shows at each node what was read ahead for it, or why nothing was."""

import re

import prefetch_fixtures
import psycopg
import pytest
from modules import install_module
from reports import (
    FILL,
    FORMATS,
    SPARSE,
    WITH_LEADER,
    WORKERS_ONLY,
    blocks_used,
    by_name,
    cold,
    explain,
    insert,
    nodes_of,
    probes,
    scan,
    small_database,
    warm_indexes,
)
from tables import FORCED, OFF, stats

from devtools.cluster import configure, one

SCHEMA = [
    "CREATE TABLE parted (LIKE a) PARTITION BY LIST ((link % 3))",
    *(f"CREATE TABLE p{n} PARTITION OF parted FOR VALUES IN ({n}) {SPARSE}" for n in range(3)),
    f"INSERT INTO parted {FILL}",
    "CREATE INDEX ON parted (id)",
    "CREATE TABLE watched (low int)",
    """CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS
       'BEGIN PERFORM total(NEW.low, NEW.low + 59); RETURN NULL; END'""",
    "CREATE TRIGGER watch AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION watch()",
    "CREATE TABLE sums (n bigint)",
    "CREATE VIEW ruled AS SELECT 0 AS low",
    *(
        f"""CREATE RULE {table} AS ON INSERT TO ruled DO INSTEAD INSERT INTO sums
            SELECT (SELECT sum(link) FROM {table} WHERE id BETWEEN NEW.low AND NEW.low + {last})"""
        for table, last in [("a", 59), ("b", 119)]
    ),
    "CREATE RULE ab AS ON INSERT TO ruled DO ALSO NOTIFY ruled",
    """CREATE FUNCTION plan_of(query text) RETURNS SETOF text LANGUAGE plpgsql AS
       $$BEGIN RETURN QUERY EXECUTE 'EXPLAIN (ANALYZE, BUFFERS) ' || query; END$$""",
    "CREATE FUNCTION stateful_handler(internal) RETURNS index_am_handler AS 'awkward' LANGUAGE C",
    "CREATE ACCESS METHOD stateful TYPE INDEX HANDLER stateful_handler",
    """CREATE OPERATOR CLASS stateful_ops DEFAULT FOR TYPE int USING stateful
       AS OPERATOR 1 =, FUNCTION 1 hashint4(int)""",
    f"CREATE TABLE strange {SPARSE} AS SELECT id % 4 AS kind, pad FROM a WHERE id <= 400",
    "CREATE INDEX ON strange USING stateful (kind)",
    """CREATE FUNCTION compare(int, int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS
       'BEGIN RETURN btint4cmp($1, $2); END'""",
    """CREATE OPERATOR CLASS slow_ops FOR TYPE int USING btree AS OPERATOR 1 <, OPERATOR 2 <=,
       OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 compare(int, int)""",
    f"CREATE TABLE compared {SPARSE} AS SELECT * FROM a WHERE id <= 400",
    "CREATE INDEX ON compared (id slow_ops)",
    """CREATE FUNCTION built_in() RETURNS float8 LANGUAGE internal VOLATILE AS 'drandom'""",
]


@pytest.fixture(scope="module")
def created(server):
    install_module(server, "awkward")
    with small_database(server, SCHEMA) as cluster:
        yield cluster


small = prefetch_fixtures.tables


def assert_used(nodes, expected):
    """A scan may have its first blocks before it looks ahead, or read a leaf ahead too."""
    used = by_name(nodes, "Blocks Used")
    assert used == {name: pytest.approx(blocks, abs=8) for name, blocks in expected.items()}
    assert by_name(nodes, "Off") == {}


FEW = "id BETWEEN {0} AND {0} + 59"
MANY = "id BETWEEN {0} AND {0} + 119"
BOTH = {"a": 60, "b": 120}
GENERIC = "SET LOCAL plan_cache_mode = force_generic_plan"

# name: (the statement, the blocks used by each node, what to run first). {0} is a first row.
SHAPES = {
    "union": (f"SELECT link FROM a WHERE {FEW} UNION ALL SELECT link FROM b WHERE {MANY}", BOTH),
    "initplan": (
        f"SELECT sum(link), (SELECT sum(link) FROM b WHERE {MANY}) FROM a WHERE {FEW}",
        BOTH,
    ),
    "initplan for a child": (
        f"""SELECT sum(pg_column_size(s)) FROM sums s
            WHERE (SELECT sum(link) FROM b WHERE {MANY}) > 0
            UNION ALL SELECT n FROM generate_series(1, 2) n
            WHERE n < (SELECT sum(link) FROM a WHERE {FEW})""",
        BOTH,
    ),
    "hashed subplan": (
        f"SELECT sum(link) FROM a WHERE {FEW} AND link NOT IN (SELECT link FROM b WHERE {MANY})",
        BOTH,
    ),
    "CTE read twice": (
        f"""WITH c AS MATERIALIZED (SELECT link FROM b WHERE {MANY})
            TABLE c UNION ALL SELECT link FROM a WHERE {FEW} UNION ALL TABLE c""",
        BOTH,
    ),
    "never executed": (
        f"""SELECT link FROM a WHERE {FEW} AND (SELECT false)
            UNION ALL SELECT link FROM b WHERE {MANY}""",
        {"b": 120},
    ),
    "subplan shared by partitions": (
        f"""SELECT link FROM parted WHERE id = -1 AND link NOT IN (SELECT 1 FROM sums)
            UNION ALL SELECT link FROM b WHERE {MANY}""",
        {"b": 120},
    ),
    "pruned partitions": (
        "EXECUTE pruned({0}, 2)",
        {"parted_1": 60},
        f"""{GENERIC}; PREPARE pruned AS
            SELECT sum(link) FROM parted WHERE id BETWEEN $1 AND $1 + 179 AND link % 3 = $2""",
    ),
    "probes": (
        "SELECT link FROM generate_series({0}, {0} + 59) n JOIN b ON id = n",
        {"Nested Loop": 60},
    ),
    "function": ("SELECT total(n, n + 59) FROM generate_series({0}, {0}) n", {"n": 60}),
    "trigger": ("INSERT INTO watched VALUES ({0})", {"watched": 60}),
    "rules": ("INSERT INTO ruled VALUES ({0})", BOTH),
    "create table as": (f"CREATE TABLE made AS SELECT link FROM a WHERE {FEW}", {"a": 60}),
    "cursor": (f"DECLARE c CURSOR FOR SELECT link FROM a WHERE {FEW}", {"a": 60}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_figures_are_at_their_node_in_every_format(small, name):
    statement, expected, *before = SHAPES[name]
    with cold(small, FORCED) as connection:
        warm_indexes(connection)
        for number, layout in enumerate(FORMATS):
            with connection.transaction(force_rollback=True):
                connection.execute(";".join(["DEALLOCATE ALL", *before]))
                output = explain(connection, statement.format(1 + number * 200), layout)
            assert_used(nodes_of(output, layout), expected)


@pytest.mark.parametrize(
    "options", ["VERBOSE", "COSTS OFF, TIMING OFF, SUMMARY OFF", "WAL, SETTINGS"]
)
def test_with_other_options(small, options):
    with cold(small, FORCED) as connection:
        for number, layout in enumerate(FORMATS):
            query = SHAPES["initplan"][0].format(1 + number * 200)
            output = explain(connection, query, layout, f"ANALYZE, BUFFERS, {options}")
            assert_used(nodes_of(output.replace("public.", ""), layout), BOTH)


def test_figures_agree_with_the_counters_and_time_is_saved(small, mode):
    with cold(small) as connection:
        output = explain(connection, scan(count=1000))
        [node] = [node for node in nodes_of(output) if node.get("Alias") == "a"]
        counts = stats(connection)
        saved = one(connection, "SELECT sum(time_saved) FROM furrow.prefetch_stats")
    assert node["Shared Read Blocks"] >= node["Prefetch Blocks Used"] == counts.used > 500
    assert node["Prefetch Blocks Requested"] == counts.requested
    assert node["Prefetch Blocks Wasted"] == counts.wasted
    assert node["Prefetch Scans Helped"] == counts.scans
    assert node["Prefetch Time Saved"] == pytest.approx(saved, abs=0.001)


def test_blocks_beyond_a_limit_are_wasted(small):
    query = "SELECT FROM (SELECT link FROM a ORDER BY id OFFSET 0) s WHERE link = 100 LIMIT 1"
    with cold(small, FORCED) as connection:
        nodes = nodes_of(explain(connection, query))
        assert by_name(nodes, "Blocks Wasted") == {"a": stats(connection).wasted}


def test_a_write_that_was_helped_has_no_reason(small):
    with cold(small) as connection, connection.transaction(force_rollback=True):
        nodes = nodes_of(explain(connection, insert()))
    assert sum(by_name(nodes, "Blocks Used").values()) > 100
    assert by_name(nodes, "Off") == {}


@pytest.mark.parametrize("settings", [WORKERS_ONLY, WITH_LEADER], ids=["alone", "with leader"])
def test_parallel_workers_are_included(small, settings):
    with cold(small, {**FORCED, **settings}) as connection:
        for number, layout in enumerate(FORMATS):
            connection.execute("SELECT furrow.reset_stats()")
            query = scan(1 + number * 400, 400)
            output = explain(connection, query, layout, "ANALYZE, BUFFERS, VERBOSE")
            assert re.search(r"Workers.Launched\W+[12]", output)
            used = by_name(nodes_of(output, layout), "Blocks Used")
            assert [*used.values()] == [stats(connection).used]
            assert [*used] in (["a"], ["public.a"])
            assert stats(connection).used > 300


def test_workers_give_their_reasons_and_leave_nothing_for_the_next_query(small):
    join = "SELECT sum(b.link) FROM a JOIN b ON b.id = opaque(a.link) WHERE a.id <= 400"
    with cold(small, {**FORCED, **WORKERS_ONLY}) as connection:
        with connection.transaction(force_rollback=True):
            connection.execute("ALTER FUNCTION opaque PARALLEL SAFE")
            output = explain(connection, join)
        assert '"Workers Launched": 2' in output
        [reason] = by_name(nodes_of(output), "Off").values()
        assert 'function "opaque"' in reason

        with pytest.raises(psycopg.errors.DivisionByZero):
            explain(connection, "SELECT sum(1 / (link - 900)) FROM a WHERE id BETWEEN 501 AND 999")
        assert blocks_used(connection, scan(1, 400)) == 0
        assert blocks_used(connection, scan(1501, 400)) > 300


def test_a_gather_that_is_not_shown(small):
    name = "force_parallel_mode" if small.server.major < 16 else "debug_parallel_query"
    settings = {**FORCED, name: "regress", "max_parallel_workers_per_gather": 1}
    with cold(small, settings) as connection:
        output = explain(connection, scan(count=60), "text")
    assert "Gather" not in output
    assert_used(nodes_of(output, "text"), {"a": 60})


ODD = ["Node Type: x", '"Node Type": "x",', "<Node-Type>", "->  Buffers: é (actual x)", "\\"]


def test_odd_names_and_constants(small):
    with cold(small, FORCED) as connection:
        warm_indexes(connection)
        for number, (odd, layout) in enumerate((o, f) for o in ODD for f in FORMATS):
            alias = odd.replace('"', '""')
            query = f"""SELECT sum("{alias}".link) FROM b "{alias}"
                        WHERE {FEW.format(1 + number * 60)} AND pad <> '\n{odd}\n'"""
            if layout == "text":
                query = query.replace("\n", " ")
            nodes = nodes_of(explain(connection, query, layout), layout)
            assert ["Prefetch Blocks Used" in node for node in nodes] == [False, True]


def test_a_constant_that_looks_like_a_node_is_not_changed(small):
    constant = "'\n  ->  Result (actual rows=1 loops=1)\n        Buffers: none\n'"
    with cold(small, FORCED) as connection:
        assert constant in explain(connection, f"{scan()} AND pad <> {constant}", "text")
        assert stats(connection).used > 150
        output = explain(connection, f"{scan(201)} AND pad <> 'x\n\ny'", "text")
    assert "'x\n\ny'" in output
    assert output.count("Prefetch: ") == 1


def test_extended_protocol(small):
    query = "SELECT sum(link) FROM a WHERE id BETWEEN %s AND %s"
    with cold(small, FORCED) as connection:
        connection.prepare_threshold = 0
        for number, layout in enumerate(["text", "json", "text"]):
            how = {"params": [number * 60 + 1, number * 60 + 60], "binary": number > 0}
            assert_used(nodes_of(explain(connection, query, layout, **how), layout), {"a": 60})


def test_within_a_function_within_another_explain(small):
    inner = f"plan_of('{scan(count=60)}') line WHERE line ~ 'Prefetch: .* used=[56].'"
    with cold(small, FORCED) as connection:
        nodes = nodes_of(explain(connection, f"SELECT ({scan(1, 120, 'b')}) FROM {inner}"))
    assert nodes[0]["Actual Rows"] == 1
    assert_used(nodes, {"b": 120})


def test_after_errors(small):
    failing = "SELECT sum(1 / (link - {0} - 50)) FROM a WHERE id BETWEEN {0} AND {0} + 99"
    with cold(small, FORCED) as connection:
        with pytest.raises(psycopg.errors.DivisionByZero):
            explain(connection, failing.format(1))
        with pytest.raises(psycopg.errors.SyntaxError):
            explain(connection, scan(), options="ANALYZE, BUFFERS, NONSENSE")
        connection.execute(f"""
            CREATE FUNCTION pg_temp.survive() RETURNS int LANGUAGE plpgsql AS $$
            BEGIN PERFORM plan_of('{failing.format(201)}'); RETURN 0;
            EXCEPTION WHEN division_by_zero THEN RETURN 1; END $$""")
        output = explain(connection, f"SELECT pg_temp.survive(), ({scan(1, 120, 'b')})", "text")
        assert_used(nodes_of(output, "text"), {"b": 120})
        counts = stats(connection)
        assert counts.requested == counts.used + counts.wasted


SEQUENTIAL = {"enable_seqscan": "on", "enable_indexscan": "off"}

# (what the reason must contain, the query, settings)
REASONS = [
    ("furrow.prefetch is off", scan(), OFF),
    ("furrow.prefetch_depth is 0", scan(), {"furrow.prefetch_depth": 0}),
    ("furrow.prefetch_depth is 1", probes(), {"furrow.prefetch_depth": 1}),
    ("effective_io_concurrency is 0", scan(), {"effective_io_concurrency": 0}),
    ("zero_damaged_pages is on", scan(), {"zero_damaged_pages": "on"}),
    ('computed by function "opaque"', probes(key="opaque(n)"), {}),
    ('function "link_of" runs', "SELECT link_of(n) FROM generate_series(1, 200) n", {}),
    ('calls function "compare"', "SELECT pad FROM compared WHERE id < 300", {}),
    ('index method "stateful"', "SELECT pad FROM strange WHERE kind = 1", {}),
    ("in the table's order", "SELECT built_in() FROM a", SEQUENTIAL),
    (
        "furrow.prefetch is off",
        "WITH c AS MATERIALIZED (SELECT link FROM a WHERE id < 200) SELECT sum(link) FROM c",
        OFF,
    ),
]


@pytest.mark.parametrize(("reason", "query", "settings"), REASONS, ids=[r[0] for r in REASONS])
def test_a_node_that_was_not_helped_says_why(small, reason, query, settings):
    with cold(small, settings) as connection:
        given = by_name(nodes_of(explain(connection, query)), "Off")
    assert [reason in each for each in given.values()] == [True]


def test_reasons_in_every_format(small):
    name = '<a "b">: \\'
    with cold(small) as connection, connection.transaction(force_rollback=True):
        quoted = name.replace('"', '""')
        connection.execute(f'ALTER FUNCTION opaque RENAME TO "{quoted}"')
        for number, layout in enumerate(FORMATS):
            output = explain(connection, probes(1 + number * 200, key=f'"{quoted}"(n)'), layout)
            [reason] = by_name(nodes_of(output, layout), "Off").values()
            assert f'function "{name}"' in reason


def test_nothing_is_added_for_cached_data_or_without_buffers(small):
    def outputs(connection):
        options = "ANALYZE, BUFFERS, TIMING OFF, SUMMARY OFF"
        query = f"{scan()} AND pad <> 'x\n\ny'"
        explain(connection, query)
        return [explain(connection, query, layout, options) for layout in FORMATS]

    with cold(small, FORCED) as connection:
        for number, options in enumerate(["ANALYZE, BUFFERS OFF", "BUFFERS", "COSTS"]):
            assert "Prefetch" not in explain(connection, scan(501 + number * 200), "text", options)
        assert stats(connection).used > 150
        ours = outputs(connection)

    small.settings = {"shared_preload_libraries": ""}
    with cold(small) as connection:
        assert outputs(connection) == ours


def test_beside_auto_explain(small):
    """It has buffers counted for every query, whatever EXPLAIN was asked for."""
    logged = ["analyze", "buffers", "nested_statements"]
    with cold(small, FORCED) as connection:
        connection.execute("LOAD 'auto_explain'")
        configure(connection, {f"auto_explain.log_{name}": "on" for name in logged})
        configure(connection, {"auto_explain.log_min_duration": 0})
        assert "Prefetch" not in explain(connection, scan(501), "text", "ANALYZE, BUFFERS OFF")
        assert stats(connection).used > 150

        # The planner calls the function, and so runs a query before the one that is explained.
        query = "SELECT sum(link) FROM a WHERE id BETWEEN 1 AND link_of(60)"
        assert_used(nodes_of(explain(connection, query)), {"a": 60})
