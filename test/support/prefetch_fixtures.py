"""Fixtures for a module of prefetch tests that has its own tables, as statements in its SCHEMA."""

import pytest
from differential import load
from logs import CheckedCluster, check_log


@pytest.fixture(scope="module")
def created(server, request):
    with CheckedCluster(server) as cluster:
        load(cluster.create(), request.module.SCHEMA)
        yield cluster


@pytest.fixture
def tables(created, io_settings):
    """That cluster, in the test's I/O mode."""
    created.settings = io_settings
    yield created
    check_log(created)
