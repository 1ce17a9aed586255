"""A table with many furrow indexes, and seeded writes and queries for it."""

import itertools
import re

import psycopg
import pytest
from effort import wait_until
from queries import condition
from tables import plan_of

from devtools.cluster import configure, one

INDEXES = {
    "by_id": "(id) INCLUDE (n)",
    "by_status": "(status, n, note)",
    "by_pair": "(status, n) WITH (hash_columns = 2)",
    "by_url": "(url)",
    "by_url_bare": "(url) WITH (store_keys = off)",
    "by_n_partial": "((n % 50)) WHERE status = 1",
}

# Some notes and URLs are long, so that pages hold few entries and some keys are left out.
COLUMNS = """
    i, nullif((random() * 4)::int, 3), nullif((random() * 300)::int8, 77),
    repeat(md5(i::text), CASE WHEN random() < 0.3 THEN 14 ELSE 0 END),
    repeat('u' || i % 900, CASE WHEN i % 900 < 30 THEN 400 ELSE 1 END)"""
ROWS = f"SELECT {COLUMNS} FROM generate_series({{}}, {{}}) i"

BY_TABLE = {"enable_seqscan": "on", "enable_indexscan": "off", "enable_bitmapscan": "off"}
BY_INDEX = {"enable_seqscan": "off", "enable_indexscan": "on", "enable_bitmapscan": "off"}
BY_BITMAP = {"enable_seqscan": "off", "enable_indexscan": "off", "enable_bitmapscan": "on"}

# Types with an equality of their own, and types that contain a composite one.
ODD_TYPES = """
    CREATE EXTENSION citext; CREATE DOMAIN mail AS citext;
    CREATE TYPE cirange AS RANGE (subtype = citext);
    CREATE TYPE padded_range AS RANGE (subtype = text, subtype_opclass = bpchar_ops);
    CREATE TYPE sku AS (shop int, code text); CREATE DOMAIN sku_domain AS sku;
    CREATE TYPE sku_range AS RANGE (subtype = sku); CREATE TYPE parcel AS (content sku);
    CREATE TABLE shelf (shop int, code text)"""

# The class of the error that an index must be rebuilt.
REBUILD = psycopg.errors.ObjectNotInPrerequisiteState


def create(connection, rows, kind=""):
    connection.execute("SELECT setseed(0.5)")
    connection.execute(f"CREATE {kind} TABLE t (id int, status int, n int8, note text, url text)")
    connection.execute(f"INSERT INTO t {ROWS.format(1, rows)}")
    for name, definition in INDEXES.items():
        connection.execute(f"CREATE INDEX {name} ON t USING furrow {definition}")
    connection.execute("ANALYZE t")


def check_all(connection):
    for name in INDEXES:
        one(connection, "SELECT furrow.check_index(%s)", name)


def catch_up(primary):
    """Asks the primary, because replay may cancel any query on the standby."""
    # A transaction that has written flushes all the WAL before it.
    lsn = one(primary, "SELECT pg_logical_emit_message(true, '', '')")
    replayed = "SELECT bool_or(replay_lsn > %s) FROM pg_stat_replication"
    wait_until(lambda: one(primary, replayed, lsn))


def write(rng):
    low = rng.randint(0, 20000)
    rows = f"id BETWEEN {low} AND {low + rng.choice([10, 600])}"
    insert = f"INSERT INTO t {ROWS.format(low, low + rng.choice([5, 500]))}"
    return rng.choice(
        [
            insert,
            insert,
            f"BEGIN; {insert}; ROLLBACK",
            f"UPDATE t SET status = (status + 1) % 3, n = (n + 9) % 300 WHERE {rows}",
            f"UPDATE t SET note = reverse(note) WHERE id % 20 = {low % 2}",
            f"DELETE FROM t WHERE {rows}",
            f"DELETE FROM t WHERE status = {low % 3} AND n / 40 = {low % 8}",
            "VACUUM (INDEX_CLEANUP ON) t",
        ]
    )


