"""Each limit: what just fits works, and one more is refused and leaves nothing behind."""

import re

import psycopg
import pytest
from effort import SOAKING, wait_until
from nodes import PLAIN, ROWS, SLICE, Site, lines, rows

from devtools.cluster import one

TABLES = f"""{PLAIN};
    CREATE TABLE bare (id int) PARTITION BY RANGE (furrow.hash_code(id));
    CREATE TABLE wide ({", ".join(f"c{i} int" for i in range(33))});
    CREATE TABLE long (a int, b text); ALTER TABLE long ALTER b SET STORAGE plain;
    CREATE INDEX ON long USING furrow (a, b);
    SELECT furrow.create_queue('q')"""
STATE = """SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM long),
    (SELECT sum(attempts + 1) FROM furrow_queues.q)"""


def columns(n):
    return ", ".join(f"c{i}" for i in range(n))


def copies(value, n):
    return f"array_fill({value}, ARRAY[{n}])"


RECEIPT = "'1:0123456789abcdef'::text"

# What is counted: the most, a statement with that many, and what its refusal says.
SQL_LIMITS = {
    "slices": (65536, "SELECT count(*) FROM furrow.slices({})".format, "between 1 and 65536"),
    "hashed values": (
        100,
        lambda n: f"SELECT furrow.hash_code({', '.join('1' * n)})",
        "more than 100 arguments",
    ),
    "tablets": (1024, "SELECT furrow.create_tablets('bare', {})".format, "between 1 and 1024"),
    "index columns": (
        32,
        lambda n: f"CREATE INDEX ON wide USING furrow ({columns(n)})",
        "more than 32 columns",
    ),
    "hashed columns": (
        32,
        f"CREATE INDEX ON wide USING furrow ({columns(32)}) WITH (hash_columns = {{}})".format,
        'between "1" and "32"',
    ),
    # The entry's header and the text's length take the other 20.
    "entry bytes": (1324, "INSERT INTO long VALUES (1, repeat('x', {}))".format, "maximum 1344"),
    "queue name": (63, "SELECT furrow.create_queue(repeat('x', {}))".format, "1 and 63 bytes"),
    "queue slices": (1024, "SELECT furrow.create_queue('r', {})".format, "between 1 and 1024"),
    # jsonb takes 8 bytes to wrap a string.
    "payload": (
        2**20 - 8,
        "SELECT furrow.send('q', ARRAY['1', to_jsonb(repeat('x', {}))])".format,
        "payload of 1048577 bytes exceeds the limit of 1048576",
    ),
    "job key": (1024, "SELECT furrow.send('q', '1', repeat('x', {}))".format, "limit of 1024"),
    "payloads": (
        10000,
        lambda n: f"SELECT furrow.send('q', {copies('to_jsonb(1)', n)})",
        "at most 10000 payloads",
    ),
    "claimed jobs": (10000, "SELECT furrow.claim('q', {})".format, "between 0 and 10000"),
    **{
        f"receipts to {verb}": (
            10000,
            lambda n, verb=verb: f"SELECT furrow.{verb}('q', {copies(RECEIPT, n)})",
            "at most 10000 receipts",
        )
        for verb in ("ack", "release", "extend")
    },
    "resent jobs": (
        10000,
        lambda n: f"SELECT furrow.resend('q', {copies('1::bigint', n)})",
        "at most 10000 ids",
    ),
    "prefetch depth": (1024, "SET furrow.prefetch_depth = {}".format, r"\(0 \.\. 1024\)"),
}

RUN = ["run", "--name", "x", "-c", f"UPDATE plain SET n = n + 1 WHERE {SLICE}"]
DRY_RUN = [*RUN, "--dry-run"]
EXPORT = ["export", "-t", "plain"]
TOOL_LIMITS = {
    "jobs": (256, lambda n: [*DRY_RUN, "--jobs", n], "from 1 to 256"),
    "slices of a run": (65536, lambda n: [*DRY_RUN, "--slices", n], "from 1 to 65536"),
    "slices of an export": (65536, lambda n: [*EXPORT, "--slices", n], "from 1 to 65536"),
    "name": (255, lambda n: ["run", "--name", "x" * n, *RUN[3:], "--slices", 1], "most 255 bytes"),
    "retries": (10**6, lambda n: [*EXPORT, "--retries", n], "from 0 to 1000000"),
    "sleep": (86400, lambda n: [*DRY_RUN, "--sleep", n], "from 0 to 86400"),
    "lock timeout": (86400, lambda n: [*EXPORT, "--lock-timeout", n], "from 0 to 86400"),
    "gzip": (9, lambda n: [*EXPORT, "-Z", f"gzip:{n}"], "from 1 to 9"),
    "zstd": (19, lambda n: [*EXPORT, "-Z", f"zstd:{n}"], "from 1 to 19"),
}


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator) as site:
        site.db.execute(f"{TABLES}; SELECT furrow.send('q', '1')")
        yield site


