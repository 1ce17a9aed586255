"""What the queue's functions promise, and what they refuse."""

import json

import psycopg
import pytest
from effort import wait_until
from psycopg import errors, sql
from queue_fixtures import *  # noqa: F403
from queue_work import ack, claim, counts, create, drain, send, settle

from devtools.cluster import one

INSTANT = "1 microsecond"


def test_a_job_from_send_to_ack(db):
    create(db, slices=64)
    sent = one(db, """SELECT furrow.send('q', '{"to": "a@example.org"}', key => 'customer-7')""")
    assert counts(db) == (1, 0, 0, 0)
    assert one(db, "SELECT oldest_age > '0' FROM furrow.queues")

    [(*job, receipt)] = db.execute("SELECT * FROM furrow.claim('q', 10, lease => '30 s')")
    assert job == [sent, "customer-7", {"to": "a@example.org"}, 1]
    assert counts(db) == (0, 1, 0, 0)
    assert one(db, "SELECT oldest_age FROM furrow.queues") is None
    assert claim(db) == {}

    assert one(db, f"SELECT furrow.ack('q', ARRAY['{receipt}', '{receipt}'])") == 1
    assert counts(db) == (0, 0, 0, 0)
    db.execute("SELECT furrow.drop_queue('q')")
    assert counts(db) is None


def test_payloads_come_back_as_they_went(db):
    create(db, slices=1)
    large = one(db, "SELECT string_agg(md5(i::text), '') FROM generate_series(1, 30000) i")
    payloads = [None, "é'\\", [1, {"a": 2}], large]
    texts = [json.dumps(payload) for payload in payloads]
    db.execute("SELECT furrow.send('q', %s::text[])", [texts])
    db.execute("SELECT furrow.send('q', '{}'::jsonb[])")
    # The ack deletes the large value before the client is sent it.
    rows = db.execute("SELECT payload, furrow.ack('q', ARRAY[receipt]) FROM furrow.claim('q', 9)")
    assert rows.fetchall() == [(payload, 1) for payload in payloads]


def test_everything_is_transactional(db, other):
    create(db)
    db.execute("CREATE TABLE done (id bigint)")
    with db.transaction(force_rollback=True):
        assert list(send(db)) == list(claim(db))
        send(db)
        assert claim(other) == {}
    assert counts(db) == (0, 0, 0, 0)

    send(db)
    with db.transaction(force_rollback=True):
        undone = claim(db)
        assert claim(other) == {}
    jobs = claim(other)
    assert one(db, "SELECT attempts FROM furrow_queues.q") == 1
    assert ack(db, undone) == 0

    for rollback in (True, False):
        with db.transaction(force_rollback=rollback):
            db.execute("INSERT INTO done VALUES (%s)", list(jobs))
            assert ack(db, jobs) == 1
        assert (one(db, "SELECT count(*) FROM done"), counts(db)[1]) == (not rollback, rollback)


@pytest.mark.parametrize("verb", ["ack", "release", "extend"])
def test_a_stale_receipt_does_nothing(db, verb):
    create(db)
    send(db)
    expired = claim(db, lease=INSTANT)
    assert settle(db, verb, expired) == 0
    released = claim(db)
    assert settle(db, verb, expired) == 0
    assert settle(db, "release", released) == 1
    assert settle(db, verb, released) == 0

    create(db, "elsewhere")
    send(db, queue="elsewhere")
    foreign, current = claim(db, queue="elsewhere"), claim(db)
    assert foreign.keys() == current.keys()
    assert settle(db, verb, foreign) == 0
    assert settle(db, verb, current) == 1


def test_delays_and_extensions(db):
    create(db)
    send(db, delay="1 h")
    ids = send(db, 2, delay="30 ms")
    jobs = wait_until(lambda: claim(db, 9))
    assert (list(jobs), counts(db)) == (ids, (0, 2, 1, 0))

    first, second = ({id: jobs[id]} for id in ids)
    assert settle(db, "release", first, "1 h") == 1
    assert settle(db, "extend", second, "5 h") == 1
    assert one(db, "SELECT max(due_at) > now() + '4 h' FROM furrow_queues.q")
    assert (claim(db), counts(db)) == ({}, (0, 1, 2, 0))
    assert settle(db, "extend", second, INSTANT) == 1
    assert claim(db).keys() == second.keys()


