"""Prefetch and convoys beside other index methods, and others who step in front of plan nodes."""

import json
from dataclasses import dataclass

import pytest
from effort import SOAKING
from logs import CheckedCluster, check_log
from modules import install_module, install_pgvector
from tables import FORCED, OFF, observe, plan_of, stats

from devtools.cluster import INDEX_SCANS_ONLY, configure, one

METHODS = ["stateful", "fetching"]
ORDERS = {"before": "awkward,pg_furrow", "after": "pg_furrow,awkward"}
# At ExecutorRun the other extension comes second, whichever was loaded first.
TIMINGS = [("before", "start"), ("after", "start"), ("before", "run")]
TIMINGS += [("after", "run")] if SOAKING else []
POOL = {"shared_buffers": "24MB", "max_connections": 20}
STOCK = {**OFF, "furrow.convoy": "off"}
LOOPS = {
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "join_collapse_limit": 1,
}
BITMAPS = {"enable_bitmapscan": "on", "enable_indexscan": "off"}
SEQUENTIAL = {"enable_seqscan": "on"}
KEYS = "unnest(ARRAY(SELECT i * 7919 % 3000 FROM generate_series(1, 200) i)) x"

# name: (what the plan must contain, the query, settings). Each reads tables of its own.
QUERIES = {
    "index": ("Index Scan", "SELECT id, kind FROM by_index WHERE id < 300", {}),
    "bitmap": ("Bitmap Heap Scan", "SELECT id, kind FROM by_bitmap WHERE id < 150", BITMAPS),
    "join": ("Nested Loop", f"SELECT x, kind FROM {KEYS} JOIN by_join ON id = x", {}),
    "two joins": (
        "Nested Loop",
        """SELECT a.id, c.kind FROM first a JOIN second b ON b.id = a.link
           JOIN third c ON c.id = b.link WHERE a.id < 300""",
        {},
    ),
    "filtered join": (
        "Filter",
        """SELECT a.id, b.kind FROM sparse a JOIN by_sparse b ON b.id = a.id
           WHERE a.kind = 3 AND a.id < 1500""",
        SEQUENTIAL,
    ),
    "sort": (
        "Sort",
        "SELECT md5(body) FROM (SELECT * FROM documents ORDER BY hashint4(id) OFFSET 0) sorted",
        SEQUENTIAL,
    ),
}
CONVOY = "SELECT id FROM big WHERE id <> 500 OR note_convoys()"


def scattered(name, index="(id)"):
    """About 7 rows to a page, in no order."""
    return f"""
        CREATE TABLE {name} WITH (fillfactor = 10) AS
            SELECT id, id % 10 AS kind, id * 7919 % 3000 AS link, 'x'::char(70) AS filler
            FROM generate_series(1, 3000) id ORDER BY hashint4(id);
        CREATE INDEX ON {name} {index}"""


def method_with_table(name):
    return f"""
        CREATE FUNCTION {name}_handler(internal) RETURNS index_am_handler
            AS 'awkward' LANGUAGE C;
        CREATE ACCESS METHOD {name} TYPE INDEX HANDLER {name}_handler;
        CREATE OPERATOR CLASS {name}_ops DEFAULT FOR TYPE int USING {name}
            AS OPERATOR 1 =, FUNCTION 1 hashint4(int);
        {scattered(name, f"USING {name} (kind)")}"""


TABLES = [
    *map(scattered, ["by_index", "by_bitmap", "by_join", "by_sparse", "first", "second", "third"]),
    *map(method_with_table, METHODS),
    "CREATE TABLE sparse AS SELECT id, id % 10 AS kind FROM generate_series(1, 30000) id",
    """CREATE TABLE documents (id int, body text);
       ALTER TABLE documents ALTER body SET STORAGE EXTERNAL;
       INSERT INTO documents SELECT i, repeat(md5(i::text), 250) FROM generate_series(1, 200) i""",
    # More than a quarter of the pool.
    """CREATE TABLE big WITH (fillfactor = 10) AS
       SELECT id, repeat('x', 500) AS filler FROM generate_series(1, 1000) id""",
    """CREATE FUNCTION note_convoys() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
           RETURN set_config('test.convoys', count(*)::text, false) IS NOT NULL
           FROM furrow.convoys WHERE pid = pg_backend_pid();
       END $$""",
    "VACUUM (FREEZE, ANALYZE)",
]


@pytest.fixture(scope="module")
def shared(server):
    install_module(server, "awkward")
    with CheckedCluster(server) as cluster:
        with cluster.create(POOL).connect() as db:
            for statement in TABLES:
                db.execute(statement)
        yield cluster


def restart(cluster, order):
    """With both libraries, and nothing in the pool."""
    check_log(cluster)
    cluster.start({**POOL, "shared_preload_libraries": ORDERS[order]})
    return cluster


@dataclass
class Counted:
    rows: list
    node_calls: tuple  # as the other extension has counted them
    node_rows: tuple
    prefetched: int
    convoys: int


