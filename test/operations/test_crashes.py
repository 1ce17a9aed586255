"""kill -9 during mixed index, tablet and queue work, beside a standby that answers queries."""

import contextlib
import itertools
import os
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import crash_work as work
import index_work
import psycopg
import pytest
from bare import BareServer
from effort import SEED, scaled, wait_until
from logs import CheckedCluster, check_log
from standby_reader import Reader

from devtools.cluster import one

ROUNDS = scaled(5, 200)

# So few buffers that changed pages reach the files at any moment, and not only at checkpoints.
BOTH = {"shared_buffers": "2MB", "jit": "off"}
STANDBY = {**BOTH, "primary_slot_name": "standby", "wal_retrieve_retry_interval": "20ms"}
PATIENT = {"hot_standby_feedback": "on", "max_standby_streaming_delay": -1}
IMPATIENT = {"hot_standby_feedback": "off", "max_standby_streaming_delay": 0}

# The rounds go on until each of these has happened.
EVENTS = {
    "acks",
    "builds",
    "checkpoints",
    "commits",
    "leaves added",
    "recoveries cut off",
    "recoveries without the library",
    "rollbacks",
    "standby answers",
    "tablet splits",
    "transactions cut off",
    "vacuums",
}


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return "Z", 0
    return state, int(parent)


def kill_all(cluster):
    """The postmaster is held still meanwhile, so that it neither forks nor warns its children."""
    postmaster = int((cluster.data / "postmaster.pid").read_text().split()[0])
    os.kill(postmaster, signal.SIGSTOP)
    try:
        wait_until(lambda: state_and_parent(postmaster)[0] == "T")
        everyone = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        children = [pid for pid in everyone if state_and_parent(pid)[1] == postmaster]
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in children))
    finally:
        cluster.stop(signal.SIGKILL)


def await_log(cluster, text):
    wait_until(lambda: text in cluster.log.read_text())


class Trial:
    def __init__(self, primary, standby):
        self.primary = primary
        self.standby = standby
        self.bare = BareServer(primary.server)
        self.rng = random.Random(SEED)
        self.writers = [work.Writer(number, SEED) for number in range(work.WRITERS)]
        self.tally = Counter()
        self.reader = Reader(standby, self.tally)
        self.killed = 0  # processes whose death the primary has logged since the last check
        self.leaves = {}
        self.backends = []
        self.checkpointer = None
        self.tasks = []

    def events(self):
        return sum((writer.tally for writer in self.writers), self.tally.copy())

    def await_more(self, event, count):
        goal = self.events()[event] + count

        def reached():
            for task in self.tasks:
                if task.done():
                    task.result()
            return self.events()[event] >= goal

        wait_until(reached)

    def kill_backend(self):
        self.killed += 1
        os.kill(self.rng.choice(self.backends), signal.SIGKILL)
        await_log(self.primary, "ready to accept connections")

    def kill_checkpointer_and_recovery(self):
        self.killed += 1
        os.kill(self.checkpointer, signal.SIGKILL)
        await_log(self.primary, "automatic recovery in progress")
        wait_until(lambda: "redo " in self.primary.log.read_text())
        self.kill_postmaster()
        self.tally["recoveries cut off"] += "while in recovery" in self.primary.log.read_text()

    def kill_postmaster(self):
        kill_all(self.primary)
        self.primary.start()

    def kill_standby(self):
        self.reader.expect_kill()
        kill_all(self.standby)
        self.standby.start({**STANDBY, **self.rng.choice([PATIENT, IMPATIENT])})
        self.reader.is_up.set()
        self.await_more("standby answers", 1)

    def kill_both_and_lose_the_library(self):
        # First the standby, which thus has WAL still to receive.
        self.reader.expect_kill()
        kill_all(self.standby)
        self.await_more("commits", 3)
        kill_all(self.primary)
        self.stop_reading.set()
        self.reading.result()

        usual = [(each, each.server, each.settings) for each in (self.primary, self.standby)]
        for cluster, _, settings in usual:
            cluster.server = self.bare
            cluster.start({**settings, "shared_preload_libraries": ""})
        for cluster in (self.primary, self.standby):
            # Where the extension exists, PostgreSQL 18 needs the library to plan any join.
            with cluster.connect(database="template1") as db:
                with pytest.raises(psycopg.errors.UndefinedFile):
                    db.execute("LOAD 'pg_furrow'")
                if cluster is self.primary:
                    index_work.catch_up(db)
        assert "redo done" in self.primary.log.read_text()
        for cluster, server, settings in usual:
            cluster.server = server
            cluster.start(settings)
        self.reader.is_up.set()
        self.tally["recoveries without the library"] += 1

    def crash(self, kill):
        settings = dict(work.SESSION)
        if self.rng.random() < 0.3:
            settings["wal_consistency_checking"] = "generic"
            self.tally["rounds with pages compared"] += 1
        janitor, *sessions = [self.primary.connect(settings) for _ in range(1 + work.WRITERS)]
        self.backends = [db.info.backend_pid for db in (janitor, *sessions)]
        self.checkpointer = one(
            janitor, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"
        )

        # The tables swell and shrink, so that pages are split, merged and reused for ever.
        rows = 1200 if self.tally["rounds"] % 22 < 11 else 100
        stop, self.stop_reading = Event(), Event()
        dice = [random.Random(self.rng.random()) for _ in range(2)]
        with ThreadPoolExecutor(2 + work.WRITERS) as pool:
            self.reading = pool.submit(self.reader.read, self.stop_reading, dice[0])
            self.tasks = [
                self.reading,
                pool.submit(work.maintain, janitor, stop, dice[1], self.tally, self.reader.dropped),
            ]
            for writer, db in zip(self.writers, sessions, strict=True):
                self.tasks.append(pool.submit(writer.work, db, stop, rows))
            try:
                self.await_more("commits", self.rng.randint(10, 50))
                self.await_more("standby answers", 1)
                kill()
            except BaseException:
                # Or a task could wait for ever on a lock that the standby has replayed.
                self.standby.stop(signal.SIGQUIT)
                raise
            finally:
                stop.set()
                self.stop_reading.set()
        for task in self.tasks:
            task.result()
        self.tally["rounds"] += 1

    def check(self):
        with self.primary.connect() as primary, self.standby.connect() as standby:
            for writer in self.writers:
                writer.resolve(primary)
            index_work.catch_up(primary)
            for db in (standby, primary):
                work.check_contents(db, self.writers)
                leaves = work.check_indexes(db)
            work.check_claims(primary, self.writers)
            work.tidy(primary, self.writers[0])

        for file in leaves.keys() & self.leaves.keys():
            change = leaves[file] - self.leaves[file]
            self.tally["leaves added" if change > 0 else "leaves merged"] += abs(change)
        self.leaves = leaves

    def check_logs(self):
        check_log(self.primary, self.killed)
        check_log(self.standby)
        self.killed = 0


