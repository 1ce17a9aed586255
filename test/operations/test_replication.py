"""Logical replication of tablets and queues, and into tables that have furrow indexes."""

import pytest
from effort import wait_until
from index_work import need_unique
from logs import CheckedCluster, check_log
from nodes import JOBS, Site, rows
from queue_work import ack, as_in_0_1_0, call, claim, create, drain, send
from subscriptions import PUBLISHER, SUBSCRIBER, await_same, replicating

from devtools.cluster import one

CHANGES = """
    INSERT INTO jobs SELECT generate_series(-50, -1);
    UPDATE jobs SET n = 1 WHERE id % 50 = 0;
    UPDATE jobs SET id = id + 10000 WHERE id % 70 = 1;
    DELETE FROM jobs WHERE id % 90 = 2"""

INDEXES = {
    "long keys": "(url)",
    "no keys": "(url) WITH (store_keys = off)",
    "sorted": "(site, tags) INCLUDE (n)",
    "two hashed": "(site, n) WITH (hash_columns = 2)",
    "half of a key": "(site, (n + 1)) WITH (hash_columns = 2)",
    "an array": "(tags)",
}


@pytest.fixture(scope="module")
def clusters(server):
    with CheckedCluster(server) as publisher, CheckedCluster(server) as subscriber:
        both = {"max_prepared_transactions": 2, "logical_decoding_work_mem": "64kB"}
        yield publisher.create(PUBLISHER | both), subscriber.create(SUBSCRIBER | both)


@pytest.fixture
def sites(clusters):
    with Site(clusters[0]) as source, Site(clusters[1]) as copy:
        yield source, copy
    for cluster in clusters:
        check_log(cluster)


def test_tablet_to_tablet(sites):
    source, copy = sites
    source.db.execute(JOBS)
    copy.db.execute(f"{JOBS}; TRUNCATE jobs; CREATE INDEX ON jobs USING furrow (payload)")
    with replicating(source, copy, "TABLE jobs"):
        source.db.execute(CHANGES)
        await_same(source, copy, "jobs")
    check = "SELECT count(furrow.check_index(relid)) FROM pg_partition_tree('jobs_payload_idx')"
    assert one(copy.db, f"{check} WHERE isleaf") == 6


@pytest.mark.parametrize("tablets", [0, 4])
def test_through_the_parent_into_another_layout(sites, tablets):
    source, copy = sites
    source.db.execute(f"{JOBS}; ALTER TABLE jobs REPLICA IDENTITY FULL")
    if tablets:
        copy.db.execute(f"{JOBS.replace('6,', f'{tablets},')}; TRUNCATE jobs")
    else:
        copy.db.execute("CREATE TABLE jobs (id bigint PRIMARY KEY, payload text, n int)")
    with replicating(source, copy, "TABLE jobs WITH (publish_via_partition_root)"):
        source.db.execute(CHANGES)
        await_same(source, copy, "jobs")
        if tablets:
            one(copy.db, "SELECT count(*) FROM furrow.split_tablet('jobs_00000_16384')")
        source.db.execute("UPDATE jobs SET n = 2 WHERE id % 9 = 0")
        await_same(source, copy, "jobs")


def test_a_parent_without_an_identity_stops_the_subscriber(sites):
    """The tablets' keys let the publisher write, but it is the parent's that it names."""
    source, copy = sites
    source.db.execute(JOBS)
    copy.db.execute(f"{JOBS}; TRUNCATE jobs")
    with replicating(source, copy, "TABLE jobs WITH (publish_via_partition_root)"):
        source.db.execute("UPDATE jobs SET n = 1 WHERE id = 1")
        wait_until(lambda: "did not send replica identity" in copy.cluster.log.read_text())


@pytest.mark.parametrize("index", INDEXES)
def test_subscriber_finds_whole_rows_by_a_furrow_index(sites, index):
    source, copy = sites
    table = "CREATE TABLE pages (site int, url text, n int, tags int[])"
    copy.db.execute(f"{table}; CREATE INDEX i ON pages USING furrow {INDEXES[index]}")
    # Some keys are null or too long to store, and most rows have a twin.
    source.db.execute(
        f"""{table}; ALTER TABLE pages REPLICA IDENTITY FULL;
            INSERT INTO pages
            SELECT nullif(i % 5, 0), repeat(nullif(i % 40, 0) || '/', 1 + i % 2 * 900), i % 200,
                   nullif(ARRAY[i % 8], '{{0}}')
            FROM generate_series(1, 390) i"""
    )
    with replicating(source, copy, "TABLE pages"):
        source.db.execute(
            """UPDATE pages SET n = -n, site = site + 1 WHERE n % 3 = 0;
               UPDATE pages SET url = url || 'x' WHERE n % 7 = 0;
               DELETE FROM pages WHERE ctid IN (SELECT min(ctid) FROM pages GROUP BY n % 50)"""
        )
        await_same(source, copy, "pages")
    one(copy.db, "SELECT furrow.check_index('i')")

    # Earlier servers look rows up only in their own kinds of index.
    if copy.cluster.server.major >= 18:
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'i'"
        wait_until(lambda: one(copy.db, scans) > 200)


