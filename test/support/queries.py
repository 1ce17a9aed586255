"""A table with many kinds of index, and a seeded generator of queries on it."""

from dataclasses import dataclass, field
from enum import Enum, auto

ROWS = 30000
SELECT = "SELECT id, length(filler) FROM mixed"


class Order(Enum):
    """What PostgreSQL keeps of a script's order in one snapshot, while another session writes."""

    EXACT = auto()

    # A B-tree returns a posting list in ascending order even when it is read backward. So when a
    # writer merges equal keys into one, their rows change places. The first column is the key.
    KEYS = auto()
    NONE = auto()


@dataclass
class Script:
    statements: list[str]
    order: Order = Order.EXACT
    settings: dict = field(default_factory=dict)
    may_fail: bool = False  # with a data exception


def only_scans(kind):
    """Settings that leave the planner one kind of scan."""
    kinds = ("seqscan", "indexscan", "bitmapscan")
    return {f"enable_{each}": "on" if each == kind else "off" for each in kinds}


BITMAPS = only_scans("bitmapscan")
LOOPS = {"enable_hashjoin": "off", "enable_mergejoin": "off", "join_collapse_limit": 1}
PARALLEL = {
    "max_parallel_workers_per_gather": 2,
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
    "min_parallel_index_scan_size": 0,
}

SCHEMA = [
    "SELECT setseed(0.75)",
    f"""CREATE TABLE mixed WITH (fillfactor = 80) AS
        SELECT i AS id,
               nullif((random() * 20)::int, 13) AS a, nullif((random() * 200)::int, 77) AS b,
               (random() * 3000)::int8 AS c, (random() * 20)::int AS d, (random() * 200)::int AS e,
               (random() * 3000)::int AS f, (random() * 60)::int AS h,
               to_hex((random() * 60000)::int) AS word, point(random() * 100, random() * 100) AS p,
               i * 7919 % 900 AS g, i % 1009 AS k, abs(hashint4(i)) % 2000 AS r,
               repeat('x', 300) AS filler
        FROM generate_series(1, {ROWS}) i""",
    "UPDATE mixed SET d = nullif(d, 13), e = nullif(e, 77) WHERE d = 13 OR e = 77",
    "CREATE INDEX ON mixed (id)",
    "CREATE INDEX ON mixed (a, b, c)",
    "CREATE INDEX ON mixed (d DESC, e NULLS FIRST, f DESC NULLS LAST)",
    "CREATE INDEX ON mixed (word)",
    "CREATE INDEX ON mixed (r) WITH (fillfactor = 100)",
    "CREATE INDEX ON mixed USING hash (h)",
    "CREATE INDEX ON mixed USING gist (p)",
    "CREATE INDEX ON mixed USING spgist (upper(word))",
    "CREATE INDEX ON mixed USING furrow (g, k)",
    "VACUUM (ANALYZE) mixed",
]

# The columns of each B-tree with their greatest values, and its order in both directions.
BTREES = [
    ([("id", ROWS)], "id", "id DESC"),
    ([("a", 20), ("b", 200), ("c", 3000)], "a, b, c", "a DESC, b DESC, c DESC"),
    (
        [("d", 20), ("e", 200), ("f", 3000)],
        "d DESC, e NULLS FIRST, f DESC NULLS LAST",
        "d, e DESC NULLS LAST, f NULLS FIRST",
    ),
    ([("r", 2000)], "r", "r DESC"),
]


def condition(rng, column, greatest):
    def value():
        return f"{rng.randint(0, greatest)}{rng.choice(['', '', '::int8', '::int2'])}"

    low = rng.randint(0, greatest)
    values = ", ".join(str(rng.randint(0, greatest)) for _ in range(rng.choice([2, 5, 40])))
    return rng.choice(
        [
            f"{column} = {value()}",
            f"{column} = (SELECT {value()})",
            f"{column} {rng.choice(['<', '<=', '>', '>='])} {value()}",
            f"{column} > {low} AND {column} <= {low + greatest // 5}",
            f"{column} IN ({values})",
            f"{column} = ANY ('{{{values}, NULL}}'::int8[])",
            f"{column} < ANY (ARRAY[{values}])",
            f"{column} IS NULL",
            f"{column} IS NOT NULL",
        ]
    )


