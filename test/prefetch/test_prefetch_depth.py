"""The depth follows the device, is shared among its readers, and keeps to the server's bound."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import psycopg
import pytest
from modules import simulator
from tables import FORCED, cold_connection, observe, stats

from devtools.cluster import INDEX_SCANS_ONLY, one


@pytest.fixture(scope="module")
def simulate(server, tmp_path_factory):
    """Returns reads a second and their latency in microseconds, before a change and after it."""
    folder = tmp_path_factory.mktemp("device")
    program = simulator(server, folder, "test/prefetch/device.c", "src/readahead/depth.c")

    def simulated(
        latency=1000, readers=1, *, jitter=0, cap=0, hiccup=0, cap_after=None, readers_after=None
    ):
        after = [cap if cap_after is None else cap_after, readers_after or readers]
        lines = program(latency, readers, jitter, cap, hiccup, *after).splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    return simulated


@pytest.mark.parametrize("readers", [1, 2, 8])
@pytest.mark.parametrize(("latency", "cap"), [(1000, 3000), (500, 16000), (8000, 500)])
def test_a_capped_device_is_kept_busy_with_a_short_queue(simulate, latency, cap, readers):
    without_us = max(latency, readers * 1e6 / cap)
    for rate, wait in simulate(latency, readers, cap=cap):
        assert rate > 0.9 * cap
        assert wait <= 2 * without_us


@pytest.mark.parametrize("jitter", [0, 500])
@pytest.mark.parametrize("hiccup", [0, 3000])
def test_readers_that_fill_the_cap_by_themselves_keep_to_one_read_each(simulate, hiccup, jitter):
    for _, wait in simulate(readers=8, cap=3000, hiccup=hiccup, jitter=jitter):
        assert wait < 1.3 * 8e6 / 3000


@pytest.mark.parametrize("readers", [1, 8, 32])
def test_a_device_with_no_cap_gets_the_servers_bound(simulate, readers):
    for rate, _ in simulate(readers=readers):
        assert 0.9 * 256_000 < rate <= 257_000


def test_backends_that_wake_late_do_not_starve_the_device(simulate):
    for rate, _ in simulate(jitter=4000):
        assert rate > 50_000


@pytest.mark.parametrize("readers", [1, 2])
def test_one_slow_read_is_not_taken_for_the_devices_latency(simulate, readers):
    for rate, _ in simulate(readers=readers, hiccup=10_000):
        assert rate > 200_000
    for rate, wait in simulate(readers=readers, hiccup=10_000, cap=3000):
        assert (rate > 2700, wait < 2000) == (True, True)


def test_the_depth_follows_a_cap_that_comes_or_goes(simulate):
    _, (rate, wait) = simulate(cap=0, cap_after=3000)
    assert (rate > 2700, wait < 2000) == (True, True)
    _, (rate, _) = simulate(cap=3000, cap_after=0)
    assert rate > 200_000


def test_readers_that_stop_lose_their_shares(simulate):
    _, (rate, _) = simulate(readers=16, readers_after=1)
    assert rate > 200_000


def test_the_servers_bound_holds_even_when_forced(cluster, mode):
    script = "DECLARE c CURSOR FOR SELECT seq FROM items ORDER BY id; MOVE 500 IN c; CLOSE c"

    def abandoned():
        with cold_connection(cluster, FORCED) as connection:
            # One read may bring many of the index's leaves, since they are neighbours.
            one(connection, "SELECT pg_prewarm('items_id')")
            return observe(connection, script)

    assert abandoned().stats.wasted > 60
    cluster.settings = {**cluster.settings, "furrow.max_prefetch_reads": 5}
    outcome = abandoned()
    assert outcome.stats.used > 400
    assert 0 < outcome.stats.wasted <= 7
    with cluster.connect() as connection, pytest.raises(psycopg.errors.CantChangeRuntimeParam):
        connection.execute("SET furrow.max_prefetch_reads = 1000")


@pytest.mark.every_mode
def test_a_pool_with_no_buffers_to_spare_is_left_alone(cluster, mode):
    clients = 60
    cluster.settings = {**cluster.settings, "shared_buffers": "1600kB"}
    together = Barrier(clients, timeout=60)

    def scan(number):
        with cluster.connect(INDEX_SCANS_ONLY | FORCED) as connection:
            query = "SELECT count(filler) FROM items WHERE id BETWEEN %s AND %s + 249"
            together.wait()
            return one(connection, query, number * 900 + 1, number * 900 + 1)

    with cold_connection(cluster) as connection, ThreadPoolExecutor(clients) as pool:
        assert list(pool.map(scan, range(clients))) == [250] * clients
        assert stats(connection).requested == 0
