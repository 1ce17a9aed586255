"""Statements with :slice: which ranges of which key they get, and which are refused."""

import json
import re

import pytest
from nodes import JOBS, ROWS, copy_out, lines, rows

from devtools.cluster import one

USERS = f"""
    CREATE TABLE users (id bigint PRIMARY KEY, email text NOT NULL, n int NOT NULL DEFAULT 0);
    INSERT INTO users SELECT i, md5(i::text) FROM generate_series(1, {ROWS}) i"""
TOUCH = "UPDATE t SET n = n + 1, xact = pg_current_xact_id() WHERE :slice"
EXTRAS = "n int DEFAULT 0, xact xid8"


@pytest.fixture
def plain(site):
    """A database without the extension."""
    with site.sibling() as plain:
        plain.db.execute(USERS)
        yield plain


def run(query, *more):
    return ["run", "--name", "fill", "--query", query, *more]


def slice_sizes(site):
    """Having checked that each row of "t" was done once."""
    assert rows(site.db, "SELECT DISTINCT n FROM t") == [(1,)]
    return [size for (size,) in rows(site.db, "SELECT count(*) FROM t GROUP BY xact")]


# The key's columns, its values for a row number i, and the columns of its index.
KEYS = {
    "gaps": ("a int8", "CASE WHEN i % 9 = 0 THEN -i * 1e14 ELSE i * i END", "a"),
    "uuid": ("a uuid", "md5(i::text)::uuid", "a"),
    "text": (
        "a text",
        r"""(ARRAY['''', '\', '"', ' :slice ', 'é', '{,}', E'\n'])[i % 7 + 1] || i""",
        "a",
    ),
    "padded": ('"A b" char(9)', "i", '"A b"'),
    "pattern": ("a varchar(40)", "md5(i::text)", "a varchar_pattern_ops"),
    "bytes": ("a bytea", "sha256(int4send(i))", "a DESC"),
    "array": ("a int[]", "ARRAY[i % 5, nullif(i % 3, 0), i]", "a"),
    "skew": ("a int, b int", "CASE WHEN i % 10 = 0 THEN i ELSE 777 END, i", "a, b"),
    "three": ("a bool, b text, c date", "i % 2 = 0, i % 3, date '2000-01-01' + i", "a, b DESC, c"),
    "equal texts": ("a numeric, b int", "round(i / 1500, i % 7), -i", "a, b"),
    "domain of enum": ("a mine, b int", "(enum_range(NULL::mood))[i % 2 + 1], i", "a, b"),
    "other schema": ("a ext.citext, b int", "(ARRAY['a', 'A', 'B', 'b'])[i % 4 + 1], i", "a, b"),
}


@pytest.mark.parametrize("kind", KEYS)
def test_even_slices_of_any_key(plain, kind):
    columns, values, indexed = KEYS[kind]
    if "citext" in columns:
        plain.db.execute("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext")
    plain.db.execute(f"""
        CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN mine AS mood;
        CREATE TABLE t ({columns.replace(", ", " NOT NULL, ")} NOT NULL, {EXTRAS});
        INSERT INTO t SELECT {values} FROM generate_series(1, 4000) i;
        CREATE UNIQUE INDEX "The key" ON t ({indexed}) INCLUDE (xact)""")
    done = plain.tool(*run(TOUCH, "-t", "t", "--index", '"The key"', "--slices", 20))
    assert "warning" not in done.stderr
    assert slice_sizes(plain) == [200] * 20


