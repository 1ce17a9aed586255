"""The furrow index beside B-tree and the built-in hash index, on cached data."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench.measure import take_turns, timed
from bench.report import Report, Results, rate, ratio, seconds, times
from devtools.cluster import Cluster, Connection, Settings, one
from devtools.host import say
from devtools.server import Server

ROWS = 4_000_000
METHODS = ("btree", "hash", "furrow")
SETTINGS: Settings = {"shared_buffers": "4GB", "max_wal_size": "20GB", "checkpoint_timeout": "1h"}

# The key's type, its value, the rows and the clients.
Inserts = tuple[str, str, int, int]
INSERTS: dict[str, Inserts] = {
    "2M random uuids, 1 client": ("uuid", "gen_random_uuid()", 2_000_000, 1),
    "2M random uuids, 8 clients": ("uuid", "gen_random_uuid()", 2_000_000, 8),
    "300k rows with 3 keys": ("int", "i % 3", 300_000, 1),
}

COVERING = "(aid) INCLUDE (abalance)"
TEXT_KEY = "encode(sha256(int4send({})), 'hex')"

# After the function in Jeff Janes's message in the pgsql-hackers thread "Hash Indexes" (2016),
# which draws from 1 to 40.
LOOKUPS = """
    CREATE OR REPLACE FUNCTION lookups(highest int) RETURNS int LANGUAGE plpgsql AS $$
    DECLARE total int := 0; found_value int; wanted {type};
    BEGIN
        FOR i IN 1..1000 LOOP
            wanted := {key};
            SELECT abalance INTO STRICT found_value FROM {table} WHERE aid = wanted;
            total := total + found_value;
        END LOOP;
        RETURN total;
    END $$"""


@contextmanager
def connected(server: Server, settings: Settings) -> Iterator[tuple[Cluster, Connection]]:
    with Cluster(server) as cluster, cluster.create({**SETTINGS, **settings}).connect() as db:
        yield cluster, db


def _pgbench(cluster: Cluster, script: str, clients: int, *length: str) -> float:
    (cluster.home / "script.sql").write_text(script)
    options = [f"--file={cluster.home / 'script.sql'}", f"--client={clients}", *length]
    output = cluster.client("pgbench", "--no-vacuum", "--protocol=prepared", *options)
    return float(re.findall(r"^tps = ([\d.]+)", output, re.M)[0])


def _fill(db: Connection, table: str, key: str, rows: int = ROWS) -> None:
    say(f"making the table {table}, {rows:,} rows")
    columns = f"{key.format('i')} AS aid, 0 AS abalance, ''::char(84) AS filler"
    db.execute(f"CREATE TABLE {table} AS SELECT {columns} FROM generate_series(1, {rows}) i")
    db.execute(f"VACUUM (FREEZE, ANALYZE) {table}")
    one(db, "SELECT pg_prewarm(%s)", table)


def use_only(db: Connection, table: str, index: str) -> None:
    """Hides the table's other indexes from the planner, so that all are tried on the same heap."""
    db.execute(
        """UPDATE pg_index SET indisvalid = (indexrelid = %s::regclass)
           WHERE indrelid = %s::regclass""",
        [index, table],
    )
    one(db, "SELECT pg_prewarm(%s)", index)


def _rates(name: str, samples: Sequence[Sequence[float]]) -> list[str]:
    btree, builtin, furrow = samples
    return [name, *map(rate, samples), times(ratio(furrow, btree)), times(ratio(furrow, builtin))]


def demo_lookups(cluster: Cluster, rounds: int) -> list[list[float]]:
    """Seconds for 20,000 lookups by a long key, through a B-tree and through a furrow index."""
    rows = 200_000
    with cluster.connect() as db:
        _fill(db, "texts", TEXT_KEY, rows)
        for method in ("btree", "furrow"):
            db.execute(f"CREATE INDEX {method}_aid ON texts USING {method} (aid)")
        db.execute(f"CREATE TABLE wanted AS SELECT aid FROM texts LIMIT {rows // 10}")

        def run(index: str) -> float:
            use_only(db, "texts", index)
            probe = "SELECT abalance FROM texts WHERE aid = wanted.aid"
            return timed(db, f"SELECT sum(({probe})) FROM wanted")

        return take_turns(rounds, ["btree_aid", "furrow_aid"], run)


