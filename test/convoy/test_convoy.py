"""Sequential scans that travel together: the rows that they see, and when they wait."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psycopg
import pytest
from effort import SEED, wait_until
from logs import CheckedCluster, check_log
from tables import plan_of

from devtools.cluster import configure, one

ROWS = 72_000  # 18 to a page
PAGES = ROWS // 18
SMALL_POOL = {"shared_buffers": "24MB", "max_connections": 20}
SERIAL = {"max_parallel_workers_per_gather": 0, "jit": "off"}
PARALLEL = {"max_parallel_workers_per_gather": 2, "parallel_setup_cost": 0}
PATIENT = {"furrow.convoy_wait_fraction": 0.9}
NEVER_WAITS = {"furrow.convoy_wait_fraction": 0}
CHECKSUM = "count(*), sum(hashtext(id || ':' || version))"


def paced(pages):
    """A condition that is always true, and sleeps for a millisecond every so many pages."""
    return f"(id % {18 * pages} > 0 OR pg_sleep(0.001) IS NOT NULL)"


FAST, SLOWER = paced(12), paced(3)
NO_ROW = f"CASE WHEN {FAST} THEN version < 0 END"


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create(SMALL_POOL).connect() as db:
            db.execute(
                f"""CREATE EXTENSION pg_buffercache;
                    CREATE TABLE big AS SELECT id, 0 AS version, repeat('x', 410) AS filler
                        FROM generate_series(1, {ROWS}) id;
                    CREATE TABLE parts (LIKE big) PARTITION BY HASH (id);
                    CREATE TABLE part_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                    CREATE TABLE part_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
                    INSERT INTO parts TABLE big"""
            )
            db.execute("VACUUM (FREEZE, ANALYZE)")
        yield cluster


@pytest.fixture
def cold(shared, io_settings):
    """The cluster, with no table in any cache."""
    check_log(shared)
    shared.start({**SMALL_POOL, **io_settings})
    with shared.connect() as db:
        shared.drop_from_kernel_cache(db, ["big", "part_0", "part_1"])
    yield shared
    check_log(shared)


@pytest.fixture
def db(cold):
    with cold.connect(SERIAL) as connection:
        yield connection
        connection.execute("CLOSE ALL")
        wait_until(lambda: one(connection, "SELECT count(*) FROM furrow.convoys") == 0)


def stat(db, name):
    return one(db, f"SELECT convoy_{name} FROM furrow.stats")


@contextlib.contextmanager
def running(cluster, db, query, settings, blocks=1):
    """Starts a scan, and lets it pass some blocks. It is cancelled at the end."""
    done = "SELECT coalesce(max(blocks_done), -1) FROM furrow.convoys WHERE %s IN (pid, leader_pid)"
    with cluster.connect({**SERIAL, **settings}) as other, ThreadPoolExecutor() as pool:
        pid = other.info.backend_pid
        future = pool.submit(lambda: other.execute(query).fetchall())
        future.pid = pid
        try:
            wait_until(lambda: one(db, done, pid) >= blocks or future.done())
            yield future
        finally:
            other.cancel()


def follower(cluster, db, table="big"):
    """A scan that a fast one, if patient, waits for."""
    return running(cluster, db, f"SELECT count(*) FROM {table} WHERE {SLOWER}", NEVER_WAITS)


@pytest.mark.every_mode
def test_scan_joins_wraps_round_and_waits(cold, db, mode):
    with running(cold, db, f"SELECT count(*) FROM big WHERE {SLOWER}", NEVER_WAITS, 100) as slower:
        configure(db, PATIENT)
        ids = one(db, f"SELECT array_agg(id) FROM big WHERE {FAST}")
        assert slower.result() == [(ROWS,)]
    assert ids[0] > 1
    assert ids == [*range(ids[0], ROWS + 1), *range(1, ids[0])]
    assert stat(db, "joins") == 1
    assert stat(db, "waits") > 0
    assert stat(db, "wait_time") > 0
    assert stat(db, "blocks_read") > 0


def test_convoy_reads_the_table_about_once_and_spares_the_pool(cold, db, mode):
    if mode == "buffered":
        pytest.skip("scans share the kernel's cache then")

    def scan(pages):
        with cold.connect({**SERIAL, **PATIENT}) as other, other.transaction():
            assert one(other, f"SELECT count(*) FROM big WHERE {paced(pages)}") == ROWS
            missed = "SELECT pg_stat_get_xact_blocks_fetched(t) - pg_stat_get_xact_blocks_hit(t)"
            return one(other, f"{missed} FROM to_regclass('big') t")

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(scan, [4, 6, 8])) < PAGES * 1.5
    in_pool = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('big')"
    assert one(db, in_pool) < 3072 / 2


def test_convoy_reads_no_further_ahead_than_the_server_allows(cold, mode):
    """Two cursors take turns, so that the pool shows what was read ahead of both."""
    if mode == "buffered":
        pytest.skip("the blocks go to the kernel's cache then")
    reads, step = 4, 16
    cold.start({**cold.settings, "shared_buffers": "96MB", "furrow.max_prefetch_reads": reads})
    settings = {**SERIAL, **NEVER_WAITS, "effective_io_concurrency": 1}
    last = """SELECT max(relblocknumber) FROM pg_buffercache
              WHERE relfilenode = pg_relation_filenode('big') AND relforknumber = 0"""
    with cold.connect(settings) as first, cold.connect(settings) as second:
        for db in (first, second):
            db.execute("BEGIN; DECLARE c CURSOR FOR TABLE big; MOVE 19 c")
        for position in range(step, 60 * step, step):
            for db in (first, second):
                db.execute(f"MOVE {18 * step} c")
            assert one(first, last) < position + (reads + 1) * step
        for db in (first, second):
            db.execute("COMMIT")
        assert stat(first, "blocks_read") > 0


@pytest.mark.parametrize("table", ["big", "parts"])
def test_parallel_scans_and_partitions_take_part(cold, db, mode, table):
    query = f"SELECT count(*), sum(id) FROM {table} WHERE {FAST}"
    configure(db, {**PARALLEL, **PATIENT, "enable_parallel_append": "off"})
    assert "Parallel Seq Scan" in plan_of(db, query)
    with running(cold, db, f"SELECT count(*) FROM {table} WHERE {paced(4)}", NEVER_WAITS, 40):
        assert db.execute(query).fetchall() == [(ROWS, ROWS * (ROWS + 1) // 2)]
    assert stat(db, "joins") > 0
    assert stat(db, "waits") > 0


def test_wait_shows_and_can_be_cancelled(cold, db):
    """Both scan again and again, so that neither ends before it has been seen and cancelled."""

    def endless(condition):
        return f"DO $$ BEGIN LOOP PERFORM count(*) FROM big WHERE {condition}; END LOOP; END $$"

    def is_waiting(pid):
        # Scans of a table that the kernel has cached never wait.
        cold.drop_from_kernel_cache(db, ["big"])
        return one(db, seen, pid, "FurrowConvoy" if cold.server.major >= 17 else "Extension")

    seen = """SELECT count(*) FROM pg_stat_activity a JOIN furrow.convoys c USING (pid)
              WHERE pid = %s AND wait_event = %s AND waiting AND wait_time > 0"""
    with (
        running(cold, db, endless(SLOWER), NEVER_WAITS),
        running(cold, db, endless(FAST), PATIENT) as leader,
    ):
        wait_until(lambda: is_waiting(leader.pid))
        one(db, "SELECT pg_cancel_backend(%s)", leader.pid)
        assert isinstance(leader.exception(), psycopg.errors.QueryCanceled)


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (f"SELECT id FROM big WHERE {NO_ROW} FOR UPDATE", {}),
        (f"DELETE FROM big WHERE {NO_ROW}", {}),
        (f"WITH gone AS (DELETE FROM parts WHERE false) SELECT count(*) FROM big WHERE {FAST}", {}),
        (f"CREATE TEMP TABLE changed (i int); SELECT count(*) FROM big WHERE {FAST}", {}),
        (f"SELECT id FROM big WHERE {NO_ROW} LIMIT 5", {}),
        (f"SELECT * FROM (SELECT id FROM big WHERE {NO_ROW} LIMIT 99999) s LIMIT 5", {}),
        (f"SELECT id FROM big WHERE {NO_ROW} LIMIT 1000", {**PARALLEL, "parallel_tuple_cost": 0}),
        (f"SELECT count(*) FROM big WHERE {FAST}", NEVER_WAITS),
        (f"SELECT count(*) FROM big WHERE {FAST}", {"furrow.convoy": "off"}),
    ],
    ids=[
        "locks",
        "deletes",
        "deletes in WITH",
        "has written",
        "LIMIT",
        "two limits",
        "parallel LIMIT",
        "fraction 0",
        "off",
    ],
)
def test_scan_that_never_waits(cold, db, script, settings):
    configure(db, {**PATIENT, **settings})
    with follower(cold, db):
        db.execute(script)
    assert stat(db, "waits") == 0
    assert stat(db, "joins") == ("furrow.convoy" not in settings)


def test_limit_above_a_sort_is_no_hurry(cold, db):
    configure(db, PATIENT)
    with follower(cold, db):
        assert one(db, f"SELECT id FROM big WHERE {FAST} ORDER BY -id LIMIT 1") == ROWS
    assert stat(db, "waits") > 0


def test_unsynchronized_scan_starts_at_the_first_row(cold, db):
    configure(db, {**PATIENT, "synchronize_seqscans": "off"})
    with running(cold, db, f"SELECT count(*) FROM big WHERE {SLOWER}", NEVER_WAITS, 100):
        assert one(db, f"SELECT array_agg(id) FROM big WHERE {FAST}") == [*range(1, ROWS + 1)]
    assert stat(db, "joins") == stat(db, "waits") == 0


@pytest.mark.parametrize("cache", ["kernel", "pool"])
def test_cached_table_never_waits(cold, cache):
    cold.start({"shared_buffers": "64MB" if cache == "pool" else "24MB"})
    with cold.connect({**SERIAL, **PATIENT}) as db:
        one(db, "SELECT pg_prewarm('big')")
        with follower(cold, db):
            assert one(db, f"SELECT count(*) FROM big WHERE {FAST}") == ROWS
        assert [stat(db, name) for name in ("joins", "waits", "blocks_read")] == [1, 0, 0]


@pytest.mark.parametrize("settings", [SERIAL, PARALLEL], ids=["serial", "parallel"])
def test_lone_query_is_left_alone(db, mode, settings):
    configure(db, {**PATIENT, **settings})
    assert one(db, f"SELECT count(*) FROM big WHERE {FAST}") == ROWS
    assert [stat(db, name) for name in ("joins", "waits", "blocks_read")] == [0, 0, 0]


@pytest.mark.parametrize(
    "straggler",
    [
        "BEGIN; DECLARE c CURSOR FOR TABLE big; MOVE 900 c; SELECT pg_sleep(60)",
        "SELECT count(*) FROM big WHERE id < 900 OR pg_advisory_lock(1) IS NULL",
        "SELECT count(*) FROM big WHERE id % 5 > 0 OR pg_sleep(0.002) IS NULL",
    ],
    ids=["idle cursor", "blocked", "much slower"],
)
def test_straggler_is_left_behind(cold, db, straggler):
    db.execute("SELECT pg_advisory_lock(1)")
    configure(db, {"furrow.convoy_wait_fraction": 0.5})
    with running(cold, db, straggler, {}, 32) as left:
        assert one(db, f"SELECT count(*) FROM big WHERE {FAST}") == ROWS
        assert not left.done()
        assert one(db, "SELECT progress FROM furrow.convoys WHERE pid = %s", left.pid) < 0.5


def test_no_read_ahead_where_it_would_hide_damage(cold, db, mode):
    careless = {**PATIENT, "zero_damaged_pages": "on"}
    configure(db, careless)
    with running(cold, db, f"SELECT count(*) FROM big WHERE {FAST}", careless):
        assert one(db, f"SELECT count(*) FROM big WHERE {FAST}") == ROWS
    assert (stat(db, "joins"), stat(db, "blocks_read")) == (1, 0)


def test_cursor_and_rescan_keep_their_order(cold, db, mode):
    def fetch(how):
        return [row for (row,) in db.execute(f"FETCH {how} c")]

    query = f"SELECT count(*) FROM big WHERE {SLOWER}"
    with running(cold, db, query, NEVER_WAITS, 100), db.transaction():
        db.execute("DECLARE c SCROLL CURSOR FOR SELECT id FROM big")
        part = fetch("9000")
        assert part[0] > 1
        assert fetch("BACKWARD 5000") == part[-2:-5002:-1]
        whole = part[:4000] + fetch("ALL")
        assert sorted(whole) == [*range(1, ROWS + 1)]
        assert fetch("BACKWARD ALL") == whole[::-1]
        db.execute("MOVE 500 c; MOVE ABSOLUTE 0 c")
        assert fetch("ALL") == whole

        order = "SELECT md5(array_agg(id)::text) FROM big WHERE id > -n"
        assert one(db, f"SELECT count(DISTINCT ({order})) FROM generate_series(1, 3) n") == 1


def test_full_roster_and_failed_members(cold, db):
    listed = "SELECT count(*) FROM furrow.convoys"
    with cold.connect(SERIAL) as hog:
        hog.execute("BEGIN; DECLARE kept CURSOR FOR TABLE big; FETCH kept; SAVEPOINT s")
        hog.execute(";".join(f"DECLARE c{n} CURSOR FOR TABLE big; FETCH c{n}" for n in range(260)))
        assert one(db, listed) == 256
        assert one(db, "SELECT count(*) FROM big") == ROWS

        hog.execute("ROLLBACK TO s")
        assert one(db, listed) == 1
        with pytest.raises(psycopg.errors.DivisionByZero), db.transaction():
            db.execute("SELECT sum(1 / (id % 9000)) FROM big")
        assert one(db, listed) == 1

        assert one(db, "SELECT pg_terminate_backend(%s, 60000)", hog.info.backend_pid)
        assert one(db, listed) == 0
        hog.close()


def test_view_hides_what_other_roles_scan(cold, db):
    columns = "pid, datname, relation::text, position, blocks_done, blocks_total, wait_time"
    blocks = one(db, "SELECT pg_relation_size('big') / 8192")
    with db.transaction(force_rollback=True):
        db.execute("DECLARE c CURSOR FOR TABLE big; MOVE 1900 c")
        shown = [(db.info.backend_pid, "postgres", "big", 96, 96, blocks, 0)]
        assert db.execute(f"SELECT {columns} FROM furrow.convoys").fetchall() == shown

        db.execute("CREATE ROLE stranger; CREATE ROLE monitor IN ROLE pg_read_all_stats")
        db.execute("SET ROLE stranger")
        hidden = [(*shown[0][:2], *[None] * 5)]
        assert db.execute(f"SELECT {columns} FROM furrow.convoys").fetchall() == hidden
        db.execute("SET ROLE monitor")
        assert db.execute(f"SELECT {columns} FROM furrow.convoys").fetchall() == shown


def test_same_rows_under_writes_growth_cancels_and_kills(cold, db, mode):
    stop = Event()
    db.execute("CREATE TABLE churn AS TABLE big")
    db.execute("CHECKPOINT")

    def write(rng):
        with cold.connect(SERIAL) as writer:
            while not stop.wait(0.01):
                page = rng.randrange(PAGES)
                rows = f"ctid BETWEEN '({page},0)' AND '({page + 3},0)'"
                writer.execute(
                    f"""UPDATE churn SET version = version + 1 WHERE {rows} AND id % 2 = 0;
                        INSERT INTO churn SELECT id + {ROWS}, 0, filler FROM churn WHERE {rows};
                        DELETE FROM churn WHERE {rows} AND id % 5 = 0"""
                )
                cold.drop_from_kernel_cache(writer, ["churn"])

    def die(rng):
        with cold.connect() as killer:
            while not stop.is_set():
                query = f"SELECT count(*) FROM churn WHERE {paced(rng.randint(4, 30))}"
                with running(cold, killer, query, PATIENT, rng.randrange(PAGES)) as victim:
                    how = rng.choice(["cancel", "terminate"])
                    one(killer, f"SELECT pg_{how}_backend(%s)", victim.pid)
                    victim.exception()

    def compare(rng):
        with cold.connect(PATIENT) as reader:
            for _ in range(3):
                configure(reader, rng.choice([SERIAL, PARALLEL]))
                with reader.transaction():
                    reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                    query = f"SELECT {CHECKSUM} FROM churn"
                    on = reader.execute(f"{query} WHERE {paced(rng.randint(8, 40))}").fetchall()
                    reader.execute("SET LOCAL furrow.convoy = off")
                    assert on == reader.execute(query).fetchall()

    with ThreadPoolExecutor(6) as pool:
        jobs = [write, die, compare, compare, compare]
        futures = [pool.submit(job, random.Random(SEED + n)) for n, job in enumerate(jobs)]
        try:
            for future in futures[2:]:
                future.result()
        finally:
            stop.set()
    assert [future.exception() for future in futures[:2]] == [None, None]
    assert one(db, "SELECT pg_relation_size('churn') > pg_relation_size('big')")
    assert stat(db, "joins") > 0
    assert stat(db, "blocks_read") > 0
    db.execute("DROP TABLE churn")
