"""Runs the pg_regress tests in sql/ and the isolation tests in specs/."""

import pytest

from devtools.host import DevError


def test_installcheck(fresh):
    diffs = fresh.server.build_dir / "test"
    try:
        output = fresh.server.make("installcheck", env=fresh.env())
    except DevError as error:
        found = "".join(path.read_text() for path in diffs.rglob("regression.diffs"))
        pytest.fail(f"{error}\n{found}", pytrace=False)
    assert output.count("tests passed") == 2
