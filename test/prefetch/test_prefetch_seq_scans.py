"""A sequential scan whose rows lead to probes has its own blocks read ahead too."""

import pytest
from tables import FORCED, cold_connection, off_and_on, stats

from devtools.cluster import IO_MODES, one

PLANNER = {
    **FORCED,
    "enable_seqscan": "on",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "synchronize_seqscans": "off",
}

# The filter passes 60 rows of a table of 3,750 blocks.
QUERY = """SELECT u.tableoid, u.seq, (SELECT name FROM items WHERE id = u.id)
           FROM unvacuumed u WHERE u.seq % 1000 = 1"""


def test_blocks_are_read_ahead_under_buffered_io(cluster, mode):
    off, on = off_and_on(cluster, QUERY, PLANNER)
    assert off.table_reads > 3750
    assert (on.stats.used > 3000) == (mode == "buffered")
    assert on.stats.wasted == 0


@pytest.mark.parametrize("depth", [5, 15])
def test_read_stream_that_overtakes_us_has_used_our_blocks(cluster, server, depth):
    """It asks for blocks before it pins them, and its reads do not end where our steps do."""
    if server.major < 17:
        pytest.skip("sequential scans have a read stream from 17 on")
    cluster.settings = IO_MODES["buffered"]
    settings = {**PLANNER, "furrow.prefetch_depth": depth, "io_combine_limit": 12}
    _, on = off_and_on(cluster, QUERY, settings)
    assert on.stats.used > 200
    assert on.stats.wasted == 0


def test_scan_without_probes_is_left_alone(cluster):
    _, on = off_and_on(cluster, "SELECT seq FROM unvacuumed WHERE seq % 1000 = 1", PLANNER)
    assert on.stats.requested == 0


def test_little_is_read_beyond_a_limit(cluster):
    _, on = off_and_on(cluster, f"{QUERY} LIMIT 30", PLANNER)
    assert on.stats.used > 1000
    assert on.stats.wasted < 0.15 * on.stats.requested


def test_scan_that_starts_again(cluster):
    script = f"SELECT * FROM generate_series(10, 30, 10) n, LATERAL ({QUERY} LIMIT n) s"
    _, on = off_and_on(cluster, script, PLANNER)
    assert on.stats.used > 1000


def test_synchronized_scan_is_followed_round_the_end_of_the_table(cluster):
    cluster.settings = {**IO_MODES["buffered"], "shared_buffers": "16MB"}
    with cold_connection(cluster, {**PLANNER, "synchronize_seqscans": "on"}) as connection:
        one(connection, "SELECT seq FROM unvacuumed OFFSET 45000 LIMIT 1")
        connection.execute("SELECT furrow.reset_stats()")
        places = [seq for _, seq, _ in connection.execute(QUERY)]
        counts = stats(connection)
    assert places[0] > 30000
    assert sorted(places) == list(range(1, 60000, 1000))
    assert counts.used > 2500
    assert counts.wasted == 0