@pytest.mark.parametrize("what", SQL_LIMITS)
def test_sql(data, what):
    most, statement, refusal = SQL_LIMITS[what]
    before = rows(data.db, STATE)
    with pytest.raises(psycopg.Error, match=refusal):
        data.db.execute(statement(most + 1))
    assert rows(data.db, STATE) == before
    if what != "tablets" or SOAKING:
        with data.db.transaction(force_rollback=True):
            data.db.execute(statement(most))


@pytest.mark.parametrize("what", TOOL_LIMITS)
def test_tool(data, what):
    most, arguments, refusal = TOOL_LIMITS[what]
    before = rows(data.db, STATE)
    done = data.tool(*arguments(most + 1), status=2)
    assert (refusal in done.stderr, done.stdout, rows(data.db, STATE)) == (True, b"", before)
    data.tool(*arguments(most))


@pytest.fixture
def small(fresh):
    with Site(fresh) as site:
        # First, because from 19 on CREATE EXTENSION does not fit into so small a lock table.
        site.db.execute(TABLES)
        fresh.start(
            {
                "max_connections": 8,
                "max_locks_per_transaction": 10,
                "max_wal_senders": 0,
                "max_worker_processes": 0,
            }
        )
        site.db = site.connect()
        yield site


def test_tablets_that_would_fill_the_lock_table(small):
    before = rows(small.db, STATE)
    small.db.execute("ALTER TABLE bare ADD t text")
    create = "SELECT count(*) FROM furrow.create_tablets('bare', %s, true)"
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded, match="max_locks_per") as caught:
        one(small.db, create, 1024)
    assert rows(small.db, STATE) == before

    most = int(re.search(r"at most (\d+)", caught.value.diag.message_hint)[1])
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
        one(small.db, create, most + 1)
    assert one(small.db, create, most) == most > 10


@pytest.mark.parametrize(("command", "most"), [("export", 6), ("run", 7)])
def test_more_jobs_than_the_server_has_connections(small, tmp_path, command, most):
    """The test has one connection of the eight, and an export keeps one for its snapshot."""
    arguments = [*RUN, "--slices", 16] if command == "run" else [*EXPORT, "-o", tmp_path / "out"]
    before = rows(small.db, STATE)
    said = small.tool(*arguments, "-j", most + 1, status=2).stderr
    assert "needs 8 connections to the server, but got only 7" in said
    assert ("max_connections" in said, "retrying" in said) == (True, False)
    assert (rows(small.db, STATE), list(tmp_path.iterdir())) == (before, [])
    assert one(small.db, "SELECT sum(n) FROM plain") == 0

    wait_until(lambda: not small.sessions())
    assert f"{ROWS} rows" in small.tool(*arguments, "-j", most).stderr.replace(",", "")


def test_more_jobs_than_a_node_has_connections(site, nodes):
    node = nodes["a"]
    site.tool("place", "-t", "jobs", "--servers", "a")
    role = node.role("CONNECTION LIMIT 3")
    node.db.execute(f"""GRANT pg_read_all_data, pg_write_all_data TO {role};
                        GRANT CREATE ON SCHEMA public TO {role}""")
    site.db.execute(f"ALTER USER MAPPING FOR postgres SERVER a OPTIONS (SET user '{role}')")
    for arguments in (["export", "-t", "jobs"], [*RUN[:-1], RUN[-1].replace("plain", "jobs")]):
        wait_until(lambda: not node.sessions())
        assert 'to server "a", but got only' in site.tool(*arguments, status=2).stderr
    assert one(node.db, "SELECT to_regclass('furrow_progress')") is None


def test_thousands_of_ranges_on_one_node(site, nodes):
    site.tool("place", "-t", "jobs", "--servers", "a")
    node = nodes["a"].db
    for (tablet,) in rows(node, "SELECT tablet::text FROM furrow.tablets"):
        node.execute(f"ALTER TABLE {tablet} SET (fillfactor = 10)")
    node.execute(f"""UPDATE jobs SET payload = repeat('x', 900) WHERE id % 3 = 0;
                     ALTER DATABASE {nodes["a"].name} SET max_stack_depth = '100kB'""")
    node.execute("VACUUM FULL jobs")
    done = site.tool("export", "-t", "jobs", "--slices", 65536)
    assert int(re.search(r"into (\d+) pieces", done.stderr)[1]) > 1000
    assert len(lines(done.stdout)) == ROWS + 1
