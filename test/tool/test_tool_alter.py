"""pg_furrow alter: what it applies, what it refuses, and how it goes on after a kill."""

import psycopg
import pytest
from alterations import (
    COLUMNS,
    INDEXES,
    alter,
    commit_held,
    findings,
    have_column,
    kill_at_commit,
    place_jobs,
)
from effort import wait_until
from nodes import ROWS, checksum, finish, rows

from devtools.cluster import one


@pytest.fixture
def placed(site, nodes):
    place_jobs(site)
    return nodes


def test_changes_reach_every_server(site, placed):
    db = site.db
    db.execute("CREATE TABLE model (LIKE jobs INCLUDING ALL); INSERT INTO model TABLE jobs")
    for number, actions in enumerate(
        [
            "ADD note text NOT NULL DEFAULT '7', ADD COLUMN tags int[] DEFAULT ARRAY[1, 2]",
            "ALTER note DROP DEFAULT, ALTER note TYPE int USING note::int,"
            " ALTER note SET DEFAULT 8",
            "ALTER COLUMN n SET DATA TYPE numeric(9, 2), ALTER n SET NOT NULL",
            "ADD twice numeric GENERATED ALWAYS AS (n * 2) STORED",
            "ADD CONSTRAINT small CHECK (note < 99) NOT VALID",
            "VALIDATE CONSTRAINT small",
            'RENAME CONSTRAINT small TO "Small, too"',
            'RENAME payload TO "Pay""load"',
            "DROP CONSTRAINT positive, ALTER n DROP NOT NULL, ALTER n SET STATISTICS 7",
            "DROP tags",
        ]
    ):
        alter(site, f"ALTER TABLE jobs {actions}")
        db.execute(f"ALTER TABLE model {actions}")
        for table in ("jobs", "model"):
            db.execute(f"INSERT INTO {table} (id) VALUES ({ROWS + 1 + number})")
        assert checksum(db, "jobs") == checksum(db, "model"), actions
        assert [rows(node.db, COLUMNS) for node in placed.values()] == [rows(db, COLUMNS)] * 3
        assert findings(site) == [], actions

    db.execute("INSERT INTO jobs (id, n) VALUES (-1, NULL)")
    with pytest.raises(psycopg.errors.CheckViolation, match="Small, too"):
        db.execute("UPDATE jobs SET note = 99")
    alter(site, "ALTER TABLE jobs RENAME TO tasks")
    assert one(placed["a"].db, "SELECT count(*) FROM tasks") > 0


@pytest.mark.parametrize("word", ["", "CONCURRENTLY"])
def test_indexes_are_made_and_dropped(site, placed, word):
    statement = f"CREATE INDEX {word} ON jobs USING furrow (n) WHERE payload > 'a'"
    alter(site, statement)
    assert "already done" in alter(site, statement).stderr
    assert one(site.db, "SELECT indisvalid FROM pg_index WHERE indexrelid = 'jobs_n_idx'::regclass")
    assert [rows(node.db, INDEXES) for node in placed.values()] == [[(4, 4)]] * 3

    alter(site, "DROP INDEX by_payload")
    alter(site, "DROP INDEX IF EXISTS by_payload")
    assert [rows(node.db, INDEXES) for node in placed.values()] == [[(2, 2)]] * 3
    assert findings(site) == []


def test_an_index_keeps_an_equality_from_another_schema(site, placed):
    for each in (site, *placed.values()):
        each.db.execute("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext")
    on_path = "ALTER ROLE CURRENT_USER SET search_path = public, ext"
    site.db.execute(on_path)
    alter(site, "ALTER TABLE jobs ADD name citext")
    alter(site, "CREATE INDEX ON jobs (id) WHERE nullif(name, 'a') IS NULL")
    alter(site, "CREATE INDEX CONCURRENTLY ON jobs (id) WHERE name = 'b'")

    statement = "CREATE INDEX CONCURRENTLY ON jobs (id) WHERE nullif(name, 'c') IS NULL"
    indexes = [rows(node.db, INDEXES) for node in placed.values()]
    for node in placed.values():
        assert "Add ext to it" in alter(site, statement, status=2).stderr
        assert [rows(each.db, INDEXES) for each in placed.values()] == indexes
        node.db.execute(on_path)
    alter(site, statement)
    predicates = "SELECT pg_get_expr(indpred, indrelid) FROM pg_index WHERE indpred IS NOT NULL"
    assert len(set(rows(site.db, predicates))) == 3
    for node in placed.values():
        assert set(rows(node.db, predicates)) == set(rows(site.db, predicates))


def test_a_table_that_is_not_placed(site, nodes):
    alter(site, "CREATE INDEX CONCURRENTLY i ON jobs (n)")
    alter(site, "ALTER TABLE jobs ADD k serial, DROP payload")
    assert rows(site.db, INDEXES) == [(6, 6)]
    assert one(site.db, "SELECT count(DISTINCT k) FROM jobs") == ROWS


