"""A full leaf drops old versions of its rows before it splits, and no version that is needed."""

import pytest
from effort import wait_until
from index_twins import METHODS, pages_fetched
from index_work import BY_INDEX, catch_up, need_unique
from logs import CheckedCluster

from devtools.cluster import one

ROWS = 3000

# An index on "n" keeps every update from being HOT.
TABLE = """
    CREATE TABLE t AS SELECT i AS id, md5(i::text) AS word, i % 3 AS tenant, 0 AS n
    FROM generate_series(1, {}) i;
    CREATE INDEX ON t (n)"""
UPDATE = "UPDATE t SET n = n + 1"
LOOK_UP = "SELECT sum((SELECT n + 1 FROM t WHERE id = i)) FROM generate_series(1, {}) i"


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        yield cluster.create()


@pytest.fixture
def db(shared):
    with shared.connect() as connection:
        connection.execute(f"DROP TABLE IF EXISTS t; {TABLE.format(ROWS)}")
        yield connection


def size(db, index):
    return one(db, "SELECT pg_relation_size(%s) / 8192", index)


def entries(db):
    return one(db, "SELECT entries FROM furrow.index_stats('ours')")


def test_updates_that_leave_the_key_alone(db):
    keys = ["(id)", "(word)", "(tenant, id)", "(id) INCLUDE (n)"]
    for number, key in enumerate(keys):
        for method in METHODS:
            db.execute(f"CREATE INDEX {method}_{number} ON t USING {method} {key}")
    db.execute("CREATE INDEX ours ON t USING furrow (word) WITH (store_keys = off)")
    for _ in range(25):
        db.execute(UPDATE)
    for number, key in enumerate(keys):
        assert size(db, f"furrow_{number}") <= 2 * size(db, f"btree_{number}"), key
        one(db, "SELECT furrow.check_index(%s)", f"furrow_{number}")
    assert entries(db) <= 4 * ROWS


def test_one_row_updated_often(db):
    db.execute("CREATE INDEX ours ON t USING furrow (id); CREATE INDEX ON t (word)")
    before = size(db, "ours")
    for _ in range(1500):
        db.execute(f"{UPDATE} WHERE word = md5('7')")
    assert size(db, "ours") <= before + 1


def test_unique_keys_deleted_and_inserted_again(db, server):
    need_unique(server)
    db.execute("CREATE UNIQUE INDEX ours ON t USING furrow (id)")
    for _ in range(20):
        db.execute("WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO t TABLE gone")
    assert entries(db) <= 4 * ROWS
    one(db, "SELECT furrow.check_index('ours')")


def test_old_snapshot_keeps_its_versions_and_costs_few_visits(db, shared):
    db.execute("DROP TABLE IF EXISTS twin; CREATE TABLE twin AS TABLE t")
    db.execute("CREATE INDEX ours ON t USING furrow (id); CREATE INDEX ON twin (n)")
    leaves = size(db, "ours")

    def pages_of_updates(table):
        with db.transaction():
            before = pages_fetched(db, table)
            for _ in range(5):
                db.execute(f"UPDATE {table} SET n = n + 1")
            return pages_fetched(db, table) - before

    with shared.connect(BY_INDEX) as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        searched = pages_of_updates("t") - pages_of_updates("twin")
        assert 0 < searched <= 20 * (size(db, "ours") - leaves)
        db.execute(UPDATE)
        assert entries(db) == 7 * ROWS
        assert one(old, LOOK_UP.format(ROWS)) == ROWS


def test_removal_conflicts_with_a_standby_query_that_needs_the_versions(fresh):
    with fresh.connect() as primary, CheckedCluster(fresh.server) as follower:
        # The table's page stays too empty to be pruned, so the conflict can only be the index's.
        primary.execute(
            """CREATE TABLE t AS SELECT i AS id, 0 AS n FROM generate_series(1, 10) i;
               CREATE INDEX ours ON t USING furrow (id, repeat(md5(id::text), 12)) INCLUDE (n)"""
        )
        patient = {"max_standby_streaming_delay": -1, "deadlock_timeout": "10ms"}
        follower.follow(fresh, {**patient, "log_recovery_conflict_waits": "on"})
        with follower.connect(BY_INDEX) as standby:
            with standby.transaction():
                standby.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
                for _ in range(8):
                    primary.execute(UPDATE)
                assert entries(primary) < 50
                wait_until(lambda: "Btree/REUSE_PAGE" in follower.log.read_text())
                assert one(standby, LOOK_UP.format(10)) == 10
            catch_up(primary)
            assert one(standby, LOOK_UP.format(10)) == 90


def test_standby_with_feedback_and_then_promoted_keeps_its_versions(fresh):
    fresh.start({"wal_consistency_checking": "generic"})
    with fresh.connect() as primary, CheckedCluster(fresh.server) as follower:
        primary.execute(f"{TABLE.format(500)}; CREATE INDEX ours ON t USING furrow (id)")
        follower.follow(fresh, {"hot_standby_feedback": "on", "wal_receiver_status_interval": 1})
        for _ in range(5):
            primary.execute(UPDATE)
        catch_up(primary)

        with follower.connect(BY_INDEX) as old, follower.connect() as new:
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            assert one(old, LOOK_UP.format(500)) == 6 * 500
            wait_until(lambda: one(primary, "SELECT count(backend_xmin) FROM pg_stat_replication"))
            for _ in range(5):
                primary.execute(UPDATE)
            catch_up(primary)
            assert one(old, LOOK_UP.format(500)) == 6 * 500

            assert one(new, "SELECT pg_promote()")
            for _ in range(5):
                new.execute(UPDATE)
            assert one(old, LOOK_UP.format(500)) == 6 * 500
            held = entries(new)

            old.execute("COMMIT")
            for _ in range(20):
                new.execute(UPDATE)
            assert entries(new) < held + 10 * 500
            one(new, "SELECT furrow.check_index('ours')")
        assert "inconsistent page" not in follower.log.read_text()


def test_promoted_standby_whose_marks_are_all_still_needed(fresh):
    with fresh.connect(BY_INDEX) as primary, CheckedCluster(fresh.server) as follower:
        primary.execute(f"{TABLE.format(10)}; CREATE INDEX ours ON t USING furrow (id)")
        with follower.follow(fresh).connect(BY_INDEX) as old, follower.connect() as new:
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            primary.execute("DELETE FROM t WHERE id = 1")
            primary.execute("SELECT n FROM t WHERE id = 1")
            catch_up(primary)
            assert one(new, "SELECT pg_promote()")
            assert one(new, "SELECT dead_entries FROM furrow.index_stats('ours')") == 1
            new.execute("INSERT INTO t (id) SELECT generate_series(11, 2000)")
            assert one(old, LOOK_UP.format(10)) == 10
