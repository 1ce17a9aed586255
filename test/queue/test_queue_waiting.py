"""Claims that wait. They are given an hour, so one that returns has been woken."""

import contextlib
import signal

import psycopg
import pytest
from effort import wait_until
from pooler import pgbouncer
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import ack, call, claim, create, send, settle

from devtools.cluster import one

TABLE = "furrow_queues.q"
WAIT = "SELECT id FROM furrow.claim('q', 1, '1 h', wait => '1 h')"
ASLEEP = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Extension'"


@pytest.fixture
def waiting(queue_cluster, db, background):
    """Starts a statement in a new session, and returns its future once it sleeps."""
    with contextlib.ExitStack() as stack:

        def start(statement=WAIT, *parameters):
            before = one(db, ASLEEP)
            connection = stack.enter_context(queue_cluster.connect({"statement_timeout": "30s"}))
            stack.callback(connection.cancel)
            future = background.submit(one, connection, statement, *parameters)
            future.pid = connection.info.backend_pid
            wait_until(lambda: future.done() or one(db, ASLEEP) > before)
            assert not future.done(), future.result()
            return future

        yield start


def test_a_wait_ends_with_a_job_or_in_time(db, waiting):
    create(db)
    assert db.execute("SELECT furrow.claim('q', wait => '10 ms')").fetchall() == []
    ids = send(db)
    assert [one(db, WAIT)] == ids
    waiter = waiting()
    assert send(db) == [waiter.result()]


def test_each_way_of_becoming_ready(db, waiting):
    call(db, "create_queue", ordered=True, retry_delay="20 ms")
    waiter = waiting()
    assert send(db, delay="20 ms") == [waiter.result()]
    waiter = waiting()
    insert = "INSERT INTO furrow_queues.q (payload, priority) VALUES ('0', 3) RETURNING id"
    assert one(db, insert) == waiter.result()

    for verb, argument in [("release", "0"), ("fail", "no"), ("extend", "20 ms")]:
        ids = send(db)
        jobs, waiter = claim(db), waiting()
        assert settle(db, verb, jobs, argument) == 1
        assert [waiter.result()] == ids

    _, second = send(db, 2, key="k")
    jobs, waiter = claim(db, 9), waiting()
    assert (ack(db, jobs), waiter.result()) == (1, second)


@pytest.mark.parametrize(
    ("holding", "letting_go"),
    [
        ("BEGIN; SELECT furrow.claim('q')", "ROLLBACK"),
        ("BEGIN; SAVEPOINT s; SELECT furrow.claim('q')", "ROLLBACK TO s"),
        ("BEGIN; SELECT furrow.claim('q'); PREPARE TRANSACTION 'p'", "ROLLBACK PREPARED 'p'"),
        ("BEGIN; SELECT FROM furrow_queues.q FOR UPDATE", "COMMIT"),
    ],
)
def test_a_job_that_a_transaction_lets_go_of(db, other, waiting, holding, letting_go):
    create(db, max_attempts=1)
    ids = send(db)
    other.execute(holding)
    waiter = waiting()
    other.execute(letting_go)
    assert [waiter.result()] == ids


def test_a_prepared_send(db, other, waiting):
    create(db)
    waiter = waiting()
    other.execute("BEGIN; SELECT furrow.send('q', '1'); PREPARE TRANSACTION 'p'")
    db.execute("COMMIT PREPARED 'p'")
    assert waiter.result() == 1


def test_a_job_wakes_one_worker_and_a_batch_wakes_enough(db, waiting):
    """A sequence counts the looks, each of which is a statement to a trigger."""
    create(db)
    db.execute(
        """CREATE SEQUENCE looks;
           CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN PERFORM nextval('looks'); RETURN NULL; END $$;
           CREATE TRIGGER look BEFORE UPDATE ON furrow_queues.q EXECUTE FUNCTION look()"""
    )
    waiters = [waiting() for _ in range(7)]
    assert one(db, "SELECT waiting_claims FROM furrow.queue_metrics") == 7
    before = one(db, "SELECT last_value FROM looks")
    ids = send(db)
    wait_until(lambda: any(waiter.done() for waiter in waiters))
    db.execute("SELECT pg_sleep(0.3)")
    assert one(db, "SELECT last_value FROM looks") == before + 1
    ids += send(db, 6)
    assert sorted(waiter.result() for waiter in waiters) == ids


@pytest.mark.parametrize("how", ["cancel", "terminate"])
def test_a_waiter_that_is_stopped_hands_on_its_alarm(db, waiting, how):
    create(db)
    ids = send(db, delay="700 ms")
    first = waiting("SELECT count(*) FROM furrow.claim('q', wait => '1 h')")
    second = waiting()
    db.execute(f"SELECT pg_{how}_backend({first.pid})")
    assert isinstance(first.exception(), psycopg.OperationalError)
    assert [second.result()] == ids
    assert one(db, "SELECT waiting_claims FROM furrow.queue_metrics") == 0


