"""Cold index scans with furrow.prefetch off and on."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from bench import prefetch_cases as cases
from bench.disk import Disk, NoSlowDiskError, device_limits, local_disk, slow_disk
from bench.measure import DIRECT, OFF, ON, Bench, Case, Run, elapsed, off_and_on, take_turns
from bench.report import Report, Results, ratio, seconds, times
from devtools import compat
from devtools.cluster import IO_MODES, Cluster, Settings, io_modes
from devtools.host import DevError, say
from devtools.server import Server

# The cases to run in each I/O mode.
EVERY_MODE = [cases.SCATTERED_ROWS, cases.DESCENDING]
MAIN_PLAN = {
    DIRECT: [*(cases.whole_table(f, 200_000) for f in cases.FILLFACTORS), *EVERY_MODE],
    "buffered": [*EVERY_MODE, cases.ASCENDING],
    "direct-worker": EVERY_MODE,
    "direct-sync": EVERY_MODE,
}
COLD_INDEX_PLAN = dict.fromkeys((DIRECT, "buffered"), cases.COLD_INDEX)


@contextlib.contextmanager
def bench_on(server: Server, disk: Disk) -> Iterator[Bench]:
    with Cluster(server, disk.folder) as cluster:
        yield Bench(cluster.create({"max_wal_size": "4GB"}))


def _time_cases(
    server: Server, disk: Disk, plan: dict[str, list[Case]], rounds: int, only: str
) -> Iterator[tuple[Case, str, list[Run], list[Run]]]:
    """Times the cases of each I/O mode that the server has, off and on."""
    with bench_on(server, disk) as bench:
        for mode in filter(io_modes(server).__contains__, plan):
            bench.restart(IO_MODES[mode])
            for case in (case for case in plan[mode] if only in f"{case.name} {mode}"):
                off, on = off_and_on(bench, case, rounds)
                # The noise of a short case takes more rounds to see through.
                if max(elapsed(off)) < 0.3:
                    off, on = off_and_on(bench, case, rounds * 5)
                yield case, mode, off, on


def _gain(off: Sequence[Run], on: Sequence[Run]) -> str:
    return times(ratio(elapsed(off), elapsed(on)))


def _on_slow_disk(server: Server, plan: dict[str, list[Case]], rounds: int, only: str) -> Report:
    with slow_disk() as disk:
        limits = device_limits(disk)
        rows = [
            [case.name, mode, seconds(elapsed(off)), seconds(elapsed(on)), _gain(off, on)]
            for case, mode, off, on in _time_cases(server, disk, plan, rounds, only)
        ]
    return Report(limits, ["Case", "I/O", "Off", "On", "Faster"], rows)


def slow(server: Server, rounds: int, only: str) -> Results:
    """The main cases on the 1 ms disk."""
    yield _on_slow_disk(server, MAIN_PLAN, rounds, only)


def cold_index(server: Server, rounds: int, only: str) -> Results:
    """Joins, lists of keys, index-only and parallel scans, with the index as cold as the table."""
    yield _on_slow_disk(server, COLD_INDEX_PLAN, rounds, only)


def against_release(server: Server, rounds: int, only: str) -> Results:
    """The cases of slow() and cold_index(), by the first release and by the working tree."""
    rows = []
    with (
        compat.installed(server, compat.FIRST_RELEASE) as release,
        slow_disk() as disk,
        bench_on(release, disk) as bench,
    ):

        def run_all(mode: str, chosen: Sequence[Case], build: Server) -> list[float]:
            bench.cluster.server = build
            bench.restart(IO_MODES[mode])
            return [bench.run(case, ON).seconds for case in chosen]

        for mode in filter(io_modes(server).__contains__, MAIN_PLAN):
            every = MAIN_PLAN[mode] + COLD_INDEX_PLAN.get(mode, [])
            chosen = [case for case in every if only in f"{case.name} {mode}"]
            if not chosen:
                continue
            # Otherwise the first turn alone would run just after each table's loading.
            for case in chosen:
                bench.make(case.table)
            say(f"timing the cases under {mode} I/O")
            runs = take_turns(rounds, [release, server], partial(run_all, mode, chosen))
            for n, case in enumerate(chosen):
                old, new = ([turn[n] for turn in turns] for turns in runs)
                rows.append([case.name, mode, seconds(old), seconds(new), times(ratio(old, new))])
    yield Report("", ["Case", "I/O", "0.1.0", "Now", "Faster"], rows)


def layouts(server: Server, rounds: int, only: str) -> Results:
    """Layouts and queries on which prefetching could do harm."""
    plan = {"buffered": cases.LAYOUTS + cases.IN_KERNEL_CACHE, DIRECT: cases.LAYOUTS}
    gains: dict[str, dict[str, str]] = {}  # by column and case
    with contextlib.ExitStack() as stack:
        disks = [stack.enter_context(local_disk())]
        try:
            disks.append(stack.enter_context(slow_disk()))
        except NoSlowDiskError as error:
            say(str(error))
        for disk in disks:
            for case, mode, off, on in _time_cases(server, disk, plan, rounds, only):
                gains.setdefault(f"{disk.name}, {mode}", {})[case.name] = _gain(off, on)
    names = dict.fromkeys(name for column in gains.values() for name in column)
    rows = [[name, *(column.get(name, "") for column in gains.values())] for name in names]
    yield Report("Times faster than with prefetch off:", ["Case", *gains], rows)


def local(server: Server, rounds: int, only: str) -> Results:
    """How near a cold index scan comes to the least that its reading and its work could take."""
    if DIRECT not in io_modes(server):
        raise DevError("prefetch-local needs PostgreSQL 18 with io_uring")

    rows = []
    with local_disk() as disk, bench_on(server, disk) as bench:
        limits = device_limits(disk)
        for fillfactor in cases.FILLFACTORS:
            case = cases.whole_table(fillfactor, 2_000_000)
            if only not in case.name:
                continue
            say(f"timing {case.name}")
            cached = replace(case, cached_in="pool")
            sequential = replace(case, query="SELECT count(*) FROM {t}")
            no_index = {"enable_seqscan": "on", "enable_indexscan": "off"}

            def run(pool: str, case: Case, settings: Settings) -> Run:
                if bench.cluster.settings.get("shared_buffers") != pool:
                    bench.restart({**IO_MODES[DIRECT], "shared_buffers": pool})
                    bench.use_whole_pool(case.table)
                return bench.run(case, settings)

            variants = [
                partial(run, "128MB", case, OFF),
                partial(run, "128MB", case, ON),
                partial(run, "2GB", case, ON),
                partial(run, "2GB", sequential, no_index),
                partial(run, "2GB", cached, OFF),
            ]
            off, small, large, seq, hot = map(elapsed, take_turns(rounds, variants, lambda v: v()))
            floor = [a + b for a, b in zip(seq, hot, strict=True)]
            rows.append(
                [
                    case.name,
                    *map(seconds, (off, small, large, seq, hot)),
                    f"{times(ratio(small, floor))}, {times(ratio(large, floor))}",
                    times(ratio(small, large)),
                ]
            )
    header = ["Case", "Off", "On, 128 MB", "On, 2 GB", "Cold sequential scan", "Cached index scan"]
    header += ["On / their sum", "128 MB / 2 GB"]
    yield Report(limits, header, rows)


def waste(server: Server, rounds: int, only: str) -> Results:
    """Reads that a scan which stops early makes for nothing. Counts need no rounds."""
    plan = [
        *map(cases.limit, (1, 2, 3, 4, 16, 50)),
        *map(cases.fetch, (4, 5, 16, 50, 1000)),
        cases.ABANDONED_JOIN,
    ]
    rows = []
    with local_disk() as disk, bench_on(server, disk) as bench:
        for mode in filter(io_modes(server).__contains__, ("buffered", DIRECT)):
            bench.restart(IO_MODES[mode])
            for case in (case for case in plan if only in f"{case.name} {mode}"):
                [off], [on] = off_and_on(bench, replace(case, index_warm=False), 1)
                index = on.index_reads - off.index_reads
                # Advice for a block that is never fetched shows only at the device.
                table = on.device_reads - off.device_reads - index
                useful = [off.table_reads, off.index_reads]
                rows.append([case.name, mode, *map(str, (useful[0], table, useful[1], index))])
    header = ["Case", "I/O", "Table reads", "Wasted", "Index reads", "Wasted"]
    yield Report("", header, rows)
