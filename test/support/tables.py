"""The tables that tests share, and ways to scan them."""

from dataclasses import dataclass

from devtools.cluster import INDEX_SCANS_ONLY, one

OFF = {"furrow.prefetch": "off"}
FORCED = {"furrow.debug_force_prefetch": "on"}

SCHEMA = [
    "CREATE EXTENSION pg_buffercache",
    "SELECT setseed(0.25)",
    # 15 rows to a page. The heap is in the order of seq, and of nothing else.
    """CREATE TABLE items AS
       SELECT row_number() OVER ()::int AS seq, * FROM (
           SELECT i AS id, i % 100 AS kind, i % 97 AS shelf, md5(i::text) AS name,
                  point(random() * 1000, random() * 1000) AS place, repeat('x', 400) AS filler
           FROM generate_series(1, 60000) i ORDER BY hashint4(i)) shuffled""",
    "CREATE INDEX items_seq ON items (seq)",
    "CREATE INDEX items_id ON items (id) INCLUDE (shelf)",
    "CREATE INDEX items_kind ON items USING hash (kind)",
    "CREATE INDEX items_place ON items USING gist (place)",
    "CREATE INDEX items_name ON items USING spgist (name)",
    # Never vacuumed, so that an index-only scan must visit it.
    "CREATE TABLE unvacuumed AS SELECT * FROM items",
    "CREATE INDEX unvacuumed_id ON unvacuumed (id)",
    "CREATE INDEX unvacuumed_place ON unvacuumed USING gist (place)",
    "CREATE TABLE parts (LIKE items) PARTITION BY HASH (id)",
    *(
        f"CREATE TABLE part_{n} PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        for n in range(2)
    ),
    "INSERT INTO parts SELECT * FROM items",
    "CREATE INDEX ON parts (id)",
    "VACUUM (FREEZE) items, parts",
    "ANALYZE",
]

READS = """
    SELECT coalesce(sum(pg_stat_get_xact_blocks_fetched(oid) - pg_stat_get_xact_blocks_hit(oid)), 0)
    FROM pg_class WHERE relkind = %s AND oid >= 16384"""


@dataclass
class Stats:
    scans: int
    requested: int
    used: int
    wasted: int


@dataclass
class Outcome:
    rows: list
    stats: Stats
    table_reads: int
    index_reads: int


def stats(connection):
    columns = "scans_helped, blocks_requested, blocks_used, blocks_wasted"
    return Stats(*connection.execute(f"SELECT {columns} FROM furrow.stats").fetchone())


def cold_connection(cluster, settings=None, kinds="r"):
    """A connection to a server that has no relation of these kinds in any cache."""
    with_tables = (
        f"SELECT oid::regclass::text FROM pg_class WHERE relkind ~ '[{kinds}]' AND oid >= 16384"
    )
    cluster.start()
    connection = cluster.connect({**INDEX_SCANS_ONLY, **(settings or {})})
    cluster.drop_from_kernel_cache(
        connection, [name for (name,) in connection.execute(with_tables)]
    )
    return connection


def all_rows(cursor):
    """The rows of each statement in a script, or its tag if it has none."""
    rows = []
    while True:
        rows += cursor.fetchall() if cursor.description else [cursor.statusmessage]
        if not cursor.nextset():
            return rows


def observe(connection, script):
    """Runs statements in a transaction that is rolled back."""
    connection.execute("SELECT furrow.reset_stats()")
    with connection.transaction(force_rollback=True):
        before = [one(connection, READS, kind) for kind in "ri"]
        rows = all_rows(connection.execute(script))
        reads = [
            int(one(connection, READS, kind) - n) for kind, n in zip("ri", before, strict=True)
        ]
    return Outcome(rows, stats(connection), *reads)


def run_cold(cluster, script, settings=None, kinds="r"):
    with cold_connection(cluster, settings, kinds) as connection:
        return observe(connection, script)


def off_and_on(cluster, script, settings=None, kinds="r"):
    """Runs a script cold, without prefetch and with it. The rows must be the same."""
    off = run_cold(cluster, script, {**(settings or {}), **OFF}, kinds)
    on = run_cold(cluster, script, settings, kinds)
    assert on.rows == off.rows
    assert off.stats == Stats(0, 0, 0, 0)
    assert on.stats.requested == on.stats.used + on.stats.wasted
    return off, on


def plan_of(connection, query):
    return "\n".join(line for (line,) in connection.execute(f"EXPLAIN {query}"))


def plan_nodes(plan):
    """Every node of a plan in EXPLAIN's JSON."""
    yield plan
    for child in plan.get("Plans", []):
        yield from plan_nodes(child)
