"""pg_furrow convert beside clients, old snapshots and DDL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from conversions import (
    ACCOUNTS,
    AFTER_THE_SWAP,
    CONVERT,
    WHILE_LOGGING,
    WHILE_MIRRORING,
    application,
    await_message,
    kill_at,
    leftovers,
    let_work,
    old_snapshot,
    stop_at,
    tablets,
    while_mirroring,
    work_table,
)
from effort import wait_until
from logs import CheckedCluster
from nodes import ROWS, Site, checksum, finish, rows

from devtools.cluster import one

TO_FOUR = [*CONVERT, "--tablets", 4]
REPEATED = "a write could not be repeated"
SNAPSHOT_TOO_OLD = "40001: could not serialize access due to a concurrent copy of the table"
either_phase = pytest.mark.parametrize(
    "phase", [WHILE_LOGGING, WHILE_MIRRORING], ids=["log", "mirror"]
)


@pytest.fixture
def db(site):
    site.db.execute(ACCOUNTS)
    return site.db


@pytest.mark.parametrize(
    "load",
    [{}, {"rate": None, "clients": 8}, {"isolation": "REPEATABLE READ"}],
    ids=["steady", "saturated", "repeatable-read"],
)
def test_clients_notice_nothing(site, db, load):
    repeats = []
    with application(site, **load) as app:
        for layout in (["--tablets", 8], ["--tablets", 2], ["--plain"]):
            let_work(app)
            repeats.append(site.tool(*CONVERT, *layout, "--slices", 10).stderr.count(REPEATED))
        let_work(app)
    errors = app.errors
    if "isolation" in load and max(repeats) >= 3:
        # As the manual says.  test_one_busy_row_under_repeatable_read brings it about.
        del errors[SNAPSHOT_TOO_OLD]
    assert (app.faults(), errors, leftovers(site)) == ([], {}, [])


def test_serializable_clients_get_no_other_errors(site, db):
    with application(site, isolation="SERIALIZABLE", rate=100) as app:
        let_work(app)
        site.tool(*TO_FOUR)
        let_work(app)
    assert app.faults() == []
    assert {error[:5] for error in app.errors} <= {"40001"}


def test_one_busy_row_under_repeatable_read(site, db):
    """Each time, the writer has a snapshot under which the copy is out of date."""
    bump = "UPDATE accounts SET balance = balance + 1 WHERE id = 1"
    stop_at(site, "CREATE OR REPLACE FUNCTION%BEGIN\n  BEGIN%")  # back to logging
    writer, outcomes = old_snapshot(site), []
    process = site.start(*TO_FOUR)
    for _ in range(4):
        wait_until(lambda: one(db, "SELECT count(*) FROM pg_class WHERE relname ~ '_horizon$'"))
        db.execute("SELECT pg_advisory_lock(1)")
        try:
            outcomes.append(writer.execute(bump).rowcount)
        except psycopg.errors.SerializationFailure:
            break
        writer.execute("COMMIT")
        wait_until(lambda: site.sessions("wait_event = 'advisory'"))
        writer.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.execute("SELECT pg_advisory_unlock(1)")
    writer.close()
    db.execute("SELECT pg_advisory_unlock(1)")
    finish(process)
    assert (outcomes, one(db, "SELECT sum(balance) FROM accounts")) == ([1, 1, 1], 3)


def test_predicate_locks_are_not_dropped(site, db):
    with while_mirroring(site, *TO_FOUR):
        pass
    holder, first = old_snapshot(site), site.connect()
    process = site.start(*CONVERT, "--plain")
    await_message(process, "waiting for older transactions")
    second = old_snapshot(site, "SERIALIZABLE")
    first.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT sum(balance) FROM accounts")
    first.execute("UPDATE accounts SET balance = -1 WHERE id = 1; COMMIT")
    holder.close()
    await_message(process, "no serializable transaction")
    second.execute("SELECT sum(balance) FROM accounts")
    with pytest.raises(psycopg.errors.SerializationFailure):
        second.execute("UPDATE accounts SET balance = -1 WHERE id = 2; COMMIT")
    second.close()
    finish(process)


def test_every_snapshot_sees_its_own_rows(site, db):
    oldest, at_first = old_snapshot(site), checksum(db, "accounts")
    db.execute("DELETE FROM accounts WHERE id = 2")
    process = site.start(*TO_FOUR)
    assert str(oldest.info.backend_pid) in await_message(process, "waiting for older")

    db.execute("UPDATE accounts SET balance = 1 WHERE id < 50")
    newer, in_between = old_snapshot(site), checksum(db, "accounts")
    db.execute("DELETE FROM accounts WHERE id = 3; INSERT INTO accounts VALUES (-1)")
    db.execute("UPDATE accounts SET balance = 2")
    assert (tablets(site), checksum(oldest, "accounts")) == (0, at_first)
    oldest.close()
    finish(process)
    assert (tablets(site), checksum(newer, "accounts")) == (4, in_between)


def test_a_writer_whose_snapshot_is_older_than_the_copy(site, db):
    old = old_snapshot(site)
    process = site.start(*TO_FOUR)
    await_message(process, "waiting for older")
    old.execute("UPDATE accounts SET balance = 7 WHERE id = 1; COMMIT")
    assert REPEATED in finish(process).stderr
    assert rows(db, "SELECT id, balance FROM accounts WHERE balance <> 0") == [(1, 7)]


@pytest.mark.parametrize("layout", [[4], [3, "--drop-primary-key"]], ids=["hash", "range"])
def test_a_deferred_key_of_the_copy_does_not_fail_a_commit(site, db, layout):
    """The writer cannot delete the old row from the copy, where the new one then duplicates it."""
    db.execute("""DROP TABLE entries; ALTER TABLE accounts DROP CONSTRAINT accounts_pkey,
        ADD PRIMARY KEY (id) DEFERRABLE INITIALLY DEFERRED""")
    old = old_snapshot(site)
    process = site.start(*CONVERT, "--tablets", *layout)
    await_message(process, "waiting for older")
    old.execute("INSERT INTO accounts (id, balance) VALUES (1, 7)")
    old.execute("DELETE FROM accounts WHERE id = 1 AND balance = 0; COMMIT")
    finish(process)
    assert rows(db, "SELECT balance FROM accounts WHERE id = 1") == [(7,)]


def test_an_identity_keeps_its_sequence(site):
    db, caller = site.db, site.connect()
    db.execute("CREATE TABLE accounts (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)")
    db.execute("PREPARE add AS INSERT INTO accounts DEFAULT VALUES RETURNING id; EXECUTE add")
    stop_at(site, "%RENAME TO furrow_convert_%_old%")
    db.execute("SELECT pg_advisory_lock(1)")
    process = site.start(*TO_FOUR)
    wait_until(lambda: site.sessions("wait_event = 'advisory'"))
    with ThreadPoolExecutor() as pool:
        drawn = pool.submit(one, caller, "SELECT nextval('accounts_id_seq')")
        wait_until(lambda: one(db, "SELECT pg_blocking_pids(%s)", caller.info.backend_pid))
        db.execute("SELECT pg_advisory_unlock(1)")
        assert drawn.result() == 2
    finish(process)
    assert rows(db, "SELECT lastval(), currval('accounts_id_seq')") == [(1, 1)]
    assert (tablets(site), one(db, "EXECUTE add")) == (4, 3)


def test_a_transaction_without_a_snapshot_is_not_waited_for(site, db):
    site.connect().execute("BEGIN; CREATE TABLE unrelated ()")
    with application(site) as app:
        site.tool(*TO_FOUR)
    assert (tablets(site), app.faults()) == (4, [])


def test_autovacuum_is_driven_out(fresh):
    fresh.start({"autovacuum": "on", "autovacuum_naptime": 1})
    with Site(fresh) as site:
        site.db.execute(f"""{ACCOUNTS}; UPDATE entries SET note = repeat('x', 1500);
            INSERT INTO entries SELECT e.* FROM entries e, generate_series(1, 20);
            ALTER TABLE entries
                SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)""")
        site.db.execute("SELECT pg_stat_force_next_flush()")
        running = "SELECT count(*) FROM pg_stat_activity WHERE query ~ '^autovacuum.*entries'"
        wait_until(lambda: one(site.db, running))
        site.tool(*TO_FOUR)
        assert "canceling autovacuum task" in fresh.log.read_text()


def test_an_old_snapshot_on_a_standby_is_cancelled(server):
    with CheckedCluster(server) as primary, CheckedCluster(server) as standby:
        site = Site(primary.create())
        site.db.execute(ACCOUNTS)
        standby.follow(primary, {"max_standby_streaming_delay": 0})
        with site, standby.connect(database=site.name) as watcher:
            old = standby.connect(database=site.name)
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            site.tool(*TO_FOUR)
            end = one(site.db, "SELECT pg_current_wal_lsn()")
            wait_until(lambda: one(watcher, "SELECT pg_last_wal_replay_lsn() >= %s", end))
            with pytest.raises(psycopg.OperationalError):
                old.execute("SELECT count(*) FROM accounts")


def test_a_long_transaction_holds_up_the_tool_and_not_the_clients(site, db):
    report = site.connect()
    report.execute("BEGIN; LOCK entries IN ACCESS SHARE MODE")
    process = site.start(*TO_FOUR, "--lock-timeout", 0.05)
    assert f"process {report.info.backend_pid}" in await_message(process, "entries")
    wait_until(lambda: site.sessions("query LIKE '%virtualtransaction = ANY%'"))
    db.execute("SET lock_timeout = 1; UPDATE accounts SET balance = 1; TABLE entries; RESET ALL")
    report.execute("UPDATE accounts SET balance = balance + 1; COMMIT")
    finish(process)
    assert (tablets(site), one(db, "SELECT sum(balance) FROM accounts")) == (4, 2 * ROWS)

    report.execute("BEGIN; LOCK accounts IN ROW EXCLUSIVE MODE")
    impatient = [*CONVERT, "--plain", "--lock-timeout", 0.05, "--retries", 0]
    assert "lock timeout" in site.tool(*impatient, status=1).stderr


@either_phase
def test_every_kind_of_write(site, db, phase):
    writer = site.role()
    db.execute(f"""DROP TABLE entries; GRANT ALL ON accounts TO {writer};
        ALTER TABLE accounts ADD UNIQUE (id, name) DEFERRABLE INITIALLY DEFERRED;
        CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE accounts SET balance = 5 WHERE id = NEW.id - 1; RETURN NULL; END';
        CREATE TRIGGER again AFTER INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION again()""")
    kill_at(site, phase, *TO_FOUR)
    db.execute(f"""SET ROLE {writer};
        UPDATE accounts SET id = -id WHERE id < 10; DELETE FROM accounts WHERE id IN (20, 21);
        INSERT INTO accounts VALUES (21), (20), (30) ON CONFLICT (id) DO UPDATE SET name = 'twice';
        MERGE INTO accounts USING (VALUES (40)) v (i) ON id = i WHEN MATCHED THEN DELETE;
        UPDATE accounts SET name = repeat('long', 10000) WHERE id = 50;
        RESET ROLE; SET session_replication_role = replica;
        UPDATE accounts SET balance = 9 WHERE id = 60; RESET session_replication_role""")
    db.execute("BEGIN; DELETE FROM accounts WHERE id > 100; ROLLBACK")
    with db.cursor().copy("COPY accounts (id) FROM STDIN") as copy:
        copy.write("9000\n9001\n")
    before = checksum(db, "accounts")
    assert "afresh" not in site.tool(*TO_FOUR).stderr
    assert (tablets(site), checksum(db, "accounts")) == (4, before)


def test_no_unique_key_with_twins_and_nulls(site):
    db, command = site.db, ["convert", "-t", "events", "--key", "kind", "--tablets", 4]
    change = """DELETE FROM events WHERE ctid IN (SELECT min(ctid) FROM events GROUP BY kind);
                UPDATE events SET kind = nullif(coalesce(kind, 0) + 1, 3);
                INSERT INTO events VALUES (1)"""
    db.execute(
        "CREATE TABLE events AS SELECT nullif(i % 5, 0) AS kind FROM generate_series(1, 99) i"
    )
    kill_at(site, WHILE_LOGGING, *command)
    db.execute(change)
    with while_mirroring(site, *command) as said:
        db.execute(change)
        before = checksum(db, "events")
    assert (checksum(db, "events"), "retrying" in said[0], leftovers(site)) == (before, False, [])


CHANGES = [
    "ALTER TABLE accounts ADD note text DEFAULT 'new'",
    "ALTER TABLE accounts DROP name",
    "ALTER TABLE accounts RENAME id TO number",
    "ALTER TABLE accounts ALTER number TYPE text USING 'no ' || number",
    "ALTER TABLE accounts ALTER balance TYPE int USING balance + 1",
    "CREATE INDEX ON accounts (balance)",
    "ALTER TABLE accounts DISABLE TRIGGER ALL; UPDATE accounts SET balance = 50;"
    'ALTER TABLE accounts ENABLE ALWAYS TRIGGER "!furrow_capture"',
    "TRUNCATE accounts; INSERT INTO accounts VALUES ('1'), ('2')",
]


@either_phase
def test_ddl_while_the_tool_is_dead(site, db, phase):
    db.execute("DROP TABLE entries; DELETE FROM accounts WHERE id > 20")
    for change in CHANGES:
        kill_at(site, phase, *TO_FOUR)
        db.execute(change)
        db.execute("""UPDATE accounts SET balance = balance + 1;
            WITH gone AS (DELETE FROM accounts RETURNING *) INSERT INTO accounts TABLE gone""")
        before = checksum(db, "accounts")
        assert "starts afresh" in site.tool(*TO_FOUR).stderr, change
        assert (checksum(db, "accounts"), leftovers(site)) == (before, []), change
        site.tool(*CONVERT, "--plain")


def test_ddl_while_the_tool_waits(site, db):
    with while_mirroring(site, *TO_FOUR) as said:
        db.execute("ALTER TABLE accounts ADD note text; UPDATE accounts SET note = 'kept'")
    assert "starts afresh" in said[0]
    with while_mirroring(site, *CONVERT, "--plain") as said:
        db.execute("CREATE VIEW late AS SELECT count(note) FROM accounts")
    assert ("afresh" in said[0], one(db, "TABLE late"), tablets(site)) == (False, ROWS, 0)


def test_an_obstacle_that_comes_late(site, db):
    kill_at(site, WHILE_MIRRORING, *TO_FOUR)
    db.execute("CREATE MATERIALIZED VIEW late AS SELECT count(*) FROM accounts")
    assert "materialized view" in site.tool(*TO_FOUR, status=2).stderr
    db.execute("DROP MATERIALIZED VIEW late; ALTER TABLE accounts RENAME TO renamed")
    site.tool("convert", "-t", "renamed", "--tablets", 4)
    assert (tablets(site, "renamed"), leftovers(site)) == (4, [])


@pytest.mark.parametrize(
    "damage", ["DELETE FROM {} WHERE id = 7", "UPDATE {} SET name = '' WHERE id = 7"]
)
def test_a_copy_that_differs_is_not_swapped_in(site, db, damage):
    before = checksum(db, "accounts")
    kill_at(site, WHILE_MIRRORING, *TO_FOUR)
    db.execute(damage.format(work_table(site, "_copy")))
    assert "differs from the table" in site.tool(*TO_FOUR, status=1).stderr
    assert (tablets(site), checksum(db, "accounts"), leftovers(site)) == (0, before, [])


def test_undo(site, db):
    assert "not being converted" in site.tool(*CONVERT, "--undo").stderr
    kill_at(site, WHILE_MIRRORING, *TO_FOUR)
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute(f"DROP TABLE {work_table(site, '_log')}")
    assert "being converted to 4 tablets" in site.tool(*CONVERT, "--plain", status=2).stderr
    assert b"would go on" in site.tool(*TO_FOUR, "-n").stdout
    assert b"would drop" in site.tool(*CONVERT, "--undo", "-n").stdout

    comment = (
        f"COMMENT ON TABLE {work_table(site, '_state')} IS 'pg_furrow conversion, format {{}}'"
    )
    db.execute(comment.format(2))
    assert "not in format 1" in site.tool(*CONVERT, "--undo", status=2).stderr
    db.execute(comment.format(1))
    site.tool(*CONVERT, "--undo")
    assert (tablets(site), checksum(db, "accounts")[0], leftovers(site)) == (0, ROWS, [])


def test_foreign_keys_are_validated_after_the_swap(site, db):
    kill_at(site, AFTER_THE_SWAP, *TO_FOUR)
    db.execute("SET session_replication_role = replica; INSERT INTO entries VALUES (-1); RESET ALL")
    assert tablets(site) == 4
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        db.execute("INSERT INTO entries VALUES (-2)")
    assert "already been swapped" in site.tool(*CONVERT, "--undo", status=2).stderr
    assert "cannot be validated" in site.tool(*TO_FOUR, status=1).stderr
    db.execute("DELETE FROM entries WHERE account < 0")
    site.tool(*TO_FOUR)
    assert one(db, "SELECT convalidated FROM pg_constraint WHERE conname = 'entries_account_fkey'")
    assert leftovers(site) == []


def test_the_newer_of_two_runs_takes_over(site, db):
    old = old_snapshot(site)
    first = site.start(*TO_FOUR, "--sleep", 0.2, "--slices", 100, "-j", 1)
    await_message(first, "copying")
    second = site.start(*TO_FOUR)
    assert "taken over" in finish(first, 1).stderr
    old.close()
    assert "going on" in finish(second).stderr
    assert (tablets(site), checksum(db, "accounts")[0]) == (4, ROWS)
