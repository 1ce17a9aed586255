"""A table with GIN indexes, and a seeded generator of queries on it."""

from queries import BITMAPS, Script, bitmap_script

ROWS = 40000
INDEXES = ["tagged_tags", "tagged_attrs", "tagged_both"]

# The tags 0 to 12 have posting trees of several leaves, those from 100 of one, and those from
# 1000 have posting lists.
NEW_ROWS = """
    INSERT INTO tagged
    SELECT i, CASE WHEN i % 997 = 0 THEN '{{}}' WHEN i % 991 <> 0
                   THEN ARRAY[i % 2, 10 + i % 3, 100 + i % 13, 1000 + abs(hashint4(i)) % 9000] END,
           jsonb_build_object('kind', i % 3, 'owner', 'u' || i % 3000),
           ('all w' || i % 2 || ' x' || to_hex(abs(hashint4(i)) % 8000))::tsvector
    FROM generate_series({}, {}) i"""

SCHEMA = [
    "CREATE TABLE tagged (id int, tags int[], attrs jsonb, words tsvector)",
    NEW_ROWS.format(1, ROWS),
    "CREATE INDEX tagged_id ON tagged (id)",
    "CREATE INDEX tagged_tags ON tagged USING gin (tags)",
    "CREATE INDEX tagged_attrs ON tagged USING gin (attrs jsonb_path_ops) WITH (fastupdate = off)",
    "CREATE INDEX tagged_both ON tagged USING gin (words, attrs)",
    "VACUUM (ANALYZE) tagged",
    # These stay in the pending lists.
    NEW_ROWS.format(ROWS + 1, ROWS + 1500),
]


def condition(rng):
    def rare(count):
        return ",".join(str(rng.randint(1000, 10000)) for _ in range(count))

    owner = f'"owner": "u{rng.randint(0, 3000)}"'
    prefix = f"x{rng.randint(1, 255):x}:*"
    return rng.choice(
        [
            f"tags && '{{{rare(rng.choice([2, 30, 300]))}}}'",
            f"tags @> '{{{rng.randint(0, 1)},{rng.randint(10, 12)},{rng.randint(100, 112)}}}'",
            f"tags @> '{{{rng.randint(0, 1)},{rare(1)}}}'",
            f"tags @> '{{0,1}}' OR tags @> '{{{rng.randint(10, 12)}}}'",
            f"tags <@ '{{0,10,100,{rare(50)}}}'",
            f"tags && '{{NULL,{rare(9)}}}' OR tags = '{{}}' OR tags && (SELECT NULL::int[])",
            f"""attrs @> '{{"kind": {rng.randint(0, 2)}, {owner}}}'""",
            f"""attrs @> ANY (ARRAY['{{{owner}}}', '{{"owner": "u7"}}']::jsonb[])""",
            f"attrs ?& '{{kind,owner}}' AND words @@ '{prefix}'",
            f"words @@ '{prefix} & w{rng.randint(0, 1)}'",
            f"words @@ 'x{rng.randint(1, 15):x}:* & !w0 | {prefix}'",
            f"words @@ 'w:* & {prefix}' AND words @@ '!x1'",
        ]
    )


def script(rng):
    if rng.random() < 0.8:
        return bitmap_script(rng, "tagged", condition)
    where = rng.choice(["tags && ARRAY[n, n + 2500]", "tags @> ARRAY[n % 2, 10 + n % 3, n]"])
    query = f"""SELECT n, ARRAY(SELECT id FROM tagged WHERE {where})
                FROM generate_series({rng.randint(1000, 2000)}, 7000, 400) n"""
    return Script([query], settings=BITMAPS)


def write(rng):
    low = rng.randint(0, ROWS)
    rows = f"id BETWEEN {low} AND {low + 300}"
    return rng.choice(
        [
            f"UPDATE tagged SET tags[4] = 1000 + (tags[4] + 7) % 9000 WHERE {rows}",
            f"DELETE FROM tagged WHERE {rows}; {NEW_ROWS.format(low, low + 300)}",
            f"SELECT gin_clean_pending_list('{rng.choice(INDEXES)}')",
            "VACUUM (INDEX_CLEANUP ON) tagged",
        ]
    )
