"""What the tests that compare generated queries with prefetch on and off have in common."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import zip_longest
from threading import Event

import pytest
from effort import SEED, wait_until
from tables import FORCED
from wire import describe

from devtools.cluster import INDEX_SCANS_ONLY, IO_MODES, io_modes

# A pool of a small part of the data. Each process's share of it must still allow for reading ahead.
TINY_POOL = {
    "shared_buffers": "2MB",
    "max_connections": 8,
    "max_worker_processes": 2,
    "max_wal_senders": 0,
    "autovacuum_max_workers": 1,
    "log_min_error_statement": "panic",
}

# Under direct I/O a read in flight needs a pin, and in a smaller pool a backend has none to spare.
DIRECT_POOL = {"shared_buffers": "8MB"}


def load(cluster, schema):
    with cluster.connect() as connection:
        for statement in schema:
            connection.execute(statement)


def start_with_tiny_pool(cluster, mode):
    slots = {"autovacuum_worker_slots": 1} if cluster.server.major >= 18 else {}
    direct = DIRECT_POOL if mode.startswith("direct") else {}
    cluster.start({**IO_MODES[mode], **TINY_POOL, **slots, **direct})


def share_of(total, server, mode):
    """Where there is direct I/O it gets a quarter of the scripts, as each read is much slower."""
    if len(io_modes(server)) == 1:
        return total
    return total // 4 if mode.startswith("direct") else total - total // 4


def without_uuids(messages):
    """An error shows the row that has failed, with its random ones."""
    uuid = rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    return [(kind, re.sub(uuid, b"uuid", body)) for kind, body in messages]


def assert_same_messages(forced, stock):
    """Shows the first difference. pytest would take minutes to explain two long lists."""
    if forced == stock:
        return
    first = next(n for n, (a, b) in enumerate(zip_longest(forced, stock)) if a != b)
    lines = [f"message {first} differs"]
    for name, messages in (("with prefetch", forced), ("without", stock)):
        lines.append(f"{name}, from message {max(first - 2, 0)} of {len(messages)}:")
        lines += [f"    {describe(message)}" for message in messages[max(first - 2, 0) : first + 4]]
    pytest.fail("\n".join(lines), pytrace=False)


@contextmanager
def writing(cluster, write):
    stop = Event()
    writes = []

    def keep_writing():
        rng = random.Random(SEED)
        with cluster.connect({**INDEX_SCANS_ONLY, **FORCED}) as connection:
            while not stop.is_set():
                writes.append(connection.execute(write(rng)).statusmessage)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            yield
            wait_until(lambda: len(writes) > 5 or writer.done())
        finally:
            stop.set()
        writer.result()
