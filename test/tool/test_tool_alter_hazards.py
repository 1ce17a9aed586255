"""pg_furrow alter where servers name things differently, clients look on, or a step fails."""

import psycopg
import pytest
from alterations import INDEXES, alter, commit_held, findings, kill_at_commit, place_jobs
from conversions import await_message, kill_at
from effort import wait_until
from nodes import ACCOUNTS, JOBS, ROWS, Site, finish, rows

from devtools.cluster import one

PARENTS_INDEXES = (
    "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = 'jobs'::regclass"
)


@pytest.fixture
def placed(site, nodes):
    place_jobs(site)
    return nodes


def one_key_of(node):
    return one(node.db, "SELECT min(id) FROM jobs")


def test_a_half_converted_column_is_out_of_reach(site, placed):
    alter(site, "ALTER TABLE jobs ADD twice int GENERATED ALWAYS AS (id * 2) STORED")
    first, second = one_key_of(placed["a"]), one_key_of(placed["b"])
    site.db.execute("UPDATE jobs SET n = 1")

    convert = "ALTER TABLE jobs ALTER n TYPE bigint USING n * 100"
    kill_at_commit(site, placed["b"], convert)
    for statement in ("UPDATE jobs SET n = 2", "SELECT n FROM jobs"):
        with pytest.raises(psycopg.errors.UndefinedColumn):
            site.db.execute(f"{statement} WHERE id = {first}")
    assert one(site.db, f"SELECT twice FROM jobs WHERE id = {first}") == 2 * first
    site.db.execute(f"UPDATE jobs SET n = 2 WHERE id = {second}")
    alter(site, convert)
    assert one(site.db, "SELECT sum(n) FROM jobs") == 100 * (ROWS + 1)

    # The coordinator sends DEFAULT for a column that it takes to be generated.
    plain = "ALTER TABLE jobs ALTER twice DROP EXPRESSION"
    site.db.execute(f"DELETE FROM jobs WHERE id = {first}")
    kill_at_commit(site, placed["b"], plain)
    with pytest.raises(psycopg.errors.UndefinedColumn):
        site.db.execute(f"INSERT INTO jobs (id) VALUES ({first})")
    alter(site, plain, "--forget")
    assert one(site.db, "SELECT count(twice) FROM jobs") == ROWS - 1


def test_a_client_of_another_placed_table_misses_no_rewritten_row(site, nodes):
    site.db.execute(ACCOUNTS.replace("'accounts', 8", "'accounts', 2"))
    for table in ("jobs", "accounts"):
        site.tool("place", "-t", table, "--servers=a", "--drop-primary-key")
    client = site.connect()
    with client.transaction():
        assert one(client, "SELECT count(*) FROM accounts") == ROWS
        alter(site, "ALTER TABLE jobs ADD x int DEFAULT 1")
        tool = site.start("alter", "-c", "ALTER TABLE jobs ALTER n TYPE bigint")
        await_message(tool, "accounts")
        assert client.execute("UPDATE jobs SET n = 1").rowcount == ROWS
    finish(tool)
    assert one(site.db, "SELECT sum(n) FROM jobs") == ROWS
    assert findings(site) == []


def test_a_column_is_not_dropped_together_with_a_rewrite(site, placed):
    """Clients would reach the nodes before those commit, with snapshots that miss every row."""
    error = alter(site, "ALTER TABLE jobs DROP payload, ALTER n TYPE bigint", status=2).stderr
    assert "once for each" in error


def test_no_statement_is_applied_twice_after_its_last_commit(site, placed):
    site.db.execute("UPDATE jobs SET n = 1")
    for statement in (
        "ALTER TABLE jobs ALTER n TYPE bigint USING n * 2, ALTER n DROP IDENTITY IF EXISTS",
        "DROP INDEX by_payload",
        "ALTER TABLE jobs RENAME TO tasks",
    ):
        alter(site, statement)
        assert "already done" in alter(site, statement).stderr
    assert one(site.db, "SELECT sum(n) FROM tasks") == 2 * ROWS

    for each in (site, *placed.values()):
        each.db.execute("ALTER TABLE tasks RENAME TO jobs")
    assert "changed public.jobs" in alter(site, "ALTER TABLE jobs RENAME TO tasks").stderr
    assert "does not exist" in alter(site, "ALTER TABLE IF EXISTS jobs ADD x int").stderr


def test_a_local_table_is_not_converted_twice(site, nodes):
    site.db.execute("UPDATE jobs SET n = 1")
    convert = "ALTER TABLE jobs ALTER n TYPE bigint USING n * 2"
    alter(site, convert)
    assert "already done" in alter(site, convert).stderr
    assert one(site.db, "SELECT sum(n) FROM jobs") == 2 * ROWS


def test_a_commit_without_an_answer_is_not_repeated(fresh):
    """The server commits, and then waits for a standby that never comes."""
    fresh.start({"synchronous_standby_names": "nobody", "synchronous_commit": "local"})
    with Site(fresh) as site:
        site.db.execute(JOBS)
        env = {"PGOPTIONS": "-c synchronous_commit=on"}
        tool = site.start("alter", "-c", "CREATE INDEX ON jobs (n)", env=env)
        site.terminate(wait_until(lambda: site.sessions("wait_event = 'SyncRep'")))
        assert "may have been committed" in finish(tool, status=3).stderr
        assert len(rows(site.db, PARENTS_INDEXES)) == 1


