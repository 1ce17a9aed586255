"""Claims skip what is finished, and never what is not."""

import random

import pytest
from effort import SEED, wait_until
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import ack, claim, counts, create, drain, entries_read, send, settle

from devtools.cluster import one

INSERT = "INSERT INTO furrow_queues.q (due_at, payload) VALUES ('2000-01-01', '0') RETURNING id"


def churn(db, jobs=2000):
    """Leaves finished entries in the index, and the marks beyond them."""
    ids = send(db, jobs)
    assert sorted(drain(db)) == ids


@pytest.mark.parametrize(
    "held",
    [
        "SELECT 1",
        "SELECT furrow.send('q', array_fill('0'::jsonb, '{500}'))",
        "SELECT furrow.claim('q', 500)",
        "SELECT FROM furrow_queues.q WHERE id = 1 FOR UPDATE",
    ],
)
def test_a_long_transaction_does_not_lengthen_claims(db, other, held):
    create(db, slices=1)
    send(db, 500)
    other.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {held}")
    drain(db)
    churn(db, 5000)
    send(db, 20)
    jobs, entries = entries_read(db, 10)
    assert len(jobs) == 10
    assert 10 <= entries <= 14

    other.execute("COMMIT" if "send" in held else "ROLLBACK")
    ready = counts(db)[0]
    assert ready == 10 + (500 if "500" in held else "UPDATE" in held)
    assert len(drain(db)) == ready


def test_a_claim_on_an_idle_queue_reads_no_entry(db):
    create(db, slices=64)
    send(db, 2000, delay="1 h")
    churn(db)
    assert entries_read(db) == ({}, 0)
    with db.transaction():
        assert (claim(db), one(db, "SELECT pg_current_xact_id_if_assigned()")) == ({}, None)


def test_a_busy_key_does_not_slow_the_others(db):
    create(db, slices=64)
    send(db, 10000, key="busy")
    [wanted] = send(db, key="quiet")
    claims = [entries_read(db) for _ in range(64)]
    assert any(wanted in jobs for jobs, _ in claims)
    assert max(entries for _, entries in claims) <= 8


def test_many_claims_in_one_transaction_do_not_reread_each_other(db):
    create(db, slices=1)
    send(db, 1000)
    with db.transaction():
        db.execute("SELECT count(*) FROM generate_series(1, 900) i, furrow.claim('q', i / i)")
        jobs, entries = entries_read(db)
    assert (list(jobs), entries) == ([901], 2)


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("prepared", [False, True])
def test_a_late_ending_strands_nothing(db, other, ending, prepared):
    create(db, slices=1)
    taken = send(db, 3)
    other.execute("BEGIN")
    assert list(claim(other, 3)) == taken
    late = send(other, 3)
    if prepared:
        other.execute("PREPARE TRANSACTION 'late'")
    churn(db)
    other.execute(ending + " PREPARED 'late'" * prepared)
    assert drain(db) == (late if ending == "COMMIT" else taken)


@pytest.mark.parametrize("meanwhile", ["nothing", "another claim", "eviction"])
def test_a_job_that_arrives_behind_a_running_claim(db, other, queue_cluster, background, meanwhile):
    create(db, slices=1)
    send(db)
    # This stops a claim after it has read the mark and the index, and before it publishes.
    pause = "attempts = 0 OR pg_advisory_xact_lock_shared(1) IS NOT NULL"
    db.execute(f"ALTER TABLE furrow_queues.q ADD CHECK ({pause}); SELECT pg_advisory_lock(1)")
    paused = background.submit(claim, other)
    wait_until(lambda: one(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))

    with queue_cluster.connect() as sender, sender.transaction():
        late = one(sender, INSERT)
        if meanwhile == "eviction":
            for filler in range(
                one(db, "SELECT current_setting('furrow.queue_marks')::int") // 1024
            ):
                create(db, str(filler), slices=1024)
                claim(db, queue=str(filler))
        if meanwhile != "nothing":
            assert claim(db, int(meanwhile == "another claim")) == {}
        db.execute("SELECT pg_advisory_unlock(1)")
        assert len(paused.result()) == 1
    assert drain(db) == [late]


