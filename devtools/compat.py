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

# Release 0.1.0, and the newest PostgreSQL that it builds for.
FIRST_RELEASE = "38bcffb"
FIRST_RELEASES_NEWEST_SERVER = 18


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


def _require_all(complaint: str, expected: set[str], found: set[str]) -> None:
    if lost := expected - found:
        raise DevError("\n  ".join([complaint, *sorted(lost)]))


def _check_released_scripts(old: Server, new: Server) -> None:
    """Databases have run them, so a change would reach only the others."""

    def scripts(server: Server) -> dict[str, bytes]:
        folder = server.staged(server.folder("SHAREDIR")) / "extension"
        return {path.name: path.read_bytes() for path in folder.glob("pg_furrow--*.sql")}

    released, present = scripts(old), scripts(new)
    kept = {name for name in released if present.get(name) == released[name]}
    _require_all("these released scripts have changed:", set(released), kept)


def _update(cluster: Cluster, database: str) -> None:
    cluster.client("psql", "-X", "-d", database, "-c", "ALTER EXTENSION pg_furrow UPDATE")


def compare(old: Server, new: Server) -> None:
    """Takes two installed builds for one PostgreSQL."""
    # The old commit's own sample has all that it could store, and no later change can weaken it.
    scripts = old.source / sample.FOLDER.relative_to(ROOT)
    if not scripts.exists():
        raise DevError("the older commit has no devtools/sample, so it is from before any release")
    _check_released_scripts(old, new)

    with Cluster(old) as cluster:
        cluster.create().client("createdb", "--template=postgres", "customized")
        sample.add_dependents(cluster, "customized")
        dependents = sample.dependents(cluster, "customized")
        sample.store(cluster, scripts=scripts)
        promised = _interface(cluster)
        cluster.stop(signal.SIGQUIT)

        cluster.server = new
        cluster.start()
        if "redo done" not in cluster.log.read_text():
            raise DevError("there was no WAL to replay")

        # A check changes the sample, so the first one gets a copy.
        cluster.client("createdb", "--template=postgres", "outdated")
        sample.check(cluster, "outdated", scripts)
        say("before the update, the sample is whole and works")

        _update(cluster, "postgres")
        _require_all("these no longer exist:", promised, _interface(cluster))
        sample.check(cluster, scripts=scripts)
        sample.check_like_fresh(cluster)
        say(f"after the update, the sample is whole, and all {len(promised)} public names remain")

        _update(cluster, "customized")
        found = sample.dependents(cluster, "customized")
        _require_all("the update has dropped or changed these of a user's:", dependents, found)
        # A GRANT in the script would record the user's privileges as the extension's own, and
        # pg_dump would then leave them out.
        sample.check_like_fresh(cluster, "customized", privileges=False)
        say(f"all {len(dependents)} views, functions, tables and privileges of a user's remain")


def check(server: Server, old: str, new: str | None) -> None:
    """Raises DevError unless `new`, or else the working tree, can take over from `old`."""
    commits = [_resolve(commit) for commit in (old, new) if commit is not None]
    with contextlib.ExitStack() as stack:
        builds = [stack.enter_context(installed(server, commit)) for commit in commits]
        compare(builds[0], server.install() if new is None else builds[1])