@pytest.mark.parametrize("order", ["i", "md5(i::text)"])
def test_bounds_come_from_a_small_part_of_the_table(plain, order):
    """Row security counts the rows that the tool looks at."""
    role = plain.role()
    plain.db.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, {EXTRAS}) WITH (fillfactor = 10);
        INSERT INTO t SELECT i FROM generate_series(1, 30000) i ORDER BY {order};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE FUNCTION seen() RETURNS bool LANGUAGE plpgsql AS
            $$ BEGIN RAISE WARNING 'seen'; RETURN true; END $$;
        CREATE POLICY counted ON t USING (seen());
        GRANT SELECT, UPDATE ON t TO {role}""")
    done = plain.tool(*run(TOUCH, "--slices", 10, "-n", "-U", role))
    assert 0 < done.stderr.count("seen") < 30000 / 15
    plain.tool(*run(TOUCH, "--slices", 10))
    sizes = slice_sizes(plain)
    assert (len(sizes), max(sizes) < 3000 * 1.4) == (10, True), sizes


def test_the_number_of_slices_goes_by_the_rows(plain):
    plain.db.execute(f"""CREATE TABLE t (id int PRIMARY KEY, {EXTRAS});
        INSERT INTO t SELECT generate_series(1, 30000); ANALYZE t""")
    assert "3 slices to run, by ranges of (id)" in plain.tool(*run(TOUCH)).stderr


@pytest.mark.parametrize("count", [0, 1, 3])
def test_fewer_rows_than_slices(plain, count):
    plain.db.execute(f"DELETE FROM users WHERE id > {count}")
    command = run("UPDATE users SET n = n + 1 WHERE :slice", "--slices", 100)
    assert f"done: {count} row" in plain.tool(*command).stderr
    assert "already done" in plain.tool(*command).stderr


def test_partitions(plain):
    plain.db.execute(f"""
        CREATE TABLE t (a int, b int, {EXTRAS}, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
        CREATE TABLE t2 PARTITION OF t DEFAULT;
        INSERT INTO t SELECT i % 3, i FROM generate_series(1, 3000) i""")
    plain.tool(*run(TOUCH, "--slices", 10))
    assert slice_sizes(plain) == [300] * 10


def test_partitions_hide_no_statement_that_repeats_rows(plain):
    plain.db.execute(f"""
        CREATE TABLE t (a int, b int, {EXTRAS}, PRIMARY KEY (a, b)) PARTITION BY LIST (a);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
        CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)""")
    moving = "WITH moved AS (UPDATE t SET b = b + 9 WHERE :slice RETURNING b) "
    for query, table, message in [
        ("UPDATE t SET n = n + 1 WHERE a = 1 OR a = 2 AND :slice", "t", "would repeat"),
        ("UPDATE t1 SET b = b + 9 WHERE :slice", "t", "sets column b"),
        ("UPDATE t SET b = b + 9 WHERE :slice", "t1", "sets column b"),
        (moving + "INSERT INTO users SELECT b, '' FROM moved", "t", "sets column b"),
    ]:
        assert message in plain.tool(*run(query, "-t", table), status=2).stderr, query
    plain.tool(*run("UPDATE t SET n = 1 WHERE a = 1 AND :slice OR b = 2 AND :slice"))


def test_a_generated_key_changes_with_its_inputs(plain):
    plain.db.execute("""ALTER TABLE users
        ADD k bigint NOT NULL GENERATED ALWAYS AS (id + n) STORED CONSTRAINT k UNIQUE""")
    done = plain.tool(*run("UPDATE users SET n = n + 9000 WHERE :slice", "--index=k"), status=2)
    assert "sets column n" in done.stderr
    plain.tool(*run("UPDATE users SET email = '' WHERE :slice", "--index=k"))


def test_inserting_into_the_sliced_table_gets_a_warning(plain):
    query = "INSERT INTO users SELECT -id, email FROM users WHERE id > 0 AND :slice"
    assert "later slices can meet the new rows" in plain.tool(*run(query)).stderr


def test_a_published_table_of_progress_gets_a_warning(plain):
    plain.db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    said = plain.tool(*run("UPDATE users SET n = 1 WHERE :slice")).stderr
    assert "public.furrow_progress on the server is part of publication everything" in said


def test_a_table_that_inherits_with_the_same_keys_and_no_index(plain):
    plain.db.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, {EXTRAS}); CREATE TABLE heir () INHERITS (t);
        INSERT INTO t SELECT generate_series(1, 100);
        INSERT INTO heir SELECT 50 FROM generate_series(1, 100)""")
    assert "reads all of public.heir" in plain.tool(*run(TOUCH, "--slices", 10)).stderr
    assert sum(slice_sizes(plain)) == 200


