"""pg_furrow place beside clients and old snapshots, with unique keys, and the way back."""

import psycopg
import pytest
from conversions import (
    CONVERT,
    WHILE_MIRRORING,
    application,
    await_message,
    dump,
    kill_at,
    leftovers,
    let_work,
    old_snapshot,
    stop_at,
    while_mirroring,
)
from nodes import JOBS, ROWS, checksum, finish, rows

from bench.live import schema
from devtools.cluster import one

PLACE = ["place", "--table", "accounts", "--drop-primary-key"]
HOME = [*PLACE, "--coordinator"]
BEFORE_THE_SWAP = "%DETACH PARTITION%RENAME%"


@pytest.fixture
def db(site, nodes):
    site.db.execute(f"DROP TABLE jobs; {schema(ROWS, foreign_key=False)}")
    site.tool(*CONVERT, "--tablets", 4)
    return site.db


def servers(site):
    listed = rows(site.db, "SELECT server FROM furrow.tablets ORDER BY start_hash_code")
    return "".join(server or "-" for (server,) in listed)


def assert_no_leftovers(site, nodes):
    assert [leftovers(each) for each in (site, *nodes.values())] == [[]] * 4


def test_there_and_back(site, nodes, db):
    role = site.role()
    db.execute(f"""ALTER TABLE accounts RENAME CONSTRAINT accounts_pkey TO "The key";
        CREATE UNIQUE INDEX by_name ON accounts (name, id); CREATE INDEX ON accounts (balance);
        ALTER TABLE accounts ADD CHECK (balance >= 0),
            ADD twice int GENERATED ALWAYS AS (balance * 2) STORED;
        ALTER TABLE accounts ADD CONSTRAINT small CHECK (id < 9) NOT VALID;
        COMMENT ON CONSTRAINT "The key" ON accounts IS 'NULL'; COMMENT ON INDEX "The key" IS '';
        COMMENT ON INDEX by_name IS 'it''s "{{one}}", \\ or\ntwo';
        GRANT SELECT ON accounts_00000_16384 TO {role}""")
    commands = [r"\d accounts*", r"\dd", "SELECT obj_description('by_name'::regclass)"]
    described = ("psql", "-Xd", site.name, *(f"--command={command}" for command in commands))
    before, content = site.cluster.client(*described), checksum(db, "accounts")

    refused = site.tool("place", "-t", "accounts", "--servers", "a", status=2).stderr
    assert "will lose" in refused
    assert 'cannot keep public."The key", public.by_name' in refused
    assert "atomic commits" in site.tool(*PLACE, "--servers", "a", "--dry-run").stderr
    assert servers(site) == "----"

    site.tool(*PLACE, "--servers", "a,b,c")
    assert (servers(site), checksum(db, "accounts")) == ("abca", content)
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO accounts VALUES (7)")
    site.tool(*HOME, "--servers", "b")
    assert servers(site).count("-") == 2
    assert b"to the coordinator" in site.tool(*HOME, "--dry-run").stdout
    assert "back up" not in site.tool(*HOME).stderr

    assert site.cluster.client(*described) == before
    assert one(db, f"SELECT has_table_privilege('{role}', 'accounts_00000_16384', 'SELECT')")
    assert checksum(db, "accounts") == content
    db.execute("""INSERT INTO accounts VALUES (1) ON CONFLICT ON CONSTRAINT "The key" DO NOTHING""")
    assert_no_leftovers(site, nodes)
    assert {one(node.db, "SELECT to_regclass('accounts')") for node in nodes.values()} == {None}


