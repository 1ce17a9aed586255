"""Ordinary queries, under the planner's own choices, on a warehouse schema and pgbench's tables."""

from bench.disk import slow_disk
from bench.measure import DIRECT, OFF, ON, take_turns, timed
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import IO_MODES, Cluster, Connection, Settings, configure, io_modes
from devtools.host import say
from devtools.server import Server

# Shaped like TPC-H at a fifth of its smallest scale.
SCHEMA = """
    SELECT setseed(0.5);
    CREATE TABLE supplier AS SELECT i AS id, i % 25 AS nation, repeat('s', 120) AS note
        FROM generate_series(1, 2000) i;
    CREATE TABLE part AS SELECT i AS id, (random() * 999)::int AS brand, repeat('p', 140) AS note
        FROM generate_series(1, 40000) i;
    CREATE TABLE customer AS SELECT i AS id, i % 25 AS nation, (random() * 299)::int AS segment,
        repeat('c', 150) AS note FROM generate_series(1, 30000) i;
    CREATE TABLE orders AS SELECT i AS id, 1 + (random() * 29999)::int AS customer,
        date '2020-01-01' + (random() * 2400)::int AS day,
        (random() * 5000)::numeric(8, 2) AS total, repeat('o', 80) AS note
        FROM generate_series(1, 300000) i;
    CREATE TABLE line AS SELECT i / 4 AS order_id, i % 4 AS n, 1 + (random() * 39999)::int AS part,
        1 + (random() * 1999)::int AS supplier, (random() * 50)::int AS quantity,
        (random() * 1000)::numeric(8, 2) AS price, repeat('l', 70) AS note
        FROM generate_series(4, 1200003) i;
    ALTER TABLE supplier ADD PRIMARY KEY (id);
    ALTER TABLE part ADD PRIMARY KEY (id);
    ALTER TABLE customer ADD PRIMARY KEY (id);
    ALTER TABLE orders ADD PRIMARY KEY (id);
    ALTER TABLE line ADD PRIMARY KEY (order_id, n);
    CREATE INDEX ON orders (customer);
    CREATE INDEX ON orders (day);
    CREATE INDEX ON line (part)"""

DAYS = "day BETWEEN '2022-03-01' AND '2022-03-03'"
QUERIES = {
    "pricing summary": "SELECT n, sum(price * quantity) FROM line GROUP BY n",
    "revenue by nation": """SELECT nation, sum(total) FROM orders o
        JOIN customer c ON c.id = o.customer GROUP BY 1""",
    "three days' lines": f"""SELECT sum(price) FROM orders o JOIN line ON order_id = o.id
        WHERE {DAYS}""",
    "a segment's best orders": """SELECT o.id, sum(price) FROM customer c
        JOIN orders o ON o.customer = c.id JOIN line ON order_id = o.id
        WHERE segment = 7 GROUP BY 1 ORDER BY 2 DESC LIMIT 10""",
    "a brand's suppliers": """SELECT s.nation, sum(quantity) FROM part p
        JOIN line l ON l.part = p.id JOIN supplier s ON s.id = l.supplier
        WHERE brand = 7 GROUP BY 1""",
    "orders with a large line": f"""SELECT count(*) FROM orders o WHERE {DAYS}
        AND EXISTS (SELECT FROM line WHERE order_id = o.id AND quantity > 45)""",
    "customers with no order": """SELECT count(*) FROM customer c WHERE segment = 9
        AND NOT EXISTS (SELECT FROM orders o WHERE o.customer = c.id)""",
    "the latest 100 orders": """SELECT o.id, c.nation FROM orders o
        JOIN customer c ON c.id = o.customer ORDER BY day DESC LIMIT 100""",
    "consecutive orders' lines": """SELECT sum(price) FROM orders o JOIN line ON order_id = o.id
        WHERE o.id BETWEEN 1000 AND 4000""",
    "pgbench: one account": "SELECT abalance FROM pgbench_accounts WHERE aid = 77777",
    "pgbench: history's accounts": """SELECT sum(abalance) FROM pgbench_history h
        JOIN pgbench_accounts a USING (aid)""",
    "pgbench: a range by branch": """SELECT bid, sum(abalance + bbalance) FROM pgbench_accounts
        JOIN pgbench_branches USING (bid) WHERE aid BETWEEN 90000 AND 130000 GROUP BY 1""",
}

RELATIONS = "SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'i') AND oid >= 16384"
WARM_ROUNDS = 10


def _timed(db: Connection, query: str, settings: Settings) -> float:
    configure(db, settings)
    return timed(db, query)


def _cold(cluster: Cluster, query: str, settings: Settings) -> float:
    cluster.start()
    with cluster.connect() as db:
        cluster.drop_from_kernel_cache(db, [name for (name,) in db.execute(RELATIONS)])
        db.execute(f"EXPLAIN {query}")
        return _timed(db, query, settings)


def _compare(cluster: Cluster, query: str, rounds: int) -> list[str]:
    cold = take_turns(rounds, [OFF, ON], lambda settings: _cold(cluster, query, settings))
    with cluster.connect() as db:
        db.execute(f"SELECT pg_prewarm(name) FROM ({RELATIONS}) r (name)")
        count = rounds * WARM_ROUNDS
        warm = take_turns(count, [OFF, ON], lambda settings: _timed(db, query, settings))
    return [cell for off, on in (cold, warm) for cell in (seconds(off), times(ratio(off, on)))]


def run(server: Server, rounds: int, only: str) -> Results:
    rows = []
    with slow_disk() as disk, Cluster(server, disk.folder) as cluster:
        say("making the tables")
        with cluster.create({"max_wal_size": "4GB"}).connect() as db:
            db.execute(SCHEMA)
            cluster.client("pgbench", "--initialize", "--scale=10")
            cluster.client("pgbench", "--transactions=500", "--random-seed=1")
            db.execute("VACUUM (FREEZE, ANALYZE)")

        for mode in (m for m in ("buffered", DIRECT) if m in io_modes(server)):
            cluster.settings = {**IO_MODES[mode], "shared_buffers": "512MB"}
            for name in (name for name in QUERIES if only in f"{name} {mode}"):
                say(f"timing {name}")
                rows.append([name, mode, *_compare(cluster, QUERIES[name], rounds)])
    header = ["Query", "I/O", "Cold, off", "Faster", "Warm, off", "Faster"]
    yield Report("", header, rows)
