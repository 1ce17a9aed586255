"""Fixtures for the tests of the job queue."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from logs import CheckedCluster, check_log


@pytest.fixture(scope="module")
def queue_cluster(server):
    with CheckedCluster(server) as cluster:
        yield cluster.create({"max_prepared_transactions": 2, "wal_level": "logical"})


@pytest.fixture
def db(queue_cluster):
    """A connection to a cluster that has no queues, tables or roles of other tests."""
    with queue_cluster.connect() as connection:
        connection.execute(
            """DROP SCHEMA public CASCADE; CREATE SCHEMA public;
               SELECT furrow.drop_queue(name) FROM furrow.queues;
               DROP TABLE IF EXISTS furrow_queues.plain"""
        )
        check_log(queue_cluster)
        yield connection
    check_log(queue_cluster)


@pytest.fixture
def other(queue_cluster, db):
    with queue_cluster.connect({"lock_timeout": "60s"}) as connection:
        yield connection


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool
