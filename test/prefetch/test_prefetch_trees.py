"""GiST and SP-GiST searches read ahead what they have queued, and so do sparse B-tree scans."""

import psycopg
import pytest
from damage import DATA, INFO, NO_BLOCK, SPECIAL, ItemImage, Relations, without_checksums
from prefetch_fixtures import *  # noqa: F403
from queries import BITMAPS
from tables import FORCED, OFF, cold_connection, observe, off_and_on, plan_of, stats

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, one

TABLES = """
    SELECT setseed(0.5);
    CREATE TABLE shapes AS
    SELECT i, p, p AS q, box(p, p + point '2,2') AS b, int4range(i, i + 9) AS r,
           md5(i::text) COLLATE "C" AS t, CASE WHEN i % 100 > 0 THEN p END AS gaps
    FROM (SELECT i, point(random() * 1000, random() * 1000) AS p
          FROM generate_series(1, 60000) i ORDER BY hashint4(i)) s;
    CREATE INDEX ON shapes USING gist (p);
    CREATE INDEX ON shapes USING gist (b);
    CREATE INDEX ON shapes USING gist (r) WITH (fillfactor = 40);
    CREATE INDEX ON shapes USING gist (gaps);
    CREATE INDEX ON shapes USING spgist (q);
    CREATE INDEX ON shapes USING spgist (t);

    -- A signature of one byte lets a search into nearly every leaf, for a row or two in each.
    CREATE TABLE notes AS
    SELECT i, to_tsvector('simple', 'w' || i % 40 || ' ' || md5(i::text)) AS words,
           repeat('x', 700) AS filler
    FROM generate_series(1, 20000) i ORDER BY hashint4(i);
    CREATE INDEX notes_words ON notes USING gist (words tsvector_ops (siglen = 1))
        WITH (fillfactor = 10);

    -- These ranges compare their bounds by a user's function, which counts its calls.
    CREATE FUNCTION compare(a int, b int) RETURNS int IMMUTABLE STRICT LANGUAGE plpgsql AS $$
    DECLARE calls int := coalesce(nullif(current_setting('test.calls', true), '')::int, 0) + 1;
    BEGIN
        IF set_config('test.calls', calls::text, false) = current_setting('test.fail_at', true)
        THEN RAISE 'enough'; END IF;
        RETURN btint4cmp(a, b);
    END $$;
    CREATE OPERATOR CLASS own_ops FOR TYPE int USING btree AS
        OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
        FUNCTION 1 compare(int, int);
    CREATE TYPE span AS RANGE (subtype = int, subtype_opclass = own_ops);
    CREATE TABLE spans AS SELECT i, span(i, i + 9) AS gist, span(i, i + 9) AS spgist
    FROM generate_series(1, 5000) i;
    CREATE INDEX ON spans USING gist (gist) WITH (fillfactor = 20);
    CREATE INDEX ON spans USING spgist (spgist);

    CREATE TABLE ticks AS SELECT i / 1200 AS minute, i % 1200 AS code, repeat('x', 30) AS filler
    FROM generate_series(0, 179999) i;
    CREATE INDEX ON ticks (minute, code)
"""
SCHEMA = [TABLES, "VACUUM (FREEZE, ANALYZE)"]

AREA = "box '0,0,800,800'"
CENTRE = "point '500,500'"

# name: (a column that the index can return, the rest of the query)
SEARCHES = {
    "GiST points": ("p", f"WHERE p <@ {AREA}"),
    "GiST boxes": ("b", f"WHERE b && {AREA}"),
    "GiST ranges": ("r", "WHERE r && int4range(9000, 50000)"),
    "SP-GiST points": ("q", f"WHERE q <@ {AREA}"),
    "SP-GiST text": ("t", "WHERE t < 'a'"),
}
NEAREST = {
    "GiST by distance": ("p", f"ORDER BY p <-> {CENTRE}"),
    "SP-GiST by distance": ("q", f"ORDER BY q <-> {CENTRE}"),
}
NODES = {"index": "Index Scan using", "index-only": "Index Only Scan", "bitmap": "Bitmap Index"}
RARE = "SELECT i FROM notes WHERE words @@ 'w7'"
WARM_TABLE = "SELECT pg_prewarm('shapes'), pg_prewarm('notes'), pg_prewarm('spans');"


@pytest.fixture
def trees(created, mode):
    """Under direct I/O, this pool lets a search put off every page of an index."""
    created.settings = {**IO_MODES[mode], "shared_buffers": "512MB"}
    return created


def cold_index(cluster, script, settings=FORCED):
    """With the tables in the pool, every block that is requested is a page of an index."""
    return off_and_on(cluster, WARM_TABLE + script, settings, kinds="i")


def abandon(query, rows):
    return f"DECLARE c CURSOR FOR {query}; FETCH {rows} FROM c; CLOSE c"


