"""How fast a subscriber with nothing cached catches up."""

import contextlib
import time
from collections.abc import Iterator

from bench.cold import SERVER, chill
from bench.cold_work import Statement, cluster_for, psql
from bench.disk import device_limits, slow_disk
from bench.measure import OFF, ON, take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools.cluster import PATIENCE_SECONDS, Cluster, Settings, one
from devtools.host import DevError, say
from devtools.server import Server

ROWS = 2_000_000
CHANGES = 4000

DATABASE = "accounts"
TABLES = """
    CREATE TABLE accounts (id int, uid uuid, balance int, note text);
    INSERT INTO accounts SELECT i, md5(i::text)::uuid, 0, repeat('n', 60)
        FROM generate_series(1, {rows}) i;
    ALTER TABLE accounts ADD PRIMARY KEY (id);
    CREATE UNIQUE INDEX ON accounts (uid);
    CREATE TABLE marks (n serial PRIMARY KEY);
    VACUUM (FREEZE, ANALYZE);
"""

# Each is a transaction of its own. `k` is an id that no other change has had.
KINDS = {
    "updates": "UPDATE accounts SET balance = balance + 1 WHERE id = k",
    "inserts with uuid keys": "INSERT INTO accounts VALUES (-i, gen_random_uuid(), 0, '')",
    "deletes": "DELETE FROM accounts WHERE id = k",
}


class Subscription:
    """A subscription that is disabled, except while it catches up."""

    def __init__(self, publisher: Cluster, subscriber: Cluster, database: str, rows: int) -> None:
        self.publisher, self.subscriber = publisher, subscriber
        self.database, self.rows = database, rows
        self.changes = 0
        psql(
            publisher, "postgres", TABLES.format(rows=rows) + "CREATE PUBLICATION p FOR ALL TABLES"
        )
        self._on_subscriber(
            f"""CREATE SUBSCRIPTION s CONNECTION '{publisher.conninfo()}' PUBLICATION p
                WITH (copy_data = false, enabled = false)"""
        )

    def _on_subscriber(self, statement: str) -> None:
        psql(self.subscriber, self.database, statement)

    def fall_behind(self, change: str, count: int) -> None:
        """The changes lie between two marks."""
        loop = f"""DO $$ DECLARE k int; BEGIN
            FOR i IN {self.changes + 1}..{self.changes + count} LOOP
                k = i * 1234577::bigint % {self.rows} + 1; {change}; COMMIT;
            END LOOP; END $$;"""
        mark = "INSERT INTO marks DEFAULT VALUES;"
        psql(self.publisher, "postgres", f"{mark} {loop} {mark}")
        self.changes += count

    def catch_up(self) -> float:
        """Returns the time from the first mark to the second, and stops the worker again."""
        last = int(psql(self.publisher, "postgres", "SELECT max(n) FROM marks"))
        deadline = time.monotonic() + PATIENCE_SECONDS
        seen = []
        with self.subscriber.connect(database=self.database) as db:
            one(db, "SELECT count(*) FROM marks")
            db.execute("ALTER SUBSCRIPTION s ENABLE")
            for mark in (last - 1, last):
                while not one(db, "SELECT count(*) FROM marks WHERE n = %s", mark):
                    if time.monotonic() > deadline:
                        raise DevError("the subscriber did not catch up")
                    time.sleep(0.005)
                seen.append(time.perf_counter())
            db.execute("ALTER SUBSCRIPTION s DISABLE")
        return seen[1] - seen[0]


@contextlib.contextmanager
def publishing(server: Server) -> Iterator[Cluster]:
    with Cluster(server) as publisher:
        yield publisher.create({"wal_level": "logical", **OFF})


def run(server: Server, rounds: int, only: str) -> Results:
    statement = Statement("", "", DATABASE, TABLES.format(rows=ROWS))
    rows = []
    with (
        slow_disk() as disk,
        publishing(server) as publisher,
        cluster_for(server, disk, [statement]) as subscriber,
    ):
        title = device_limits(disk)
        subscription = Subscription(publisher, subscriber, DATABASE, ROWS)
        for kind in (kind for kind in KINDS if only in kind):

            def once(settings: Settings, change: str = KINDS[kind]) -> float:
                subscription.fall_behind(change, CHANGES)
                chill(subscriber, {**SERVER, **settings})
                return subscription.catch_up()

            say(f"timing {kind}")
            stock, ours = take_turns(rounds, [OFF, ON], once)
            rows.append([kind, seconds(stock), seconds(ours), times(ratio(stock, ours))])
    yield Report(title, [f"{CHANGES:,} transactions", "Stock", "pg_furrow", "Faster"], rows)
