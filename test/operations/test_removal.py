"""Taking pg_furrow away again."""

import re

import psycopg
import pytest
from bare import BareServer
from nodes import ACCOUNTS, JOBS, checksum

from devtools import sample
from devtools.cluster import one

USES = {
    "index": "CREATE TABLE t (id int); CREATE INDEX ON t USING furrow (id)",
    "tablets": JOBS,
    "tablets by hash": ACCOUNTS,
    "queue": "SELECT furrow.create_queue('q')",
}


def test_removal_keeps_every_row(fresh):
    """Until the last use is gone, DROP EXTENSION must refuse."""
    sample.store(fresh)
    tables = ["kinds", "pages", "orders", "lines", "visits", "customers"]
    steps = [
        "DROP FUNCTION notes.observe; ALTER TABLE backfill DROP CONSTRAINT halt",
        "ALTER TABLE pages DROP CONSTRAINT pages_exclusive",
        """DO $$ DECLARE i regclass; BEGIN
               FOR i IN SELECT c.oid FROM pg_class c JOIN pg_am am ON am.oid = relam
                        WHERE amname = 'furrow' AND NOT relispartition
               LOOP EXECUTE format('DROP INDEX %s', i); END LOOP;
           END $$""",
        *(
            f"""CREATE TABLE plain (LIKE {table} INCLUDING ALL); INSERT INTO plain TABLE {table};
                DROP TABLE {table}; ALTER TABLE plain RENAME TO {table}"""
            for table in ("orders", "lines", "visits", "customers")
        ),
        "SELECT furrow.drop_queue(name) FROM furrow.queues",
    ]
    with fresh.connect() as db:
        before = [checksum(db, table) for table in tables]
        for step in steps:
            with pytest.raises(psycopg.errors.DependentObjectsStillExist):
                db.execute("DROP EXTENSION pg_furrow")
            db.execute(step)
        db.execute("DROP EXTENSION pg_furrow")

    fresh.server = BareServer(fresh.server)
    fresh.start({"shared_preload_libraries": ""})
    fresh.client("vacuumdb", "--analyze")
    with fresh.connect() as db:
        assert [checksum(db, table) for table in tables] == before
        assert one(db, "SELECT count(*) FROM pg_namespace WHERE nspname ~ 'furrow'") == 0
    assert not re.search(r"furrow[ .]", fresh.client("pg_dump", "--schema-only"))


@pytest.mark.parametrize("use", USES)
def test_each_use_alone_keeps_the_extension_from_being_dropped(site, use):
    site.db.execute(USES[use])
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        site.db.execute("DROP EXTENSION pg_furrow")


def test_the_extension_can_be_dropped_after_its_files(fresh):
    fresh.server = BareServer(fresh.server)
    fresh.start({"shared_preload_libraries": ""})
    join = "SELECT count(*) FROM pg_am a JOIN pg_am b USING (oid)"
    with fresh.connect() as db:
        if fresh.server.major >= 18:
            # Its planner asks each index method that knows an operator about that operator.
            with pytest.raises(psycopg.errors.UndefinedFile):
                db.execute(join)
        db.execute("DROP EXTENSION pg_furrow")
        assert one(db, join) == one(db, "SELECT count(*) FROM pg_am")