def btree_query(rng):
    """Returns a query whose first column is the index's key, and the order that it keeps."""
    backward = rng.random() < 0.5
    order = Order.KEYS if backward else Order.EXACT
    select = "SELECT ({})::text AS key, id, length(filler) FROM mixed WHERE {} ORDER BY {}"
    if rng.random() < 0.1:
        words = ", ".join(f"'{rng.randint(0, 60000):x}'" for _ in range(500))
        where = rng.choice([f"word IN ({words})", f"word > '{rng.randint(8, 15):x}'"])
        return select.format("word", where, "word DESC" if backward else "word"), order

    columns, *orders = rng.choice([BTREES[0], *BTREES[1:] * 3])
    conditions = [condition(rng, *column) for column in columns if rng.random() < 0.65]
    if len(columns) > 1 and rng.random() < 0.25:
        names, values = zip(
            *((name, str(rng.randint(0, top))) for name, top in columns[rng.randint(0, 1) :]),
            strict=True,
        )
        operator = rng.choice(["<", "<=", ">", ">="])
        conditions.append(f"({', '.join(names)}) {operator} ({', '.join(values)})")
    where = " AND ".join(conditions) or "true"
    key = ", ".join(name for name, _ in columns)
    return select.format(key, where, orders[backward]), order


def other_query(rng):
    x, y = rng.uniform(0, 90), rng.uniform(0, 90)
    where = rng.choice(
        [
            f"h = {rng.randint(0, 60)}",
            f"p <@ box '{x},{y},{x + 10},{y + 10}'",
            f"upper(word) ^@ '{rng.randint(1, 200):X}'",
        ]
    )
    return f"{SELECT} WHERE {where}"


def furrow_query(rng):
    code = rng.randint(0, 60000)
    where = rng.choice(
        [
            f"furrow.hash_code(g) BETWEEN {code} AND {code + rng.choice([500, 9000])}",
            f"g IN ({', '.join(str(rng.randint(0, 900)) for _ in range(40))})",
        ]
    )
    columns = rng.choice(["g, k", "id"])
    order = f"furrow.hash_code(g) {rng.choice(['ASC', 'DESC'])}"
    return f"SELECT {columns} FROM mixed WHERE {where} AND k > {code % 500} ORDER BY {order}"


MATCHES = ["m.id = x", "m.id = x AND m.h < 9", "m.g = x AND m.k < 99", "m.a = 3 AND m.b = x"]


def join_script(rng, matches=MATCHES):
    """Nested loops over each kind of outer side. Both runs have one plan."""
    low = rng.randint(0, ROWS)
    step = rng.choice([1, 53, 7919])
    outer = rng.choice(
        [
            f"(SELECT * FROM unnest(ARRAY(SELECT nullif(i * {step} % {ROWS}, 53) "
            "FROM generate_series(1, 300) i)) x)",
            f"(SELECT f AS x FROM mixed WHERE id BETWEEN {low} AND {low + 400})",
            f"(SELECT c AS x FROM mixed WHERE id > {low} AND h = {low % 60} AND d < 12)",
            f"(SELECT f AS x FROM mixed WHERE k = {low % 1009})",
            f"(SELECT c AS x FROM mixed WHERE a = {low % 20} AND b < 30)",
            f"(SELECT c + 1 AS x FROM mixed WHERE id BETWEEN {low} AND {low + 200})",
            f"(SELECT f AS x FROM mixed WHERE id BETWEEN {low} AND {low + 400} ORDER BY word, id)",
        ]
    )
    match = rng.choice(matches)
    query = rng.choice(
        [
            f"SELECT x, m.id FROM {outer} o JOIN mixed m ON {match}",
            f"SELECT x, m.word FROM {outer} o LEFT JOIN mixed m ON {match}",
            f"SELECT x FROM {outer} o WHERE EXISTS (SELECT FROM mixed m WHERE {match})",
            f"SELECT x FROM {outer} o WHERE NOT EXISTS (SELECT FROM mixed m WHERE {match})",
            f"""SELECT x, m.id, n.word FROM {outer} o JOIN mixed m ON {match}
                JOIN mixed n ON n.id = m.f""",
        ]
    )

    # A hash index changes the order of its entries when a writer splits or squeezes a bucket.
    order = Order.NONE if " h = " in outer else Order.EXACT
    if rng.random() < 0.3 and order is Order.EXACT:
        limited = f"{query} {'AND' if 'EXISTS' in query else 'WHERE'} x >= again"
        query = (
            f"SELECT s.* FROM generate_series(1, 3) again, LATERAL ({limited} LIMIT 20 * again) s"
        )
    settings = {**LOOPS, "enable_memoize": rng.choice(["on", "off"])}
    if rng.random() < 0.2:
        settings |= {"enable_bitmapscan": "on", "random_page_cost": 40}
    return Script([query], order, settings)


