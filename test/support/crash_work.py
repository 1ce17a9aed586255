"""Mixed work on indexes, tablets and a queue, by clients that know what they have committed."""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass, field

import index_work
import psycopg
import queue_work

from devtools.cluster import one

WRITERS = 3

# The ids that index_work's queries ask for.
IDS = 20000

TABLETS = """
    CREATE TABLE spread (LIKE t) PARTITION BY RANGE (furrow.hash_code(id));
    SELECT furrow.create_tablets('spread', 2, unique_key => true);
    CREATE INDEX ON spread USING furrow (status, n, note)"""

ROW = "id, md5(r::text)"

FURROW_INDEXES = """
    SELECT c.oid::regclass::text, c.relfilenode
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
    WHERE am.amname = 'furrow' AND c.relkind = 'i' AND i.indisvalid
      AND (c.relpersistence = 'p' OR NOT pg_is_in_recovery())"""

SESSION = {**index_work.BY_INDEX, "jit": "off", "deadlock_timeout": "50ms"}


def create(db):
    index_work.create(db, 0)
    queue_work.create(db, slices=8, max_attempts=1000000)
    db.execute(
        f"""{TABLETS};
            CREATE TABLE commits AS
                SELECT generate_series(0, {WRITERS - 1}) AS writer, 0 AS count;
            CREATE UNLOGGED TABLE fleeting (id int);
            CREATE INDEX ON fleeting USING furrow (id)"""
    )


@contextlib.contextmanager
def until_lost(db):
    """Ends quietly if the server goes away, and with an error for any other reason."""
    with contextlib.closing(db):
        try:
            yield
        except psycopg.Error:
            if not db.broken:
                raise


@dataclass
class Share:
    """One writer's part of the database. Each row and each tablet has one writer."""

    commits: int = 0
    t: dict = field(default_factory=dict)  # digests by id
    spread: dict = field(default_factory=dict)
    tablets: dict = field(default_factory=dict)  # ends by start
    leases: dict = field(default_factory=dict)  # claimed rows by id
    # Any writer may take a job, so these mean something only when added up over all.
    jobs: Counter = field(default_factory=Counter)  # by id and payload
    attempts: Counter = field(default_factory=Counter)  # by id

    def next(self):
        parts = {name: part.copy() for name, part in vars(self).items() if name != "commits"}
        return Share(self.commits + 1, **parts)


