"""Logical replication from one test's database to another."""

import contextlib

from effort import wait_until
from nodes import checksum

from devtools.cluster import one

PUBLISHER = {"wal_level": "logical"}

# Or each table's first copy waits for seconds.
SUBSCRIBER = {"wal_retrieve_retry_interval": "10ms"}


@contextlib.contextmanager
def replicating(source, copy, what, options="enabled"):
    source.db.execute(f"CREATE PUBLICATION p FOR {what}")
    address = source.cluster.conninfo(source.name)
    copy.db.execute(
        f"CREATE SUBSCRIPTION {copy.name} CONNECTION '{address}' PUBLICATION p WITH ({options})"
    )
    try:
        wait_until(
            lambda: one(copy.db, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
        )
        yield
    finally:
        copy.db.execute(f"DROP SUBSCRIPTION {copy.name}")


def await_same(source, copy, table):
    wait_until(lambda: checksum(copy.db, table) == checksum(source.db, table))
