"""The job queue beside the same work in plain SQL: lease the oldest jobs, then delete them."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from bench.measure import take_turns
from bench.queue_rig import LOADS, WORKERS, Load, Rig, loads, rig_on
from bench.report import Line, Plot, Report, Results, rate, ratio, times
from devtools.cluster import Cluster, one
from devtools.host import say
from devtools.server import Server

JOBS = 2_000_000
RUN_SECONDS = 60

# Batches a second that are sent, claimed and acknowledged in the steady case.
STEADY_RATE = 800

PAYLOADS = """SELECT jsonb_build_object('to', 'user' || i || '@example.org')
    FROM generate_series(1, {batch}) i"""


@dataclass(frozen=True)
class Side:
    title: str
    table: str
    create: str
    send: str
    claim: str  # gives "receipt" and "payload"
    ack: str

    def fill(self, jobs: int) -> list[str]:
        batch = 10_000
        return [self.create, *[self.send.replace("{batch}", str(batch))] * (jobs // batch)]

    def script(self, also: str = "") -> str:
        """A worker's two transactions."""
        columns = f"coalesce(array_agg(receipt), '{{}}') AS receipts, array_agg(payload) AS p{also}"
        return f"{self.claim.replace('{columns}', columns)} \\gset\n{self.ack};\n"


# The update finds its rows by TID, and the delete checks no receipt: both favour the baseline.
SIDES = {
    "plain": Side(
        "Plain SQL",
        "mail",
        """CREATE TABLE mail (
               id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
               sent_at timestamptz NOT NULL DEFAULT now(),
               due_at timestamptz NOT NULL DEFAULT clock_timestamp(),
               attempts integer NOT NULL DEFAULT 0,
               key text,
               payload jsonb NOT NULL);
           CREATE INDEX ON mail (due_at)""",
        f"INSERT INTO mail (payload) {PAYLOADS}",
        """WITH leased AS (
               UPDATE mail SET due_at = now() + '30 s', attempts = attempts + 1
               WHERE ctid = ANY (ARRAY(SELECT ctid FROM mail WHERE due_at <= now()
                                       ORDER BY due_at LIMIT {batch} FOR UPDATE SKIP LOCKED))
               RETURNING id AS receipt, payload)
           SELECT {columns} FROM leased""",
        "DELETE FROM mail WHERE id = ANY (:receipts)",
    ),
    "furrow": Side(
        "pg_furrow",
        "furrow_queues.mail",
        "SELECT furrow.create_queue('mail')",
        f"SELECT furrow.send('mail', ARRAY({PAYLOADS}))",
        "SELECT {columns} FROM furrow.claim('mail', {batch}, '30 s')",
        "SELECT furrow.ack('mail', :receipts)",
    ),
}


@dataclass(frozen=True)
class Drain:
    rate: float  # jobs a second, until the queue was empty or the time was up
    line: Line

    @property
    def start(self) -> float:
        return statistics.mean(jobs for _, jobs in self.line[:3])

    def __str__(self) -> str:
        return f"{self.rate:,.0f} ({statistics.median(jobs for _, jobs in self.line):,.0f})"


@contextmanager
def _filled(server: Server, jobs: int) -> Iterator[Rig]:
    with rig_on(server) as rig:
        rig.make_templates({name: side.fill(jobs) for name, side in SIDES.items()})
        yield rig


def _drain(rig: Rig, name: str, load: Load, old: bool) -> Drain:
    say(f"timing {name}, {load}{', under an old snapshot' * old}")
    side = SIDES[name]
    with rig.copy_of(name) as db, rig.old_snapshot(db) if old else nullcontext():
        each = JOBS // load.batch // WORKERS
        shift = rig.work(db, side.script(), load, RUN_SECONDS, f"--transactions={each}")
        done = JOBS - one(db, f"SELECT count(*) FROM {side.table}")
    line = [(second, claims * load.batch) for second, claims in shift.progress]
    return Drain(done / shift.seconds, line)