def test_an_unnamed_constraint_gets_the_coordinators_name(site, placed):
    site.db.execute("CREATE TABLE archive (n int CONSTRAINT jobs_n_check CHECK (n >= 0))")
    alter(site, "ALTER TABLE jobs ADD CHECK (n < 9), ADD CHECK (n > -9)")
    assert findings(site) == []
    alter(site, "ALTER TABLE jobs DROP CONSTRAINT jobs_n_check1")
    site.db.execute("UPDATE jobs SET n = 9")


def test_an_index_may_have_another_name_on_a_node(site, placed):
    a, b, _ = (node.db for node in placed.values())
    a.execute("CREATE TABLE other (n int); CREATE INDEX by_n ON other (n)")
    alter(site, "CREATE INDEX by_n ON jobs (n)")
    assert findings(site) == []

    site.db.execute("ALTER INDEX by_payload RENAME TO by_text")
    b.execute("DROP INDEX by_n")
    for name in ("by_n", "by_text"):
        alter(site, f"DROP INDEX {name}")
    assert [rows(node.db, PARENTS_INDEXES) for node in placed.values()] == [[]] * 3
    assert one(a, "SELECT count(*) FROM pg_index WHERE indrelid = 'other'::regclass") == 1


def test_an_index_keeps_an_operator_that_is_printed_without_its_schema(site, placed):
    for each in (site, *placed.values()):
        each.db.execute("CREATE EXTENSION citext")
    alter(site, "ALTER TABLE jobs ALTER payload TYPE citext")
    alter(site, "CREATE INDEX ON jobs (n) WHERE payload IS DISTINCT FROM 'none'")
    assert findings(site) == []


def test_a_concurrent_index_that_fails_is_resumed_or_given_up(site, placed):
    alter(site, "ALTER TABLE jobs ADD state varchar(9) DEFAULT 'new'")
    last = "SELECT id FROM jobs ORDER BY furrow.hash_code(id) DESC LIMIT 1"
    site.db.execute(f"UPDATE jobs SET n = 7 WHERE id = {one(site.db, last)}")
    statement = "CREATE INDEX CONCURRENTLY ON jobs ((1 / (n - 7))) WHERE state IN ('new', 'old')"

    def indexes():
        return [rows(node.db, INDEXES)[0] for node in placed.values()]

    assert "--forget" in alter(site, statement, status=1).stderr
    assert "indexed" not in alter(site, statement, status=1).stderr
    assert indexes() == [(4, 4), (4, 4), (3, 4)]
    alter(site, statement, "--forget")
    assert indexes() == [(2, 2)] * 3

    site.db.execute("UPDATE jobs SET n = 0")
    alter(site, statement)
    assert (indexes(), findings(site)) == ([(4, 4)] * 3, [])


def test_a_concurrent_index_keeps_its_tablespace(site, nodes):
    site.db.execute("SET allow_in_place_tablespaces = on")
    site.db.execute(f"CREATE TABLESPACE {site.name} LOCATION ''")
    alter(site, f"CREATE INDEX CONCURRENTLY i ON jobs (n) TABLESPACE {site.name} WHERE n > 0")
    assert one(site.db, "SELECT count(*) FROM pg_indexes WHERE tablespace = %s", site.name) == 7
    alter(site, "DROP INDEX i")
    site.db.execute(f"DROP TABLESPACE {site.name}")


def test_a_failure_between_the_commits_says_how_to_go_on(site, placed):
    add = "ALTER TABLE jobs ADD x int"
    alter(site, "ALTER TABLE jobs ALTER n SET NOT NULL")
    with commit_held(placed["b"]):
        tool = site.start("alter", "-c", add, "--lock-timeout=0", "--retries=0")
        placed["b"].terminate(placed["b"].blocked())
    assert "Run the same command again" in finish(tool, status=3).stderr

    site.db.execute("ALTER SERVER c OPTIONS (SET dbname 'nowhere')")
    assert "Run the same command again" in alter(site, add, status=3).stderr
    site.db.execute(f"ALTER SERVER c OPTIONS (SET dbname '{placed['c'].name}')")
    alter(site, add)
    assert findings(site) == []


def test_a_node_that_is_down_stops_it_before_any_change(site, placed):
    node = placed["c"].cluster
    node.stop()
    try:
        error = alter(site, "ALTER TABLE jobs DROP payload", status=3).stderr
        assert findings(site) == [("c", "unreachable", False)]
        alter(site, "ALTER TABLE jobs ALTER n SET DEFAULT 1")
    finally:
        node.start()
    assert 'on server "c"' in error
    assert "Run the same command again" not in error
    assert one(site.db, "SELECT count(payload) FROM jobs") == ROWS


def test_a_table_is_not_renamed_away_from_its_leftovers(site, nodes):
    rename = "ALTER TABLE jobs RENAME TO tasks"
    kill_at(site, "CREATE FOREIGN TABLE%PARTITION OF%", "place", "-t", "jobs", "--servers=a")
    assert "--undo" in alter(site, rename, status=2).stderr
    alter(site, "ALTER TABLE jobs RENAME payload TO body")
    site.tool("place", "-t", "jobs", "--undo")
    alter(site, rename)
    site.tool("place", "-t", "tasks", "--servers=a")
    assert one(site.db, "SELECT count(body) FROM tasks") == ROWS


def test_no_action_stays_on_the_coordinator_by_mistake(site, placed):
    assert (
        "cannot apply" in alter(site, 'ALTER TABLE jobs ALTER U&"n" SET NOT NULL', status=2).stderr
    )
    shown = alter(site, "ALTER TABLE jobs ALTER CONSTRAINT positive NOT ENFORCED", "-n").stdout
    assert b'on server "a"' in shown
