"""Ordered queues, priorities and unique jobs."""

import pytest
from effort import wait_until
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import (
    ack,
    call,
    claim,
    counts,
    drain,
    entries_read,
    index_entries_read,
    send,
    settle,
)

from devtools.cluster import one

TABLE = "furrow_queues.q"
INSTANT = "1 microsecond"
BLOCKED = "SELECT count(*) FROM pg_locks WHERE NOT granted"


@pytest.fixture
def ordered(db):
    """With one slice, so that all keys are in each other's way."""
    call(db, "create_queue", slices=1, max_attempts=4, ordered=True, retry_delay="0")


def test_a_key_has_one_job_out_across_retries(db, ordered):
    first, second, third = send(db, 3, key="k")
    assert list(claim(db, 9, INSTANT)) == [first]
    for verb, arguments in [("release", []), ("fail", ["no"])]:
        jobs = claim(db, 9)
        assert (list(jobs), claim(db, 9)) == ([first], {})
        assert settle(db, verb, jobs, *arguments) == 1
    assert ack(db, claim(db, 9)) == 1
    assert drain(db) == [second, third]


def test_jobs_without_a_key_wait_for_nothing(db, ordered):
    ids = send(db, 3)
    assert list(claim(db, 9)) == ids


def test_order_outranks_time_and_priority(db, ordered):
    late = call(db, "send", "1", key="k", delay="1 h")
    urgent = call(db, "send", "2", key="k", priority=9)
    assert claim(db) == {}
    assert call(db, "cancel", [late]) == 1
    assert drain(db) == [urgent]


def test_a_successor_keeps_its_delay(db, ordered):
    ids = send(db, key="k")
    send(db, key="k", delay="1 h")
    assert (drain(db), counts(db)) == (ids, (0, 0, 1, 0))


@pytest.mark.parametrize("remedy", ["resend", "cancel"])
def test_a_dead_job_stops_its_key(db, ordered, remedy):
    first, second = send(db, 2, key="k")
    for _ in range(4):
        claim(db, lease=INSTANT)
    assert (claim(db), counts(db)) == ({}, (1, 0, 0, 1))
    assert call(db, remedy, [first]) == 1
    assert drain(db) == ([first, second] if remedy == "resend" else [second])


@pytest.mark.parametrize("rollback", [False, True])
def test_an_uncommitted_job_keeps_its_place(db, other, ordered, rollback):
    with other.transaction(force_rollback=rollback):
        early = send(other, key="k")
        late, elsewhere = send(db, 2, key="k"), send(db, key="j")
        assert drain(db) == elsewhere
    assert drain(db) == (late if rollback else early + late)


@pytest.mark.parametrize("rollback", [False, True])
def test_a_job_that_is_sent_during_an_ack(db, other, ordered, rollback):
    send(db, key="k")
    jobs = claim(db)
    with other.transaction(force_rollback=rollback):
        assert ack(other, jobs) == 1
        ids = send(db, 2, key="k")
        assert claim(db) == {}
    if rollback:
        assert (claim(db), ack(db, jobs)) == ({}, 1)
    assert drain(db) == ids


def test_an_ack_waits_for_no_successor(db, other, ordered):
    _, *ids = send(db, 3, key="k")
    jobs = claim(db, 9)
    db.execute("SET lock_timeout = '5 s'")
    with other.transaction(force_rollback=True):
        assert call(other, "cancel", ids[:1]) == ack(db, jobs) == 1
        assert claim(db) == {}
    assert drain(db) == ids


def test_an_ack_whose_snapshot_is_older_than_the_successor(db, other, ordered):
    send(db, key="k")
    jobs = claim(db)
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    ids = send(db, 2, key="k")
    assert (claim(db), ack(other, jobs)) == ({}, 1)
    other.execute("COMMIT")
    assert drain(db) == ids


def test_a_whole_key_in_one_transaction(db, ordered):
    with db.transaction():
        for _ in range(2):
            ids = send(db, 3, key="k")
            assert drain(db) == ids


def test_a_huge_key_takes_turns_and_is_read_once(db, other, ordered):
    huge, small = send(db, 5000, key="huge"), send(db, 3, key="small")
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    done, reads = [], []
    for _ in range(200):
        jobs, read = entries_read(db)
        assert ack(db, jobs) == 1
        done += jobs
        reads.append(read)
    assert done[:6] == [job for pair in zip(huge, small, strict=False) for job in pair]
    assert done[6:] == huge[3:197]
    assert reads[1] > 4000
    assert max(reads[3:]) < 10