def test_privileges_on_columns_suffice(plain):
    role = plain.role()
    plain.db.execute(f"""GRANT SELECT (id, n), UPDATE (n) ON users TO {role};
        GRANT CREATE ON SCHEMA public TO {role}""")
    done = plain.tool(*run("UPDATE users SET n = n + 1 WHERE :slice", "-U", role, "--slices", 5))
    assert ("5 slices" in done.stderr, f"done: {ROWS} rows" in done.stderr) == (True, True)


def test_operators_on_the_search_path_are_not_used(plain):
    plain.db.execute("CREATE FUNCTION never(int8, int8) RETURNS bool RETURN 1 / 0 = 1")
    for symbol in ("<", ">=", "=", "-", "*"):
        plain.db.execute(
            f"CREATE OPERATOR {symbol} (FUNCTION = never, LEFTARG = int8, RIGHTARG = int8)"
        )
    command = run("UPDATE users SET n = n + 1 WHERE :slice", "--slices", 5)
    done = plain.tool(*command, env={"PGOPTIONS": "-c search_path=public,pg_catalog"})
    assert f"done: {ROWS} rows" in done.stderr


def test_a_join_names_the_table_and_its_alias(plain):
    plain.db.execute("CREATE TABLE extra AS SELECT id, 5 AS more FROM users")
    query = 'UPDATE users "U" SET n = n + more FROM extra e WHERE e.id = "U".id AND :slice'
    assert "with --table" in plain.tool(*run(query), status=2).stderr
    assert ":slice(name)" in plain.tool(*run(query, "-t", "users"), status=2).stderr
    plain.tool(*run(f'{query} ( "U" ) -- :slice', "-t", "users", "--slices", 7))
    assert rows(plain.db, "SELECT DISTINCT n FROM users") == [(5,)]


def test_copying_to_another_table(plain):
    plain.db.execute("CREATE TABLE copy (LIKE users)")
    plain.tool(*run("INSERT INTO copy SELECT * FROM users WHERE :SLICE", "--slices", 7))
    assert rows(plain.db, "TABLE copy ORDER BY id") == rows(plain.db, "TABLE users ORDER BY id")


def test_refusals(plain):
    plain.db.execute("""
        CREATE TABLE bare (id int); CREATE UNIQUE INDEX loose ON bare (id);
        CREATE VIEW shown AS TABLE users;
        CREATE INDEX common ON users (n);
        CREATE UNIQUE INDEX some_rows ON users (id) WHERE n = 0;
        CREATE UNIQUE INDEX computed ON users (lower(email))""")
    fill = "UPDATE users SET n = 1 WHERE "
    for query, more, message in [
        ("DELETE FROM bare WHERE :slice", [], "has no primary key"),
        ("DELETE FROM bare WHERE :slice", ["--index=loose"], "may be null"),
        (fill + ":slice", ["--index=loose"], "has no index loose"),
        (fill + ":slice", ["--index=common"], "is not unique"),
        (fill + ":slice", ["--index=public.some_rows"], "is partial"),
        (fill + ":slice", ["--index=computed"], "has an expression"),
        (fill + ":slice", ["--index=a,b"], "one index"),
        (fill + ":slice", ["-t", "absent"], "does not exist"),
        (fill + ":slice", ["-t", "bare"], "reads no rows of table public.bare"),
        (fill + ":slice", ["-t", "shown"], "not a view"),
        (fill + "n = 0 OR n = 2 AND :slice", [], "would repeat"),
        (fill + "n = 0 OR id NOT IN (SELECT n FROM users) AND :slice", [], "would repeat"),
        (
            "SELECT FROM bare LEFT JOIN users ON :slice(users) WHERE n IS NULL",
            ["-tusers"],
            "repeat",
        ),
        ("UPDATE users SET n = CASE WHEN :slice THEN n + 1 ELSE 7 END", [], "would repeat"),
        (fill + ":slice(public.users)", [], "takes one name"),
        (fill + ":slice(", [], "not closed"),
        (fill + ":slice(u)", [], ":slice(name)"),
        (fill + ":slice AND id >= :lo", [], "cannot also have"),
        (fill + "':slice' = '' AND :slices", [], "or :slice"),
        (fill + "n >= :lo AND n < :hi", ["-t", "users"], "go with a statement that has :slice"),
        ("SELECT 1 WHERE :slice", [], "reads no table"),
        ("UPDATE users SET n = 1, ID = id + 9000 WHERE :slice", [], "sets column id"),
        ('UPDATE users SET (n, "id") = (1, -id) WHERE :slice', [], "sets column id"),
    ]:
        assert message in plain.tool(*run(query, *more), status=2).stderr, query
    assert one(plain.db, "SELECT to_regclass('furrow_runs')") is None
    plain.tool(
        *run("UPDATE users SET n = least(1, id), email = id = 2 OR id = id WHERE :slice AND id = 1")
    )