@pytest.mark.parametrize("ending", ["release", "extend"])
def test_dead_jobs_are_kept_and_can_be_resent(db, ending):
    create(db, max_attempts=2)
    ids = send(db, key="k")
    resend = "SELECT furrow.resend('q', %s)"
    for _ in range(2):
        for attempt in (1, 2):
            jobs = claim(db)
            assert one(db, "SELECT attempts FROM furrow_queues.q") == attempt
            assert (counts(db), one(db, resend, ids)) == ((0, 1, 0, 0), 0)
            assert settle(db, ending, jobs, INSTANT) == 1
        assert (claim(db), counts(db)) == ({}, (0, 0, 0, 1))
        dead = db.execute("SELECT id, key, payload, attempts FROM furrow.dead_jobs('q')")
        assert dead.fetchall() == [(*ids, "k", 1, 2)]
        assert one(db, resend, ids) == 1

    claim(db, lease=INSTANT)
    assert ack(db, claim(db)) == 1


@pytest.mark.parametrize("slices", [1, 6, 64, 1024])
def test_the_key_chooses_the_slice(db, slices):
    create(db, slices=slices)
    db.execute("SELECT furrow.send('q', '0', key => i::text) FROM generate_series(1, 3000) i")
    placed = f"""SELECT count(*) FROM furrow_queues.q JOIN furrow.slices({slices}) USING (slice)
                 WHERE furrow.hash_code(key) BETWEEN start_hash_code AND end_hash_code - 1"""
    assert one(db, placed) == 3000
    assert sorted(drain(db)) == list(range(1, 3001))


def test_a_slice_is_claimed_in_the_order_of_falling_due(db):
    create(db)
    ids = send(db, 30, key="k") + send(db, 30, key="k")
    retried = claim(db, 5)
    settle(db, "release", retried)
    assert drain(db, 7) == ids[5:] + list(retried)


def test_no_slice_starves(db, other):
    create(db, slices=64)
    send(db, 10000, key="busy")
    db.execute(
        """INSERT INTO furrow_queues.q (slice, payload)
           SELECT i % 64, '0' FROM generate_series(1, 640) i"""
    )
    for _ in range(32):
        assert len(claim(db)) == len(claim(other)) == 1
    assert one(db, "SELECT count(DISTINCT slice) FROM furrow_queues.q WHERE attempts > 0") == 64


def test_stale_statistics_do_not_change_the_count(db):
    create(db)
    send(db)
    db.execute("ANALYZE furrow_queues.q")
    drain(db)
    send(db, 5)
    assert [len(claim(db, count)) for count in (0, 1, 3, 3)] == [0, 1, 3, 1]


def test_claims_in_exception_blocks_make_no_multixacts(db):
    create(db)
    send(db, 50)
    age = "SELECT mxid_age('1')"
    before = one(db, age)
    db.execute(
        """DO $$ BEGIN FOR i IN 1..50 LOOP
               BEGIN PERFORM furrow.claim('q'); EXCEPTION WHEN division_by_zero THEN END;
           END LOOP; END $$"""
    )
    assert (counts(db), one(db, age)) == ((0, 50, 0, 0), before)


