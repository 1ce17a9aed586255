"""Random work on furrow indexes from several connections, and on a standby."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import index_work as work
import psycopg
import pytest
from effort import SEED, scaled, wait_until
from logs import CheckedCluster

from devtools.cluster import configure, one

QUERIES = scaled(100, 1000)


@contextlib.contextmanager
def writers(cluster, count=3):
    """Yields a list that grows by one for each write."""
    stop = Event()
    done = []

    def keep_writing(number):
        rng = random.Random(f"{SEED} {number}")
        with cluster.connect(work.BY_INDEX) as connection:
            configure(connection, {"deadlock_timeout": "20ms", "jit": "off"})
            while not stop.is_set():
                with contextlib.suppress(psycopg.errors.DeadlockDetected):
                    done.append(connection.execute(work.write(rng)).rowcount)

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(keep_writing, number) for number in range(count)]
        try:
            yield done
        finally:
            stop.set()
    for future in futures:
        future.result()


@pytest.mark.parametrize("kind", ["", "UNLOGGED"])
def test_indexes_agree_with_the_table_under_writes(fresh, kind):
    rng = random.Random(SEED)
    with fresh.connect() as connection:
        # Without a build to start from, every page comes from a split.
        work.create(connection, 0 if kind else 8000, kind)
        with writers(fresh) as done:
            wait_until(lambda: len(done) > 60)
            engaged = sum(work.compare_with_table(connection, rng) for _ in range(QUERIES))
            work.check_all(connection)
        work.check_all(connection)
        assert engaged > QUERIES // 2
        assert one(connection, "SELECT depth FROM furrow.index_stats('by_status')") >= 3


def test_standby_replays_the_same_pages_and_answers_queries(fresh):
    fresh.start({"wal_consistency_checking": "generic"})
    rng = random.Random(SEED)
    with fresh.connect() as primary, CheckedCluster(fresh.server) as follower:
        follower.follow(fresh, {"hot_standby_feedback": "on", "max_standby_streaming_delay": -1})
        work.create(primary, 3000)
        with follower.connect() as standby:
            work.catch_up(primary)
            with writers(fresh, 1) as done:
                engaged = sum(work.compare_with_table(standby, rng) for _ in range(QUERIES // 2))
                wait_until(lambda: len(done) > 40)
            work.catch_up(primary)
            work.check_all(standby)
        assert engaged > QUERIES // 4
        assert "inconsistent page" not in follower.log.read_text()


@pytest.mark.parametrize("options", ["", "WITH (store_keys = off)"])
def test_one_of_many_racing_inserts_wins(fresh, options):
    with fresh.connect() as connection:
        connection.execute("CREATE TABLE u (key text, owner int)")
        if fresh.server.major >= 18:
            connection.execute(f"CREATE UNIQUE INDEX u_key ON u USING furrow (key) {options}")
        else:
            connection.execute(
                f"ALTER TABLE u ADD CONSTRAINT u_key EXCLUDE USING furrow (key WITH =) {options}"
            )

    together = Barrier(4, timeout=60)
    refusals = (psycopg.IntegrityError, psycopg.errors.DeadlockDetected)

    def race(number):
        won = 0
        with fresh.connect({"deadlock_timeout": "20ms"}) as connection:
            for key in range(500):
                together.wait()
                upsert = "ON CONFLICT DO NOTHING" if number % 2 else ""
                with contextlib.suppress(*refusals):
                    insert = (
                        f"INSERT INTO u VALUES (repeat('{key} ', {1 + key % 3 * 100}), {number})"
                    )
                    won += connection.execute(f"{insert} {upsert}").rowcount
        return won

    with ThreadPoolExecutor(4) as pool, fresh.connect() as connection:
        assert sum(pool.map(race, range(4))) == 500
        assert one(connection, "SELECT count(DISTINCT key) FROM u") == 500
        one(connection, "SELECT furrow.check_index('u_key')")


@pytest.mark.parametrize("where", ["primary", "standby"])
@pytest.mark.parametrize("way", ["", "DESC"])
def test_paused_scan_survives_splits_merges_and_reuse(fresh, where, way):
    with fresh.connect() as primary, CheckedCluster(fresh.server) as follower:
        primary.execute(
            """CREATE TABLE q AS SELECT 1 AS k, i * 10 AS n, '' AS x
               FROM generate_series(1, 9000) i;
               CREATE INDEX q_k ON q USING furrow (k, n)"""
        )
        # Replay would wait for the table page that the cursor will have pinned. So nothing is
        # deleted there, and it is all-visible already, which from 19 on takes a cleanup lock too.
        primary.execute("VACUUM q")
        primary.execute("DELETE FROM q WHERE n BETWEEN 7000 AND 83000 AND n % 4000 > 300")
        source = follower.follow(fresh) if where == "standby" else fresh
        with source.connect(work.BY_INDEX) as reader, reader.transaction():
            query = f"SELECT n, x FROM q WHERE k = 1 ORDER BY n {way}"
            expected = reader.execute(query).fetchall()
            reader.execute(f"DECLARE c SCROLL CURSOR FOR {query}")
            rows = reader.execute("FETCH 300 FROM c").fetchall()

            primary.execute("VACUUM (TRUNCATE off) q")
            free = "SELECT free_pages FROM furrow.index_stats('q_k')"
            assert one(primary, free) > 10
            primary.execute("INSERT INTO q SELECT 1, i * 5 + 1 FROM generate_series(1, 18000) i")
            assert one(primary, free) <= 1
            if where == "standby":
                work.catch_up(primary)

            assert rows + reader.execute("FETCH ALL FROM c").fetchall() == expected
            assert reader.execute("FETCH BACKWARD ALL FROM c").fetchall() == expected[::-1]


def test_removing_dead_entries_cancels_a_standby_query_that_needs_them(fresh):
    with fresh.connect(work.BY_INDEX) as primary, CheckedCluster(fresh.server) as follower:
        # The table's pages are too empty to be pruned, so the conflict can only be the index's.
        primary.execute(
            """CREATE TABLE q (k int, x int); CREATE INDEX q_k ON q USING furrow (k);
               INSERT INTO q SELECT 1, i FROM generate_series(1, 100) i"""
        )
        follower.follow(fresh, {"max_standby_streaming_delay": 0})
        with contextlib.closing(follower.connect()) as standby:
            standby.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            primary.execute("DELETE FROM q")
            primary.execute("SELECT x FROM q WHERE k = 1")
            assert one(primary, "SELECT dead_entries FROM furrow.index_stats('q_k')") == 100

            primary.execute("INSERT INTO q SELECT 2, i FROM generate_series(1, 300) i")
            stats = "SELECT leaf_pages, entries FROM furrow.index_stats('q_k')"
            assert primary.execute(stats).fetchall() == [(1, 300)]
            wait_until(lambda: "conflict with recovery" in follower.log.read_text())


@pytest.mark.parametrize("columns", ["(id)", "(status, id)"])
def test_size_levels_off_under_churn(fresh, columns):
    with fresh.connect() as connection:
        connection.execute(
            f"CREATE TABLE q (id int, status int); CREATE INDEX i ON q USING furrow {columns}"
        )
        pages = []
        for start in range(0, 400000, 10000):
            connection.execute(
                f"INSERT INTO q SELECT {start} + i, i % 3 FROM generate_series(1, 10000) i"
            )
            connection.execute(f"DELETE FROM q WHERE id <= {start - 10000}")
            connection.execute("VACUUM q")
            pages.append(one(connection, "SELECT pages FROM furrow.index_stats('i')"))
        assert pages[-1] <= 1.15 * pages[15]
        one(connection, "SELECT furrow.check_index('i')")


def test_racing_upserts_of_keys_in_toast(fresh):
    work.need_unique(fresh.server)
    together = Barrier(4, timeout=20)

    def race(_):
        with fresh.connect() as connection:
            for number in range(60):
                together.wait()
                insert = (
                    f"INSERT INTO u VALUES (repeat('{number} ', 200000)) ON CONFLICT DO NOTHING"
                )
                connection.execute(insert)

    with ThreadPoolExecutor(4) as pool, fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE u (key text STORAGE EXTERNAL);
               CREATE UNIQUE INDEX ON u USING furrow (key)"""
        )
        list(pool.map(race, range(4)))
        assert one(connection, "SELECT count(*) FROM u") == 60


def test_logical_replication_tells_keys_with_one_hash_apart(fresh):
    work.need_unique(fresh.server)
    table = """CREATE TABLE u (a text NOT NULL, b text NOT NULL);
        CREATE UNIQUE INDEX i ON u USING furrow (a, b) WITH (hash_columns = 2, store_keys = off);
        ALTER TABLE u REPLICA IDENTITY USING INDEX i"""
    fresh.start({"wal_level": "logical"})
    with (
        CheckedCluster(fresh.server) as other,
        fresh.connect() as source,
        other.create().connect() as copy,
    ):
        source.execute(f"{table}; CREATE PUBLICATION p FOR TABLE u")
        copy.execute(table)
        copy.execute(
            f"""CREATE SUBSCRIPTION s CONNECTION 'host={fresh.socket} user=postgres' PUBLICATION p
                WITH (copy_data = off)"""
        )
        source.execute("INSERT INTO u VALUES ('ab', 'c'), ('a', 'bc'); DELETE FROM u WHERE a = 'a'")
        wait_until(lambda: one(copy, "SELECT count(*) FROM u") == 1)
        assert one(copy, "SELECT a FROM u") == "ab"
