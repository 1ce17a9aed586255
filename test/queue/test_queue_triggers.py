"""The triggers, foreign keys and columns that an owner adds to a queue's table."""

import pytest
from nodes import rows
from psycopg import errors
from queue_fixtures import *  # noqa: F403
from queue_work import ack, as_in_0_1_0, claim, counts, create, drain, send, settle

from devtools.cluster import one

TABLE = "furrow_queues.q"
LOG = """
    CREATE TABLE log (n serial, entry text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO log (entry) VALUES (concat_ws(' ', TG_NAME, TG_OP,
            OLD.id || '/' || OLD.attempts, NEW.id || '/' || NEW.attempts));
        RETURN NULL;
    END $$;
    CREATE FUNCTION note_all() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO log (entry) SELECT concat_ws(' ', TG_NAME, array_agg(payload ORDER BY id))
        FROM changed;
        RETURN NULL;
    END $$"""
WRITES = "INSERT OR UPDATE OR DELETE"


@pytest.fixture
def q(db):
    create(db, slices=1, max_attempts=2)
    db.execute(LOG)
    return db


def trigger(db, name, when, how="FOR EACH ROW", function="note", kind=""):
    db.execute(
        f"CREATE {kind} TRIGGER {name} {when} ON {TABLE} {how} EXECUTE FUNCTION {function}()"
    )


def logged(db):
    """What the triggers have noted since the last call."""
    gone = "WITH gone AS (DELETE FROM log RETURNING *) SELECT entry FROM gone ORDER BY n"
    return [entry for (entry,) in rows(db, gone)]


def live_through(db):
    """Calls every function that writes, on one job. Returns what each has logged."""
    seen = {}
    [job] = send(db)
    seen["send"] = logged(db)
    jobs = claim(db)
    seen["claim"] = logged(db)
    for verb in ("extend", "release"):
        assert settle(db, verb, jobs) == 1
        seen[verb] = logged(db)
    settle(db, "release", claim(db))
    logged(db)
    assert one(db, "SELECT furrow.resend('q', %s)", [job]) == 1
    seen["resend"] = logged(db)
    jobs = claim(db)
    logged(db)
    assert ack(db, jobs) == 1
    seen["ack"] = logged(db)
    return seen


def test_every_function_fires_row_and_statement_triggers(q):
    trigger(q, "r", f"AFTER {WRITES}")
    trigger(q, "b", f"BEFORE {WRITES}", "")
    trigger(q, "a", f"AFTER {WRITES}", "")
    changes = {
        "send": "INSERT 1/0",
        "claim": "UPDATE 1/0 1/1",
        "extend": "UPDATE 1/1 1/1",
        "release": "UPDATE 1/1 1/1",
        "resend": "UPDATE 1/2 1/0",
        "ack": "DELETE 1/1",
    }
    assert live_through(q) == {
        verb: [f"b {change[:6]}", f"r {change}", f"a {change[:6]}"]
        for verb, change in changes.items()
    }
    assert (claim(q), logged(q)) == ({}, ["b UPDATE", "a UPDATE"])


def test_conditions_and_column_lists(q):
    trigger(q, "attempts", "AFTER UPDATE OF attempts")
    trigger(q, "token", "AFTER UPDATE OF lease_token", "")
    trigger(q, "payload", "AFTER UPDATE OF payload, key")
    trigger(q, "revived", "AFTER UPDATE", "FOR EACH ROW WHEN (OLD.attempts > NEW.attempts)")
    trigger(q, "system", "AFTER INSERT", "FOR EACH ROW WHEN (NEW.xmin::text <> '0')")
    trigger(q, "never", "AFTER DELETE", "FOR EACH ROW WHEN (OLD.payload = '2')")
    trigger(q, "off", f"AFTER {WRITES}")
    q.execute(f"ALTER TABLE {TABLE} ENABLE REPLICA TRIGGER off")
    assert {verb: [e.split()[0] for e in log] for verb, log in live_through(q).items()} == {
        "send": ["system"],
        "claim": ["attempts", "token"],
        "extend": [],
        "release": ["token"],
        "resend": ["attempts", "revived", "token"],
        "ack": [],
    }


