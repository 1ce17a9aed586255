"""The crash rounds' table with furrow indexes, and its two copies in tablets."""

import index_work

from devtools.cluster import one

# The ids that index_work's queries ask for.
IDS = 20000

# Each table's size, as a part of the rows that a writer aims at.
SIZES = {"t": 1, "by_range": 0.3, "by_hash": 0.3}

TABLETS = {
    "by_range": """
        CREATE TABLE by_range (LIKE t) PARTITION BY RANGE (furrow.hash_code(id));
        SELECT furrow.create_tablets('by_range', 2, unique_key => true)""",
    "by_hash": """
        CREATE TABLE by_hash (LIKE t, PRIMARY KEY (id), FOREIGN KEY (n) REFERENCES owners)
            PARTITION BY HASH (id furrow.int4_tablet_ops);
        SELECT furrow.create_tablets('by_hash', 2)""",
}
MAX_TABLETS = 5

ROW = "id, md5(r::text)"

# What a query must find of each part of the writers' shares.
CONTENTS = {
    **{table: f"SELECT {ROW} FROM {table} r" for table in SIZES},
    **{
        f"{table} tablets": f"""SELECT start_hash_code, end_hash_code
                                FROM furrow.tablets_of('{table}')"""
        for table in TABLETS
    },
}

FURROW_INDEXES = """
    SELECT c.oid::regclass::text, c.relfilenode
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    WHERE am.amname = 'furrow' AND c.relkind = 'i' AND i.indisvalid
      AND (c.relpersistence = 'p' OR NOT pg_is_in_recovery())"""


def create(db):
    """The tables for the tablets are stand-ins until renew_tablets() has run."""
    index_work.create(db, 0)
    for table in TABLETS:
        db.execute(f"CREATE TABLE {table} (LIKE t)")


def renew_tablets(db, parts):
    """Starts again with two tablets wherever there are none or many."""
    for table, definition in TABLETS.items():
        if not 0 < len(parts[f"{table} tablets"]) < MAX_TABLETS:
            db.execute(
                f"""CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE {table}; DROP TABLE {table};
                    {definition}; CREATE INDEX ON {table} USING furrow (status, n, note);
                    INSERT INTO {table} TABLE kept; ANALYZE {table}"""
            )
            parts[f"{table} tablets"] = {0: 32768, 32768: 65536}


def split(db, table, tablets):
    """Splits the widest of `tablets`, which holds their ends by their starts."""
    start = max(tablets, key=lambda start: tablets[start] - start)
    find = "SELECT tablet FROM furrow.tablets_of(%s) WHERE start_hash_code = %s"
    db.execute("SELECT furrow.split_tablet(%s)", [one(db, find, table, start)])
    middle = (start + tablets[start]) // 2
    tablets.update({start: middle, middle: tablets[start]})


def change_rows(db, rng, table, rows, own_ids, goal):
    """Takes `rows`, which holds digests by id, towards a number of rows."""
    count = rng.choice([1, 10, 60])
    if rng.random() < (0.8 if len(rows) < goal * SIZES[table] else 0.1):
        ids = set(rng.sample(own_ids, count)) - rows.keys()
        source = f"SELECT {index_work.COLUMNS} FROM unnest(ARRAY{sorted(ids)}::int[]) i"
        found = db.execute(f"INSERT INTO {table} AS r {source} RETURNING {ROW}").fetchall()
        rows.update(found)
    else:
        ids = rng.sample(list(rows), min(count, len(rows)))
        which = f"WHERE id = ANY ('{{{str(ids)[1:-1]}}}') RETURNING {ROW}"
        if rng.random() < 0.3:
            update = f"UPDATE {table} r SET status = mod(status + 1, 3), n = mod(n + 9, 300)"
            found = db.execute(f"{update} {which}").fetchall()
            rows.update(found)
        else:
            found = db.execute(f"DELETE FROM {table} r {which}").fetchall()
            assert dict(found) == {id: rows.pop(id) for id in ids}
    assert sorted(id for id, _ in found) == sorted(ids)


def check_indexes(db):
    """Returns the number of leaves in each furrow index's file."""
    leaves = f"""WITH ours (name, file) AS MATERIALIZED ({FURROW_INDEXES})
                 SELECT name, file, leaf_pages
                 FROM ours, furrow.check_index(name), furrow.index_stats(name)"""
    found = db.execute(leaves).fetchall()
    assert {name for name, _, _ in found} > index_work.INDEXES.keys()
    return {file: count for _, file, count in found}