def test_nulls_behind_a_not_null(plain, server):
    plain.db.execute("CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (NULL)")
    if server.major >= 18:
        plain.db.execute("ALTER TABLE t ADD NOT NULL id NOT VALID")
    else:
        plain.db.execute("""DELETE FROM t; ALTER TABLE t ALTER id SET NOT NULL;
            CREATE TABLE heir () INHERITS (t); ALTER TABLE heir ALTER id DROP NOT NULL""")
    command = run("DELETE FROM t WHERE :slice", "--index", "t_id_key")
    assert "may be null" in plain.tool(*command, status=2).stderr


def test_dry_run_shows_a_narrow_plan_within_a_large_tenant(plain):
    plain.db.execute(f"""CREATE TABLE t (a int, b int, {EXTRAS}, PRIMARY KEY (a, b));
        INSERT INTO t SELECT 1, generate_series(1, 20000); ANALYZE t""")
    shown = plain.tool(*run(TOUCH, "--slices", 100, "--dry-run")).stdout.decode()
    assert "the server: 100\n-- slice 51 of 100:\nUPDATE t" in shown
    assert re.search(r"^-- +Index Cond: \(\(a = 1\) AND \(b >= \d+\) AND \(b < \d+\)", shown, re.M)
    assert one(plain.db, "SELECT to_regclass('furrow_runs')") is None
    assert plain.db.execute(shown).rowcount == 200


def test_tablets_are_sliced_by_hash_code(site):
    site.db.execute(JOBS)
    site.tool(*run("UPDATE jobs j SET n = n + 1 WHERE :slice(j)", "--slices", 12))
    assert rows(site.db, "SELECT DISTINCT n FROM jobs") == [(1,)]
    assert one(site.db, "SELECT max(end_hash_code) FROM furrow_progress") == 65536
    done = site.tool("export", "-c", "SELECT id FROM jobs WHERE :slice", "--no-header")
    assert ("by tablet into 6" in done.stderr, len(lines(done.stdout))) == (True, ROWS)


def test_placed_tablets_run_on_their_leaders(site, nodes):
    site.tool("place", "-t", "jobs", "--servers", "a,b,c")
    command = run("UPDATE jobs SET n = n + 1 WHERE :slice", "-t", "jobs", "--slices", 6)
    assert b"-- its plan:" in site.tool(*command, "-n").stdout
    assert "on its tablet's leader" in site.tool(*command, "--max-lag", 5).stderr
    assert rows(site.db, "SELECT DISTINCT n FROM jobs") == [(1,)]


def test_export(plain, tmp_path):
    query = "SELECT u.id, v.email FROM users u JOIN users v ON v.id = u.id + 1 WHERE "
    done = plain.tool("export", "-c", query + ":slice(u)", "-j", 3)
    assert "split by key range into 3 pieces" in done.stderr
    assert lines(done.stdout) == lines(copy_out(plain.db, query + "true", "FORMAT csv, HEADER"))

    plain.db.execute("CREATE UNIQUE INDEX mail ON users (email)")
    command = ["export", "-t", "users", "-c", "SELECT * FROM users WHERE :slice"]
    plain.tool(*command, "--index", "mail", "--slices", 5, "-o", f"{tmp_path}/")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert [file["rows"] for file in manifest["files"]] == [ROWS / 5] * 5
    assert "no statement" in plain.tool(*command, "--where", "true", status=2).stderr
    assert "--index needs" in plain.tool(*command[:3], "--index", "mail", status=2).stderr