def in_cursor(rng, query, counts, scroll=False):
    """Statements that fetch from a query by fits and starts."""
    signs = [1, 1, -1] if scroll else [1]
    moves = [f"FETCH {rng.choice(signs) * rng.choice(counts)} FROM c" for _ in range(8)]
    return [f"DECLARE c {'' if scroll else 'NO'} SCROLL CURSOR FOR {query}", *moves]


def computed_join_script(rng):
    """Joins whose keys are expressions of the outer row. Some fail for a row that may not come."""
    if rng.random() < 0.6:
        matches = [
            "m.id = x * 7 % 30000 + 1",
            "m.id = (x / 3.0)::int",
            "m.id = CASE WHEN x % 2 = 0 THEN x ELSE coalesce(nullif(x, 7), 9) + 11 END",
            "m.id = x + (SELECT 5)",
            "m.a = x % 20 AND m.b = abs(x - 1500) % 200",
            "m.a = x % 20 AND m.b = x % 200 AND m.c > x::int8 - 9",
            "m.word = left(md5(x::numeric::int::bit(16)::text), 4)",
            "m.g = x::int % 900 AND m.k < 99",
        ]
        return join_script(rng, matches)

    low, bad = rng.randint(0, ROWS - 600), rng.randint(1, 600)
    match = rng.choice(
        [
            f"m.id = o.f + 1 / (o.id - {low + bad})",
            f"m.id = (o.id - {low + bad} + 32768)::int2 % 2999 * 9",
            f"m.word = lower(substr(o.word, 1, {low + bad} - o.id))",
        ]
    )
    outer = f"SELECT * FROM mixed WHERE id > {low} ORDER BY id OFFSET 0"
    query = f"SELECT o.id, m.id FROM ({outer}) o LEFT JOIN mixed m ON {match}"
    return Script(in_cursor(rng, query, [1, 30, 90]), settings=LOOPS, may_fail=True)


def index_script(rng):
    low = rng.randint(0, ROWS)
    kind = rng.choice(["btree"] * 4 + ["limit", "cursor", "only", "loop", "merge", "near", "other"])
    if rng.random() < 0.4:
        return join_script(rng) if rng.random() < 0.75 else Script([furrow_query(rng)])
    if kind == "other":
        return Script([other_query(rng)], Order.NONE)

    query, order = btree_query(rng)
    if kind == "cursor":
        return Script(in_cursor(rng, query, [1, 30, 700], scroll=True), Order.KEYS)
    if kind == "btree":
        return Script([f"{query} LIMIT 5000"], order)
    if kind == "limit":
        return Script([f"{query} OFFSET {rng.randint(0, 9)} LIMIT {rng.randint(1, 90)}"], order)
    if kind == "merge":
        query = f"""SELECT i, m.id FROM generate_series(1, 3) copies, generate_series(1, 20) i,
                    mixed m WHERE m.a = i AND m.b IN (3, {low % 200}) ORDER BY i, m.id"""
        others = ("enable_hashjoin", "enable_nestloop", "enable_material")
        return Script([query], settings=dict.fromkeys(others, "off"))
    query = {
        "only": f"SELECT a, b, c FROM mixed WHERE {condition(rng, 'a', 20)} ORDER BY a, b, c",
        "loop": f"""SELECT s.* FROM generate_series(0, 40) i, LATERAL (
                    SELECT id FROM mixed WHERE a = i % 20 AND b IN (i, i + 9, {low % 200})
                    ORDER BY a, b, c LIMIT {rng.randint(1, 30)}) s""",
        "near": f"SELECT id FROM mixed ORDER BY p <-> point '{low % 100},50' LIMIT 700",
    }[kind]
    return Script([query])


