"""Generated queries give the same rows with prefetch forced on as with it off.

FURROW_SEED chooses other queries.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import queries
from effort import SEED, scaled
from tables import FORCED, OFF, all_rows, cold_connection, observe, stats

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, configure

QUERIES = scaled(100, 1000)

# A pool of half the table, so that there is always something to ask for.
SMALL_POOL = {"shared_buffers": "8MB", "max_connections": 8}
PREWARM_INDEXES = "SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = 'mixed'::regclass"
NO_SORTS = {"enable_sort": "off", "enable_incremental_sort": "off"}


@pytest.fixture
def mixed(fresh):
    with fresh.connect() as connection:
        for statement in queries.SCHEMA:
            connection.execute(statement)
    return fresh


def keep_writing(cluster, stop):
    rng = random.Random(SEED)
    writes = 0
    with cluster.connect({**INDEX_SCANS_ONLY, **FORCED}) as connection:
        while not stop.is_set():
            connection.execute(queries.write(rng))
            writes += 1
    return writes


def compare(connection, script):
    """Both runs share a snapshot."""
    results = []
    with connection.transaction():
        for settings in ({"furrow.prefetch": "on", **FORCED}, OFF):
            configure(connection, settings)
            results.append(all_rows(connection.execute(script)))
    return results


def test_same_rows_under_writes_and_vacuum(mixed, mode):
    mixed.start({**IO_MODES[mode], **SMALL_POOL})
    rng = random.Random(SEED)
    stop = Event()
    settings = {**INDEX_SCANS_ONLY, **NO_SORTS, "default_transaction_isolation": "repeatable read"}

    with mixed.connect(settings) as connection, ThreadPoolExecutor(1) as pool:
        # When a writer merges equal keys, a backward scan returns them in another order.
        for index in ("mixed_word_idx", "mixed_a_b_c_idx", "mixed_d_e_f_idx"):
            connection.execute(f"ALTER INDEX {index} SET (deduplicate_items = off)")
            connection.execute(f"REINDEX INDEX {index}")
        writer = pool.submit(keep_writing, mixed, stop)
        try:
            for _ in range(QUERIES):
                script, ordered = queries.script(rng)
                configure(connection, {"furrow.prefetch_depth": rng.choice([1, 7, 128, 1024])})
                on, off = compare(connection, script)
                assert on == off if ordered else sorted(on) == sorted(off), script
        finally:
            stop.set()
        assert writer.result() > 5
        assert stats(connection).used > 20 * QUERIES

        # With the writer gone, even the scans that promise no order keep theirs.
        for _ in range(QUERIES // 10):
            script = queries.other_query(rng)
            on, off = compare(connection, script)
            assert on == off, script


def test_btree_scout_foresees_exactly_the_blocks_that_are_read(mixed):
    """A wrong forecast changes no row, so it shows only in the counts."""
    rng = random.Random(SEED)
    long_scans = 0
    for _ in range(QUERIES // 2):
        query = queries.btree_query(rng)
        with cold_connection(mixed, {**FORCED, **NO_SORTS}) as connection:
            connection.execute(f"EXPLAIN {query}")
            connection.execute(PREWARM_INDEXES)
            outcome = observe(connection, query)
        assert outcome.stats.wasted == 0, query
        unforeseen = 2
        assert outcome.table_reads - outcome.stats.used <= unforeseen, query
        long_scans += outcome.stats.used > 50
    assert long_scans > QUERIES // 8
