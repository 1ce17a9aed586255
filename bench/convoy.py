"""Concurrent sequential scans, with convoys and on stock with and without synchronized scans."""

import contextlib
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from bench.disk import Disk, device_reads, local_disk, slow_disk
from bench.measure import BLOCK_SIZE, DIRECT, take_turns
from bench.memory import memory_limit
from bench.report import Plot, Report, Results, ratio, seconds, times
from devtools.cluster import IO_MODES, Cluster, Connection, Settings, io_modes, one
from devtools.host import say
from devtools.server import DEFAULT_VERSION, Server

MB_PER_SECOND = 125
ROWS = 1_600_000
POOL: Settings = {"shared_buffers": "32MB"}
MEMORY_MB = 128

ONE_PROCESS: Settings = {"max_parallel_workers_per_gather": 0, "jit": "off"}
STOCK, UNSYNCHRONIZED, CONVOY = "stock", "unsynchronized", "convoy"
VARIANTS: dict[str, Settings] = {
    STOCK: {"furrow.convoy": "off"},
    UNSYNCHRONIZED: {"furrow.convoy": "off", "synchronize_seqscans": "off"},
    CONVOY: {},
}

HEADER = ["Case", "Scans", "Time", "Faster", "Table reads a round", "Pool hits", "Waiting"]

Track = list[tuple[float, float]]  # when a client was at which block


@dataclass(frozen=True)
class Client:
    condition: str = "true"  # whose cost sets the client's speed
    starts_at: float = 0
    timed: bool = True  # otherwise it is cancelled when the others are done
    idle: bool = False  # fetches one row through a cursor


@dataclass(frozen=True)
class Case:
    name: str
    clients: Sequence[Client]
    scans: int = 3
    table: str = "big"
    settings: Settings = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    seconds: float
    pool_passes: float  # times the table was read into the pool, for each round of scans
    device_passes: float
    waited: float  # of the timed clients' time
    tracks: Sequence[Track]


def _hashing(thirty_seconds: int) -> str:
    return f"(aid % 32 >= {thirty_seconds} OR md5(filler) <> '')"


EQUAL = Case("8 clients, equal speeds", [Client()] * 8)
MIXED = Case(
    "8 clients, mixed speeds, staggered", [Client(_hashing(n), n * 0.25) for n in range(8)]
)
PARALLEL = Case(
    "4 clients with 2 workers each, staggered",
    [Client(_hashing(n), n * 0.25) for n in range(4)],
    settings={"max_parallel_workers_per_gather": 2},
)
# Sleeps for 1.3 ms or so on each page, which the disk supplies in a twentieth of that.
SLOW = Client("(aid % 61 > 0 OR pg_sleep(0.001) IS NOT NULL)", timed=False)
BESIDE_SLOW = Case("1 client beside one 20 times slower", [SLOW, Client(starts_at=0.05)], 2)
BESIDE_IDLE = Case(
    "1 client beside an idle cursor", [Client(timed=False, idle=True), Client(starts_at=0.01)], 2
)
ALONE = Case("1 client", [Client()], 1)
SOURCE = Case("60 clients, 1,667 pages, 500 buffers", [Client()] * 60, 30, "small")


def _scan(db: Connection, case: Case, client: Client, start: float) -> Track:
    """Returns where the client was when, as its scans report it every so often."""
    time.sleep(max(start + client.starts_at - time.time(), 0))
    if client.idle:
        db.execute(f"BEGIN; DECLARE c CURSOR FOR TABLE {case.table}; FETCH c")
        return []
    query = f"""SELECT extract(epoch FROM clock_timestamp())::float8, (ctid::text::point)[0]
                FROM {case.table} WHERE CASE WHEN {client.condition} THEN aid % 20000 = 0 END"""
    return [(at - start, block) for _ in range(case.scans) for at, block in db.execute(query)]


def _reads(db: Connection, table: str) -> int:
    read = "SELECT heap_blks_read FROM pg_statio_user_tables WHERE relname = %s"
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    while one(db, others) > 1:
        time.sleep(0.01)
    return int(one(db, read, table))


def _race(cluster: Cluster, case: Case, settings: Settings) -> tuple[float, int, list[Track]]:
    """Returns the time until the timed clients are done, the device's reads, and their tracks."""
    links = [cluster.connect({**ONE_PROCESS, **case.settings, **settings}) for _ in case.clients]
    pool = ThreadPoolExecutor(len(links))
    device = device_reads(cluster.home).blocks
    start = time.time()
    try:
        pairs = zip(links, case.clients, strict=True)
        work = [(client, pool.submit(_scan, link, case, client, start)) for link, client in pairs]
        tracks = [future.result() for client, future in work if client.timed]
        return time.time() - start, device_reads(cluster.home).blocks - device, tracks
    finally:
        for link in links:
            link.cancel()
        pool.shutdown()
        for link in links:
            link.close()


def run_case(cluster: Cluster, case: Case, settings: Settings, cold: bool = True) -> Run:
    if cold:
        cluster.start()
    with cluster.connect() as db:
        if cold:
            cluster.drop_from_kernel_cache(db, [case.table])
        db.execute("SELECT pg_stat_reset(), furrow.reset_stats()")
        blocks = one(db, "SELECT pg_relation_size(%s)", case.table) / BLOCK_SIZE * case.scans
        elapsed, device, tracks = _race(cluster, case, settings)
        waited = one(db, "SELECT convoy_wait_time FROM furrow.stats") / 1000 / len(tracks)
        pool = _reads(db, case.table)
    return Run(elapsed, pool / blocks, device / blocks, waited / elapsed, tracks)


