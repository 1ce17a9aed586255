"""The furrow index beside a B-tree, in the cases where a hash index is apt to be far worse."""

import time
from collections.abc import Sequence

import psycopg

from bench.index import INSERTS, SETTINGS, connected, insert_rate, use_only
from bench.measure import take_turns, timed
from bench.report import Report, Results, rate, ratio, seconds, times
from devtools.cluster import Cluster, Connection, Settings, configure, one
from devtools.compat import FIRST_RELEASE, installed
from devtools.host import DevError, say
from devtools.server import Server

METHODS = ("btree", "furrow")
SMALL_POOL: Settings = {"shared_buffers": "1GB"}

EVENTS = """
    CREATE TABLE events AS SELECT i % 2 AS tenant, nullif(i / 2 % 5, 4) AS state, i / 10 AS at,
                                  i AS id FROM generate_series(1, 1000000) i"""

# The sorted columns, the condition beside "tenant = 1", its values, and the order of the first ten.
CONDITIONS = {
    "Keyset": ("at, id", "(at, id) > ({}, {})", ["95000", "950003"], "at, id"),
    "Keyset, backward": ("at, id", "(at, id) < ({}, {})", ["5000", "50003"], "at DESC, id DESC"),
    "Keyset, 100,000 ties": ("state, id", "(state, id) > ({}, {})", ["2", "900000"], "state, id"),
    "List of 2": ("id", "id IN ({}, {})", ["5", "999999"], ""),
    "List of 100": ("id", "id = ANY ({})", [f"ARRAY{[*range(1, 10**6, 10**4)]}"], ""),
    "List of 10,000": ("id", "id = ANY ({})", [f"ARRAY{[*range(1, 10**6, 100)]}"], ""),
    "List, backward": ("id", "id IN ({}, {}, {})", ["5", "500001", "999999"], "id DESC"),
    "List and range": ("state, id", "state IN ({}, {}) AND id > {}", ["0", "3", "999000"], ""),
    "`IS NULL` and list": ("state, id", "state IS NULL AND id IN ({}, {})", ["9", "999999"], ""),
    "Skipped column": ("state, id", "id BETWEEN {} AND {}", ["500000", "500100"], ""),
}


def _create_both(db: Connection, table: str, columns: str, options: str = "") -> None:
    db.execute("DROP INDEX IF EXISTS btree, furrow")
    db.execute(f"CREATE INDEX btree ON {table} ({columns})")
    db.execute(f"CREATE INDEX furrow ON {table} USING furrow ({columns}) {options}")