@pytest.mark.parametrize(
    ("search", "scan"),
    [(search, scan) for search in SEARCHES for scan in NODES]
    + [(search, scan) for search in NEAREST for scan in ("index", "index-only")],
)
def test_queued_pages_are_read_ahead(trees, search, scan):
    column, rest = (SEARCHES | NEAREST)[search]
    query = f"SELECT {column if scan == 'index-only' else 'i'} FROM shapes {rest}"
    settings = FORCED | (BITMAPS if scan == "bitmap" else {})
    off, on = cold_index(trees, query, settings)
    with trees.connect(INDEX_SCANS_ONLY | settings) as connection:
        assert NODES[scan] in plan_of(connection, query)

    # In SP-GiST, the nearest page is often a child of the last, which no queue has had.
    share = 0.3 if search == "SP-GiST by distance" else 0.7
    assert on.index_reads == off.index_reads > 100
    assert on.stats.used > share * off.index_reads
    assert on.stats.wasted == 0


@pytest.mark.parametrize("scan", ["index", "bitmap"])
def test_search_that_finds_nothing_wakes_it(trees, scan):
    query = "SELECT i FROM notes WHERE words @@ 'absent'"
    off, on = cold_index(trees, query, BITMAPS if scan == "bitmap" else {})
    assert on.stats.used > off.index_reads / 2 > 200
    assert on.stats.wasted == 0


def test_index_in_the_kernels_cache_does_not_wake_it(created):
    created.settings = {}
    with cold_connection(created) as connection:
        connection.execute(f"{WARM_TABLE} SELECT pg_prewarm('notes_words', 'read')")
        outcome = observe(connection, RARE)
    assert outcome.index_reads > 400
    assert outcome.stats.requested == 0


@pytest.mark.parametrize(
    "query", [RARE, "SELECT i FROM shapes WHERE gaps IS NULL"], ids=["lossy", "nulls"]
)
def test_table_blocks_are_foreseen_across_leaves_with_few_matches(trees, query):
    warm = "SELECT pg_prewarm('notes_words'), pg_prewarm('shapes_gaps_idx');"
    off, on = off_and_on(trees, warm + query, FORCED)
    assert on.stats.used > 0.8 * off.table_reads > 200
    assert on.stats.wasted == 0


@pytest.mark.parametrize("search", NEAREST)
@pytest.mark.parametrize("rows", [1, 10, 1000])
def test_nearest_few_read_little_extra(trees, search, rows):
    query = f"SELECT i FROM shapes {NEAREST[search][1]} LIMIT {rows}"
    off, on = off_and_on(trees, query, kinds="ri")
    assert on.stats.wasted <= off.index_reads
    if rows == 1000:
        assert on.stats.used > 0.7 * off.table_reads
        assert on.stats.wasted < on.stats.used / 10


@pytest.mark.parametrize("rows", [1, 30, 200])
def test_abandoned_search_wastes_no_more_than_it_read(trees, rows):
    off, on = cold_index(trees, abandon(RARE, rows), {})
    assert on.stats.wasted <= off.index_reads


def test_pages_are_in_the_pool_before_the_search_comes_to_them(trees, mode):
    if mode == "buffered":
        pytest.skip("the kernel's cache cannot be seen")
    off, on = cold_index(trees, abandon(f"SELECT p FROM shapes WHERE p <@ {AREA}", 500))
    assert on.index_reads - off.index_reads == on.stats.wasted > 20


def test_search_is_still_helped_when_it_has_put_off_more_than_the_pool_allows(trees, mode):
    if mode == "buffered":
        pytest.skip("the kernel's cache sets no such bound")
    trees.settings = {**trees.settings, "shared_buffers": "64MB"}
    off, on = cold_index(trees, RARE)
    assert on.stats.wasted > 0
    assert on.stats.requested > 0.9 * off.index_reads
    assert on.index_reads == off.index_reads


@pytest.mark.parametrize("scan", NODES)
@pytest.mark.parametrize(
    ("column", "condition"),
    [
        ("r", "r && ('[' || n * 5000 || ',' || n * 5000 + 3000 || ')')::int4range"),
        ("t", "t ^@ to_hex(n)"),
    ],
    ids=["gist", "spgist"],
)
def test_rescans(trees, scan, column, condition):
    """Some runs have a null key, and the others are left in the middle of a leaf."""
    query = f"""SELECT s.* FROM unnest(ARRAY[NULL, 1, 2, NULL, 3, 4, 5, 6]) n, LATERAL (
                SELECT {column if scan == "index-only" else "i"} FROM shapes
                WHERE {condition} LIMIT 2500) s"""
    off, on = cold_index(trees, query, FORCED | (BITMAPS if scan == "bitmap" else {}))
    assert on.stats.scans >= 6
    assert on.stats.used > off.index_reads / 2


@pytest.mark.parametrize("method", ["gist", "spgist"])
def test_users_code_runs_as_often_as_on_stock(trees, method):
    calls = "SELECT current_setting('test.calls')::int"
    script = abandon(f"SELECT i FROM spans WHERE {method} && span(1, 4500)", 1500)
    off, on = off_and_on(trees, f"{script}; {calls}", FORCED, "ri")
    assert off.rows[-1][0] > 1500
    assert on.stats.used > off.table_reads


