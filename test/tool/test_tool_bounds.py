"""A statement whose slices would miss rows is refused, and any other runs."""

import pytest
from nodes import Site, copy_out, lines, rows

from devtools.cluster import one

# IDs reach beyond 65535, and "code" and "kept" are stored hash codes.
TABLES = """
    CREATE TABLE users (id bigint, code int, patchy int, n int DEFAULT 0,
        kept int GENERATED ALWAYS AS (furrow.hash_code(id)) STORED);
    INSERT INTO users
    SELECT i, furrow.hash_code(i), CASE WHEN i <> 500 THEN furrow.hash_code(i) END
    FROM generate_series(0::bigint, 100000, 100) i;
    INSERT INTO users VALUES (16384, 0, 0);
    CREATE TABLE few AS SELECT id FROM users WHERE id < 3000;
    CREATE TABLE copied (id bigint);
    CREATE VIEW renamed AS SELECT code AS id, id AS hash_code, n FROM users;
    CREATE TABLE ranged (id bigint) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF ranged FOR VALUES FROM (0) TO (65536);
    CREATE TABLE high PARTITION OF ranged DEFAULT;
    INSERT INTO ranged SELECT id FROM users;
    CREATE FUNCTION hash_code(bigint) RETURNS bigint RETURN $1"""
USERS = 1002
RIGHT_FORM = "furrow.hash_code(key) >= :lo AND furrow.hash_code(key) < :hi"


def within(value):
    return f"{value} >= :lo AND {value} < :hi"


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator) as site:
        site.db.execute(TABLES)
        yield site


@pytest.mark.parametrize(
    "query",
    [
        *(
            f"SELECT id FROM users WHERE {condition}"
            for condition in (
                within("id"),
                within("patchy"),
                within("hashint8(id)"),
                within("hash_code(id)"),
                within("furrow.hash_code(id) + 20000"),
                "(n = 0 AND (:lo <= id AND :hi > id)) -- a comment\n ORDER BY id",
                "id BETWEEN :lo AND :hi - 1",
                "id >= :lo::bigint AND id < CAST(:hi AS bigint)",
                "id >= :lo * 1.5 AND id < :hi * 1.5",
                "int8range(:lo, :hi) @> id",
                "id IN (SELECT generate_series(:lo, :hi - 1))",
                "id IS DISTINCT FROM 3 AND furrow.hash_code(id) >= :lo AND id < :hi",
                f"n = 1 AND {within('code')} OR n = 0 AND {within('id')}",
                ":lo < id AND id < :hi AND id BETWEEN 1 AND 60000",
                "id - 1 >= :lo AND id - 1 < :hi - 1 AND id BETWEEN 1 AND 60000",
            )
        ),
        f"SELECT count(*) FROM ranged WHERE {within('id')} GROUP BY id % 2",
        f"SELECT * FROM renamed WHERE {within('hash_code')}",
        f"SELECT * FROM ranged r JOIN users u ON u.id = r.id AND {within('u.id')}",
        f"SELECT * FROM ranged r JOIN users u ON {within('u.id')} LEFT JOIN few ON false",
        f"WITH u AS (TABLE users) SELECT * FROM (SELECT id FROM u WHERE {within('id')}) s",
        f"SELECT id FROM few WHERE {within('id')} UNION SELECT id FROM users WHERE {within('id')}",
    ],
)
def test_an_export_that_would_miss_rows(data, query):
    done = data.tool("export", "-c", query, status=2)
    assert ("would miss rows" in done.stderr, RIGHT_FORM in done.stderr) == (True, True)
    assert done.stdout == b""


@pytest.mark.parametrize(
    "query",
    [
        f"UPDATE users SET n = 1 WHERE {within('id')}",
        f"UPDATE ONLY users AS u SET n = 1 FROM ranged r WHERE r.id = u.id AND {within('r.id')}",
        f"DELETE FROM users WHERE id IN (SELECT id FROM users WHERE {within('id')} FOR UPDATE)",
        f"DELETE FROM users u USING ranged r WHERE r.id = u.id AND {within('patchy')} RETURNING 1",
        f"INSERT INTO copied SELECT id FROM users WHERE {within('id')} ON CONFLICT DO NOTHING",
        f"WITH d AS (DELETE FROM users WHERE {within('id')} RETURNING id) TABLE d",
        f"""MERGE INTO users u USING (SELECT id FROM ranged WHERE {within("id")}) r ON r.id = u.id
            WHEN MATCHED THEN UPDATE SET n = 1""",
        """MERGE INTO users u USING ranged r ON r.id = u.id AND r.id >= :lo AND r.id < :hi
           WHEN MATCHED THEN UPDATE SET n = 1""",
    ],
)
def test_a_run_that_would_miss_rows(data, query):
    assert RIGHT_FORM in data.tool("run", "--name", "x", "-c", query, status=2).stderr
    assert rows(data.db, "SELECT count(*), sum(n) FROM users") == [(USERS, 0)]
    assert one(data.db, "SELECT to_regclass('furrow_runs')") is None


