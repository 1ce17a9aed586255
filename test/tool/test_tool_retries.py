"""A connection that is lost is retried, wherever that happens."""

import contextlib
import itertools
import select
import signal
import socket
import subprocess
import threading

import pytest
from effort import SEED, scaled, wait_until
from nodes import PLAIN, ROWS, SLICE, Site, finish, lines, rows

from devtools.cluster import PATIENCE_SECONDS, one

UPDATE = f"UPDATE plain SET n = n + 1 WHERE {SLICE}"
STRIDE = scaled(5, 1)


class Relay:
    """Passes bytes on to a cluster, and hangs up in place of one of the client's requests."""

    def __init__(self, cluster, cut_at):
        self.cluster, self.countdown = cluster, cut_at
        self.has_cut = False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _cuts(self, data):
        # A query begins with Q or P, and a start-up packet with a zero byte.
        if data[:1] not in b"QP":
            return False
        self.countdown -= 1
        self.has_cut |= self.countdown == -1
        return self.countdown == -1

    def _relay(self, client):
        server = socket.create_connection(("127.0.0.1", self.cluster.port))
        with client, server, contextlib.suppress(OSError):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data or (source is client and self._cuts(data)):
                    return
                (server if source is client else client).sendall(data)


def with_each_request_lost(site, arguments, until=None):
    """Runs a command again and again, losing a later request each time.

    Once the tool has said `until`, a lost connection ends it.
    """
    for cut_at in itertools.count(SEED % STRIDE, STRIDE):
        with contextlib.closing(Relay(site.cluster, cut_at)) as relay:
            process = site.start(*arguments, "-h", "127.0.0.1", "-p", relay.port)
            out, err = process.communicate(timeout=PATIENCE_SECONDS / 2)
        done = subprocess.CompletedProcess(arguments, process.returncode, out, err.decode())
        is_too_late = until is not None and until in done.stderr and "retrying" not in done.stderr
        assert done.returncode == (3 if is_too_late else 0), done.stderr
        if is_too_late or not relay.has_cut:
            assert cut_at > 20
            return
        assert "retrying" in done.stderr
        yield done


def test_run(site):
    site.db.execute(PLAIN)
    command = ["run", "--name", "x", "--slices", 1, "-c", UPDATE]
    for times, _ in enumerate(with_each_request_lost(site, command), 1):
        assert rows(site.db, "SELECT n, count(*) FROM plain GROUP BY n") == [(times, ROWS)]
        site.db.execute("DROP TABLE furrow_runs, furrow_progress")


def test_the_start_of_an_export(site):
    site.db.execute(PLAIN)
    command = ["export", "-t", "plain", "-F", "text", "-j", 2]
    for done in with_each_request_lost(site, command, until="consistency:"):
        assert len(lines(done.stdout)) == ROWS


@pytest.mark.usefixtures("nodes")
def test_the_start_of_a_placement(site):
    for done in with_each_request_lost(site, ["place", "-nt", "jobs", "--servers", "a"]):
        assert done.stdout.count(b"would move") == 6


def test_a_name_that_is_not_utf8_is_no_lost_connection(site):
    site.db.execute(PLAIN)
    done = site.tool("run", "--name", "x", "-c", UPDATE, "--progress-schema", "\udcc3", status=1)
    assert "retrying" not in done.stderr


def test_an_immediate_shutdown_between_two_slices(fresh):
    """The tool's next write fails while the server's last warning is still unread."""
    with Site(fresh) as site:
        site.db.execute(PLAIN)
        process = site.start(
            "run", "--name", "x", "--slices", 2, "-j", 1, "--sleep", 1, "-c", UPDATE
        )
        wait_until(lambda: one(site.db, "SELECT max(n) FROM plain") == 1)
        process.send_signal(signal.SIGSTOP)
        fresh.stop(signal.SIGQUIT)
        fresh.start()
        process.send_signal(signal.SIGCONT)
        finish(process)
        assert rows(site.connect(), "SELECT n, count(*) FROM plain GROUP BY n") == [(1, ROWS)]