def bitmap_condition(rng):
    def values(count, greatest):
        return ", ".join(str(rng.randint(0, greatest)) for _ in range(count))

    low = rng.randint(0, ROWS)
    return rng.choice(
        [
            f"id BETWEEN {low} AND {low + rng.choice([300, 6000])}",
            f"id IN ({values(200, ROWS)})",
            f"a IN ({values(3, 20)}) AND b < {low % 200}",
            f"d = {low % 20} AND e IN ({values(40, 200)})",
            f"r BETWEEN {low % 2000} AND {low % 2000 + rng.choice([20, 400])}",
            f"g IN ({values(40, 900)})",
            f"furrow.hash_code(g) BETWEEN {low} AND {low + 9000}",
            f"h = {low % 60}",
        ]
    )


def bitmap_script(rng, table="mixed", make_condition=bitmap_condition):
    """A bitmap's rows come in the order of their index entries' TIDs, unless a page is lossy."""
    conditions = [f"({make_condition(rng)})" for _ in range(3)]
    where = rng.choice(["{}", "{}", "{} AND {}", "{} OR {}", "({} OR {}) AND {}"])
    query = f"SELECT id FROM {table} WHERE {where.format(*conditions)}"
    kind = rng.choice(["plain", "plain", "lossy", "parallel", "rescan", "cursor", "limit"])
    if kind == "lossy":
        return Script([query], Order.NONE, {**BITMAPS, "work_mem": "64kB"})
    if kind == "parallel":
        settings = {**BITMAPS, **PARALLEL, "work_mem": rng.choice(["64kB", "4MB"])}
        settings["parallel_leader_participation"] = rng.choice(["on", "off"])
        return Script([f"{query} ORDER BY id"], settings=settings)
    again = f"""SELECT s.* FROM generate_series(1, 4) n, LATERAL (SELECT id FROM {table}
                WHERE ({conditions[0]} OR id = n) LIMIT {rng.choice([3, 200, 9000])} * n) s"""
    statements = {
        "plain": [query],
        "rescan": [again],
        "cursor": in_cursor(rng, query, [1, 30, 700]),
        "limit": [f"{query} LIMIT {rng.randint(1, 300)}"],
    }[kind]
    return Script(statements, settings=BITMAPS)


def write(rng):
    low = rng.randint(0, ROWS)
    rows = f"id BETWEEN {low} AND {low + rng.choice([5, 500])}"
    reinsert = "WITH gone AS (DELETE FROM mixed WHERE {} RETURNING *) INSERT INTO mixed TABLE gone"
    return rng.choice(
        [
            f"UPDATE mixed SET filler = repeat('y', 300) WHERE {rows}",
            f"""UPDATE mixed SET a = (a + 1) % 20, e = (e + 7) % 200, h = (h + 1) % 60,
                r = (r + 1) % 2000,
                p = point((p[0] * 7 + 1) - floor((p[0] * 7 + 1) / 100) * 100, p[1]) WHERE {rows}""",
            reinsert.format(rows),
            reinsert.format(f"a = {low % 20} AND b < 100"),
            f"BEGIN; INSERT INTO mixed SELECT * FROM mixed WHERE {rows}; ROLLBACK",
            "VACUUM (INDEX_CLEANUP ON) mixed",
        ]
    )
