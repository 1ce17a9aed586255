"""Small tables for generated joins and subqueries, and functions that give their calls away.

All the tables have the same columns, so a query can take any of them. Each integer that is used
as a key lies between 1 and about ROWS, so any column of one row leads to another row.

Only "fixed" has hash, GiST and BRIN indexes and posting lists, and nothing writes to it. Writes
change the order in which those return their rows, even to an old snapshot and after a rollback.
"""

ROWS = 2000
GROUPS = ROWS // 4

PARTITIONED = ["ranged", "listed", "hashed", "layered"]
WRITTEN = ["churned", *PARTITIONED]

# The markings are false on purpose: they are no licence to call a user's function early.
MARKINGS = {
    "volatile": "VOLATILE PARALLEL RESTRICTED",
    "stable": "STABLE PARALLEL RESTRICTED",
    "immutable": "IMMUTABLE PARALLEL SAFE",
}


def functions():
    for name, marking in MARKINGS.items():
        yield f"""CREATE FUNCTION counted_{name}(site int, n int) RETURNS int
                  LANGUAGE plpgsql {marking} COST 1 AS $$
                  BEGIN RAISE NOTICE 'call % with %', site, n; RETURN n; END $$"""
        yield f"""CREATE FUNCTION failing_{name}(n int, divisor int, remainder int) RETURNS int
                  LANGUAGE plpgsql {marking} COST 1 AS $$
                  BEGIN
                      IF n % divisor = remainder THEN RAISE 'failed on %', n; END IF;
                      RETURN n;
                  END $$"""


def partitions(parent, bounds):
    for number, bound in enumerate(bounds):
        yield f"CREATE TABLE {parent}_{number} PARTITION OF {parent} {bound}"


def hash_bounds(count):
    return [f"FOR VALUES WITH (MODULUS {count}, REMAINDER {n})" for n in range(count)]


def common_indexes(table):
    options = "" if table == "fixed" else "WITH (deduplicate_items = off)"
    for columns in ("id", "a", "g, k DESC"):
        yield f"CREATE INDEX ON {table} ({columns}) {options}"
    if table not in PARTITIONED:
        for columns in ("b DESC NULLS LAST", "word", "amount", "day", f"(id * 3 % {ROWS})"):
            yield f"CREATE INDEX ON {table} ({columns}) {options}"
        yield f"CREATE INDEX {table}_furrow ON {table} USING furrow (f, k)"


