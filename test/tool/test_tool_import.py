"""pg_furrow import brings back the rows that export wrote, each once."""

import pytest
from effort import wait_until
from folders import as_release_0_1_0, manifest, parts
from nodes import PLAIN, ROWS, Site, checksum, finish, gate, rows

from devtools.cluster import one

ODD = '"Odd ""T"", x"'
VALUES = rf"""
    CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
    CREATE TABLE {ODD} (
        id positive, "a, ""b" text, at timestamptz, span interval, x float8, raw bytea,
        list text[], doc jsonb, twice int GENERATED ALWAYS AS (id * 2) STORED);
    INSERT INTO {ODD} SELECT i,
        (ARRAY['', NULL, E'é\r\n\\.\n"q",\t\\N', '\.', repeat(md5(i::text), 40)])[i % 5 + 1],
        '2026-02-01'::timestamptz + i * interval '1.5 h', '-1 day +2 h', 1 / i::float8, '\x00ff',
        ARRAY['NULL', NULL, 'a"b'], '{{"k": [1, "\n"]}}'
    FROM generate_series(1, 2000) i"""

# The load of one row stops for as long as the test holds the gate.
GATED = f"CREATE TABLE copy (LIKE plain, CHECK (gate(id = {ROWS - 1})))"


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator, extension=False) as site:
        site.db.execute(f"{VALUES}; {PLAIN}")
        site.db.execute(f"""
            ALTER DATABASE {site.name} SET DateStyle = 'SQL, DMY';
            ALTER DATABASE {site.name} SET array_nulls = off""")
        yield site


@pytest.fixture
def copy(data):
    data.db.execute(f"DROP TABLE IF EXISTS copy; CREATE TABLE copy (LIKE {ODD} INCLUDING ALL)")


@pytest.mark.parametrize(
    "how",
    [
        *([f"-F{form}", f"-Z{method}"] for form, method in [
            ("csv", "none"), ("csv", "gzip"), ("text", "zstd"), ("binary", "none"),
            ("binary", "zstd"), ("jsonl", "none"), ("jsonl", "gzip"),
        ]),
        ["--no-header", "-ELATIN1", "--no-checksums", "-Zzstd", "-j1"],
        ["--columns", 'twice, doc, list, raw, x, span, at, "a, ""b", id'],
    ],
    ids=" ".join,
)  # fmt: skip
def test_round_trip(data, copy, tmp_path, how):
    data.tool("export", "-t", ODD, "-o", tmp_path, "-j2", *how)
    assert "imported 2000 rows" in data.tool("import", "-i", tmp_path, "-t", "copy").stderr
    assert checksum(data.db, "copy") == checksum(data.db, ODD)


def test_folders_of_the_first_release(data, copy, tmp_path):
    data.tool("export", "-t", ODD, "-o", tmp_path, "-Zgzip")
    as_release_0_1_0(tmp_path)
    data.tool("import", "-i", tmp_path, "-t", "copy")
    assert checksum(data.db, "copy") == checksum(data.db, ODD)


def test_the_rows_of_a_query(site, tmp_path):
    site.db.execute(f"{PLAIN}; CREATE TABLE t (other text DEFAULT 'x', id bigint, key bigint)")
    query = "SELECT id FROM plain WHERE id >= :lo AND id < :hi"
    site.tool("export", "-c", query, "-o", tmp_path)
    assert "Name the --table" in site.tool("import", "-i", tmp_path, status=2).stderr
    site.tool("import", "-i", tmp_path, "-t", "t")
    site.tool("import", "-i", tmp_path, "-t", "t", "--forget")
    as_release_0_1_0(tmp_path)
    assert "--columns" in site.tool("import", "-i", tmp_path, "-t", "t", status=2).stderr
    site.tool("import", "-i", tmp_path, "-t", "t", "--columns", "key")
    found = rows(site.db, "SELECT count(id), count(key), count(other) FROM t")
    assert found == [(ROWS, ROWS, 2 * ROWS)]


SHOP = """
    CREATE SCHEMA {0}; SET search_path = {0};
    CREATE TABLE z_regions (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY) PARTITION BY HASH (id);
    CREATE TABLE z_all PARTITION OF z_regions FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE staff (id serial PRIMARY KEY, boss int REFERENCES staff, team int NOT NULL);
    CREATE TABLE teams (
        id int GENERATED ALWAYS AS IDENTITY (INCREMENT -1) PRIMARY KEY,
        head int NOT NULL REFERENCES staff, region int REFERENCES z_regions);
    ALTER TABLE staff ADD FOREIGN KEY (team) REFERENCES teams;
    CREATE TABLE a_notes (id bigserial, author int REFERENCES staff DEFERRABLE INITIALLY DEFERRED);
    RESET search_path"""
