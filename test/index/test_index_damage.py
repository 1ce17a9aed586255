"""A damaged index gives an error that names it, and never a crash."""

import contextlib

import psycopg
import pytest
from damage import (
    DATA,
    HAS_VARWIDTHS,
    INFO,
    LEVEL,
    LOWER,
    NO_BLOCK,
    NSORTED,
    OFFSET,
    PAGE,
    RIGHT,
    ROOT,
    SLOT,
    SLOTS,
    Specimen,
    without_checksums,
)
from effort import wait_until
from index_work import need_unique
from logs import CheckedCluster

from devtools.cluster import one

LEAF = 2

CHECK = "SELECT furrow.check_index('d_i')"
SCAN = "SELECT count(d) FROM d WHERE furrow.hash_code(i) >= 0"


@pytest.fixture(scope="module")
def victim(server):
    with without_checksums(server) as cluster:
        yield cluster


def specimen_of(cluster, columns="i", kind=""):
    with cluster.connect() as connection:
        connection.execute(f"""
            DROP TABLE IF EXISTS d;
            CREATE TABLE d AS SELECT i, 0 AS k, md5(i::text) AS s FROM generate_series(1, 3000) i;
            CREATE {kind} INDEX d_i ON d USING furrow ({columns}) WITH (fillfactor = 100)""")
    return Specimen(cluster, "d")


def damaged(cluster, change, columns="i"):
    specimen = specimen_of(cluster, columns)
    change(image := specimen.image())
    return specimen.revived(image)


@contextlib.contextmanager
def reported(what=""):
    with pytest.raises(psycopg.errors.IndexCorrupted, match=f'index "d_i".*{what}') as caught:
        yield
    assert "REINDEX" in caught.value.diag.message_hint


def put(layout, block, offset, value):
    return lambda image: image.put(layout, block, offset, value)


def in_tuple(layout, block, offset, value):
    """Changes the tuple of a page's first slot."""
    return lambda image: image.put(layout, block, image.tuple(block) + offset, value)


DAMAGE = {
    "magic": put("I", 0, 24, 7),
    "hash_columns": put("H", 0, 32, 9),
    "zeroed leaf": lambda image: image.put_page(LEAF),
    "zeroed root": lambda image: image.put_page(ROOT),
    "truncated": lambda image: image.truncate(4 * PAGE),
    "lower": put("H", LEAF, LOWER, 49),
    "nsorted": put("H", LEAF, NSORTED, 60000),
    "level": put("B", LEAF, LEVEL, 1),
    "lost right link": put("I", LEAF, RIGHT, NO_BLOCK),
    "slot": put("H", LEAF, SLOTS + 4, 9000),
    "length": in_tuple("H", LEAF, INFO, 8000),
    "no room for the key": in_tuple("H", LEAF, INFO, DATA),
    "row 0": in_tuple("H", LEAF, OFFSET, 0),
    "row in no block": in_tuple("I", LEAF, 0, NO_BLOCK),
    "child beyond the end": in_tuple("H", ROOT, 2, 500),
    "child is the root": in_tuple("H", ROOT, 2, ROOT),
    "wrong child": in_tuple("H", ROOT, 2, LEAF + 1),
}

# A scan has no reason to look at these.
QUIET_DAMAGE = {
    "right link to itself": put("I", LEAF, RIGHT, LEAF),
    "right link to the parent": put("I", LEAF, RIGHT, ROOT),
    "key": in_tuple("i", LEAF, DATA, -5),
    "row": in_tuple("H", LEAF, OFFSET, 290),
    "row beyond the table": in_tuple("H", LEAF, 2, 500),
    "order": put("H", LEAF, SLOTS + 10 * SLOT, 0),
}


@pytest.mark.parametrize("kind", [*DAMAGE, *QUIET_DAMAGE])
def test_damage_is_reported(victim, kind):
    with damaged(victim, {**DAMAGE, **QUIET_DAMAGE}[kind]) as connection:
        for statement in [CHECK, SCAN] if kind in DAMAGE else [CHECK]:
            with reported():
                connection.execute(statement)
        connection.execute(f"REINDEX INDEX d_i; {CHECK}")


def test_vacuum_does_not_stop_at_a_lost_link(victim):
    """The rows' places would be used again, with the entries after it still pointing there."""
    with damaged(victim, put("I", LEAF + 1, RIGHT, NO_BLOCK)) as connection:
        connection.execute("DELETE FROM d WHERE i % 100 = 0")
        with reported("right link"):
            connection.execute("VACUUM (INDEX_CLEANUP ON) d")


