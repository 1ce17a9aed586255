"""pg_furrow export of partitions and inheriting tables, also while they change."""

import contextlib
import json

import psycopg
import pytest
from nodes import SLICE, Site, copy_out, finish, gate, lines

from devtools.cluster import one
from devtools.host import ROOT, run

ROWS = "SELECT i AS id, {} AS m, repeat('x', 100) AS pad FROM generate_series(1, 2000) i"
TABLES = f"""
    CREATE TABLE ev (id int, m int, pad text) PARTITION BY LIST (m);
    CREATE TABLE ev1 PARTITION OF ev FOR VALUES IN (1);
    CREATE TABLE mid PARTITION OF ev FOR VALUES IN (3, 4) PARTITION BY LIST (m);
    CREATE TABLE ev3 PARTITION OF mid FOR VALUES IN (3);
    INSERT INTO ev {ROWS.format(1)} UNION ALL {ROWS.format(3)};
    CREATE TABLE ev2 AS {ROWS.format(2)};
    CREATE TABLE ev4 AS {ROWS.format(4)};
    CREATE TABLE elder AS {ROWS.format(1)};
    CREATE TABLE heir AS {ROWS.format(3)};
    ALTER TABLE heir INHERIT elder;
    CREATE TABLE alone AS {ROWS.format(1)};
    CREATE TABLE half (LIKE ev) PARTITION BY RANGE (furrow.hash_code(id));
    CREATE TABLE half0 PARTITION OF half FOR VALUES FROM (0) TO (32768);
    CREATE TABLE half1 AS SELECT * FROM ev2 WHERE furrow.hash_code(id) >= 32768;
    INSERT INTO half SELECT * FROM ev2 WHERE furrow.hash_code(id) < 32768;
    CREATE FUNCTION some_of(lo int, hi int) RETURNS SETOF elder LANGUAGE plpgsql AS $$ BEGIN
        RETURN QUERY SELECT * FROM elder
        WHERE furrow.hash_code(id) >= lo AND furrow.hash_code(id) < hi AND gate(true);
    END $$"""
ATTACH = "ALTER TABLE ev ATTACH PARTITION ev2 FOR VALUES IN (2)"


@pytest.fixture
def site(site):
    site.db.execute(TABLES)
    return site


def table(name, jobs=2):
    return ["-t", name, "--where", "gate(true)", "-j", jobs, "--slices", 8]


def query(text):
    return ["-c", text, "-j", 2, "--slices", 8]


def everything(site, name):
    return lines(copy_out(site.db, f"TABLE {name}", "FORMAT text"))


def export_during(site, arguments, change, status=0):
    """The first pieces are under way when the change is made."""
    with gate(site):
        export = site.start("export", "-F", "text", *arguments)
        site.blocked(arguments[arguments.index("-j") + 1])
        change() if callable(change) else site.db.execute(change)
    return finish(export, status)


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        (table("ev"), ATTACH),
        (table("ev", jobs=1), ATTACH),
        ([*table("ev"), "--key", "id"], ATTACH),
        ([*table("ev"), "--no-snapshot"], ATTACH),
        (table("ev"), "ALTER TABLE mid ATTACH PARTITION ev4 FOR VALUES IN (4)"),
        (table("elder"), "ALTER TABLE ev2 INHERIT heir"),
        (table("alone"), "ALTER TABLE ev2 INHERIT alone"),
        (
            table("half"),
            "ALTER TABLE half ATTACH PARTITION half1 FOR VALUES FROM (32768) TO (65536)",
        ),
        (query(f"SELECT * FROM ev WHERE {SLICE} AND gate(true)"), ATTACH),
        (query("SELECT * FROM some_of(:lo, :hi)"), "ALTER TABLE ev2 INHERIT elder"),
    ],
)
def test_a_child_with_rows_arrives(site, tmp_path, arguments, change):
    done = export_during(site, [*arguments, "-o", tmp_path / "out"], change, status=1)
    assert "have changed since the export's snapshot" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("privileged", [True, False], ids=["owner", "only the parent"])
def test_a_new_partition_is_no_reason_to_fail(site, privileged):
    role = site.role()
    site.db.execute(f"GRANT SELECT ON ev TO {role}")
    before = everything(site, "ev")
    change = f"""CREATE TABLE ev5 (LIKE ev); ALTER TABLE ev ATTACH PARTITION ev5 FOR VALUES IN (5);
                 INSERT INTO ev {ROWS.format(5)}; ALTER TABLE ev2 INHERIT elder"""
    done = export_during(site, [*table("ev"), "-U", "postgres" if privileged else role], change)
    assert lines(done.stdout) == before


def test_new_children_that_only_the_parent_lets_us_read(site):
    role = site.role()
    site.db.execute(f"GRANT SELECT ON elder TO {role}")
    arguments, before = [*table("elder"), "-U", role], everything(site, "elder")
    change = f"CREATE TABLE young () INHERITS (elder); INSERT INTO young {ROWS.format(5)}"
    assert lines(export_during(site, arguments, change).stdout) == before

    site.db.execute("CREATE TABLE bare (LIKE ev); ALTER TABLE ev2 INHERIT bare")
    done = export_during(site, arguments, "ALTER TABLE bare INHERIT elder", status=1)
    assert "have changed" in done.stderr


def test_a_partition_that_is_pruned_may_come(site):
    pruned = ["--where", "m = 1 AND gate(true)", "-j", 2]
    assert len(lines(export_during(site, ["-t", "ev", *pruned], ATTACH).stdout)) == 2000


