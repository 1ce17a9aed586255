"""The tool asks for a password on its terminal."""

import fcntl
import os
import select
import signal
import termios

import pytest
from logs import CheckedCluster
from nodes import PLAIN, ROWS, Site, finish

from devtools.cluster import PATIENCE_SECONDS

SECRET = "two wörds"
PROMPT = b"Password: "


@pytest.fixture(scope="module")
def guarded(server):
    """The role "reader" needs a password, and "postgres" does not."""
    with CheckedCluster(server) as cluster, Site(cluster.create()) as site:
        site.db.execute(f"{PLAIN}; CREATE ROLE reader LOGIN PASSWORD '{SECRET}'")
        site.db.execute("GRANT SELECT ON plain TO reader")
        rules = "local all reader scram-sha-256\nlocal all all trust\n"
        (cluster.data / "pg_hba.conf").write_text(rules)
        cluster.start()
        yield site


class Terminal:
    """An export that has a controlling terminal, while its output goes into pipes."""

    def __init__(self, site, *arguments):
        self._keyboard, self._device = os.openpty()
        self.process = site.start(
            *["export", "-t", "plain", "--no-header", "--key", "id", "-j", 3, *arguments],
            env={"PGPASSFILE": str(site.cluster.home / "absent")},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self._device, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self._keyboard)
        os.close(self._device)

    def shown(self, seconds=0):
        ready, _, _ = select.select([self._keyboard], [], [], seconds)
        return os.read(self._keyboard, 1000) if ready else b""

    def answer(self, keys):
        assert self.shown(PATIENCE_SECONDS) == PROMPT
        os.write(self._keyboard, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self._device)[3] & termios.ECHO)


@pytest.mark.parametrize("arguments", [["-Ureader"], ["-Ureader", "-W"], ["-W"]], ids=" ".join)
def test_asks_once_for_all_connections(guarded, arguments):
    with Terminal(guarded, *arguments) as terminal:
        terminal.answer(f"{SECRET}\n")
        done = finish(terminal.process)
        assert len(done.stdout.splitlines()) == ROWS
        assert SECRET not in done.stderr
        assert terminal.shown(PATIENCE_SECONDS) == b"\r\n"
        assert terminal.echoes()


@pytest.mark.parametrize(
    ("keys", "message"),
    [("wrong\n", "authentication failed"), ("\n", "no password"), ("\x04", "no password")],
    ids=["wrong", "empty", "Ctrl-D"],
)
def test_a_bad_answer(guarded, keys, message):
    with Terminal(guarded, "-Ureader") as terminal:
        terminal.answer(keys)
        assert message in finish(terminal.process, 3).stderr
        assert terminal.echoes()


def test_ctrl_c_at_the_prompt(guarded):
    with Terminal(guarded, "-Ureader") as terminal:
        terminal.answer("\x03")
        assert "interrupted" in finish(terminal.process, -signal.SIGINT).stderr


@pytest.mark.parametrize(("arguments", "status"), [(["-Ureader", "-w"], 3), ([], 0)])
def test_does_not_ask(guarded, arguments, status):
    with Terminal(guarded, *arguments) as terminal:
        finish(terminal.process, status)
        assert terminal.shown() == b""
