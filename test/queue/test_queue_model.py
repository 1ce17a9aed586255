"""Racing workers, rollbacks and kill -9, against a model of what an ordered queue promises.

Each call is logged in its own transaction, after it returns. So the log holds just what
committed, and a call that saw another's commit comes after it.
"""

import os
import random
import signal
import threading
from collections import Counter, defaultdict
from datetime import timedelta

import psycopg
import pytest
from effort import SEED, scaled, wait_until
from logs import check_log
from queue_fixtures import *  # noqa: F403
from queue_work import call, counts

from devtools.cluster import one

RETRY_DELAY = timedelta(milliseconds=10)
LOG = """CREATE TABLE log (n bigserial, what text, id bigint, key text, unique_key text,
             attempt int, began timestamptz, ended timestamptz DEFAULT clock_timestamp())"""
SEND = """INSERT INTO log (what, id, key, unique_key)
          SELECT 'send', *, %(key)s, %(unique)s FROM furrow.send('q', to_jsonb(%(priority)s),
              %(key)s, %(delay)s, %(priority)s, %(unique)s)"""
CLAIM = "SELECT id, attempt, receipt, payload FROM furrow.claim('q', %s, %s, wait => %s)"
CALLS = {
    "ack": "ack('q', ARRAY[%(receipt)s])",
    "fail": "fail('q', ARRAY[%(receipt)s], 'no')",
    "give back": "release('q', ARRAY[%(receipt)s], count_attempt => false)",
    "extend": "extend('q', ARRAY[%(receipt)s], '20 ms')",
    "cancel": "cancel('q', ARRAY[%(id)s + 1])",
}


def send_some(db, dice):
    for _ in range(dice.randint(1, 4)):
        job = {
            "key": dice.choice([None, *"abcdef"]),
            "delay": dice.choice(["0", "0", "0", "5 ms"]),
            "priority": dice.randint(-1, 1),
            "unique": dice.choice([None] * 20 + ["u", "v"]),
        }
        with db.transaction(force_rollback=dice.random() < 0.1):
            db.execute(SEND, job)


def claim_some(db, count, lease, wait):
    jobs = db.execute(CLAIM, [count, lease, wait]).fetchall()
    priorities = [priority for *_, priority in jobs]
    assert priorities == sorted(priorities, reverse=True)
    for id, attempt, *_ in jobs:
        db.execute("INSERT INTO log (what, id, attempt) VALUES ('claim', %s, %s)", [id, attempt])
    return jobs


def settle_one(db, what, job):
    id, attempt, receipt, _ = job
    db.execute(
        f"""INSERT INTO log (what, id, attempt, began)
            SELECT %(what)s, %(id)s + {int(what == "cancel")}, %(attempt)s, statement_timestamp()
            FROM furrow.{CALLS[what]} settled WHERE settled = 1""",
        {"what": what, "id": id, "attempt": attempt, "receipt": receipt},
    )


def act(db, dice):
    if dice.random() < 0.25:
        with db.transaction(force_rollback=dice.random() < 0.2):
            send_some(db, dice)
        return

    with db.transaction(force_rollback=dice.random() < 0.1):
        jobs = claim_some(db, dice.randint(1, 4), dice.choice(["2 ms", "200 ms"]), "5 ms")
    for job in jobs:
        with db.transaction(force_rollback=dice.random() < 0.1):
            if dice.random() < 0.2:
                db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            for what in dice.choices(list(CALLS), [12, 2, 2, 2, 1], k=dice.randint(1, 2)):
                settle_one(db, what, job)


def work(cluster, seed, tally, stop):
    dice = random.Random(seed)
    while not stop.is_set():
        try:
            with cluster.connect({"application_name": "worker", "deadlock_timeout": "50ms"}) as db:
                while not stop.is_set():
                    act(db, dice)
                    tally["acts"] += 1
        except psycopg.OperationalError:
            stop.wait(0.01)


def check(log):
    """Replays the log, and returns how often each rule was put to the test."""
    jobs, ended, tested = {}, set(), Counter()
    lines = defaultdict(set)
    attempts, not_before, holders = Counter(), {}, {}

    # A sender learns its place before it logs, so the lines are known only from the whole log.
    for what, id, key, unique_key, *_ in log:
        if what == "send" and id not in jobs:
            jobs[id] = key, unique_key
            lines[key].add(id)

    for what, id, _, unique_key, attempt, began, finished in log:
        key, its_unique_key = jobs[id]
        if what == "send":
            assert unique_key == its_unique_key
            if unique_key is not None and id not in ended:
                tested["duplicates"] += holders.get(unique_key) == id
                assert holders.setdefault(unique_key, id) == id, "two jobs with a unique key"
            continue

        assert id not in ended, "a job came back"
        tested[what] += 1
        if what == "claim":
            attempts[id] += 1
            assert key is None or id == min(lines[key]), "out of order"
            assert finished >= not_before.get(id, finished), "no back-off"
            tested["with others waiting"] += key is not None and len(lines[key]) > 1
        assert what == "cancel" or attempt == attempts[id], "a stale receipt, or a wrong count"
        if what == "give back":
            attempts[id] -= 1
        elif what == "fail":
            not_before[id] = began + RETRY_DELAY / 2
        elif what in ("ack", "cancel"):
            ended.add(id)
            lines[key].remove(id)
            holders.pop(its_unique_key, None)
    assert ended == jobs.keys(), "a job was lost"
    return tested


@pytest.mark.parametrize(("history", "marks"), [("0", 8192), ("50 ms", 16)])
def test_the_model(fresh, background, history, marks):
    """With few marks they are lost all the time. With many, a job that they hid stays hidden."""
    tally, stop = Counter(), threading.Event()
    victim = "SELECT max(pid) FROM pg_stat_activity WHERE application_name = 'worker'"
    fresh.start({"furrow.queue_marks": marks})
    with fresh.connect() as db:
        delays = {"retry_delay": RETRY_DELAY, "max_retry_delay": 2 * RETRY_DELAY}
        call(db, "create_queue", 3, 10000, ordered=True, history=history, **delays)
        db.execute(LOG)

    def progress(acts):
        goal = tally["acts"] + acts
        wait_until(lambda: tally["acts"] > goal or any(worker.done() for worker in workers))

    workers = [background.submit(work, fresh, SEED + n, tally, stop) for n in range(6)]
    try:
        for _ in range(scaled(1, 50)):
            progress(400)
            with fresh.connect() as db:
                os.kill(wait_until(lambda db=db: one(db, victim)), signal.SIGKILL)
            wait_until(lambda: "ready to accept" in fresh.log.read_text().partition("signal 9")[2])
            check_log(fresh, killed=1)
        with fresh.connect() as db:
            db.execute("REINDEX TABLE CONCURRENTLY furrow_queues.q")
            for _ in range(scaled(10, 200)):
                progress(150)
                db.execute("VACUUM furrow_queues.q")
                db.execute(f"SELECT pg_terminate_backend(({victim}))")
    finally:
        stop.set()
    for worker in workers:
        worker.result()

    with fresh.connect() as db:
        while counts(db) != (0, 0, 0, 0):
            jobs = claim_some(db, 100, "1 h", "20 s")
            assert jobs, "a job is stranded"
            for job in jobs:
                settle_one(db, "ack", job)
        columns = "what, id, key, unique_key, attempt, began, ended"
        tested = check(db.execute(f"SELECT {columns} FROM log ORDER BY n").fetchall())
    assert all(tested[rule] > 0 for rule in [*CALLS, "duplicates", "with others waiting"]), tested
