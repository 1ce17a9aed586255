"""What no server's log may contain."""

import re

import pytest

from devtools.cluster import Cluster

TROUBLE = re.compile(
    r"TRAP:|PANIC:|\S+ runtime error:|terminated by signal|WARNING:.*(leak|not closed)"
)


def check_log(cluster, killed=0):
    """Also empties the log. `killed` is how many processes the test has sent SIGKILL."""
    log = cluster.log.read_text(errors="replace")
    log = log.replace("terminated by signal 9", "killed", killed)
    cluster.log.write_text("")
    if found := TROUBLE.search(log):
        pytest.fail(log[found.start() :][:4000], pytrace=False)


class CheckedCluster(Cluster):
    """Has its log checked before it is deleted, unless the test has failed already."""

    def __exit__(self, kind, *exception):
        try:
            if kind is None and self.log.exists():
                check_log(self)
        finally:
            super().__exit__(kind, *exception)