def test_parents_without_their_tablets_constraints_and_indexes(site, placed):
    """That is how release 0.1.0 has left the nodes."""
    for node in placed.values():
        tablets = rows(node.db, "SELECT tablet, start_hash_code, end_hash_code FROM furrow.tablets")
        for tablet, _, _ in tablets:
            node.db.execute(f"ALTER TABLE jobs DETACH PARTITION {tablet}")
        node.db.execute("ALTER TABLE jobs DROP CONSTRAINT IF EXISTS positive")
        node.db.execute("DROP INDEX IF EXISTS by_payload")
        for tablet, start, end in tablets:
            bound = f"FOR VALUES FROM ({start}) TO ({end})"
            node.db.execute(f"ALTER TABLE jobs ATTACH PARTITION {tablet} {bound}")
    assert findings(site) == []
    alter(site, "ALTER TABLE jobs DROP CONSTRAINT positive")
    alter(site, "DROP INDEX by_payload")
    site.db.execute("INSERT INTO jobs SELECT generate_series(-50, -1)")
    assert [rows(node.db, INDEXES) for node in placed.values()] == [[(0, 0)]] * 3


def test_an_error_on_one_node_changes_nothing(site, placed):
    placed["b"].db.execute("UPDATE jobs SET n = 9 WHERE id = (SELECT min(id) FROM jobs)")
    error = alter(site, "ALTER TABLE jobs ADD x int, ADD CHECK (n < 9)", status=1).stderr
    assert 'on server "b"' in error
    assert have_column(site, placed, "x") == [False] * 4
    assert findings(site) == []


def test_refusals(site, placed):
    site.db.execute("CREATE TABLE plain (id int PRIMARY KEY)")
    before = rows(site.db, COLUMNS)
    for statement, status, message in [
        ("TRUNCATE jobs", 2, "takes an ALTER TABLE"),
        ("ALTER TABLE jobs ADD a int; ALTER TABLE jobs ADD b int", 2, "more than one"),
        ("ALTER TABLE", 2, "lacks a name"),
        ("ALTER TABLE jobs ADD a int,", 2, "lacks an action"),
        ("ALTER TABLE nothing ADD a int", 2, "does not exist"),
        ("ALTER TABLE plain ADD a int", 2, "has no tablets"),
        ("ALTER TABLE ONLY jobs ADD a int", 2, "ONLY"),
        ("ALTER TABLE jobs DETACH PARTITION jobs_00000_10922", 2, "cannot apply"),
        ("ALTER TABLE jobs ADD a serial", 2, "sequence"),
        ("ALTER TABLE jobs ADD a int, DROP n", 2, "once for each"),
        ("ALTER TABLE jobs ADD a int, ALTER n TYPE text USING 'x'", 2, "USING goes only"),
        ("ALTER TABLE jobs ADD a int REFERENCES plain", 1, "foreign"),
        ("ALTER TABLE jobs ADD a nonsense", 1, "does not exist"),
        ("CREATE UNIQUE INDEX ON jobs (id)", 2, "no unique index"),
        ("CREATE INDEX IF NOT EXISTS plain ON jobs (id)", 2, "something other"),
        ("CREATE INDEX i jobs (id)", 2, "lacks ON"),
        ("DROP INDEX nothing", 2, "does not exist"),
        ("DROP INDEX CONCURRENTLY by_payload", 2, "Leave the word out"),
    ]:
        assert message in alter(site, statement, status=status).stderr, statement
    assert (
        "only the owner" in alter(site, "DROP INDEX by_payload", "-U", site.role(), status=2).stderr
    )

    shown = alter(site, "ALTER TABLE jobs ADD x int, ALTER n SET DEFAULT 1", "-n").stdout.decode()
    assert shown.startswith('-- on server "a":\nALTER TABLE public.jobs ADD x int;\n')
    assert rows(site.db, COLUMNS) == rows(placed["a"].db, COLUMNS) == before


@pytest.mark.parametrize("stop", [0, 2])
def test_killed_between_the_commits(site, placed, stop):
    alter(site, "ALTER TABLE jobs ALTER n SET NOT NULL")
    server = list(placed.values())[stop]
    reached = [number < stop for number in range(3)]

    add = "ALTER TABLE jobs ADD x int NOT NULL DEFAULT 5"
    kill_at_commit(site, server, add)
    assert have_column(site, placed, "x") == [False, *reached]
    site.db.execute("INSERT INTO jobs SELECT generate_series(5001, 5100)")
    assert (None, "unfinished", True) in findings(site, status=5)
    assert add in alter(site, "ALTER TABLE jobs DROP payload", status=2).stderr
    alter(site, add.replace(" x ", " /* again */ x\n"))
    assert one(site.db, "SELECT sum(x) FROM jobs") == 5 * (ROWS + 100)

    # No server converts its values twice.
    convert = "ALTER TABLE jobs ALTER x TYPE bigint USING x * 2"
    kill_at_commit(site, server, convert)
    alter(site, convert)
    assert "already done" in alter(site, convert).stderr
    assert one(site.db, "SELECT sum(x) FROM jobs") == 10 * (ROWS + 100)

    drop = "ALTER TABLE jobs DROP payload"
    kill_at_commit(site, server, drop)
    assert have_column(site, placed, "payload") == [False, *[not done for done in reached]]
    site.db.execute("INSERT INTO jobs SELECT generate_series(6001, 6100); TABLE jobs")
    alter(site, drop)
    assert findings(site) == []