@pytest.mark.parametrize(
    ("source", "condition", "whole"),
    [
        ("users", within("code"), "true"),
        ("users", within("kept"), "true"),
        ("users", within("id % 65536"), "true"),
        ("users", "id >= :lo * 2 AND id < :hi * 2", "true"),
        ("users", "id >= :lo AND (id < :hi OR :hi = 65536)", "true"),
        ("users", f"{within('patchy')} OR patchy IS NULL AND :lo = 0", "true"),
        ("users", "id % 4 = :lo / 16384 AND :hi > 0", "true"),
        ("users", "code > :lo - 1 AND code <= :hi - 1", "true"),
        ("users", f"{within('id')} AND id BETWEEN 5 AND 60000", "id BETWEEN 5 AND 60000"),
        ("users", f"CASE WHEN id < 900 THEN {within('id')} ELSE false END", "id < 900"),
        ("users", f"id IN (SELECT id FROM few WHERE {within('id')})", "id < 3000"),
        ("renamed", within("id"), "true"),
        ("users AS u (code, id)", within("u.id"), "true"),
        ("users JOIN few USING (id)", within("users.id"), "true"),
        ("few", within("id"), "true"),
    ],
)
def test_a_right_statement_is_exported(data, source, condition, whole):
    done = data.tool("export", "-F", "text", "-c", f"SELECT * FROM {source} WHERE {condition}")
    expected = copy_out(data.db, f"SELECT * FROM {source} WHERE {whole}", "FORMAT text")
    assert lines(done.stdout) == lines(expected)
    assert "no slice" not in done.stderr
    assert "could not check" not in done.stderr


@pytest.mark.parametrize(
    ("query", "warning"),
    [
        (
            f"""SELECT id FROM users WHERE {within("patchy")}
                UNION ALL SELECT id FROM users WHERE patchy IS NULL AND :lo = 0""",
            "some rows are in no slice",
        ),
        (
            f"""SELECT u.id FROM users u LEFT JOIN (SELECT * FROM users WHERE {within("patchy")}) p
                ON p.patchy = u.code AND p.id = u.id WHERE {within("u.code")}""",
            "some rows are in no slice",
        ),
        (
            f"SELECT id FROM users u WHERE EXISTS (SELECT FROM ranged r WHERE r.id = u.id AND "
            f"{within('u.code')})",
            "could not check",
        ),
    ],
)
def test_doubt_is_only_a_warning(data, query, warning):
    done = data.tool("export", "-F", "text", "-c", query)
    assert (len(lines(done.stdout)), warning in done.stderr) == (USERS, True)


def test_an_outer_joins_condition_takes_no_rows_away(data):
    query = f"""SELECT u.id FROM users u LEFT JOIN users p ON p.id = u.id AND {within("p.patchy")}
                WHERE {within("u.code")}"""
    done = data.tool("export", "-qF", "text", "-c", query)
    assert (len(lines(done.stdout)), "no slice" in done.stderr) == (USERS, False)


def test_only_the_views_privileges_are_needed(data):
    role = data.role()
    data.db.execute(f"GRANT SELECT ON renamed TO {role}")
    query = "SELECT n FROM renamed WHERE "
    data.tool("export", "-U", role, "-c", query + within("hash_code"), status=2)
    assert "check" not in data.tool("export", "-U", role, "-c", query + within("id")).stderr


@pytest.mark.parametrize(("value", "scans"), [("furrow.hash_code(id)", False), ("code", True)])
def test_a_hash_code_needs_no_scan(data, value, scans):
    data.cluster.log.write_text("")
    query = f"SELECT id FROM users WHERE {within(value)}"
    data.tool("export", "-c", query, env={"PGOPTIONS": "-c log_statement=all"})
    assert ("furrow_slice" in data.cluster.log.read_text()) == scans


def half_finished(site, query, where):
    """Leaves a run as the first release would, with the first of its two slices done."""
    site.tool("run", "--name", "tables", "-c", f"DELETE FROM few WHERE {within('id')}")
    site.db.execute(
        "INSERT INTO furrow_runs (name, format, statement, slices) VALUES ('old', 1, %s, 2)",
        [f"{query} WHERE {where}"],
    )
    site.db.execute(f"{query} WHERE {where}".replace(":lo", "0").replace(":hi", "32768"))
    site.db.execute("""INSERT INTO furrow_progress
                       SELECT name, 1, sha256(convert_to(statement, 'UTF8')), 0, 32768
                       FROM furrow_runs WHERE name = 'old'""")
    return ["run", "--name", "old", "-c", f"{query} WHERE {where}"]


@pytest.mark.parametrize("table", ["users", "renamed"])
def test_a_run_that_moved_its_own_rows_out_of_bounds_resumes(site, table):
    site.db.execute(TABLES)
    code = "code" if table == "users" else "id"
    command = half_finished(site, f"UPDATE {table} SET {code} = NULL , n = n + 1", within(code))
    assert 'resuming "old": 1 slice' in site.tool(*command).stderr
    assert rows(site.db, "SELECT n, count(*) FROM users GROUP BY n") == [(1, USERS)]
    assert "already done" in site.tool(*command).stderr


def test_a_wrong_run_does_not_resume_but_can_be_forgotten(site):
    site.db.execute(TABLES)
    command = half_finished(site, "UPDATE users SET n = 1", within("id"))
    assert "would miss rows" in site.tool(*command, status=2).stderr
    assert "forgot" in site.tool(*command, "--forget").stderr