def test_a_key_with_a_long_past_under_an_old_snapshot(db, other, ordered):
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for _ in range(100):
        ids = send(db, key="k")
        jobs, read = entries_read(db)
        assert (list(jobs), ack(db, jobs)) == (ids, 1)
        assert read < 10


def test_plain_sql_on_an_ordered_queue(db, ordered):
    send(db, key="k")
    db.execute(f"INSERT INTO {TABLE} (key, payload) SELECT 'k', '0' FROM generate_series(2, 6)")
    assert list(claim(db, 9)) == [1]
    with pytest.raises(errors.CheckViolation, match="cannot change the key"):
        db.execute(f"UPDATE {TABLE} SET key = 'j' WHERE id = 4")
    db.execute(f"UPDATE {TABLE} SET key = 'j', place = NULL WHERE id = 4")
    db.execute(f"UPDATE {TABLE} SET place = NULL WHERE id = 3")
    assert drain(db) == [4]
    db.execute(f"DELETE FROM {TABLE} WHERE id <= 2")
    assert drain(db) == [5, 6, 3]


def test_order_and_priorities_after_a_restart(fresh):
    with fresh.connect() as db:
        call(db, "create_queue", ordered=True)
        ids = [call(db, "send", "0", priority=p) for p in (1000, 3, -1000)]
        _, waiting = call(db, "send", ["1", "2"], key="k", priority=7)
        db.execute(f"UPDATE {TABLE} SET due_at = NULL WHERE id = {waiting - 1}")
    fresh.start()
    with fresh.connect() as db:
        assert drain(db) == ids
        call(db, "cancel", [waiting - 1])
        assert drain(db) == [waiting]


def test_a_higher_priority_comes_first_across_slices(db):
    call(db, "create_queue", slices=16)
    assert claim(db) == {}
    priorities = [(i * 7) % 5 - 2 for i in range(100)]
    sent = {call(db, "send", "0", key=str(i), priority=p): p for i, p in enumerate(priorities)}
    sent[one(db, f"INSERT INTO {TABLE} (payload, priority) VALUES ('0', 64) RETURNING id")] = 64
    call(db, "send", "0", priority=99, delay="1 h")
    assert [sent[id] for id in drain(db, 7)] == sorted(sent.values(), reverse=True)
    with pytest.raises(errors.CheckViolation, match="between -1000 and 1000"):
        db.execute(f"INSERT INTO {TABLE} (payload, priority) VALUES ('0', 1001)")


def test_a_retry_keeps_its_priority(db):
    call(db, "create_queue", slices=4)
    send(db, 5)
    urgent = call(db, "send", "0", priority=1)
    settle(db, "release", claim(db))
    assert list(claim(db)) == [urgent]


def test_priorities_under_an_old_snapshot(db, other):
    call(db, "create_queue", slices=2)
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for priority in range(1, 6):
        call(db, "send", ["0"] * 200, priority=priority)
    assert len(drain(db, 50)) == 1000
    ids = send(db)
    jobs, read = entries_read(db)
    assert list(jobs) == ids
    assert read < 5


@pytest.mark.parametrize("history", ["0", "1 h"])
def test_a_unique_key_is_taken_until_its_job_is_finished(db, history):
    call(db, "create_queue", max_attempts=1, history=history)

    def again():
        return call(db, "send", "0", unique_key="u")

    first = again()
    assert again() == first
    jobs = claim(db, 9)
    assert (list(jobs), again(), ack(db, jobs)) == ([first], first, 1)

    dying = again()
    assert list(claim(db, lease=INSTANT)) == [dying] != [first]
    heir = again()
    assert (call(db, "resend", [dying]), again()) == (1, heir)
    assert sorted(drain(db)) == [dying, heir]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("rollback", [False, True])
def test_two_senders_of_one_unique_key(db, other, background, ordered, isolation, rollback):
    other.execute(f"BEGIN ISOLATION LEVEL {isolation}")
    with db.transaction(force_rollback=rollback):
        first = call(db, "send", "1", key="k", unique_key="u")
        second = background.submit(call, other, "send", "2", key="k", unique_key="u")
        wait_until(lambda: one(db, BLOCKED))
        # The waiting sender does not hold the key's line.
        call(db, "cancel", send(db, key="k"))
    assert (second.result() == first) != rollback
    other.execute("COMMIT")
    assert drain(db) == [second.result()]


