"""A limit on a server's memory, the kernel's cache of its files included."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from devtools.host import Command, DevError

CGROUPS = Path("/sys/fs/cgroup")


def _own_group() -> tuple[Path, str]:
    """The control group that this process is in, and the name of its file for the limit."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    groups = {controller: path.lstrip("/") for _, controller, path in lines}
    if "memory" in groups:
        return CGROUPS / "memory" / groups["memory"], "memory.limit_in_bytes"
    # In the second version, a group that has processes cannot limit its children.
    return (CGROUPS / groups[""]).parent, "memory.max"


@contextlib.contextmanager
def memory_limit(megabytes: int) -> Iterator[Command]:
    """Yields a prefix for the commands that are to share the limit. They must end first."""
    parent, limit = _own_group()
    group = parent / f"pg_furrow-{os.getpid()}"
    try:
        try:
            group.mkdir()
            (group / limit).write_text(str(megabytes * 2**20))
        except OSError as error:
            raise DevError(f"limiting memory needs root and control groups: {error}") from error
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        with contextlib.suppress(FileNotFoundError):
            group.rmdir()