@pytest.mark.parametrize("parameters", [(), ("q",)], ids=["simple", "extended"])
def test_a_waiter_holds_no_snapshot_and_no_lock(db, waiting, parameters):
    create(db)
    db.execute(
        """CREATE TABLE t AS SELECT 1 AS n;
           CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT sum(n) FROM t'"""
    )
    name = "%s" if parameters else "'q'"
    waiter = waiting(f"SELECT total() FROM furrow.claim({name}, wait => '1 h')", *parameters)
    assert one(db, "SELECT backend_xmin FROM pg_stat_activity WHERE pid = %s", waiter.pid) is None
    db.execute("SET lock_timeout = '5 s'; UPDATE t SET n = 2")
    db.execute("VACUUM t")
    call(db, "alter_queue", max_attempts=3)
    send(db)
    assert waiter.result() == 2


def test_a_statement_that_reads_a_table_keeps_its_snapshot(db, waiting):
    create(db)
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    waiter = waiting("SELECT (SELECT n FROM t) FROM furrow.claim('q', wait => '1 h')")
    db.execute("UPDATE t SET n = 2")
    db.execute("VACUUM t")
    send(db)
    assert waiter.result() == 1


def test_a_wait_inside_a_function(db, waiting):
    create(db)
    db.execute(
        """CREATE FUNCTION next_job() RETURNS bigint LANGUAGE plpgsql AS $$
           DECLARE job record;
           BEGIN
               FOR job IN SELECT * FROM furrow.claim('q', wait => '1 h') LOOP
                   RETURN job.id;
               END LOOP;
           EXCEPTION WHEN query_canceled THEN RETURN -1;
           END $$"""
    )
    waiter = waiting("SELECT next_job()")
    db.execute(f"SELECT pg_cancel_backend({waiter.pid})")
    assert waiter.result() == -1
    waiter = waiting("SELECT next_job()")
    assert send(db) == [waiter.result()]


def test_a_fixed_snapshot_cannot_wait(db):
    create(db)
    with pytest.raises(errors.FeatureNotSupported, match="only under READ COMMITTED"):
        db.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {WAIT}")


def test_waiting_through_pgbouncer(site, background):
    create(site.db)
    with pgbouncer(site.cluster) as port:
        address = f"host=127.0.0.1 port={port} user=postgres dbname={site.name}"
        with psycopg.connect(address, autocommit=True, prepare_threshold=None) as worker:
            waiter = background.submit(one, worker, WAIT)
            wait_until(lambda: one(site.db, ASLEEP))
            assert send(site.db) == [waiter.result()]

            waiter = background.submit(one, worker, WAIT)
            wait_until(lambda: one(site.db, ASLEEP))
            worker.cancel()
            assert isinstance(waiter.exception(), errors.QueryCanceled)


def test_waiting_without_the_preload(fresh, background):
    fresh.start({"shared_preload_libraries": ""})
    with fresh.connect() as db, fresh.connect({"statement_timeout": "30s"}) as worker:
        call(db, "create_queue", ordered=True)
        waiter = background.submit(one, worker, WAIT)
        wait_until(lambda: one(db, ASLEEP))
        first, _ = call(db, "send", ["1", "2"], key="k", priority=2)
        assert (waiter.result(), claim(db)) == (first, {})


def test_a_wait_inside_a_wait_is_an_error_and_no_hang(fresh, background):
    stuck = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'pg_furrow queue waiters'"
    with fresh.connect() as db, fresh.connect() as worker:
        create(db)
        create(db, "second")
        db.execute(
            f"""CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    PERFORM furrow.claim('second', wait => '1 ms'); RETURN NULL; END $$;
                CREATE TRIGGER look BEFORE UPDATE ON {TABLE} EXECUTE FUNCTION look()"""
        )
        waiter = background.submit(one, worker, "SELECT furrow.claim('q', wait => '1 h')")
        wait_until(lambda: waiter.done() or one(db, stuck))
        if not waiter.done():
            # Neither a cancel nor a fast shutdown would end it.
            fresh.stop(signal.SIGQUIT)
            waiter.exception()
            pytest.fail("the claim waits for an LWLock that it holds itself")
        assert isinstance(waiter.exception(), errors.FeatureNotSupported)
        assert send(db) == [1]


def test_a_large_value_that_was_read_before_a_wait(queue_cluster, db, background):
    create(db)
    db.execute(
        """CREATE TABLE t (body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
           INSERT INTO t VALUES (repeat('x', 10000));
           CREATE FUNCTION body() RETURNS text STABLE LANGUAGE sql AS 'SELECT body FROM t'"""
    )
    query = "SELECT b FROM body() b, furrow.claim('q', least(length(b), 1), wait => '1 h')"
    with queue_cluster.connect({"statement_timeout": "30s"}) as worker:
        waiter = background.submit(one, worker, query)
        wait_until(lambda: one(db, ASLEEP))
        db.execute("UPDATE t SET body = 'y'")
        db.execute("VACUUM t")
        send(db)
        assert waiter.result() == "x" * 10000
