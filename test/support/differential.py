"""What the tests that compare generated queries with prefetch on and off have in common."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from effort import SEED, wait_until
from tables import FORCED

from devtools.cluster import INDEX_SCANS_ONLY


def load(cluster, schema):
    with cluster.connect() as connection:
        for statement in schema:
            connection.execute(statement)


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
