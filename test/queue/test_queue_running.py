"""Failures, times, payloads, history, metrics, and changing or migrating a queue."""

import itertools
from datetime import timedelta

import pytest
from effort import wait_until
from nodes import Site, rows
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import ack, as_in_0_1_0, call, claim, counts, create, drain, send, settle

from devtools.cluster import one

TABLE = "furrow_queues.q"
BLOCKED = "SELECT count(*) FROM pg_locks WHERE NOT granted"
OPTIONS = "SELECT * FROM furrow.queue_options WHERE name = 'q'"


def states(db):
    return dict(rows(db, "SELECT id, state FROM furrow.jobs('q')"))


def test_the_back_off_grows_to_its_limit_with_jitter(db):
    call(db, "create_queue", max_attempts=5, retry_delay="1 h", max_retry_delay="5 h")
    send(db, 100)
    waits = "SELECT extract(epoch FROM due_at - %s) / 3600 FROM furrow.jobs('q', 'delayed')"
    for limit in (1, 2, 4, 5):
        before = one(db, "SELECT clock_timestamp()")
        assert settle(db, "fail", claim(db, 100), f"within {limit}") == 100
        hours = sorted(float(wait) for (wait,) in db.execute(waits, [before]))
        assert len(hours) == 100
        assert claim(db) == {}
        assert 0.5 * limit <= hours[0] < 0.6 * limit < 0.9 * limit < hours[-1] < limit + 0.01
        db.execute(f"UPDATE {TABLE} SET due_at = now()")

    jobs = claim(db, 100)
    assert [settle(db, "fail", jobs, error) for error in ("é" * 5000, "stale")] == [100, 0]
    dead = "SELECT count(*), last_error FROM furrow.jobs('q', 'dead') GROUP BY 2"
    assert rows(db, dead) == [(100, "é" * 4096)]


@pytest.mark.parametrize("old", [False, True])
def test_giving_back_uses_no_attempt(db, old):
    create(db, max_attempts=1)
    if old:
        as_in_0_1_0(db)
    send(db)
    for _ in range(3):
        [(attempt, receipt)] = rows(db, "SELECT attempt, receipt FROM furrow.claim('q')")
        assert attempt == call(db, "release", [receipt], count_attempt=False) == 1
    assert counts(db) == (1, 0, 0, 0)


def test_run_at(db):
    create(db, slices=1)
    first = call(db, "send", "1")
    past = call(db, "send", "2", run_at="2000-01-01")
    call(db, "send", ["3", "4"], run_at="2999-01-01")
    assert drain(db) == [first, past]
    assert rows(db, "SELECT due_at = '2999-01-01' FROM furrow.jobs('q')") == [(True,)] * 2


def test_every_type_of_payload_and_name(db):
    create(db)
    payloads = ["'1'", "ARRAY['1']", "to_json(1)", "ARRAY[to_json(1)]", "to_jsonb(1)"]
    payloads += ["ARRAY[to_jsonb(1)]", "'1'::text", "'1'::varchar"]
    names = ["'q'", "'q'::text", "'q'::varchar", "'q'::name"]
    options = ["", ", 'k'", ", delay => '0'", ", priority => 1"]
    for name, payload, option in itertools.product(names, payloads, options):
        db.execute(f"SELECT furrow.send({name}, {payload}{option})")
    assert rows(db, "SELECT payload FROM furrow.claim('q', 999)") == [(1,)] * 128


def test_an_old_call_goes_to_the_old_function(site):
    """So the privileges that a user has set on that function still hold for it."""
    create(site.db)
    site.db.execute(
        f"""REVOKE ALL ON FUNCTION furrow.claim(text, integer, interval),
                furrow.send(text, jsonb, text, interval) FROM PUBLIC;
            GRANT ALL ON {TABLE} TO pg_monitor; SET ROLE pg_monitor"""
    )
    for name in ("'q'", "'q'::text", "'q'::varchar", "'q'::name"):
        for old in (f"claim({name})", f"claim({name}, lease => '1 s')", f"send({name}, '1')"):
            with pytest.raises(errors.InsufficientPrivilege, match="denied for function"):
                site.db.execute(f"SELECT furrow.{old}")


def test_a_large_batch_comes_back_whole(db):
    create(db)
    payloads = "SELECT to_jsonb(repeat(i::text, i % 7 * i)) AS p FROM generate_series(1, 1500) i"
    assert one(db, f"SELECT furrow.send('q', ARRAY({payloads}))") == list(range(1, 1501))
    claimed = rows(db, "SELECT payload FROM furrow.claim('q', 2000) ORDER BY id")
    assert claimed == rows(db, payloads)