def test_a_change_can_be_given_up_and_mended(site, placed):
    alter(site, "ALTER TABLE jobs ALTER n SET NOT NULL")
    add = "ALTER TABLE jobs ADD x int"
    kill_at_commit(site, placed["b"], add)
    alter(site, add, "--forget")
    assert findings(site, status=5) == [("a", "extra_column", True)]
    alter(site, "ALTER TABLE jobs DROP IF EXISTS x")
    assert findings(site) == []


def test_alter_and_place_exclude_each_other(site, placed):
    add = "ALTER TABLE jobs ADD x int"
    writer = placed["c"].connect()
    with writer.transaction():
        writer.execute("LOCK TABLE jobs IN ROW EXCLUSIVE MODE")
        mover = site.start("place", "-t", "jobs", "--servers=a,b")
        placed["c"].blocked()
        assert "is being placed" in alter(site, add, status=2).stderr
    finish(mover)

    alter(site, "ALTER TABLE jobs ALTER n SET NOT NULL")
    kill_at_commit(site, placed["b"], add)
    assert add in site.tool("place", "-t", "jobs", "--servers=a", status=2).stderr


def test_a_lost_connection_between_the_commits_is_retried(site, placed):
    alter(site, "ALTER TABLE jobs ALTER n SET NOT NULL")
    with commit_held(placed["b"]):
        tool = site.start("alter", "-c", "ALTER TABLE jobs ADD x int", "--lock-timeout=0")
        placed["b"].terminate(placed["b"].blocked())
    assert "retrying" in finish(tool).stderr
    assert have_column(site, placed, "x") == [True] * 4


@pytest.mark.parametrize("where", ["coordinator", "b"])
def test_gives_way_on_locks(site, placed, where):
    server = placed.get(where, site)
    holder = server.connect()
    with holder.transaction():
        holder.execute("SELECT count(*) FROM jobs")
        tool = site.start("alter", "-c", "ALTER TABLE jobs ADD x int")
        assert b"retrying" in tool.stderr.readline()

        # These would wait for ever behind a request that stayed.
        site.db.execute("UPDATE jobs SET n = 1 WHERE id <= 100")
        holder.execute("UPDATE jobs SET n = 2 WHERE id > 100")
    finish(tool)
    assert have_column(site, placed, "x") == [True] * 4


def test_a_concurrent_index_lets_writers_on_and_is_resumed(site, placed):
    node = placed["b"]
    statement = "CREATE INDEX CONCURRENTLY by_n ON jobs (n)"
    writer = node.connect()
    with writer.transaction():
        writer.execute("LOCK TABLE jobs IN ROW EXCLUSIVE MODE")
        tool = site.start("alter", "-c", statement)
        pids = node.blocked()
        site.db.execute("UPDATE jobs SET n = 1")
        tool.kill()
        node.terminate(pids)
        wait_until(lambda: not node.sessions())
    assert rows(node.db, INDEXES) == [(2, 3)]
    alter(site, statement)
    assert [rows(each.db, INDEXES) for each in placed.values()] == [[(4, 4)]] * 3


def test_odd_names_and_a_hostile_path(site, node_clusters):
    table = '"My; schema"."%s ""t"", x"'
    node = site.add_node("a", node_clusters[0])
    site.db.execute(f"""
        CREATE SCHEMA "My; schema";
        CREATE TABLE {table} (id int) PARTITION BY RANGE (furrow.hash_code(id))""")
    one(site.db, "SELECT count(*) FROM furrow.create_tablets(%s, 2)", table)
    site.tool("place", "-t", table, "--servers", "a")
    for db in (site.db, node.db):
        db.execute("""CREATE DOMAIN label AS text; CREATE VIEW public.pg_index AS SELECT;
                      CREATE FUNCTION public.format(text, regclass, name)
                          RETURNS text RETURN 1 / 0""")
    env = {"PGOPTIONS": '-c search_path="My;\\ schema",public,pg_catalog'}
    for statement in (
        'ALTER TABLE "%s ""t"", x" ADD "a, b" label DEFAULT \'%s, drop\'',
        'CREATE INDEX CONCURRENTLY "i ON %s" ON "%s ""t"", x" ("a, b")',
        'ALTER TABLE "%s ""t"", x" ALTER "a, b" TYPE label COLLATE "C"',
    ):
        site.tool("alter", "-c", statement, env=env)
    assert findings(site) == []
    site.tool("alter", "-c", 'DROP INDEX "i ON %s"', env=env)
    assert findings(site) == []
