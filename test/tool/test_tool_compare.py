"""pg_furrow compare, between two servers."""

import collections
import random
import re

import pytest
from logs import CheckedCluster
from nodes import PLAIN, ROWS, Site, finish, gate, rows

from devtools.cluster import one

TABLE = """CREATE TABLE t (id bigint PRIMARY KEY, a text, b text, n bigint);
    INSERT INTO t SELECT i, 'a' || i, 'b' || i, i FROM generate_series(1, {}) i"""


@pytest.fixture
def other(node_clusters):
    with Site(node_clusters[0], extension=False) as other:
        yield other


def both(site, other, statements):
    for side in (site, other):
        side.db.execute(statements)


def against(other, table="t"):
    return "compare", "-t", table, "--with", other.cluster.conninfo(other.name)


def differences(site, other, *arguments, status=5, table="t"):
    done = site.tool(*against(other, table), *arguments, status=status)
    return done.stdout.decode().split("\n")[:-1]


def test_missing_extra_and_changed_keys(site, other):
    both(site, other, TABLE.format(1000))
    done = site.tool(*against(other))
    assert (done.stdout, "the same rows, 1000 of them" in done.stderr) == (b"", True)

    other.db.execute("""DELETE FROM t WHERE id = 9; INSERT INTO t VALUES (-3), (-20);
        UPDATE t SET a = 'x' WHERE id = 10""")
    done = site.tool(*against(other), status=5)
    assert done.stdout == b"extra\t-20\nextra\t-3\nmissing\t9\nchanged\t10\n"
    assert "4 keys differ: 1 missing from the other table, 2 extra, 1 changed" in done.stderr
    assert "changed\t10" not in differences(site, other, "--columns=b,n")
    with open("/dev/full", "w") as full:
        site.tool(*against(other), status=4, stdout=full)


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ("a = '' WHERE id = 1", [1]),
        ("n = 0 WHERE id = 1", [1]),
        ("a = b, b = a WHERE id = 2", [2]),
        ("a = 'a' || 5 - id WHERE id IN (2, 3)", [2, 3]),
        ("n = 5 - id WHERE id IN (2, 3)", [2, 3]),
        ("a = 'a2b', b = '2' WHERE id = 2", [2]),
        ("n = n << 32 WHERE id = 2", [2]),
    ],
)
def test_changes_that_a_weak_sum_would_miss(site, other, change, keys):
    both(site, other, TABLE.format(3) + "; UPDATE t SET a = NULL, n = NULL WHERE id = 1")
    other.db.execute(f"UPDATE t SET {change}")
    assert differences(site, other, "--slices=1") == [f"changed\t{key}" for key in keys]


def test_without_a_key_and_with_duplicates(site, other):
    both(site, other, "CREATE TABLE t (a text, b int); INSERT INTO t VALUES ('x', 1), (NULL, 2)")
    site.db.execute(r"INSERT INTO t VALUES ('x', 1), ('x', 1), (E'\t\n\\\033''', NULL)")
    other.db.execute("INSERT INTO t VALUES (NULL, 2), (NULL, 2), ('', 2)")
    odd = "missing\t" + r"\t\n\\\033'"
    assert differences(site, other, "--slices=1") == [
        "extra\t\t2",
        odd + "\t\\N",
        "missing\tx\t1",
        "extra\t\\N\t2",
    ]
    assert differences(site, other, "--key=a") == ["extra\t", odd, "changed\tx", "changed\t\\N"]


