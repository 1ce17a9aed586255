"""Out-of-line values are read ahead for the coming rows, but only those that get opened."""

import pytest
from prefetch_fixtures import *  # noqa: F403
from queries import LOOPS
from tables import FORCED, OFF, cold_connection, off_and_on, plan_of, stats

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, one

# Each value has a block of its own, and the update scatters them.
TABLES = """
    CREATE TABLE docs (id int, folder int, title text, body text, notes text);
    ALTER TABLE docs ALTER body SET STORAGE external, ALTER notes SET STORAGE external;
    INSERT INTO docs SELECT i, i % 10, md5(i::text), rpad(i::text, 7900, 'b'),
                            rpad(i::text, 7900, 'n')
    FROM generate_series(1, 3000) i ORDER BY hashint4(i);
    CREATE INDEX ON docs (id);

    CREATE TABLE parted (LIKE docs INCLUDING STORAGE) PARTITION BY HASH (id);
    CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO parted SELECT id, folder, title, body FROM docs WHERE id <= 1200;

    CREATE TABLE files (id int, bytes text);
    ALTER TABLE files ALTER bytes SET STORAGE external;
    INSERT INTO files SELECT i, repeat('f', 4000000) FROM generate_series(1, 3) i"""
SCHEMA = [TABLES, "VACUUM (FREEZE, ANALYZE)"]

SEQUENTIAL = {"enable_seqscan": "on", "enable_indexscan": "off"}
BITMAP = {"enable_bitmapscan": "on", "enable_indexscan": "off"}

# name: (what the plan must contain, query, settings)
READS = {
    "client": ("Index Scan", "SELECT body FROM docs WHERE id <= 300", {}),
    "target list": ("Index Scan", "SELECT md5(body) FROM docs WHERE id <= 300", {}),
    "twice": ("Index Scan", "SELECT md5(body), md5(body || 'x') FROM docs WHERE id <= 300", {}),
    "two columns": ("Index Scan", "SELECT md5(notes), md5(body) FROM docs WHERE id <= 300", {}),
    "slice": ("Index Scan", "SELECT substr(body, 1, 9) FROM docs WHERE id <= 300", {}),
    "limit": ("Limit", "SELECT md5(body) FROM docs ORDER BY id DESC LIMIT 300", {}),
    "aggregate": ("Bitmap", "SELECT max(md5(body)) FROM docs WHERE id <= 300", BITMAP),
    "filter": ("Seq Scan", "SELECT id FROM docs WHERE folder = 3 AND md5(body) = ''", SEQUENTIAL),
    "arithmetic": ("Seq Scan", "SELECT md5(body) FROM docs WHERE id % 10 = 3", SEQUENTIAL),
    "like": ("Seq Scan", "SELECT md5(body) FROM docs WHERE title LIKE 'a%'", SEQUENTIAL),
    "sort": ("Sort", "SELECT body FROM docs WHERE folder = 3 ORDER BY title", SEQUENTIAL),
    "top": ("Limit", "SELECT body FROM docs ORDER BY title LIMIT 300", SEQUENTIAL),
    "partitions": ("Append", "SELECT body FROM parted ORDER BY title LIMIT 300", SEQUENTIAL),
}

CHUNK_BLOCKS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid) - pg_stat_get_xact_blocks_hit(oid))::int
    FROM pg_class WHERE relkind = 't' AND oid >= 16384"""


@pytest.fixture
def docs(created, mode):
    created.settings = IO_MODES[mode]
    return created


@pytest.mark.parametrize("name", READS)
def test_opened_values_are_read_ahead_and_no_others(docs, name):
    """The last row is the server's own count of the TOAST blocks read, equal off and on."""
    marker, query, settings = READS[name]
    off, on = off_and_on(docs, f"{query}; {CHUNK_BLOCKS}", settings, kinds="rti")
    [blocks] = off.rows[-1]
    assert blocks > 150
    assert on.stats.used > 0.8 * blocks
    assert on.stats.wasted <= 2
    with docs.connect(INDEX_SCANS_ONLY | settings) as connection:
        assert marker in plan_of(connection, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT title FROM docs WHERE id <= 300",
        "SELECT octet_length(body), notes IS NULL FROM docs WHERE id <= 300",
        "SELECT count(body) FROM (SELECT body FROM docs ORDER BY title OFFSET 0) s",
    ],
)
def test_values_that_stay_closed_are_not_read(docs, query):
    _, on = off_and_on(docs, f"{query}; {CHUNK_BLOCKS}", FORCED, kinds="rti")
    assert on.rows[-1] == (0,)
    assert on.stats.used <= on.table_reads + on.index_reads