def test_a_unique_index_reports_a_conflict(sites):
    source, copy = sites
    need_unique(copy.cluster.server)
    source.db.execute("CREATE TABLE users (email text)")
    copy.db.execute(
        """CREATE TABLE users AS SELECT repeat('a', 900) AS email;
           CREATE UNIQUE INDEX ON users USING furrow (email)"""
    )
    with replicating(source, copy, "TABLE users"):
        source.db.execute("INSERT INTO users VALUES (repeat('a', 900))")
        wait_until(lambda: "conflict=insert_exists" in copy.cluster.log.read_text())
        copy.db.execute("DELETE FROM users")
        await_same(source, copy, "users")


QUEUE = "furrow_queues.q"


@pytest.mark.parametrize("streaming", ["off", "on", "parallel"])
def test_a_notifying_queue_under_two_phase_commit(sites, streaming):
    source, copy = sites
    if streaming == "parallel" and copy.cluster.server.major < 16:
        pytest.skip("parallel apply needs PostgreSQL 16")
    create(source.db)
    create(copy.db, notify=True)
    heard = []
    listener = copy.connect()
    listener.add_notify_handler(lambda message: heard.append(message.channel))
    listener.execute("LISTEN q")

    def await_notification():
        wait_until(lambda: listener.execute("SELECT") and heard)
        heard.clear()

    ids = send(source.db)
    with replicating(source, copy, f"TABLE {QUEUE}", f"two_phase, streaming = {streaming}"):
        await_notification()
        wait_until(lambda: one(copy.db, "SELECT subtwophasestate = 'e' FROM pg_subscription"))

        # The larger transactions do not fit in logical_decoding_work_mem.
        for count in (1, 1000):
            ids += send(source.db, count)
            await_notification()
            for outcome in ("COMMIT", "ROLLBACK"):
                source.db.execute("BEGIN")
                prepared = send(source.db, count)
                source.db.execute("PREPARE TRANSACTION 'x'")
                try:
                    wait_until(lambda: rows(copy.db, "TABLE pg_prepared_xacts"))
                finally:
                    source.db.execute(f"{outcome} PREPARED 'x'")
                wait_until(lambda: not rows(copy.db, "TABLE pg_prepared_xacts"))
                ids += prepared if outcome == "COMMIT" else []
                # There one process prepares and another commits.
                if (streaming, count) != ("parallel", 1000):
                    await_notification()
        await_same(source, copy, QUEUE)
        if streaming != "off":
            streamed = "SELECT stream_txns FROM pg_stat_replication_slots WHERE slot_name = %s"
            wait_until(lambda: one(source.db, streamed, copy.name) >= 3)
    assert sorted(drain(copy.db)) == ids


@pytest.mark.parametrize("old", ["publisher", "subscriber"])
def test_plain_inserts_between_an_old_queue_and_a_new_one(sites, old):
    source, copy = sites
    for site in sites:
        create(site.db, slices=64)
    as_in_0_1_0(source.db if old == "publisher" else copy.db)
    insert = f"INSERT INTO {QUEUE} (key, payload) SELECT i, '0' FROM generate_series(1, 50) i"
    source.db.execute(insert)
    columns = "id, sent_at, due_at, leased_until, lease_token, attempts, slice, key, payload"
    with replicating(source, copy, f"TABLE {QUEUE} ({columns})"):
        source.db.execute(f"{insert}; UPDATE {QUEUE} SET key = 'acct' WHERE id % 10 = 0")
        for site in sites:
            site.db.execute(f"CREATE VIEW in_both AS SELECT {columns} FROM {QUEUE}")
        await_same(source, copy, "in_both")
    assert one(copy.db, f"SELECT count(DISTINCT slice) FROM {QUEUE} WHERE key = 'acct'") == 1
    assert sorted(drain(copy.db)) == list(range(1, 101))


def test_an_ordered_queue_goes_on_at_the_subscriber(sites):
    source, copy = sites
    for site in sites:
        call(site.db, "create_queue", ordered=True)
    # A rollback uses up a place that the subscriber never hears of.
    with source.db.transaction(force_rollback=True):
        send(source.db, key="k")
    with replicating(source, copy, f"TABLE {QUEUE}"):
        source.db.execute(f"INSERT INTO {QUEUE} (key, payload) VALUES ('k', '0')")
        ids = send(source.db, 3, key="k")
        assert ack(source.db, claim(source.db)) == 1
        held = claim(source.db)
        await_same(source, copy, QUEUE)
        assert (claim(copy.db), ack(source.db, held)) == ({}, 1)
        await_same(source, copy, QUEUE)
    assert drain(copy.db) == ids[1:]