@pytest.mark.usefixtures("icu")
def test_settings_encoding_collation_and_column_order_make_no_difference(site, node_clusters):
    columns = {
        '"k\'é"': ("text", "(ARRAY['a', 'B', 'é', 'Z', '€', 'ÿ'])[i % 6 + 1] || i"),
        "at": ("timestamptz", "'2020-03-01 00:00+00'::timestamptz + i * interval '1 hour'"),
        "days": ("date[]", "ARRAY[date '2020-01-02' + i, NULL]"),
        "span": ("interval", "i * interval '1 mon -25 hours'"),
        "f": ("float8", "i / 7::float8"),
        "bytes": ("bytea", "int4send(i)"),
        "blobs": ("bytea[]", "ARRAY[int4send(i)]"),
        "doc": (
            "jsonb",
            "jsonb_build_object('é', i, 'zz', '[1, {\"€\": null, \"ab\": []}]'::jsonb)",
        ),
        "u": ("uuid", "md5(i::text)::uuid"),
        "rel": ("regclass", "'pg_class'"),
        "mood": ("mood", "'ç'"),
        "few": ("few", "i"),
    }

    def fill(side, names, collation):
        side.db.execute("SET client_encoding = UTF8")
        side.db.execute(f"""CREATE TYPE mood AS ENUM ('ç'); CREATE DOMAIN few AS int;
            CREATE TABLE t ({", ".join(f"{name} {columns[name][0]}" for name in names)});
            ALTER TABLE t ALTER "k'é" TYPE text COLLATE "{collation}", ADD PRIMARY KEY ("k'é");
            INSERT INTO t SELECT {", ".join(columns[name][1] for name in names)}
            FROM generate_series(1, 60) i""")

    with Site(node_clusters[0], "TEMPLATE template0 ENCODING WIN1252", False) as other:
        fill(site, list(columns), "und-x-icu")
        fill(other, list(columns)[::-1], "C")
        for setting in (
            "TimeZone = 'Asia/Kolkata'",
            "DateStyle = 'German'",
            "IntervalStyle = sql_standard",
            "extra_float_digits = -3",
            "bytea_output = escape",
            "quote_all_identifiers = on",
            other.odd_strings,
        ):
            other.db.execute(f"ALTER DATABASE {other.name} SET {setting}")
        site.db.execute(f"""CREATE TEXT SEARCH CONFIGURATION ours (COPY = simple);
            ALTER DATABASE {site.name} SET default_text_search_config = 'public.ours'""")
        assert differences(site, other, status=0) == []

        other.db.execute("""UPDATE t SET doc = jsonb_set(doc, '{zz,1,ab}', '{}') WHERE few = 4;
            UPDATE t SET bytes = NULL WHERE few = 5; DELETE FROM t WHERE few IN (1, 6)""")
        expected = ["missing\tB1", "missing\ta6", "changed\tÿ5", "changed\t€4"]
        assert differences(site, other, "--slices=1") == expected


@pytest.mark.parametrize("seed", range(5))
def test_planted_differences(site, other, seed):
    chance = random.Random(seed)
    values = [None, "", "a", "A", "é", "a ", "NULL"]

    def row():
        return chance.choice(values), chance.randint(-40, 40), chance.choice(values)

    first = [row() for _ in range(400)]
    second = [kept for kept in first if chance.random() > seed / 10]
    second += [row() for _ in range(seed * 5)] + chance.sample(first, 3) * 2
    chance.shuffle(second)

    held = []
    for side, content in ((site, first), (other, second)):
        side.db.execute("CREATE TABLE t (s text, i int, v text)")
        held.append(collections.defaultdict(collections.Counter))
        with side.db.cursor().copy("COPY t FROM STDIN") as copy:
            for s, i, v in content:
                copy.write_row((s, i, v))
                held[-1][r"\N" if s is None else s, i][v] += 1

    expected = [
        f"{'extra' if not here else 'missing' if not there else 'changed'}\t{s}\t{i}"
        for s, i in {*held[0], *held[1]}
        if (here := held[0][s, i]) != (there := held[1][s, i])
    ]
    found = differences(site, other, "--key=s,i", f"--slices={chance.choice([1, 7, 4096])}")
    assert sorted(found) == sorted(expected)


def test_large_slices_are_narrowed_and_everything_may_differ(site, other):
    both(site, other, "CREATE TABLE t AS SELECT i AS id, 0 AS n FROM generate_series(1, 70000) i")
    other.db.execute("UPDATE t SET n = 1 WHERE id = 777")
    other.db.execute(f"ALTER DATABASE {other.name} SET log_statement = 'all'")
    start = len(other.cluster.log.read_text())
    assert differences(site, other, "--key=id", "--slices=1") == ["changed\t777"]
    log = other.cluster.log.read_text()[start:]
    assert (log.count("GROUP BY 1"), len(re.findall(r"= ANY \('{\d+}'", log))) == (2, 1)

    other.db.execute("UPDATE t SET n = 1")
    expected = [f"changed\t{i}" for i in range(1, 70001)]
    assert differences(site, other, "--key=id", "--recheck", "--wait=0") == expected


