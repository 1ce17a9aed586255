"""A damaged index gives an error that names it, and never a crash."""

import random
import struct

import psycopg
import pytest
from effort import wait_until
from index_work import BY_INDEX

from devtools.cluster import Cluster, one

PAGE = 8192
ROOT, LEAF = 1, 2
LOWER, NSORTED, LEVEL, RIGHT, SLOTS = 12, 24, 26, 28, 48

USES = [
    "SELECT count(*) FROM d WHERE furrow.hash_code(i) >= 0",
    "INSERT INTO d SELECT generate_series(1, 3000)",
    "DELETE FROM d WHERE i % 2 = 0",
    "VACUUM d",
]


@pytest.fixture(scope="module")
def victim(server):
    """A cluster that does not mind bad checksums, so that our own checks are reached."""
    with Cluster(server) as cluster:
        settings = {"ignore_checksum_failure": "on", "client_min_messages": "error"}
        with cluster.create(settings).connect() as connection:
            connection.execute("CREATE TABLE d AS SELECT generate_series(1, 3000) i")
        yield cluster
        assert "terminated by signal" not in cluster.log.read_text()


def damaged(cluster, change, columns="i"):
    with cluster.connect() as connection:
        connection.execute("DROP INDEX IF EXISTS d_i; DELETE FROM d")
        connection.execute("INSERT INTO d SELECT generate_series(1, 3000)")
        connection.execute(f"CREATE INDEX d_i ON d USING furrow ({columns})")
        path = cluster.data / one(connection, "SELECT pg_relation_filepath('d_i')")
    cluster.stop()
    content = bytearray(path.read_bytes())
    change(content)
    path.write_bytes(content)
    cluster.start()
    return cluster.connect(BY_INDEX)


def put(layout, block, offset, value):
    return lambda content: struct.pack_into(layout, content, block * PAGE + offset, value)


def in_tuple(layout, block, offset, value):
    """Changes the tuple of a page's first slot."""

    def change(content):
        [place] = struct.unpack_from("H", content, block * PAGE + SLOTS + 4)
        put(layout, block, place + offset, value)(content)

    return change


DAMAGE = {
    "magic": put("I", 0, 24, 7),
    "hash_columns": put("H", 0, 32, 9),
    "zeroed leaf": put(f"{PAGE}s", LEAF, 0, b""),
    "zeroed root": put(f"{PAGE}s", ROOT, 0, b""),
    "truncated": lambda content: content.__delitem__(slice(4 * PAGE, None)),
    "lower": put("H", LEAF, LOWER, 49),
    "nsorted": put("H", LEAF, NSORTED, 60000),
    "level": put("B", LEAF, LEVEL, 1),
    "slot": put("H", LEAF, SLOTS + 4, 9000),
    "length": in_tuple("H", LEAF, 6, 8000),
    "child beyond the end": in_tuple("H", ROOT, 2, 500),
    "child is the root": in_tuple("H", ROOT, 2, ROOT),
    "wrong child": in_tuple("H", ROOT, 2, LEAF + 1),
}

# A scan has no reason to look at these.
QUIET_DAMAGE = {
    "right link to itself": put("I", LEAF, RIGHT, LEAF),
    "key": in_tuple("i", LEAF, 8, -5),
    "row": in_tuple("H", LEAF, 4, 290),
    "row beyond the table": in_tuple("I", LEAF, 0, 0xFFFFFFFF),
    "order": put("H", LEAF, SLOTS + 60, 0),
}


@pytest.mark.parametrize("kind", [*DAMAGE, *QUIET_DAMAGE])
def test_damage_is_reported(victim, kind):
    with damaged(victim, {**DAMAGE, **QUIET_DAMAGE}[kind]) as connection:
        for statement in ["SELECT furrow.check_index('d_i')", *USES[: kind in DAMAGE]]:
            with pytest.raises(psycopg.errors.IndexCorrupted, match='index "d_i"') as caught:
                connection.execute(statement)
            assert "REINDEX" in caught.value.diag.message_hint
        connection.execute("REINDEX INDEX d_i; SELECT furrow.check_index('d_i')")


@pytest.mark.parametrize(
    ("columns", "block", "offset"),
    [("md5(i::text)", LEAF, 8), ("(i % 1), md5(i::text)", ROOT, 24)],
    ids=["entry", "pivot"],
)
@pytest.mark.parametrize("header", [0xFC, 0x01], ids=["too long", "in TOAST"])
def test_damaged_length_of_a_column(victim, columns, block, offset, header):
    def change(content):
        [place] = struct.unpack_from("H", content, block * PAGE + SLOTS + 6 + 4)
        content[block * PAGE + place + offset] = header

    with (
        damaged(victim, change, columns) as connection,
        pytest.raises(psycopg.errors.IndexCorrupted, match="column"),
    ):
        connection.execute("SELECT furrow.check_index('d_i')")


def test_entries_for_rows_that_vacuum_has_removed(victim):
    before = bytearray()
    with damaged(victim, before.extend) as connection:
        connection.execute("DELETE FROM d WHERE i % 2 = 0")
        connection.execute("VACUUM d")
        path = victim.data / one(connection, "SELECT pg_relation_filepath('d_i')")
    victim.stop()
    path.write_bytes(before)
    victim.start()
    with (
        victim.connect() as connection,
        pytest.raises(psycopg.errors.IndexCorrupted, match="no row"),
    ):
        connection.execute("SELECT furrow.check_index('d_i')")


def test_new_index_is_no_cause_for_alarm(fresh):
    with fresh.connect() as db, fresh.connect() as old, Cluster(fresh.server) as standby:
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
        connection.execute(USES[0])


def test_random_damage_to_headers_and_slots(victim):
    rng = random.Random(1)
    errors = 0

    def scramble(content):
        for _ in range(2):
            content[rng.randint(1, 4) * PAGE + rng.randint(NSORTED, SLOTS + 40)] = rng.randrange(
                256
            )

    for _ in range(15):
        with damaged(victim, scramble) as connection:
            connection.execute("SET statement_timeout = '30s'")
            for statement in USES:
                try:
                    connection.execute(statement)
                except psycopg.errors.IndexCorrupted:
                    errors += 1
    assert errors > 10