SCHEMA = [
    "SELECT setseed(0.5)",
    *functions(),
    # "place" follows the heap's order. Every 16th note is out of line, and as many are compressed.
    f"""CREATE TABLE fixed WITH (fillfactor = 50) AS
        SELECT id, 'gone'::text AS dropped, row_number() OVER ()::int AS place,
               CASE WHEN id % 23 > 0 THEN id * 733 % {ROWS} + 1 END AS a,
               nullif(id * 411 % {ROWS} + 1, 7)::int8 AS b,
               id * 7 % {GROUPS} AS g, (random() * 5)::int AS k, id * 13 % 1000 AS h,
               id * 17 % {GROUPS} AS f, 'w' || id * 19 % {ROWS} AS word,
               (id * 29 % {ROWS})::numeric AS amount, date '2020-01-01' + id * 31 % {ROWS} AS day,
               jsonb_build_object('to', id * 37 % {ROWS}, 'odd', id % 2 = 1) AS doc,
               point(random() * 100, random() * 100) AS p,
               CASE id % 16
                   WHEN 0 THEN (SELECT string_agg(md5(id || '.' || n), '')
                                FROM generate_series(1, 70) n)
                   WHEN 1 THEN repeat(id::text, 2100)
                   WHEN 2 THEN NULL
                   ELSE 'note ' || id END AS note
        FROM (SELECT id FROM generate_series(1, {ROWS}) id ORDER BY hashint4(id)) shuffled""",
    "CREATE TABLE churned WITH (fillfactor = 60) AS TABLE fixed",
    "CREATE TABLE ranged (LIKE fixed) PARTITION BY RANGE (id)",
    *partitions(
        "ranged", ["FOR VALUES FROM (MINVALUE) TO (700)", "FOR VALUES FROM (700) TO (1400)"]
    ),
    "CREATE TABLE listed (LIKE fixed) PARTITION BY LIST (k)",
    *partitions("listed", ["FOR VALUES IN (0, 3)", "FOR VALUES IN (1, 4)", "DEFAULT"]),
    "CREATE TABLE hashed (LIKE fixed) PARTITION BY HASH (a)",
    *partitions("hashed", hash_bounds(3)),
    "CREATE TABLE layered (LIKE fixed) PARTITION BY RANGE (g)",
    *partitions(
        "layered", ["FOR VALUES FROM (MINVALUE) TO (170)", "DEFAULT PARTITION BY HASH (id)"]
    ),
    *partitions("layered_1", hash_bounds(2)),
    *(f"INSERT INTO {table} TABLE fixed" for table in PARTITIONED if table != "ranged"),
    "INSERT INTO ranged SELECT * FROM fixed WHERE id < 1400",
    *(
        f"ALTER TABLE {table} DROP dropped, ADD added int DEFAULT 7"
        for table in ["fixed", *WRITTEN]
    ),
    # This partition never had the dropped column, so its columns' numbers are not its parent's.
    "CREATE TABLE ranged_2 AS SELECT * FROM fixed WHERE id >= 1400",
    "ALTER TABLE ranged ATTACH PARTITION ranged_2 FOR VALUES FROM (1400) TO (MAXVALUE)",
    *(index for table in ["fixed", *WRITTEN] for index in common_indexes(table)),
    "CREATE INDEX fixed_hash ON fixed USING hash (h)",
    "CREATE INDEX fixed_gist ON fixed USING gist (p)",
    "CREATE INDEX fixed_brin ON fixed USING brin (place) WITH (pages_per_range = 2)",
    # An INSERT runs the query in probes.query, which can read the new rows as "arrived".
    "CREATE TABLE inbox (x int, y int, t text)",
    """CREATE FUNCTION run_query() RETURNS trigger LANGUAGE plpgsql AS $$
       DECLARE
           result record;
       BEGIN
           FOR result IN EXECUTE current_setting('probes.query') LOOP
               RAISE NOTICE 'row %', result;
           END LOOP;
           RETURN NULL;
       END $$""",
    """CREATE TRIGGER run_query AFTER INSERT ON inbox REFERENCING NEW TABLE AS arrived
       EXECUTE FUNCTION run_query()""",
    f"VACUUM (ANALYZE) fixed, {', '.join(WRITTEN)}",
    "UPDATE churned SET added = 8 WHERE id % 9 = 0",
]

# Truncation would wait for seconds to get its lock while a cursor is open.
VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF)"


def change(rng, table, low, count):
    """A statement that changes some rows, and leaves each key as selective as it was.

    Only "churned" gets HOT chains.
    """
    rows = f"id BETWEEN {low} AND {low + count} AND id % 3 = {rng.randrange(3)}"
    column = "added" if table == "churned" else "k"
    return rng.choice(
        [
            f"UPDATE {table} SET {column} = ({column} + 1) % 8 WHERE {rows}",
            f"UPDATE {table} SET a = (a + 76) % {ROWS} + 1, k = (k + 1) % 6 WHERE {rows}",
            f"WITH gone AS (DELETE FROM {table} WHERE {rows} RETURNING *) "
            f"INSERT INTO {table} TABLE gone",
        ]
    )


def write(rng):
    table = rng.choice(["churned", *WRITTEN])
    statement = change(rng, table, rng.randint(0, ROWS), rng.choice([10, 150]))
    return rng.choice([statement, statement, f"BEGIN; {statement}; ROLLBACK", f"{VACUUM} {table}"])
