"""A queue goes on working while its table is rebuilt, moved, dumped and restored."""

import contextlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from effort import scaled, wait_until
from nodes import Site, checksum, rows
from queue_fixtures import *  # noqa: F403
from queue_work import as_in_0_1_0, claim, counts, create, drain, send

from devtools.cluster import one
from devtools.host import run

TABLE = "furrow_queues.q"
FILE = f"SELECT pg_relation_filenode('{TABLE}')"
SEND = """INSERT INTO sent SELECT unnest(furrow.send('q', ARRAY['1', '2'], random()::text))"""
INSERT = f"""WITH job AS (INSERT INTO {TABLE} (key, payload) VALUES (random(), '3') RETURNING id)
             INSERT INTO sent TABLE job"""
WORK = """INSERT INTO done SELECT id FROM furrow.claim('q', %s, '1 h')
          WHERE furrow.ack('q', ARRAY[receipt]) = 1"""
MISPLACED = f"""SELECT count(*) FROM {TABLE} JOIN furrow.slices(8) USING (slice)
                WHERE furrow.hash_code(key) NOT BETWEEN start_hash_code AND end_hash_code - 1"""


@contextlib.contextmanager
def under_load(db, cluster, background):
    """Yields a function that waits for more jobs to be done. No job may be lost or repeated."""
    create(db, slices=8)
    as_in_0_1_0(db)
    db.execute(
        f"""CREATE TABLE sent (id bigint); CREATE TABLE done (id bigint);
            ALTER TABLE {TABLE} ADD note text; ALTER TABLE {TABLE} DROP note"""
    )
    stop = threading.Event()

    def client():
        with cluster.connect() as connection:
            while not stop.is_set():
                for statement in (SEND, INSERT, WORK % 2):
                    connection.execute(statement)

    def progress():
        goal = one(db, "SELECT count(*) + 30 FROM done")
        wait_until(
            lambda: (
                any(each.done() for each in clients) or one(db, "SELECT count(*) FROM done") > goal
            )
        )

    clients = [background.submit(client) for _ in range(3)]
    try:
        progress()
        yield progress
        progress()
    finally:
        stop.set()
    for each in clients:
        each.result()
    assert one(db, MISPLACED) == 0
    while db.execute(WORK % 10000).rowcount:
        pass
    assert (counts(db), checksum(db, "done")) == ((0, 0, 0, 0), checksum(db, "sent"))


def indexes(db, table):
    """The primary key's, and then the others."""
    query = "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = %s::regclass"
    return [name for (name,) in rows(db, f"{query} ORDER BY NOT indisprimary", table)]


def test_rebuilds_and_moves(db, queue_cluster, background):
    db.execute("SET allow_in_place_tablespaces = on")
    db.execute("CREATE TABLESPACE elsewhere LOCATION ''")
    with under_load(db, queue_cluster, background) as progress:
        _, due = indexes(db, TABLE)
        for statement in [
            *[f"REINDEX TABLE CONCURRENTLY {TABLE}"] * scaled(3, 200),
            f"CLUSTER {TABLE} USING {due.split('.')[1]}",
            f"CREATE INDEX CONCURRENTLY ON {TABLE} (slice, due_at, id)",
            f"DROP INDEX CONCURRENTLY {due}",
            f"CREATE INDEX CONCURRENTLY ON {TABLE} USING gin (payload)",
            f"VACUUM FULL {TABLE}",
            f"ALTER TABLE {TABLE} SET TABLESPACE elsewhere",
            f"ALTER TABLE {TABLE} ADD noise float DEFAULT random()",
            f"ALTER TABLE {TABLE} SET UNLOGGED",
            f"ALTER TABLE {TABLE} SET TABLESPACE pg_default",
        ]:
            db.execute(statement)
            progress()
    db.execute("DROP TABLESPACE elsewhere")


def repack_by_hand(db, progress):
    """As pg_repack does: logs changes by a trigger, copies, replays them, and swaps the files."""
    db.execute(
        f"""CREATE TABLE changes (n serial, old bigint, new {TABLE});
            CREATE FUNCTION log_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO changes (old, new) VALUES (OLD.id, NEW);
                RETURN NULL;
            END $$;
            CREATE TRIGGER repack_trigger AFTER INSERT OR UPDATE OR DELETE ON {TABLE}
                FOR EACH ROW EXECUTE FUNCTION log_change()"""
    )
    db.execute(
        f"""BEGIN ISOLATION LEVEL REPEATABLE READ;
            DELETE FROM changes; CREATE TABLE copy AS TABLE {TABLE}; COMMIT;
            ALTER TABLE copy ADD PRIMARY KEY (id); CREATE INDEX ON copy (slice, due_at, id)"""
    )
    progress()
    with db.transaction():
        db.execute(
            f"""LOCK {TABLE};
                DO $$ DECLARE change changes; BEGIN
                    FOR change IN SELECT * FROM changes ORDER BY n LOOP
                        DELETE FROM copy WHERE id = change.old;
                        INSERT INTO copy SELECT (change.new).* WHERE (change.new).id > 0;
                    END LOOP;
                END $$"""
        )
        assert checksum(db, "copy") == checksum(db, TABLE)
        ours, copies = ([table, *indexes(db, table)] for table in (TABLE, "copy"))
        for pair in zip(ours, copies, strict=True):
            db.execute(
                """UPDATE pg_class a SET relfilenode = b.relfilenode FROM pg_class b
                   WHERE a.oid <> b.oid AND ARRAY[a.oid, b.oid] <@ %s::regclass[]::oid[]""",
                [list(pair)],
            )
        db.execute("DROP TABLE copy, changes; DROP FUNCTION log_change CASCADE")


