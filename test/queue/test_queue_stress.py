"""Every job is accounted for, whatever happens to the workers and the server."""

import random
import signal
import threading
from collections import Counter

import psycopg
import pytest
from effort import SEED, wait_until
from queue_fixtures import *  # noqa: F403
from queue_work import claim, counts, create, send, settle

from devtools.cluster import one

# Neither has a unique key: a second acknowledgement has to show, not fail.
LEDGERS = "CREATE TABLE sent (id bigint); CREATE TABLE done (id bigint)"
UNACCOUNTED = """SELECT count(*) FROM ((TABLE sent EXCEPT ALL TABLE done)
                                       UNION ALL (TABLE done EXCEPT ALL TABLE sent)) odd"""


def finish(db, jobs):
    for id, receipt in jobs.items():
        db.execute("INSERT INTO done SELECT %s WHERE furrow.ack('q', %s) = 1", [id, [receipt]])


def act(db, dice, events):
    roll = dice.random()
    if roll < 0.3:
        with db.transaction(force_rollback=dice.random() < 0.2):
            ids = send(db, dice.randint(1, 10), dice.choice([None, "a", "b"]))
            db.execute("INSERT INTO sent SELECT unnest(%s::bigint[])", [ids])
        return

    with db.transaction(force_rollback=roll < 0.4):
        jobs = claim(db, dice.randint(1, 10), dice.choice(["2 ms", "200 ms"]))
    if roll > 0.9:
        settle(db, dice.choice(["release", "extend"]), jobs, "1 ms")
    with db.transaction(force_rollback=dice.random() < 0.2):
        finish(db, jobs)
    events["claims"] += bool(jobs)


def work(cluster, seed, events, stop):
    dice = random.Random(seed)
    while not stop.is_set():
        try:
            with cluster.connect({"application_name": "worker"}) as db:
                while not stop.is_set():
                    act(db, dice, events)
        except psycopg.OperationalError:
            events["lost connections"] += 1
            stop.wait(0.01)


def test_killed_workers_rollbacks_and_a_crash(fresh, background):
    events, stop = Counter(), threading.Event()
    kill = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
              WHERE application_name = 'worker' ORDER BY random() LIMIT 1"""
    with fresh.connect() as db:
        create(db, slices=24, max_attempts=1000)
        db.execute(LEDGERS)

    workers = [background.submit(work, fresh, SEED + n, events, stop) for n in range(8)]
    try:
        # After the crash there are fewer marks than slices, so they are lost all the time.
        for next_settings in ({"furrow.queue_marks": 16}, None):
            with fresh.connect() as db:
                for _ in range(15):
                    goal = events["claims"] + 30
                    wait_until(lambda goal=goal: events["claims"] > goal)
                    db.execute(kill)
            if next_settings:
                fresh.stop(signal.SIGQUIT)
                fresh.start(next_settings)
    finally:
        stop.set()
    for worker in workers:
        worker.result()
    assert events["lost connections"] >= 20
    assert "automatic recovery" in fresh.log.read_text()

    with fresh.connect() as db:
        wait_until(lambda: finish(db, claim(db, 1000)) or counts(db) == (0, 0, 0, 0))
        assert one(db, "SELECT count(*) FROM done") > 1000
        assert one(db, UNACCOUNTED) == 0


@pytest.mark.parametrize("slices", [1, 4])
def test_marks_stay_true_at_full_speed(db, queue_cluster, tmp_path, slices):
    """No lease runs out and no mark is lost here, so a job that a race hid would stay hidden."""
    create(db, slices=slices)
    db.execute(LEDGERS)
    script = tmp_path / "script.sql"
    script.write_text(
        """\\set undo random(1, 10)
           BEGIN;
           INSERT INTO sent SELECT unnest(furrow.send('q', ARRAY['1', '2']));
           INSERT INTO done SELECT id FROM furrow.claim('q', 3, '1 h')
               WHERE furrow.ack('q', ARRAY[receipt]) = 1;
           \\if :undo = 1
               ROLLBACK;
           \\else
               COMMIT;
           \\endif
        """
    )
    options = ["--client=8", "--jobs=2", "--transactions=500", f"--random-seed={SEED}"]
    queue_cluster.client("pgbench", "--no-vacuum", "--protocol=prepared", "-f", script, *options)
    finish(db, claim(db, 10000))
    assert one(db, "SELECT count(*) FROM done") > 6000
    assert (counts(db), one(db, UNACCOUNTED)) == ((0, 0, 0, 0), 0)
