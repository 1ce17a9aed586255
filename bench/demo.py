"""./dev demo: a few queries, before and after, in about two minutes."""

import contextlib
from collections.abc import Sequence

from bench import convoy, export, index, queue
from bench import prefetch_cases as cases
from bench.disk import NoSlowDiskError, local_disk, slow_disk
from bench.measure import DIRECT, elapsed, off_and_on
from bench.prefetch import bench_on
from bench.report import Report, ratio, seconds, times
from devtools.cluster import IO_MODES, io_modes
from devtools.host import say
from devtools.server import Server

ROUNDS = 3


def _row(name: str, mode: str, without: Sequence[float], ours: Sequence[float]) -> list[str]:
    return [name, mode, seconds(without), seconds(ours), times(ratio(without, ours))]


def run(server: Server) -> None:
    plan = {"buffered": [cases.SCATTERED_ROWS, cases.DESCENDING, cases.CACHED]}
    if DIRECT in io_modes(server):
        plan[DIRECT] = [cases.ASCENDING]

    rows = []
    with contextlib.ExitStack() as stack:
        try:
            disk = stack.enter_context(slow_disk())
            say("using a scratch disk whose reads take 1 ms, like a cloud volume's")
        except NoSlowDiskError as error:
            say(f"{error}; using the local disk, where there is less waiting to save")
            disk = stack.enter_context(local_disk())
        bench = stack.enter_context(bench_on(server, disk))

        for mode, selected in plan.items():
            bench.restart(IO_MODES[mode])
            for case in selected:
                # The scans that wait are slow enough to be steady.
                rounds = ROUNDS * 5 if case.cached_in else ROUNDS
                runs = map(elapsed, off_and_on(bench, case, rounds))
                rows.append(_row(f"Index scan: {case.name}", mode, *runs))

        bench.restart(IO_MODES["buffered"])
        say("timing lookups")
        name = "20,000 cached lookups by a long key (B-tree, furrow)"
        rows.append(_row(name, "buffered", *index.demo_lookups(bench.cluster, ROUNDS * 5)))

        say("timing a job queue")
        name = "10,000 jobs while an old snapshot is open (SKIP LOCKED, furrow.claim)"
        rows.append(_row(name, "buffered", *queue.demo_drain(bench.cluster, ROUNDS)))

    if DIRECT in plan and disk.is_slow:
        name = "6 sequential scans at once, at 125 MB/s"
        rows.append(_row(name, DIRECT, *convoy.demo_scans(server)))
    else:
        say("leaving out convoys, whose demo needs the 1 ms disk and PostgreSQL 18 with io_uring")

    say("timing an export")
    name = "Export of 1,000,000 rows (one COPY, pg_furrow export -j 2)"
    rows.append(_row(name, "buffered", *export.demo(server, ROUNDS)))

    title = f"PostgreSQL {server.version} on the {disk.name}: median (lowest-highest)"
    header = ["Query", "I/O", "Without", "With pg_furrow", "Faster"]
    print(f"\n{Report(title, header, rows).markdown(aligned=True)}")
