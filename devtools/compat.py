"""./dev compat: what one commit has stored and offered, a later one must open and offer."""

import contextlib
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from devtools import sample
from devtools.cluster import Cluster
from devtools.host import ROOT, DevError, need_packages, run, say
from devtools.server import Server


def _resolve(commit: str) -> str:
    need_packages("git")
    try:
        name = f"{commit}^{{commit}}"
        return run(["git", "rev-parse", "--verify", "--end-of-options", name], ROOT).strip()
    except DevError as error:
        raise DevError(f"{commit} is not a commit of the repository in {ROOT}\n{error}") from error


@contextlib.contextmanager
def installed(server: Server, commit: str) -> Iterator[Server]:
    """The same PostgreSQL with a commit's pg_furrow, until the block ends."""
    with tempfile.TemporaryDirectory(prefix="pg_furrow-") as folder:
        source = Path(folder)
        run(["git", "archive", "--output", source / "source.tar", _resolve(commit)], ROOT)
        run(["tar", "--extract", "--file=source.tar"], source)
        built = Server(server.pg_config, source)
        try:
            yield built.install()
        finally:
            shutil.rmtree(built.home, ignore_errors=True)


def _flags(server: Server) -> set[str]:
    def help_on(*command: str) -> str:
        return run([server.tool, *command, "--help"])

    return {
        f"flag {flag} of pg_furrow {command}"
        for command in re.findall(r"^pg_furrow (\w+):", help_on(), re.M)
        for spellings in re.findall(r"^ +(?:(-.), )?(--[\w-]+=?)", help_on(command), re.M)
        for flag in spellings
        if flag
    }


def _index_options(server: Server) -> set[str]:
    """No catalog lists them."""
    code = "".join(path.read_text() for path in (server.source / "src").rglob("*.c"))
    found = re.findall(r'add_(\w+)_reloption\(\s*\w+,\s*"(\w+)"', code)
    return {f"index option {name} ({kind})" for kind, name in found}


def _interface(cluster: Cluster) -> set[str]:
    parts = [
        sample.describe(cluster, "interface"),
        _flags(cluster.server),
        _index_options(cluster.server),
    ]
    if not all(parts):
        raise DevError("cannot list the functions, the tool's flags or the index's options")
    return set().union(*parts)


def compare(old: Server, new: Server) -> None:
    """Takes two installed builds for one PostgreSQL."""
    # The old commit's own sample has all that it could store, and no later change can weaken it.
    scripts = old.source / sample.FOLDER.relative_to(ROOT)
    if not scripts.exists():
        raise DevError("the older commit has no devtools/sample, so it is from before any release")

    with Cluster(old) as cluster:
        sample.store(cluster.create(), scripts=scripts)
        promised = _interface(cluster)
        cluster.stop(signal.SIGQUIT)

        cluster.server = new
        cluster.start()
        if "redo done" not in cluster.log.read_text():
            raise DevError("there was no WAL to replay")
        cluster.client("psql", "-X", "-c", "ALTER EXTENSION pg_furrow UPDATE")

        if lost := promised - _interface(cluster):
            raise DevError("\n  ".join(["these no longer exist:", *sorted(lost)]))
        sample.check(cluster, scripts=scripts)
        # Without this, a function that only the new install script lacks would pass.
        sample.check_like_fresh(cluster)
    say(f"the sample is whole and works, and all {len(promised)} public names remain")


def check(server: Server, old: str, new: str | None) -> None:
    """Raises DevError unless `new`, or else the working tree, can take over from `old`."""
    commits = [_resolve(commit) for commit in (old, new) if commit is not None]
    with contextlib.ExitStack() as stack:
        builds = [stack.enter_context(installed(server, commit)) for commit in commits]
        compare(builds[0], server.install() if new is None else builds[1])