class Writer:
    def __init__(self, number, seed):
        self.number = number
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
        split = bool(share.tablets) and self.rng.random() < 0.1
        if split:
            self.split(db, share.tablets)
        db.execute("UPDATE commits SET count = count + 1 WHERE writer = %s", [self.number])
        self.change_rows(db, "t", share.t, rows)
        self.change_rows(db, "spread", share.spread, rows // 2)
        self.change_jobs(db, share)

        if self.rng.random() < 0.15:
            db.execute("ROLLBACK")
            self.tally["rollbacks"] += 1
            return
        self.in_doubt = share
        db.execute("COMMIT")
        self.committed, self.in_doubt = share, None
        self.tally.update({"commits": 1, "tablet splits": int(split)})

    def split(self, db, tablets):
        start = max(tablets, key=lambda start: tablets[start] - start)
        find = "SELECT tablet FROM furrow.tablets_of('spread') WHERE start_hash_code = %s"
        db.execute("SELECT furrow.split_tablet(%s)", [one(db, find, start)])
        middle = (start + tablets[start]) // 2
        tablets.update({start: middle, middle: tablets[start]})

    def change_rows(self, db, table, rows, goal):
        count = self.rng.choice([1, 10, 60])
        if self.rng.random() < (0.8 if len(rows) < goal else 0.1):
            ids = set(self.rng.sample(range(self.number, IDS, WRITERS), count)) - rows.keys()
            source = f"SELECT {index_work.COLUMNS} FROM unnest(ARRAY{sorted(ids)}::int[]) i"
            found = db.execute(f"INSERT INTO {table} AS r {source} RETURNING {ROW}").fetchall()
            rows.update(found)
        else:
            ids = self.rng.sample(sorted(rows), min(count, len(rows)))
            which = f"WHERE id = ANY (%s::int[]) RETURNING {ROW}"
            if self.rng.random() < 0.3:
                update = f"UPDATE {table} r SET status = mod(status + 1, 3), n = mod(n + 9, 300)"
                found = db.execute(f"{update} {which}", [ids]).fetchall()
                rows.update(found)
            else:
                found = db.execute(f"DELETE FROM {table} r {which}", [ids]).fetchall()
                assert dict(found) == {id: rows.pop(id) for id in ids}
        assert sorted(id for id, _ in found) == sorted(ids)

    def change_jobs(self, db, share):
        count = self.rng.randint(1, 8)
        ids = queue_work.send(db, count, self.rng.choice([None, "a", "b"]))
        share.jobs.update((id, payload) for payload, id in enumerate(ids, 1))

        # These are leases of earlier transactions, and so at times from before a crash.
        if share.leases and self.rng.random() < 0.5:
            verb = self.rng.choice(["ack", "ack", "ack", "release"])
            receipts = {id: receipt for id, (_, _, receipt) in share.leases.items()}
            assert queue_work.settle(db, verb, receipts) == len(receipts)
            if verb == "ack":
                for id, (payload, attempt, _) in share.leases.items():
                    add(share.jobs, {(id, payload): -1})
                    add(share.attempts, {id: -attempt})
                self.tally["acks"] += len(receipts)
            share.leases.clear()

        abandon = self.rng.random() < 0.2
        claim = "SELECT id, payload, attempt, receipt FROM furrow.claim('q', %s, %s)"
        for id, *lease in db.execute(claim, [3 * count, "1 us" if abandon else "1 day"]):
            add(share.attempts, {id: 1})
            if not abandon:
                share.leases[id] = lease

    def resolve(self, db):
        """One row says whether the doubtful transaction committed, and all others must agree."""
        count = one(db, "SELECT count FROM commits WHERE writer = %s", self.number)
        if self.in_doubt is not None:
            self.tally["commits in doubt"] += 1
            if count == self.in_doubt.commits:
                self.committed = self.in_doubt
            self.in_doubt = None
        assert count == self.committed.commits


def add(counter, changes):
    """Unlike Counter's own sums, this keeps what is negative. It drops only zeros."""
    for key, change in changes.items():
        counter[key] += change
        if counter[key] == 0:
            del counter[key]


def maintain(db, stop, rng, tally, dropped):
    """Adds to `dropped` the OID of each index that it is about to drop concurrently."""
    with until_lost(db):
        while not stop.wait(0.02):
            index = rng.choice(list(index_work.INDEXES))
            kind, *statements = rng.choice(
                [
                    ("vacuums", "VACUUM (INDEX_CLEANUP ON) t"),
                    ("vacuums", "VACUUM (INDEX_CLEANUP ON) t"),
                    ("vacuums", "VACUUM (INDEX_CLEANUP ON) spread, furrow_queues.q, commits"),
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


def tidy(db, splitter):
    """Drops what a cut-off build leaves, and starts the tablets again once they are many."""
    invalid = "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"
    for (name,) in db.execute(invalid).fetchall():
        db.execute(f"DROP INDEX {name}")
    db.execute("DELETE FROM fleeting")
    if not 0 < len(splitter.committed.tablets) < 8:
        db.execute(
            f"""CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE spread; DROP TABLE spread;
                {TABLETS}; INSERT INTO spread TABLE kept; ANALYZE spread"""
        )
        splitter.committed.tablets = {0: 32768, 32768: 65536}
    db.execute("ANALYZE t")


def check_contents(db, writers):
    """Everything that was committed is there, and nothing else."""
    shares = [writer.committed for writer in writers]
    for part, query in {
        "t": f"SELECT {ROW} FROM t r",
        "spread": f"SELECT {ROW} FROM spread r",
        "tablets": "SELECT start_hash_code, end_hash_code FROM furrow.tablets",
    }.items():
        expected = [item for share in shares for item in getattr(share, part).items()]
        assert sorted(db.execute(query)) == sorted(expected), part

    jobs, attempts = Counter(), Counter()
    for share in shares:
        add(jobs, share.jobs)
        add(attempts, share.attempts)
    assert Counter(db.execute("SELECT id, payload FROM furrow_queues.q")) == jobs
    tried = "SELECT id, attempts FROM furrow_queues.q WHERE attempts > 0"
    assert dict(db.execute(tried).fetchall()) == attempts


def check_claims(db, writers):
    """Every job that nobody holds can be claimed, and no other."""
    held = {id for writer in writers for id in writer.committed.leases}
    jobs = {id for (id,) in db.execute("SELECT id FROM furrow_queues.q")}
    with db.transaction(force_rollback=True):
        assert queue_work.claim(db, 10000).keys() == jobs - held


def check_indexes(db):
    """Returns the number of leaves in each index's file."""
    leaves = "SELECT leaf_pages FROM furrow.check_index(%s), furrow.index_stats(%s)"
    indexes = dict(db.execute(FURROW_INDEXES).fetchall())
    assert indexes.keys() > index_work.INDEXES.keys()
    return {file: one(db, leaves, name, name) for name, file in indexes.items()}
