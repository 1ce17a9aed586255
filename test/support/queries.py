"""A table with many kinds of index, and a seeded generator of queries on it."""

ROWS = 30000
SELECT = "SELECT id, length(filler) FROM mixed"

SCHEMA = [
    "SELECT setseed(0.75)",
    f"""CREATE TABLE mixed WITH (fillfactor = 80) AS
        SELECT i AS id,
               nullif((random() * 20)::int, 13) AS a, nullif((random() * 200)::int, 77) AS b,
               (random() * 3000)::int8 AS c, (random() * 20)::int AS d, (random() * 200)::int AS e,
               (random() * 3000)::int AS f, (random() * 60)::int AS h,
               to_hex((random() * 60000)::int) AS word, point(random() * 100, random() * 100) AS p,
               i * 7919 % 900 AS g, i % 1009 AS k, repeat('x', 300) AS filler
        FROM generate_series(1, {ROWS}) i""",
    "UPDATE mixed SET d = nullif(d, 13), e = nullif(e, 77) WHERE d = 13 OR e = 77",
    "CREATE INDEX ON mixed (id)",
    "CREATE INDEX ON mixed (a, b, c)",
    "CREATE INDEX ON mixed (d DESC, e NULLS FIRST, f DESC NULLS LAST)",
    "CREATE INDEX ON mixed (word)",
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
    if rng.random() < 0.1:
        words = ", ".join(f"'{rng.randint(0, 60000):x}'" for _ in range(500))
        where = rng.choice([f"word IN ({words})", f"word > '{rng.randint(8, 15):x}'"])
        return f"{SELECT} WHERE {where} ORDER BY word {rng.choice(['ASC', 'DESC'])}"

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
    return f"{SELECT} WHERE {where} ORDER BY {rng.choice(orders)}"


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


def join_query(rng):
    """Nested loops over each kind of outer side. Both runs have one plan, and so one order."""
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
    match = rng.choice(
        ["m.id = x", "m.id = x AND m.h < 9", "m.g = x AND m.k < 99", "m.a = 3 AND m.b = x"]
    )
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
    if rng.random() < 0.3:
        limited = f"{query} {'AND' if 'EXISTS' in query else 'WHERE'} x >= again"
        query = (
            f"SELECT s.* FROM generate_series(1, 3) again, LATERAL ({limited} LIMIT 20 * again) s"
        )
    settings = ["enable_hashjoin = off", "enable_mergejoin = off", "join_collapse_limit = 1"]
    settings += ["synchronize_seqscans = off", f"enable_memoize = {rng.choice(['on', 'off'])}"]
    if rng.random() < 0.2:
        settings += ["enable_bitmapscan = on", "random_page_cost = 40"]
    return "".join(f"SET LOCAL {setting}; " for setting in settings) + query


def script(rng):
    """Returns statements, and whether concurrent writes leave the order of their rows alone."""
    low = rng.randint(0, ROWS)
    kind = rng.choice(["btree"] * 4 + ["limit", "cursor", "only", "loop", "merge", "near", "other"])
    if rng.random() < 0.4:
        return join_query(rng) if rng.random() < 0.75 else furrow_query(rng), True
    if kind == "other":
        return other_query(rng), False
    if kind == "cursor":
        moves = (
            f"FETCH {rng.choice([1, 1, -1]) * rng.choice([1, 30, 700])} FROM c" for _ in range(8)
        )
        return f"DECLARE c SCROLL CURSOR FOR {btree_query(rng)}; {'; '.join(moves)}; CLOSE c", True
    return {
        "btree": f"{btree_query(rng)} LIMIT 5000",
        "limit": f"{btree_query(rng)} OFFSET {rng.randint(0, 9)} LIMIT {rng.randint(1, 90)}",
        "only": f"SELECT a, b, c FROM mixed WHERE {condition(rng, 'a', 20)} ORDER BY a, b, c",
        "loop": f"""SELECT s.* FROM generate_series(0, 40) i, LATERAL (
                    SELECT id FROM mixed WHERE a = i % 20 AND b IN (i, i + 9, {low % 200})
                    ORDER BY a, b, c LIMIT {rng.randint(1, 30)}) s""",
        "merge": f"""SET LOCAL enable_hashjoin = off; SET LOCAL enable_nestloop = off;
                     SET LOCAL enable_material = off;
                     SELECT i, m.id FROM generate_series(1, 3) copies, generate_series(1, 20) i,
                     mixed m WHERE m.a = i AND m.b IN (3, {low % 200}) ORDER BY i, m.id""",
        "near": f"SELECT id FROM mixed ORDER BY p <-> point '{low % 100},50' LIMIT 700",
    }[kind], True


def write(rng):
    low = rng.randint(0, ROWS)
    rows = f"id BETWEEN {low} AND {low + rng.choice([5, 500])}"
    reinsert = "WITH gone AS (DELETE FROM mixed WHERE {} RETURNING *) INSERT INTO mixed TABLE gone"
    return rng.choice(
        [
            f"UPDATE mixed SET filler = repeat('y', 300) WHERE {rows}",
            f"""UPDATE mixed SET a = (a + 1) % 20, e = (e + 7) % 200, h = (h + 1) % 60,
                p = point((p[0] * 7 + 1) - floor((p[0] * 7 + 1) / 100) * 100, p[1]) WHERE {rows}""",
            reinsert.format(rows),
            reinsert.format(f"a = {low % 20} AND b < 100"),
            f"BEGIN; INSERT INTO mixed SELECT * FROM mixed WHERE {rows}; ROLLBACK",
            "VACUUM (INDEX_CLEANUP ON) mixed",
        ]
    )
