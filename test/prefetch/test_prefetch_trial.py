"""A session can try prefetch on a server that does not preload the library, if it asks."""

import psycopg
import pytest
from checkup import advice, check
from effort import wait_until
from logs import check_log
from reports import (
    PLANNER,
    WORKERS_ONLY,
    blocks_used,
    cold,
    explain,
    insert,
    nodes_of,
    probes,
    scan,
    small_database,
)
from tables import FORCED

from devtools.cluster import INDEX_SCANS_ONLY, configure, one

LOAD = "LOAD 'pg_furrow'"
IMPLICIT_LOAD = "SELECT furrow.hash_code(1)"
PRELOAD = "session_preload_libraries"

SCHEMA = [
    """CREATE FUNCTION code_of(int) RETURNS bigint LANGUAGE plpgsql PARALLEL SAFE AS
       'BEGIN RETURN furrow.hash_code($1); END'""",
    "CREATE ROLE tester LOGIN IN ROLE pg_read_all_data, pg_write_all_data",
    f"ALTER ROLE tester SET {PRELOAD} = pg_furrow",
    "CREATE ROLE bystander LOGIN IN ROLE pg_read_all_data",
]


@pytest.fixture(scope="module")
def created(server):
    with small_database(server, SCHEMA) as cluster:
        yield cluster


@pytest.fixture
def plain(created, io_settings):
    created.settings = {**io_settings, "shared_preload_libraries": ""}
    yield created
    check_log(created)


def connect_as(cluster, user):
    connection = psycopg.connect(cluster.conninfo(), user=user, autocommit=True)
    configure(connection, {**INDEX_SCANS_ONLY, **PLANNER})
    return connection


def collect_notices(connection):
    notices = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    return notices


def work_helped(connection):
    """The kinds of work, of four, that have most of their 200 blocks read ahead."""
    with connection.transaction(force_rollback=True):
        used = {
            "scan": blocks_used(connection, scan()),
            "probes": blocks_used(connection, probes()),
            "write": blocks_used(connection, insert()),
        }
        configure(connection, WORKERS_ONLY)
        nodes = nodes_of(explain(connection, scan(1001, 400)))
        assert any(node.get("Workers Launched") for node in nodes)
        used["workers"] = sum(node.get("Prefetch Blocks Used", 0) for node in nodes) / 2
    return [kind for kind, blocks in used.items() if blocks > 100]


ALL_WORK = ["scan", "probes", "write", "workers"]


def test_load_starts_prefetch(plain, mode):
    with cold(plain) as connection, connect_as(plain, "postgres") as session:
        session.execute(LOAD)
        assert work_helped(session) == ALL_WORK
        assert blocks_used(connection, scan(501)) == 0


@pytest.mark.parametrize(
    "statement", [LOAD, "LOAD '$libdir/pg_furrow'", f"DO $$BEGIN {LOAD}; END$$"]
)
def test_load_after_the_server_has_loaded_the_library_for_itself(plain, statement):
    with cold(plain) as connection:
        connection.execute(IMPLICIT_LOAD)
        assert blocks_used(connection, scan(501)) == 0
        connection.execute(statement)
        assert work_helped(connection) == ALL_WORK


def test_an_implicit_load_starts_nothing(plain):
    with cold(plain) as connection:
        connection.execute(IMPLICIT_LOAD)
        connection.execute("LOAD 'plpgsql'")
        notices = collect_notices(connection)
        configure(connection, FORCED)
        assert work_helped(connection) == []

        # Parallel workers, which inherit the setting, do not repeat the warning.
        assert notices == ["this setting has no effect because pg_furrow is not preloaded"]


def test_the_extension_need_not_be_created(plain):
    with cold(plain) as connection:
        connection.execute("DROP EXTENSION pg_furrow CASCADE")
    try:
        with cold(plain) as connection:
            connection.execute(LOAD)
            assert work_helped(connection) == ALL_WORK
    finally:
        with plain.connect() as connection:
            connection.execute("CREATE EXTENSION pg_furrow")


def test_a_trial_outlasts_a_rollback_and_a_reset(plain):
    with cold(plain), plain.connect() as session:
        session.execute(f"BEGIN; {LOAD}; ROLLBACK")
        session.execute("DISCARD ALL")
        configure(session, {**INDEX_SCANS_ONLY, **PLANNER})
        assert work_helped(session) == ALL_WORK


def test_settings_made_before_load_hold_and_bring_no_warning(plain):
    with cold(plain), plain.connect() as session:
        notices = collect_notices(session)
        session.execute("SET furrow.debug_force_prefetch = on; SET furrow.prefetch = on")
        session.execute(LOAD)
        configure(session, {**INDEX_SCANS_ONLY, **PLANNER})
        assert work_helped(session) == ALL_WORK
        assert notices == []


def test_session_preload_is_what_the_check_says_it_is(plain):
    with cold(plain) as connection:
        assert advice(check(plain, "--duration=0")) == {"not_preloaded": False}
        assert work_helped(connection) == []

    plain.settings = {**plain.settings, PRELOAD: "pg_furrow"}
    with cold(plain) as connection:
        assert advice(check(plain, "--duration=0")) == {"sessions_only": False}
        assert work_helped(connection) == ALL_WORK


def test_session_preload_for_one_role(plain):
    with (
        cold(plain),
        connect_as(plain, "tester") as tester,
        connect_as(plain, "bystander") as bystander,
    ):
        assert work_helped(tester) == ALL_WORK
        bystander.execute(IMPLICIT_LOAD)
        assert blocks_used(bystander, scan(501)) == 0


def test_a_reload_starts_prefetch_in_new_sessions_only(plain):
    """An older session may load the library at any moment, even during a parallel query."""
    with cold(plain) as admin, plain.connect() as old:
        try:
            admin.execute(f"ALTER SYSTEM SET {PRELOAD} = pg_furrow")
            admin.execute("SELECT pg_reload_conf()")
            wait_until(lambda: one(old, f"SHOW {PRELOAD}") == "pg_furrow")
            configure(old, {**INDEX_SCANS_ONLY, **WORKERS_ONLY})
            configure(old, {"parallel_leader_participation": "on", "max_parallel_workers": 0})
            query = "SELECT count(code_of(link)) FROM b WHERE id <= 400"
            assert "Gather" in explain(old, query)
            assert blocks_used(old, scan(501)) == 0
            with connect_as(plain, "postgres") as new:
                assert blocks_used(new, scan()) > 100
        finally:
            admin.execute(f"ALTER SYSTEM RESET {PRELOAD}")


def test_the_servers_views_say_what_they_need(plain):
    views = ["stats", "statements", "prefetch_stats", "devices", "reset_stats()"]
    with cold(plain) as connection:
        connection.execute(LOAD)
        assert blocks_used(connection, scan()) > 100
        for view in views:
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as raised:
                connection.execute(f"SELECT * FROM furrow.{view}")
            assert "not preloaded" in raised.value.diag.message_primary
            assert "shared_preload_libraries" in raised.value.diag.message_hint


@pytest.mark.parametrize("name", ["furrow.loaded_for_session", "furrow.explain_segment"])
def test_the_settings_that_workers_inherit_are_not_for_users(plain, name):
    with cold(plain) as connection:
        connection.execute(IMPLICIT_LOAD)
        assert name not in [row[0] for row in connection.execute("SHOW ALL")]
        with pytest.raises(psycopg.errors.CantChangeRuntimeParam):
            connection.execute(f"SET {name} = 1")