def drain(server: Server, rounds: int, only: str) -> Results:
    """One long run of each, because the baseline slows down as it goes."""
    rows = []
    with _filled(server, JOBS) as rig:
        for load in loads(only):
            normal = {name: _drain(rig, name, load, False) for name in SIDES}
            old = {name: _drain(rig, name, load, True) for name in reversed(SIDES)}
            panels = {"Normally": normal, "Under an old snapshot": old}

            for title, runs in panels.items():
                plain, furrow = runs["plain"], runs["furrow"]
                kept = f"{furrow.rate / normal['furrow'].rate:.0%}" if runs is old else ""
                faster = [times(furrow.rate / plain.rate), times(furrow.start / plain.start)]
                rows.append([str(load), title, str(plain), str(furrow), *faster, kept])
            if load == LOADS[0]:
                lines = {
                    title: {side.title: runs[name].line for name, side in SIDES.items()}
                    for title, runs in panels.items()
                }
                yield Plot("queue", lines, "seconds", "jobs a second", legend=True)

    title = "Jobs a second: the mean, and the median second."
    header = ["Load", "Run", "Plain SQL", "pg_furrow", "Faster", "In the first 3 s", "Of normal"]
    yield Report(title, header, rows)


def steady(server: Server, rounds: int, only: str) -> Results:
    """A claim's time is the server's, from the statement's arrival to its last row."""
    took = ", clock_timestamp() - statement_timestamp() AS took"
    p99 = """SELECT percentile_disc(0.99) WITHIN GROUP (ORDER BY extract(epoch FROM took)) * 1000
             FROM claims WHERE at {} (SELECT {} interval '10 s' FROM claims)"""
    rows = []
    with _filled(server, 0) as rig:
        for load in loads(only):
            for name, side in SIDES.items():
                say(f"timing {name}, {load}")
                script = f"{side.send};\n{side.script(took)}"
                script += "INSERT INTO claims VALUES (now(), :took);"
                pace = [f"--rate={STEADY_RATE}", f"--time={RUN_SECONDS}"]
                with rig.copy_of(name) as db, rig.old_snapshot(db):
                    db.execute("CREATE UNLOGGED TABLE claims (at timestamptz, took interval)")
                    if name == "plain":
                        # Plans made while the table is tiny would scan all of it for ever after.
                        db.execute(f"ALTER DATABASE {name} SET enable_seqscan = off")
                    shift = rig.work(db, script, load, 2 * RUN_SECONDS, *pace)
                    first = float(one(db, p99.format("<", "min(at) +")))
                    last = float(one(db, p99.format(">", "max(at) -")))
                kept_up = rate([statistics.mean(tps for _, tps in shift.progress[-10:])])
                figures = [f"{first:.2f} ms", f"{last:.2f} ms", times(last / first), kept_up]
                rows.append([str(load), side.title, *figures])
    title = "The 99th percentile of a claim's time:"
    header = ["Load", "Queue", "First 10 s", "Last 10 s", "Growth", "Claims a second at the end"]
    yield Report(title, header, rows)


def empty(server: Server, rounds: int, only: str) -> Results:
    """Such a claim writes nothing, so its batch and durability make no difference."""
    claims = 4000
    with _filled(server, 0) as rig, rig.copy_of("plain") as plain, rig.copy_of("furrow") as furrow:

        def turn(name: str) -> float:
            db = plain if name == "plain" else furrow
            script = SIDES[name].claim.replace("{columns}", "receipt, payload")
            shift = rig.work(db, script, LOADS[0], RUN_SECONDS, f"--transactions={claims}")
            return claims * WORKERS / shift.seconds

        baseline, ours = take_turns(rounds, list(SIDES), turn)
    title = "Claims a second on an empty queue:"
    row = [rate(baseline), rate(ours), times(ratio(baseline, ours))]
    yield Report(title, ["Plain SQL", "pg_furrow", "Cost / plain SQL's"], [row])


def demo_drain(cluster: Cluster, rounds: int) -> list[list[float]]:
    """Seconds for one worker to get through 10,000 jobs under an old snapshot, on each side."""
    jobs, batch = 10_000, 10
    with cluster.connect() as db, cluster.connect() as reader:
        for side in SIDES.values():
            for statement in [*side.fill(jobs * rounds), f"VACUUM ANALYZE {side.table}"]:
                db.execute(statement)
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

        def turn(name: str) -> float:
            script = cluster.home / "script.sql"
            script.write_text(SIDES[name].script().replace("{batch}", str(batch)))
            start = time.perf_counter()
            cluster.client("pgbench", "-n", "-Mprepared", f"-f{script}", f"-t{jobs // batch}")
            return time.perf_counter() - start

        return take_turns(rounds, list(SIDES), turn)
