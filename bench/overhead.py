"""What the library costs on cached data, in instructions, against a server without it."""

import re
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from bench.cold_work import psql
from bench.report import Report, Results
from bench.subscriber import KINDS, Subscription, publishing
from bench.subscriber import TABLES as SUBSCRIBED_TABLES
from devtools.cluster import INDEX_SCANS_ONLY, Cluster, Settings
from devtools.host import DevError, give_to_server, need_packages, say
from devtools.server import Server


@dataclass(frozen=True)
class Workload:
    name: str
    transactions: int
    query: str = ""  # none means one of pgbench's own scripts
    protocol: str = "prepared"
    settings: Settings = field(default_factory=dict)
    node: str = ""  # a regular expression that the plan must match
    builtin: str = "select-only"


# Bodies of documents have 4 kB and are stored out of line. Those of notes could be, but are short.
TABLES = """
    SELECT setseed(0.5);
    CREATE TABLE items AS SELECT i AS id, (random() * 2999)::int AS shop,
        ARRAY[(random() * 299)::int, (300 + random() * 2999)::int] AS tags
        FROM generate_series(1, 30000) i;
    CREATE INDEX ON items (shop);
    CREATE INDEX ON items USING gin (tags);
    CREATE TABLE documents AS SELECT i AS id,
        (SELECT string_agg(md5(i || '/' || k), '') FROM generate_series(1, 128) k) AS body
        FROM generate_series(1, 400) i;
    CREATE INDEX ON documents (id);
    CREATE TABLE places AS SELECT i AS id, p AS gist, p AS spgist FROM (
        SELECT i, point(random() * 1000, random() * 1000) AS p FROM generate_series(1, 30000) i) s;
    CREATE INDEX ON places USING gist (gist);
    CREATE INDEX ON places USING spgist (spgist);
    CREATE TABLE notes AS SELECT i AS id, md5(i::text) AS body FROM generate_series(1, 20) i;
    CREATE TABLE shops AS SELECT generate_series(0, 2999) AS id;
    ALTER TABLE shops ADD PRIMARY KEY (id);
    CREATE TABLE sales (id int, shop int);
    CREATE TABLE keyed_sales (id int, shop int REFERENCES shops);
    CREATE TABLE drawn_sales (id int, shop int, uid uuid DEFAULT gen_random_uuid());
    CREATE TABLE parted_sales (id int, shop int) PARTITION BY RANGE (id);
    DO $$ BEGIN FOR n IN 0..39 LOOP EXECUTE format(
        'CREATE TABLE sales_%s PARTITION OF parted_sales FOR VALUES FROM (%s) TO (%s)',
        n, n * 50 + 1, n * 50 + 51); END LOOP; END $$;
    CREATE INDEX ON sales (id);
    CREATE INDEX ON keyed_sales (id);
    CREATE INDEX ON drawn_sales (id);
    CREATE INDEX ON parted_sales (id);
    COPY (SELECT id, shop FROM items WHERE id <= 2000) TO '{file}'"""
PREWARM = "SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i', 't') AND oid >= 16384"


def _bitmap_scan(name: str, transactions: int, condition: str) -> Workload:
    settings = {"enable_bitmapscan": "on", "enable_indexscan": "off"}
    query = f"SELECT sum(id) FROM items WHERE {condition}"
    return Workload(name, transactions, query, settings=settings, node="Bitmap Heap Scan")


def _tree_searches(method: str) -> list[Workload]:
    column = method.lower().replace("-", "")
    within = f"FROM places WHERE {column} <@ box"
    nearest = f"SELECT id FROM places ORDER BY {column} <-> point '500,500' LIMIT 100"
    bitmaps = {"enable_bitmapscan": "on", "enable_indexscan": "off"}
    return [
        Workload(f"{method} search for 3 rows", 500, f"SELECT id {within} '0,0,10,10'"),
        Workload(f"{method} nearest 100 rows", 100, nearest),
        Workload(f"{method} index-only, 7,500 rows", 10, f"SELECT count(*) {within} '0,0,500,500'"),
        Workload(
            f"{method} bitmap of 75 rows",
            200,
            f"SELECT sum(id) {within} '0,0,50,50'",
            settings=bitmaps,
            node="Bitmap Heap Scan",
        ),
    ]


