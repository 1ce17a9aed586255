"""Queues among roles, dumps, replicas, poolers and owners who alter things."""

import signal

import pytest
from effort import wait_until
from logs import CheckedCluster
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import ack, claim, counts, create, drain, send, settle

from devtools.cluster import one

TABLE = "furrow_queues.q"
NEEDS = {
    "send('q', '1')": {"INSERT"},
    "claim('q')": {"SELECT", "UPDATE"},
    "release('q', '{}')": {"SELECT", "UPDATE"},
    "extend('q', '{}')": {"SELECT", "UPDATE"},
    "resend('q', '{}')": {"SELECT", "UPDATE"},
    "ack('q', '{}')": {"SELECT", "DELETE"},
    "dead_jobs('q')": {"SELECT"},
    "drop_queue('q')": {"ownership"},
    "create_queue('r')": {"CREATE"},
}


@pytest.fixture
def user(db, other):
    """A connection of a role that has been granted nothing."""
    db.execute("CREATE ROLE someone")
    other.execute("SET ROLE someone")
    yield other
    other.execute("RESET ROLE")
    db.execute("DROP OWNED BY someone; DROP ROLE someone")


@pytest.mark.parametrize(
    "rights", ["INSERT", "SELECT", "UPDATE, DELETE", "SELECT, UPDATE", "SELECT, UPDATE, DELETE"]
)
def test_each_call_needs_the_rights_that_sql_would(db, user, rights):
    create(db)
    send(db, 2)
    db.execute(f"GRANT {rights} ON {TABLE} TO someone")
    assert counts(user) == ((2, 0, 0, 0) if "SELECT" in rights else (None,) * 4)
    for call, needed in NEEDS.items():
        if needed <= set(rights.split(", ")):
            user.execute(f"SELECT furrow.{call}")
        else:
            with pytest.raises(errors.InsufficientPrivilege):
                user.execute(f"SELECT furrow.{call}")


def test_row_security_is_not_bypassed(db, user):
    create(db)
    send(db)
    db.execute(f"GRANT ALL ON {TABLE} TO someone; ALTER TABLE {TABLE} ENABLE ROW LEVEL SECURITY")
    assert counts(user) == (None,) * 4
    for call in list(NEEDS)[:-2]:
        with pytest.raises(errors.FeatureNotSupported, match="row-level security"):
            user.execute(f"SELECT furrow.{call}")
    assert len(drain(db)) == 1


def test_an_ordinary_owner(db, user):
    db.execute("GRANT CREATE ON SCHEMA furrow_queues TO someone")
    create(user)
    ids = send(user)
    assert (counts(user), drain(user)) == ((1, 0, 0, 0), ids)
    user.execute("SELECT furrow.drop_queue('q')")


def replace_trigger(arguments, when="AFTER INSERT OR UPDATE"):
    return f"""CREATE OR REPLACE TRIGGER furrow_queue {when} ON {TABLE}
               FOR EACH ROW EXECUTE FUNCTION furrow.queue_trigger({arguments})"""


ALTERATIONS = {
    replace_trigger("3, 4, 10, off"): "format version 3, and this library knows only versions 1 to",
    replace_trigger("2, 4, 10, off"): "arguments of its trigger",
    replace_trigger("2, 4, 10, off, off, 1, x, 0"): "arguments of its trigger",
    replace_trigger("2, 4, 10, off, 'on', 1, 1, 0"): "must fire on DELETE",
    replace_trigger("2, 4, 10, off, off, 1, 1, 1"): r"B-tree on \(finished_at",
    f"ALTER TABLE {TABLE} DROP last_error": 'a column "last_error" of type text',
    f"ALTER TABLE {TABLE} ALTER priority TYPE bigint": 'a column "priority" of type smallint',
    replace_trigger("1, 0, 10, off"): "arguments of its trigger",
    replace_trigger("1"): "arguments of its trigger",
    replace_trigger("1, 4, 10, off", "AFTER INSERT"): "the trigger that create_queue made",
    f"DROP TRIGGER furrow_queue ON {TABLE}": "the trigger that create_queue made",
    f"CREATE RULE r AS ON DELETE TO {TABLE} DO INSTEAD NOTHING": "no rules",
    f"ALTER TABLE {TABLE} DROP key": "begin with the columns",
    f"ALTER TABLE {TABLE} ALTER payload TYPE text": "begin with the columns",
    f"ALTER TABLE {TABLE} ALTER id DROP IDENTITY": "must be an identity column",
    f"""DO $$ BEGIN EXECUTE (SELECT 'DROP INDEX ' || indexrelid::regclass FROM pg_index
            WHERE indrelid = '{TABLE}'::regclass AND NOT indisunique); END $$;
        CREATE INDEX ON {TABLE} (priority, slice, due_at DESC, id)""": "a B-tree on",
}