SHOP_ROWS = """
    INSERT INTO old.z_regions SELECT FROM generate_series(1, 3);
    WITH t AS (INSERT INTO old.teams (head, region) VALUES (7, 1), (900, 3))
    INSERT INTO old.staff (boss, team) SELECT 1001 - i, -1 - i % 2 FROM generate_series(1, 1000) i;
    INSERT INTO old.a_notes (author) SELECT generate_series(1, 1000)"""


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_schema_with_foreign_keys_and_sequences(site, tmp_path, form):
    site.db.execute(f"{SHOP.format('old')}; {SHOP.format('new')}; {SHOP_ROWS}")
    site.db.execute("SELECT setval('new.a_notes_id_seq', 5000)")
    site.tool("export", "--schema", "old", "-F", form, "-o", tmp_path)
    command = ["import", "-i", tmp_path, "--schema", "new"]
    steps = [line.split(b",")[0] for line in site.tool(*command, "-n").stdout.splitlines()]
    assert steps == [
        b"step 1: new.z_regions",
        b"step 2: new.staff",
        b"step 2: new.teams",
        b"step 3: new.a_notes",
    ]
    assert one(site.db, "SELECT to_regclass('new.furrow_imports')") is None

    assert "imported 2005 rows" in site.tool(*command).stderr
    for table, following in [("z_regions", 4), ("staff", 1001), ("teams", -3), ("a_notes", 5001)]:
        assert checksum(site.db, f"new.{table}") == checksum(site.db, f"old.{table}")
        assert one(site.db, f"SELECT nextval('new.{table}_id_seq')") == following

    # As after a kill that came just before the sequences.
    site.db.execute("ALTER SEQUENCE new.staff_id_seq RESTART")
    assert "already loaded" in site.tool(*command).stderr
    assert one(site.db, "SELECT nextval('new.staff_id_seq')") == 1001


@pytest.mark.parametrize("form", ["csv", "binary"])
def test_a_schema_with_its_own_types_and_a_table_without_columns(site, tmp_path, form):
    for schema in ('"o.(ld"', "new"):
        site.db.execute(f"""CREATE SCHEMA {schema}; SET search_path = {schema};
            CREATE TYPE mood AS ENUM ('glad'); CREATE TABLE base ();
            CREATE TABLE t (m mood, ms mood[]) INHERITS (base)""")
    site.db.execute("""INSERT INTO "o.(ld".t VALUES ('glad', '{glad}')""")
    site.tool("export", "--schema", '"o.(ld"', "-F", form, "-o", tmp_path)
    command = ["import", "-i", tmp_path, "--schema", "new"]
    site.db.execute("ALTER TYPE mood RENAME TO temper")
    assert "is of type new.temper" in site.tool(*command, status=2).stderr
    site.db.execute("ALTER TYPE temper RENAME TO mood")
    site.tool(*command)
    assert rows(site.db, "SELECT t::text FROM new.t") == [("(glad,{glad})",)]


@pytest.fixture
def exported(site, tmp_path):
    """The command that loads the table "plain" into "copy"."""
    site.db.execute(PLAIN)
    site.tool("export", "-t", "plain", "-j2", "-o", tmp_path)
    return ["import", "-i", tmp_path, "-t", "copy", "-j1"]


def test_each_file_once_after_kills(site, exported, tmp_path):
    with gate(site):
        site.db.execute(GATED)
        for _ in range(2):
            killed = site.start(*exported)
            waiting = site.blocked()
            killed.kill()
            killed.wait()
            site.terminate(waiting)
            wait_until(lambda: not site.sessions())
            assert 0 < one(site.db, "SELECT count(*) FROM copy") < ROWS
    assert f"loading 1 of {len(parts(tmp_path))} files" in site.tool(*exported).stderr
    assert "already loaded" in site.tool(*exported).stderr
    assert checksum(site.db, "copy") == checksum(site.db, "plain")


def test_two_at_once_and_a_lost_connection(site, exported):
    with gate(site):
        site.db.execute(GATED)
        first = site.start(*exported)
        lost = site.blocked()
        second = site.start(*exported)
        site.blocked(2)
        site.terminate(lost)
    assert "retrying" in finish(first).stderr
    finish(second)
    assert checksum(site.db, "copy") == checksum(site.db, "plain")


