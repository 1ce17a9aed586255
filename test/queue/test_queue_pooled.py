"""A queue behind a pooler that gives each transaction to another backend."""

import psycopg
from pooler import pgbouncer
from queue_work import ack, claim, counts, create, send, settle

from devtools.cluster import one


def test_a_queue_through_pgbouncer(site):
    with pgbouncer(site.cluster) as port:
        address = f"host=127.0.0.1 port={port} user=postgres dbname={site.name}"
        options = {"autocommit": True, "prepare_threshold": None}
        with psycopg.connect(address, **options) as db, psycopg.connect(address, **options) as peer:
            # Makes the pooler open a second connection.
            with peer.transaction():
                backends = {one(peer, "SELECT pg_backend_pid()")}
                create(db)
            ids, done = send(db, 50), []

            while jobs := claim(db, 7):
                backends.add(one(db, "SELECT pg_backend_pid()"))
                assert settle(db, "extend", jobs) == ack(peer, jobs) == len(jobs)
                done += jobs
                send(peer, delay="1 h")
            assert (sorted(done), counts(db)) == (ids, (0, 0, 8, 0))
            assert len(backends) == 2
