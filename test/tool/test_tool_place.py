"""pg_furrow place, and exports from the nodes."""

import json
import signal
import threading

import psycopg
import pytest
from effort import wait_until
from logs import CheckedCluster
from nodes import JOBS, ROWS, SLICE, checksum, copy_out, finish, gate, lines, rows

from devtools.cluster import one

PLACE = ["place", "--table", "jobs", "--servers"]
FIRST = "jobs_00000_10922"


def servers(site):
    listed = rows(site.db, "SELECT server FROM furrow.tablets ORDER BY start_hash_code")
    return "".join(server or "-" for (server,) in listed)


def tables(site):
    query = """SELECT relname FROM pg_class
               WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'f')"""
    return sorted(name for (name,) in rows(site.db, query))


def assert_tidy(site, nodes):
    """Each server has its tablets and nothing else."""
    assert len(tables(site)) == 6
    for name, node in nodes.items():
        listed = rows(site.db, "SELECT tablet::text FROM furrow.tablets WHERE server = %s", name)
        assert tables(node) == sorted(tablet for (tablet,) in listed)


def test_place_and_use(site, nodes):
    db, role = site.db, site.role()
    db.execute(f"""CREATE INDEX ON jobs USING furrow (id); GRANT SELECT (id) ON {FIRST} TO {role};
        ALTER TABLE jobs ADD CHECK (n >= 0), ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED,
            ADD f float8 DEFAULT 1 / 3.0::float8;
        ALTER DATABASE {site.name} SET extra_float_digits = -5""")
    before = checksum(db, "jobs")
    assert site.tool(*PLACE, "a,b,c", "--dry-run").stdout.count(b"would move") == 6
    assert servers(site) == "------"

    assert "back up each node" in site.tool(*PLACE, "a,b,c").stderr
    assert (servers(site), checksum(db, "jobs")) == ("abcabc", before)
    assert_tidy(site, nodes)
    assert one(db, f"SELECT has_column_privilege('{role}', '{FIRST}', 'id', 'SELECT')")
    assert one(db, "SELECT min(size) FROM furrow.tablets") > 8192
    assert one(nodes["a"].db, f"SELECT count(*) FROM pg_indexes WHERE tablename = '{FIRST}'") == 2
    assert (
        f"65536 | 127.0.0.1:{nodes['c'].cluster.port}\n"
        in site.tool("tablets", "-t", "jobs").stdout.decode()
    )

    for condition, sent in (
        ("id = 7", "(id = 7)"),
        ("furrow.hash_code(id) < 99", "hash_code(id) < 99"),
    ):
        plan = rows(db, f"EXPLAIN (VERBOSE) SELECT * FROM jobs WHERE {condition}")
        [remote] = [line for (line,) in plan if "Remote SQL" in line]
        assert sent in remote
    db.execute("INSERT INTO jobs VALUES (-1); UPDATE jobs SET n = 4 WHERE id = -1")
    assert rows(db, "DELETE FROM jobs WHERE id < 0 RETURNING n, twice") == [(4, -2)]
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO jobs VALUES (7)")
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute("UPDATE jobs SET id = 2 WHERE id = 1")
    with pytest.raises(psycopg.Error, match="on another server"):
        db.execute(f"SELECT furrow.split_tablet('{FIRST}')")


def test_servers_come_and_go(site, nodes):
    before = checksum(site.db, "jobs")
    for listed, moves, expected in (
        ("a,b", 6, "ababab"),
        ("c,b,a", 2, "ababcc"),
        ("a,b,c", 0, "ababcc"),
        ("c", 4, "cccccc"),
    ):
        assert site.tool(*PLACE, listed).stderr.count("moved") == moves
        assert (servers(site), checksum(site.db, "jobs")) == (expected, before)
        assert_tidy(site, nodes)
    assert one(nodes["a"].db, "SELECT to_regclass('jobs')") is None


def test_odd_names(site, nodes):
    table = '"a.b"."T ""1"" %s"'
    site.db.execute(f"""CREATE SCHEMA "a.b"; ALTER SERVER b RENAME TO "it's, B";
        CREATE TABLE {table} ("order" text COLLATE "C", i int GENERATED ALWAYS AS IDENTITY)
            PARTITION BY RANGE (furrow.hash_code("order"));
        SELECT furrow.create_tablets('{table}', 2, true);
        INSERT INTO {table} SELECT payload FROM jobs""")
    before = checksum(site.db, table)
    site.tool("place", "-t", table, "--servers", 'a,"it\'s, B"')
    site.tool("place", "-t", table, "--servers", "c")
    assert checksum(site.db, table) == checksum(nodes["c"].db, table) == before
    assert one(site.db, f"INSERT INTO {table} VALUES ('') RETURNING i") == ROWS + 1
    assert len(lines(site.tool("export", "-t", table).stdout)) == ROWS + 2


