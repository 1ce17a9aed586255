"""kill -9 and promotions during mixed work, beside a standby that answers queries."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import index_work
import psycopg
import pytest
from crash_pair import BOTH, PATIENT, Pair
from crash_trial import Trial
from effort import scaled, wait_until
from logs import CheckedCluster
from standby_reader import BACKTRACES, REPLAY_WAITS, holds_up_replay, index_lost_by_planner

from devtools.cluster import one

ROUNDS = scaled(6, 1000)

# The rounds go on until each of these has happened.
EVENTS = {
    "B-trees checked",
    "blocks for COPY FROM",
    "blocks for foreign keys",
    "blocks for the standby",
    "blocks for writes",
    "builds",
    "checkpoints",
    "commits",
    "copy statements",
    "delete statements",
    "insert statements",
    "jobs in line",
    "jobs in line after a promotion",
    "leaves added",
    "ordered acks",
    "promotions",
    "recoveries cut off",
    "recoveries without the library",
    "rollbacks",
    "standby answers",
    "tablet splits by hash",
    "tablet splits by range",
    "transactions cut off",
    "unordered acks",
    "update statements",
    "upsert statements",
    "vacuums",
}


@contextlib.contextmanager
def showing_logs(*clusters):
    try:
        yield
    except Exception:
        for cluster in clusters:
            print(cluster.log.read_text()[-4000:])
        raise


def kills(trial):
    """Each kill once, with rounds left for a promoted standby, and then again in other orders."""
    each = [
        trial.kill_backend,
        trial.kill_standby,
        trial.kill_primary_and_promote,
        trial.kill_checkpointer_and_recovery,
        trial.kill_postmaster,
        trial.kill_both_and_lose_the_library,
    ]
    while True:
        yield from each
        trial.rng.shuffle(each)


def test_kill_9_loses_and_invents_nothing(server):
    with CheckedCluster(server) as a, CheckedCluster(server) as b, showing_logs(a, b):
        trial = Trial(Pair(a.create(BOTH), b))
        trial.check()
        expected = EVENTS if trial.has_amcheck else EVENTS - {"B-trees checked"}

        for kill in kills(trial):
            trial.check_logs()
            missing = expected - (+trial.events()).keys()
            if trial.tally["rounds"] >= ROUNDS and not missing:
                break
            assert trial.tally["rounds"] < ROUNDS + 36, f"there were no {missing}"
            print(f"round {trial.tally['rounds'] + 1}: {kill.__name__}")
            trial.crash(kill)
            trial.check()
        print(dict(sorted(trial.events().items())))

        # How many queries replay cancels depends on the standby's speed, but it needs WAL to do so.
        changes = sum(trial.events()[event] for event in ("commits", "vacuums", "builds"))
        assert trial.tally["standby conflicts"] <= changes


def test_stock_drops_an_index_under_a_standbys_planner(server):
    """The race that the reader is excused is PostgreSQL's own: here are B-trees and no library.

    DROP INDEX CONCURRENTLY waits for whoever has the table locked, but only on the primary. A
    standby's planner may have listed the table's indexes, and not yet have locked each.
    """
    stock = {"shared_preload_libraries": ""}
    with CheckedCluster(server) as primary, CheckedCluster(server) as standby:
        with primary.create(stock).connect() as db:
            db.execute(
                """DROP EXTENSION pg_furrow; CREATE TABLE t (a int, b int);
                   CREATE INDEX first ON t (a); CREATE INDEX second ON t (b)"""
            )
            second = one(db, "SELECT 'second'::regclass::oid")
        standby.follow(primary, {**stock, **PATIENT, **BACKTRACES})

        with (
            primary.connect() as db,
            standby.connect() as watcher,
            standby.connect() as reader,
            ThreadPoolExecutor() as pool,
            primary.connect() as holder,
        ):
            # This locks the first index and not its table, and so holds the planner in that gap.
            holder.execute("BEGIN; ALTER INDEX first SET TABLESPACE pg_default")
            index_work.catch_up(db)
            query = pool.submit(reader.execute, "SELECT FROM t")
            wait_until(lambda: one(watcher, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            db.execute("DROP INDEX CONCURRENTLY second")
            holder.execute("COMMIT")
            assert str(query.exception()) == f"could not open relation with OID {second}"
            assert (
                index_lost_by_planner(standby, reader.info.backend_pid, query.exception()) == second
            )


def test_stock_replay_and_a_query_wait_for_each_other(server):
    """Replay waits for a query's snapshot, and the query for a lock that replay holds.

    PostgreSQL looks for a deadlock only when replay waits for a lock or a pin. The crash rounds
    can get here when a standby without feedback restarts as one that lets replay wait for ever.
    """
    stock = {"shared_preload_libraries": ""}
    waiting = {"max_standby_streaming_delay": -1, "deadlock_timeout": "10ms", **REPLAY_WAITS}
    with CheckedCluster(server) as primary, CheckedCluster(server) as standby:
        with primary.create(stock).connect() as db:
            db.execute("""DROP EXTENSION pg_furrow; CREATE TABLE locked ();
                          CREATE TABLE pruned AS SELECT generate_series(1, 9) AS a""")
        standby.follow(primary, {**stock, **waiting})

        with primary.connect() as db, primary.connect() as holder, standby.connect() as reader:
            pid = reader.info.backend_pid
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET lock_timeout = '1 s'")
            reader.execute("SELECT 1")
            db.execute("DELETE FROM pruned WHERE a > 1")
            holder.execute("BEGIN; LOCK locked")
            assert not holds_up_replay(standby, pid)
            db.execute("VACUUM pruned")
            db.execute("SELECT pg_switch_wal()")
            holder.execute("COMMIT")
            wait_until(lambda: holds_up_replay(standby, pid))
            with pytest.raises(psycopg.errors.LockNotAvailable):
                reader.execute("TABLE locked")


def test_the_same_error_from_elsewhere_is_not_excused(fresh):
    fresh.start(BACKTRACES)
    with fresh.connect() as db:
        with pytest.raises(psycopg.InternalError, match="could not open relation") as error:
            db.execute("SELECT pg_prewarm(99999)")
        assert "BACKTRACE" in fresh.log.read_text()
        assert index_lost_by_planner(fresh, db.info.backend_pid, error.value) is None
