"""Tablets that are hash partitions: their operator classes, and the keys that they allow."""

import itertools

import psycopg
import pytest
from nodes import rows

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
        db.execute("""
                      SELECT furrow.split_tablet(tablet) FROM furrow.tablets
                      WHERE furrow.hash_code(NULL) <@ int4range(start_hash_code, end_hash_code)""")
        assert one(db, "SELECT count(*) FROM t") == 301 + len(special), key
        assert misplaced(db) == 0, key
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
