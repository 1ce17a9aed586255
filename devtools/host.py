"""This machine: its packages, the scratch folder, and the account that runs servers."""

import contextlib
import fcntl
import functools
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Command = Sequence[str | Path]


class DevError(Exception):
    """A failure that the user can act on, shown without a traceback."""


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)


def run(command: Command, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Runs a command and returns its output. All that it printed is shown only if it fails."""
    try:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    except OSError as error:
        raise DevError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise DevError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def check_each(what: str, checks: Mapping[str, Callable[[], object]]) -> None:
    """Goes on after a failure, so that one run shows them all."""
    failed = []
    for name, check in checks.items():
        start = time.monotonic()
        try:
            check()
            say(f"{name}: ok, in {time.monotonic() - start:.0f} s")
        except DevError as error:
            say(f"{name}: {error}")
            failed.append(name)
    if failed:
        raise DevError(f"{what} failed: {', '.join(failed)}")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates a folder, and makes other runs of ./dev wait for it until the block ends."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def need_packages(*names: str) -> None:
    if subprocess.run([ROOT / "devtools" / "need-packages", *names]).returncode != 0:
        raise DevError("could not install what is needed")


def conda_package(name: str, version: str, program: str) -> Path | None:
    """Installs a package from conda-forge into the scratch folder, if micromamba is here."""
    prefix = scratch() / f"conda-{name}-{version}"
    path = prefix / "bin" / program
    with locked(scratch()):
        if path.exists():
            return path
        if shutil.which("micromamba") is None:
            return None

        say(f"installing {name} {version} from conda-forge into {prefix}")
        package = ["--override-channels", "--channel", "conda-forge", f"{name}={version}"]
        try:
            run(["micromamba", "create", "--yes", "--prefix", prefix, *package])
        except BaseException:
            shutil.rmtree(prefix, ignore_errors=True)
            raise
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def server_account() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root. None means the current user."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def as_server(command: Command) -> list[str | Path]:
    """Makes a command run under the servers' account, and quit if this process is killed."""
    if shutil.which("setpriv") is None:
        return list(command)
    account = server_account()
    switch = []
    if account is not None:
        switch = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    return ["setpriv", *switch, "--pdeathsig=QUIT", *command]


def give_to_server(folder: Path) -> Path:
    account = server_account()
    if account is not None:
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return folder


def _can_hold_servers(folder: Path) -> bool:
    # PGXS cannot cope with blanks or quotes in a path.
    plain = re.fullmatch(r"[\w./+@-]+", str(folder)) is not None
    return plain and subprocess.run(as_server(["test", "-x", folder])).returncode == 0


@functools.cache
def scratch() -> Path:
    """The ignored folder for all that ./dev makes."""
    folder = ROOT / ".dev"
    if not folder.exists():
        folder.unlink(missing_ok=True)
        if _can_hold_servers(ROOT):
            folder.mkdir()
        else:
            folder.symlink_to(tempfile.mkdtemp(prefix="pg_furrow-", dir="/var/tmp"))
            say(f"a server cannot run below {ROOT}, so .dev links to {folder.resolve()}")
        folder.chmod(0o755)
    return folder.resolve()
