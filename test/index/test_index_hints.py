"""Furrow indexes beside an extension that makes a table's paths anew to enforce a hint."""

import pytest
from index_work import BY_TABLE
from logs import CheckedCluster
from modules import install_module
from tables import plan_of

from devtools.cluster import configure

CODE = "furrow.hash_code(id)"

# A query for which only we can make the best path, its index, and what else its plan must have.
QUERIES = {
    "wide slice": (f"SELECT pad FROM t WHERE {CODE} < 60000", "by_id", "Index Cond"),
    "narrow slice": (f"SELECT pad FROM t WHERE {CODE} < 60", "by_id", "Index Cond"),
    "code order": (f"SELECT {CODE}, md5(pad) FROM t ORDER BY 1 DESC LIMIT 5", "by_id", "Backward"),
    "column order": ("SELECT id FROM t WHERE k = 1 ORDER BY n DESC LIMIT 5", "by_k", "Backward"),
    "join": (
        f"""SELECT pad FROM furrow.slices(1024) JOIN t
            ON {CODE} >= start_hash_code AND {CODE} < end_hash_code WHERE slice = 3""",
        "by_id",
        "Index Cond",
    ),
    "claim": (
        f"SELECT count(*) FROM (SELECT FROM t WHERE k = 2 AND {CODE} < 30000"
        " LIMIT 1 FOR UPDATE SKIP LOCKED) s",
        "by_waiting",
        "Index Cond",
    ),
}


@pytest.fixture(scope="module")
def shared(server):
    install_module(server, "repath")
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            connection.execute(
                """CREATE TABLE t AS SELECT i AS id, i % 3 AS k, i * 7 % 10007 AS n, 'x' AS pad
                   FROM generate_series(1, 10000) i;
                   CREATE INDEX by_id ON t USING furrow (id);
                   CREATE INDEX by_k ON t USING furrow (k, n);
                   CREATE INDEX by_waiting ON t USING furrow (id) WHERE k = 2;
                   CREATE INDEX other ON t (pad); ANALYZE t"""
            )
        yield cluster


@pytest.fixture(scope="module", params=["pg_furrow,repath", "repath,pg_furrow", "repath"])
def hinting(shared, request):
    shared.start({"shared_preload_libraries": request.param})
    return shared


@pytest.mark.parametrize("name", QUERIES)
def test_hints_hold(hinting, name):
    query, index, sign = QUERIES[name]
    with hinting.connect(BY_TABLE) as connection:
        expected = sorted(connection.execute(query).fetchall())

    def plan(scan, only=""):
        with hinting.connect({"jit": "off"}) as connection:
            configure(connection, {"repath.scan": scan, "repath.index": only})
            assert sorted(connection.execute(query).fetchall()) == expected
            return plan_of(connection, query)

    hinted = plan("index", index)
    assert f"using {index}" in hinted
    assert sign in hinted
    assert "Sort" not in hinted
    assert "using by_" in plan("index")

    assert "by_" not in plan("index", "other")
    assert "by_" not in plan("seq")
    if "slice" in name:
        assert f"Bitmap Index Scan on {index}" in plan("bitmap", index)
