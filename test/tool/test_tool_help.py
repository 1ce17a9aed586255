"""The man page and the bash completion, which both follow the tool's --help."""

import os
import re
import subprocess

import pytest

from devtools.host import need_packages, run

COMMANDS = ["alter", "check", "compare", "convert", "export", "import", "place", "run", "tablets"]


def options_in(text):
    return re.findall(r"^ +(?:-., )?(--[a-z-]+)", text, re.MULTILINE)


def test_man_page(server):
    need_packages("mandoc")
    page = server.staged(server.folder("MANDIR")) / "man1" / "pg_furrow.1"
    assert run(["mandoc", "-T", "lint", "-W", "warning", page]) == ""

    text = re.sub(".\b", "", run(["mandoc", "-T", "ascii", "-O", "width=200", page]))
    assert run([server.tool, "--version"]).strip() in text
    described = text[text.index("\nCOMMANDS") : text.index("\nSTATEMENTS")]
    helped = run([server.tool, "--help"]).split("\n\n")[2:-2]
    assert len(helped) == len(COMMANDS) + 1
    assert re.findall(r"[^\s:.]+", described.lower())[1:] == re.findall(
        r"[^\s:.]+", " ".join(helped).lower()
    )


def test_help_that_cannot_be_written(server):
    with open("/dev/full", "w") as full:
        done = subprocess.run([server.tool, "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"No space left" in done.stderr) == (4, True)


@pytest.fixture
def complete(server, tmp_path):
    """Types a line into an interactive bash, and returns all that Tab could put at its end."""
    script = server.staged(server.folder("MANDIR").parent) / "bash-completion/completions/pg_furrow"
    (tmp_path / "a query.sql").touch()
    (tmp_path / "out").mkdir()
    path = f"{server.tool.parent}:{os.environ['PATH']}"
    insert_completions, go_to_start = "\x1b*", "\x01"

    def complete(line):
        keys = f"pg_furrow {line}{insert_completions}{go_to_start}printf '%s\\n' "
        done = subprocess.run(
            ["bash", "--norc", "-i"],
            input=f"source {script}\n{keys}\n",
            env={"PATH": path, "TERM": "dumb", "INPUTRC": os.devnull, "HISTFILE": os.devnull},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            start_new_session=True,
            check=True,
        )
        return sorted(done.stdout.splitlines()[1 + line.count(" ") :])

    return complete


@pytest.mark.parametrize("command", COMMANDS)
def test_completes_the_options_of_a_command(server, complete, command):
    expected = sorted(options_in(run([server.tool, command, "--help"])))
    assert "--dbname" in expected
    assert complete(f"{command} -") == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ["--help", "--version", *COMMANDS]),
        ("ex", ["export"]),
        ("place --s", ["--servers"]),
        ("export --no-header --f", ["--file", "--format"]),
        ("export --format ", ["binary", "csv", "jsonl", "text"]),
        ("export -F j", ["jsonl"]),
        ("export --format=b", ["--format=binary"]),
        ("export --compress ", ["gzip", "none", "zstd"]),
        ("export --compress=", ["--compress=gzip", "none", "zstd"]),
        ("export --format=csv --ov", ["--overwrite"]),
        ("run -f a", ["a query.sql"]),
        ("export --output=o", ["--output=out"]),
        ("export --table ", []),
        ("export -d ", []),
    ],
)
def test_completes(complete, line, expected):
    assert complete(line) == expected
