"""./dev compat passes a compatible change, and fails one that strands data or drops a name."""

import contextlib

import pytest
from effort import SOAKING

from devtools import compat
from devtools.host import ROOT, DevError

needs_git = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
slow = pytest.mark.skipif(not SOAKING, reason="it builds pg_furrow again; ./dev soak runs it")

# name: (file, old text, new text, what the failure says)
BREAKS = {
    "index format": ("src/index/page.c", "INDEX_FORMAT_VERSION", "2", "has format version 1"),
    "hash code": ("src/hash/encode.c", "(value), 2)", "(value), 4)", "have changed: .*a_int2"),
    "progress format": ("cli/run/progress.c", 'CODES "1"', 'CODES "3"', "not in format 3"),
    "flag": (
        "cli/shared/options.c",
        '"no-header"',
        '"headless"',
        "--no-header of pg_furrow export",
    ),
    "setting": ("src/settings.c", '"furrow.convoy"', '"furrow.convoys"', "furrow.convoy bool"),
    "argument": ("sql/0.1.0/20-hash.sql", "slices(n ", "slices(count ", "scripts have changed"),
}

UPDATE_SCRIPT = "sql/0.1.0--0.2.0/00-start.sql"

# The sample needs this function, so it is dropped only where a user's objects depend on it.
DROP_FUNCTION = """DO $$ BEGIN IF to_regnamespace('dependents') IS NOT NULL THEN
                       DROP FUNCTION furrow.tablet_grants {}; END IF; END $$"""

# name: (a mistake in the update script, what the failure says)
BAD_UPDATES = {
    "dropped view": ("DROP VIEW furrow.convoys", "these no longer exist"),
    "dropped function": (DROP_FUNCTION.format("RESTRICT"), "other objects depend on it"),
    "cascade": (DROP_FUNCTION.format("CASCADE"), "(?s)of a user's:.*view dependents"),
    "undone revoke": ("GRANT SELECT ON furrow.stats TO PUBLIC", "privilege on view furrow.stats"),
    "adopted grant": ("REVOKE ALL ON furrow.stats FROM pg_signal_backend", "dependent=arwd"),
    "unlike fresh": (
        """DO $$ BEGIN IF to_regclass('public.kinds') IS NOT NULL THEN
               ALTER FUNCTION furrow.slices STRICT; END IF; END $$""",
        "differs from a fresh one",
    ),
}


@contextlib.contextmanager
def edited(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    try:
        yield
    finally:
        path.write_text(text)


@pytest.fixture(scope="module")
def later(server):
    with compat.installed(server, "HEAD") as built:
        yield built


@needs_git
def test_unknown_commit_is_refused(server):
    with pytest.raises(DevError, match="--nothing is not a commit"):
        compat.check(server, "HEAD", "--nothing")


def test_a_build_takes_over_from_itself(server, capsys):
    compat.compare(server, server)
    assert capsys.readouterr().err.count("the sample is whole") == 2


@needs_git
@slow
def test_the_working_tree_takes_over_from_the_first_release(server, capsys):
    compat.check(server, compat.FIRST_RELEASE, None)
    assert capsys.readouterr().err.count("the sample is whole") == 2


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_still_fits_the_source(name):
    file, old, _, _ = BREAKS[name]
    assert old in (ROOT / file).read_text()


@needs_git
@slow
@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_found(release, later, name):
    file, old, new, message = BREAKS[name]
    with edited(later.source / file, old, new):
        later.install()
        with pytest.raises(DevError, match=message):
            compat.compare(release, later)


@needs_git
@slow
@pytest.mark.parametrize("name", BAD_UPDATES)
def test_a_bad_update_is_found(release, later, name):
    statement, message = BAD_UPDATES[name]
    with edited(later.source / UPDATE_SCRIPT, "\\quit\n", f"\\quit\n{statement};\n"):
        later.install()
        with pytest.raises(DevError, match=message):
            compat.compare(release, later)