SALES = "SELECT id, shop FROM items WHERE shop < 200"
RANGE = "FROM pgbench_accounts WHERE aid BETWEEN 1000 AND"
KEYS = "ARRAY(SELECT i * 7919 % 100000 FROM generate_series(1, 2000) i)"
BALANCE = "(SELECT abalance FROM pgbench_accounts WHERE aid = id * 3)"
SEQUENTIAL_SCANS: Settings = {"enable_seqscan": "on"}
WORKLOADS = [
    Workload("pgbench -S", 2000, protocol="simple"),
    Workload("pgbench -S -M prepared", 2000),
    Workload("pgbench", 500, protocol="simple", builtin="tpcb-like"),
    Workload("pgbench -M prepared", 500, builtin="tpcb-like"),
    Workload("range of 100 rows", 500, f"SELECT sum(abalance) {RANGE} 1099"),
    Workload("range of 50,000 rows", 4, f"SELECT sum(abalance) {RANGE} 50999"),
    Workload("index-only range of 50,000 rows", 4, f"SELECT count(*) {RANGE} 50999"),
    Workload("first 10 rows of a range", 1000, f"SELECT abalance {RANGE} 50999 LIMIT 10"),
    Workload(
        "nested loop of 10,000 probes",
        4,
        """SELECT sum(abalance) FROM generate_series(1, 10000) i,
           LATERAL (SELECT abalance FROM pgbench_accounts WHERE aid = i * 7 OFFSET 0) a""",
    ),
    Workload(
        "2,000 keys in = ANY",
        4,
        f"SELECT sum(abalance) FROM pgbench_accounts WHERE aid = ANY ({KEYS})",
    ),
    Workload(
        "join of 2,000 rows",
        4,
        f"SELECT sum(abalance) FROM unnest({KEYS}) i JOIN pgbench_accounts ON aid = i",
    ),
    Workload(
        "join of 2 rows",
        1000,
        "SELECT abalance FROM unnest(ARRAY[5, 70000]) i JOIN pgbench_accounts ON aid = i",
    ),
    Workload(
        "scalar subquery for 2,000 rows",
        4,
        f"SELECT {BALANCE} FROM generate_series(1, 2000) id",
        node="SubPlan",
    ),
    Workload(
        "scalar subquery for 2 rows",
        1000,
        f"SELECT {BALANCE} FROM unnest(ARRAY[5, 20000]) id",
        node="SubPlan",
    ),
    Workload(
        "sequential scan with a subquery that 300 of 30,000 rows reach",
        4,
        f"SELECT id FROM items WHERE id % 100 = 0 AND {BALANCE} = 0",
        settings=SEQUENTIAL_SCANS,
        node="Seq Scan on items.*SubPlan",
    ),
    Workload(
        "join of 400 rows above a hash join",
        4,
        """SELECT sum(abalance) FROM items JOIN notes ON notes.id = items.id % 1500
           JOIN pgbench_accounts ON aid = items.id * 3""",
        settings={**SEQUENTIAL_SCANS, "random_page_cost": "1.1"},
        node="Nested Loop.*Hash Join.*Index Scan using pgbench_accounts_pkey",
    ),
    Workload("sequential scan of 1 row", 2000, "SELECT bbalance FROM pgbench_branches"),
    Workload("sequential scan, counting", 2, "SELECT count(bid) FROM pgbench_accounts"),
    Workload("sequential scan, filtering", 2, "SELECT aid FROM pgbench_accounts WHERE bid < 0"),
    Workload(
        "sequential scan of 20 rows with a TOAST table, filtering",
        1000,
        "SELECT id FROM notes WHERE body LIKE 'a%'",
        node="Seq Scan",
    ),
    _bitmap_scan("bitmap scan of 10 rows", 1000, "shop = 7"),
    _bitmap_scan("bitmap scan of 100 rows", 200, "shop < 10"),
    _bitmap_scan("bitmap scan of 10,000 rows", 10, "shop < 1000"),
    _bitmap_scan("GIN search for 100 rows", 200, "tags @> ARRAY[7]"),
    *_tree_searches("GiST"),
    *_tree_searches("SP-GiST"),
    Workload(
        "100 large values from a scan",
        20,
        "SELECT body FROM documents WHERE id <= 100",
        node="Index Scan",
    ),
    Workload(
        "100 large values from a sort",
        20,
        "SELECT body FROM documents WHERE id <= 100 ORDER BY id % 7",
        node="Sort",
    ),
    Workload("COPY TO of 100,000 rows", 2, "COPY pgbench_accounts TO '/dev/null'"),
    Workload("COPY TO of 400 large values", 4, "COPY documents TO '/dev/null'"),
    Workload("COPY FROM of 2,000 rows", 4, "COPY sales FROM '{file}'"),
    Workload("COPY FROM into 40 partitions", 4, "COPY parted_sales FROM '{file}'"),
    Workload("COPY FROM with a random default", 4, "COPY drawn_sales (id, shop) FROM '{file}'"),
    Workload("COPY FROM with a foreign key", 2, "COPY keyed_sales FROM '{file}'"),
    Workload("INSERT of 2,000 rows", 4, f"INSERT INTO sales {SALES}"),
    Workload("INSERT with a foreign key", 2, f"INSERT INTO keyed_sales {SALES}"),
]

APPLY = "logical apply of one-row updates"
APPLIED_CHANGES = 1000
SUBSCRIBED_ROWS = 5000


def _with_file(cluster: Cluster, sql: str) -> str:
    return sql.replace("{file}", str(cluster.home / "sales"))


