"""PostgreSQL's tests of logical replication, on servers with prefetch forced on."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from devtools.cluster import Cluster, Settings
from devtools.host import ROOT, DevError, as_server, give_to_server, need_packages, run, say
from devtools.server import Server
from devtools.suites import FORCED, Outcome, installed_driver, refuse_failures


def _settings(server: Server) -> Settings:
    """About the smallest pool that prefetch works in, which is four buffers for each backend."""
    slots = {"autovacuum_worker_slots": 3} if server.major >= 18 else {}
    pool: Settings = {"shared_buffers": "1280kB", "max_connections": 10, **slots}
    return {"shared_preload_libraries": "pg_furrow", **FORCED, **pool}


def _prepare(place: Cluster, source: Path, folder: Path) -> dict[str, str]:
    """Returns the environment that PostgreSQL's Makefile would give the tests."""
    server = place.server
    shutil.copytree(source / "src/test/subscription", folder)
    shutil.copytree(source / "src/test/perl", folder / "perl")
    shutil.copy(ROOT / "devtools/FurrowNodes.pm", folder / "perl")
    shutil.copy(installed_driver(server, "regress"), folder)
    lines = [f"{name} = '{value}'\n" for name, value in _settings(server).items()]
    (folder / "extra.conf").write_text("".join(lines))
    (folder / "counts").touch()
    give_to_server(folder)

    # pg_ctl starts the server that lies beside it, and only the private copy has pg_furrow.
    programs = server.staged(server.folder("BINDIR"))
    shutil.copy2(server.program("pg_ctl"), programs)
    env = place.env() | {
        "PATH": f"{programs}:{server.folder('BINDIR')}:{os.environ['PATH']}",
        "HOME": str(folder),
        "TMPDIR": str(place.socket),
        "PG_REGRESS": str(folder / "pg_regress"),
        "TEMP_CONFIG": str(folder / "extra.conf"),
        "INITDB_TEMPLATE": str(folder / "template"),
        "TESTDIR": str(folder),
        "TESTDATADIR": str(folder / "tmp_check"),
        "TESTLOGDIR": str(folder / "tmp_check/log"),
        "top_builddir": str(folder),
        "with_icu": "yes" if server.has_icu else "no",
        "FURROW_APPLY_COUNTS": str(folder / "counts"),
    }
    # From 17 the tests copy this instead of running initdb for each node.
    run(as_server([programs / "initdb", "--auth=trust", "--no-sync", "template"]), folder, env)
    return env


def _stop_leftovers(server: Server, folder: Path) -> None:
    """The tests' servers are no children of ours, and outlive a test that is killed."""
    for lock in folder.glob("tmp_check/*/pgdata/postmaster.pid"):
        command = as_server([server.program("pg_ctl"), "stop", "-mimmediate", "-D", lock.parent])
        subprocess.run(command, cwd=folder, capture_output=True)


def _passes(server: Server, folder: Path, env: dict[str, str], test: Path) -> bool:
    perl = f"perl -I{folder / 'perl'} -MFurrowNodes"
    command = as_server(["prove", f"--exec={perl}", test.relative_to(folder)])
    try:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    finally:
        _stop_leftovers(server, folder)
    if skipped := re.search(r"skipped: (.*)", done.stdout):
        say(f"{test.stem} has skipped itself: {skipped[1]}")
    if done.returncode != 0:
        say(f"{test.stem} failed:\n{done.stdout}{done.stderr}")
    return done.returncode == 0


def run_subscription(server: Server, source: Path) -> None:
    need_packages("perl", "libipc-run-perl")
    # The tests make their own clusters. This one lends its folders, and is never started.
    with Cluster(server) as place:
        folder = place.home / "subscription"
        env = _prepare(place, source, folder)
        tests = sorted(folder.glob("t/*.pl"))
        failed = [test.stem for test in tests if not _passes(server, folder, env, test)]
        if failed:
            kept = server.home / "subscription-logs"
            shutil.rmtree(kept, ignore_errors=True)
            say(f"logs: {shutil.copytree(folder / 'tmp_check/log', kept)}")

        requested: Counter[str] = Counter()
        for name, blocks in map(str.split, (folder / "counts").read_text().splitlines()):
            requested[Path(name).stem] += int(blocks)

    for name, count in (+requested).items():
        say(f"{name}: apply workers prefetched {count} blocks")
    say(f"subscription: {Outcome(len(tests), failed)}; {requested.total()} blocks prefetched")
    refuse_failures(failed)
    if requested.total() == 0:
        raise DevError("no apply worker has prefetched, so the suite has proved nothing")