@pytest.mark.parametrize("kind", ["partitions", "tablets", "query"])
def test_detach_concurrently_leaves_it_whole(site, kind):
    site.db.execute("ALTER TABLE half ATTACH PARTITION half1 FOR VALUES FROM (32768) TO (65536)")
    parent, child = ("half", "half1") if kind == "tablets" else ("ev", "ev1")
    before = everything(site, parent)

    def detach():
        site.db.execute("SET lock_timeout = 50")
        with contextlib.suppress(psycopg.errors.LockNotAvailable):
            site.db.execute(f"ALTER TABLE {parent} DETACH PARTITION {child} CONCURRENTLY")
        assert one(site.db, "SELECT count(*) FROM pg_inherits WHERE inhdetachpending") == 1

    whole = query(f"SELECT * FROM ev WHERE {SLICE} AND gate(true)")
    done = export_during(site, whole if kind == "query" else table(parent), detach)
    assert lines(done.stdout) == before


def test_a_child_leaves_before_a_function_has_read_it(site):
    late = query("SELECT * FROM some_of(:lo + 0 * gate(true)::int, :hi)")
    done = export_during(site, late, "ALTER TABLE heir NO INHERIT elder", status=1)
    assert "of public.elder have changed" in done.stderr


@pytest.mark.parametrize("change", [ATTACH, "ALTER TABLE ev DETACH PARTITION ev1"])
def test_the_users_snapshot_is_older_than_the_change(site, change):
    old = site.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    snapshot = one(old, "SELECT pg_export_snapshot()")
    site.db.execute(change)
    done = site.tool("export", "-t", "ev", "--snapshot", snapshot, status=1)
    assert "a newer --snapshot" in done.stderr


def test_inheriting_tables_are_named_or_left_out(site):
    done = site.tool("export", "-t", "elder", "-F", "text")
    assert "1 table that inherits from public.elder (--only" in done.stderr
    assert lines(done.stdout) == everything(site, "elder")
    for more in ([], ["--key", "id"], ["-j", 1]):
        done = site.tool("export", "-t", "elder", "-F", "text", "--only", *more)
        assert "inherit" not in done.stderr
        assert lines(done.stdout) == everything(site, "ONLY elder")
    done = site.tool("export", "-t", "ev", "-F", "text", "--only")
    assert (lines(done.stdout), "inherit" in done.stderr) == (everything(site, "ev"), False)


@pytest.fixture(scope="module")
def elsewhere(coordinator):
    """A library that scans some tables itself."""
    library, headers = (
        coordinator.home / "elsewhere.so",
        coordinator.server.folder("INCLUDEDIR-SERVER"),
    )
    source, port = ROOT / "test/tool/rows_elsewhere.c", f"-idirafter{ROOT / 'src/port'}"
    run(
        [
            "cc",
            "-shared",
            "-fPIC",
            "-D_GNU_SOURCE",
            f"-isystem{headers}",
            port,
            source,
            "-o",
            library,
        ]
    )
    return library


@pytest.mark.parametrize(
    "child",
    [
        "CREATE TABLE refuses_ctid () INHERITS (elder)",
        "CREATE TABLE custom_scan () INHERITS (elder)",
        """CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
           CREATE TABLE t () INHERITS (elder) USING other""",
        """CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
           CREATE FOREIGN TABLE t () INHERITS (heir) SERVER files OPTIONS (filename '/dev/null')""",
    ],
    ids=["refuses ctid", "custom scan", "access method", "foreign"],
)
def test_rows_outside_the_heap_are_not_split_by_ctid(site, elsewhere, tmp_path, child):
    def split(*more):
        loaded = {"PGOPTIONS": f"-c session_preload_libraries={elsewhere}"}
        site.tool("export", "-t", "elder", "-o", tmp_path, "--overwrite", *more, env=loaded)
        manifest = json.loads((tmp_path / "manifest.json").read_text())
        return manifest["split"], manifest["rows"]

    assert split() == ("ctid range", 4000)
    site.db.execute(child)
    assert split() == ("none", 4000)
    assert split("--only") == ("ctid range", 2000)


def test_1024_tablets_under_default_lock_settings(fresh):
    # The default before 19, which has doubled it.
    fresh.start({"max_locks_per_transaction": 64})
    with Site(fresh) as site:
        role = site.role()
        site.db.execute(f"""
            CREATE TABLE wide (id int, n int) PARTITION BY RANGE (furrow.hash_code(id));
            CREATE INDEX ON wide (id); CREATE INDEX ON wide (n); GRANT SELECT ON wide TO {role}""")
        site.db.execute("SELECT furrow.create_tablets('wide', 1024)")
        site.db.execute("INSERT INTO wide SELECT i, i FROM generate_series(1, 5000) i")
        expected = everything(site, "wide")
        export = ["export", "-j", 16, "-F", "text"]

        with gate(site):
            process = site.start(*export, "-t", "wide", "--where", "gate(true)")
            site.blocked(16)
            assert one(site.db, "SELECT count(*) FROM pg_locks") < 7000
        assert lines(finish(process).stdout) == expected
        done = site.tool(*export, "-U", role, "-c", f"SELECT * FROM wide WHERE {SLICE}")
        assert (lines(done.stdout), "warning" in done.stderr) == (expected, False)

        # Slices of another key each read every tablet.
        done = site.tool(*export, "-t", "wide", "--key", "n", "--slices", 5)
        assert (lines(done.stdout), "reading with --jobs" in done.stderr) == (expected, True)
