"""./dev demo: a few queries, before and after, in about two minutes."""

import contextlib

from bench import convoy, export, index, queue
from bench import prefetch_cases as cases
from bench.disk import NoSlowDiskError, local_disk, slow_disk
from bench.measure import elapsed, off_and_on
from bench.prefetch import DIRECT, bench_on
from bench.report import print_table, ratio, seconds, times
from devtools.cluster import IO_MODES, io_modes
from devtools.host import say
from devtools.server import Server

ROUNDS = 3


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
                off, on = map(elapsed, off_and_on(bench, case, rounds))
                name = f"Index scan: {case.name}"
                rows.append([name, mode, seconds(off), seconds(on), times(ratio(off, on))])

        bench.restart(IO_MODES["buffered"])
        say("timing lookups")
        btree, furrow = index.demo_lookups(bench.cluster, ROUNDS * 5)
        name = "20,000 cached lookups by a long key (B-tree, furrow)"
        rows.append(
            [name, "buffered", seconds(btree), seconds(furrow), times(ratio(btree, furrow))]
        )

        say("timing a job queue")
        plain, furrow = queue.demo_drain(bench.cluster, ROUNDS)
        name = "10,000 jobs while an old snapshot is open (SKIP LOCKED, furrow.claim)"
        rows.append(
            [name, "buffered", seconds(plain), seconds(furrow), times(ratio(plain, furrow))]
        )

    if DIRECT in plan:
        with contextlib.suppress(NoSlowDiskError):
            stock, together = convoy.demo_scans(server)
            name = "6 sequential scans at once, at 125 MB/s"
            rows.append(
                [name, DIRECT, seconds(stock), seconds(together), times(ratio(stock, together))]
            )

    say("timing an export")
    copy, tool = export.demo(server, ROUNDS)
    name = "Export of 1,000,000 rows (one COPY, pg_furrow export -j 2)"
    rows.append([name, "buffered", seconds(copy), seconds(tool), times(ratio(copy, tool))])

    title = f"PostgreSQL {server.version} on the {disk.name}: median (lowest-highest)"
    print_table(title, ["Query", "I/O", "Without", "With pg_furrow", "Faster"], rows)
