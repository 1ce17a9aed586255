"""The tool's command line, and the ways in which it reaches a server."""

import psycopg
import pytest
from logs import CheckedCluster, check_log
from nodes import JOBS, PLAIN, ROWS, SLICE, Site, copy_out, lines, rows
from pooler import pgbouncer

from devtools.cluster import one

SECRET = "s3cr3t"


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator) as site:
        site.db.execute(JOBS)
        yield site


def test_tablets_prints_what_psql_would(data):
    query = (
        "SELECT start_hash_code, end_hash_code, leader FROM furrow.yb_tablet_metadata ORDER BY 1"
    )
    expected = data.cluster.client("psql", "-X", "-d", data.name, "-c", query)
    assert data.tool("tablets", "--table", "jobs").stdout.decode() + "\n" == expected
    assert b" | public.jobs_00000_10922\n" in data.tool("tablets", "-vt", "JOBS").stdout


def test_help_and_version(data):
    assert data.tool("--version").stdout.decode().split() == [
        "pg_furrow",
        one(data.db, "SELECT extversion FROM pg_extension WHERE extname = 'pg_furrow'"),
    ]
    assert b"--servers" not in data.tool("run", "-?").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "first argument must be"),
        (["export"], "exactly one of"),
        (["export", "-t"], "-t needs a value"),
        (["export", "--nonsense"], "--nonsense is not known"),
        (["export", "-t", "a", "-t", "b"], "need a folder"),
        (["tablets", "-t", "a", "-t", "b"], "only once"),
        (["export", "-t", "jobs", "-j", "2x"], "from 1 to 256"),
        (["export", "-t", "jobs", "-F", "xml"], "csv, text, binary or jsonl"),
        (["export", "-t", "jobs", "--name", "x"], "export has no option --name"),
        (["export", "-t", "absent"], "does not exist"),
        (["export", "-t", "jobs", "--columns", "id,"], "commas between"),
        (["export", "-t", "jobs", "--columns", '"ID"'], 'no column "ID"'),
        (["export", "-t", "jobs", "--where", "true) OR (true"], "did not open"),
        (["export", "-t", "jobs", "--where", "true; DROP TABLE jobs"], "more than one statement"),
        (["export", "-c", "TABLE jobs"], "needs both :lo and :hi"),
        (["export", "-c", "SELECT ':lo', 1::lo, :low, :hi -- :lo"], "needs both :lo and :hi"),
        (["export", "-c", "SELECT 1 BETWEEN :lo AND :hi"], "belongs to the next slice"),
        (["export", "-c", "SELECT 1 > :lo AND 1 < :hi"], "leaves out :lo"),
        (["export", "-c", "SELECT :lo, :hi, 'x"], "a string that is not closed"),
        (["export", "-c", "/* */ ;"], "empty"),
        (["export", "-f", "absent.sql"], "could not open"),
        (["run", "-c", "x"], "needs --name"),
        (["run", "--name", "x", "-c", "x", "--sleep", "nan"], "number of seconds"),
        (["tablets", "-t", "pg_class"], "has no tablets"),
    ],
)
def test_refusals(data, arguments, message):
    done = data.tool(*arguments, status=2)
    assert (message in done.stderr, done.stdout) == (True, b""), done.stderr


def test_utf16_is_named(data, tmp_path):
    (tmp_path / "q").write_text(f"SELECT * FROM jobs WHERE {SLICE}", "utf-16")
    assert "Save it as UTF-8" in data.tool("export", "-f", tmp_path / "q", status=2).stderr


def test_an_export_cannot_write(data):
    query = f"DELETE FROM jobs WHERE {SLICE} RETURNING id"
    assert "read-only" in data.tool("export", "-c", query, "--no-header", status=1).stderr


