"""The crash rounds' writes of many rows, to tables with B-trees and foreign keys."""

from devtools.cluster import one

# Enough for by_hash, whose column n refers to them too.
OWNERS = 301

# A writer has about this many orders.
ORDERS = 200

# Rows of owners and orders are padded, so that a statement finds few of its pages in the pool.
SCHEMA = f"""
    CREATE TABLE owners (id int8 PRIMARY KEY, padding char(800) DEFAULT '');
    INSERT INTO owners SELECT generate_series(0, {OWNERS - 1});
    CREATE TABLE orders (id int PRIMARY KEY, owner int8 REFERENCES owners,
        uid uuid UNIQUE DEFAULT gen_random_uuid(), code char(200));
    CREATE INDEX ON orders (code);
    CREATE INDEX ON orders (owner);
    CREATE TABLE items (order_id int REFERENCES orders ON DELETE CASCADE, number int,
        PRIMARY KEY (order_id, number))"""

# What a query must find of each part of the writers' shares.
CONTENTS = {
    "orders": "SELECT id, owner || ' ' || code FROM orders",
    "items": "SELECT order_id, count(*) FROM items GROUP BY 1",
}

# The kinds in furrow.prefetch_stats that these statements must get help of.
KINDS = ("writes", "COPY FROM", "foreign keys")

B_TREES = """
    SELECT c.oid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree') AND c.relkind = 'i'
      AND c.relnamespace IN ('public'::regnamespace, 'furrow_queues'::regnamespace)"""


def create(db):
    """Returns whether the server has amcheck."""
    db.execute(SCHEMA)
    has_amcheck = one(db, "SELECT count(*) > 0 FROM pg_available_extensions WHERE name = 'amcheck'")
    if has_amcheck:
        db.execute("CREATE EXTENSION amcheck")
    return has_amcheck


def copy(db, target, rows):
    """Sends all the lines in one message, so that the server can see the coming ones."""
    with db.cursor().copy(f"COPY {target} FROM STDIN") as stream:
        stream.write("".join("\t".join(map(str, row)) + "\n" for row in rows))


def write(db, verb, rows):
    if verb == "copy":
        copy(db, "orders (id, owner, code)", rows)
        return
    source = f"(VALUES {str(rows)[1:-1]}) s (id, owner, code)"
    insert = f"INSERT INTO orders (id, owner, code) SELECT * FROM {source}"
    change = "SET owner = {0}.owner, code = {0}.code, uid = DEFAULT"
    statement = {
        "insert": insert,
        "upsert": f"{insert} ON CONFLICT (id) DO UPDATE {change.format('excluded')}",
        "update": f"UPDATE orders o {change.format('s')} FROM {source} WHERE o.id = s.id",
    }[verb]
    assert db.execute(statement).rowcount == len(rows)


def change_orders(db, rng, parts, own_ids):
    """Writes some orders with their items, and returns the name of the statement."""
    orders, items = parts["orders"], parts["items"]
    count = rng.choice([5, 30])
    old = rng.sample(list(orders), min(count, len(orders)))
    new = [id for id in rng.sample(own_ids, count) if id not in orders]

    verbs = ["insert", "copy", "upsert"] if new and len(orders) < ORDERS else ["delete"] * 2
    verb = rng.choice(verbs + ["update", "delete"] * bool(old))
    if verb == "delete":
        delete = "DELETE FROM orders WHERE id = ANY (%s::int[])"
        assert db.execute(delete, [old]).rowcount == len(old)
        for id in old:
            del orders[id], items[id]
        return verb

    ids = {"update": old, "upsert": old[::2] + new}.get(verb, new)
    rows = [(id, rng.randrange(OWNERS), rng.randbytes(60).hex()) for id in ids]
    write(db, verb, rows)
    orders.update((id, f"{owner} {code}") for id, owner, code in rows)
    if added := {id: rng.randint(1, 2) for id in ids if id not in items}:
        copy(db, "items", [(id, number) for id in added for number in range(added[id])])
        items.update(added)
    return verb


def take_prefetch_counts(db):
    """For each kind of work, the blocks since the last call that were requested and then read."""
    used = "SELECT kind, least(blocks_requested, blocks_used) FROM furrow.prefetch_stats"
    counts = dict(db.execute(used).fetchall())
    db.execute("SELECT furrow.reset_stats()")
    return counts


def check_b_trees(db):
    """Also shows that each row has its entries. Returns the number of indexes."""
    check = f"WITH ours AS MATERIALIZED ({B_TREES}) SELECT bt_index_check(oid, true) FROM ours"
    return len(db.execute(check).fetchall())
