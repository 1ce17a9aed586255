"""Today's tool takes over tables that the tool of release 0.1.0 has placed, or begun to."""

import contextlib
import itertools

import pytest
from alterations import INDEXES, alter, findings, stopped_at
from conversions import leftovers
from effort import SOAKING, wait_until
from logs import CheckedCluster
from modules import preloading
from nodes import JOBS, ROWS, Site, checksum, rows

from devtools.cluster import one

PLACE = ["place", "--table", "jobs"]
SERVERS = "SELECT array_agg(DISTINCT server::text) FROM furrow.tablets"


@pytest.fixture(scope="module")
def cluster(release):
    """It holds the databases of the coordinator and of the nodes."""
    with CheckedCluster(release) as cluster:
        yield cluster.create_node()


def restart_with(cluster, build, sites=()):
    cluster.server = build
    cluster.start()
    for each in sites:
        each.db = each.connect()


@contextlib.contextmanager
def old_sites(cluster, release):
    """A coordinator with two tablets of "jobs", and the nodes a and b, all on the first release."""
    restart_with(cluster, release)
    with Site(cluster) as site:
        site.db.execute(JOBS.replace("'jobs', 6", "'jobs', 2"))
        site.db.execute("""ALTER TABLE jobs ADD CONSTRAINT positive CHECK (id > 0);
                           CREATE INDEX by_payload ON jobs (payload)""")
        yield [site, *(site.add_node(name, cluster) for name in "ab")]


def update(sites):
    for each in sites:
        each.db.execute("ALTER EXTENSION pg_furrow UPDATE")


@pytest.mark.parametrize("updated", [False, True])
def test_a_placed_table_is_altered_checked_and_brought_back(server, release, cluster, updated):
    with old_sites(cluster, release) as sites:
        site, *nodes = sites
        site.tool(*PLACE, "--servers=a,b")
        restart_with(cluster, server, sites)
        if updated:
            update(sites)
        site.db.execute(
            "CREATE TABLE model (LIKE jobs INCLUDING ALL); INSERT INTO model TABLE jobs"
        )
        assert findings(site) == []

        for actions in (
            "ADD note text NOT NULL DEFAULT 'none', ADD CHECK (n >= 0)",
            "ALTER n TYPE bigint USING n + 1",
            "RENAME CONSTRAINT positive TO above_zero",
            "DROP CONSTRAINT above_zero",
        ):
            alter(site, f"ALTER TABLE jobs {actions}")
            site.db.execute(f"ALTER TABLE model {actions}")
            assert findings(site) == [], actions
        alter(site, "CREATE INDEX CONCURRENTLY by_n ON jobs (n)")
        alter(site, "DROP INDEX by_payload")
        assert [rows(node.db, INDEXES) for node in nodes] == [[(1, 1)]] * 2
        for table in ("jobs", "model"):
            site.db.execute(f"INSERT INTO {table} (id) SELECT generate_series(-9, -1)")

        for where in ("--servers=b", "--coordinator"):
            site.tool(*PLACE, where)
            assert (checksum(site.db, "jobs"), findings(site)) == (checksum(site.db, "model"), [])
        assert (one(site.db, SERVERS), rows(site.db, INDEXES)) == ([None], [(2, 2)])
        assert [one(node.db, "SELECT to_regclass('jobs')") for node in nodes] == [None] * 2


def kill_old_place(site, stopping, step, servers):
    """Returns False if the command had fewer steps."""
    process, has_stopped = stopped_at(site, stopping, step, *PLACE, f"--servers={servers}")
    process.kill()
    assert process.wait() == 0 or has_stopped
    everyone = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_furrow'"
    wait_until(lambda: one(site.db, everyone) == 0)
    return has_stopped


@pytest.mark.parametrize("start", ["coordinator", "b"])
def test_a_killed_place_is_finished_or_undone(server, release, cluster, tmp_path, start):
    """The soak stops before and after every commit, and the quick form at those of one move."""
    stopping = preloading(server, tmp_path, "test/tool/stop_at_commit.c")
    met = set()
    for step in itertools.count(1) if SOAKING else (12, 14, 16):
        with old_sites(cluster, release) as sites:
            site, *nodes = sites
            if start == "b":
                site.tool(*PLACE, "--servers=b")
            if not kill_old_place(site, stopping, step, "a"):
                break
            restart_with(cluster, server, sites)
            update(sites)

            # A copy that was left is now out of date.
            site.db.execute("UPDATE jobs SET n = id")
            expected = checksum(site.db, "jobs")
            copies = sum(
                one(each.db, "SELECT count(*) FROM furrow.tablets WHERE server IS NULL")
                for each in sites
            )
            met.add((bool(leftovers(site)), copies - 2))

            for how in (["--undo"], ["--servers=a"])[step % 4 // 2 :]:
                site.tool(*PLACE, *how)
                assert [leftovers(each) for each in sites] == [[]] * 3, step
                assert (checksum(site.db, "jobs"), findings(site)) == (expected, []), step
            assert one(nodes[0].db, "SELECT count(*) FROM jobs") == ROWS
            assert one(nodes[1].db, "SELECT to_regclass('jobs')") is None

    # A copy was only declared, and another was made too.
    assert met >= {(True, 0), (True, 1)}