def builds(server: Server, rounds: int, only: str) -> Results:
    """Text under two collations, since B-tree's sort depends on it and ours does not."""
    keys = {
        "int": "{}",
        "text, collation C": TEXT_KEY,
        "text, English": f'{TEXT_KEY} COLLATE "en-x-icu"',
    }
    variants = [f"{method} (aid)" for method in METHODS] + ["furrow (aid) WITH (store_keys = off)"]
    rows = []
    sizes: dict[str, int] = {}
    with connected(server, {}) as (_, db):

        def build(definition: str) -> float:
            # Lets the server reuse its WAL files, as one that has run for a while does.
            db.execute("CHECKPOINT")
            elapsed = timed(db, f"CREATE INDEX built ON t USING {definition}")
            sizes[definition] = one(db, "SELECT pg_relation_size('built')")
            db.execute("DROP INDEX built")
            return elapsed

        for kind in (kind for kind in keys if only in kind):
            _fill(db, "t", keys[kind])
            samples = take_turns(rounds, variants, build)
            for definition, sample in zip(variants, samples, strict=True):
                size = sizes[definition]
                against = [times(ratio(sample, samples[0])), times(size / sizes[variants[0]])]
                rows.append([kind, definition, seconds(sample), f"{size / 2**20:.0f} MB", *against])
            db.execute("DROP TABLE t")

    header = ["Key", "Index", "Build", "Size", "Time / B-tree's", "Size / B-tree's"]
    yield Report("", header, rows)


def lookups(server: Server, rounds: int, only: str) -> Results:
    rates = []
    with connected(server, {}) as (cluster, db):

        def compare(
            name: str, table: str, indexes: Sequence[str], highest: int, clients: int
        ) -> None:
            def run(index: str) -> float:
                use_only(db, table, index)
                return _pgbench(cluster, f"SELECT lookups({highest})", clients, "--time=2")

            say(f"timing {name}, {clients} clients")
            rates.append(_rates(f"{name}, {clients}", take_turns(rounds, indexes, run)))

        for table, kind, key in (("ints", "int", "{}"), ("texts", "text", TEXT_KEY)):
            if only not in table:
                continue
            _fill(db, table, key)
            for method in METHODS:
                db.execute(f"CREATE INDEX {table}_{method} ON {table} USING {method} (aid)")

            drawn = key.format("(1 + floor(random() * highest))::int")
            db.execute(LOOKUPS.format(type=kind, key=drawn, table=table))
            indexes = [f"{table}_{method}" for method in METHODS]
            for clients in (1, 8, 32):
                compare(f"{kind}, all rows", table, indexes, ROWS, clients)
                if kind == "int":
                    compare("int, 40 rows", table, indexes, 40, clients)
            if kind == "int":
                for method in ("btree", "furrow"):
                    db.execute(f"CREATE INDEX {method}_covers ON ints USING {method} {COVERING}")
                compare(
                    "int, covered", table, ["btree_covers", "ints_hash", "furrow_covers"], ROWS, 8
                )

    header = ["Lookups, clients", "B-tree", "Hash", "furrow", "/ B-tree", "/ hash"]
    yield Report("Calls a second:", header, rates)


def insert_rate(cluster: Cluster, db: Connection, case: Inserts, method: str) -> float:
    """Rows a second into a new table, whose index has this method unless it is "none"."""
    kind, value, count, clients = case
    db.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (key {kind})")
    if method != "none":
        db.execute(f"CREATE INDEX ON t USING {method} (key)")
    script = f"INSERT INTO t SELECT {value} FROM generate_series(1, 1000) i"
    return 1000 * _pgbench(cluster, script, clients, f"--transactions={count // 1000 // clients}")


