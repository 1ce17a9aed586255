"""No statement's text makes planning take much memory, and ordinary ones still prune."""

import re
from pathlib import Path

import pytest
from nodes import rows
from psycopg import errors
from tables import plan_nodes, plan_of
from tablet_fixtures import *  # noqa: F403

from devtools.cluster import one
from devtools.host import as_server, run

SCHEMA = """
    CREATE TABLE t (a int, b int) PARTITION BY RANGE (furrow.hash_code(a, b));
    SELECT furrow.create_tablets('t', 4);
    INSERT INTO t VALUES (1, 1);
    CREATE INDEX ON t (b);
    CREATE TABLE words (a int, b text) PARTITION BY RANGE (furrow.hash_code(a, b));
    SELECT furrow.create_tablets('words', 4);
    CREATE TABLE single AS SELECT 1 AS i;
    ANALYZE single;

    CREATE TABLE nested (a int, b int, c int) PARTITION BY RANGE (furrow.hash_code(a, b));
    CREATE TABLE days (day int, id int) PARTITION BY LIST (day);
    DO $$ BEGIN FOR i IN 0..127 LOOP
        EXECUTE format('CREATE TABLE n%s PARTITION OF nested FOR VALUES FROM (%s) TO (%s)
                            PARTITION BY LIST (c);
                        CREATE TABLE leaf%1$s PARTITION OF n%1$s DEFAULT',
                       i, i * 512, i * 512 + 512);
        CONTINUE WHEN i >= 100;
        EXECUTE format('CREATE TABLE day%s PARTITION OF days FOR VALUES IN (%1$s)
                        PARTITION BY RANGE (furrow.hash_code(id))', i);
        PERFORM furrow.create_tablets(('day' || i)::regclass, 2);
    END LOOP; END $$;
    INSERT INTO nested VALUES (1, 1, 1)"""

# What a backend may add to the address space that it needs with no pruning, or with B-trees.
MARGIN = 128 * 2**20


def series(pattern, count, separator):
    return separator.join(pattern.format(i) for i in range(1, count + 1))


def among(count):
    return f"= ANY ('{{{series('{}', count, ',')}}}')"


def branches(query):
    return f"({' UNION '.join([query] * 30)}) s"


SQUARE = f"a {among(64)} AND b {among(64)}"
VARYING = f"a {among(64)} AND b IN ($1, {series('$1 + {}', 63, ',')})"

# What follows FROM, and the count. Each runs as a generic plan, with 1 for $1.
STATEMENTS = {
    "arms": (f"t WHERE a {among(2000)} AND ({series('b = {}', 200, ' OR ')})", 1),
    "arms at run time": (f"t WHERE a {among(2000)} AND ({series('b = $1 * {}', 200, ' OR ')})", 1),
    "arms that each fit": (
        f"t WHERE a {among(2000)} AND " + series("(b = 1 OR b = -{})", 40, " AND "),
        1,
    ),
    "nested arms": (
        f"t WHERE a {among(2000)} AND ("
        + series("(a <> -{0} AND (b = {0} OR (a <> 0 AND (b = -{0} OR b IS NULL))))", 70, " OR ")
        + ")",
        1,
    ),
    "branches": (branches(f"SELECT * FROM t WHERE {SQUARE}"), 1),
    "branches at run time": (branches(f"SELECT * FROM t WHERE {VARYING}"), 1),
    "subqueries": (
        "single WHERE " + " AND ".join([f"(SELECT true FROM t WHERE {SQUARE})"] * 30),
        1,
    ),
    "joins": (
        branches(f"SELECT t.* FROM single LEFT JOIN t ON b = i AND a {among(2000)}"),
        1,
    ),
    "partitioned tablets": (f"nested WHERE {VARYING}", 1),
    "a huge array": (
        "t WHERE a = ANY (array_fill(1, '{20000}'))"
        f" AND ({series('(a = {0} AND b = {0})', 300, ' OR ')})",
        1,
    ),
    "a long value": (
        f"words WHERE a IN ($1, {series('$1 + {}', 999, ',')}) AND b = '{'x' * 300000}'",
        0,
    ),
    "a long expression": (
        f"t WHERE a {among(4000)} AND b = least({series('$1 * {}', 500, ',')})",
        1,
    ),
}

# Each table has a twin, with a B-tree on the hash code where it has a furrow index.
INDEXED = """
    CREATE TABLE many_{method} (a int, b int) PARTITION BY RANGE (furrow.hash_code(a));
    CREATE TABLE few_{method} (a text, b int) PARTITION BY RANGE (furrow.hash_code(a));
    SELECT furrow.create_tablets('many_{method}', 128), furrow.create_tablets('few_{method}', 8);
    CREATE INDEX ON many_{method} USING {method} ({key});
    CREATE INDEX ON few_{method} USING {method} ({key});
    CREATE INDEX ON few_{method} (b)"""