def test_a_claim_that_fails_on_a_long_walk_has_shortened_the_next(db, other):
    """Or a statement timeout could cancel every claim on the slice, for ever."""
    create(db, slices=1)
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    send(db, 8000)
    db.execute("DELETE FROM furrow_queues.q")
    ids = send(db)
    with pytest.raises(errors.CheckViolation):
        db.execute("ALTER TABLE furrow_queues.q ADD CHECK (attempts = 0); SELECT furrow.claim('q')")
    jobs, entries = entries_read(db)
    assert (list(jobs), entries < 4000) == (ids, True)


def test_overlapping_snapshots_do_not_lengthen_claims(db, other, queue_cluster):
    create(db, slices=1)
    with queue_cluster.connect() as third:
        for reader in [other, third] * 2:
            reader.execute("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            churn(db, 1000)
            db.execute("VACUUM furrow_queues.q")
            send(db)
            jobs, entries = entries_read(db)
            assert (ack(db, jobs), entries <= 3) == (1, True)


def test_a_job_that_this_transaction_has_edited_can_be_claimed(db):
    create(db, slices=1)
    send(db)
    with db.transaction(force_rollback=True):
        db.execute("UPDATE furrow_queues.q SET payload = '2'")
        assert len(claim(db)) == 1
    assert len(claim(db)) == 1


def test_a_claim_undone_by_a_savepoint_is_free_at_once(db, other):
    create(db, slices=1)
    ids = send(db, 2)
    with other.transaction():
        with other.transaction(force_rollback=True):
            claim(other, 2)
            churn(db)
        assert list(claim(db)) + list(claim(other)) == ids


def test_an_old_snapshot_claims_only_what_it_sees_and_hides_nothing(db, other):
    create(db, slices=1)
    gone, seen = send(db, 2)
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert list(claim(db)) == [gone]
    unseen = send(db, 50)
    assert list(claim(other, 100)) == [seen]
    assert drain(db) == unseen


@pytest.mark.parametrize(
    "statement",
    [
        INSERT,
        f"SET session_replication_role = replica; {INSERT}",
        "UPDATE furrow_queues.q SET due_at = '-infinity'",
        "COPY furrow_queues.q (due_at, payload) FROM PROGRAM 'echo 2000-01-01,0' CSV",
        f"""ALTER TABLE furrow_queues.q DISABLE TRIGGER ALL; {INSERT};
            ALTER TABLE furrow_queues.q ENABLE ALWAYS TRIGGER furrow_queue""",
        f"""ALTER TABLE furrow_queues.q DISABLE TRIGGER ALL;
            ALTER TABLE furrow_queues.q ENABLE ALWAYS TRIGGER furrow_queue;
            SELECT furrow.claim('q');
            ALTER TABLE furrow_queues.q DISABLE TRIGGER ALL; {INSERT};
            ALTER TABLE furrow_queues.q ENABLE ALWAYS TRIGGER furrow_queue""",
        "ALTER TABLE furrow_queues.q ALTER due_at TYPE timestamptz USING '2000-01-01'",
    ],
    ids=["insert", "replica", "update", "copy", "no trigger", "no trigger twice", "rewrite"],
)
def test_plain_sql_can_add_a_job_behind_the_mark(db, other, statement):
    create(db, slices=1)
    send(db, delay="1 h")
    churn(db, 100)
    other.execute(statement)
    assert len(drain(db)) == 1
    assert entries_read(db) == ({}, 0)


@pytest.mark.parametrize("statement", ["TRUNCATE", "DELETE FROM"])
def test_emptying_the_table_can_be_rolled_back(db, statement):
    create(db)
    ids = send(db, 100)
    with db.transaction(force_rollback=True):
        db.execute(f"{statement} furrow_queues.q")
        assert claim(db) == {}
    assert sorted(drain(db)) == ids


@pytest.mark.parametrize(
    "statement",
    [
        "VACUUM furrow_queues.q",
        "VACUUM FULL furrow_queues.q",
        "VACUUM FULL pg_trigger",
        "REINDEX TABLE CONCURRENTLY furrow_queues.q",
        "UPDATE furrow_queues.q SET payload = '7'",
    ],
)
def test_maintenance_keeps_jobs_and_receipts(db, queue_cluster, statement):
    create(db)
    churn(db, 100)
    ids = send(db, 20)
    jobs = claim(db, 10)
    with queue_cluster.connect() as new:
        new.execute(statement)
        assert ack(db, jobs) == 10
        assert sorted([*jobs, *drain(db)]) == ids
    with queue_cluster.connect() as new:
        assert send(new) == drain(db)


def test_without_the_trigger_claims_warn_and_walk(db):
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_hint))
    create(db)
    db.execute("ALTER TABLE furrow_queues.q DISABLE TRIGGER ALL")
    churn(db, 100)
    assert [one(db, INSERT)] == drain(db)
    assert warnings == ["Run ALTER TABLE furrow_queues.q ENABLE ALWAYS TRIGGER furrow_queue."]