def test_transition_tables(q):
    for name, event, side in ("i", "INSERT", "NEW"), ("u", "UPDATE", "OLD"), ("d", "DELETE", "OLD"):
        trigger(q, name, f"AFTER {event}", f"REFERENCING {side} TABLE AS changed", "note_all")
    q.execute("SET work_mem = '64kB'")
    send(q, 3000)
    jobs = claim(q, 3000)
    assert ack(q, dict(list(jobs.items())[:2])) == 2
    everything = "{" + ",".join(map(str, range(1, 3001))) + "}"
    assert logged(q) == [f"i {everything}", f"u {everything}", "d {1,2}"]


def test_a_deferred_trigger_fires_at_commit(q):
    trigger(q, "late", f"AFTER {WRITES}", "INITIALLY DEFERRED FOR EACH ROW", kind="CONSTRAINT")
    with q.transaction():
        with q.transaction(force_rollback=True):
            send(q)
        send(q)
        assert (drain(q), logged(q)) == ([2], [])
    assert logged(q) == ["late INSERT 2/0", "late UPDATE 2/0 2/1", "late DELETE 2/1"]


def test_foreign_keys_and_deferrable_constraints(q):
    q.execute(
        f"""CREATE TABLE accounts (name text PRIMARY KEY); INSERT INTO accounts VALUES ('a'), ('b');
            ALTER TABLE {TABLE} ADD FOREIGN KEY (key) REFERENCES accounts ON DELETE CASCADE,
                ADD UNIQUE (key) INITIALLY DEFERRED;
            CREATE TABLE notes (job bigint REFERENCES {TABLE} ON DELETE CASCADE);
            CREATE TABLE holds (job bigint REFERENCES {TABLE})"""
    )
    with pytest.raises(errors.ForeignKeyViolation):
        send(q, key="nobody")
    with pytest.raises(errors.UniqueViolation):
        send(q, 2, key="a")
    with q.transaction():
        _, job = send(q, 2, key="a")
        ack(q, claim(q))
    send(q, key="b")
    q.execute("DELETE FROM accounts WHERE name = 'b'")
    q.execute(f"INSERT INTO notes VALUES ({job}); INSERT INTO holds VALUES ({job})")
    jobs = claim(q, 10)
    assert list(jobs) == [job]
    with pytest.raises(errors.ForeignKeyViolation):
        ack(q, jobs)
    q.execute("DELETE FROM holds")
    assert (ack(q, jobs), rows(q, "TABLE notes")) == (1, [])


def test_a_trigger_may_use_the_queue_and_may_fail(q):
    q.execute(
        f"""CREATE FUNCTION next_step() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF OLD.payload = '3' THEN TRUNCATE {TABLE}; END IF;
                PERFORM furrow.send('q', to_jsonb(OLD.payload::int + 1));
                RETURN NULL;
            END $$"""
    )
    trigger(q, "chain", "AFTER DELETE", function="next_step")
    send(q)
    assert [ack(q, claim(q)), ack(q, claim(q))] == [1, 1]
    with pytest.raises(errors.ObjectInUse):
        ack(q, claim(q))
    assert rows(q, f"SELECT payload, attempts FROM {TABLE}") == [(3, 1)]


def test_a_before_row_trigger_is_refused_where_it_would_fire(q):
    trigger(q, "early", "BEFORE UPDATE")
    ids = send(q)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match='BEFORE ROW trigger "early"'):
        claim(q)
    assert counts(q) == (1, 0, 0, 0)
    q.execute(f"ALTER TABLE {TABLE} DISABLE TRIGGER early")
    assert drain(q) == ids


def test_added_and_dropped_columns(q):
    send(q)
    q.execute(
        f"""CREATE DOMAIN needed AS int NOT NULL;
            ALTER TABLE {TABLE} ADD gone text DEFAULT 'x', ADD bare int, ADD tag text DEFAULT 't';
            ALTER TABLE {TABLE} DROP gone"""
    )
    send(q)
    assert settle(q, "release", claim(q)) == 1
    assert rows(q, f"SELECT bare, tag FROM {TABLE}") == [(None, "t")] * 2
    q.execute(
        f"""UPDATE {TABLE} SET bare = id;
            ALTER TABLE {TABLE} ADD n int GENERATED ALWAYS AS IDENTITY,
                ADD tried text GENERATED ALWAYS AS (attempts::text || tag) STORED"""
    )
    q.execute("""SELECT furrow.send('q', '{"a": 1}', 'k')""")
    taken = rows(q, "SELECT id, key, payload, attempt FROM furrow.claim('q', 3)")
    assert taken == [(2, None, 1, 1), (1, None, 1, 2), (3, "k", {"a": 1}, 1)]
    extras = f"SELECT bare, n IS NULL, tried FROM {TABLE} ORDER BY id"
    assert rows(q, extras) == [(1, False, "2t"), (2, False, "1t"), (None, False, "1t")]
    q.execute(f"DELETE FROM {TABLE}; ALTER TABLE {TABLE} ADD must needed")
    with pytest.raises(errors.NotNullViolation):
        send(q)


