"""The tool's commands on tablets that are hash partitions."""

import json

import pytest
from nodes import ACCOUNTS, ROWS, SLICE, Site, checksum, copy_out, lines, rows
from psycopg import errors

from devtools.cluster import one

SPLIT = "SELECT furrow.split_tablet('accounts_08192_16384')"


@pytest.fixture(params=["local", "placed"])
def accounts(site, node_clusters, request):
    """Once placed, some tablets are on a node, and some still on the coordinator."""
    site.db.execute(f"{ACCOUNTS}; {SPLIT}")
    if request.param == "placed":
        site.add_node("a", node_clusters[0])
        site.tool("place", "-t", "accounts", "--servers=a", "--coordinator", "--drop-primary-key")
    return site


def test_tablets_lists_the_ranges(accounts):
    printed = accounts.tool("tablets", "-t", "accounts").stdout.decode().splitlines()[2:-1]
    listed = "SELECT start_hash_code, end_hash_code FROM furrow.tablets ORDER BY 1"
    assert [tuple(map(int, line.split("|")[:2])) for line in printed] == rows(accounts.db, listed)
    assert len(printed) == 9


@pytest.mark.parametrize("condition", [SLICE, ":slice"])
def test_a_statement_does_each_row_once(accounts, condition):
    everything = copy_out(accounts.db, "TABLE accounts", "FORMAT text")
    done = accounts.tool("export", "-Ftext", "-c", f"SELECT * FROM accounts WHERE {condition}")
    assert lines(done.stdout) == lines(everything)
    accounts.tool("run", "--name=n", "-c", f"UPDATE accounts SET n = n + 1 WHERE {condition}")
    assert rows(accounts.db, "SELECT n, count(*) FROM accounts GROUP BY n") == [(1, ROWS)]


def test_a_slice_keeps_to_its_tablet(accounts):
    statement = f"UPDATE accounts SET n = 1 WHERE {SLICE}"
    plan = accounts.tool("run", "--name=n", "--dry-run", "-c", statement).stdout.decode()
    assert "accounts_00000_08192" in plan
    assert "accounts_08192" not in plan


def test_export_import_and_compare_across_the_kinds(accounts, tmp_path):
    accounts.tool("export", "-t", "accounts", "-o", f"{tmp_path}/out/")
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert [file["end_hash_code"] for file in manifest["files"]][:3] == [8192, 12288, 16384]

    for key, count in [
        ("RANGE (furrow.hash_code(id))", 3),
        ("HASH (id furrow.int8_tablet_ops)", 2),
    ]:
        with Site(accounts.cluster) as copy:
            copy.db.execute(f"""
                CREATE TABLE accounts (id bigint, payload text, n int) PARTITION BY {key};
                SELECT furrow.create_tablets('accounts', {count}, unique_key => true)""")
            copy.tool("import", "-i", tmp_path / "out")
            assert checksum(copy.db, "accounts") == checksum(accounts.db, "accounts")

            compare = ("compare", "-t", "accounts", "--key=id", "--with", copy.name)
            accounts.tool(*compare)
            copy.db.execute("UPDATE accounts SET n = 1 WHERE id = 77")
            assert b"77" in accounts.tool(*compare, status=5).stdout


def test_alter_and_check(accounts):
    for statement in (
        "ALTER TABLE accounts ADD note text DEFAULT '5' CHECK (note <> '')",
        "ALTER TABLE accounts DROP CONSTRAINT accounts_note_check",
        "ALTER TABLE accounts ALTER note DROP DEFAULT, ALTER note TYPE int USING note::int",
        "ALTER TABLE accounts RENAME id TO key",
        "CREATE INDEX CONCURRENTLY ON accounts (note)",
    ):
        accounts.tool("alter", "-c", statement)
    assert rows(accounts.db, "SELECT sum(note), max(key) FROM accounts") == [(5 * ROWS, ROWS)]
    assert json.loads(accounts.tool("check", "--duration=0", "--json").stdout)["nodes"] == []


def test_what_the_manual_says_that_placing_changes(site, node_clusters):
    site.db.execute(ACCOUNTS)
    site.add_node("a", node_clusters[0])
    site.tool("place", "-t", "accounts", "--servers=a", "--drop-primary-key")
    db, other = site.db, site.connect()
    update = "UPDATE accounts SET n = n + 1 WHERE id = 1"

    with db.transaction(force_rollback=True):
        db.execute("SELECT FROM accounts WHERE id = 1")
        other.execute(update)
        with pytest.raises(errors.SerializationFailure):
            db.execute(update)
    with other.transaction(), db.transaction(force_rollback=True):
        other.execute(update)
        db.execute("SET LOCAL statement_timeout = 300")
        with pytest.raises(errors.QueryCanceled):
            db.execute("SELECT FROM accounts WHERE id = 1 FOR UPDATE SKIP LOCKED")

    insert = "INSERT INTO accounts VALUES (1)"
    assert db.execute(f"{insert} ON CONFLICT DO NOTHING").rowcount == 0
    for statement, error in [
        (insert, errors.UniqueViolation),
        (f"{insert} ON CONFLICT (id) DO UPDATE SET n = 1", errors.InvalidColumnReference),
        ("UPDATE accounts SET id = -id", errors.CheckViolation),
        (
            "MERGE INTO accounts USING (VALUES (1)) v (k) ON id = k WHEN MATCHED THEN DELETE",
            errors.FeatureNotSupported,
        ),
    ]:
        with pytest.raises(error):
            db.execute(statement)


def test_rows_with_a_null_key_are_in_a_slice(site):
    site.db.execute("""
        CREATE TABLE t ("Key" text, n int) PARTITION BY HASH ("Key" furrow.text_tablet_ops);
        SELECT furrow.create_tablets('t', 16);
        INSERT INTO t SELECT nullif(i % 50, 0), 0 FROM generate_series(1, 500) i""")
    site.tool("run", "--name=n", "-c", "UPDATE t SET n = n + 1 WHERE :slice")
    assert one(site.db, "SELECT count(*) FROM t WHERE n = 1") == 500
    assert len(lines(site.tool("export", "-t", "t", "-Ftext").stdout)) == 500