class Session:
    """A connection that stays in a transaction for a while, and nests savepoints in it."""

    def __init__(self, connection):
        self.db = connection
        self.depth = 0

    def step(self, dice):
        db, roll = self.db, dice.random()
        if roll < 0.12:
            db.execute("SAVEPOINT s" if self.depth else "BEGIN")
            self.depth += 1
        elif roll < 0.17 and self.depth:
            self.depth -= 1
            endings = ["RELEASE s", "ROLLBACK TO s; RELEASE s"]
            db.execute(dice.choice(endings if self.depth else ["COMMIT", "ROLLBACK"]))
        elif roll < 0.45:
            send(db, dice.randint(1, 6), dice.choice([None, "a", "b"]))
        elif roll < 0.5:
            db.execute(INSERT)
        elif roll < 0.55:
            db.execute("SELECT FROM furrow_queues.q LIMIT 2 FOR UPDATE SKIP LOCKED")
        else:
            self.claim_and_check(dice)

    def claim_and_check(self, dice):
        """Plain SQL, which knows nothing of marks, says what the claim must find."""
        db, count = self.db, dice.choice([1, 3, 1000])
        db.execute("SAVEPOINT oracle" if self.depth else "BEGIN")
        free = db.execute(
            """SELECT slice, id FROM furrow_queues.q WHERE due_at <= clock_timestamp()
               ORDER BY due_at, id FOR UPDATE SKIP LOCKED"""
        ).fetchall()
        db.execute("ROLLBACK TO oracle; RELEASE oracle" if self.depth else "ROLLBACK")

        jobs = claim(db, count)
        assert len(jobs) == min(count, len(free))
        slices = {id: slice for slice, id in free}
        for slice in set(slices.values()):
            taken = [id for id in jobs if slices[id] == slice]
            assert taken == [id for where, id in free if where == slice][: len(taken)]
        assert settle(db, dice.choice(["ack", "ack", "ack", "release"]), jobs) == len(jobs)


@pytest.mark.parametrize("slices", [1, 3])
def test_claims_agree_with_plain_sql(db, queue_cluster, slices):
    """More open transactions than a mark has spans."""
    dice = random.Random(SEED + slices)
    create(db, slices=slices, max_attempts=1000)
    sessions = [Session(queue_cluster.connect()) for _ in range(12)]
    try:
        for _ in range(900):
            dice.choice(sessions).step(dice)
    finally:
        for session in sessions:
            session.db.execute("COMMIT" if session.depth else "SELECT")
            session.db.close()
    assert counts(db)[0] == len(drain(db))
    assert counts(db) == (0, 0, 0, 0)
