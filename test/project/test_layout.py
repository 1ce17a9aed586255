"""Holds the source to the table of parts in docs/architecture.md."""

import re
from pathlib import Path

from manual import Page, quoted

from devtools.host import ROOT

ARCHITECTURE = Page("docs/architecture.md")
USES = {
    Path(quoted(row["Part"])[0]).stem: set(re.findall(r"\w+", row["Uses"]))
    for row in ARCHITECTURE.rows("Part", "Layout")
}


def part_of(file):
    """A folder, or a file and its header."""
    return Path(file.relative_to(ROOT).as_posix().removeprefix("src/").split("/")[0]).stem


def included_by(file):
    """Those of our headers that it names, found as the compiler would."""
    for name in re.findall(r'^#include "(.*)"', file.read_text(), re.M):
        headers = [(folder / name).resolve() for folder in (file.parent, ROOT / "src")]
        yield from [part_of(header) for header in headers if header.exists()][:1]


def imported_by(file):
    """The tests import each other as top-level modules."""
    for name in re.findall(r"^ *(?:from|import) (\w+)", file.read_text(), re.M):
        modules = [ROOT / name, ROOT / f"{name}.py", ROOT / "test/support" / f"{name}.py"]
        yield from [part_of(module) for module in modules if module.exists()][:1]


def test_each_part_uses_what_the_table_says():
    found = {"sql": set()}
    for file in [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("cli/**/*.[ch]")]:
        found.setdefault(part_of(file), set()).update(included_by(file))
    for pattern in ("*.py", "devtools/**/*.py", "bench/**/*.py", "test/**/*.py"):
        for file in ROOT.glob(pattern):
            found.setdefault(part_of(file), set()).update(imported_by(file))
    assert {part: used - {part, "common"} for part, used in found.items()} == USES


def test_dependencies_run_one_way():
    above = set()
    for part, used in USES.items():
        assert used <= above, part
        above.add(part)


def test_the_paths_exist():
    for path in quoted(ARCHITECTURE.prose):
        assert not re.fullmatch(r"\w+/[\w./-]+", path) or (ROOT / path).exists(), path
