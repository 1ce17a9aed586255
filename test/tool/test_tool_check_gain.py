"""How pg_furrow check measures the gain.

The slow disk promises a least latency and a greatest rate. The tests hold the figures to those
bounds, which a busy machine cannot break.
"""

import contextlib

import pytest
from checkup import check, run_check
from logs import CheckedCluster
from nodes import rows
from pooler import pgbouncer

from bench.disk import NoSlowDiskError, slow_disk
from devtools.host import give_to_server

CAP = 3000
BLOCKS = 1600
POOL_SIZE = 20  # PgBouncer's default

# So long that the reads end first.
PATIENT = "--duration=100"


def fill(table, blocks):
    """With one row on each block."""
    return f"INSERT INTO {table} SELECT i, repeat('x', 900) FROM generate_series(1, {blocks}) i"


def create(table, blocks, options=""):
    return f"""CREATE TABLE {table} (id int, pad text) WITH (fillfactor = 10) {options};
               {fill(table, blocks)}"""


def test_cached_tables_and_which_are_chosen(site):
    role = site.role()
    odd = 'public."it\'s ""odd""; %s"'
    site.db.execute(f"""
        {create(odd, 1200)}; {create("tiny", 3)}; CREATE TABLE empty ();
        CREATE TABLE parent (id int, pad text) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parent DEFAULT WITH (fillfactor = 10); {fill("part", 20)};
        {create("guarded", 5)}; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        {create("locked", 5)}; {create("reindexed", 5)}; CREATE INDEX ON reindexed (id);
        CREATE MATERIALIZED VIEW unfilled AS TABLE tiny WITH NO DATA;
        CREATE SCHEMA hidden; {create("hidden.t", 5)}; {create("pg_temp.own", 5)};
        GRANT SELECT ON ALL TABLES IN SCHEMA public, hidden TO {role};
        {create("secret", 5)}""")

    def gain(*arguments):
        return check(site.cluster, site.name, f"--username={role}", *arguments)["gain"]

    with site.db.transaction():
        site.db.execute("LOCK locked; REINDEX TABLE reindexed")
        found = gain(PATIENT)
    assert found["tables"] == [odd, "public.part", "public.tiny"]
    assert found["tables_left_out"] == 5
    assert (found["outcome"], found["factor"], found["several"]["reads"]) == ("cached", None, 0)
    assert b"the data was cached" in run_check(site.cluster, site.name, PATIENT).stdout

    found = gain("--table=parent")
    assert (found["outcome"], found["tables"]) == ("too_small", ["public.part"])
    assert gain("--duration=0")["outcome"] == "skipped"


@pytest.fixture(scope="module")
def slow(server):
    """A server that has not loaded pg_furrow, with two tables on the capped disk."""
    with contextlib.ExitStack() as stack:
        try:
            disk = stack.enter_context(slow_disk(reads_per_second=CAP))
        except NoSlowDiskError as error:
            pytest.skip(str(error))
        folder = disk.folder / "tablespace"
        folder.mkdir()
        cluster = stack.enter_context(CheckedCluster(server))
        with cluster.create_node({"shared_preload_libraries": ""}).connect() as db:
            db.execute(f"CREATE TABLESPACE slow LOCATION '{give_to_server(folder)}'")
            db.execute(f"""
                DROP EXTENSION pg_furrow; CREATE EXTENSION pg_buffercache;
                {create("a", BLOCKS * 3 // 4, "TABLESPACE slow")};
                {create("b", BLOCKS // 4, "TABLESPACE slow")}; {create("elsewhere", 100)};
                DELETE FROM a; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data""")
        yield cluster


def cold_gain(cluster, *arguments):
    cluster.start()
    with cluster.connect() as db:
        cluster.drop_from_kernel_cache(db, ["a", "b"])
    return check(cluster, "--username=reader", *arguments)["gain"]


def test_a_capped_disk(slow):
    gain = cold_gain(slow, PATIENT, "--connections=8")
    single, several = gain["single"], gain["several"]
    assert (gain["outcome"], gain["tablespace"]) == ("measured", "slow")
    assert gain["tables"] == ["public.a", "public.b"]
    assert 2 <= several["connections"] <= 8
    assert single["latency_ms"] >= 1
    assert 0 < several["reads_per_second"] <= CAP * 1.25
    ratio = several["reads_per_second"] * single["latency_ms"] / 1000
    assert gain["factor"] == pytest.approx(min(max(ratio, 1), several["connections"]), abs=0.1)

    # Each read was of another block. None has changed its page, though a's rows are all dead.
    reads = single["reads"] + several["reads"]
    assert BLOCKS / 5 < reads <= BLOCKS / 4
    assert single["uncached"] + several["uncached"] == reads
    with slow.connect() as db:
        buffers = """SELECT count(*), bool_or(isdirty) FROM pg_buffercache
                     WHERE relfilenode IN (pg_relation_filenode('a'), pg_relation_filenode('b'))"""
        assert rows(db, buffers) == [(reads, False)]


def test_it_stops_in_time(slow):
    gain = cold_gain(slow, "--duration=0.02")
    assert gain["outcome"] == "too_few_reads"
    assert gain["single"]["reads"] <= 11


@pytest.mark.parametrize(
    ("limited", "limit", "most"),
    [("ROLE reader", 7, 4), ("DATABASE postgres", 9, 5), ("ROLE reader", 1, 0)],
)
def test_it_leaves_connections_free(slow, limited, limit, most):
    def set_limit(limit):
        with slow.connect() as db:
            db.execute(f"ALTER {limited} CONNECTION LIMIT {limit}")

    set_limit(limit)
    try:
        gain = cold_gain(slow, PATIENT)
    finally:
        set_limit(-1)
    assert gain["outcome"] == ("measured" if most else "no_connections")
    assert gain["several"]["connections"] <= most


def test_a_pool_with_fewer_backends_than_we_have_connections(slow):
    """It makes a connection for each 16 reads, but counts only those that read together."""
    with pgbouncer(slow) as port:
        gain = cold_gain(slow, PATIENT, "--host=127.0.0.1", f"--port={port}")
    assert gain["outcome"] == "measured"
    assert gain["several"]["connections"] <= POOL_SIZE < gain["several"]["reads"] / 16
    assert gain["several"]["reads_per_second"] <= CAP * 1.25
