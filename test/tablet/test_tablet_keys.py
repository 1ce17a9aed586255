"""Tablets that are hash partitions: their operator classes, and the keys that they allow."""

import itertools
import re

import psycopg
import pytest
from nodes import rows
from tablet_plans import read

from devtools.cluster import one

# For each type, how to make a value from the number i, and values that are special to it.
KEYS = {
    "boolean": ("i % 2 = 0", []),
    '"char"': ("(i % 200 - 100)", []),
    "smallint": ("i - 100", ["-32768", "32767"]),
    "integer": ("i * 7919", ["-2147483648"]),
    "bigint": ("i * 7919000000", ["-9223372036854775808"]),
    "real": ("i / 7.0", ["NaN", "-0", "0", "Infinity"]),
    "double precision": ("i / 7.0", ["NaN", "-0", "0", "-Infinity"]),
    "numeric": ("i / 7.0", ["NaN", "1.0", "1.000", "Infinity"]),
    "money": ("i", []),
    "text": ("md5(i::text)", ["", "é ", "x" * 10000]),
    'text COLLATE "C"': ("md5(i::text)", []),
    "varchar(40)": ("md5(i::text)", ["a", "a "]),
    "char(40)": ("md5(i::text)", ["a", "a\t"]),
    "name": ("md5(i::text)", [""]),
    "bytea": ("sha256(i::text::bytea)", [""]),
    "uuid": ("md5(i::text)", []),
    "date": ("date '2000-01-01' + i", ["infinity"]),
    "time": ("time '0:00' + i * interval '1 s'", ["24:00"]),
    "timestamp(3)": ("date '2000-01-01' + i", ["-infinity"]),
    "timestamptz": ("date '2000-01-01' + i", []),
    "oid": ("i", ["4294967295"]),
    "xid": ("i::text", []),
    "pg_lsn": ("'0/' || i", []),
    "label": ("md5(i::text)", []),
}


def create(db, key, tablets=16):
    plain = key.split(" COLLATE")[0]
    opclass = one(db, "SELECT furrow.tablet_opclass(%s)", plain)
    db.execute(f"CREATE TABLE t (k {key}) PARTITION BY HASH (k {opclass})")
    db.execute("SELECT furrow.create_tablets('t', %s)", [tablets])
    return plain


def misplaced(db):
    """How many rows lie in a tablet whose range does not have their hash code."""
    query = """SELECT count(*) FROM t LEFT JOIN furrow.tablets ON tablet = t.tableoid
               AND furrow.hash_code(k) <@ int4range(start_hash_code, end_hash_code)
               WHERE tablet IS NULL"""
    return one(db, query)


def test_every_key_type_lies_in_the_range_of_its_hash_code(site):
    db = site.db
    db.execute("CREATE DOMAIN short AS varchar(40); CREATE DOMAIN label AS short")
    for key, (value, special) in KEYS.items():
        plain = create(db, key)
        db.execute(f"INSERT INTO t SELECT ({value})::{plain} FROM generate_series(1, 300) i")
        for text in [*special, None]:
            db.execute(f"INSERT INTO t VALUES (%s::{plain})", [text])
        db.execute("""SELECT furrow.split_tablet(tablet) FROM furrow.tablets
                      WHERE furrow.hash_code(NULL) <@ int4range(start_hash_code, end_hash_code)""")
        assert one(db, "SELECT count(*) FROM t") == 301 + len(special), key
        assert misplaced(db) == 0, key

        # The executor is told of a tablet by a sample key, which has to be of this type.
        in_slice = "SELECT count(*) FROM t WHERE furrow.hash_code(k) {} BETWEEN {} AND 20000"
        bounded = in_slice.format("", "(SELECT 16384)")
        assert one(db, bounded) == one(db, in_slice.format("+ 0", 16384)), key
        assert len(read(db, bounded)) <= (2 if key != "boolean" else 3), key
        db.execute("DROP TABLE t")


def test_tablets_are_listed_with_equal_ranges(site):
    create(site.db, "bigint", 4)
    listed = "SELECT start_hash_code, end_hash_code FROM furrow.tablets ORDER BY 1"
    assert rows(site.db, listed) == list(itertools.pairwise(range(0, 65537, 16384)))

    # Dumps hold these numbers, so they can never change.
    bounds = """SELECT substring(pg_get_expr(relpartbound, oid) FROM 'modulus 4, remainder (.)')
                FROM furrow.tablets JOIN pg_class ON oid = tablet ORDER BY start_hash_code"""
    assert rows(site.db, bounds) == [("2",), ("0",), ("3",), ("1",)]


def test_the_classes_are_valid(site):
    query = "SELECT amvalidate(oid) FROM pg_opclass WHERE opcname ~ '_tablet_ops$'"
    assert rows(site.db, query) == [(True,)] * 21


def test_create_names_the_class_to_use(site):
    site.db.execute('CREATE TABLE t ("Id" varchar) PARTITION BY HASH ("Id")')
    with pytest.raises(psycopg.errors.WrongObjectType) as error:
        site.db.execute("SELECT furrow.create_tablets('t', 4)")
    hint = 'Create it with PARTITION BY HASH ("Id" furrow.text_tablet_ops).'
    assert error.value.diag.message_hint == hint


def test_before_the_update_the_hint_asks_for_it(site):
    site.db.execute("""DROP EXTENSION pg_furrow; CREATE EXTENSION pg_furrow VERSION '0.1.0';
                       CREATE TABLE t (id uuid) PARTITION BY HASH (id)""")
    with pytest.raises(psycopg.Error, match=r"pg_furrow UPDATE, and .* furrow\.uuid_tablet_ops"):
        site.db.execute("SELECT furrow.create_tablets('t', 4)")


