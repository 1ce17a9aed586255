"""Runs the worker that the manual prints, as a process of its own."""

import subprocess
import sys

from effort import wait_until
from manual import Page
from nodes import rows
from queue_fixtures import *  # noqa: F403
from queue_work import call

from devtools.cluster import one

MAIN = """
import sys, time

def handler(payload):
    if payload == "bad":
        raise ValueError("no route to host")
    if payload == "endless":
        time.sleep(3600)

work(sys.argv[1], "q", handler, lease=1.5)
"""


def test_the_worker_in_the_manual(db, queue_cluster):
    [source] = [
        block.text for block in Page("docs/queue.md").blocks() if block.language == "python"
    ]
    call(db, "create_queue", max_attempts=2, retry_delay="10 ms", history="1 h")
    jobs = "SELECT state, attempts, last_error FROM furrow.jobs('q') ORDER BY id"
    settled = [("done", 1, None), ("dead", 2, "ValueError('no route to host')")]

    with subprocess.Popen(
        [sys.executable, "-c", source + MAIN, queue_cluster.conninfo()]
    ) as worker:
        try:
            wait_until(lambda: one(db, "SELECT waiting_claims FROM furrow.queue_metrics"))
            call(db, "send", ['"good"', '"bad"'])
            wait_until(lambda: rows(db, jobs) == settled)

            call(db, "send", '"endless"')
            lease = "SELECT max(leased_until) FROM furrow.jobs('q', 'leased')"
            first = wait_until(lambda: one(db, lease))
            wait_until(lambda: (one(db, lease) or first) > first)
            worker.terminate()
            assert worker.wait(60) == 0
        finally:
            worker.kill()
    assert rows(db, jobs) == [*settled, ("ready", 0, None)]
