"""The clients of the crash rounds: writers that know what they have committed, and a janitor."""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass, field

import crash_queues
import crash_tables
import crash_writes
import index_work
import psycopg

from devtools.cluster import one

WRITERS = 3

CONTENTS = crash_tables.CONTENTS | crash_writes.CONTENTS

SESSION = {**index_work.BY_INDEX, "jit": "off", "deadlock_timeout": "50ms"}


def create(db):
    """Returns whether the server has amcheck."""
    crash_tables.create(db)
    crash_queues.create(db)
    db.execute(
        f"""CREATE TABLE commits AS
                SELECT generate_series(0, {WRITERS - 1}) AS writer, 0 AS count;
            CREATE UNLOGGED TABLE fleeting (id int);
            CREATE INDEX ON fleeting USING furrow (id)"""
    )
    return crash_writes.create(db)


@contextlib.contextmanager
def until_lost(db):
    """Ends quietly if the server goes away, and with an error for any other reason."""
    with contextlib.closing(db):
        try:
            yield
        except psycopg.Error:
            if not db.broken:
                raise


def no_parts():
    dealings = {name: crash_queues.Dealings() for name in crash_queues.QUEUES}
    return {name: {} for name in CONTENTS} | dealings


@dataclass
class Share:
    """One writer's part of the database. Each row and each tablet has one writer."""

    commits: int = 0
    parts: dict = field(default_factory=no_parts)

    def next(self):
        return Share(self.commits + 1, {name: part.copy() for name, part in self.parts.items()})


class Writer:
    def __init__(self, number, seed, queues):
        self.number = number
        self.queues = queues
        self.ids = range(number, crash_tables.IDS, WRITERS)
        self.rng = random.Random(f"{seed} writer {number}")
        self.tally = Counter()
        self.committed = Share()
        self.in_doubt = None  # if COMMIT was sent, and not answered

    def work(self, db, stop, rows):
        """Takes this writer's part of each table towards a number of rows."""
        with until_lost(db):
            while not stop.is_set():
                try:
                    self.transact(db, rows)
                except psycopg.errors.DeadlockDetected:
                    db.execute("ROLLBACK")
                except psycopg.Error:
                    self.tally["transactions cut off"] += 1
                    raise

    def transact(self, db, rows):
        share = self.committed.next()
        db.execute("BEGIN")
        events = self.change(db, share.parts, rows)
        db.execute("UPDATE commits SET count = count + 1 WHERE writer = %s", [self.number])

        if self.rng.random() < 0.15:
            db.execute("ROLLBACK")
            self.tally["rollbacks"] += 1
            return
        self.in_doubt = share
        db.execute("COMMIT")
        self.committed, self.in_doubt = share, None
        self.tally.update({"commits": 1, **events})

    def change(self, db, parts, rows):
        """Changes some of the parts, in the database and in `parts`. Returns the events."""
        rng, events = self.rng, Counter()
        table = rng.choice(list(crash_tables.TABLETS))
        if parts[f"{table} tablets"] and rng.random() < 0.2:
            crash_tables.split(db, table, parts[f"{table} tablets"])
            events[f"tablet splits {table.replace('_', ' ')}"] += 1
        for name in ("t", table):
            crash_tables.change_rows(db, rng, name, parts[name], self.ids, rows)
        if rng.random() < 0.5:
            events[f"{crash_writes.change_orders(db, rng, parts, self.ids)} statements"] += 1
        for queue in self.queues:
            if rng.random() < 0.7:
                events[f"{queue.name} acks"] += queue.deal(db, rng, parts[queue.name])
        return events

    def resolve(self, db):
        """One row says whether the doubtful transaction committed, and all others must agree."""
        count = one(db, "SELECT count FROM commits WHERE writer = %s", self.number)
        if self.in_doubt is not None:
            self.tally["commits in doubt"] += 1
            if count == self.in_doubt.commits:
                self.committed = self.in_doubt
            self.in_doubt = None
        assert count == self.committed.commits


class Clients:
    """The writers, and what they have committed between them."""

    def __init__(self, seed):
        self.queues = [crash_queues.Queue(name, WRITERS) for name in crash_queues.QUEUES]
        self.writers = [Writer(number, seed, self.queues) for number in range(WRITERS)]

    def resolve(self, db):
        for writer in self.writers:
            writer.resolve(db)
        for queue in self.queues:
            queue.absorb([writer.committed.parts[queue.name] for writer in self.writers])

    def check_contents(self, db):
        """Everything that was committed is there, and nothing else."""
        for part, query in CONTENTS.items():
            expected = [row for each in self.writers for row in each.committed.parts[part].items()]
            assert sorted(db.execute(query).fetchall()) == sorted(expected), part
        for queue in self.queues:
            queue.check_contents(db)

    def check_claims(self, db):
        """Returns how many jobs had to wait for their key."""
        return sum(queue.check_claims(db) for queue in self.queues)

    def tidy(self, db):
        """Drops what a cut-off build leaves. The first writer is the one that splits tablets."""
        invalid = "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"
        for (name,) in db.execute(invalid).fetchall():
            db.execute(f"DROP INDEX {name}")
        db.execute("DELETE FROM fleeting")
        crash_tables.renew_tablets(db, self.writers[0].committed.parts)


def maintain(db, stop, rng, tally, dropped):
    """Adds to `dropped` the OID of each index that it is about to drop concurrently."""
    vacuum = "VACUUM (INDEX_CLEANUP ON)"
    with until_lost(db):
        while not stop.wait(0.02):
            index = rng.choice(list(index_work.INDEXES))
            kind, *statements = rng.choice(
                [
                    ("vacuums", f"{vacuum} t"),
                    ("vacuums", f"{vacuum} t"),
                    ("vacuums", f"{vacuum} by_range, by_hash, commits"),
                    ("vacuums", f"{vacuum} furrow_queues.ordered, furrow_queues.unordered"),
                    ("vacuums", f"{vacuum} orders, items"),
                    ("checkpoints", "INSERT INTO fleeting SELECT id FROM t", "CHECKPOINT"),
                    ("builds", f"REINDEX INDEX {index}"),
                    ("builds", f"REINDEX INDEX CONCURRENTLY {index}"),
                    (
                        "builds",
                        "DROP INDEX CONCURRENTLY IF EXISTS by_note",
                        "CREATE INDEX CONCURRENTLY by_note ON t USING furrow (note)",
                    ),
                ]
            )
            with contextlib.suppress(psycopg.errors.DeadlockDetected):
                for statement in statements:
                    if statement.startswith(("REINDEX INDEX CONCURRENTLY", "DROP INDEX")):
                        dropped.add(one(db, "SELECT to_regclass(%s)::oid", statement.split()[-1]))
                    db.execute(statement)
                tally[kind] += 1
