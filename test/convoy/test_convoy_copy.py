"""COPY table TO, which has no plan, as a member of a convoy."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from effort import wait_until
from logs import CheckedCluster, check_log

from devtools.cluster import configure, one

ROWS = 36_000  # 18 to a page, and 16 MB of text, which no socket's buffer holds
POOL = {"shared_buffers": "16MB", "max_connections": 20}
STOCK = {"furrow.convoy": "off", "furrow.prefetch": "off"}
LISTED = "SELECT count(*) FROM furrow.convoys WHERE pid = %s AND relation = 'big'::regclass"


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create(POOL).connect() as db:
            db.execute(
                f"""CREATE TABLE big AS SELECT id, repeat('x', 410) AS filler
                        FROM generate_series(1, {ROWS}) id;
                    CREATE TABLE guarded AS TABLE big;
                    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY few ON guarded USING (id <= 3);
                    CREATE VIEW seen AS TABLE big;
                    CREATE TABLE parts (LIKE big) PARTITION BY HASH (id);
                    CREATE SEQUENCE numbers;
                    CREATE INDEX by_id ON guarded (id);
                    CREATE MATERIALIZED VIEW unfilled AS TABLE big WITH NO DATA;
                    CREATE ROLE stranger;
                    GRANT SELECT ON guarded TO stranger"""
            )
            db.execute("VACUUM (FREEZE, ANALYZE)")
        yield cluster


@pytest.fixture
def cold(shared, io_settings):
    shared.start({**POOL, **io_settings})
    with shared.connect() as db:
        shared.drop_from_kernel_cache(db, ["big"])
    yield shared
    check_log(shared)


@pytest.fixture
def db(cold):
    with cold.connect() as connection:
        yield connection


def copied_ids(db, statement="COPY big (id) TO STDOUT"):
    with db.cursor().copy(statement) as copy:
        return [int(row[0]) for row in copy.rows()]


@contextlib.contextmanager
def another_scan(cluster):
    """A scan that creeps on from the middle of the table, and so is never taken for idle."""
    creeping = f"id < {ROWS // 2} OR id % 18 > 0 OR pg_sleep(0.002) IS NULL"
    done = "SELECT coalesce(max(blocks_done), 0) FROM furrow.convoys"
    with (
        cluster.connect({"max_parallel_workers_per_gather": 0}) as other,
        cluster.connect() as db,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(other.execute, f"SELECT count(*) FROM big WHERE {creeping}")
        try:
            wait_until(lambda: one(db, done) >= ROWS // 2 // 18)
            yield
        finally:
            other.cancel()


def assert_nothing_is_left(db):
    """Only a table with the heap's own methods is scanned in a convoy."""
    ours = "SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'pg_furrow copy'"
    assert one(db, ours) == 0
    assert one(db, LISTED, db.info.backend_pid) == 0
    with db.transaction():
        db.execute("DECLARE c CURSOR FOR TABLE big; MOVE 1 c")
        assert one(db, LISTED, db.info.backend_pid) == 1
    assert sorted(copied_ids(db)) == [*range(1, ROWS + 1)]


def test_copy_joins_another_scan_and_wraps_round(cold, db, mode):
    with another_scan(cold):
        ids = copied_ids(db)
    assert ids[0] > 1
    assert ids == [*range(ids[0], ROWS + 1), *range(1, ids[0])]
    assert one(db, "SELECT convoy_joins FROM furrow.stats") == 1
    assert_nothing_is_left(db)


def test_unsynchronized_copy_starts_at_the_first_row(cold, db):
    configure(db, {"synchronize_seqscans": "off"})
    with another_scan(cold):
        assert copied_ids(db) == [*range(1, ROWS + 1)]
    assert one(db, "SELECT convoy_joins FROM furrow.stats") == 0


def test_copy_is_listed_until_it_is_cancelled(cold, db, mode):
    def copy_until_cancelled(watcher):
        with db.cursor().copy("COPY big TO STDOUT") as copy:
            wait_until(lambda: one(watcher, LISTED, pid) == 1)
            one(watcher, "SELECT pg_cancel_backend(%s)", pid)
            list(copy)

    pid = db.info.backend_pid
    with another_scan(cold), cold.connect() as watcher, pytest.raises(psycopg.errors.QueryCanceled):
        copy_until_cancelled(watcher)
    assert_nothing_is_left(db)


@pytest.mark.parametrize(
    "statement",
    [
        "COPY big (missing) TO '/dev/null'",
        "COPY big TO '/dev/null' (FORMAT unknown)",
        "COPY big TO '/dev/full'",
    ],
    ids=["before the scan, column", "before the scan, option", "during the scan"],
)
def test_failed_copy_leaves_nothing_behind(db, statement):
    with pytest.raises(psycopg.Error, match=r"missing|unknown|No space"):
        db.execute(statement)
    assert_nothing_is_left(db)

    # In a subtransaction, the transaction goes on with the same locks and relcache entry.
    with db.transaction():
        db.execute(f"DO $$ BEGIN {statement}; EXCEPTION WHEN OTHERS THEN END $$")
        assert_nothing_is_left(db)


def test_errors_are_those_of_stock(cold):
    def failure(settings, statement):
        with cold.connect(settings) as db, pytest.raises(psycopg.Error) as raised:
            copied_ids(db, statement)
        error = raised.value.diag
        return error.sqlstate, error.message_primary, error.message_detail, error.message_hint

    stranger = {"role": "stranger"}
    for settings, statement, sqlstate in [
        (stranger, "COPY big TO STDOUT", "42501"),
        (stranger, "COPY missing TO '/dev/null'", "42501"),
        (stranger, "COPY missing TO PROGRAM 'true'", "42501"),
        ({**stranger, "row_security": "off"}, "COPY guarded TO STDOUT", "42501"),
        ({}, "COPY missing TO STDOUT", "42P01"),
        ({}, "COPY seen TO STDOUT", "42809"),
        *([({}, "COPY parts TO STDOUT", "42809")] if cold.server.major < 19 else []),
        ({}, "COPY numbers TO STDOUT", "42809"),
        ({}, "COPY by_id TO STDOUT", "42809"),
        ({}, "COPY unfilled TO STDOUT", "0A000" if cold.server.major >= 18 else "42809"),
    ]:
        ours = failure(settings, statement)
        assert ours == failure({**STOCK, **settings}, statement)
        assert ours[0] == sqlstate, statement


def test_row_security_filters_the_copy(db):
    configure(db, {"role": "stranger"})
    assert sorted(copied_ids(db, "COPY guarded TO STDOUT")) == [1, 2, 3]