def test_passwords(server, tmp_path):
    with CheckedCluster(server) as cluster, Site(cluster.create_node()) as site:
        site.db.execute(f"{JOBS}; ALTER ROLE postgres PASSWORD '{SECRET}'")
        site.add_node("a", cluster)
        site.db.execute(f"ALTER USER MAPPING FOR postgres SERVER a OPTIONS (password '{SECRET}')")
        (cluster.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all all all scram-sha-256"
        )
        cluster.start()
        site.db = site.connect()
        site.tool("place", "-t", "jobs", "--servers", "a")

        address = f"127.0.0.1:{cluster.port}/{site.name}"
        passfile = tmp_path / "pgpass"
        passfile.write_text(f"127.0.0.1:*:*:postgres:{SECRET}\n")
        passfile.chmod(0o600)
        said = ""
        for status, arguments, env in (
            (0, [f"postgresql://postgres:{SECRET}@{address}"], {}),
            (0, ["-h", "127.0.0.1"], {"PGPASSWORD": SECRET}),
            (0, ["-d", f"host=127.0.0.1 dbname={site.name}"], {"PGPASSFILE": str(passfile)}),
            (3, ["-wh", "127.0.0.1"], {"PGPASSFILE": str(tmp_path / "none")}),
            (3, [f"postgresql://postgres:{SECRET}x@{address}"], {}),
            (2, [f"postgresql://postgres:{SECRET}%zz@{address}"], {}),
            (2, [f"postgresql://postgres:x@{SECRET}@{address}"], {}),
            (2, [f"--dbnmae=postgresql://postgres:{SECRET}@{address}"], {}),
        ):
            export = ["export", "-t", "jobs", "--overwrite", "-o", f"{tmp_path}/out/"]
            said += site.tool(*export, *arguments, env=env, status=status).stderr
        assert SECRET not in said + (tmp_path / "out" / "manifest.json").read_text()

        # The coordinator's password is not offered to a node.
        site.db.execute("ALTER USER MAPPING FOR postgres SERVER a OPTIONS (DROP password)")
        done = site.tool("export", "-t", "jobs", env={"PGPASSWORD": SECRET}, status=3)
        assert "no password supplied" in done.stderr


def test_through_pgbouncer(site, nodes):
    site.db.execute(PLAIN)
    with pgbouncer(site.cluster) as port:
        pooled = ["-h", "127.0.0.1", "-p", port]
        site.tool("place", "-t", "jobs", "--servers", "a,b", *pooled)
        for table in ("jobs", "plain"):
            site.tool(
                "run",
                "--name",
                table,
                "--slices",
                20,
                *pooled,
                "-c",
                f"UPDATE {table} SET n = n + 1 WHERE {SLICE}",
            )
            done = site.tool("export", "-t", table, "--columns", "n", "-F", "text", *pooled)
            assert done.stdout == b"1\n" * ROWS

        backends = set()
        with psycopg.connect(
            host="127.0.0.1",
            port=port,
            user="postgres",
            dbname=site.name,
            autocommit=True,
            prepare_threshold=None,
        ) as after:
            for _ in range(10):
                backends.add(one(after, "SELECT pg_backend_pid()"))
                left = """SELECT name FROM pg_settings
                          WHERE source = 'session' AND name <> 'application_name'
                          UNION ALL SELECT name FROM pg_prepared_statements"""
                assert rows(after, left) == []
        assert len(backends) > 1


def test_the_yugabyte_path_on_our_views(site):
    site.db.execute(f"{JOBS}; {PLAIN}; ALTER TABLE plain ADD PRIMARY KEY (id, payload)")
    logged = {
        "PGOPTIONS": "-c log_statement=all -c search_path=public,furrow",
        "PGHOST": "127.0.0.1",
    }
    expected = lines(copy_out(site.db, "TABLE jobs", "FORMAT text"))

    def export(*arguments):
        check_log(site.cluster)
        done = site.tool("export", "--yugabyte", "-F", "text", *arguments, env=logged)
        assert lines(done.stdout) == expected
        assert "tablets_of" not in (log := site.cluster.log.read_text())
        assert "yb_tablet_metadata m" in log
        assert "timestamp_history_retention_interval_sec" in done.stderr
        assert "yb_hash_code(id) <= (65535)" in log or "((65536) OPERATOR(pg_catalog.-) 1)" in log
        return done.stderr

    assert (
        site.tool("tablets", "-t", "jobs", "--yugabyte").stdout
        == site.tool("tablets", "-t", "jobs").stdout
    )
    assert "by tablet into 6" in export("-t", "jobs", "--key", "id")
    query = "SELECT * FROM jobs WHERE yb_hash_code(id) >= :lo AND yb_hash_code(id) < :hi"
    assert "by tablet into 6" in export("-c", query, "--no-snapshot")

    # We have no such function, so this stands in for it.
    site.db.execute("""CREATE FUNCTION furrow.yb_table_properties(oid)
                       RETURNS TABLE (num_hash_key_columns bigint) AS 'SELECT 1' LANGUAGE sql""")
    assert "by hash slice into 4" in export("-t", "plain")
