"""The queries that the prefetch benchmarks and the demo time."""

import random

from bench.layouts import (
    CHURNED,
    GROWN,
    GROWN_FURROW,
    LARGE,
    SCATTERED,
    SERIES,
    Table,
    accounts,
    nearly_sorted,
    partly_visible,
)
from bench.measure import Case
from devtools.cluster import Settings

FILLFACTORS = (90, 50, 25)
IN_ORDER = accounts(90, 200_000)

MERGE_JOIN: Settings = {"enable_hashjoin": "off", "enable_nestloop": "off", "enable_sort": "off"}
NESTED_LOOP: Settings = {"enable_hashjoin": "off", "enable_mergejoin": "off"}


def scan(
    name: str, table: Table, clauses: str = "ORDER BY aid", before: str = "", cached_in: str = ""
) -> Case:
    query = f"SELECT sum(abalance) FROM (SELECT abalance FROM {{t}} {clauses} OFFSET 0) rows"
    return Case(name, table, query, before=before, cached_in=cached_in)


def whole_table(fillfactor: int, rows: int) -> Case:
    return scan(f"fillfactor {fillfactor}, {rows:,} rows in order", accounts(fillfactor, rows))


def limit(rows: int) -> Case:
    return scan(f"LIMIT {rows}", SCATTERED, f"WHERE aid > 5000 ORDER BY aid LIMIT {rows}")


def fetch(rows: int) -> Case:
    """Unlike a LIMIT, a cursor gives no sign of where it will stop."""
    query = f"DECLARE c CURSOR FOR SELECT * FROM {{t}} WHERE aid > 5000; MOVE {rows} IN c; CLOSE c"
    return Case(f"cursor closed after {rows:,} rows", SCATTERED, query)


def top_n(rows: int) -> Case:
    query = f"""
        SELECT sum(abalance) FROM generate_series(1, 100) customer, LATERAL (
            SELECT abalance FROM {{t}} WHERE aid >= customer * 5000 ORDER BY aid LIMIT {rows}
        ) top"""
    return Case(f"top {rows} of 100 customers", SCATTERED, query)


SCATTERED_ROWS = scan("3,000 scattered rows", SCATTERED, "WHERE aid <= 3000")
ASCENDING = scan("200,000 rows, ascending", IN_ORDER)
DESCENDING = scan("200,000 rows, descending", IN_ORDER, "ORDER BY aid DESC")
CACHED = scan("200,000 rows, cached", IN_ORDER, cached_in="pool")

ABANDONED_JOIN = Case(
    "merge anti-join that abandons its inner side",
    SCATTERED,
    """SELECT count(*) FROM (SELECT i FROM generate_series(1, 600, 3) i ORDER BY i) wanted
       WHERE NOT EXISTS (SELECT FROM {t} WHERE aid = i AND abalance = 0)""",
    MERGE_JOIN,
)

LAYOUTS = [
    ASCENDING,
    *(
        scan(
            f"nearly sorted, {copies} copies within {shuffle:,}, {way}",
            nearly_sorted(copies, shuffle),
            f"WHERE aid < {100_000 // copies} ORDER BY aid {way}",
        )
        for copies, shuffle in ((2, 8), (8, 1024), (32, 16384))
        for way in ("ASC", "DESC")
    ),
    scan("one series of 200, a row per page", SERIES, "WHERE aid BETWEEN 70000 AND 71000"),
    scan("filter keeps 1 row in 10", SCATTERED, "WHERE aid <= 1000 AND bid = 3"),
    scan("filter keeps the last row", SCATTERED, "WHERE aid <= 1000 AND aid + bid * 0 = 1000"),
    *(limit(rows) for rows in (1, 4, 16, 50)),
    *(top_n(rows) for rows in (3, 10)),
    Case(
        "probes that mostly find nothing",
        SCATTERED,
        "SELECT sum(abalance) FROM generate_series(1, 5000) i JOIN {t} ON aid = i * 2003",
        NESTED_LOOP,
    ),
    ABANDONED_JOIN,
    Case(
        "merge self-join with many restores",
        nearly_sorted(8, 1024),
        """SELECT sum(a.abalance + b.abalance) FROM {t} a JOIN {t} b USING (aid)
           WHERE a.aid < 8000 AND b.aid < 8000""",
        {**MERGE_JOIN, "enable_material": "off"},
    ),
    Case(
        "index-only, 1 page in 30 not all-visible", partly_visible(30), "SELECT sum(aid) FROM {t}"
    ),
    Case("index-only, no page all-visible", partly_visible(1), "SELECT sum(aid) FROM {t}"),
    Case(
        "scroll cursor over an IN list",
        SCATTERED,
        f"""DECLARE c SCROLL CURSOR FOR SELECT * FROM {{t}}
            WHERE aid IN ({", ".join(map(str, range(1000, 500_000, 997)))}) ORDER BY aid;
            FETCH 1 FROM c; FETCH BACKWARD 2 FROM c; MOVE ALL IN c""",
    ),
    scan(
        "cached stretch, then a cold tail",
        IN_ORDER,
        "ORDER BY aid DESC",
        before="SELECT pg_prewarm('{t}', first_block => 500)",
    ),
    scan("churned status index", CHURNED, "WHERE aid = 1"),
]


def _keys(table: Table) -> str:
    keys = ",".join(map(str, random.Random(1).sample(range(1, table.rows), 2000)))
    return "'{{" + keys + "}}'::int[]"


def _cold(name: str, table: Table, query: str, settings: Settings | None = None) -> Case:
    return Case(name, table, query.replace("KEYS", _keys(table)), settings or {}, index_warm=False)


PARALLEL: Settings = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "cpu_tuple_cost": 10,
    "min_parallel_index_scan_size": 0,
    "min_parallel_table_scan_size": 0,
}
JOIN = "SELECT abalance FROM unnest(KEYS) wanted JOIN {t} ON aid = wanted"
ANY = "SELECT abalance FROM {t} WHERE aid = ANY (KEYS)"
COUNT = "SELECT count(*) FROM {t} WHERE"
SUM = "SELECT sum(abalance) FROM {t} WHERE"

COLD_INDEX = [
    _cold("2,000 rows joined to 4M by their key", LARGE, JOIN),
    _cold("the same join, LIMIT 1", LARGE, f"{JOIN} LIMIT 1"),
    _cold("2,000 keys in = ANY", LARGE, ANY),
    _cold("index-only range of 500,000", GROWN, f"{COUNT} aid <= 500000"),
    _cold("parallel scan of 6,000 scattered rows", SCATTERED, f"{SUM} aid <= 6000", PARALLEL),
    _cold("furrow: 2,000 rows joined to 1M", GROWN_FURROW, JOIN),
    _cold("furrow: 2,000 keys in = ANY", GROWN_FURROW, ANY),
    _cold(
        "furrow: index-only slice of half", GROWN_FURROW, f"{COUNT} furrow.hash_code(aid) < 32768"
    ),
]

# What most scans on a buffered server are: misses in the pool that the kernel has.
IN_KERNEL_CACHE = [
    scan("kernel-cached, scattered", SCATTERED, "WHERE aid <= 15000", cached_in="kernel"),
    scan("kernel-cached, descending", IN_ORDER, "ORDER BY aid DESC", cached_in="kernel"),
]
