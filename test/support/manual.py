"""Reads the Markdown files: their code blocks, headings, tables and links."""

import os
import re
from typing import NamedTuple

from bench.headline import rows_in
from devtools.host import ROOT

FENCED = re.compile(
    r"^(?:<!-- needs (?P<needs>\d+) -->\n)? *```(?P<language>.*)\n(?P<text>(?s:.*?))^ *```$", re.M
)
HEADING = re.compile(r"^(#+) (.*)$", re.M)


class Block(NamedTuple):
    language: str
    text: str
    needs: int  # the first version of PostgreSQL that it holds for
    line: int


class Page:
    def __init__(self, path):
        self.path = ROOT / path
        self.name = os.path.relpath(self.path, ROOT)
        self.text = self.path.read_text()
        self.prose = FENCED.sub("", self.text)

    def blocks(self):
        """Those inside HTML comments count too, which is how a page hides its set-up."""
        for found in FENCED.finditer(self.text):
            line = self.text.count("\n", 0, found.start("text"))
            yield Block(found["language"], found["text"], int(found["needs"] or 0), line)

    def anchors(self):
        """As GitHub makes them from the headings."""
        anchors = []
        for _, title in HEADING.findall(self.prose):
            stem = anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{stem}-{repeats}"
            anchors.append(anchor)
        return anchors

    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", self.prose))

    def broken_links(self):
        """Those to a file or a heading that does not exist. Other sites are not tried."""
        for link in self.links():
            if re.match(r"[a-z]+:", link):
                continue
            file, _, anchor = link.partition("#")
            target = (self.path.parent / file).resolve() if file else self.path
            if not target.exists() or (anchor and anchor not in Page(target).anchors()):
                yield link

    def section(self, title):
        """The text from a heading to the next of any level."""
        parts = HEADING.split(self.prose)
        return dict(zip(parts[2::3], parts[3::3], strict=True))[title]

    def rows(self, first_column, section=None):
        """The rows of the tables whose first column has this title, each as a dictionary."""
        text = self.prose if section is None else self.section(section)
        return [row for row in rows_in(text) if next(iter(row)) == first_column]


def quoted(text):
    """Whatever stands in backquotes."""
    return re.findall(r"`([^`]+)`", text)


def broken_links_below(folder):
    """For a manual that has been installed there."""
    assert (folder / "README.md").exists()
    return [(path, link) for path in folder.rglob("*.md") for link in Page(path).broken_links()]


def every_page():
    patterns = ("*.md", "docs/*.md", "bench/**/*.md", "cli/*.md", "src/**/*.md")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    return [Page(path) for path in sorted(paths)]
