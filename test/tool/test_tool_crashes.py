"""Kills the tool or a server at the commits of convert and place, under load.

Clients hold each row that they read to a model of their committed writes, and at the end the whole
table is. The soak stops at every step for each victim, and the quick form at a few.
"""

import contextlib
import itertools
import random
import signal

import pytest
from alterations import has_stopped
from conversions import CONVERT, application, leftovers, let_work, tablets
from effort import SEED, SOAKING
from logs import CheckedCluster
from modules import preloading
from nodes import ROWS, Site, finish

from bench.live import schema
from devtools.cluster import one

PLACE = ["place", "--table", "accounts", "--drop-primary-key"]

# Each command leaves the table as the next needs it, and the last as the first does.
CONVERSIONS = [
    [*CONVERT, "--slices", 3, *how] for how in (["--tablets", 4], ["--tablets", 2], ["--plain"])
]
MOVES = [[*PLACE, *where] for where in (["--servers", "a"], ["--servers", "b"], ["--coordinator"])]

# About how many steps a command has.
STEPS = 50


@pytest.fixture(scope="module")
def stopping(server, tmp_path_factory):
    return preloading(server, tmp_path_factory.mktemp("stop"), "test/tool/stop_at_commit.c")


def interrupt(site, app, command, victim, environment):
    """Runs a command to its end, with a kill on the way. Returns False if it had too few steps."""
    process = site.start(*command, env=environment)
    if not has_stopped(process):
        finish(process)
        return False
    if victim is None:
        process.kill()
        process.wait()
        let_work(app, 8)
        site.tool(*command)
    else:
        victim.stop(signal.SIGQUIT)
        victim.start()
        process.send_signal(signal.SIGCONT)
        finish(process)
    return True


def run_with_kills(site, app, commands, victim, stopping):
    """The victim is a cluster, or None for the tool."""
    chance, kills = random.Random(f"{SEED} {victim is None}"), 0
    for step in itertools.count(1) if SOAKING else [chance.randrange(7, STEPS)]:
        environment = stopping | {"STOP_AT_STEP": str(step)}
        done = sum(interrupt(site, app, each, victim, environment) for each in commands)
        kills += done
        if not done:
            break
    let_work(app)
    site.db = site.connect()
    assert kills >= (STEPS if SOAKING else 1)
    assert victim is not None or app.errors == {}


@pytest.mark.parametrize("victim", ["tool", "server"])
def test_convert(server, stopping, victim):
    with CheckedCluster(server) as cluster, Site(cluster.create()) as site:
        site.db.execute(schema(ROWS))
        with application(site) as app:
            run_with_kills(site, app, CONVERSIONS, {"server": cluster}.get(victim), stopping)
        assert (app.faults(), tablets(site), leftovers(site)) == ([], 0, [])
        assert one(site.db, "SELECT bool_and(convalidated) FROM pg_constraint WHERE contype = 'f'")


@pytest.fixture(scope="module")
def clusters(server):
    with contextlib.ExitStack() as stack:
        names = ("coordinator", "a", "b")
        yield {name: stack.enter_context(CheckedCluster(server)).create_node() for name in names}


@pytest.mark.parametrize("victim", ["tool", "coordinator", "a", "b"])
def test_place(clusters, stopping, victim):
    with Site(clusters["coordinator"]) as site:
        nodes = [site.add_node(name, clusters[name]) for name in "ab"]
        site.db.execute(schema(ROWS, foreign_key=False))
        site.tool(*CONVERT, "--tablets", 2)
        with application(site, changes_keys=False, is_atomic=False) as app:
            run_with_kills(site, app, MOVES, clusters.get(victim), stopping)
        assert app.faults() == []
        assert one(site.db, "SELECT count(*) FROM pg_constraint WHERE conname = 'accounts_pkey'")
        for each in (site, *nodes):
            each.db = each.connect()
            assert leftovers(each) == []