def test_listing_cancelling_and_purging(db):
    call(db, "create_queue", slices=1, max_attempts=1, history="1 h")
    send(db, 4)
    send(db, delay="1 h")
    ack(db, claim(db))
    settle(db, "release", claim(db))
    leased = claim(db)
    assert states(db) == {1: "done", 2: "dead", 3: "leased", 4: "ready", 5: "delayed"}
    assert counts(db) == (1, 1, 1, 1)
    for id, state in states(db).items():
        assert one(db, "SELECT id FROM furrow.jobs('q', %s)", state) == id
    assert call(db, "cancel", [1, 2, 3, 3, 4, 99]) == 3
    assert (states(db), ack(db, leased)) == ({1: "done", 5: "delayed"}, 0)
    assert (call(db, "purge_queue"), states(db)) == (2, {})


def test_the_history_is_kept_for_its_time(db, other):
    call(db, "create_queue", ordered=True, history="1 h")
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    ids = send(db, 3, key="k") + send(db, 300)
    assert sorted(drain(db)) == ids
    assert states(db) == dict.fromkeys(ids, "done")
    db.execute(f"UPDATE {TABLE} SET finished_at = now() - interval '2 h' WHERE id > 3")

    with db.transaction(force_rollback=True):
        ack(db, {})
    for left in (203, 103, 3, 3):
        ack(db, {})
        assert len(states(db)) == left
    read = f"""SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
               WHERE indrelid = '{TABLE}'::regclass"""
    with db.transaction():
        before = one(db, read)
        ack(db, {})
        assert one(db, read) == before

    call(db, "alter_queue", history="0")
    send(db)
    assert (len(drain(db)), states(db)) == (1, {})


