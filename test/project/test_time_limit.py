"""The time limit ends a test wherever it is stuck, and its servers and processes with it."""

import os
import subprocess
import sys
from pathlib import Path

from devtools.cluster import PATIENCE_SECONDS
from devtools.host import ROOT

# Only the tests' bodies have the short limit, since a server may take any time to start.
STUCK_TESTS = r"""
from concurrent.futures import ThreadPoolExecutor

import pytest
from logs import CheckedCluster

from devtools.server import find_server

pytestmark = pytest.mark.timeout(0.5, func_only=True)
FOR_EVER = "SELECT pg_sleep(3600)"

def note(*paths):
    with open("leftovers", "a") as file:
        print(*paths, sep="\\\n", file=file)

@pytest.fixture(scope="module")
def cluster():
    with CheckedCluster(find_server()) as cluster:
        pid = (cluster.create().data / "postmaster.pid").read_text().split()[0]
        note(cluster.home, cluster.socket, f"/proc/{pid}")
        yield cluster

@pytest.fixture
def stuck_afterwards(cluster):
    yield
    cluster.connect().execute(FOR_EVER)

def test_query(cluster):
    with cluster.connect() as db:
        db.execute(FOR_EVER)

def test_program(cluster):
    cluster.client("psql", "-c", "\\\\\\! echo /proc/$PPID >>leftovers", "-c", FOR_EVER)

def test_thread(cluster):
    with cluster.connect() as db, ThreadPoolExecutor() as pool:
        pool.submit(db.execute, FOR_EVER).result()

def test_teardown_after_a_failure(stuck_afterwards):
    assert False

# The cluster ends with this one.
@pytest.mark.timeout(0)
def test_next(cluster):
    with cluster.connect() as db:
        db.execute("SELECT")
"""


def test_stuck_tests_end_and_leave_nothing(server, tmp_path, pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("time_limit")
    assert float(pytestconfig.getini("timeout")) > 0

    (tmp_path / "test_stuck.py").write_text(STUCK_TESTS)
    settings = {
        "PYTHONPATH": f"{ROOT}:{ROOT / 'test/support'}",
        "PG_CONFIG": str(server.pg_config),
        "COLUMNS": "200",
    }
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "time_limit", "--tb=line"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert "4 failed, 1 passed, 1 error" in done.stdout, done.stdout
    for name in ("query", "program", "thread", "teardown_after_a_failure"):
        assert f"test_{name} - Failed: Timeout" in done.stdout, done.stdout
    leftovers = (tmp_path / "leftovers").read_text().split()
    assert len(leftovers) >= 3
    assert [path for path in leftovers if Path(path).exists()] == []