def test_an_owner_who_is_no_superuser(site, nodes):
    role, node = site.role(), nodes["a"].db
    node.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    site.db.execute(f"""
        GRANT CREATE ON SCHEMA public TO {role}; GRANT USAGE ON FOREIGN SERVER a TO {role};
        CREATE USER MAPPING FOR {role} SERVER a OPTIONS (user '{role}', password_required 'false');
        DROP TABLE jobs; SET ROLE {role}; {JOBS}; RESET ROLE""")
    refused = site.tool(*PLACE, "a", "-U", role, status=2).stderr
    site.db.execute(refused.split("Have its owner run: ")[1])
    site.tool(*PLACE, "a", "-U", role)
    site.tool("run", "--name", "x", "-U", role, "-c", f"DELETE FROM jobs WHERE {SLICE} AND id > 9")
    assert len(lines(site.tool("export", "-t", "jobs", "-U", role, "--single-point").stdout)) == 10


def stop_at(site, command):
    """Makes the commands that match a pattern wait at the gate."""
    site.db.execute(f"""
        CREATE FUNCTION stop() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM public.gate(current_query() LIKE '{command}');
        END $$;
        CREATE EVENT TRIGGER stop ON ddl_command_end EXECUTE FUNCTION stop()""")


@pytest.mark.parametrize(
    ("start", "where", "command"),
    [
        (None, "b", "%ATTACH PARTITION%"),
        (None, None, "%DETACH PARTITION%"),
        ("a", None, "DROP FOREIGN TABLE public.furrow_old%"),
        ("a", "a", "DROP TABLE%"),
    ],
)
def test_killed_at_each_step(site, nodes, start, where, command):
    if start:
        site.tool(*PLACE, start)
    at = nodes.get(where, site)
    with gate(at):
        stop_at(at, command)
        process = site.start(*PLACE, "b,c")
        at.blocked()
        process.kill()
        process.wait()

    site.db.execute("UPDATE jobs SET n = n + 1")
    assert rows(site.db, "SELECT count(*), min(n), max(n) FROM jobs") == [(ROWS, 1, 1)]
    assert any(name.startswith("furrow_leftover") for name in tables(site))
    before = checksum(site.db, "jobs")
    site.tool(*PLACE, "b,c")
    assert (servers(site), checksum(site.db, "jobs")) == ("bcbcbc", before)
    assert_tidy(site, nodes)


def test_a_lost_connection_is_retried(site, nodes):
    with gate(site):
        stop_at(site, "%DETACH PARTITION%")
        process = site.start(*PLACE, "a,b,c")
        site.terminate(site.blocked())
    assert "retrying the move" in finish(process).stderr
    assert checksum(site.db, "jobs")[0] == ROWS
    assert_tidy(site, nodes)


def test_writers_lose_nothing(site, nodes):
    writer, written, stop = site.connect(), [], threading.Event()

    def write():
        while not stop.is_set():
            writer.execute("UPDATE jobs SET n = n + 1 WHERE id = %s", [len(written) % ROWS + 1])
            written.append(True)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        site.tool(*PLACE, "a,b")
        site.tool(*PLACE, "c,a")
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    assert rows(site.db, "SELECT count(*), sum(n) FROM jobs") == [(ROWS, len(written))]


def test_an_older_snapshot_on_the_node(site, nodes):
    site.db.execute("""CREATE FOREIGN TABLE other (x name OPTIONS (column_name 'amname')) SERVER a
                       OPTIONS (schema_name 'pg_catalog', table_name 'pg_am')""")
    before, old = checksum(site.db, "jobs"), site.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE other")
    site.tool(*PLACE, "a")
    assert checksum(old, "jobs") == before


def test_refusals(site, nodes):
    cluster = nodes["a"].cluster
    site.add_node("latin", cluster, options="TEMPLATE template0 ENCODING 'LATIN1'")
    site.add_node("bare", cluster, extension=False)
    nodes["b"].db.execute("UPDATE pg_extension SET extversion = '9' WHERE extname = 'pg_furrow'")
    nodes["c"].db.execute("CREATE TABLE jobs ()")
    for listed, message in {
        "a,latin": "encoding LATIN1",
        "a,bare": "does not have the extension",
        "a,b": "version 9 of the extension",
        "a,c": "already has a table public.jobs",
        "a,a": "the same database",
        "a,nobody": 'no postgres_fdw server "nobody"',
    }.items():
        assert message in site.tool(*PLACE, listed, status=2).stderr
    assert "only the owner" in site.tool(*PLACE, "a", "-U", site.role(), status=2).stderr
    site.db.execute("CREATE PUBLICATION p FOR TABLE jobs_54613_65536")
    assert "publication p" in site.tool(*PLACE, "a", status=2).stderr
    assert servers(site) == "------"


