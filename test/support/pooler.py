"""PgBouncer in front of a cluster."""

import contextlib
import subprocess

import psycopg
from effort import wait_until

from devtools.host import as_server, free_port, need_packages


@contextlib.contextmanager
def pgbouncer(cluster):
    """Transaction pooling, which resets nothing between clients. Yields its port."""
    need_packages("pgbouncer")
    port, config = free_port(), cluster.home / "pgbouncer.ini"
    config.write_text(f"""[databases]
* = host=127.0.0.1 port={cluster.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
""")
    process = subprocess.Popen(as_server(["/usr/sbin/pgbouncer", "-q", config]))
    try:
        address = f"host=127.0.0.1 port={port} user=postgres".encode()
        wait_until(lambda: psycopg.pq.PGconn.ping(address) == psycopg.pq.Ping.OK)
        yield port
    finally:
        process.kill()
        process.wait()