def writes(server: Server, rounds: int, only: str) -> Results:
    """Without full-page writes, so that all the WAL counted is the method's own."""
    read_write = "pgbench's read-write script, 8 clients"
    rows = []
    with connected(server, {"full_page_writes": "off"}) as (cluster, db):
        for name, case in INSERTS.items():
            wal: dict[str, int] = {}

            def run(method: str, case: Inserts = case, wal: dict[str, int] = wal) -> float:
                start = one(db, "SELECT pg_current_wal_insert_lsn()")
                speed = insert_rate(cluster, db, case, method)
                written = one(db, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start)
                wal[method] = int(written) // case[2]
                return speed

            if only in name:
                say(f"timing {name}")
                row = _rates(name, take_turns(rounds, METHODS, run))
                run("none")
                rows.append(
                    [*row, " / ".join(str(wal[method] - wal["none"]) for method in METHODS)]
                )

        def transact(method: str) -> float:
            output = cluster.client("pgbench", "-n", "-Mprepared", "--client=8", "--time=3", method)
            return float(re.findall(r"^tps = ([\d.]+)", output, re.M)[0])

        if only in read_write:
            say(f"timing {read_write}")
            for method in METHODS:
                db.execute(f'CREATE DATABASE "{method}"')
                cluster.client("pgbench", "--initialize", f"--scale={ROWS // 100_000}", method)
                swap = f"""CREATE EXTENSION pg_furrow; CREATE EXTENSION pg_prewarm;
                    ALTER TABLE pgbench_accounts DROP CONSTRAINT pgbench_accounts_pkey;
                    CREATE INDEX by_aid ON pgbench_accounts USING {method} (aid);
                    SELECT pg_prewarm('by_aid'), pg_prewarm('pgbench_accounts')"""
                cluster.client("psql", "-X", "-c", swap, method)
            rows.append([*_rates(read_write, take_turns(rounds, METHODS, transact)), ""])

    header = [
        "Rows or transactions a second",
        "B-tree",
        "Hash",
        "furrow",
        "/ B-tree",
        "/ hash",
        "Index WAL a row",
    ]
    yield Report("", header, rows)


def pages(server: Server, rounds: int, only: str) -> Results:
    """Index pages touched. Counts need no rounds."""
    touched = "SELECT pg_stat_get_xact_blocks_fetched('by_aid'::regclass)"
    rows = []
    with connected(server, {}) as (cluster, db):
        for count in (n for n in (ROWS, 10 * ROWS) if only in str(n)):
            say(f"making an index of {count:,} rows")
            db.execute(f"CREATE UNLOGGED TABLE t AS SELECT generate_series(1, {count}) AS aid")
            db.execute("CREATE INDEX by_aid ON t USING furrow (aid)")
            db.execute("VACUUM ANALYZE t")
            # If the lookups waited for the disk, the pages that prefetch looks at would count too.
            total = one(db, "SELECT pg_prewarm('by_aid')")

            probe = f"SELECT aid FROM t WHERE aid = (i::int8 * 7919 % {count})::int"
            queries = [
                "SELECT aid FROM t WHERE aid = 77",
                f"SELECT count(({probe})) FROM generate_series(1, 100000) i",
                "SELECT count(*) FROM t WHERE furrow.hash_code(aid) BETWEEN 1024 AND 2047",
            ]
            counts = []
            for query in queries:
                with cluster.connect() as new, new.transaction():
                    new.execute(query)
                    counts.append(one(new, touched))
            first, many, in_slice = counts
            rows.append(
                [f"{count:,}", str(first), f"{many / 100000:.3f}", f"1/{total / in_slice:.0f}"]
            )
            db.execute("DROP TABLE t")
    header = ["Rows", "A new connection's first lookup", "Each of 100,000", "One slice of 64"]
    yield Report("Index pages touched:", header, rows)