def test_filter_that_cannot_be_foreseen_wastes_little(docs):
    query = "SELECT md5(body) FROM docs WHERE hashint4(id + 1) % 20 = 0"
    off, on = off_and_on(docs, query, SEQUENTIAL, kinds="rti")
    assert 0 < on.stats.wasted < len(off.rows) / 2


def test_all_chunks_of_one_value_are_requested(docs, mode):
    # On a fast disk, the kernel's read-ahead is left to serve blocks that lie in order.
    settings = SEQUENTIAL | (FORCED if mode == "buffered" else {})
    query = "SELECT md5(bytes) FROM files WHERE id = 2"
    off, on = off_and_on(docs, f"{query}; {CHUNK_BLOCKS}", settings, kinds="rti")
    assert on.stats.used > 0.95 * off.rows[-1][0] > 400
    assert on.stats.wasted == 0


def test_copy_reads_its_columns_ahead(docs):
    """Every other block has the column that is left out."""
    outcomes = []
    for settings in (OFF, FORCED):
        with cold_connection(docs, settings, "rti") as connection, connection.transaction():
            with connection.cursor().copy("COPY docs (id, body) TO STDOUT") as copy:
                rows = list(copy.rows())
            outcomes.append((rows, one(connection, CHUNK_BLOCKS), stats(connection)))
    (rows, blocks, _), (same_rows, same_blocks, counts) = outcomes
    assert (same_rows, same_blocks) == (rows, blocks)
    assert counts.used > 0.95 * blocks > 2500
    assert counts.wasted == 0


def test_sort_that_merges_from_disk_by_large_keys(docs):
    """Comparing keys fetches values at a time when the sort has freed its last row."""
    query = """SELECT count(title) FROM (
                   SELECT repeat('b', 10 + id % 100) AS title FROM docs
                   ORDER BY body, notes OFFSET 0) s"""
    _, on = off_and_on(docs, query, SEQUENTIAL | FORCED | {"work_mem": "64kB"}, kinds="rti")
    assert on.rows == [(3000,)]


def test_spilled_sort_is_read_ahead(docs):
    query = f"SELECT md5(body) FROM (SELECT * FROM docs ORDER BY title OFFSET 0) s; {CHUNK_BLOCKS}"
    off, on = off_and_on(docs, query, SEQUENTIAL | {"work_mem": "64kB"}, kinds="rti")
    assert on.stats.used > 0.8 * off.rows[-1][0]


def test_sort_below_two_joins_keeps_its_rows(docs):
    query = """SELECT s.id, s.title, md5(s.body), a.folder, b.folder
               FROM (SELECT id, title, body FROM docs ORDER BY title OFFSET 0) s
               JOIN docs a ON a.id = s.id JOIN docs b ON b.id = 3001 - a.id"""
    settings = {**LOOPS, **FORCED, "enable_memoize": "off", "furrow.prefetch_depth": 2}
    _, on = off_and_on(docs, query, settings, kinds="rti")
    assert len(on.rows) == 3000
    assert on.stats.requested > 0


def test_text_search_is_not_run_early(docs):
    query = "SELECT md5(body) FROM docs WHERE id <= 300 AND (title @@ 'the' OR folder < 9)"
    notices = {"off": [], "on": []}
    for settings, seen in zip((OFF, FORCED), notices.values(), strict=True):
        settings = {**settings, "default_text_search_config": "english"}
        with cold_connection(docs, settings, "rti") as connection:
            connection.add_notice_handler(seen.append)
            connection.execute(query)
    assert len(notices["on"]) == len(notices["off"]) >= 300
