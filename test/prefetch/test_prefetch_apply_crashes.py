"""Publisher and subscriber agree after either has been killed while changes were read ahead."""

import os
import random
import signal

import psycopg
import pytest
from backlog import backlog_on, one_by_one
from differential import load
from effort import SEED, scaled, wait_until
from logs import check_log
from tables import FORCED

from devtools.cluster import IO_MODES, io_modes

ROUNDS = scaled(4, 50)

WORKER = "SELECT max(pid) FROM pg_stat_subscription"
SENDER = "SELECT max(pid) FROM pg_stat_replication"


def changes(rng, number):
    """None of them can be applied twice, or left out, unnoticed."""
    first = number * 211
    small = f"""UPDATE items SET n = n + 1, uid = gen_random_uuid() WHERE id = k;
        INSERT INTO parted VALUES (100000 + {number} * 1000 + i - {first}, gen_random_uuid());
        DELETE FROM whole WHERE id = k AND i % 5 = 0"""
    large = f"UPDATE parted SET uid = gen_random_uuid() WHERE id % 29 = {rng.randrange(29)}"
    statements = [
        one_by_one(small, 400, first),
        f"BEGIN; {large}; COMMIT",
        f"BEGIN; {large}; ROLLBACK",
        f"BEGIN; {large}; PREPARE TRANSACTION 'r{number}'",
    ]
    return [*statements, f"COMMIT PREPARED 'r{number}'"]


def answers(backlog, cluster):
    try:
        return backlog.ask(cluster, "SELECT true")
    except psycopg.OperationalError:
        return False


def kill(backlog, cluster, pid):
    """The postmaster then ends all other processes, and recovers."""
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "reinitializing" in cluster.log.read_text())
    wait_until(lambda: answers(backlog, cluster))
    check_log(cluster, killed=1)


@pytest.mark.parametrize("streaming", ["on", "parallel"])
def test_kills_during_catch_up(server, streaming):
    if streaming == "parallel" and server.major < 16:
        pytest.skip("parallel apply is new in 16")
    rng = random.Random(f"{SEED} {streaming}")
    requested = "SELECT blocks_requested FROM furrow.stats"
    with (
        backlog_on(server) as backlog,
        backlog.subscribed(f"streaming = {streaming}, two_phase = true"),
    ):
        for number in range(ROUNDS):
            load(backlog.subscriber, ["ALTER SUBSCRIPTION s DISABLE"])
            backlog.chill({**IO_MODES[rng.choice(io_modes(server))], **FORCED})
            load(backlog.publisher, changes(rng, number))
            backlog.enable()

            progress = rng.randrange(1, 900)
            wait_until(lambda least=progress: backlog.ask(backlog.subscriber, requested) > least)
            cluster, query = [(backlog.subscriber, WORKER), (backlog.publisher, SENDER)][number % 2]
            kill(backlog, cluster, backlog.ask(cluster, query))
            backlog.await_applied()
            backlog.assert_same()