@pytest.mark.parametrize("identity", ["FULL", "USING INDEX accounts_pkey"])
def test_settings_come_back(site, nodes, identity):
    site.db.execute(f"""CREATE EXTENSION citext;
        CREATE TABLE accounts (id int PRIMARY KEY, name citext,
            CHECK (name IS DISTINCT FROM 'root'));
        ALTER TABLE accounts REPLICA IDENTITY {identity}, CLUSTER ON accounts_pkey,
            ALTER name SET STATISTICS 7, ALTER name SET (n_distinct = 2)""")
    nodes["a"].db.execute("CREATE EXTENSION citext")
    site.tool(*CONVERT, "--tablets", 1)
    site.db.execute("""ALTER TABLE accounts_00000_65536 ALTER name SET STORAGE main,
        ALTER name SET COMPRESSION pglz, ALTER name SET NOT NULL""")
    before = dump(site)
    site.tool(*PLACE, "--servers", "a")
    with pytest.raises(psycopg.errors.CheckViolation):
        site.db.execute("INSERT INTO accounts VALUES (1, 'ROOT')")
    site.db.execute("ALTER SERVER a OPTIONS (DROP extensions)")
    site.tool(*HOME)
    assert dump(site) == before


@pytest.mark.parametrize("when", ["before", "while-placed"])
def test_definitions_that_do_not_survive_their_printed_form(site, nodes, db, when):
    """The server prints each of these differently once it has read its own text."""
    statements = [
        "ALTER TABLE accounts ADD state varchar(9) NOT NULL DEFAULT 'new'",
        "ALTER TABLE accounts ADD CONSTRAINT known CHECK (state IN ('new', 'old'))",
        "ALTER TABLE accounts ADD CONSTRAINT sane CHECK (balance BETWEEN 0 AND 9 AND id > 0)",
        "ALTER TABLE accounts ADD CONSTRAINT late CHECK (state IN ('new', 'odd')) NOT VALID",
        "ALTER TABLE accounts ADD CONSTRAINT small CHECK (id < 9) NOT VALID",
        "ALTER TABLE accounts ADD fresh bool GENERATED ALWAYS AS (state IN ('a', 'new')) STORED",
        "CREATE INDEX open ON accounts (id) WHERE state IN ('new', 'old')",
    ]
    indexes = """SELECT count(*) FROM pg_index JOIN furrow.tablets ON tablet = indrelid
                 WHERE indpred IS NOT NULL"""
    if when == "before":
        db.execute(";".join(statements))
    site.tool(*PLACE, "--servers", "a", "--coordinator")
    for statement in statements if when == "while-placed" else []:
        site.tool("alter", "-c", statement)
    site.tool(*PLACE, "--servers", "a")
    assert servers(site) == "aaaa"
    site.tool(*HOME)
    assert (servers(site), one(db, indexes)) == ("----", 4)
    assert one(db, "SELECT count(*) FROM accounts WHERE fresh") == ROWS


def test_a_node_whose_columns_differ_gets_no_tablet(site, nodes, db):
    site.tool(*PLACE, "--servers", "a", "--coordinator")
    nodes["a"].db.execute("ALTER TABLE accounts ALTER name TYPE varchar(40)")
    refused = site.tool(*PLACE, "--servers", "a", status=1).stderr
    assert "the columns of public.accounts on" in refused
    assert (servers(site).count("a"), checksum(db, "accounts")[0]) == (2, ROWS)


def test_expressions_keep_an_equality_from_another_schema(site, nodes):
    for each in (site, nodes["a"]):
        each.db.execute("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext")
    site.db.execute("""BEGIN; SET LOCAL search_path = public, ext;
        CREATE TABLE accounts (id int PRIMARY KEY, name citext,
            is_root bool GENERATED ALWAYS AS (name IS NOT DISTINCT FROM 'root') STORED);
        CREATE INDEX ON accounts (id) WHERE nullif(name, 'root') IS NULL; COMMIT""")
    operators = """SELECT pg_get_expr(indpred, indrelid) FROM pg_index WHERE indpred IS NOT NULL"""
    before = set(rows(site.db, operators))
    site.tool(*CONVERT, "--tablets", 1)
    site.tool(*PLACE, "--servers", "a")
    site.db.execute("INSERT INTO accounts VALUES (1, 'ROOT')")
    assert rows(site.db, "SELECT is_root FROM accounts") == [(True,)]
    assert set(rows(site.db, operators)) == set(rows(nodes["a"].db, operators)) == before


