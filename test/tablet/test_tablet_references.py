"""Splitting a tablet of a table that has foreign keys to and from it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from effort import wait_until
from logs import CheckedCluster
from nodes import ACCOUNTS, Site, checksum, rows
from psycopg.errors import ForeignKeyViolation
from subscriptions import PUBLISHER, SUBSCRIBER, await_same, replicating

from devtools.cluster import one

SPLIT = "SELECT furrow.split_tablet('accounts_00000_08192')"
KEYS = """SELECT conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')
          FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY 1"""


@pytest.fixture
def db(site):
    site.db.execute(ACCOUNTS)
    return site.db


def in_each_half(db):
    halves = ("accounts_00000_04096", "accounts_04096_08192")
    return [one(db, f"SELECT min(id) FROM {half}") for half in halves]


def test_keys_in_both_directions_hold_after_a_split(site, db):
    db.execute(f"""
        CREATE TABLE kinds (n int PRIMARY KEY); INSERT INTO kinds VALUES (0);
        ALTER TABLE accounts ADD FOREIGN KEY (n) REFERENCES kinds;
        CREATE TABLE notes (account bigint REFERENCES accounts ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE debts (account bigint REFERENCES accounts DEFERRABLE)
            PARTITION BY HASH (account furrow.int8_tablet_ops);
        SELECT furrow.create_tablets('debts', 2);
        INSERT INTO notes SELECT id FROM accounts; INSERT INTO debts TABLE notes;
        ALTER TABLE notes OWNER TO {site.role()}""")
    before = checksum(db, "accounts"), rows(db, KEYS)
    db.execute(f"{SPLIT}; SELECT furrow.split_tablet('debts_00000_32768')")
    assert (checksum(db, "accounts"), rows(db, KEYS)) == before

    for key in in_each_half(db):
        for statement in (
            f"DELETE FROM accounts WHERE id = {key}",
            f"UPDATE accounts SET n = 1 WHERE id = {key}",
            f"UPDATE debts SET account = -1 WHERE account = {key}",
        ):
            with pytest.raises(ForeignKeyViolation):
                db.execute(statement)
        db.execute(f"""BEGIN; SET CONSTRAINTS debts_account_fkey DEFERRED;
                       DELETE FROM accounts WHERE id = {key};
                       DELETE FROM debts WHERE account = {key}; COMMIT""")
        assert one(db, f"SELECT count(*) FROM notes WHERE account = {key}") == 0
    with pytest.raises(ForeignKeyViolation):
        db.execute("DELETE FROM kinds")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("DROP TABLE accounts_00000_04096")


def test_a_table_that_refers_to_itself(site, db):
    owner = site.role()
    db.execute(f"""
        ALTER TABLE accounts ADD boss bigint CONSTRAINT "it's boss" REFERENCES accounts;
        COMMENT ON CONSTRAINT "it's boss" ON accounts IS 'who''s above';
        UPDATE accounts SET boss = id % 3000 + 1;
        GRANT CREATE ON SCHEMA public TO {owner}""")
    for (table,) in rows(db, "SELECT relid::text FROM pg_partition_tree('accounts')"):
        db.execute(f"ALTER TABLE {table} OWNER TO {owner}")
    before = checksum(db, "accounts"), rows(db, KEYS)
    db.execute(f"SET ROLE {owner}; {SPLIT}; RESET ROLE")
    assert (checksum(db, "accounts"), rows(db, KEYS)) == before
    for key in in_each_half(db):
        for change in ("DELETE FROM accounts", "UPDATE accounts SET boss = -1"):
            with pytest.raises(ForeignKeyViolation):
                db.execute(f"{change} WHERE id = {key}")


@pytest.mark.parametrize(
    "setup",
    [
        "CREATE TABLE r (id bigint REFERENCES accounts_00000_08192)",
        "ALTER TABLE accounts_00000_08192 ADD FOREIGN KEY (id) REFERENCES accounts",
    ],
)
def test_a_refused_split_leaves_the_keys(db, setup):
    db.execute(f"CREATE TABLE notes (id bigint REFERENCES accounts); {setup}")
    everything = "SELECT oid, conparentid FROM pg_constraint ORDER BY 1"
    before = rows(db, everything)
    with pytest.raises(psycopg.Error, match="refers to it"):
        db.execute(SPLIT)
    assert rows(db, everything) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("INSERT INTO notes VALUES (NULL)", "INSERT INTO notes VALUES (7)"),
        ("INSERT INTO kinds VALUES (1)", "UPDATE accounts SET n = 1"),
        ("UPDATE accounts SET n = 0 WHERE id = 7", "INSERT INTO notes VALUES (7)"),
    ],
)
def test_a_split_does_not_deadlock_with_a_client(site, db, first, second):
    db.execute("""CREATE TABLE notes (id bigint REFERENCES accounts);
                  CREATE TABLE kinds (n int PRIMARY KEY); INSERT INTO kinds VALUES (0);
                  ALTER TABLE accounts ADD FOREIGN KEY (n) REFERENCES kinds""")
    client, splitter = site.connect(), site.connect()
    with ThreadPoolExecutor() as pool:
        with client.transaction():
            client.execute(first)
            split = pool.submit(splitter.execute, SPLIT)
            wait_until(lambda: one(db, "SELECT pg_blocking_pids(%s)", splitter.info.backend_pid))
            client.execute(second)
        assert split.result().rowcount == 2


def test_logical_replication_sees_an_ordinary_table(server):
    """Updates and deletes find their rows by the parent's key, whatever the other side's layout."""
    with (
        CheckedCluster(server) as cluster,
        Site(cluster.create(PUBLISHER)) as source,
        CheckedCluster(server) as other,
        Site(other.create(SUBSCRIBER)) as copy,
    ):
        source.db.execute(ACCOUNTS)
        copy.db.execute(f"{ACCOUNTS}; {SPLIT}; TRUNCATE accounts")
        with replicating(source, copy, "TABLE accounts WITH (publish_via_partition_root)"):
            source.db.execute("""
                UPDATE accounts SET id = -id WHERE id % 3 = 0;
                DELETE FROM accounts WHERE id % 3 = 1;
                INSERT INTO accounts VALUES (2), (4) ON CONFLICT (id) DO UPDATE SET n = 7""")
            await_same(source, copy, "accounts")

            # Changes arrive under the parent's name, so the subscriber may split a tablet.
            copy.db.execute("SELECT furrow.split_tablet('accounts_08192_16384')")
            source.db.execute("UPDATE accounts SET n = n + 1")
            await_same(source, copy, "accounts")
