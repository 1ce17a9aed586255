"""Dumps of the sample database, restored in each of the usual ways."""

import re

import psycopg
import pytest
from logs import CheckedCluster
from nodes import Site, checksum

from devtools import sample
from devtools.cluster import one
from devtools.host import DevError


@pytest.fixture(scope="module")
def source(server):
    with CheckedCluster(server) as cluster:
        sample.store(cluster.create())
        yield cluster


@pytest.fixture
def copy(source):
    with Site(source, extension=False) as site:
        yield site


def schema_of(cluster, database="postgres"):
    """Without the random key that guards a dump against psql's commands."""
    dump = cluster.client("pg_dump", "--schema-only", database)
    return re.sub(r"^\\(un)?restrict .*", "", dump, flags=re.M)


def run_file(cluster, database, path):
    cluster.client("psql", "-X", "-vON_ERROR_STOP=1", "-d", database, "-f", path)


def check(source, cluster, database):
    assert schema_of(cluster, database) == schema_of(source)
    sample.check(cluster, database)


@pytest.mark.parametrize(
    "steps",
    [[""], ["--schema-only", "--data-only"], ["--load-via-partition-root --rows-per-insert=500"]],
    ids=["whole", "schema, then data", "inserts"],
)
def test_plain(source, copy, tmp_path, steps):
    for options in steps:
        source.client("pg_dump", *options.split(), "--file", tmp_path / "dump")
        run_file(source, copy.name, tmp_path / "dump")
    check(source, source, copy.name)


def test_custom_in_parallel_and_again_over_itself(source, copy, tmp_path):
    source.client("pg_dump", "--format=custom", "--file", tmp_path / "dump")
    restore = ["--exit-on-error", "--jobs=3", "-d", copy.name, tmp_path / "dump"]
    source.client("pg_restore", *restore)
    assert schema_of(source, copy.name) == schema_of(source)

    # This claim leaves marks beyond jobs that the second restore brings back.
    claim = "SELECT furrow.ack('mail', ARRAY(SELECT receipt FROM furrow.claim('mail', 100)))"
    assert [one(copy.db, claim), one(copy.db, claim)] == [10, 0]
    source.client("pg_restore", "--clean", *restore)
    check(source, source, copy.name)


def test_dumpall_into_a_new_cluster(source, fresh, tmp_path):
    source.client("pg_dumpall", "--file", tmp_path / "dump")
    script = (tmp_path / "dump").read_text().replace("CREATE ROLE postgres;", "")
    (tmp_path / "dump").write_text(script)
    run_file(fresh, "postgres", tmp_path / "dump")
    sample.check_like_fresh(fresh)
    check(source, fresh, "postgres")


def test_another_encoding_needs_rows_loaded_through_the_parent(source, tmp_path):
    """Text is hashed in the database's encoding, so its rows belong in other tablets."""
    latin = "TEMPLATE template0 ENCODING LATIN1"
    source.client("pg_dump", "--file", tmp_path / "dump")
    with Site(source, latin, extension=False) as copy:
        # The log is read as UTF-8, and the error's details would be in LATIN1.
        copy.db.execute(f"ALTER DATABASE {copy.name} SET log_min_messages = fatal")
        with pytest.raises(DevError, match="violates partition constraint"):
            run_file(source, copy.name, tmp_path / "dump")

    source.client("pg_dump", "--load-via-partition-root", "--file", tmp_path / "dump")
    with Site(source, latin, extension=False) as copy, source.connect() as db:
        run_file(source, copy.name, tmp_path / "dump")
        utf8 = "(SELECT shop, convert_to(sku, 'UTF8'), n FROM lines)"
        assert checksum(copy.db, utf8) == checksum(db, utf8)
        assert one(copy.db, "SELECT n FROM lines WHERE shop = 7 AND sku = 'é7'") == 7


@pytest.mark.parametrize("kind", ["INDEX", "TABLE"])
def test_an_option_that_no_restore_could_build_is_refused(site, kind):
    site.db.execute("CREATE TABLE t (a int, b int); CREATE INDEX i ON t USING furrow (a, b)")
    site.db.execute(f"ALTER {kind} i SET (hash_columns = 2)")
    with pytest.raises(psycopg.errors.InvalidObjectDefinition, match="only 2 key columns"):
        site.db.execute(f"ALTER {kind} i SET (hash_columns = 3)")
    assert "hash_columns='2'" in schema_of(site.cluster, site.name)