@contextlib.contextmanager
def showing_logs(*clusters):
    try:
        yield
    except Exception:
        for cluster in clusters:
            print(cluster.log.read_text()[-4000:])
        raise


def test_kill_9_loses_and_invents_nothing(server):
    with (
        CheckedCluster(server) as primary,
        CheckedCluster(server) as standby,
        showing_logs(primary, standby),
    ):
        with primary.create(BOTH).connect() as db:
            work.create(db)
            db.execute("SELECT pg_create_physical_replication_slot('standby', true)")
        trial = Trial(primary, standby.follow(primary, {**STANDBY, **PATIENT}))
        with primary.connect() as db:
            work.tidy(db, trial.writers[0])
        trial.check()

        for kill in itertools.cycle(
            [
                trial.kill_backend,
                trial.kill_checkpointer_and_recovery,
                trial.kill_standby,
                trial.kill_postmaster,
                trial.kill_both_and_lose_the_library,
            ]
        ):
            trial.check_logs()
            missing = EVENTS - (+trial.events()).keys()
            if trial.tally["rounds"] >= ROUNDS and not missing:
                break
            assert trial.tally["rounds"] < ROUNDS + 30, f"there were no {missing}"
            print(f"round {trial.tally['rounds'] + 1}: {kill.__name__}")
            trial.crash(kill)
            trial.check()
        print(dict(sorted(trial.events().items())))

        # How many queries replay cancels depends on the standby's speed, but it needs WAL to do so.
        changes = sum(trial.events()[event] for event in ("commits", "vacuums", "builds"))
        assert trial.tally["standby conflicts"] <= changes


def test_stock_drops_an_index_under_a_standbys_planner(server):
    """The race that the reader is excused is PostgreSQL's own: here are B-trees and no library.

    DROP INDEX CONCURRENTLY waits for whoever has the table locked, but only on the primary. A
    standby's planner may have listed the table's indexes, and not yet have locked each.
    """
    stock = {"shared_preload_libraries": ""}
    with CheckedCluster(server) as primary, CheckedCluster(server) as standby:
        with primary.create(stock).connect() as db:
            db.execute(
                """DROP EXTENSION pg_furrow; CREATE TABLE t (a int, b int);
                   CREATE INDEX first ON t (a); CREATE INDEX second ON t (b)"""
            )
            second = one(db, "SELECT 'second'::regclass::oid")
        standby.follow(primary, {**stock, **PATIENT})

        with (
            primary.connect() as db,
            standby.connect() as watcher,
            standby.connect() as reader,
            ThreadPoolExecutor() as pool,
            primary.connect() as holder,
        ):
            # This locks the first index and not its table, and so holds the planner in that gap.
            holder.execute("BEGIN; ALTER INDEX first SET TABLESPACE pg_default")
            index_work.catch_up(db)
            query = pool.submit(reader.execute, "SELECT FROM t")
            wait_until(lambda: one(watcher, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            db.execute("DROP INDEX CONCURRENTLY second")
            holder.execute("COMMIT")
            assert str(query.exception()) == f"could not open relation with OID {second}"
