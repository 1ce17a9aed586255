"""Index leaves are read ahead, for B-tree and furrow indexes, with or without table fetches."""

import pytest
from logs import CheckedCluster
from tables import off_and_on, plan_of

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES

KEYS = "ARRAY(SELECT i * 7919 % 120000 FROM generate_series(1, 300) i)"
CODE = "furrow.hash_code(id)"
SLICE = f"{CODE} BETWEEN 9000 AND 40000"

QUERIES = {
    "B-tree, forward": "SELECT id FROM by_tree WHERE id BETWEEN 9000 AND 70000",
    "B-tree, backward": "SELECT id FROM by_tree WHERE id BETWEEN 9000 AND 70000 ORDER BY id DESC",
    "B-tree, filter": "SELECT id FROM by_tree WHERE id < 60000 AND id % 50000 = 7",
    "B-tree, keys": f"SELECT id FROM by_tree WHERE id = ANY ({KEYS})",
    "B-tree, keys and rows": f"SELECT n FROM by_tree WHERE id = ANY ({KEYS})",
    "furrow, forward": f"SELECT id FROM by_furrow WHERE {SLICE}",
    "furrow, backward": f"SELECT id FROM by_furrow WHERE {SLICE} ORDER BY {CODE} DESC",
    "furrow, keys": f"SELECT id FROM by_furrow WHERE id = ANY ({KEYS})",
    "furrow, keys and rows": f"SELECT n FROM by_furrow WHERE id = ANY ({KEYS})",
    "furrow, one key": "SELECT id FROM by_status WHERE n = 1 AND id > 5000 ORDER BY id DESC",
    "furrow, list": f"SELECT id FROM by_status WHERE n = 1 AND id = ANY ({KEYS})",
    "furrow, lists backward": f"""SELECT id FROM by_status WHERE n = 0 AND id = ANY ({KEYS})
                                  ORDER BY id DESC""",
    "furrow, keys and list": f"SELECT id FROM by_status WHERE n IN (0, 1) AND id = ANY ({KEYS})",
    "furrow, keyset": "SELECT id FROM by_status WHERE n = 1 AND (n, id) > (1, 5000)",
    "furrow, join": f"SELECT n FROM unnest({KEYS}) x JOIN by_furrow ON id = x",
}


@pytest.fixture(scope="module")
def shared(server):
    """The indexes take their rows in no order, so that their leaves are scattered."""
    indexes = {"by_tree": "btree (id)", "by_furrow": "furrow (id)", "by_status": "furrow (n, id)"}
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            for table, index in indexes.items():
                connection.execute(
                    f"""CREATE TABLE {table} (id int, n int, filler char(40) DEFAULT '');
                        CREATE INDEX ON {table} USING {index};
                        INSERT INTO {table} SELECT i, i % 2 FROM generate_series(1, 120000) i
                        ORDER BY hashint4(i)"""
                )
            connection.execute("VACUUM (FREEZE, ANALYZE)")
        yield cluster


@pytest.fixture
def grown(shared, mode):
    shared.settings = IO_MODES[mode]
    return shared


@pytest.mark.parametrize("name", QUERIES)
def test_leaves_are_read_ahead_within_the_scans_bounds(grown, name):
    settings = {"enable_hashjoin": "off", "enable_mergejoin": "off"}
    off, on = off_and_on(grown, QUERIES[name], settings, kinds="ri")
    assert off.index_reads > 100
    assert on.stats.used - off.table_reads > off.index_reads / 2
    assert on.stats.wasted <= 1
    assert on.index_reads <= off.index_reads + 2
    with grown.connect({**INDEX_SCANS_ONLY, **settings}) as connection:
        only = "Index Only" in plan_of(connection, QUERIES[name])
    assert only == QUERIES[name].startswith("SELECT id")


def test_rows_that_the_index_rechecks_itself_are_read_ahead(grown):
    with grown.connect() as connection:
        connection.execute(
            """CREATE TABLE IF NOT EXISTS bare AS TABLE by_furrow;
               CREATE INDEX IF NOT EXISTS bare_id ON bare USING furrow (id) WITH (store_keys = off);
               ANALYZE bare"""
        )
    off, on = off_and_on(grown, f"SELECT n FROM bare WHERE id = ANY ({KEYS})", kinds="ri")
    assert on.stats.used > off.index_reads + off.table_reads / 2 > 200
    assert on.stats.wasted <= 1


@pytest.mark.parametrize("table", ["by_tree", "by_furrow"])
def test_short_or_abandoned_scan_wastes_little(grown, table):
    query = (
        f"SELECT id FROM {table} ORDER BY {'id' if table == 'by_tree' else 'furrow.hash_code(id)'}"
    )
    _, on = off_and_on(grown, f"{query} LIMIT 500", kinds="ri")
    assert on.stats.requested == 0
    off, on = off_and_on(
        grown, f"DECLARE c SCROLL CURSOR FOR {query}; MOVE 9000 c; FETCH BACKWARD 3 c", kinds="ri"
    )
    assert 0 < on.stats.wasted <= off.index_reads
