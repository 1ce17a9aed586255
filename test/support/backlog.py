"""A subscriber that has fallen behind, and has nothing cached."""

import contextlib

from differential import load
from effort import wait_until
from logs import CheckedCluster
from nodes import checksum
from subscriptions import PUBLISHER, SUBSCRIBER

from devtools.cluster import one

ROWS = 12000
SPARSE = "WITH (fillfactor = 10)"
COLUMNS = "id int NOT NULL, uid uuid, n int DEFAULT 0, pad text DEFAULT repeat('x', 300)"
FILL = f"SELECT i * 2, md5(i::text)::uuid FROM generate_series(1, {ROWS}) i ORDER BY hashint4(i)"
TABLES = ["items", "parted", "whole"]

BOTH = {"max_prepared_transactions": 4, "wal_receiver_status_interval": "1s"}
STREAMING = {"logical_decoding_work_mem": "64kB"}


def _filled(table):
    return [
        f"INSERT INTO {table} (id, uid) {FILL}",
        f"ALTER TABLE {table} ADD PRIMARY KEY (id) {SPARSE}",
        f"CREATE INDEX ON {table} (uid) {SPARSE}",
    ]


def _schema(partitioned):
    """The subscriber's "parted" has partitions, one with its columns in another order."""
    parted = [
        f"CREATE TABLE parted ({COLUMNS}) PARTITION BY RANGE (id)",
        "CREATE TABLE low (pad text, n int, uid uuid, id int NOT NULL)",
        "ALTER TABLE parted ATTACH PARTITION low FOR VALUES FROM (0) TO (12000)",
        "CREATE TABLE high PARTITION OF parted DEFAULT",
    ]
    return [
        *(f"CREATE TABLE {table} ({COLUMNS})" for table in ("items", "whole")),
        *(parted if partitioned else [f"CREATE TABLE parted ({COLUMNS})"]),
        *(statement for table in TABLES for statement in _filled(table)),
        "ALTER TABLE whole REPLICA IDENTITY FULL",
        "VACUUM (FREEZE, ANALYZE)",
    ]


class Backlog:
    """Two servers with the same rows. A subscription starts out disabled."""

    def __init__(self, publisher, subscriber):
        self.publisher = publisher.create({**PUBLISHER, **BOTH, **STREAMING})
        self.subscriber = subscriber.create({**SUBSCRIBER, **BOTH})
        load(publisher, [*_schema(False), "CREATE PUBLICATION p FOR ALL TABLES"])
        load(subscriber, _schema(True))

    def ask(self, cluster, query):
        with cluster.connect() as connection:
            return one(connection, query)

    @contextlib.contextmanager
    def subscribed(self, options="binary = false"):
        subscribe = f"""CREATE SUBSCRIPTION s CONNECTION '{self.publisher.conninfo()}'
            PUBLICATION p WITH (copy_data = false, enabled = false, {options})"""
        load(self.subscriber, [subscribe])
        try:
            yield
        finally:
            load(self.subscriber, ["DROP SUBSCRIPTION s"])

    def chill(self, settings):
        """Restarts the subscriber, and drops its tables from the kernel's cache."""
        self.subscriber.start({**SUBSCRIBER, **BOTH, **settings})
        files = "SELECT oid::regclass::text FROM pg_class WHERE relkind ~ '[ri]' AND oid >= 16384"
        with self.subscriber.connect() as db:
            self.subscriber.drop_from_kernel_cache(db, [name for (name,) in db.execute(files)])

    def enable(self):
        load(self.subscriber, ["ALTER SUBSCRIPTION s ENABLE"])

    def await_applied(self):
        """Reads nothing on the subscriber that the changes need."""
        load(
            self.publisher,
            ["SET synchronous_commit = on", "UPDATE items SET n = n + 1 WHERE id = 2"],
        )
        last = "SELECT n FROM items WHERE id = 2"
        wait_until(lambda: self.ask(self.subscriber, last) == self.ask(self.publisher, last))

    def assert_same(self):
        with self.publisher.connect() as source, self.subscriber.connect() as copy:
            for table in TABLES:
                assert checksum(copy, table) == checksum(source, table), table


@contextlib.contextmanager
def backlog_on(server):
    with CheckedCluster(server) as publisher, CheckedCluster(server) as subscriber:
        yield Backlog(publisher, subscriber)


def one_by_one(statement, count, first=0):
    """A transaction for each change. `k` is scattered over the ids that there are, but never 2."""
    return f"""DO $$ DECLARE k int; BEGIN FOR i IN {first + 1}..{first + count} LOOP
        k = i * 7919 % {ROWS - 1} * 2 + 4; {statement}; COMMIT; END LOOP; END $$"""