@pytest.mark.parametrize(
    ("definition", "count", "message"),
    [
        ("(a int) PARTITION BY HASH (a furrow.int4_tablet_ops)", 6, "power of two.*\n.*Use 4 or 8"),
        ("(a text) PARTITION BY HASH (a furrow.bpchar_tablet_ops)", 2, "a furrow.text_tablet_ops"),
        ("(a int) PARTITION BY HASH (abs(a) furrow.int4_tablet_ops)", 2, "tablet_opclass"),
        ("(a int, b int) PARTITION BY HASH (a furrow.int4_tablet_ops, b)", 2, "BY RANGE"),
        ("(a inet) PARTITION BY HASH (a)", 2, "cannot be part of"),
        ("(a regclass) PARTITION BY HASH (a furrow.oid_tablet_ops)", 2, "cannot be part of"),
        ("(a citext) PARTITION BY HASH (a furrow.text_tablet_ops)", 2, "cannot be part of"),
    ],
)
def test_create_refuses(site, definition, count, message):
    site.db.execute(f"CREATE EXTENSION citext; CREATE TABLE t {definition}")
    with pytest.raises(psycopg.Error, match=message):
        site.db.execute("SELECT furrow.create_tablets('t', %s)", [count])


def test_other_types_have_no_class(site):
    types = [
        "inet",
        "int[]",
        "regclass",
        "point",
        "cstring",
        "unknown",
        "pg_class",
        "0",
        "42424242",
    ]
    query = "SELECT count(furrow.tablet_opclass(t)) FROM unnest(%s::regtype[]) t"
    assert one(site.db, query, types) == 0


@pytest.mark.usefixtures("icu")
def test_a_nondeterministic_collation_is_refused(site):
    db = site.db
    db.execute("""
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (k text COLLATE loose) PARTITION BY HASH (k furrow.text_tablet_ops)""")
    with pytest.raises(psycopg.Error, match="cannot be part of"):
        db.execute("SELECT furrow.create_tablets('t', 2)")
    db.execute("CREATE TABLE p PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    with pytest.raises(psycopg.Error, match="nondeterministic collation"):
        db.execute("INSERT INTO t VALUES ('a')")


def test_a_partition_with_another_modulus_is_no_tablet(site):
    db = site.db
    db.execute("""CREATE TABLE t (k int) PARTITION BY HASH (k furrow.int4_tablet_ops);
                  CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0)""")
    for r in (1, 3, 5):
        db.execute(f"CREATE TABLE t{r} PARTITION OF t FOR VALUES WITH (MODULUS 6, REMAINDER {r})")
    db.execute("INSERT INTO t SELECT generate_series(1, 300)")
    assert rows(db, "SELECT tablet::text FROM furrow.tablets") == [("t0",)]
    query = "SELECT count(*) FROM t WHERE furrow.hash_code(k) {} > 50000"
    assert one(db, query.format("")) == one(db, query.format("+ 0")) > 0
    with pytest.raises(psycopg.Error, match="is not a tablet"):
        db.execute("SELECT furrow.split_tablet('t1')")


@pytest.mark.parametrize("declared", ["", "PRIMARY KEY"])
def test_unique_key_is_the_parents_primary_key(site, declared):
    db = site.db
    db.execute(f"""
        CREATE TABLE t ("K" int {declared}, n int) PARTITION BY HASH ("K" furrow.int4_tablet_ops);
        SELECT furrow.create_tablets('t', 2, unique_key => true)""")
    upsert = 'INSERT INTO t VALUES (7, 1) ON CONFLICT ("K") DO UPDATE SET n = t.n + 1 RETURNING n'
    assert [one(db, upsert), one(db, upsert)] == [1, 2]


def test_joins_and_aggregates_hash_as_without_the_extension(site):
    """The server may take an operator's hash function from any family that has the operator."""
    offered = """SELECT count(*) FROM pg_amproc JOIN pg_opfamily f ON f.oid = amprocfamily
                 WHERE opfname ~ '_tablet_ops$' AND amprocnum <> 2"""
    assert one(site.db, offered) == 0

    def observe(db):
        """Rows leave a hash aggregate or a full hash join in the order of their hashes."""
        db.execute("""SET enable_sort = off; SET enable_mergejoin = off; SET enable_nestloop = off;
                      CREATE DOMAIN label AS text""")
        seen = []
        pairs = [(key, key) for key in KEYS if key != "money"]
        pairs += [("smallint", "bigint"), ("real", "double precision"), ("name", "text")]
        for left, right in pairs:
            a, b = (
                f"(SELECT ({KEYS[left][0]})::{key} k FROM generate_series({ends}) i)"
                for key, ends in ((left, "1, 99"), (right, "50, 150"))
            )
            for query in (
                f"SELECT k::text FROM {a} a GROUP BY a.k",
                f"SELECT a.k::text, b.k::text FROM {a} a FULL JOIN {b} b ON a.k = b.k",
            ):
                plan = str(rows(db, f"EXPLAIN {query}"))
                assert re.search("HashAggregate|Hash Full Join", plan), query
                seen.append((plan, rows(db, query)))

        # This type has no hash function, and our class must not lend it one.
        seen.append(rows(db, "EXPLAIN SELECT DISTINCT i::money FROM generate_series(1, 9) i"))
        return seen

    with site.sibling() as bare:
        assert observe(site.db) == observe(bare.db)
