"""Generated queries give the same rows and errors with prefetch forced on as with it off.

FURROW_SEED chooses other queries.
"""

import random
from itertools import groupby

import gin_queries
import psycopg
import pytest
import queries
import value_queries
from differential import load, writing
from effort import SEED, scaled
from logs import CheckedCluster, check_log
from queries import Order
from tables import FORCED, OFF, all_rows, cold_connection, observe, stats

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, configure, one

QUERIES = scaled(100, 1000)

# A pool of half a table, so that there is always something to ask for.
SMALL_POOL = {"shared_buffers": "8MB", "max_connections": 8}
PREWARM_INDEXES = "SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = 'mixed'::regclass"
NO_SORTS = {"enable_sort": "off", "enable_incremental_sort": "off"}
SESSION = {
    **INDEX_SCANS_ONLY,
    **NO_SORTS,
    "synchronize_seqscans": "off",
    "default_transaction_isolation": "repeatable read",
}

# For each kind of work: its scripts, its writer, and the relations that only its sources read
# ahead in, as a regular expression.
WORK = {
    "bitmap heap": (queries.bitmap_script, queries.write, "mixed"),
    "bitmap index": (queries.bitmap_script, queries.write, "mixed_.*"),
    "computed keys": (queries.computed_join_script, queries.write, "mixed_(word|a_b_c|g_k)_idx"),
    "gin": (gin_queries.script, gin_queries.write, "|".join(gin_queries.INDEXES)),
    "large values": (value_queries.script, value_queries.write, "pg_toast_.*"),
}


@pytest.fixture(scope="module")
def everything(server):
    with CheckedCluster(server) as cluster:
        schema = [*queries.SCHEMA, *gin_queries.SCHEMA, *value_queries.SCHEMA]
        load(cluster.create(), ["CREATE EXTENSION pageinspect", *schema])
        yield cluster


@pytest.fixture
def tables(everything):
    yield everything
    check_log(everything)


def rows_of(connection, statement):
    if not statement.startswith("COPY"):
        return all_rows(connection.execute(statement))
    with connection.cursor().copy(statement) as copy:
        return [bytes(line) for line in copy]


def run(connection, script, settings):
    """Returns each statement's rows, and the message of the error that ended the script."""
    results = []
    try:
        with connection.transaction(force_rollback=True):
            configure(connection, {**script.settings, **settings})
            for statement in script.statements:
                results.append(rows_of(connection, statement))
    except psycopg.DataError as error:
        assert script.may_fail, script
        return results, error.diag.message_primary
    return results, None


def in_order(rows, order):
    """Leaves what two runs must agree on."""
    if order is not Order.KEYS:
        return rows if order is Order.EXACT else sorted(rows)

    # A LIMIT or a FETCH may have cut the first and the last group, at other rows each time.
    groups = [(key, sorted(equal)) for key, equal in groupby(rows, lambda row: row[0])]
    return [(key, len(equal)) for key, equal in groups], groups[1:-1]


def assert_same(connection, rng, script, quiet):
    """Both runs share a snapshot. Where nobody writes, every scan keeps its exact order."""
    depth = {"furrow.prefetch_depth": rng.choice([1, 7, 128, 128, 1024])}
    order = Order.EXACT if quiet else script.order
    outcomes = []
    with connection.transaction():
        for settings in ({**FORCED, **depth}, OFF):
            results, error = run(connection, script, settings)
            outcomes.append(([in_order(rows, order) for rows in results], error))

    # pytest would take minutes to explain how two long lists differ.
    same = outcomes[0] == outcomes[1]
    assert same, f"{script} with {depth}"


def posting_lists(connection, index):
    """Counts those in the middle of a B-tree."""
    query = """SELECT count(tids) FROM generate_series(4, 20) block, bt_page_items(%s, block)"""
    return one(connection, query, index)


def test_index_scans_under_writes_and_vacuum(tables, mode):
    tables.start({**IO_MODES[mode], **SMALL_POOL})
    rng = random.Random(SEED)
    with tables.connect(SESSION) as connection:
        # The writer wears posting lists away, since only a full leaf makes new ones.
        connection.execute("REINDEX INDEX mixed_r_idx; REINDEX INDEX mixed_word_idx")
        assert posting_lists(connection, "mixed_r_idx") > 100
        assert posting_lists(connection, "mixed_word_idx") > 20

        with writing(tables, queries.write):
            for _ in range(QUERIES):
                assert_same(connection, rng, queries.index_script(rng), quiet=False)
        assert stats(connection).used > 20 * QUERIES

        # With the writer gone, even the scans that promise less keep their exact order.
        for _ in range(QUERIES // 2):
            if (script := queries.index_script(rng)).order is not Order.EXACT:
                assert_same(connection, rng, script, quiet=True)


@pytest.mark.parametrize("work", WORK)
def test_with_only_the_sources_own_relations_cold(tables, mode, work):
    make_script, _, cold = WORK[work]
    rng = random.Random(f"{SEED} {mode} {work}")
    prewarm = """SELECT count(pg_prewarm(oid)) FROM pg_class
                 WHERE oid >= 16384 AND relkind IN ('r', 'i', 't') AND relname !~ %s"""
    used = 0
    for _ in range(scaled(2, 30)):
        tables.start({**IO_MODES[mode], "shared_buffers": "512MB"})
        with tables.connect(SESSION) as connection:
            one(connection, prewarm, f"^({cold})$")
            for _ in range(6):
                assert_same(connection, rng, make_script(rng), quiet=True)
            counts = stats(connection)
        assert counts.requested == counts.used + counts.wasted
        used += counts.used
    assert used > 20


@pytest.mark.parametrize("work", [work for work in WORK if work != "bitmap index"])
def test_under_writes_and_vacuum(tables, mode, work):
    make_script, write, _ = WORK[work]
    tables.start({**IO_MODES[mode], **SMALL_POOL})
    rng = random.Random(f"{SEED} {mode}")
    with tables.connect(SESSION) as connection, writing(tables, write):
        for _ in range(scaled(12, 500)):
            assert_same(connection, rng, make_script(rng), quiet=False)
        assert stats(connection).used > 50


def test_btree_scout_foresees_exactly_the_blocks_that_are_read(fresh):
    """A wrong forecast changes no row, so it shows only in the counts."""
    load(fresh, queries.SCHEMA)
    rng = random.Random(SEED)
    long_scans = 0
    for _ in range(QUERIES // 2):
        query, _ = queries.btree_query(rng)
        with cold_connection(fresh, {**FORCED, **NO_SORTS}) as connection:
            connection.execute(f"EXPLAIN {query}")
            connection.execute(PREWARM_INDEXES)
            outcome = observe(connection, query)
        assert outcome.stats.wasted == 0, query
        unforeseen = 2
        assert outcome.table_reads - outcome.stats.used <= unforeseen, query
        long_scans += outcome.stats.used > 50
    assert long_scans > QUERIES // 8