@pytest.mark.parametrize("scan", ["index", "bitmap"])
@pytest.mark.parametrize("method", ["gist", "spgist"])
def test_error_in_the_middle_of_a_page(trees, method, scan):
    query = f"SELECT sum(i) FROM spans WHERE {method} && span(1, 4500)"
    settings = FORCED | (BITMAPS if scan == "bitmap" else {})
    with cold_connection(trees, settings, "ri") as connection, connection.transaction():
        with pytest.raises(psycopg.errors.RaiseException), connection.transaction():
            connection.execute(f"SET LOCAL test.fail_at = 4000; {query}")
        counts = stats(connection)
        assert counts.requested == counts.used + counts.wasted > 0
        assert one(connection, query) == sum(range(4500))


@pytest.mark.parametrize("method", ["gist", "spgist"])
def test_queued_pages_split_under_a_cursor(fresh, method):
    with fresh.connect() as connection:
        connection.execute(
            f"""CREATE TABLE t AS SELECT i, point(i % 200, i / 200) AS p
                FROM generate_series(1, 20000) i ORDER BY hashint4(i);
                CREATE INDEX ON t USING {method} (p)"""
        )
    with cold_connection(fresh, FORCED, "ri") as connection, connection.transaction():
        connection.execute(f"DECLARE c CURSOR FOR SELECT i FROM t WHERE p <@ {AREA}")
        rows = connection.execute("FETCH 2000 c").fetchall()
        with fresh.connect() as writer:
            writer.execute("INSERT INTO t SELECT -i, p + point '0.5,0.5' FROM t")
        rows += connection.execute("FETCH ALL c").fetchall()
        connection.execute("CLOSE c")
        assert stats(connection).used > 100
    assert sorted(rows) == [(i,) for i in range(1, 20001)]


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_btree_scan_whose_reads_are_mostly_leaves(trees, order):
    query = f"SELECT * FROM ticks WHERE minute >= 0 AND code = 777 ORDER BY minute {order}"
    off, on = off_and_on(trees, query, FORCED, "ri")
    assert on.stats.used > 0.8 * (off.table_reads + off.index_reads)
    assert on.stats.wasted <= 4


# An offset in a page of a GiST index.
FLAGS = 8188


def in_tuples(layout, offset, value):
    def change(image, block):
        for tuple_ in image.tuples(block):
            image.put(layout, block, tuple_ + offset, value)

    return change


def line_pointers(image, block):
    for pointer in image.pointers(block):
        image.put("H", block, pointer, 0xFFF8)


def rows_in(target):
    def change(image, block):
        for tuple_ in image.tuples(block):
            image.point(block, tuple_, target)

    return change


DAMAGE = {
    "zeroed": lambda image, block: image.put_page(block),
    "special space": lambda image, block: image.put("H", block, SPECIAL, 8192),
    "called an inner page": lambda image, block: image.put("H", block, FLAGS, 0),
    "line pointers": line_pointers,
    "lengths of tuples": in_tuples("H", INFO, 0x7FF8),
    "lengths of values": in_tuples("I", DATA, 0x3FFFFFFC),
    "rows nowhere": rows_in(NO_BLOCK),
    "rows past the end": rows_in(1 << 20),
}
STOPPED = (
    "DECLARE c NO SCROLL CURSOR FOR SELECT i FROM d WHERE r && int4range(1, 9000); FETCH 300 c"
)


@pytest.fixture(scope="module", params=["gist", "spgist"])
def beyond(server, request):
    """An index, and those of its blocks that STOPPED does not come to."""
    with without_checksums(server) as cluster:
        with cluster.connect() as connection:
            connection.execute(
                f"""CREATE EXTENSION pg_buffercache;
                    CREATE TABLE d AS SELECT i, int4range(i, i + 9) AS r, repeat('x', 200) AS filler
                    FROM generate_series(1, 9000) i ORDER BY hashint4(i);
                    CREATE INDEX d_i ON d USING {request.param} (r)"""
            )
            connection.execute("VACUUM (FREEZE) d")
        index = Relations(cluster, ["d", "d_i"], "d_i", ItemImage)
        with index.revived(index.image(), OFF) as connection, connection.transaction():
            connection.execute(STOPPED)
            read = one(
                connection,
                """SELECT array_agg(relblocknumber) FROM pg_buffercache
                   WHERE relfilenode = pg_relation_filenode('d_i')""",
            )
        yield index, set(range(index.image().blocks)) - set(read)


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_beyond_where_a_search_is_abandoned(beyond, mode, kind):
    index, blocks = beyond
    if index.cluster.settings != IO_MODES[mode]:
        index.cluster.start(IO_MODES[mode])
    image = index.image()
    for block in blocks:
        DAMAGE[kind](image, block)

    outcomes = []
    for settings in (OFF, FORCED):
        with index.revived(image, settings) as connection:
            outcomes.append(observe(connection, STOPPED))
    off, on = outcomes
    assert on.rows == off.rows
    assert on.stats.wasted > 0