def test_a_lost_connection_repeats_no_key(site, other):
    site.db.execute("CREATE TABLE t AS SELECT md5(i::text) AS k FROM generate_series(1, 40000) i")
    other.db.execute("CREATE TABLE t (k text)")
    process = site.start(*against(other), bufsize=0)
    head = process.stdout.readline()  # The tool then waits for this pipe.
    site.terminate(site.sessions())
    done = finish(process, 5)
    assert "retrying the list of keys" in done.stderr
    keys = (head + done.stdout).splitlines()
    assert len(keys) == len(set(keys)) == 40000


def test_recheck_clears_what_catches_up_and_ignores_what_is_new(site, other):
    both(site, other, TABLE.format(100))
    site.db.execute("UPDATE t SET n = 0 WHERE id <= 2")
    assert differences(site, other, "--recheck", "--wait=0") == ["changed\t1", "changed\t2"]

    process = site.start(*against(other), "--recheck", "--wait=1000", "--slices=1", bufsize=0)
    assert b"looking again at 2 keys" in process.stderr.readline()
    site.db.execute("DELETE FROM t WHERE id = 50")
    other.db.execute("UPDATE t SET n = 0 WHERE id <= 2")
    done = finish(process)
    assert (done.stdout, "caught up" in done.stderr) == (b"", True)


def test_a_lost_connection_during_the_sums(site, other):
    both(site, other, TABLE.format(10))
    with gate(other):
        other.db.execute("CREATE VIEW v AS SELECT * FROM t WHERE gate(true)")
        process = site.start(*against(other), "--with-table=v")
        other.terminate(other.blocked())
    assert "retrying the sums" in finish(process).stderr


def test_tablets_and_placed_tablets(site, nodes, other):
    other.db.execute(f"""CREATE TABLE jobs AS
        SELECT 0 AS n, md5(i::text) AS payload, i AS id FROM generate_series(2, {ROWS}) i""")
    assert differences(site, other, "--key=id", table="jobs") == ["missing\t1"]
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    assert differences(site, other, "--key=id", "--no-direct", table="jobs") == ["missing\t1"]

    # The coordinator gets a tablet of its own, and postgres_fdw can no longer reach the others.
    tablet, bounds = rows(
        site.db,
        """SELECT tablet::text, format('FROM (%s) TO (%s)', start_hash_code, end_hash_code)
           FROM furrow.tablets LIMIT 1""",
    )[0]
    site.db.execute(f"""CREATE TABLE home AS TABLE {tablet}; DROP FOREIGN TABLE {tablet};
        ALTER TABLE jobs ATTACH PARTITION home FOR VALUES {bounds};
        ALTER SERVER a OPTIONS (ADD channel_binding 'require')""")
    site.tool(*against(other, "jobs"), "--no-direct", "--retries=0", status=3)

    other.db.execute("INSERT INTO jobs VALUES (0, md5('1'), 1)")
    assert f"{ROWS} of them" in site.tool(*against(other, "jobs")).stderr
    other.db.execute("UPDATE jobs SET n = 1 WHERE id % 100 = 0")
    expected = [f"changed\t{i}" for i in range(100, ROWS + 1, 100)]
    assert differences(site, other, "--key=id", "--slices=3", table="jobs") == expected
    assert differences(site, other, "--key=n", table="jobs") == ["changed\t0", "extra\t1"]


@pytest.fixture
def placed(site, nodes, other):
    """The command that compares a placed table with an equal copy."""
    other.db.execute(f"{PLAIN}; ALTER TABLE plain RENAME TO jobs")
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    return against(other, "jobs")


def test_leaders_are_not_read_where_they_would_answer_differently(site, nodes, placed):
    assert "on their leaders" in site.tool(*placed).stderr
    role = site.role()
    site.db.execute(f"""GRANT SELECT (id) ON jobs TO {role};
        CREATE USER MAPPING FOR {role} SERVER a OPTIONS (user 'postgres');
        CREATE USER MAPPING FOR {role} SERVER b OPTIONS (user 'postgres')""")
    *start, conninfo = placed
    done = site.tool(*start, f"{conninfo} user=postgres", "-U", role, status=1)
    assert "permission denied" in done.stderr

    nodes["a"].db.execute("ALTER TABLE jobs ALTER n TYPE text")
    assert "has other columns" in site.tool(*placed).stderr