@pytest.mark.parametrize(
    ("isolation", "first", "outcome"),
    [
        ("READ COMMITTED", "extend", 1),
        ("READ COMMITTED", "release", 0),
        ("READ COMMITTED", "ack", 0),
        ("REPEATABLE READ", "extend", errors.SerializationFailure),
    ],
)
def test_an_ack_that_waited_looks_again(db, other, background, isolation, first, outcome):
    create(db)
    send(db)
    jobs = claim(db)
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}")
    with db.transaction():
        assert settle(db, first, jobs) == 1
        waiting = background.submit(ack, other, jobs)
        wait_until(lambda: one(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert (type(waiting.exception()) if waiting.exception() else waiting.result()) == outcome


def test_listeners_hear_of_jobs_that_are_due(db, other):
    heard = []
    other.add_notify_handler(lambda notice: heard.append(notice.channel))

    def wakes():
        # Notifications arrive in order, so this one shows that any other has come.
        db.execute("NOTIFY fence")
        wait_until(lambda: other.execute("SELECT") and "fence" in heard)
        channels, heard[:] = heard[:-1], []
        return channels

    create(db, notify=True)
    create(db, "quiet")
    other.execute("LISTEN q; LISTEN quiet; LISTEN fence")
    send(db, queue="quiet")
    send(db, delay="1 h")
    with db.transaction(force_rollback=True):
        send(db)
    assert wakes() == []

    send(db, 100)
    assert wakes() == ["q"]
    jobs = claim(db)
    assert wakes() == []
    settle(db, "release", jobs)
    assert wakes() == ["q"]
    db.execute("INSERT INTO furrow_queues.q (payload) VALUES ('0')")
    assert wakes() == ["q"]


def test_any_name_is_plain_text(db):
    names = ["q", "Q", "q_pkey", "q_id_seq", "_q", "a.b", 'x"; DROP TABLE t; --', "it's %s\\"]
    names += [" ", "select", "pg_class", "é" * 31, "n" * 63]
    for name in names:
        create(db, name, notify=True)
        db.execute("SELECT furrow.send(%s, to_jsonb(%s::text))", [name, name])
    assert {name for (name,) in db.execute("SELECT name FROM furrow.queues")} == set(names)
    for name in names:
        assert one(db, "SELECT payload FROM furrow.claim(%s, 9)", name) == name
        db.execute(sql.SQL("SELECT furrow.drop_queue({})").format(name))
    assert one(db, "SELECT count(*) FROM furrow.queues") == 0


RECEIPTS = "ARRAY['1:0123456789abcdef']"
REFUSED = {
    "create_queue('q')": 'queue "q" already exists',
    "create_queue('')": "between 1 and 63 bytes",
    "create_queue(repeat('é', 32))": "between 1 and 63 bytes",
    "create_queue(NULL)": "queue name must not be null",
    "create_queue('r', 0)": "slices must be between 1 and 1024",
    "create_queue('r', max_attempts => 0)": "max_attempts must be between 1 and",
    "create_queue('r', notify => NULL)": "notify must not be null",
    "drop_queue('r')": 'queue "r" does not exist',
    "drop_queue('plain')": 'table "plain" is not a queue',
    "send('r', '1')": 'queue "r" does not exist',
    "send('plain', '1')": 'queue "plain" cannot be used',
    "send(NULL, '1')": "queue name must not be null",
    "send('q', NULL)": "payload must not be null",
    "send('q', '{')": "invalid input syntax for type json",
    "send('q', NULL::jsonb[])": "payloads must not be null",
    "send('q', ARRAY['1', NULL])": "payloads must not contain nulls",
    "send('q', '1', delay => '-1 s')": "delay must not be negative",
    "send('q', '1', delay => NULL)": "delay must not be null",
    "send('q', '1', delay => '1000000 years')": "out of range",
    "claim('r')": 'queue "r" does not exist',
    "claim('q', -1)": "count must be between 0 and 10000",
    "claim('q', NULL)": "count must not be null",
    "claim('q', 1, '0')": "lease must be positive",
    "claim('q', 1, NULL)": "lease must not be null",
    f"ack('r', {RECEIPTS})": 'queue "r" does not exist',
    "ack('q', NULL)": "receipts must not be null",
    "ack('q', '{NULL}')": "receipts must not contain nulls",
    "ack('q', '{1}')": '"1" is not a receipt',
    "ack('q', '{1:0123456789abcdeg}')": "is not a receipt",
    "ack('q', '{99999999999999999999:0123456789abcdef}')": "is not a receipt",
    f"release('q', {RECEIPTS}, '-1 s')": "delay must not be negative",
    f"extend('q', {RECEIPTS}, '-1 s')": "lease must be positive",
    "resend('q', NULL)": "ids must not be null",
    "dead_jobs('r')": 'queue "r" does not exist',
    "create_queue('r', retry_delay => '-1 s')": "retry_delay must be between 0 and 100 years",
    "create_queue('r', history => '101 years')": "history must be between 0 and 100 years",
    "create_queue('plain', if_not_exists => true)": 'table "plain" is not a queue',
    "alter_queue('q', max_attempts => 0)": "max_attempts must be between 1 and",
    "alter_queue('plain')": 'table "plain" is not a queue',
    "purge_queue('plain')": 'queue "plain" cannot be used',
    "send('q', '1', priority => 1001)": "priority must be between -1000 and 1000",
    "send('q', '1', priority => NULL)": "priority must not be null",
    "send('q', '1', unique_key => repeat('x', 1025))": "exceeds the limit of 1024",
    "send('q', '1', run_at => 'infinity')": "run_at must be finite",
    "send('q', '1', delay => '1 s', run_at => now())": "cannot both be given",
    "send('q', ARRAY['1'], keys => '{a,b}')": "keys must have as many elements",
    "send('q', ARRAY['1'], key => 'a', keys => '{a}')": "cannot both be given",
    "claim('q', wait => '-1 s')": "wait must be between",
    f"fail('q', {RECEIPTS}, NULL)": "error must not be null",
    "cancel('q', NULL)": "ids must not be null",
    "jobs('q', 'asleep')": '"asleep" is not the state of a job',
    "queue_trigger()": "must be fired after a row is written",
}


def test_bad_input_is_refused_and_loses_nothing(db):
    create(db)
    ids = send(db, 3)
    db.execute("CREATE TABLE furrow_queues.plain ()")
    for call, message in REFUSED.items():
        with pytest.raises(psycopg.Error, match=message):
            db.execute(f"SELECT furrow.{call}")
    with pytest.raises(errors.CheckViolation, match="has no slice 4"):
        db.execute("INSERT INTO furrow_queues.q (slice, payload) VALUES (4, '0')")
    with pytest.raises(errors.ReadOnlySqlTransaction, match=r"furrow\.claim"):
        db.execute("SET TRANSACTION READ ONLY; SELECT furrow.claim('q')")
    assert drain(db) == ids
