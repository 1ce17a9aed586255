"""A table with many furrow indexes, and seeded writes and queries for it."""

import re

import pytest
from effort import wait_until
from queries import condition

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
    slice_ = f"BETWEEN {code} AND {code + 3000}"
    return rng.choice(
        [
            (f"SELECT id, n FROM t WHERE {condition(rng, 'id', 20000)}", False),
            (f"SELECT id FROM t WHERE {condition(rng, 'status', 4)} AND {on_n}", False),
            (f"SELECT n FROM t WHERE {status} AND n = {code % 300} AND note {bound} '8'", False),
            (f"SELECT n, note FROM t WHERE {status} ORDER BY n {way}, note {way} LIMIT 700", True),
            (f"SELECT n FROM t WHERE {status} AND {on_n} ORDER BY n {way}", True),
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


def need_unique(server):
    if server.major < 18:
        pytest.skip("a unique furrow index needs PostgreSQL 18")