def test_a_tablet_that_leaves_is_noticed(site, other, placed):
    with gate(other):
        other.db.execute("CREATE VIEW v AS SELECT * FROM jobs WHERE gate(true)")
        process = site.start(*placed, "--with-table=v")
        other.blocked()
        tablet = one(site.db, "SELECT tablet::text FROM furrow.tablets LIMIT 1")
        site.db.execute(f"DROP FOREIGN TABLE {tablet}")
    assert "split or moved" in finish(process, 1).stderr


def test_no_second_pass_if_every_slice_differs(site, other):
    site.db.execute("CREATE TABLE t AS SELECT i % 100000 AS id FROM generate_series(1, 530000) i")
    other.db.execute("CREATE TABLE t (id int)")
    other.db.execute(f"ALTER DATABASE {other.name} SET log_statement = 'all'")
    before = other.cluster.log.read_text().count("GROUP BY 1")
    assert len(differences(site, other)) == 100000
    assert other.cluster.log.read_text().count("GROUP BY 1") == before + 1


def test_xml_equals_its_copy(site, other):
    if "libxml" not in one(site.db, "SELECT setting FROM pg_config WHERE name = 'CONFIGURE'"):
        pytest.skip("this server was built without XML")
    both(site, other, "CREATE TABLE t (x xml)")
    site.db.execute("""INSERT INTO t VALUES ('<?xml version="1.0"?><a/>')""")
    other.db.execute("INSERT INTO t VALUES (%s)", [one(site.db, "TABLE t")])
    assert differences(site, other, status=0) == []


def test_row_security_hides_nothing(site, other):
    both(site, other, TABLE.format(10))
    role = other.role()
    other.db.execute(f"""ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE VIEW v AS TABLE t;
        GRANT SELECT ON t TO {role}; ALTER VIEW v OWNER TO {role}""")
    *start, conninfo = against(other)
    done = site.tool(*start, f"{conninfo} user={role}", status=2)
    assert "row-level security could hide rows of public.t on the other server" in done.stderr
    assert "row-level security" in site.tool(*against(other), "--with-table=v", status=1).stderr


def test_refusals(site, other):
    both(site, other, TABLE.format(1))
    site.db.execute("CREATE TABLE here (); CREATE TABLE twin AS TABLE t")
    other.db.execute("CREATE TABLE wider AS SELECT *, 1 AS more FROM t")
    for arguments, message in [
        (("compare", "-t", "t"), "needs --table and --with"),
        ((*against(other), "--wait=1"), "--wait needs --recheck"),
        (against(other, "here"), "public.here does not exist on the other server"),
        ((*against(other), "--with-table=wider"), 'no column "more" on the first server'),
        ((*against(other), "--key=nope"), 'no column "nope"'),
        (against(site), "the same table"),
    ]:
        assert message in site.tool(*arguments, status=2).stderr
    site.tool("compare", "-t", "t", "--with", site.name, "--with-table=twin")


def test_passwords(server, site):
    site.db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    with CheckedCluster(server) as cluster:
        with cluster.create_node().connect() as db:
            db.execute("CREATE TABLE t (id int); ALTER ROLE postgres PASSWORD 'hunter2'")
        (cluster.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 password\n")
        with (cluster.data / "pg_hba.conf").open("a") as rules:
            rules.write("local all all trust\n")
        cluster.start()
        at = f"127.0.0.1:{cluster.port}"
        there = f"host=127.0.0.1 port={cluster.port} dbname=postgres"
        for conninfo, status in [
            (f"{there} password=hunter2", 0),
            (f"postgresql://postgres:hunter2@{at}/postgres", 0),
            (f"{there} password=hunter22", 3),
            (there, 3),  # PGPASSWORD is for the first server
            (f"{there} password='hunter2", 2),
            (f"{there};password=hunter2", 2),
            (f"postgres:/postgres:hunter2@{at}", 2),
            (f"postgresql://localhost:{cluster.port}/hunter2@{at}/postgres", 2),
        ]:
            arguments = "compare", "-wt", "t", "--with", conninfo
            done = site.tool(*arguments, status=status, env={"PGPASSWORD": "hunter2"})
            assert "hunter2" not in done.stderr + done.stdout.decode()