def test_a_strangers_table_of_the_same_name(site, nodes):
    nodes["a"].db.execute(f"CREATE TABLE {FIRST} AS SELECT 42 AS answer")
    assert "already exists" in site.tool(*PLACE, "a", status=1).stderr
    [leftover] = [name for name in tables(site) if "leftover" in name]
    comment = (
        f"COMMENT ON FOREIGN TABLE {leftover} IS 'pg_furrow leftover, format {{}}, of public.jobs'"
    )
    site.db.execute(comment.format(2))
    assert "not in format 1" in site.tool(*PLACE, "b", status=2).stderr
    site.db.execute(comment.format(1))
    site.tool(*PLACE, "b")
    assert (one(nodes["a"].db, f"TABLE {FIRST}"), len(tables(site))) == (42, 6)


def test_export_from_the_leaders(site, nodes, tmp_path):
    site.tool(*PLACE, "a,b,c")
    expected = lines(copy_out(site.db, "TABLE jobs", "FORMAT text"))
    export = ["export", "-F", "text"]
    for more, said in (
        (["-t", "jobs", "-j", 12], "pieces on 3 nodes"),
        (["-t", "jobs", "--where", "jobs.n = 0"], "one snapshot per node"),
        (["-c", f"SELECT * FROM jobs WHERE {SLICE}"], "6 pieces on 3 nodes"),
        (["-t", "jobs", "--no-direct"], "one snapshot per connection"),
        (["-t", "jobs", "--where", f"(SELECT count(*) FROM jobs) = {ROWS}"], "own tablet"),
    ):
        done = site.tool(*export, *more)
        assert (lines(done.stdout), said in done.stderr) == (expected, True), done.stderr
    refused = site.tool(*export, "-t", "jobs", "--no-direct", "--single-point", status=2)
    assert "needs to read from the leaders" in refused.stderr

    # The coordinator can no longer reach the rows, and the tool still can.
    site.db.execute("ALTER SERVER a OPTIONS (ADD target_session_attrs 'standby')")
    site.tool(*export, "-t", "jobs", "-o", tmp_path)
    listed = json.loads((tmp_path / "manifest.json").read_text())
    assert ("".join(file["server"] for file in listed["files"]), listed["rows"]) == ("abcabc", ROWS)


def test_a_single_point_in_time(site, nodes):
    site.tool(*PLACE, "a,b,c")
    writer = site.connect()
    writer.execute("BEGIN; UPDATE jobs SET n = 1")
    export = site.start("export", "-t", "jobs", "--columns", "n", "--no-header", "--single-point")
    site.blocked()
    writer.execute("COMMIT")
    done = finish(export)
    assert done.stdout == b"1\n" * ROWS
    assert "consistency: one point in time" in done.stderr


def test_an_export_starts_afresh_on_every_node_if_one_is_altered(site, nodes):
    site.tool(*PLACE, "a,b,c")
    writer, middle = site.connect(), nodes["b"]
    writer.execute("BEGIN; LOCK jobs IN ROW EXCLUSIVE MODE")
    # It waits for the writer with its keepers' locks taken, and before it has any reader.
    export = site.start("export", "-t", "jobs", "-F", "text", "--single-point", "--lock-timeout", 2)
    site.blocked()
    alter = middle.connect()
    alter.pgconn.send_query(b"BEGIN; LOCK jobs; COMMIT")
    wait_until(lambda: one(middle.db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    writer.execute("COMMIT")

    done = finish(export)
    assert "retrying" in done.stderr
    assert lines(done.stdout) == lines(copy_out(site.db, "TABLE jobs", "FORMAT text"))


def test_a_node_dies(site, tmp_path):
    site.db.execute(JOBS)
    with CheckedCluster(site.cluster.server) as cluster:
        node = site.add_node("a", cluster.create_node())
        site.tool(*PLACE, "a")
        with gate(site):
            pass  # The coordinator has to know the function too.
        with gate(node):
            export = site.start(
                "export", "-t", "jobs", "--where", "gate(true)", "-o", tmp_path / "out"
            )
            node.blocked()
            cluster.stop(signal.SIGQUIT)
            assert 'on server "a"' in finish(export, 3).stderr
            wait_until(lambda: not site.sessions())
    assert list(tmp_path.iterdir()) == []
    assert 'on server "a"' in site.tool("export", "-t", "jobs", status=3).stderr
