"""One crash round: mixed work, one of several kills, and the checks of both servers."""

import os
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import crash_tables
import crash_work as work
import crash_writes
import index_work
from crash_pair import IMPATIENT, PATIENT, STANDBY, kill_all
from effort import SEED, wait_until
from logs import check_log
from standby_reader import Reader

from devtools.cluster import one


def await_log(cluster, text):
    wait_until(lambda: text in cluster.log.read_text())


class Trial:
    def __init__(self, pair):
        """The pair's primary must be running, and its standby not yet made."""
        self.pair = pair
        self.rng = random.Random(SEED)
        self.clients = work.Clients(SEED)
        self.tally = Counter()
        self.killed = 0  # processes whose death the primary has logged since the last check
        self.leaves = {}
        self.backends = []
        self.checkpointer = None
        self.reader = None
        self.tasks = []

        with pair.primary.connect() as db:
            self.has_amcheck = work.create(db)
            self.clients.tidy(db)
        pair.make_standby()

    def events(self):
        return sum((writer.tally for writer in self.clients.writers), self.tally.copy())

    def await_more(self, event, count):
        def so_far():
            return self.tally[event] + sum(each.tally[event] for each in self.clients.writers)

        goal = so_far() + count

        def reached():
            for task in self.tasks:
                if task.done():
                    task.result()
            return so_far() >= goal

        wait_until(reached)

    def kill_backend(self):
        self.killed += 1
        os.kill(self.rng.choice(self.backends), signal.SIGKILL)
        await_log(self.pair.primary, "ready to accept connections")

    def kill_checkpointer_and_recovery(self):
        primary = self.pair.primary
        self.killed += 1
        os.kill(self.checkpointer, signal.SIGKILL)
        await_log(primary, "automatic recovery in progress")
        await_log(primary, "redo ")
        self.kill_postmaster()
        self.tally["recoveries cut off"] += "while in recovery" in primary.log.read_text()

    def kill_postmaster(self):
        kill_all(self.pair.primary)
        self.pair.primary.start()

    def kill_standby(self):
        self.reader.expect_kill()
        kill_all(self.pair.standby)
        self.pair.standby.start({**STANDBY, **self.rng.choice([PATIENT, IMPATIENT])})
        self.reader.is_up.set()
        self.await_more("standby answers", 1)

    def kill_both_and_lose_the_library(self):
        # First the standby, which thus has WAL still to receive.
        self.reader.expect_kill()
        kill_all(self.pair.standby)
        self.await_more("commits", 3)
        kill_all(self.pair.primary)
        self.stop_tasks()
        self.pair.recover_without_the_library()
        self.tally["recoveries without the library"] += 1

    def kill_primary_and_promote(self):
        """The reader stays connected, and the queues are tried before anything else writes."""
        kill_all(self.pair.primary)
        self.pair.promote()
        self.stop_tasks()
        with self.pair.primary.connect() as db:
            self.clients.resolve(db)
            self.clients.check_contents(db)
            self.tally["jobs in line after a promotion"] += self.clients.check_claims(db)
        self.pair.replace_standby()
        self.tally["promotions"] += 1

    def stop_tasks(self):
        self.stop.set()
        wait_until(lambda: all(task.done() for task in self.tasks))
        for task in self.tasks:
            task.result()

    def connect_clients(self, synchronous):
        """Returns the janitor's session and the writers'."""
        settings = {**work.SESSION, "synchronous_commit": "on" if synchronous else "local"}
        if self.rng.random() < 0.3:
            settings["wal_consistency_checking"] = "generic"
            self.tally["rounds with pages compared"] += 1
        janitor = self.pair.primary.connect(settings)
        if synchronous:
            self.pair.await_synchronous_standby(janitor)

        # One writer in each round is left to find that its reads do not wait.
        unforced = self.rng.randrange(work.WRITERS)
        sessions = [
            self.pair.primary.connect({**settings, "furrow.debug_force_prefetch": n != unforced})
            for n in range(work.WRITERS)
        ]
        self.backends = [db.info.backend_pid for db in (janitor, *sessions)]
        self.checkpointer = one(
            janitor, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"
        )
        return janitor, sessions

    def count_prefetch(self):
        """A crash loses the server's counts."""
        with self.pair.primary.connect() as db:
            blocks = crash_writes.take_prefetch_counts(db)
        self.tally.update({f"blocks for {kind}": blocks[kind] for kind in crash_writes.KINDS})

    def crash(self, kill):
        janitor, sessions = self.connect_clients(kill == self.kill_primary_and_promote)

        # The tables swell and shrink, so that pages are split, merged and reused for ever.
        rows = 1000 if self.tally["rounds"] % 40 < 20 else 100
        self.stop = Event()
        self.reader = Reader(self.pair.standby, self.tally)
        dice = [random.Random(self.rng.random()) for _ in range(2)]
        with ThreadPoolExecutor(2 + work.WRITERS) as pool:
            self.tasks = [
                pool.submit(self.reader.read, self.stop, dice[0]),
                pool.submit(
                    work.maintain, janitor, self.stop, dice[1], self.tally, self.reader.dropped
                ),
            ]
            for writer, db in zip(self.clients.writers, sessions, strict=True):
                self.tasks.append(pool.submit(writer.work, db, self.stop, rows))
            try:
                self.await_more("commits", self.rng.randint(5, 25))
                self.await_more("standby answers", 1)
                self.count_prefetch()
                kill()
                self.stop_tasks()
            except BaseException:
                self.pair.show_activity()
                # Or a task could wait for ever, for the standby or on a lock that it has replayed.
                self.stop.set()
                for cluster in (self.pair.standby, self.pair.primary):
                    cluster.stop(signal.SIGQUIT)
                raise
        self.tally["rounds"] += 1

    def check_server(self, db):
        """Returns the number of leaves in each furrow index's file."""
        self.clients.check_contents(db)
        if self.has_amcheck:
            self.tally["B-trees checked"] += crash_writes.check_b_trees(db)
        return crash_tables.check_indexes(db)

    def check(self):
        with self.pair.primary.connect() as primary:
            self.clients.resolve(primary)

            # Until the standby has caught up, replay may cancel even a login.
            index_work.catch_up(primary)
            with self.pair.standby.connect() as standby:
                blocks = crash_writes.take_prefetch_counts(standby)
                self.tally["blocks for the standby"] += sum(blocks.values())
                for queue in self.clients.queues:
                    queue.check_refusal(standby)
                self.check_server(standby)

            leaves = self.check_server(primary)
            self.tally["jobs in line"] += self.clients.check_claims(primary)
            self.clients.tidy(primary)
            if self.tally["rounds"] % 5 == 1:
                primary.execute("ANALYZE t, orders")

        for file in leaves.keys() & self.leaves.keys():
            change = leaves[file] - self.leaves[file]
            self.tally["leaves added" if change > 0 else "leaves merged"] += abs(change)
        self.leaves = leaves

    def check_logs(self):
        check_log(self.pair.primary, self.killed)
        check_log(self.pair.standby)
        self.killed = 0
