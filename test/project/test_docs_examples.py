"""Runs each page's examples in order, in an empty database, as a reader would paste them.

- An `sql` block goes to a psql session of its own. A comment that follows a semicolon on its line
  states that statement's result, with commas between the rows.
- An `sh` block goes to the shell, unless it builds or installs.
- A `python` block is only compiled. The queue's tests run its worker.
- A `text` block is part of what the example before it prints, and "..." in it stands for anything.
- After the line `<!-- needs 18 -->`, earlier servers must refuse the example or not print the text.
"""

import contextlib
import os
import re
import subprocess

import pytest
from manual import Block, Page
from nodes import Site

from devtools.cluster import PATIENCE_SECONDS
from devtools.host import ROOT

PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]

RESULT = re.compile(r"; +-- (.*)$", re.M)
NODE_ADDRESS = re.compile(r"host 'db(\d)\.example\.org', dbname 'app'")

# The first word of a shell block.  The second kind would change this machine, or run these tests.
CLIENTS = {"pg_furrow"}
BUILDERS = {"./dev", "make", "sudo"}


def squeeze(text):
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


class Reader:
    """Someone who follows one page."""

    def __init__(self, site, folder):
        self.site = site
        self.folder = folder
        self.nodes = []
        self.server = site.cluster.server
        self.printed = None

    def follow(self, block):
        applies = self.server.major >= block.needs
        if block.language == "text":
            assert self.printed is not None, "this output has no example"
            pattern = ".*".join(map(re.escape, squeeze(block.text).split("...")))
            assert bool(re.search(pattern, squeeze(self.printed))) == applies, self.printed
        elif block.language == "sql" and applies:
            self.paste(block.text)
        elif block.language == "sql":
            refused = self.psql(block.text)
            assert refused.returncode != 0
            assert f"needs PostgreSQL {block.needs}" in refused.stderr
        elif block.language == "sh" and block.text.split()[0] in CLIENTS:
            self.succeed(self.run(["sh", "-e"], block.text))
        elif block.language == "sh":
            assert block.text.split()[0] in BUILDERS, "is this block safe to run?"
            self.printed = None
        elif block.language == "python":
            compile(block.text, "example", "exec")
        else:
            assert block.language == "", "no test knows this language"
            assert not re.search(r";( +--.*)?$", block.text, re.M), "SQL must be marked as such"

    def paste(self, sql):
        """Sends each result that a comment states to a file, named after its place in the text."""
        stated = {f"result-{found.start()}": found[1] for found in RESULT.finditer(sql)}
        to_file = r" \g (format=unaligned tuples_only=on) result-"
        self.succeed(self.psql(RESULT.sub(lambda found: f"{to_file}{found.start()}", sql)))
        for name, result in stated.items():
            assert ", ".join((self.folder / name).read_text().splitlines()) == result

    def psql(self, sql):
        """Foreign servers are only ever the test's own."""
        sql, replaced = NODE_ADDRESS.subn(self.node_address, sql)
        assert replaced == len(re.findall(r"(?i)(?:CREATE|ALTER)\s+SERVER", sql))
        sql = sql.replace("user 'app'", "user 'postgres'")
        return self.run(["psql", "-Xq", "-vON_ERROR_STOP=1"], sql)

    def node_address(self, found):
        node = self.nodes[int(found[1]) - 1]
        return f"host '127.0.0.1', port '{node.cluster.port}', dbname '{node.name}'"

    def run(self, command, script):
        folders = [self.server.tool.parent, self.server.folder("BINDIR"), os.environ["PATH"]]
        ours = {"PGDATABASE": self.site.name, "PATH": os.pathsep.join(map(str, folders))}
        return subprocess.run(
            command,
            input=script,
            cwd=self.folder,
            env=self.site.cluster.env() | ours,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def succeed(self, done):
        assert done.returncode == 0, done.stderr
        assert "warning:" not in done.stderr.lower()
        self.printed = done.stdout


@pytest.fixture
def reader(fresh, tmp_path):
    """Roles and statistics belong to a cluster, so each page has its own."""
    with Site(fresh, extension=False) as site:
        yield Reader(site, tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if "```" in p.text], ids=lambda page: page.name)
def test_examples(page, reader, request):
    blocks = list(page.blocks())
    assert len(re.findall("```|~~~", page.text)) == 2 * len(blocks)

    with contextlib.ExitStack() as stack:
        if NODE_ADDRESS.search(page.text):
            clusters = request.getfixturevalue("node_clusters")
            reader.nodes = [stack.enter_context(Site(cluster)) for cluster in clusters]
        for block in blocks:
            print(f"{page.name}:{block.line}")
            reader.follow(block)


def test_a_wrong_example_is_noticed(reader):
    reader.follow(Block("sql", "SELECT 1;  -- 1\nSELECT 'printed';", 0, 0))
    for language, text, needs in [
        ("text", "missing", 0),
        ("text", "printed", 99),
        ("sql", "SELECT 1;  -- 2", 0),
        ("sql", "SELECT 1 / 0;", 0),
        ("sql", "SELECT 1;", 99),
        ("sql", "-- CREATE SERVER elsewhere", 0),
        ("sh", "pg_furrow export\ntrue", 0),
        ("sh", "true", 0),
        ("SQL", "SELECT 1;", 0),
        ("", "SELECT 1;", 0),
    ]:
        with pytest.raises(AssertionError):
            reader.follow(Block(language, text, needs, 0))
