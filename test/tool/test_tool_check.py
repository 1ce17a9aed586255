"""What pg_furrow check says of the library, the settings and the indexes.

test_index_from_0_1_0.py has it meet the first release.
"""

import re

import pytest
from bare import BareServer
from checkup import advice, check, run_check
from logs import CheckedCluster
from manual import Page, quoted

from devtools.host import give_to_server, run

AS_READER = "--username=reader"
NOT_PRELOADED = {"shared_preload_libraries": ""}


@pytest.fixture
def db(fresh):
    with fresh.connect() as db:
        db.execute("CREATE ROLE reader LOGIN")
        yield db


def text(cluster, *arguments, **how):
    return run_check(cluster, *arguments, **how).stdout.decode()


def test_a_healthy_server(fresh, db):
    version = run([fresh.server.tool, "--version"]).split()[1]
    assert text(fresh, AS_READER).splitlines() == [
        f"Server     PostgreSQL {fresh.server.version}, database postgres",
        f"Files      {version} is installed",
        f"Library    {version}, preloaded for the whole server",
        f"Extension  {version} in this database",
        "Settings   none switches anything off",
        "Indexes    none needs rebuilding",
        "Gain       not measured, because there is no table with rows that can be read",
    ]

    report = check(fresh)
    members = {*report, *(f"gain.{name}" for name in report["gain"])} - {"gain"}
    rows = Page("docs/reference.md").rows("Member", "The report of check")
    assert members == {name for row in rows for name in quoted(row["Member"])}

    db.execute("REVOKE USAGE ON SCHEMA furrow FROM PUBLIC")
    report = check(fresh, AS_READER)
    assert (report["preload"], report["versions"]["library"]) == ("server", None)


def test_how_the_library_is_loaded(fresh, db):
    def found(*arguments):
        report = check(fresh, *arguments)
        return report["preload"], advice(report), [s["role"] for s in report["settings"]]

    db.execute("CREATE ROLE trial LOGIN")
    db.execute("ALTER ROLE trial SET session_preload_libraries = pg_furrow")
    fresh.start(NOT_PRELOADED)
    assert found() == found(AS_READER) == ("none", {"not_preloaded": False}, [])
    assert found("--username=trial") == ("session", {"sessions_only": False}, [])

    fresh.start(NOT_PRELOADED | {"session_preload_libraries": "pg_furrow"})
    with fresh.connect() as admin:
        admin.execute("ALTER ROLE trial SET session_preload_libraries = auto_explain")
    assert found() == found(AS_READER) == ("session", {"sessions_only": False}, ["trial"])


def test_without_the_files(server, fresh, db):
    db.execute("CREATE DATABASE untouched STRATEGY file_copy")
    fresh.server = BareServer(server)
    fresh.start(NOT_PRELOADED)

    report = check(fresh, AS_READER, "untouched", tool=server.tool)
    assert (set(report["versions"].values()), report["advice"]) == ({None}, [])

    # PostgreSQL 18 cannot plan even our first query in a database that has the extension.
    if server.major >= 18:
        assert "could not access file" in run_check(fresh, tool=server.tool, status=1).stderr
    else:
        report = check(fresh, tool=server.tool, status=5)
        assert advice(report) == {"cannot_load": True, "files_missing": True}


def test_settings_wherever_they_are_made(fresh, db):
    folder = fresh.home / "elsewhere"
    folder.mkdir()
    for statement in [
        f"CREATE TABLESPACE far LOCATION '{give_to_server(folder)}'",
        "ALTER TABLESPACE far SET (effective_io_concurrency = 0, random_page_cost = 0)",
        "ALTER TABLESPACE pg_default SET (effective_io_concurrency = 10)",
        'CREATE ROLE "Night Shift"',
        """ALTER ROLE "Night Shift" SET furrow.prefetch = 'False'""",
        'ALTER ROLE "Night Shift" SET furrow.convoy_wait_fraction = 0.05',
        "ALTER ROLE reader IN DATABASE postgres SET furrow.prefetch_depth = 0",
        "ALTER ROLE reader SET furrow.index_cache_size = '0MB'",
        "ALTER DATABASE template1 SET zero_damaged_pages = yes",
        "ALTER DATABASE template1 SET furrow.convoy = on",
    ]:
        db.execute(statement)

    ours = {"furrow.convoy": "off", "shared_buffers": "2MB"}
    for preload in ({}, NOT_PRELOADED):
        fresh.start(ours | preload)
        printed = text(fresh, AS_READER, env={"PGOPTIONS": "-c synchronize_seqscans=0"})
        assert re.findall(r"(\S+ = .*?):", printed) == [
            'furrow.prefetch = False for role "Night Shift"',
            "furrow.prefetch_depth = 0 for role reader in database postgres",
            "furrow.convoy = off for the server",
            "furrow.index_cache_size = 0MB for role reader",
            "effective_io_concurrency = 0 for tablespace far",
            "zero_damaged_pages = yes for database template1",
            "synchronize_seqscans = off for this connection",
            "shared_buffers = 2MB for the server",
        ]

    if fresh.server.major >= 18:
        for method, names in (("worker", []), ("sync", ["debug_io_direct"])):
            fresh.start({"debug_io_direct": "data", "io_method": method})
            settings = check(fresh)["settings"]
            assert [s["name"] for s in settings if "direct" in s["name"]] == names


def test_an_index_whose_type_has_changed(fresh, db):
    name = 'public."a ""b""\\\n\x1b%s é"'
    db.execute(f"""
        CREATE TYPE sku AS (shop int); CREATE TABLE t (k sku); INSERT INTO t VALUES (ROW(1));
        CREATE INDEX {name.removeprefix("public.")} ON t USING furrow (k);
        CREATE TABLE parent (k sku, n int) PARTITION BY LIST (n);
        CREATE INDEX parent_k ON parent USING furrow (k)""")

    def found(status):
        return [(i["name"], i["action"]) for i in check(fresh, AS_READER, status=status)["indexes"]]

    assert found(0) == [(name, "check")]
    db.execute("GRANT pg_monitor TO reader")
    assert found(0) == []
    db.execute("REVOKE pg_monitor FROM reader; GRANT SELECT ON t TO reader")
    db.execute("ALTER TYPE sku ADD ATTRIBUTE code text")
    assert found(5) == [(name, "reindex")]
    assert 'BROKEN: public."a ""b""\\\\x0a\\x1b%s é": ' in text(fresh, status=5)

    with CheckedCluster(fresh.server) as standby:
        report = check(standby.follow(fresh), status=5)
        assert (report["server"]["standby"], report["indexes"][0]["action"]) == (True, "reindex")

    with db.transaction():
        db.execute("REINDEX TABLE t")
        assert found(0) == [(name, "check")]
    assert found(0) == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--duration=-1"], "number of seconds"),
        (["--connections=1"], "from 2 to 256"),
        (["--table=missing"], "does not exist"),
        (["--table=t", "--duration=0"], "needs a --duration"),
        (["--jobs=2"], "has no option --jobs"),
    ],
)
def test_wrong_arguments(coordinator, arguments, complaint):
    refused = run_check(coordinator, *arguments, status=2)
    assert complaint in refused.stderr
    assert refused.stdout == b""