def query(rng):
    """Returns a query, and whether the order of its rows is defined."""
    code = rng.randint(-2000, 66000)
    url = rng.randint(0, 60)
    url = f"repeat('u{url}', {400 if url < 30 else 1})"
    status = rng.choice(["status = 0", "status = 1::int8", "status IS NULL", "status = (SELECT 2)"])
    way = rng.choice(["", "DESC"])
    bound = rng.choice(["<", "<=", ">", ">="])
    on_n = condition(rng, "n", 300)
    on_row = f"(n, note) {bound} ({code % 300}, '8')"
    slice_ = f"BETWEEN {code} AND {code + 3000}"
    return rng.choice(
        [
            (f"SELECT id, n FROM t WHERE {condition(rng, 'id', 20000)}", False),
            (f"SELECT id FROM t WHERE {condition(rng, 'status', 4)} AND {on_n}", False),
            (f"SELECT n FROM t WHERE {status} AND n = {code % 300} AND note {bound} '8'", False),
            (f"SELECT n, note FROM t WHERE {status} ORDER BY n {way}, note {way} LIMIT 700", True),
            (f"SELECT n FROM t WHERE {status} AND {on_n} ORDER BY n {way}", True),
            (f"SELECT n FROM t WHERE {status} AND {on_row} ORDER BY n {way}, note {way}", True),
            (f"SELECT id FROM t WHERE {status} AND {on_n} AND note {bound} '8'", False),
            (f"SELECT md5(url) FROM t WHERE url IN ({url}, 'u{code % 900}')", False),
            (f"SELECT id FROM t WHERE url = {url}", False),
            (f"SELECT id FROM t WHERE status = 1 AND n % 50 = {code % 50}", False),
            (f"SELECT id FROM t WHERE furrow.hash_code(id) {slice_}", False),
            (f"SELECT id FROM t WHERE {code}::int8 {bound} furrow.hash_code(status, n)", False),
            (f"SELECT furrow.hash_code(id) FROM t ORDER BY 1 {way} LIMIT 900", True),
        ]
    )  # fmt: skip


def compare_with_table(connection, rng, table="t"):
    """Runs a query three ways under one snapshot. Returns whether it had rows and used an index."""
    text, ordered = query(rng)
    text = text.replace(" FROM t ", f" FROM {table} ")
    results = []
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        for settings in (BY_TABLE, BY_BITMAP, BY_INDEX):
            configure(connection, {"jit": "off", **settings})
            rows = connection.execute(text).fetchall()
            results.append(rows if ordered else sorted(rows, key=repr))
        plan = connection.execute(f"EXPLAIN {text}").fetchall()
    assert results[0] == results[1] == results[2], text
    return bool(results[0]) and bool(re.search(r"using (by_|\w+_idx)", str(plan)))


def fails(db, statement, error, match=None):
    with pytest.raises(error, match=match), db.transaction():
        db.execute(statement)


def same_as_table(db, query, settings=None):
    """Returns the plan, having compared the query's rows with a sequential scan's."""
    configure(db, settings or {})
    plan, rows = plan_of(db, query), db.execute(query).fetchall()
    with db.transaction(force_rollback=True):
        configure(db, BY_TABLE)
        expected = db.execute(query).fetchall()
    assert rows == expected if "ORDER BY" in query else sorted(rows) == sorted(expected)
    return plan


def need_unique(server):
    if server.major < 18:
        pytest.skip("a unique furrow index needs PostgreSQL 18")


def check_promotion(primary, standby, while_following=lambda standby: None):
    """Has the primary mark entries dead whose rows a snapshot on a new standby sees."""
    count = "SELECT count(*) FROM marked WHERE k = 1"
    dead = "SELECT dead_entries FROM furrow.index_stats('marked_k')"
    with primary.connect(BY_INDEX) as writer:
        writer.execute(
            """CREATE TABLE marked (k int); CREATE INDEX marked_k ON marked USING furrow (k);
               INSERT INTO marked SELECT generate_series(1, 10)"""
        )
        writer.execute("DELETE FROM marked WHERE k = 2")
        while_following(standby.follow(primary))
        with standby.connect(BY_INDEX) as old, standby.connect(BY_INDEX) as new:
            old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            assert one(old, count) == 1
            writer.execute("DELETE FROM marked WHERE k = 1")
            writer.execute("SELECT FROM marked WHERE k IN (1, 2)")
            catch_up(writer)
            assert one(new, "SELECT pg_promote()")
            assert one(new, dead) == 2

            def check_old_snapshot():
                with new.transaction():
                    new.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                    snapshot = one(old, "SELECT pg_export_snapshot()")
                    new.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
                    assert one(new, count) == 1
                    one(new, "SELECT furrow.check_index('marked_k')")
                major = standby.server.major
                in_worker = "debug_parallel_query" if major >= 16 else "force_parallel_mode"
                for scan, parallel in itertools.product((BY_INDEX, BY_BITMAP), ("off", "on")):
                    configure(old, {**scan, in_worker: parallel})
                    assert one(old, count) == 1
                assert "Workers Launched: 1" in str(
                    old.execute(f"EXPLAIN ANALYZE {count}").fetchall()
                )

            check_old_snapshot()

            # The leaf fills up. Of the two marked entries, only the one that nobody sees may go.
            new.execute("INSERT INTO marked SELECT generate_series(101, 2000)")
            assert one(new, "SELECT entries FROM furrow.index_stats('marked_k')") == 1909
            check_old_snapshot()