def test_an_altered_table_is_refused(db):
    create(db)
    create(db, "sound")
    ids = send(db, 3)
    for statement, detail in ALTERATIONS.items():
        with db.transaction(force_rollback=True):
            db.execute(statement)
            assert db.execute("SELECT name FROM furrow.queues WHERE ready = 0").fetchall() == [
                ("sound",)
            ]
            with pytest.raises(errors.ObjectNotInPrerequisiteState, match=detail):
                claim(db)
    assert drain(db) == ids


def test_a_table_that_is_reloaded_while_it_is_examined(db, other, background):
    """The claim looks up the trigger's function, and meanwhile hears that the table changed."""
    create(db)
    ids = send(db)
    with pytest.raises(errors.UndefinedObject):
        claim(other, queue="absent")
    with db.transaction():
        db.execute(f"LOCK pg_proc; GRANT SELECT ON {TABLE} TO PUBLIC")
        claiming = background.submit(claim, other)
        waiting = "SELECT bool_or(NOT granted) FROM pg_locks"
        wait_until(lambda: one(db, waiting))
        has_table = (
            f"SELECT count(*) FROM pg_locks WHERE relation = '{TABLE}'::regclass AND pid = %s"
        )
        assert one(db, has_table, other.info.backend_pid) == 1
    assert list(claiming.result()) == ids


def test_added_indexes_and_checks_are_kept_up(db):
    create(db)
    db.execute(
        f"""ALTER TABLE {TABLE} ADD CHECK (payload <> '3');
            CREATE UNIQUE INDEX ON {TABLE} (key);
            CREATE INDEX ON {TABLE} USING brin (leased_until)"""
    )
    with pytest.raises(errors.CheckViolation):
        send(db, 3)
    send(db, key="once")
    db.execute(f"ALTER TABLE {TABLE} ADD CHECK (attempts < 2)")
    assert settle(db, "release", claim(db)) == 1
    with pytest.raises(errors.UniqueViolation):
        send(db, key="once")
    with pytest.raises(errors.CheckViolation):
        claim(db)


def fill(db):
    """Two jobs in each state. Returns the ready and the leased."""
    create(db, slices=6, max_attempts=1, notify=True)
    send(db, 100)
    drain(db)
    send(db, 4)
    send(db, 2, delay="1 h")
    settle(db, "release", claim(db, 2))
    leased = claim(db, 2)
    return send(db, 2, key="k"), leased


def check_filled(db, ready, leased):
    row = "SELECT slices, max_attempts, notify, ready, leased, delayed, dead FROM furrow.queues"
    assert db.execute(row).fetchall() == [(6, 1, True, 2, 2, 2, 2)]
    assert (drain(db), ack(db, leased)) == (ready, 2)
    [new] = send(db)
    assert new > max(ready)
    assert drain(db) == [new]


def test_failover_and_a_restart_without_the_preload(server, fresh):
    with CheckedCluster(server) as standby, fresh.connect() as db:
        standby.follow(fresh)
        ready, leased = fill(db)
        with standby.connect() as replica:
            wait_until(lambda: counts(replica) == (2, 2, 2, 2))
            with pytest.raises(errors.ReadOnlySqlTransaction):
                claim(replica)
            fresh.stop(signal.SIGQUIT)
            assert one(replica, "SELECT pg_promote()")
            check_filled(replica, ready, leased)

    fresh.start({"shared_preload_libraries": ""})
    with fresh.connect() as db:
        hints = []
        db.add_notice_handler(lambda notice: hints.append(notice.message_hint))
        check_filled(db, ready, leased)
        assert ["shared_preload_libraries" in hint for hint in hints] == [True]


def test_jobs_that_logical_replication_brings_are_claimed(db, queue_cluster):
    db.execute("CREATE DATABASE subscriber")
    create(db)
    db.execute(f"CREATE PUBLICATION jobs FOR TABLE {TABLE}")
    db.execute("SELECT pg_create_logical_replication_slot('jobs', 'pgoutput')")
    with queue_cluster.connect(database="subscriber") as subscriber:
        subscriber.execute("CREATE EXTENSION pg_furrow")
        create(subscriber)
        assert claim(subscriber) == {}
        subscriber.execute(
            f"""CREATE SUBSCRIPTION jobs CONNECTION '{db.info.dsn}' PUBLICATION jobs
                WITH (create_slot = false, copy_data = false)"""
        )
        ids = send(db, 3)
        done = claim(db)
        ack(db, done)
        claim(db)
        wait_until(lambda: counts(subscriber) == (1, 1, 0, 0))
        assert drain(subscriber) == ids[2:]
        subscriber.execute("DROP SUBSCRIPTION jobs")
    db.execute("DROP PUBLICATION jobs")
    db.execute("DROP DATABASE subscriber WITH (FORCE)")