def counted(cluster, query, settings, explain):
    notices = []
    with cluster.connect({**INDEX_SCANS_ONLY, **LOOPS, "test.convoys": 0}) as db:
        db.execute("SELECT furrow.reset_stats()")
        configure(db, settings)
        db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        if explain == "analyze":
            lines = db.execute(f"EXPLAIN (ANALYZE, TIMING OFF, SUMMARY OFF, BUFFERS OFF) {query}")
            rows = [line for (line,) in lines if "Prefetch" not in line]
        else:
            rows = db.execute(query).fetchall()
        [nodes] = map(json.loads, notices)
        convoys = int(one(db, "SHOW test.convoys"))
        return Counted(rows, *zip(*nodes, strict=True), stats(db).used, convoys)


@pytest.mark.parametrize("explain", ["plain", "analyze"])
@pytest.mark.parametrize(("order", "when"), TIMINGS)
@pytest.mark.parametrize("wrap", ["top", "each", "last", "real"])
def test_beside_a_wrapper_of_nodes(shared, wrap, order, when, explain):
    restart(shared, order)
    wrapper = {"awkward.wrap": wrap, "awkward.lazy": str(when == "run")}

    def check(query, settings):
        ours = counted(shared, query, {**settings, **wrapper, **FORCED}, explain)
        stock = counted(shared, query, {**settings, **wrapper, **STOCK}, explain)
        assert ours.rows == stock.rows
        assert ours.node_rows == stock.node_rows
        assert stock.node_rows[0] >= (1 if wrap == "top" else 100)
        assert ours.node_calls == stock.node_calls
        assert (stock.prefetched, stock.convoys) == (0, 0)
        return ours

    for name, (_, query, settings) in QUERIES.items():
        prefetched = check(query, settings).prefetched
        # The extension is between us and the node, and would see rows before their filter.
        between = (wrap, order, when) == ("real", "before", "start")
        # It goes straight to the node's own function, so we cannot take rows early.
        bypasses = (wrap, explain) == ("last", "plain")
        if name == "sort" and bypasses:
            assert prefetched > 0
        elif "join" not in name or not (between or bypasses):
            assert prefetched > 50, name
    assert check(CONVOY, SEQUENTIAL).convoys == 1


def test_the_queries_have_the_plans_that_they_are_named_for(shared):
    for wanted, query, settings in QUERIES.values():
        with shared.connect({**INDEX_SCANS_ONLY, **LOOPS, **settings}) as db:
            assert wanted in plan_of(db, query)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scan", ["Index Scan", "Bitmap Index Scan"])
@pytest.mark.parametrize(
    ("order", "outer"), [("before", "(VALUES (3))"), ("after", "generate_series(0, 9)")]
)
def test_another_index_method_is_left_alone(shared, method, scan, order, outer):
    query = f"SELECT id FROM {outer} o (x) JOIN {method} ON kind = x"
    settings = {**INDEX_SCANS_ONLY, **LOOPS, **FORCED, **(BITMAPS if "Bitmap" in scan else {})}
    with restart(shared, order).connect(settings) as db:
        plan = plan_of(db, query)
        assert scan in plan
        assert f"{method}_kind_idx" in plan
        outcome = observe(db, query)
    kinds = [3] if "VALUES" in outer else range(10)
    assert sorted(outcome.rows) == [(i,) for i in range(1, 3001) if i % 10 in kinds]
    # A finished bitmap is the server's own, whoever filled it.
    assert (outcome.stats.requested > 0) == ("Bitmap" in scan)


@pytest.fixture(scope="module")
def vectors(server):
    install_pgvector(server)
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as db:
            db.execute("CREATE EXTENSION vector; SELECT setseed(0.5)")
            for method, options in {"ivfflat": "lists = 10", "hnsw": "m = 8"}.items():
                db.execute(
                    f"""CREATE TABLE {method} AS
                        SELECT i AS id, repeat('x', 500) AS filler,
                               ARRAY[random(), random(), random(), random()]::vector(4) AS e
                        FROM generate_series(1, 2000) i;
                        CREATE INDEX ON {method} USING {method} (e vector_l2_ops) WITH ({options});
                        ANALYZE {method}"""
                )
        yield cluster


@pytest.mark.parametrize("method", ["ivfflat", "hnsw"])
def test_pgvector_searches_once(vectors, method):
    query = f"SELECT id FROM {method} ORDER BY e <-> '[.5,.5,.5,.5]' LIMIT 30"
    pages = """SELECT pg_stat_get_xact_blocks_fetched(r), pg_stat_get_xact_blocks_hit(r)
               FROM unnest(%s::regclass[]) r"""

    def search(settings):
        vectors.start()
        with vectors.connect({**INDEX_SCANS_ONLY, **settings}) as db, db.transaction():
            db.execute("SET ivfflat.probes = 5")
            rows = db.execute(query).fetchall()
            touched = db.execute(pages, [[method, f"{method}_e_idx"]]).fetchall()
            assert f"Index Scan using {method}_e_idx" in plan_of(db, query)
            return rows, touched

    rows, touched = search(OFF)
    assert len(rows) == 30
    assert all(fetched > 5 for fetched, _ in touched)
    assert search(FORCED) == (rows, touched)