def test_what_cannot_stand_above_a_foreign_table_is_refused(site, nodes, db):
    db.execute("""CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER audit AFTER UPDATE ON accounts REFERENCING NEW TABLE changed
            EXECUTE FUNCTION nothing();
        CREATE CONSTRAINT TRIGGER late AFTER UPDATE ON accounts
            FOR EACH ROW EXECUTE FUNCTION nothing();
        CREATE VIEW grouped AS SELECT id, balance FROM accounts GROUP BY id""")
    before = dump(site)
    refused = site.tool(*PLACE, "--servers", "a", status=2).stderr
    for obstacle in ("trigger audit", "trigger late", "view public.grouped"):
        assert obstacle in refused
    assert dump(site) == before


def test_an_owner_who_may_not_lock_the_table_is_refused(site, nodes):
    owner = site.role()
    site.db.execute(f"""GRANT CREATE ON SCHEMA public TO {owner}; ALTER SERVER a OWNER TO {owner};
        CREATE USER MAPPING FOR {owner} SERVER a
            OPTIONS (user 'postgres', password_required 'false');
        SET ROLE {owner};
        CREATE TABLE accounts (id int PRIMARY KEY) PARTITION BY HASH (id furrow.int4_tablet_ops);
        SELECT furrow.create_tablets('accounts', 1);
        REVOKE UPDATE, DELETE, TRUNCATE ON accounts FROM {owner}; RESET ROLE""")
    before = dump(site)
    for command in ([*PLACE, "--servers", "a"], [*CONVERT, "--plain"]):
        assert "may not lock it" in site.tool(*command, "-U", owner, status=2).stderr
    assert dump(site) == before


def test_no_tablet_is_read_under_the_lock(site, nodes, db):
    db.execute("""CREATE TABLE scans (count bigint);
        CREATE FUNCTION count_scans() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.scans SELECT sum(pg_stat_get_xact_tuples_returned(oid))
                * CASE TG_EVENT WHEN 'ddl_command_end' THEN 1 ELSE -1 END FROM pg_class
            WHERE relname ~ '^accounts' AND current_query() ~ 'ATTACH|PRIMARY KEY';
        END $$;
        CREATE EVENT TRIGGER before ON ddl_command_start EXECUTE FUNCTION count_scans();
        CREATE EVENT TRIGGER after ON ddl_command_end EXECUTE FUNCTION count_scans()""")
    site.tool(*PLACE, "--servers", "a")
    site.tool(*HOME)
    assert rows(db, "SELECT count(count) > 16, sum(count) FROM scans") == [(True, 0)]


def test_the_planner_knows_the_placed_table(site, nodes):
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    join = "EXPLAIN (FORMAT json) SELECT FROM jobs a JOIN jobs b USING (id)"
    assert one(site.db, join)[0]["Plan"]["Plan Rows"] == ROWS


@pytest.mark.parametrize("load", [{}, {"rate": None}], ids=["steady", "saturated"])
def test_clients_notice_nothing(site, nodes, db, load):
    with application(site, changes_keys=False, **load) as app:
        for where in (["--servers", "a,b"], ["--servers", "c"], ["--coordinator"]):
            let_work(app)
            site.tool(*PLACE, *where)
        let_work(app)
    assert (app.faults(), app.errors, servers(site)) == ([], {}, "----")
    assert_no_leftovers(site, nodes)


def test_an_older_snapshot_of_a_tablet_that_comes_back(site, nodes, db):
    site.tool(*CONVERT, "--tablets", 1)
    site.tool(*PLACE, "--servers", "a")
    with while_mirroring(site, *HOME) as said:
        db.execute(
            "UPDATE accounts SET balance = 1 WHERE id < 9; DELETE FROM accounts WHERE id = 9"
        )
        newer, content = old_snapshot(site), checksum(db, "accounts")
        db.execute("UPDATE accounts SET balance = balance + 1; INSERT INTO accounts VALUES (-1)")
        nodes["a"].db.execute("INSERT INTO accounts VALUES (-2, 5)")
        latest = checksum(db, "accounts")
    assert (servers(site), "retrying" in said[0]) == ("-", False)
    assert (checksum(newer, "accounts"), checksum(db, "accounts")) == (content, latest)