def test_progress_belongs_to_the_table_and_its_rows(site, exported, tmp_path):
    for _ in range(2):
        site.db.execute("DROP TABLE IF EXISTS copy; CREATE TABLE copy (LIKE plain)")
        assert f"imported {ROWS} rows" in site.tool(*exported).stderr
    kept = "SELECT (SELECT count(*) FROM furrow_imports), count(DISTINCT id) FROM furrow_imported"
    assert rows(site.db, kept) == [(1, 1)]
    site.db.execute("TRUNCATE copy")
    assert "it is empty now" in site.tool(*exported, status=2).stderr
    site.tool(*exported, "--forget")
    site.tool(*exported)

    with parts(tmp_path)[0].open("a") as file:
        file.write("0,new,0\n")
    assert "other contents" in site.tool(*exported, "--no-verify", status=2).stderr
    site.db.execute("UPDATE furrow_imports SET format = 2")
    assert "not in format 1" in site.tool(*exported, "--no-verify", status=2).stderr
    assert checksum(site.db, "copy") == checksum(site.db, "plain")


def test_an_ordinary_role(site, exported):
    role = site.role()
    site.db.execute(f"""
        CREATE TABLE copy (id bigserial, payload text, n int);
        CREATE SCHEMA mine AUTHORIZATION {role}""")
    for said, grant in [
        ("may not INSERT", "INSERT, SELECT ON copy"),
        ("may not advance", "SELECT, UPDATE ON copy_id_seq"),
    ]:
        assert said in site.tool(*exported, "-U", role, status=2).stderr
        site.db.execute(f"GRANT {grant} TO {role}")
    assert "--progress-schema" in site.tool(*exported, "-U", role, status=2).stderr
    site.tool(*exported, "-U", role, "--progress-schema", "mine")
    assert checksum(site.db, "copy") == checksum(site.db, "plain")


@pytest.mark.parametrize("source", ["jobs", "plain -Fjsonl", "jobs --key payload"])
def test_tablets_are_loaded_on_their_leaders(site, nodes, tmp_path, source):
    site.db.execute(PLAIN)
    site.tool("export", "-t", *source.split(), "-j2", "-o", tmp_path)
    site.db.execute("TRUNCATE jobs")
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    command = ["import", "-i", tmp_path, "-t", "jobs"]
    assert "--at-least-once" in site.tool(*command, "--no-direct", status=2).stderr
    assert f"imported {ROWS} rows" in site.tool(*command).stderr
    assert checksum(site.db, "jobs") == checksum(site.db, "plain")
    claims = [one(nodes[name].db, "SELECT count(*) FROM furrow_imported") for name in "ab"]
    assert sum(claims) == len(manifest(tmp_path)["files"]) * (1 if source == "jobs" else 6)


def test_tablets_move_between_a_failure_and_the_rerun(site, nodes, tmp_path):
    site.db.execute(f"{PLAIN}; TRUNCATE jobs")
    site.tool("export", "-t", "plain", "-j2", "-o", tmp_path)
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    nodes["b"].db.execute("ALTER TABLE jobs ADD CONSTRAINT small CHECK (id < 2000)")
    command = ["import", "-i", tmp_path, "-t", "jobs", "-j1"]
    assert ", line " in site.tool(*command, status=1).stderr
    nodes["b"].db.execute("ALTER TABLE jobs DROP CONSTRAINT small")
    site.tool("place", "-t", "jobs", "--servers", "b,c")
    site.tool(*command)
    assert checksum(site.db, "jobs") == checksum(site.db, "plain")

    site.db.execute("DELETE FROM jobs")
    site.tool(*command, "--forget")
    site.tool(*command, "--no-direct", "--at-least-once")
    assert checksum(site.db, "jobs") == checksum(site.db, "plain")


def test_a_sequence_behind_a_cast_is_advanced(site, tmp_path):
    site.db.execute(
        """CREATE TABLE old AS SELECT 7::smallint AS id; CREATE SEQUENCE s;
           CREATE TABLE new (id smallint DEFAULT nextval('s')::int4::int2)"""
    )
    site.tool("export", "-t", "old", "-o", tmp_path)
    site.tool("import", "-i", tmp_path, "-t", "new")
    assert one(site.db, "INSERT INTO new DEFAULT VALUES RETURNING id") == 8


@pytest.mark.parametrize(("form", "warnings"), [("jsonl", 2), ("csv", 0)])
def test_json_columns_that_jsonl_may_change(site, tmp_path, form, warnings):
    site.db.execute("CREATE TABLE t (a jsonb, b json[], c text); INSERT INTO t DEFAULT VALUES")
    site.tool("export", "-t", "t", "-F", form, "-o", tmp_path)
    assert site.tool("import", "-i", tmp_path).stderr.count("jsonl turns") == warnings