def _pages_of(db: Connection, statement: str) -> int:
    """Without planning, and with the furrow index's directory copied already."""
    db.execute(statement)
    [explained] = one(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}")
    return int(explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"])


def _custom_and_generic(db: Connection, query: str, values: Sequence[str]) -> list[int]:
    types = ", ".join("int[]" if value.startswith("ARRAY") else "int" for value in values)
    numbered = query.format(*(f"${number + 1}" for number in range(len(values))))
    db.execute(f"DEALLOCATE ALL; PREPARE generic ({types}) AS {numbered}")
    statements = [query.format(*values), f"EXECUTE generic ({', '.join(values)})"]
    return [_pages_of(db, statement) for statement in statements]


def conditions(server: Server, rounds: int, only: str) -> Results:
    """Pages touched. Counts need no rounds."""
    rows = []
    with connected(server, SMALL_POOL) as (_, db):
        db.execute(EVENTS)
        db.execute("VACUUM ANALYZE events")
        configure(db, {"plan_cache_mode": "force_generic_plan"})
        indexed = ""
        for name, (columns, condition, values, order) in CONDITIONS.items():
            if only not in name:
                continue
            if columns != indexed:
                _create_both(db, "events", f"tenant, {(indexed := columns)}")
            query = f"SELECT id FROM events WHERE tenant = 1 AND {condition}"
            query += f" ORDER BY {order} LIMIT 10" if order else ""
            counts = []
            for method in METHODS:
                use_only(db, "events", method)
                counts.append(_custom_and_generic(db, query, values))
            worst = max(ours / theirs for theirs, ours in zip(*counts, strict=True))
            rows.append([name, *(f"{a:,} / {b:,}" for a, b in counts), times(worst)])
    header = ["Condition", "B-tree", "furrow", "/ B-tree, at worst"]
    yield Report("Pages touched, with a custom / a generic plan:", header, rows)


def _crossed(size: int) -> str:
    array = f"ANY (ARRAY(SELECT generate_series(1, {size})))"
    return f"SELECT count(*) FROM pairs WHERE a = {array} AND b = {array}"


def _delay_of_cancelling(db: Connection, query: str) -> float:
    """How long a query outlasts a timeout."""
    timeout = 0.02
    with db.transaction(force_rollback=True):
        db.execute(f"SET LOCAL statement_timeout = '{timeout}s'")
        start = time.perf_counter()
        try:
            db.execute(query)
        except psycopg.errors.QueryCanceled:
            return time.perf_counter() - start - timeout
    raise DevError("the query ended before it could be cancelled")


def arrays(server: Server, rounds: int, only: str) -> Results:
    rows = []
    with connected(server, SMALL_POOL) as (_, db):
        for count in (n for n in (200_000, 2_000_000) if only in str(n)):
            say(f"timing arrays on {count:,} rows")
            db.execute(
                f"""DROP TABLE IF EXISTS pairs; CREATE TABLE pairs AS
                    SELECT i AS a, i AS b, i AS c FROM generate_series(1, {count}) i"""
            )
            db.execute("VACUUM ANALYZE pairs")
            _create_both(db, "pairs", "a, b", "WITH (hash_columns = 2)")
            for size in (100, 300, 1000, 3000, 10000):

                def run(method: str, size: int = size) -> float:
                    use_only(db, "pairs", method)
                    if one(db, _crossed(size)) != size:
                        raise DevError(f"the {method} index found the wrong rows")
                    return timed(db, _crossed(size))

                samples = take_turns(rounds, METHODS, run)
                rows.append([f"{count:,}", f"{size:,}", *map(seconds, samples)])

            # On the large index, these are long enough to be cancelled while they are listed.
            if count > 1_000_000:
                use_only(db, "pairs", "furrow")
                delays = [_delay_of_cancelling(db, _crossed(800)) for _ in range(rounds)]
                rows.append([f"{count:,}", "800, from a cancel to its end", "", seconds(delays)])
    yield Report("", ["Rows", "Values in each array", "B-tree", "furrow"], rows)


def _pages_in(db: Connection, index: str) -> int:
    return int(one(db, "SELECT pg_relation_size(%s) / 8192", index))


def sizes(server: Server, rounds: int, only: str) -> Results:
    """Counts need no rounds. An index on the updated column keeps the updates from being HOT."""
    keys = {
        "integer": ("id", "id"),
        "text of 32 characters": ("md5(id::text)", "k"),
        "uuid": ("md5(id::text)::uuid", "k"),
        "one of 10 tenants, and an integer": ("id % 10", "k, id"),
        "one of 100 integers": ("id % 100", "k"),
        "one of 3 integers": ("id % 3", "k"),
    }
    updated = []
    repeated = []
    with connected(server, SMALL_POOL) as (_, db):

        def fill(value: str, count: int, columns: str) -> list[int]:
            db.execute(
                f"""DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT id, {value} AS k, 0 AS n
                    FROM generate_series(1, {count}) id; CREATE INDEX ON t (n)"""
            )
            _create_both(db, "t", columns)
            return [_pages_in(db, method) for method in METHODS]

        for name in (name for name in keys if only in name):
            say(f"updating rows whose key is {name}")
            value, columns = keys[name]
            before = fill(value, 10_000, columns)
            for _ in range(50):
                db.execute("UPDATE t SET n = n + 1")
            after = [_pages_in(db, method) for method in METHODS]
            growth = (f"{a:,} to {b:,}" for a, b in zip(before, after, strict=True))
            updated.append([name, *growth, times(after[1] / after[0])])

        for name, value in {
            "integer": "{}",
            "text of 64 characters": "lpad(({})::text, 64)",
        }.items():
            for each in (10, 10_000) if only in name else ():
                theirs, ours = fill(value.format(f"id / {each}"), 200_000, "k")
                repeated.append(
                    [name, f"{each:,}", f"{theirs:,}", f"{ours:,}", times(ours / theirs)]
                )

    titles = ["B-tree", "furrow", "/ B-tree"]
    yield Report("Pages before and after 50 updates of 10,000 rows:", ["Key", *titles], updated)
    yield Report("Pages for 200,000 rows:", ["Key", "Rows for each", *titles], repeated)


def inserts_against_release(server: Server, rounds: int, only: str) -> Results:
    settings: Settings = {**SETTINGS, **SMALL_POOL, "full_page_writes": "off"}
    rows = []
    with (
        installed(server, FIRST_RELEASE) as release,
        Cluster(release) as then,
        Cluster(server) as now,
    ):
        for cluster in (then, now):
            cluster.create(settings)
        for name in (name for name in INSERTS if only in name):
            say(f"timing {name}")

            def run(cluster: Cluster, name: str = name) -> float:
                with cluster.connect() as db:
                    return insert_rate(cluster, db, INSERTS[name], "furrow")

            before, after = take_turns(rounds, [then, now], run)
            rows.append([name, rate(before), rate(after), f"{ratio(after, before):.0%}"])
    yield Report("Rows a second:", ["Inserts", "0.1.0", "Now", "Now / 0.1.0"], rows)