@pytest.mark.parametrize("command", ["ALTER TABLE {} ADD n serial", "REPACK (CONCURRENTLY) {}"])
def test_a_call_that_waits_for_a_rewrite_of_its_queue_sees_the_jobs(db, queue_cluster, command):
    """These commands write every row anew, so that an earlier snapshot sees none."""
    if command.startswith("REPACK") and queue_cluster.server.major < 19:
        pytest.skip("REPACK is new in PostgreSQL 19")
    create(db)
    db.execute("SELECT furrow.send('q', to_jsonb(i)) FROM generate_series(1, 30) i")
    receipts = one(db, "SELECT array_agg(receipt)::text FROM furrow.claim('q', 10)")
    calls = {
        f"SELECT furrow.ack('q', '{receipts}'::text[])": 10,
        "SELECT count(*) FROM furrow.claim('q', 5)": 5,
        "SELECT count(*) >= 20 FROM furrow.jobs('q')": True,
        "SELECT ready >= 15 FROM furrow.queues WHERE name = 'q'": True,
        "SELECT oldest_age IS NOT NULL FROM furrow.get_queue_metrics('q')": True,
    }
    waiting = f"SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = '{TABLE}'::regclass"

    def execute(statement):
        with queue_cluster.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchone()[0]

    with ThreadPoolExecutor(1 + len(calls)) as pool, db.transaction():
        db.execute(f"LOCK {TABLE} IN ACCESS SHARE MODE")
        rewriting = pool.submit(execute, command.format(TABLE))
        wait_until(lambda: one(db, waiting) == 1)
        results = {call: pool.submit(execute, call) for call in calls}
        wait_until(lambda: one(db, waiting) == 1 + len(calls))
    rewriting.result()
    assert {call: result.result() for call, result in results.items()} == calls


def test_the_steps_of_pg_repack(db, queue_cluster, background):
    with under_load(db, queue_cluster, background) as progress:
        before = one(db, FILE)
        repack_by_hand(db, progress)
        assert one(db, FILE) != before


def test_pg_repack(db, queue_cluster, background):
    program = shutil.which("pg_repack")
    if not program or not rows(
        db, "SELECT 1 FROM pg_available_extensions WHERE name = 'pg_repack'"
    ):
        pytest.skip("pg_repack is not installed for this server")
    db.execute("CREATE EXTENSION pg_repack")
    with under_load(db, queue_cluster, background) as progress:
        before = one(db, FILE)
        for options in [[], ["--only-indexes"], ["--order-by=id"]] * scaled(1, 10):
            run([program, "-d", "postgres", "-t", TABLE, *options], env=queue_cluster.env())
            progress()
        assert one(db, FILE) != before
    db.execute("DROP EXTENSION pg_repack CASCADE")


@pytest.mark.parametrize("old", [False, True], ids=["new queue", "old queue"])
@pytest.mark.parametrize("steps", [[""], ["--schema-only", "--data-only"]], ids=["whole", "parts"])
def test_restore_after_a_column_was_dropped(queue_cluster, tmp_path, steps, old):
    with Site(queue_cluster) as source, source.sibling() as copy:
        create(source.db, slices=8)
        if old:
            as_in_0_1_0(source.db)
        source.db.execute(f"ALTER TABLE {TABLE} ADD a int, ADD b int DEFAULT 7")
        source.db.execute(f"ALTER TABLE {TABLE} DROP a")
        _, *ids = send(source.db, 3, key="acct")
        claim(source.db)
        for options in steps:
            queue_cluster.client("pg_dump", *options.split(), "-f", tmp_path / "d", source.name)
            queue_cluster.client("psql", "-XvON_ERROR_STOP=1", "-f", tmp_path / "d", copy.name)
        assert checksum(copy.db, TABLE) == checksum(source.db, TABLE)
        copy.db.execute(f"INSERT INTO {TABLE} (key, payload) VALUES ('acct', '4')")
        ids += [4, *send(copy.db, key="acct")]
        assert drain(copy.db, batch=1) == ids


def test_a_database_that_has_not_run_the_update(queue_cluster):
    with Site(queue_cluster, extension=False) as site:
        site.db.execute("CREATE EXTENSION pg_furrow VERSION '0.1.0'")
        for name in ("q", "new"):
            create(site.db, name, slices=8)
        as_in_0_1_0(site.db)
        for name in ("q", "new"):
            send(site.db, key="acct", queue=name)
            site.db.execute(f"INSERT INTO furrow_queues.{name} (key, payload) VALUES ('acct', '2')")
            assert rows(site.db, f"SELECT slice FROM furrow_queues.{name}") == [(3,), (3,)]
            assert drain(site.db, batch=1, queue=name) == [1, 2]