def test_split_does_not_spread_a_wrong_hash(victim):
    def change(image):
        for slot in image.slots(LEAF)[100:]:
            image.put("H", LEAF, slot, 0xF000)

    with damaged(victim, change) as connection, reported("tuples are out of order"):
        connection.execute("INSERT INTO d SELECT generate_series(1, 3000)")


@pytest.mark.parametrize(
    ("columns", "block", "offset"), [("s", LEAF, 0), ("k, s", ROOT, DATA)], ids=["entry", "pivot"]
)
@pytest.mark.parametrize("header", [0x3FFFFFFC, 0x01], ids=["too long", "in TOAST"])
@pytest.mark.parametrize("flag", [0, HAS_VARWIDTHS], ids=["flagged", "said to be fixed"])
def test_damaged_length_of_a_column(victim, columns, block, offset, header, flag):
    def change(image):
        key = image.tuple(block, SLOTS + SLOT) + offset
        image.put("H", block, key + INFO, image.get("H", block, key + INFO) ^ flag)

        # A pivot's key has a null bitmap.
        image.put("I", block, key + DATA + offset, header)

    with damaged(victim, change, columns) as connection, reported("column"):
        hashed = columns[0]
        connection.execute(f"SELECT max(s) FROM d WHERE furrow.hash_code({hashed}) >= 0")


def test_two_dead_entries_for_one_row(victim):
    def change(image):
        for slot in (SLOTS, SLOTS + SLOT):
            image.put("H", LEAF, slot + 4, image.tuple(LEAF) | 1)

    with damaged(victim, change) as connection:
        connection.execute("INSERT INTO d SELECT generate_series(1, 3000)")
        with reported("no matching entry"):
            connection.execute(CHECK)


def test_full_leaf_that_the_directory_does_not_know(victim):
    """A unique insert gets there by a right link, and no split will ever make room in it."""
    need_unique(victim.server)
    specimen = specimen_of(victim, "k, s", "UNIQUE")
    image = specimen.image()
    twin = image.page(image.get("I", LEAF, RIGHT))
    image.put("I", LEAF, RIGHT, image.blocks)
    image += twin

    # The leaf's last key, in a later row, belongs on the next.
    with specimen.revived(image, {"enable_indexscan": "off"}) as connection:
        last = f"SELECT i FROM d ORDER BY s OFFSET {len(image.slots(LEAF)) - 1} LIMIT 1"
        delete = f"DELETE FROM d WHERE i = ({last}) RETURNING *"
        with reported("same range"):
            connection.execute(f"WITH old AS ({delete}) INSERT INTO d TABLE old")


def test_entries_for_rows_that_vacuum_has_removed(victim):
    before = specimen_of(victim).image()
    with victim.connect() as connection:
        connection.execute("DELETE FROM d WHERE i % 2 = 0")
        connection.execute("VACUUM d")
    with Specimen(victim, "d").revived(before) as connection, reported("no row"):
        connection.execute(CHECK)


def test_new_index_is_no_cause_for_alarm(fresh):
    with fresh.connect() as db, fresh.connect() as old, CheckedCluster(fresh.server) as standby:
        db.execute("CREATE TABLE t AS SELECT generate_series(1, 100) i")
        with standby.follow(fresh, {"hot_standby_feedback": "on"}).connect() as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            wait_until(lambda: one(db, "SELECT max(backend_xmin::text) FROM pg_stat_replication"))
            db.execute("DELETE FROM t WHERE i = 5")
            db.execute("CREATE INDEX CONCURRENTLY t_i ON t USING furrow (i)")
            db.execute("CREATE TABLE u AS SELECT 1 AS i")
            with standby.connect() as watcher:
                wait_until(lambda: one(watcher, "SELECT to_regclass('u')"))
            with pytest.raises(psycopg.errors.SerializationFailure, match="too new"):
                reader.execute("SELECT furrow.check_index('t_i')")

        old.execute("BEGIN; SELECT pg_current_xact_id()")
        db.execute("UPDATE u SET i = 2")
        db.execute("CREATE INDEX u_i ON u USING furrow (i)")
        assert one(db, "SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'u_i'::regclass")
        db.execute("SELECT furrow.check_index('u_i')")


def test_unknown_format_version(victim):
    with (
        damaged(victim, put("I", 0, 28, 2)) as connection,
        pytest.raises(psycopg.errors.FeatureNotSupported, match=r'(?s)"d_i".*version 2.*REINDEX'),
    ):
        connection.execute(SCAN)