def _instructions_of(cluster: Cluster, pid: str) -> int:
    """The count is written as the process exits."""
    deadline = time.monotonic() + 60
    while Path("/proc", pid).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    total = re.search(r"^summary: (\d+)", (cluster.home / f"callgrind.out.{pid}").read_text(), re.M)
    if total is None:
        raise DevError("callgrind gave no count")
    return int(total[1])


def _backend_instructions(cluster: Cluster, workload: Workload, transactions: int) -> int:
    """Runs pgbench with one client, and returns the count of the backend that served it."""
    script = [f"--builtin={workload.builtin}"]
    if workload.query:
        (cluster.home / "script.sql").write_text(_with_file(cluster, workload.query))
        script = [f"--file={cluster.home / 'script.sql'}"]

    logged = len(cluster.log.read_text())
    options = ["--no-vacuum", "--random-seed=1", f"--protocol={workload.protocol}"]
    settings = " ".join(f"--{name}={value}" for name, value in workload.settings.items())
    database = f"dbname=postgres options='{settings}'"
    cluster.client("pgbench", *options, *script, f"--transactions={transactions}", database)
    pid = re.findall(r"\[(\d+)\] LOG:  connection authorized", cluster.log.read_text()[logged:])[-1]
    return _instructions_of(cluster, pid)


def _per_transaction(cluster: Cluster, workload: Workload) -> float:
    """The difference of two runs leaves out what it takes to start a backend."""
    short, long = (
        _backend_instructions(cluster, workload, 6 + extra) for extra in (0, workload.transactions)
    )
    return (long - short) / workload.transactions


def _per_applied_change(subscription: Subscription) -> float:
    """Likewise, for the apply worker. The first run only warms the cache."""
    totals = []
    for count in (10, 10, 10 + APPLIED_CHANGES):
        subscription.fall_behind(KINDS["updates"], count)
        subscription.catch_up()
        started = r"\[(\d+)\] LOG:  logical replication apply worker .* has started"
        pid = re.findall(started, subscription.subscriber.log.read_text())[-1]
        totals.append(_instructions_of(subscription.subscriber, pid))
    return (totals[2] - totals[1]) / APPLIED_CHANGES


def _check_plan(cluster: Cluster, workload: Workload) -> None:
    with cluster.connect({**INDEX_SCANS_ONLY, **workload.settings}) as connection:
        plan = connection.execute(f"EXPLAIN {workload.query}").fetchall()
    if not re.search(workload.node, str(plan)):
        raise DevError(f"{workload.name} has the wrong plan: {plan}")


def run(server: Server, rounds: int, only: str) -> Results:
    """Instruction counts repeat almost exactly, so they need no rounds."""
    need_packages("valgrind")
    workloads = [workload for workload in WORKLOADS if only in workload.name]
    counts = []
    with Cluster(server) as cluster, publishing(server) as publisher:
        cluster.create().client("pgbench", "--initialize")
        with cluster.connect() as connection:
            connection.execute(_with_file(cluster, TABLES))
            connection.execute("VACUUM (FREEZE, ANALYZE) items, documents, places, notes")
        psql(cluster, "postgres", SUBSCRIBED_TABLES.format(rows=SUBSCRIBED_ROWS))
        subscription = Subscription(publisher, cluster, "postgres", SUBSCRIBED_ROWS)
        for workload in (workload for workload in workloads if workload.node):
            _check_plan(cluster, workload)
        cluster.stop()
        unchanged = cluster.data.rename(cluster.home / "unchanged")
        cluster.wrapper = ["valgrind", "--quiet", "--tool=callgrind"]
        for library in ("pg_furrow", ""):
            say(f"counting instructions {'with' if library else 'without'} the library")
            # Some of the workloads write.
            cluster.stop()
            shutil.rmtree(cluster.data, ignore_errors=True)
            give_to_server(shutil.copytree(unchanged, cluster.data))
            logging = {"log_connections": "on", "log_line_prefix": "[%p] "}
            # The tables fit in this pool, and pgbench's is large enough for convoys.
            ours = {"shared_preload_libraries": library, "shared_buffers": "32MB"}
            cluster.start(
                {**ours, **logging, **INDEX_SCANS_ONLY, "wal_retrieve_retry_interval": 100}
            )
            with cluster.connect() as connection:
                # On 18, planning any query would load the library for its index method.
                if not library:
                    connection.execute("DROP EXTENSION pg_furrow")
                connection.execute(PREWARM)
            counts.append([_per_transaction(cluster, workload) for workload in workloads])
            if only in APPLY:
                counts[-1].append(_per_applied_change(subscription))

    names = [workload.name for workload in workloads] + [APPLY] * (only in APPLY)
    rows = [
        [name, f"{stock:,.0f}", f"{ours:,.0f}", f"{ours / stock - 1:+.2%}"]
        for name, ours, stock in zip(names, *counts, strict=True)
    ]
    header = ["Case", "Without the library", "With it", "Change"]
    yield Report("Instructions per query:", header, rows)
