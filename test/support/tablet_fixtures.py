"""Fixtures for a module of tests that share one database, which its script SCHEMA fills."""

import pytest
from nodes import Site


@pytest.fixture(scope="module")
def tables(coordinator, request):
    with Site(coordinator) as site:
        site.db.execute(request.module.SCHEMA)
        yield site


@pytest.fixture
def db(tables):
    with tables.connect() as connection:
        yield connection