def test_metrics_do_not_read_the_backlog(db):
    create(db)
    send(db, 10000)
    ack(db, claim(db, 5))
    settle(db, "fail", claim(db, 2), "no")
    db.execute(f"INSERT INTO {TABLE} (payload, due_at) VALUES ('0', now() - interval '1 h')")
    metrics = """SELECT sent, claimed, acked, failed, waiting_claims,
                     oldest_age BETWEEN '1 h' AND '2 h' FROM furrow.queue_metrics"""
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
               WHERE relnamespace = 'furrow_queues'::regnamespace"""
    with db.transaction():
        before = one(db, read)
        assert rows(db, metrics) == [(10001, 7, 5, 2, 0, True)]
        assert 0 < one(db, read) - before < 30
    db.execute("SELECT pg_stat_force_next_flush()")
    assert one(db, "SELECT estimated_jobs FROM furrow.queue_metrics") == 9996
    assert len(drain(db, 10000)) >= 9994


def test_creating_if_not_there(db, other, background):
    with db.transaction():
        call(db, "create_queue", slices=2, if_not_exists=True)
        second = background.submit(call, other, "create_queue", slices=3, if_not_exists=True)
        wait_until(lambda: one(db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    second.result()
    call(db, "create_queue", if_not_exists=True)
    assert one(db, "SELECT slices FROM furrow.queues") == 2


def test_altering_a_queue(db):
    create(db, slices=1)
    second, hour = timedelta(seconds=1), timedelta(hours=1)
    assert rows(db, OPTIONS) == [("q", 2, 1, 10, False, False, second, hour, timedelta())]
    first, *rest = send(db, 3, key="k")
    call(db, "alter_queue", max_attempts=1, retry_delay="1 h")
    call(db, "alter_queue", notify=True, ordered=True, history="2 days")
    assert rows(db, OPTIONS) == [("q", 2, 1, 1, True, True, hour, hour, 48 * hour)]

    assert settle(db, "release", claim(db, 9)) == 1
    assert (counts(db), call(db, "cancel", [first]), drain(db)) == ((2, 0, 0, 1), 1, rest)
    with pytest.raises(errors.FeatureNotSupported, match="cannot be made unordered"):
        call(db, "alter_queue", ordered=False)


def test_migrating_a_queue_of_the_first_release(queue_cluster, tmp_path):
    with Site(queue_cluster, extension=False) as site, site.sibling() as copy:
        db = site.db
        db.execute("CREATE EXTENSION pg_furrow VERSION '0.1.0'")
        create(db, slices=1)
        assert len(db.execute(f"TABLE {TABLE}").description) == 9
        as_in_0_1_0(db)
        db.execute(f"ALTER TABLE {TABLE} ADD note text DEFAULT 'mine'")
        ids = send(db, 4, key="k")
        held = claim(db)
        db.execute("ALTER EXTENSION pg_furrow UPDATE")

        call(db, "alter_queue", max_attempts=7)
        assert rows(db, "SELECT DISTINCT priority, last_error FROM furrow.jobs('q')") == [(0, None)]
        for new in [
            "send('q', '1', priority => 1)",
            "send('q', '1', unique_key => 'u')",
            "fail('q', '{}', '')",
            "alter_queue('q', ordered => true)",
            "alter_queue('q', history => '1 h')",
        ]:
            with pytest.raises(errors.ObjectNotInPrerequisiteState, match="migrate_queue"):
                db.execute(f"SELECT furrow.{new}")

        assert [call(db, "migrate_queue") for _ in range(2)] == [True, False]
        call(db, "alter_queue", ordered=True, retry_delay="0")
        urgent = call(db, "send", "1", priority=1, unique_key="u")
        assert rows(db, f"SELECT DISTINCT note FROM {TABLE}") == [("mine",)]

        queue_cluster.client("pg_dump", "-f", tmp_path / "dump", site.name)
        queue_cluster.client("psql", "-XvON_ERROR_STOP=1", "-f", tmp_path / "dump", copy.name)
        for each in (db, copy.db):
            assert rows(each, OPTIONS)[0][:6] == ("q", 2, 1, 7, False, True)
            assert call(each, "send", "2", unique_key="u") == urgent
            assert drain(each) == [urgent]
            assert settle(each, "fail", held, "again") == 1
            assert drain(each) == ids


def test_a_column_in_the_way_of_a_migration(db):
    create(db)
    as_in_0_1_0(db)
    db.execute(f"ALTER TABLE {TABLE} ADD priority text")
    ids = send(db)
    with pytest.raises(errors.DuplicateColumn, match="priority"):
        call(db, "migrate_queue")
    assert drain(db) == ids


def test_a_purge_and_an_ack_do_not_deadlock(queue_cluster, db, other, background):
    """The rows lie in the order 3, 2, 1. The lock on 2 only fixes the timing."""
    create(db, slices=1)
    send(db, 3)
    jobs = claim(db, 3)
    for id in (3, 2, 1):
        call(db, "extend", [jobs[id]], "2 h")
    with queue_cluster.connect() as admin:
        with db.transaction():
            db.execute(f"SELECT FROM {TABLE} WHERE id = 2 FOR UPDATE")
            purged = background.submit(call, admin, "purge_queue")
            wait_until(lambda: one(db, BLOCKED) == 1)
            acked = background.submit(ack, other, jobs)
            wait_until(lambda: one(db, BLOCKED) == 2)
        assert [purged.exception(), acked.exception()] == [None, None]
        assert purged.result() + acked.result() == 3


@pytest.mark.parametrize(
    ("revoked", "statement"),
    [
        ("claim(text, integer, interval)", "claim('q', wait => '0')"),
        ("send(text, jsonb, text, interval)", "send('q', '1'::json)"),
        ("send(text, jsonb[], text, interval)", "send('q', ARRAY['1'], priority => 0)"),
        ("release(text, text[], interval)", "release('q', '{}', count_attempt => true)"),
        ("create_queue(text, integer, integer, boolean)", "create_queue('r', ordered => false)"),
    ],
)
def test_a_revoke_outlasts_the_update(queue_cluster, revoked, statement):
    with Site(queue_cluster, extension=False) as site:
        site.db.execute(
            f"""CREATE EXTENSION pg_furrow VERSION '0.1.0'; SELECT furrow.create_queue('q');
                GRANT ALL ON {TABLE} TO pg_monitor; GRANT ALL ON SCHEMA furrow_queues TO pg_monitor;
                REVOKE ALL ON FUNCTION furrow.{revoked} FROM PUBLIC"""
        )
        site.db.execute("ALTER EXTENSION pg_furrow UPDATE; SET ROLE pg_monitor")
        with pytest.raises(errors.InsufficientPrivilege):
            site.db.execute(f"SELECT furrow.{statement}")


@pytest.mark.parametrize("change", [{"history": "0"}, {"ordered": True}], ids=str)
def test_altering_fires_triggers_with_the_callers_search_path(db, change):
    """The trigger names its table as the manual's does."""
    call(db, "create_queue", history="1 h")
    db.execute(
        f"""CREATE TABLE seen (id bigint);
            CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN INSERT INTO seen VALUES (OLD.id); RETURN NULL; END $$;
            CREATE TRIGGER keep AFTER UPDATE OR DELETE ON {TABLE}
                FOR EACH ROW EXECUTE FUNCTION keep()"""
    )
    send(db, 2, key="k")
    ack(db, claim(db))
    db.execute("TRUNCATE seen")
    call(db, "alter_queue", **change)
    assert one(db, "SELECT count(*) FROM seen") == 1


def test_overlapping_acks_prune_as_much_as_they_add(db, other):
    call(db, "create_queue", slices=1, history="1 h")
    send(db, 1400)
    ack(db, claim(db, 1000))
    db.execute(f"UPDATE {TABLE} SET finished_at = now() - interval '2 h' WHERE id <= 1000")
    first, second = claim(db, 200), claim(db, 200)
    with other.transaction():
        assert ack(other, first) == ack(db, second) == 200
    assert one(db, "SELECT count(*) FROM furrow.jobs('q', 'done')") <= 1000


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ("ALTER TABLE {} ALTER key SET NOT NULL", errors.NotNullViolation),
        ("ALTER TABLE {} ADD CHECK (payload <> '3')", errors.CheckViolation),
        ("CREATE UNIQUE INDEX ON {} (key)", errors.UniqueViolation),
        ("INSERT INTO {} (id, payload) VALUES (3, '0')", errors.UniqueViolation),
    ],
)
def test_a_batch_is_held_to_every_constraint(db, change, error):
    create(db)
    db.execute(change.format(TABLE))
    with pytest.raises(error):
        call(db, "send", ["1", "2", "3"], keys=["a", "a", None])
