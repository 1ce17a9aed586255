"""./dev demo: a few statements, before and after, in about two minutes."""

import contextlib
from collections.abc import Sequence
from functools import partial

from bench import cold, export, index, queue
from bench.cold_work import cluster_for, from_cases
from bench.disk import Disk, NoSlowDiskError, local_disk, slow_disk
from bench.measure import OFF, ON, take_turns
from bench.report import Report, ratio, seconds, times
from devtools.cluster import Cluster
from devtools.host import say
from devtools.server import Server

ROUNDS = 3

# Some of the cold statements, whose tables load quickly, and what each is.
STATEMENTS = {
    "sensor-history": "One sensor's readings (bitmap scan)",
    "gin-substring": "A search for a substring (GIN index)",
    "filter-on-jsonb": "A filter on large jsonb values (TOAST)",
    "lateral-by-key": "Some customers' latest orders (LATERAL)",
    "batch-upsert": "A batch of upserts (ON CONFLICT)",
}


def _cold_statements(server: Server, disk: Disk) -> Report:
    statements = from_cases(*STATEMENTS)
    rows = []
    with cluster_for(server, disk, statements) as cluster:
        for statement in statements:
            say(f"timing {statement.name}")
            turn = partial(cold.run_cold, cluster, statement, must_be_cold=disk.is_slow)
            [stock], [ours] = take_turns(1, [OFF, ON], turn)
            cells = [seconds([time]) for time in (stock.cold, ours.cold, stock.cached)]
            rows.append([STATEMENTS[statement.name], *cells, times(stock.cold / ours.cold)])
    title = f"PostgreSQL {server.version} on the {disk.name}, with the planner's own plans:"
    return Report(title, ["Cold statement", "Stock", "pg_furrow", "If cached", "Faster"], rows)


def _row(name: str, without: Sequence[float], ours: Sequence[float]) -> list[str]:
    return [name, seconds(without), seconds(ours), times(ratio(without, ours))]


def _other_parts(server: Server) -> Report:
    with Cluster(server) as cluster:
        cluster.create()
        say("timing lookups")
        name = "20,000 lookups by a long key (B-tree, furrow)"
        rows = [_row(name, *index.demo_lookups(cluster, ROUNDS * 5))]

        say("timing a job queue")
        name = "10,000 jobs while an old snapshot is open (SKIP LOCKED, furrow.claim)"
        rows.append(_row(name, *queue.demo_drain(cluster, ROUNDS)))

    say("timing an export")
    name = "Export of 1,000,000 rows (one COPY, pg_furrow export -j 2)"
    rows.append(_row(name, *export.demo(server, ROUNDS)))
    header = ["Work", "Without", "With pg_furrow", "Faster"]
    return Report("The other parts, cached: median (lowest-highest)", header, rows)


def run(server: Server) -> None:
    with contextlib.ExitStack() as stack:
        try:
            disk = stack.enter_context(slow_disk())
            say("using a scratch disk whose reads take 1 ms, like a cloud volume's")
        except NoSlowDiskError as error:
            say(f"{error}; using the local disk, where there is less waiting to save")
            disk = stack.enter_context(local_disk())
        print(f"\n{_cold_statements(server, disk).markdown(aligned=True)}\n", flush=True)
    print(f"\n{_other_parts(server).markdown(aligned=True)}")
