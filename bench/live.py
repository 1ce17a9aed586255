"""An application that goes on using a table, and knows what it has committed.

Each client has keys of its own, and so can hold every row that it reads to its model.
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import psycopg

from devtools.cluster import Connection

# The balance of each account that a client has written. None means deleted.
Writes = dict[int, int | None]


def schema(rows: int, foreign_key: bool = True) -> str:
    reference = "ALTER TABLE entries ADD FOREIGN KEY (account) REFERENCES accounts"
    return f"""
        CREATE TABLE accounts (id bigint, balance int NOT NULL DEFAULT 0, name text);
        INSERT INTO accounts SELECT i, 0, md5(i::text) FROM generate_series(1, {rows}) i;
        ALTER TABLE accounts ADD PRIMARY KEY (id);
        CREATE TABLE entries (account bigint, note text);
        INSERT INTO entries SELECT i, 'opened' FROM generate_series(1, {rows}, 10) i;
        CREATE INDEX ON entries (account);
        {reference if foreign_key else ""};
        ANALYZE accounts, entries"""


@dataclass(frozen=True)
class Load:
    rows: int
    clients: int = 4
    rate: float | None = 300  # transactions a second, or as many as can be
    isolation: str = "READ COMMITTED"
    changes_keys: bool = True  # a placed table does not allow that
    is_atomic: bool = True  # nor does it commit on all nodes or none


@dataclass
class Stall:
    """The longest times that transactions have taken, in seconds."""

    whole: float = 0
    before_commit: float = 0  # which has all waits for locks, and none for the WAL's disk


class Client(threading.Thread):
    def __init__(self, number: int, load: Load, connect: Callable[[], Connection]) -> None:
        super().__init__()
        self.load, self.number, self._connect = load, number, connect
        self.writes: Writes = {}
        self.commits = 0
        self.longest = Stall()
        self.errors: Counter[str] = Counter()
        self.wrong: list[str] = []
        self.stopping = threading.Event()
        self._random = random.Random(number)
        self._next_key = load.rows * load.clients + number + load.clients
        self._inserted: list[int] = []
        self._in_doubt: Writes = {}

    def _balance(self, key: int) -> int | None:
        return self.writes.get(key, 0 if key <= self.load.rows else None)

    def _read(self, db: Connection, key: int) -> int | None:
        found = db.execute("SELECT balance FROM accounts WHERE id = %s", [key], prepare=True)
        rows = found.fetchall()
        if len(rows) > 1:
            self.wrong.append(f"{len(rows)} rows of {key}")
        return int(rows[0][0]) if rows else None

    def _new_key(self) -> int:
        self._next_key += self.load.clients
        return self._next_key

    def _old_key(self) -> int:
        """Every other time one of a few, which the copy can never be sure of."""
        own = range(self.number + 1, self.load.rows + 1, self.load.clients)
        return self._random.choice(own if self._random.random() < 0.5 else own[:5])

    def _write(self, db: Connection, statement: str, *keys: int) -> None:
        if db.execute(statement, keys, prepare=True).rowcount != 1:
            self.wrong.append(f"{statement} missed {keys}")

    def _change_inserted(self, db: Connection, writes: Writes) -> None:
        key = self._inserted.pop(self._random.randrange(len(self._inserted)))
        writes[key] = None
        if self.load.changes_keys and self._random.random() < 0.5:
            writes[moved := self._new_key()] = self._balance(key)
            self._write(db, "UPDATE accounts SET id = %s WHERE id = %s", moved, key)
        else:
            self._write(db, "DELETE FROM accounts WHERE id = %s", key)

    def _transaction(self, db: Connection) -> None:
        """Half of the clients come to the referencing table first."""
        key, new = self._old_key(), self._new_key()
        entry = "INSERT INTO entries VALUES (%s, 'paid')"
        start = time.perf_counter()
        db.execute(f"BEGIN ISOLATION LEVEL {self.load.isolation}")
        if self.number % 2:
            self._write(db, entry, key)
        if (balance := self._read(db, key)) != self._balance(key):
            self.wrong.append(f"read {balance} in {key}, and not {self._balance(key)}")
        writes: Writes = {key: (balance or 0) + 1, new: 1}
        self._write(db, "UPDATE accounts SET balance = balance + 1 WHERE id = %s", key)
        self._write(db, "INSERT INTO accounts VALUES (%s, 1, 'new')", new)
        if self._inserted and self._random.random() < 0.2:
            self._change_inserted(db, writes)
        if not self.number % 2:
            self._write(db, entry, key)
        self._in_doubt = writes
        self.longest.before_commit = max(self.longest.before_commit, time.perf_counter() - start)
        db.execute("COMMIT")
        self.longest.whole = max(self.longest.whole, time.perf_counter() - start)
        self._in_doubt = {}
        self.writes |= writes
        self._inserted.append(new)
        self.commits += 1

    def _resolve_doubt(self, db: Connection) -> None:
        """After a COMMIT without an answer, each row is either as before or as written."""
        found = {key: self._read(db, key) for key in self._in_doubt}
        before = {key: self._balance(key) for key in found}
        if any(found[key] not in (before[key], self._in_doubt[key]) for key in found) or (
            self.load.is_atomic and found not in (before, self._in_doubt)
        ):
            self.wrong.append(f"found {found} after writing {self._in_doubt} over {before}")
        self.writes |= found
        self._in_doubt = {}

    def _work(self, db: Connection) -> None:
        self._resolve_doubt(db)
        interval = self.load.clients / self.load.rate if self.load.rate else 0
        due = time.perf_counter()
        while not self.stopping.wait(max(due - time.perf_counter(), 0)):
            self._transaction(db)
            due += interval

    def run(self) -> None:
        while not self.stopping.is_set() or self._in_doubt:
            try:
                with self._connect() as db:
                    self._work(db)
            except psycopg.Error as error:
                self.errors[f"{error.sqlstate}: {str(error).splitlines()[0]}"] += 1
                time.sleep(0.01)


class Application:
    """Runs for the `with` block, at whose end the servers must be up."""

    def __init__(self, load: Load, connect: Callable[[], Connection]) -> None:
        self.load, self._connect = load, connect
        self.clients = [Client(number, load, connect) for number in range(load.clients)]

    def __enter__(self) -> "Application":
        for client in self.clients:
            client.daemon = True
            client.start()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        for client in self.clients:
            client.stopping.set()
        for client in self.clients:
            client.join(None if kind is None else 5)

    @property
    def commits(self) -> int:
        return sum(client.commits for client in self.clients)

    def take_longest(self) -> Stall:
        """Of the transactions since the last call."""
        stalls = [client.longest for client in self.clients]
        for client in self.clients:
            client.longest = Stall()
        return Stall(max(s.whole for s in stalls), max(s.before_commit for s in stalls))

    @property
    def errors(self) -> Counter[str]:
        return sum((client.errors for client in self.clients), Counter())

    def faults(self) -> list[str]:
        """After the end: each wrong answer, and each way in which the table is not the model."""
        faults = [wrong for client in self.clients for wrong in client.wrong]
        model = {key: value for client in self.clients for key, value in client.writes.items()}
        expected = sorted((key, value) for key, value in model.items() if value)
        untouched = self.load.rows - sum(key <= self.load.rows for key, _ in expected)
        with self._connect() as db:
            written = db.execute("SELECT id, balance FROM accounts WHERE balance <> 0 ORDER BY 1")
            if (found := written.fetchall()) != expected:
                faults.append(f"rows differ: {sorted(set(found) ^ set(expected))[:10]}")
            rest = db.execute("""SELECT count(*), count(DISTINCT id) FROM accounts
                                 WHERE balance = 0 AND name = md5(id::text)""").fetchall()
            if rest != [(untouched, untouched)]:
                faults.append(f"{rest} untouched rows, and not {untouched}")
        return faults