def test_a_batch_with_a_key_for_each_job(db, ordered):
    keys, unique_keys = ["a", "b", None, "a", "b"], ["x", None, None, "y", "x"]
    ids = call(db, "send", ["0"] * 5, keys=keys, unique_keys=unique_keys)
    assert ids == [1, 2, 3, 4, 1]
    stored = db.execute("SELECT key, unique_key FROM furrow.jobs('q') ORDER BY id").fetchall()
    assert stored == list(zip(keys, unique_keys, strict=True))[:4]
    assert list(claim(db, 9)) == [1, 2, 3]


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_removing_a_waiting_job_does_not_have_the_backlog_read_again(db, how):
    call(db, "create_queue", slices=1, ordered=True)
    huge = send(db, 5000, key="huge")
    assert list(claim(db, 9)) == huge[:1]
    for id in huge[1:4]:
        if how == "cancel":
            assert call(db, "cancel", [id]) == 1
        else:
            db.execute(f"DELETE FROM {TABLE} WHERE id = {id}")
        small = send(db, key=f"small {id}")
        jobs, read = entries_read(db)
        assert list(jobs) == small
        assert read < 100


def test_metrics_do_not_read_the_backlog_of_a_key(db):
    call(db, "create_queue", slices=1, ordered=True)
    send(db, key="huge")
    claim(db)
    send(db, 5000, key="huge")
    with db.transaction():
        before = index_entries_read(db)
        db.execute("TABLE furrow.queue_metrics")
        assert index_entries_read(db) - before < 100


def test_jobs_that_are_copied_in_with_their_places(db, ordered):
    db.execute("SELECT furrow.create_queue('source', ordered => true)")
    send(db, 3, key="k", queue="source")
    ack(db, claim(db, queue="source"), "source")
    copy = f"INSERT INTO {TABLE} SELECT * FROM furrow_queues.source ORDER BY id DESC"
    db.execute(copy)
    assert list(claim(db, 9)) == [2]

    db.execute(f"TRUNCATE {TABLE}")
    [first] = send(db, key="k")
    with pytest.raises(errors.CheckViolation, match="place conflicts"):
        db.execute(copy)
    claim(db)
    for place in (0, 1):
        with pytest.raises(errors.CheckViolation, match="place conflicts"):
            db.execute(f"INSERT INTO {TABLE} (key, payload, place) VALUES ('k', '0', {place})")
    assert one(db, f"SELECT array_agg(id) FROM {TABLE}") == [first]


@pytest.mark.parametrize("batch", [7, 1000])
def test_many_keys_keep_their_order(db, other, ordered, batch):
    """Small claims reach a job after its predecessor's ack, and large ones pass it before."""
    keys = [f"key {i % 100}" for i in range(500)]
    ids = call(db, "send", ["0"] * len(keys), keys=keys)
    key_of = dict(zip(ids, keys, strict=True))
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    updates = f"SELECT pg_stat_get_xact_tuples_updated('{TABLE}'::regclass)"
    done, promoted = [], 0
    while jobs := claim(db, batch):
        assert len({key_of[id] for id in jobs}) == len(jobs)
        with db.transaction():
            before = one(db, updates)
            assert ack(db, jobs) == len(jobs)
            promoted += one(db, updates) - before
        done += jobs
    assert sorted(done, key=key_of.get) == sorted(ids, key=key_of.get)
    assert promoted in (range(40) if batch == 7 else range(100, 400))


def test_a_purge_leaves_a_later_job_claimable(db, other, ordered):
    send(db, 2, key="k")
    claim(db)
    with other.transaction():
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        later = send(db, key="k")
        assert not claim(db)
        assert call(other, "purge_queue") == 2
    assert list(claim(db, 9)) == later


def test_a_claim_of_jobs_on_both_sides_of_a_backlog(db, ordered):
    """The claim after it checks on those jobs, and must not read what lies between them."""
    first = send(db, key="early")
    send(db, 100, key="huge")
    second = send(db, key="early")
    send(db, 5000, key="huge")
    jobs = claim(db, 9)
    assert ack(db, {first[0]: jobs[first[0]]}) == 1
    late = send(db, key="late")
    assert list(claim(db, 9)) == second + late
    jobs, read = entries_read(db)
    assert not jobs
    assert read < 20
