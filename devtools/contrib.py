"""The tests of PostgreSQL's contrib modules, on a server with prefetch forced on."""

import re
import shlex
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from devtools.cluster import Cluster, Settings
from devtools.host import DevError, run, say, scratch
from devtools.server import Server
from devtools.suites import (
    AS_PG_REGRESS,
    FORCED,
    TINY_POOL,
    Outcome,
    blocks_requested,
    build_libraries,
    drive,
    refuse_failures,
)

# The variable in which a module's Makefile lists the tests for each driver.
LISTS = {"regress": "REGRESS", "isolation": "ISOLATION"}

VARIABLES = ("MODULES", "MODULE_big", "REGRESS", "REGRESS_OPTS", "ISOLATION", "ISOLATION_OPTS")


@dataclass
class Job:
    """One module's tests for one driver."""

    module: Path
    suite: str
    arguments: list[str]
    settings: Settings


def _read_makefile(server: Server, module: Path) -> dict[str, list[str]]:
    """Asks make, since what a module lists may depend on how the server was configured."""
    rule = "show: ; @:" + "".join(f"$(info {name}=$({name}))" for name in VARIABLES)
    # PGXS may write into the folder that it runs in.
    with TemporaryDirectory(dir=scratch()) as empty:
        variables = ["USE_PGXS=1", f"PG_CONFIG={server.pg_config}"]
        command = ["make", "-s", f"--file={module}/Makefile", f"--eval={rule}", *variables, "show"]
        shown = run(command, Path(empty))
    return {name: shlex.split(words) for name, words in re.findall(r"^(\w+)=(.*)", shown, re.M)}


def _job(module: Path, suite: str, options: list[str], tests: list[str]) -> Job:
    """Takes out the two options that name files in the build tree, which we do not have."""
    arguments = []
    settings: dict[str, str] = {}
    words = iter(options)
    for word in words:
        name, _, value = word.partition("=")
        if name == "--temp-config":
            file = module / Path(value or next(words)).name
            settings |= re.findall(r"^([\w.]+) *= *'?(.*?)'?$", file.read_text(), re.M)
        elif name != "--dlpath":
            arguments.append(word)
    if "shared_preload_libraries" in settings:
        settings["shared_preload_libraries"] += ",pg_furrow"
    return Job(module, suite, [*arguments, *tests], settings)


def _find_jobs(server: Server, source: Path) -> list[Job]:
    jobs = []
    skipped = []
    for module in sorted(file.parent for file in source.glob("contrib/*/Makefile")):
        made = _read_makefile(server, module)
        found = [
            _job(module, suite, made[f"{name}_OPTS"], made[name])
            for suite, name in LISTS.items()
            if made[name]
        ]
        libraries = made["MODULES"] + made["MODULE_big"]
        if all((server.folder("PKGLIBDIR") / f"{name}.so").exists() for name in libraries):
            jobs += found
        elif found:
            skipped.append(module.name)
    if skipped:
        say(f"skipped, because the server was built without them: {', '.join(skipped)}")
    return jobs


@contextmanager
def _own_ldap_port(folder: Path) -> Iterator[None]:
    """dblink's test wants an LDAP server that fails, and gets a port of ours that refuses it."""
    services = folder / "pg_service.conf"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"ldap://127.0.0.1:{unheard.getsockname()[1]}"
        services.write_text(re.sub(r"ldap://[^/]*", address, services.read_text()))
        yield


def _run(cluster: Cluster, source: Path, job: Job) -> Outcome:
    name = f"{job.module.name}-{job.suite}"
    folder = cluster.home / name
    shutil.copytree(job.module, folder)
    if job.module.name != "dblink":
        return drive(cluster, folder, job.suite, job.arguments, name)
    build_libraries(cluster.server, source, folder)
    with _own_ldap_port(folder):
        return drive(cluster, folder, job.suite, job.arguments, name)


def run_contrib(server: Server, source: Path) -> None:
    """The modules that ask for the same settings share a cluster."""
    groups: dict[str, list[Job]] = {}
    for job in _find_jobs(server, source):
        groups.setdefault(repr(job.settings), []).append(job)

    everything = Outcome(0, [])
    requested = 0
    for jobs in groups.values():
        with Cluster(server) as cluster:
            cluster.create({**AS_PG_REGRESS, **FORCED, **TINY_POOL, **jobs[0].settings})
            for job in jobs:
                before = blocks_requested(cluster)
                outcome = _run(cluster, source, job)
                blocks = blocks_requested(cluster) - before
                say(f"{job.module.name}, {job.suite}: {outcome}; {blocks} blocks prefetched")
                everything.total += outcome.total
                everything.failed += [f"{job.module.name}/{test}" for test in outcome.failed]
                requested += blocks

    say(f"contrib: {everything}; {requested} blocks prefetched")
    refuse_failures(everything.failed)
    if requested == 0:
        raise DevError("nothing was prefetched, so contrib has proved nothing")
