"""The crash rounds' two queues, and a model of the jobs that each must hold and hand out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import psycopg
import pytest
import queue_work

from devtools.cluster import one

QUEUES = ("unordered", "ordered")

# All writers send to all keys, so a crash may remove a job from the middle of a key's line.
KEYS = [None, *"abcdefgh"]

# Writers stop sending to a queue that has about this many jobs.
BACKLOG = 40


class Job(NamedTuple):
    key: str | None
    priority: int
    payload: int


def create(db):
    for name in QUEUES:
        db.execute(
            """SELECT furrow.create_queue(%s, 4, 1000000, ordered => %s,
                   retry_delay => '1 ms', max_retry_delay => '1 ms')""",
            [name, name == "ordered"],
        )


@dataclass
class Dealings:
    """What one writer has done to a queue since the last check, and the leases that it holds."""

    sent: dict = field(default_factory=dict)  # jobs by id
    claimed: list = field(default_factory=list)  # ids
    acked: list = field(default_factory=list)
    receipts: dict = field(default_factory=dict)  # by id

    def copy(self):
        return Dealings(**{name: part.copy() for name, part in vars(self).items()})


class Queue:
    """The committed jobs as of the last check. Writers only read this."""

    def __init__(self, name, writers):
        self.name = name
        self.writers = writers
        self.jobs = {}  # by id, which is also the order of a key's jobs
        self.attempts = Counter()
        self.receipts = {}

    def deal(self, db, rng, dealings):
        """Sends, settles and claims. Returns the number of jobs that it has acknowledged."""
        if len(self.jobs) + self.writers * (len(dealings.sent) - len(dealings.acked)) < BACKLOG:
            keys, priority = rng.choices(KEYS, k=rng.randint(1, 8)), rng.randint(-1, 1)
            jobs = [Job(key, priority, rng.randrange(10**6)) for key in keys]
            send = "SELECT furrow.send(%s, %s::jsonb[], priority => %s, keys => %s::text[])"
            ids = one(db, send, self.name, [str(job.payload) for job in jobs], priority, keys)
            dealings.sent.update(zip(ids, jobs, strict=True))

        # These are leases of earlier transactions, and so at times from before a crash.
        acked = []
        if dealings.receipts and rng.random() < 0.6:
            verb, *error = rng.choice([["ack"]] * 4 + [["release"], ["fail", "no luck"]])
            settled = queue_work.settle(db, verb, dealings.receipts, *error, queue=self.name)
            assert settled == len(dealings.receipts)
            acked = list(dealings.receipts) if verb == "ack" else []
            dealings.acked += acked
            dealings.receipts.clear()

        abandon = rng.random() < 0.2
        lease = "1 us" if abandon else "1 day"
        receipts = queue_work.claim(db, rng.randint(1, 8), lease, self.name)
        dealings.claimed += receipts
        if not abandon:
            dealings.receipts.update(receipts)
        return len(acked)

    def absorb(self, everyones):
        """Takes over the writers' committed dealings, which must have kept the queue's promises."""
        for dealings in everyones:
            assert not self.jobs.keys() & dealings.sent.keys(), "an id was given twice"
            self.jobs.update(dealings.sent)
            self.attempts.update(dealings.claimed)
        acked = sorted(id for dealings in everyones for id in dealings.acked)
        for id in acked:
            assert id in self.whose_turn(self.jobs), "acknowledged twice, or before its turn"
            del self.jobs[id], self.attempts[id]
        assert self.attempts.keys() <= self.whose_turn(self.jobs), "claimed before its turn"

        self.receipts = {}
        for dealings in everyones:
            assert not self.receipts.keys() & dealings.receipts.keys(), "a job has two holders"
            self.receipts.update(dealings.receipts)
            dealings.sent, dealings.claimed, dealings.acked = {}, [], []

    def whose_turn(self, ids):
        """Those of these jobs that wait for none of the others."""
        firsts = {}
        for id in sorted(ids):
            key = self.jobs[id].key
            firsts.setdefault(id if key is None or self.name == "unordered" else key, id)
        return set(firsts.values())

    def check_contents(self, db):
        rows = f"SELECT id, key, priority, payload, attempts FROM furrow_queues.{self.name}"
        expected = [(id, *job, self.attempts[id]) for id, job in self.jobs.items()]
        assert sorted(db.execute(rows)) == sorted(expected), self.name

    def check_refusal(self, standby):
        """A mark that a standby made here would not cover the jobs that it replays later."""
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            queue_work.claim(standby, queue=self.name)

    def check_claims(self, db):
        """Empties the queue and rolls back. Returns how many jobs had to wait for their key.

        Each claim must get every job whose turn it is and that nobody holds, and no other.
        """
        left, held = set(self.jobs), self.receipts
        with db.transaction(force_rollback=True):
            while True:
                claimed = queue_work.claim(db, 10000, queue=self.name)
                assert claimed.keys() == self.whose_turn(left) - held.keys(), self.name
                priorities = [self.jobs[id].priority for id in claimed]
                assert priorities == sorted(priorities, reverse=True), self.name
                if not left:
                    return len(self.jobs) - len(self.whose_turn(self.jobs))
                receipts, held = held | claimed, {}
                assert queue_work.ack(db, receipts, self.name) == len(receipts)
                left -= receipts.keys()