MISPLACED = f"""SELECT count(*) FROM {TABLE} JOIN furrow.slices(64) USING (slice)
                WHERE furrow.hash_code(key) NOT BETWEEN start_hash_code AND end_hash_code - 1"""
PLAIN_WRITES = {
    "insert": f"INSERT INTO {TABLE} (key, payload) VALUES ('acct', '2')",
    "another slice": f"INSERT INTO {TABLE} (key, slice, payload) VALUES ('acct', 99, '2')",
    "copy": f"COPY {TABLE} (key, payload) FROM PROGRAM 'echo acct,2' CSV",
    "replica": f"""SET session_replication_role = replica;
        INSERT INTO {TABLE} (key, payload) VALUES ('acct', '2')""",
    "update": f"""INSERT INTO {TABLE} (key, payload) VALUES ('other', '2');
        UPDATE {TABLE} SET key = 'acct'""",
    "merge": f"""MERGE INTO {TABLE} USING (SELECT) one ON false
        WHEN NOT MATCHED THEN INSERT (key, payload) VALUES ('acct', '2')""",
}


@pytest.mark.parametrize("old", [False, True], ids=["new queue", "old queue"])
@pytest.mark.parametrize("write", PLAIN_WRITES)
def test_plain_sql_gets_its_keys_slice(db, write, old):
    create(db, slices=64)
    if old:
        as_in_0_1_0(db)
    assert claim(db) == {}
    send(db, key="acct")
    db.execute(PLAIN_WRITES[write])
    send(db, key="acct")
    assert one(db, MISPLACED) == 0
    assert drain(db, batch=1) == [1, 2, 3]


@pytest.mark.parametrize("old", [False, True], ids=["new queue", "old queue"])
def test_what_triggers_see_of_a_plain_insert(db, old):
    """An old queue moves the job afterwards, which needs no more than the right to insert."""
    create(db, slices=64)
    if old:
        as_in_0_1_0(db)
    db.execute(
        f"""{LOG}; ALTER FUNCTION note SECURITY DEFINER; CREATE TABLE keys (key text PRIMARY KEY);
            ALTER TABLE {TABLE} ADD FOREIGN KEY (key) REFERENCES keys INITIALLY DEFERRED;
            GRANT INSERT ON {TABLE} TO pg_monitor"""
    )
    trigger(db, "r", f"AFTER {WRITES}")
    insert = f"SET LOCAL ROLE pg_monitor; INSERT INTO {TABLE} (key, payload) VALUES ('acct', '1')"
    with pytest.raises(errors.ForeignKeyViolation):
        db.execute(insert)
    db.execute(f"INSERT INTO keys VALUES ('acct'); {insert}, ('acct', '2')")
    moves = ["r UPDATE 2/0 2/0", "r UPDATE 3/0 3/0"] if old else []
    assert (logged(db), one(db, MISPLACED)) == (["r INSERT 2/0", "r INSERT 3/0", *moves], 0)


def test_a_job_that_an_earlier_trigger_has_changed(db):
    create(db, slices=64)
    as_in_0_1_0(db)
    db.execute(
        f"""CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                DELETE FROM {TABLE} WHERE id = 1; UPDATE {TABLE} SET payload = '9' WHERE id = 2;
                RETURN NULL;
            END $$"""
    )
    trigger(db, "a", "AFTER INSERT", function="meddle")
    db.execute(f"INSERT INTO {TABLE} (key, payload) SELECT 'acct', '0' FROM generate_series(1, 3)")
    assert (one(db, MISPLACED), drain(db)) == (0, [2, 3])


def test_dropping_the_trigger_leaves_an_ordinary_table(db):
    create(db)
    db.execute(f"DROP TRIGGER furrow_queue ON {TABLE}")
    assert rows(db, f"SELECT tgname FROM pg_trigger WHERE tgrelid = '{TABLE}'::regclass") == []
    db.execute(f"DROP TABLE {TABLE}")
