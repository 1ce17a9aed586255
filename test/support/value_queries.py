"""Tables with large values, and a seeded generator of statements that open them."""

from queries import LOOPS, PARALLEL, Script, in_cursor, only_scans

ROWS = 1200

# A body is null, in line, a few chunks long, or has more chunks than a leaf of their index holds.
NEW_ROWS = """
    INSERT INTO docs
    SELECT i, i % 7, md5(i::text),
           repeat(md5(i::text), CASE WHEN i % 41 = 0 THEN NULL WHEN i % 13 = 0 THEN 2
                                     WHEN i % 601 = 0 THEN 25000 ELSE 80 + i % 5 * 60 END),
           CASE WHEN i % 2 = 0 THEN (SELECT jsonb_object_agg('k' || n, md5((i + n)::text))
                                     FROM generate_series(1, 130) n) END,
           repeat('x', 300)
    FROM generate_series({}, {}) i ORDER BY hashint4(i)"""

SCHEMA = [
    "CREATE TABLE docs (id int, shelf int, name text, body text, attrs jsonb, filler text)",
    "ALTER TABLE docs ALTER body SET STORAGE EXTERNAL, ALTER filler SET STORAGE PLAIN",
    NEW_ROWS.format(1, ROWS),
    "CREATE INDEX ON docs (id)",
    "CREATE INDEX ON docs USING furrow (shelf, id)",
    "CREATE TABLE folders (LIKE docs INCLUDING STORAGE) PARTITION BY LIST ((id % 2))",
    "CREATE TABLE folder_0 PARTITION OF folders FOR VALUES IN (0)",
    # Its columns have other numbers than its parent's.
    "CREATE TABLE folder_1 (gone text, LIKE docs INCLUDING STORAGE)",
    "ALTER TABLE folder_1 DROP gone",
    "ALTER TABLE folders ATTACH PARTITION folder_1 FOR VALUES IN (1)",
    "INSERT INTO folders SELECT * FROM docs WHERE id <= 400",
    "CREATE INDEX ON folders (id)",
    "VACUUM (ANALYZE) docs, folders",
]

OUTPUTS = [
    "body",
    "md5(body)",
    "substr(body, 1, 40)",
    "substr(body, 4100, 30), substr(body, 2000, 9)",
    "attrs ->> 'k7', length(body)",
    "md5(d::text)",
    "CASE WHEN id % 3 = 0 THEN md5(body) ELSE attrs ->> 'k1' END",
]


def script(rng):
    table = rng.choice(["docs", "docs", "folders"])
    low = rng.randint(0, 300 if table == "folders" else ROWS - 100)
    bad = low + rng.randint(1, 200)
    failing = [f"1 / (id - {bad}) < 1", f"substr(name, 1, abs(id - {bad}) - 1) <> 'z'"]
    extra = rng.choice(["true", "shelf = 3", "name < 'a'", "body IS NOT NULL", *failing])
    opens = rng.choice(["true", "true", "body LIKE '%a1%'", "attrs ->> 'k2' > '4'"])
    source = f"{table} d WHERE id BETWEEN {low} AND {low + 300} AND {extra} AND {opens}"
    query = f"SELECT id, {rng.choice(OUTPUTS)} FROM {source}"

    # The outer query opens the values after the sort.
    ordered = f"SELECT * FROM {source} ORDER BY name, id"
    limit = rng.choice(["OFFSET 0", "OFFSET 0", "LIMIT 1", "LIMIT 40", "OFFSET 9 LIMIT 70"])
    after_sort = f"SELECT id, {rng.choice(OUTPUTS)} FROM ({ordered} {limit}) d"
    again = f"""SELECT n, md5(body) FROM generate_series(1, 3) n, LATERAL (
                SELECT * FROM {source} AND id > {low} + 50 * n
                {rng.choice(["", "ORDER BY name, id"])} LIMIT 20 * n) s"""
    joined = f"""SELECT md5(d.body), e.attrs ->> 'k3' FROM (SELECT * FROM {source}) d
                 JOIN docs e ON e.id = d.id * 7 % {ROWS}"""

    settings = {**only_scans(rng.choice(["seqscan", "indexscan", "bitmapscan"])), **LOOPS}
    kinds = {
        "plain": [query],
        "limit": [f"{query} LIMIT {rng.randint(1, 60)}"],
        "cursor": in_cursor(rng, query, [1, 9, 40], scroll=rng.random() < 0.5),
        "sort": [after_sort],
        "sort on disk": [after_sort],
        "sort to client": [f"{ordered} {limit}"],
        "sort in cursor": in_cursor(rng, after_sort, [1, 9, 40], scroll=rng.random() < 0.3),
        "parallel": [rng.choice([f"{query} ORDER BY id", after_sort])],
        "rescan": [again],
        "join": [joined],
        "copy": [f"COPY {rng.choice(['folder_0', 'folder_1 (attrs, body)', 'docs'])} TO STDOUT"],
        "copy query": [f"COPY ({query}) TO STDOUT"],
    }
    kind = rng.choice(list(kinds))
    if kind == "sort on disk":
        settings["work_mem"] = "64kB"
    if kind == "parallel":
        settings |= PARALLEL
    return Script(kinds[kind], settings=settings, may_fail=extra in failing)


def write(rng):
    low = rng.randint(0, ROWS)
    rows = f"id BETWEEN {low} AND {low + 20}"
    return rng.choice(
        [
            f"UPDATE docs SET body = reverse(body) WHERE {rows}",
            f"UPDATE docs SET name = md5(name) WHERE {rows}",
            f"DELETE FROM docs WHERE {rows}; {NEW_ROWS.format(low, low + 20)}",
            f"BEGIN; {NEW_ROWS.format(low, low + 20)}; ROLLBACK",
            "VACUUM (INDEX_CLEANUP ON) docs",
        ]
    )
