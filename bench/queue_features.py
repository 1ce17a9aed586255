"""What priorities, order, batches and waiting cost in the job queue."""

import selectors
import statistics
import time
from contextlib import ExitStack, nullcontext

from bench.measure import take_turns, timed
from bench.queue import PAYLOADS, SIDES
from bench.queue_rig import Load, Rig, loads, rig_on
from bench.report import Report, Results, rate, ratio, seconds, times
from devtools.cluster import Connection, one
from devtools.compat import FIRST_RELEASE, installed
from devtools.host import DevError, say
from devtools.server import Server

JOBS = 1_000_000
BATCH = 10_000
RUN_SECONDS = 4
IDLE_WORKERS = 100

QUEUE = SIDES["furrow"]
ARRAY = f"ARRAY({PAYLOADS.format(batch=BATCH)})"
ORDERED = "SELECT furrow.create_queue('mail', ordered => true)"


def _keyed(key: str) -> list[str]:
    keys = f"ARRAY(SELECT {key} FROM generate_series(1, {BATCH}) i)"
    return [ORDERED, *[f"SELECT furrow.send('mail', {ARRAY}, keys => {keys})"] * (JOBS // BATCH)]


# By the name of its database: a title, and the statements that fill the queue.
CASES = {
    "basic": ("No new feature", QUEUE.fill(JOBS)),
    "priorities": (
        "20 priorities",
        [
            QUEUE.create,
            *(
                f"SELECT furrow.send('mail', {ARRAY}, priority => {n % 20})"
                for n in range(JOBS // BATCH)
            ),
        ],
    ),
    "keys": ("Ordered, 10,000 keys", _keyed("i::text")),
    "random": ("Ordered, 10,000 keys at random", _keyed(f"floor(random() * {BATCH})::text")),
    "skewed": ("Ordered, half under one key", _keyed("(i * (i % 2))::text")),
}


def _jobs_a_second(rig: Rig, name: str, load: Load, old: bool = False) -> float:
    say(f"timing {name}, {load}{', under an old snapshot' * old}")
    with rig.copy_of(name) as db, rig.old_snapshot(db) if old else nullcontext():
        shift = rig.work(db, QUEUE.script(), load, 10 * RUN_SECONDS, f"--time={RUN_SECONDS}")
        return float(JOBS - one(db, f"SELECT count(*) FROM {QUEUE.table}")) / shift.seconds


def features(server: Server, rounds: int, only: str) -> Results:
    variants = [(name, old) for name in CASES for old in (False, True)]
    rows = []
    with rig_on(server) as rig:
        rig.make_templates({name: fill for name, (_, fill) in CASES.items()})
        for load in loads(only):

            def turn(variant: tuple[str, bool], load: Load = load) -> float:
                return _jobs_a_second(rig, variant[0], load, variant[1])

            runs = dict(zip(variants, take_turns(rounds, variants, turn), strict=True))
            for name, (title, _) in CASES.items():
                normal, old = runs[name, False], runs[name, True]
                share, kept = ratio(normal, runs["basic", False]), ratio(old, normal)
                figures = [rate(normal), f"{share:.0%}", rate(old), f"{kept:.0%}"]
                rows.append([str(load), title, *figures])
    header = ["Load", "Queue", "Normally", "Of the first", "Old snapshot", "Of its normal rate"]
    yield Report("Jobs a second:", header, rows)


def against_release(server: Server, rounds: int, only: str) -> Results:
    rows = []
    with (
        installed(server, FIRST_RELEASE) as release,
        rig_on(release) as then,
        rig_on(server) as now,
    ):
        for rig in (then, now):
            rig.make_templates({"basic": QUEUE.fill(JOBS)})
        for load in loads(only):

            def turn(rig: Rig, load: Load = load) -> float:
                return _jobs_a_second(rig, "basic", load)

            before, after = take_turns(rounds, [then, now], turn)
            rows.append([str(load), rate(before), rate(after), f"{ratio(after, before):.0%}"])
    yield Report("Jobs a second:", ["Load", "0.1.0", "Now", "Now / 0.1.0"], rows)


def send(server: Server, rounds: int, only: str) -> Results:
    """Each call builds its payloads and commits. The ids stay on the server, on both sides."""
    statements = {
        "plain": SIDES["plain"].send.format(batch=BATCH),
        "furrow": f"SELECT cardinality(furrow.send('mail', {ARRAY}))",
    }
    rows = []
    with rig_on(server) as rig:
        rig.make_templates({name: side.fill(0) for name, side in SIDES.items()})
        for commit in ("off", "on"):
            with rig.copy_of("plain") as plain, rig.copy_of("furrow") as furrow:
                sessions = {"plain": plain, "furrow": furrow}
                for db in sessions.values():
                    db.execute(f"SET synchronous_commit = {commit}")

                def turn(name: str, sessions: dict[str, Connection] = sessions) -> float:
                    return timed(sessions[name], statements[name])

                theirs, ours = take_turns(10 * rounds, list(statements), turn)
            rows.append([commit, seconds(theirs), seconds(ours), times(ratio(theirs, ours))])
    header = ["Sync", "INSERT ... SELECT", "send", "Faster"]
    yield Report(f"The time to send {BATCH:,} jobs:", header, rows)


def _wake_ups(db: Connection, workers: list[Connection], jobs: int) -> list[float]:
    """Seconds from before each send to the arrival of a waiting claim's result."""
    claim = b"SELECT id FROM furrow.claim('mail', 1, '1 h', wait => '1 h')"
    waiting = "SELECT waiting_claims FROM furrow.queue_metrics"
    latencies = []
    with selectors.DefaultSelector() as selector:
        for worker in workers:
            worker.pgconn.send_query(claim)
            selector.register(worker.fileno(), selectors.EVENT_READ, worker.pgconn)
        for _ in range(jobs):
            while one(db, waiting) < len(workers):
                time.sleep(0.001)
            time.sleep(0.005)
            start = time.perf_counter()
            db.execute("SELECT furrow.send('mail', '{}')")
            [(ready, _)] = selector.select()
            if ready.data.get_result().ntuples != 1 or ready.data.get_result() is not None:
                raise DevError("a waiting claim returned no job")
            latencies.append(time.perf_counter() - start)
            ready.data.send_query(claim)
    return latencies


def _sleeps(db: Connection, workers: list[Connection]) -> list[int]:
    """How often each worker's process has gone to sleep, as the kernel counts it."""
    query = r"""SELECT substring(pg_read_file('/proc/' || %s || '/status')
                    FROM '\nvoluntary_ctxt_switches:\s*(\d+)')::integer"""
    return [one(db, query, worker.info.backend_pid) for worker in workers]


def wake(server: Server, rounds: int, only: str) -> Results:
    jobs = 100 * rounds
    rows = []
    with rig_on(server, {"max_connections": 2 * IDLE_WORKERS}) as rig:
        rig.make_templates({"furrow": QUEUE.fill(0)})
        for commit in ("off", "on"):
            with ExitStack() as stack, rig.copy_of("furrow") as db:
                workers = [rig.connect("furrow") for _ in range(IDLE_WORKERS)]
                for session in (db, *workers):
                    stack.callback(session.close)
                    session.execute(f"SET synchronous_commit = {commit}")
                    session.execute("SELECT furrow.claim('mail')")
                before = sum(_sleeps(db, workers))
                latencies = _wake_ups(db, workers, jobs)
                # Each worker also sleeps once in its first claim.
                sleeps = (sum(_sleeps(db, workers)) - before - IDLE_WORKERS) / jobs
            p99 = statistics.quantiles(latencies, n=100)[-1]
            rows.append([commit, seconds(latencies), seconds([p99]), f"{sleeps:.1f}"])
    header = ["Sync", "From send to claim", "99th percentile", "Sleeps of all workers, for a job"]
    yield Report(f"{IDLE_WORKERS} idle workers, and one job at a time:", header, rows)
