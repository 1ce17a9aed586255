"""Lookups by key in tablets, beside PostgreSQL's own hash partitions."""

import re

from bench.measure import take_turns
from bench.report import Report, Results, rate, ratio, times
from devtools.cluster import Cluster, Connection, Settings, one
from devtools.host import DevError, say
from devtools.server import Server

ROWS = 1_000_000
COUNTS = (8, 1024)
PROTOCOLS = {"not prepared": "simple", "prepared": "prepared"}
SETTINGS: Settings = {"shared_buffers": "1GB", "max_locks_per_transaction": 256}

# The first is the peer, which runs on a server without the library.
PARTITION_KEYS = {
    "stock": "HASH (id)",
    "by_hash": "HASH (id furrow.int8_tablet_ops)",
    "by_range": "RANGE (furrow.hash_code(id))",
}


def _make(db: Connection, kind: str, count: int) -> None:
    table = f"{kind}_{count}"
    say(f"making the table {table}, {ROWS:,} rows")
    db.execute(f"CREATE TABLE {table} (id bigint, n int) PARTITION BY {PARTITION_KEYS[kind]}")
    if kind == "stock":
        db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        for i in range(count):
            bound = f"FOR VALUES WITH (MODULUS {count}, REMAINDER {i})"
            db.execute(f"CREATE TABLE {table}_{i} PARTITION OF {table} {bound}")
    else:
        db.execute("SELECT furrow.create_tablets(%s, %s, unique_key => true)", [table, count])
    db.execute(f"INSERT INTO {table} SELECT i, i FROM generate_series(1, {ROWS}) i")
    db.execute(f"VACUUM (FREEZE, ANALYZE) {table}")

    plan = str(one(db, f"EXPLAIN (FORMAT JSON) SELECT n FROM {table} WHERE id = 7"))
    if plan.count("Relation Name") != 1 or "Index Scan" not in plan:
        raise DevError(f"a lookup in {table} has the wrong plan: {plan}")


def _lookups_a_second(cluster: Cluster, table: str, protocol: str) -> float:
    script = cluster.home / "lookup.sql"
    script.write_text(f"\\set id random(1, {ROWS})\nSELECT n FROM {table} WHERE id = :id;\n")
    output = cluster.client("pgbench", "-n", f"-M{protocol}", "--time=2", f"--file={script}")
    return float(re.findall(r"^tps = ([\d.]+)", output, re.M)[0])


def lookups(server: Server, rounds: int, only: str) -> Results:
    report = []
    with Cluster(server) as ours, Cluster(server) as stock:
        ours.create(SETTINGS)
        with stock.create().connect() as db:
            db.execute("DROP EXTENSION pg_furrow")
        stock.start({**SETTINGS, "shared_preload_libraries": ""})
        clusters = {kind: stock if kind == "stock" else ours for kind in PARTITION_KEYS}

        for count in (count for count in COUNTS if only in f"{count:,}"):
            for kind, cluster in clusters.items():
                with cluster.connect() as db:
                    _make(db, kind, count)
                    db.execute("CHECKPOINT")
            for name, protocol in PROTOCOLS.items():

                def run(kind: str, count: int = count, protocol: str = protocol) -> float:
                    return _lookups_a_second(clusters[kind], f"{kind}_{count}", protocol)

                say(f"timing {count:,} partitions, {name}")
                peer, *kinds = take_turns(rounds, list(clusters), run)
                figures = [text for own in kinds for text in (rate(own), times(ratio(own, peer)))]
                report.append([f"{count:,}", name, rate(peer), *figures])

    kinds_header = ["Tablets by hash", "Of stock", "Tablets by range", "Of stock"]
    yield Report("Lookups a second:", ["Partitions", "Statement", "Stock", *kinds_header], report)