# The table, and what follows it.
INDEXED_STATEMENTS = {
    "a long order": (
        "many",
        "ORDER BY furrow.hash_code(a), " + series("furrow.hash_code(a + {})", 80, ", "),
    ),
    "arms": ("many", "WHERE " + series("furrow.hash_code(a) = {} * 1600", 40, " OR ")),
    "collations": (
        "few",
        f"WHERE furrow.hash_code(a) > 0 AND ({series('b + 0 = {0} AND b = {0}', 200, ' OR ')}) AND "
        + series("furrow.hash_code(a COLLATE c{}) >= 0", 100, " AND "),
    ),
}


def session(site):
    db = site.connect()
    db.execute(
        """SET plan_cache_mode = force_generic_plan; SET jit = off;
           SET enable_hashjoin = off; SET enable_mergejoin = off"""
    )
    return db


@pytest.fixture
def db(tables):
    with session(tables) as connection:
        yield connection


def peak_address_space(db):
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    return int(re.search(r"VmPeak:\s*(\d+) kB", status)[1]) * 1024


def cap_memory(server, db, cap):
    # ASan cannot work under a cap.
    if not server.sanitized:
        run(as_server(["prlimit", f"--pid={db.info.backend_pid}", f"--as={cap}"]))
        with pytest.raises(errors.OutOfMemory):
            db.execute(f"SELECT repeat('x', {10**9}) IS NULL")


@pytest.mark.parametrize("name", STATEMENTS)
def test_under_a_cap_on_memory(tables, db, server, name):
    rest, count = STATEMENTS[name]
    prepare = f"PREPARE p (int) AS SELECT count(*) FROM {rest}"
    with session(tables) as unpruned:
        unpruned.execute(f"SET enable_partition_pruning = off; {prepare}")
        assert one(unpruned, "EXECUTE p (1)") == count
        cap = peak_address_space(unpruned) + MARGIN

    cap_memory(server, db, cap)
    db.execute(prepare)
    assert one(db, "EXECUTE p (1)") == count


@pytest.fixture(scope="module")
def indexed(tables):
    tables.db.execute(series('CREATE COLLATION c{} FROM "C"', 100, "; "))
    for method, key in {"furrow": "a", "btree": "furrow.hash_code(a)"}.items():
        tables.db.execute(INDEXED.format(method=method, key=key))
    return tables


@pytest.mark.parametrize("name", INDEXED_STATEMENTS)
def test_furrow_indexes_under_a_cap_on_memory(indexed, db, server, name):
    table, rest = INDEXED_STATEMENTS[name]
    settings = "SET enable_seqscan = off; SET enable_sort = off"
    with session(indexed) as stock:
        stock.execute(f"{settings}; EXPLAIN SELECT * FROM {table}_btree {rest}")
        cap = peak_address_space(stock) + MARGIN

    cap_memory(server, db, cap)
    db.execute(settings)
    assert "_a_idx" in plan_of(db, f"SELECT * FROM {table}_furrow {rest}")


def tablets_read(db, query):
    """By the alias of the reference."""
    db.execute(f"DEALLOCATE ALL; PREPARE p (int) AS {query}")
    [[[explained]]] = rows(db, "EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE p (1)")
    return [
        node["Alias"].split("_")[0]
        for node in plan_nodes(explained["Plan"])
        if "Relation Name" in node and node["Actual Loops"]
    ]


@pytest.mark.parametrize("value", ["1", "$1"])
def test_the_limit_on_keys_is_for_all_arms_together(db, value):
    def query(keys):
        arms = [f"(a = ANY (array_fill(1, '{{{n}}}')) AND b = {value})" for n in (96, keys - 96)]
        return f"SELECT FROM t WHERE {' OR '.join(arms)}"

    assert [len(tablets_read(db, query(keys))) for keys in (4096, 4097)] == [1, 4]


def test_a_few_keys_are_picked_when_the_statement_has_had_its_share(db):
    greedy = "SELECT FROM t greedy WHERE a = ANY (array_fill(1, '{4096}')) AND b = 1"
    modest = "SELECT FROM t modest WHERE a IN (1, 1) AND b = $1"
    read = tablets_read(db, " UNION ALL ".join([greedy] * 20 + [modest] * 20))
    assert 20 < read.count("greedy") < 80
    assert read.count("modest") == 20
    assert tablets_read(db, greedy) == ["greedy"]


def test_a_list_picks_tablets_in_many_tables(db):
    assert len(tablets_read(db, "SELECT FROM days WHERE id = ANY (array_fill(1, '{200}'))")) == 100
