"""The apply worker reads ahead for the changes that it has received, and is otherwise the same."""

import itertools
import signal

import pytest
from backlog import backlog_on, one_by_one
from differential import load
from effort import wait_until
from logs import check_log
from tables import FORCED, OFF, stats

from devtools.cluster import IO_MODES

CHANGES = 300
NEW_KEY = "SET uid = gen_random_uuid()"
_starts = itertools.count(0, CHANGES)


@pytest.fixture(scope="module")
def pair(server):
    with backlog_on(server) as backlog:
        yield backlog


@pytest.fixture
def backlog(pair):
    yield pair
    check_log(pair.subscriber)


def catch_up(backlog, statements, settings, options="binary = false"):
    """Returns the subscriber's counts."""
    with backlog.subscribed(options):
        load(backlog.publisher, statements)
        backlog.chill(settings)
        backlog.enable()
        backlog.await_applied()
        with backlog.subscriber.connect() as connection:
            counts = stats(connection)
    backlog.assert_same()
    return counts


def each(statement):
    return [one_by_one(statement, CHANGES, next(_starts))]


def assert_overlapped(counts, blocks):
    assert counts.used > blocks
    assert counts.wasted < 0.1 * counts.used
    assert counts.scans < 30


@pytest.mark.parametrize(
    ("statement", "blocks"),
    [
        (f"UPDATE items {NEW_KEY} WHERE id = k", 450),
        ("INSERT INTO items VALUES (k + 1, gen_random_uuid())", 300),
        ("DELETE FROM items WHERE id = k", 300),
        (f"UPDATE parted {NEW_KEY} WHERE id = k", 450),
        ("UPDATE parted SET id = 24003 - id WHERE id = k", 450),
        (f"UPDATE whole {NEW_KEY} WHERE id = k", 450),
    ],
    ids=["update", "insert", "delete", "partitions", "moving", "full identity"],
)
def test_a_backlog_is_read_ahead(backlog, statement, blocks):
    assert_overlapped(catch_up(backlog, each(statement), FORCED), blocks)


def test_it_starts_by_itself(backlog, mode):
    changes = each(f"UPDATE items {NEW_KEY} WHERE id = k")
    assert_overlapped(catch_up(backlog, changes, IO_MODES[mode], "binary = true"), 300)


def test_the_setting_switches_it_off(backlog):
    changes = each(f"UPDATE items {NEW_KEY} WHERE id = k")
    assert catch_up(backlog, changes, {**FORCED, **OFF}).requested == 0


@pytest.mark.parametrize("ending", ["COMMIT", "PREPARE TRANSACTION 'it'"])
@pytest.mark.parametrize("streaming", ["off", "on", "parallel"])
def test_large_transactions(server, backlog, streaming, ending):
    if streaming == "parallel" and server.major < 16:
        pytest.skip("parallel apply is new in 16")
    update = f"""UPDATE items {NEW_KEY} FROM generate_series(1, 400) i
        WHERE id = (i + {next(_starts)}) * 7919 % 11999 * 2 + 4"""
    prepared = ending != "COMMIT"
    statements = [
        "SET enable_hashjoin = off; SET enable_mergejoin = off",
        f"BEGIN; {update}; SAVEPOINT a; DELETE FROM parted WHERE id < 900; ROLLBACK TO a; {ending}",
        *(["COMMIT PREPARED 'it'"] if prepared else []),
    ]
    options = f"streaming = {streaming}, two_phase = {prepared}"
    counts = catch_up(backlog, statements, {}, options)
    assert counts.used > 300


def test_no_function_of_an_index_runs_between_changes(server, backlog):
    """There is no snapshot then, and the user is the subscription's owner."""
    index = [
        "CREATE FUNCTION least_n() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 5; END'",
        "CREATE INDEX ON high (n) WHERE n > least_n()",
    ]
    load(backlog.subscriber, index)
    changes = ["UPDATE parted SET n = 7 WHERE id BETWEEN 11000 AND 13000"]
    options = f"streaming = {'parallel' if server.major >= 16 else 'off'}"
    assert catch_up(backlog, changes, FORCED, options).used > 100
    load(backlog.subscriber, ["DROP FUNCTION least_n CASCADE"])


def test_a_table_that_changes_its_shape(backlog):
    load(backlog.subscriber, ["ALTER TABLE items ADD extra int"])
    statements = [
        *each(f"UPDATE items {NEW_KEY} WHERE id = k"),
        "ALTER TABLE items ADD extra int",
        *each(f"UPDATE items {NEW_KEY}, extra = k WHERE id = k"),
    ]
    assert_overlapped(catch_up(backlog, statements, FORCED), 700)


def test_a_value_that_does_not_fit_fails_in_its_turn(backlog):
    load(backlog.subscriber, ["ALTER TABLE whole ADD code int", "CREATE INDEX ON whole (code)"])
    changes = [
        "ALTER TABLE whole ADD code text",
        one_by_one(
            "INSERT INTO whole (id, code) VALUES (-i, CASE i WHEN 90 THEN 'x' ELSE '1' END)", 99
        ),
    ]
    with backlog.subscribed("disable_on_error = true"):
        load(backlog.publisher, changes)
        backlog.chill(FORCED)
        backlog.enable()
        wait_until(
            lambda: not backlog.ask(backlog.subscriber, "SELECT subenabled FROM pg_subscription")
        )
    assert backlog.ask(backlog.subscriber, "SELECT count(*) FROM whole WHERE id < 0") == 89
    for cluster in (backlog.publisher, backlog.subscriber):
        load(cluster, ["DELETE FROM whole WHERE id < 0", "ALTER TABLE whole DROP code"])


def test_what_has_been_read_ahead_is_neither_reported_nor_lost(backlog):
    """The worker is held up at one change, with the later ones received, and its publisher dies."""
    publisher, subscriber = backlog.publisher, backlog.subscriber
    insert = "INSERT INTO items VALUES (-i, gen_random_uuid())"
    hold = [
        """CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN PERFORM pg_advisory_xact_lock(-NEW.id); RETURN NEW; END'""",
        "CREATE TRIGGER hold BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION hold()",
        "ALTER TABLE items ENABLE ALWAYS TRIGGER hold",
    ]
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND objid = {}"
    load(subscriber, hold)
    with backlog.subscribed():
        load(publisher, [one_by_one(insert, 20)])
        reached = backlog.ask(publisher, "SELECT pg_current_wal_insert_lsn()")
        load(publisher, [one_by_one(insert, 40, first=20), "CHECKPOINT"])

        # A status report would find the connection lost, on stock too.
        backlog.chill({**FORCED, "wal_receiver_status_interval": 0})
        with subscriber.connect() as blocker:
            blocker.execute("SELECT pg_advisory_lock(1), pg_advisory_lock(20)")
            backlog.enable()
            sent = "SELECT bool_or(state = 'streaming') FROM pg_stat_replication"
            wait_until(lambda: backlog.ask(publisher, sent))
            publisher.stop(signal.SIGQUIT)

            blocker.execute("SELECT pg_advisory_unlock(1)")
            wait_until(lambda: backlog.ask(subscriber, waiting.format(20)))
            received = f"SELECT received_lsn < '{reached}' FROM pg_stat_subscription"
            assert backlog.ask(subscriber, received)
        wait_until(lambda: "could not receive data from WAL stream" in subscriber.log.read_text())
        assert backlog.ask(subscriber, "SELECT count(*) FROM items WHERE id < 0") == 60
        publisher.start()
    load(subscriber, ["DROP FUNCTION hold CASCADE"])
    backlog.assert_same()
