"""META.json promises PostgreSQL 15.0, which the tests seldom run on."""

import pytest

from devtools.host import run


def test_the_library_for_15_does_without_a_function_that_came_in_15_1(server):
    """A file that calls it has to include common/compat.h."""
    if server.major != 15:
        pytest.skip("later versions have it from the start")
    needed = run(["nm", "--undefined-only", server.build_dir / "pg_furrow.so"]).split()
    assert "SetSingleFuncCall" in needed
    assert "InitMaterializedSRF" not in needed
