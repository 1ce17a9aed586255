"""./dev soak: the checks that are too slow for every change."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from devtools.contrib import run_contrib
from devtools.host import ROOT, DevError, check_each, need_packages
from devtools.server import Server
from devtools.subscription import run_subscription
from devtools.suites import check_source, run_suites

# PostgreSQL's own tests, which need its source.
SOURCE_PARTS = {"suites": run_suites, "contrib": run_contrib, "subscription": run_subscription}

# The tests that have a long form, or no other.
LONG_TESTS = {
    "crashes": ["test/operations/test_crashes.py"],
    "queues": ["test/queue/test_queue_model.py"],
    "moves": ["test/tool/test_tool_crashes.py", "test/tool/test_tool_alter_crashes.py"],
    "damage": ["test/index/test_index_mutations.py"],
    "fuzz": ["test/tool/test_tool_fuzz.py"],
    "queries": [
        "test/prefetch/test_prefetch_differential.py",
        "test/prefetch/test_prefetch_probes_differential.py",
        "test/index/test_index_stress.py",
        "test/index/test_index_twins.py",
    ],
    "writes": [
        "test/prefetch/test_prefetch_writes_differential.py",
        "test/prefetch/test_prefetch_apply_crashes.py",
    ],
    "sqlsmith": ["test/operations/test_sqlsmith.py"],
    "compat": ["test/project/test_compat.py", "test/tool/test_tool_from_0_1_0.py"],
    "upgrade": ["test/operations/test_upgrade.py"],
    "limits": ["test/operations/test_limits.py"],
    "packages": ["test/project/test_packages.py"],
}

# For one test in its long form, or under a sanitizer.
TEST_SECONDS = 4 * 60 * 60

PARTS = (*SOURCE_PARTS, "assertions", "sanitizers", *LONG_TESTS)


def _run_tests(server: Server, files: Sequence[str], **variables: str) -> int:
    need_packages("python3-pytest", "python3-pytest-timeout", "python3-yaml")
    env = os.environ | {"PG_CONFIG": str(server.pg_config)} | variables
    command = [sys.executable, "-m", "pytest", f"--timeout={TEST_SECONDS}", *files]
    # In a session of its own it gets one interrupt, from here, and can clean up.
    with subprocess.Popen(command, cwd=ROOT, env=env, start_new_session=True) as tests:
        try:
            return tests.wait()
        except KeyboardInterrupt:
            tests.send_signal(signal.SIGINT)
            tests.wait()
            raise


def _run_part(server: Server, part: str, source: Path | None) -> None:
    match part:
        case _ if part in SOURCE_PARTS:
            assert source is not None
            SOURCE_PARTS[part](server.install(), source)
            return
        case "assertions":
            status = _run_tests(server, [])
        case "sanitizers":
            status = _run_tests(server, [], FURROW_SANITIZE="1")
        case _:
            status = _run_tests(server, LONG_TESTS[part], FURROW_SOAK="1")
    if status != 0:
        raise DevError("tests failed")


def soak(server: Server, parts: Sequence[str], source: Path | None) -> None:
    """Refuses at once what would otherwise fail after an hour."""
    if SOURCE_PARTS.keys() & parts:
        if source is None:
            raise DevError(f"give the source of PostgreSQL {server.version} with --source")
        check_source(server, source)
    if "assertions" in parts and not server.has_assertions:
        raise DevError("set PG_CONFIG to a server that was configured with --enable-cassert")

    check_each("soak", {part: partial(_run_part, server, part, source) for part in parts})