@contextlib.contextmanager
def with_tables(server: Server, disk: Disk) -> Iterator[Cluster]:
    with Cluster(server, disk.folder) as cluster:
        _make_tables(cluster.create())
        yield cluster


def _make_tables(cluster: Cluster) -> None:
    say("making the tables to scan")
    with cluster.connect() as db:
        for table, rows, width in (("big", ROWS, 92), ("small", 200_000, 32)):
            db.execute(
                f"""CREATE TABLE {table} AS SELECT aid, repeat('x', {width}) AS filler
                    FROM generate_series(1, {rows}) aid"""
            )
            db.execute(f"VACUUM (FREEZE, ANALYZE) {table}")


def compare(
    cluster: Cluster, case: Case, rounds: int, variants: Mapping[str, Settings], cold: bool = True
) -> dict[str, list[Run]]:
    say(f"timing {case.name}")
    names = list(variants)
    runs = take_turns(rounds, names, lambda name: run_case(cluster, case, variants[name], cold))
    return dict(zip(names, runs, strict=True))


def _rows(name: str, case: Case, runs: Mapping[str, Sequence[Run]]) -> list[list[str]]:
    rows = []
    for variant, sample in runs.items():
        elapsed = [run.seconds for run in sample]
        pool, device, waited = (
            statistics.median(getattr(run, figure) for run in sample)
            for figure in ("pool_passes", "device_passes", "waited")
        )
        faster = times(ratio([run.seconds for run in runs[STOCK]], elapsed))
        hits = 1 - pool / len(case.clients)
        cells = [seconds(elapsed), faster, f"{device:.2f}", f"{hits:.1%}", f"{waited:.1%}"]
        rows.append([name, variant, *cells])
    return rows


def _plot(runs: Mapping[str, Sequence[Run]]) -> Plot:
    def line(track: Track) -> Track:
        points: Track = []
        for at, block in track:
            position = block * BLOCK_SIZE / 2**20
            if points and position < points[-1][1]:
                points.append((at, math.nan))
            points.append((at, position))
        return points

    panels = {
        title: {str(n): line(track) for n, track in enumerate(runs[variant][0].tracks)}
        for title, variant in (("Stock PostgreSQL", STOCK), ("With convoys", CONVOY))
    }
    return Plot("convoys", panels, "Seconds", "Position in the table, MB", legend=False)


TWO = {name: VARIANTS[name] for name in (STOCK, CONVOY)}


def slow(server: Server, rounds: int, only: str) -> Results:
    """A table six times the pool and, under buffered I/O, larger than the server's memory."""
    rows = []
    with (
        slow_disk(MB_PER_SECOND) as disk,
        memory_limit(MEMORY_MB) as limited,
        with_tables(server, disk) as cluster,
    ):
        for mode in (mode for mode in (DIRECT, "buffered") if mode in io_modes(server)):
            cluster.settings = {**POOL, **IO_MODES[mode]}
            cluster.launcher = limited if mode == "buffered" else ()
            for case in (EQUAL, MIXED, PARALLEL, BESIDE_SLOW, BESIDE_IDLE, ALONE):
                name = f"{mode}, {case.name}"
                if only not in name:
                    continue
                runs = compare(cluster, case, rounds, VARIANTS if case in (EQUAL, MIXED) else TWO)
                rows += _rows(name, case, runs)
                if case == MIXED and mode == "buffered" and server.major == DEFAULT_VERSION:
                    yield _plot(runs)
    yield Report("", HEADER, rows)


def fractions(server: Server, rounds: int, only: str) -> Results:
    """What the default of furrow.convoy_wait_fraction rests on."""
    variants: dict[str, Settings] = {STOCK: VARIANTS[STOCK]}
    variants |= {
        f"fraction {f}": {"furrow.convoy_wait_fraction": f} for f in ("0", "0.1", "0.2", "0.4")
    }
    rows = []
    with slow_disk(MB_PER_SECOND) as disk, with_tables(server, disk) as cluster:
        cluster.settings = {**POOL, **IO_MODES[DIRECT]}
        for case in (case for case in (MIXED, BESIDE_SLOW, BESIDE_IDLE) if only in case.name):
            rows += _rows(case.name, case, compare(cluster, case, rounds, variants))
    yield Report("", HEADER, rows)


def cached(server: Server, rounds: int, only: str) -> Results:
    """Tables in the pool or the kernel's cache, among them Jeff Davis's experiment of 2005."""
    many = Case("8 clients", [Client()] * 8, 1)
    plan = [
        ("kernel", "4000kB", SOURCE, VARIANTS, rounds),
        ("kernel", "32MB", ALONE, TWO, rounds * 10),
        ("kernel", "32MB", many, TWO, rounds * 10),
        ("pool", "512MB", ALONE, TWO, rounds * 10),
        ("pool", "512MB", many, TWO, rounds * 10),
    ]
    rows = []
    with local_disk() as disk, with_tables(server, disk) as cluster:
        for place, pool, case, variants, count in plan:
            name = f"in the {place}, {case.name}"
            if only in name:
                cluster.start({"shared_buffers": pool})
                with cluster.connect() as db:
                    one(db, "SELECT pg_prewarm(%s)", case.table)
                rows += _rows(name, case, compare(cluster, case, count, variants, cold=False))
    yield Report("", HEADER, rows)