def test_an_older_snapshot_on_the_node_is_waited_for_if_rows_have_changed(site, nodes, db):
    db.execute("""CREATE FOREIGN TABLE other (amname name) SERVER a
                  OPTIONS (schema_name 'pg_catalog', table_name 'pg_am')""")
    stop_at(nodes["a"], "%ATTACH PARTITION%")
    nodes["a"].db.execute("SELECT pg_advisory_lock(1)")
    process = site.start(*PLACE, "--servers", "a")
    nodes["a"].blocked()
    db.execute("UPDATE accounts SET balance = 1")
    old = site.connect()
    old.execute("BEGIN; TABLE other")
    nodes["a"].db.execute("SELECT pg_advisory_unlock(1)")
    await_message(process, "public.other on the server is in use")
    assert one(old, "SELECT sum(balance) FROM accounts") == ROWS
    old.close()
    finish(process)
    assert (servers(site), one(db, "SELECT sum(balance) FROM accounts")) == ("aaaa", ROWS)


def test_ddl_and_truncate_during_a_move(site, nodes, db):
    stop_at(nodes["a"], "%ATTACH PARTITION%")
    nodes["a"].db.execute("SELECT pg_advisory_lock(1)")
    process = site.start(*PLACE, "--servers", "a")
    nodes["a"].blocked()
    db.execute("""TRUNCATE accounts; ALTER TABLE accounts DROP name, ADD note text;
                  INSERT INTO accounts SELECT generate_series(1, 50), 0, 'new'""")
    before = checksum(db, "accounts")
    nodes["a"].db.execute("SELECT pg_advisory_unlock(1)")
    assert "starts afresh" in finish(process).stderr
    assert (servers(site), checksum(db, "accounts")) == ("aaaa", before)


def test_undo(site, nodes, db):
    kill_at(site, BEFORE_THE_SWAP, *PLACE, "--servers", "a")
    assert b"would move" in site.tool(*PLACE, "--servers", "a", "--dry-run").stdout
    assert "has its key" in site.tool(*PLACE, "--undo").stderr
    assert_no_leftovers(site, nodes)

    site.tool(*PLACE, "--servers", "a")
    kill_at(site, WHILE_MIRRORING, *HOME)
    db.execute("UPDATE accounts SET balance = 1")
    assert leftovers(site)
    with nodes["a"].db.transaction():
        nodes["a"].db.execute("UPDATE accounts_49152_65536 SET balance = 1")
        site.tool(*PLACE, "--undo", "--retries", 0)
    assert (servers(site), one(db, "SELECT sum(balance) FROM accounts")) == ("aaaa", ROWS)
    assert_no_leftovers(site, nodes)


def test_two_at_once_take_turns(site, nodes, db):
    site.tool(*PLACE, "--servers", "a")
    with while_mirroring(site, *HOME):
        second = site.start(*HOME)
        await_message(second, "waiting for another pg_furrow")
    finish(second)
    assert (servers(site), checksum(db, "accounts")[0]) == ("----", ROWS)
    assert_no_leftovers(site, nodes)


def test_place_and_convert_keep_apart(site, nodes, db):
    kill_at(site, WHILE_MIRRORING, *CONVERT, "--plain")
    assert "is being converted" in site.tool(*PLACE, "--servers", "a", status=2).stderr
    site.tool(*CONVERT, "--undo")
    site.tool(*PLACE, "--servers", "a")
    assert "place --coordinator" in site.tool(*CONVERT, "--plain", status=2).stderr


def test_an_extension_that_has_not_been_updated(site, nodes):
    for each in (site, nodes["a"]):
        each.db.execute("""DROP EXTENSION pg_furrow CASCADE;
                           CREATE EXTENSION pg_furrow VERSION '0.1.0'""")
    site.db.execute(JOBS)
    before = checksum(site.db, "jobs")
    for where, expected in ((["--servers", "a"], "aaaaaa"), (["--coordinator"], "------")):
        site.tool("place", "-t", "jobs", *where)
        assert (servers(site), checksum(site.db, "jobs")) == (expected, before)
