"""pg_furrow run by ranges of a key: resuming, and sparing standbys and other sessions."""

import contextlib
import os
import pty
import re
import signal

import pytest
from effort import wait_until
from nodes import PLAIN, ROWS, SLICE, Site, finish, gate, rows

from devtools.cluster import Cluster, one

USERS = f"""
    CREATE TABLE users (id bigint PRIMARY KEY, email text NOT NULL UNIQUE, n int DEFAULT 0);
    INSERT INTO users SELECT i, md5(i::text) FROM generate_series(1, {ROWS}) i"""


@pytest.fixture
def plain(site):
    """A database without the extension."""
    with site.sibling() as plain:
        plain.db.execute(USERS)
        yield plain


def run(condition="true", table="users"):
    query = f"UPDATE {table} SET n = n + 1 WHERE :slice AND {condition}"
    return ["run", "--name", "it's", "--slices", 10, "--query", query]


def counts(site, table="users"):
    """How many rows were updated how often."""
    return dict(rows(site.db, f"SELECT n, count(*) FROM {table} GROUP BY n"))


def kill_at_gate(site, command, **how):
    with gate(site):
        process = site.start(*command, "-j", 1, **how)
        site.blocked()
        process.kill()
        process.wait()


def read_until(process, text):
    """Returns the tool's next message that has the text."""
    while text not in (line := process.stderr.readline().decode()):
        assert line, f"it ended without saying {text!r}"
    return line


def test_each_row_once_after_a_kill_and_a_change_of_the_table(plain):
    command = run("gate(id > 1000)")
    kill_at_gate(plain, command)
    assert counts(plain) == {1: 900, 0: ROWS - 900}

    # A new sample would give other bounds. The last slice takes any key, however large.
    plain.db.execute("""DELETE FROM users WHERE id <= 100;
        INSERT INTO users SELECT i * 1e12, i FROM generate_series(1, 5000) i""")
    assert 'resuming "it\'s": 7 slices' in plain.tool(*command).stderr
    assert counts(plain) == {1: ROWS - 100 + 5000}
    assert "already done" in plain.tool(*command[:3], *command[5:], "-t", "users").stderr


def test_the_first_slice_has_no_lower_bound(plain):
    kill_at_gate(plain, run("gate(true)"))
    plain.db.execute("INSERT INTO users VALUES (-9223372036854775808, '')")
    plain.tool(*run("gate(true)"))
    assert counts(plain) == {1: ROWS + 1}


@pytest.mark.parametrize(
    "key",
    [
        "timestamptz '2024-01-02 03:00+00' + i * interval '7.000001 min'",
        "timestamp '2024-01-02' + i * interval '7 min'",
        "date '2024-01-02' + i",
        "1 + i * 1e-15::float8",
        "make_interval(days => -1, mins => i - 500)",
        r"E'\\' || to_char(i, '0000')",
    ],
)
def test_bounds_survive_other_settings(plain, key):
    plain.db.execute(f"""
        CREATE TABLE t AS SELECT {key} AS k, i, 0 AS n FROM generate_series(1, 1000) i;
        ALTER TABLE t ADD PRIMARY KEY (k)""")
    command = run("gate(i > 350)", "t")
    first = (
        "DateStyle=SQL,DMY TimeZone=Asia/Kolkata extra_float_digits=-9 IntervalStyle=sql_standard"
    )
    second = f"DateStyle=Postgres,MDY TimeZone=America/Lima {plain.odd_strings}"
    begun, resumed = ({"PGOPTIONS": re.sub(r"(\S+)", r"-c \1", each)} for each in (first, second))
    kill_at_gate(plain, command, env=begun)
    assert counts(plain, "t") == {1: 300, 0: 700}
    plain.tool(*command, env=resumed)
    assert counts(plain, "t") == {1: 1000}


def test_the_statement_keeps_the_users_settings(plain):
    command = run("date '2024-01-02'::text = '02.01.2024'")
    plain.tool(*command, env={"PGDATESTYLE": "German"})
    assert counts(plain) == {1: ROWS}


def test_two_that_begin_at_once_share_the_bounds(plain):
    """Each takes its sample, of different rows, and then waits to record the run."""
    holder = plain.connect()
    holder.execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('furrow_progress'))")
    with gate(plain):
        both = [plain.start(*run("gate(true)"), "-j", 1)]
        plain.blocked(1)
        plain.db.execute("DELETE FROM users WHERE id <= 1000")
        both.append(plain.start(*run("gate(true)"), "-j", 1))
        plain.blocked(2)
        holder.execute("COMMIT")
        wait_until(lambda: plain.sessions("wait_event = 'transactionid'"))
    for process in both:
        finish(process)
    assert counts(plain) == {1: ROWS - 1000}


def test_a_lost_connection(plain):
    with gate(plain):
        process = plain.start(*run("gate(true)"))
        plain.terminate(plain.blocked(4))
    assert "retrying slice 1 of 10" in finish(process).stderr
    assert counts(plain) == {1: ROWS}


def test_a_name_stands_for_one_key_and_its_bounds(plain):
    command = run("gate(id > 1000)")
    kill_at_gate(plain, command)

    def refusal(*more):
        return plain.tool(*command, *more, status=2).stderr

    assert "another key: public.users (id " in refusal("--index", "users_email_key")
    assert "begun with --slices 10" in refusal("--slices", 11)
    plain.db.execute("ALTER TABLE users ALTER id TYPE numeric")
    assert "another key" in refusal()
    plain.db.execute("ALTER TABLE users ALTER id TYPE bigint; UPDATE furrow_runs SET format = 3")
    assert "not in format 1 or 2" in refusal()
    plain.db.execute("UPDATE furrow_runs SET format = 2; DELETE FROM furrow_bounds")
    assert "are missing" in refusal()
    plain.db.execute("DELETE FROM furrow_runs")
    assert "slices left of an earlier run" in refusal()
    assert counts(plain) == {1: 900, 0: ROWS - 900}

    plain.tool(*command, "--forget")
    plain.tool(*command)
    assert counts(plain) == {2: 900, 1: ROWS - 900}
    plain.tool(*command, "--forget")
    assert rows(plain.db, "TABLE furrow_bounds") == []


def test_forgetting_a_run_stops_it(plain):
    with gate(plain):
        process = plain.start(*run("gate(true)"), "-j", 1)
        plain.blocked()
        plain.tool(*run("gate(true)"), "--forget")
    assert "forgotten while it ran" in finish(process, 1).stderr


def test_progress_of_the_first_release_resumes_beside_the_new_kind(site):
    site.db.execute(f"""{PLAIN}; {USERS};
        CREATE TABLE furrow_runs (name text PRIMARY KEY, format integer NOT NULL,
            statement text NOT NULL, slices integer NOT NULL,
            servers text[] NOT NULL DEFAULT '{{}}',
            started_at timestamptz NOT NULL DEFAULT now());
        CREATE TABLE furrow_progress (name text, format integer NOT NULL,
            statement_hash bytea NOT NULL, start_hash_code integer, end_hash_code integer NOT NULL,
            done_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (name, start_hash_code));
        INSERT INTO furrow_runs VALUES ('old', 1, 'UPDATE plain SET n = n + 1 WHERE '
            || 'furrow . hash_code ( id ) >= :lo AND furrow . hash_code ( id ) < :hi', 4);
        INSERT INTO furrow_progress
            SELECT name, 1, sha256(statement::bytea), 0, 16384 FROM furrow_runs;
        UPDATE plain SET n = 1 WHERE furrow.hash_code(id) < 16384""")
    site.tool(*run())
    done = site.tool("run", "--name", "old", "-c", f"UPDATE plain SET n = n + 1 WHERE {SLICE}")
    assert 'resuming "old": 3 slices' in done.stderr
    assert (counts(site, "plain"), counts(site)) == ({1: ROWS}, {1: ROWS})


def test_it_gives_way_for_as_long_as_a_row_is_locked(plain):
    holder = plain.connect()
    holder.execute("BEGIN; SELECT FROM users WHERE id = 300 FOR UPDATE")
    process = plain.start(*run(), "--lock-timeout", 0.05, "--retries", 0)
    for _ in range(2):
        assert "lock timeout" in read_until(process, "retrying slice 1 of 10")

    # The slice had locked this row before it came to the other.
    holder.execute("SET deadlock_timeout = '1h'; UPDATE users SET email = '' WHERE id = 1")
    wait_until(lambda: counts(plain) == {0: 300, 1: ROWS - 300})
    holder.execute("COMMIT")
    finish(process)
    assert counts(plain) == {1: ROWS}


def test_nowait_is_not_retried_for_ever(plain):
    plain.connect().execute("BEGIN; SELECT FROM users WHERE id = 1 FOR UPDATE")
    query = "SELECT FROM users WHERE :slice FOR UPDATE NOWAIT"
    done = plain.tool("run", "--name", "x", "-c", query, "--retries", 1, status=1)
    assert done.stderr.count("retrying") == 1


def test_rate_and_time_left_on_a_terminal(plain):
    ours, its = pty.openpty()
    with gate(plain), open(ours, "rb", 0) as terminal:
        plain.start(*run("gate(id > 1000)"), "-j", 1, stderr=its)
        os.close(its)
        shown = b""
        while not re.search(rb"3/10 done, 900 rows, \d+ rows/s, \d+:\d\d:\d\d left", shown):
            shown += terminal.read(1000)


def test_max_lag_needs_to_see_the_standbys(plain):
    role = plain.role()
    plain.db.execute(f"GRANT ALL ON users TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    command = [*run(), "--max-lag", 1, "-U", role]
    assert "pg_read_all_stats" in plain.tool(*command, status=2).stderr
    plain.db.execute(f"GRANT pg_monitor TO {role}")
    assert "no standby is connected" in plain.tool(*command).stderr


@contextlib.contextmanager
def replay_paused(standby):
    standby.execute("SELECT pg_wal_replay_pause()")
    wait_until(lambda: one(standby, "SELECT pg_get_wal_replay_pause_state()") == "paused")
    yield
    standby.execute("SELECT pg_wal_replay_resume()")


@contextlib.contextmanager
def receiver_frozen(standby):
    """It sends no reports, so the primary's replay_lag stays as it was."""
    pid = one(standby, "SELECT pid FROM pg_stat_wal_receiver")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_it_pauses_while_a_standby_lags(fresh, server):
    with Site(fresh, extension=False) as site, Cluster(server) as cluster:
        site.db.execute(USERS)
        with cluster.follow(fresh).connect() as standby:
            for times, hindrance in enumerate([replay_paused, receiver_frozen], 1):
                caught_up = (
                    "SELECT FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_lsn()"
                )
                wait_until(lambda query=caught_up: rows(site.db, query))
                with hindrance(standby):
                    process = site.start(*run(), "--max-lag", 0.2, "-j", 1, "--sleep", 0.1)
                    read_until(process, "pausing, because standby")
                    done = counts(site)

                    # It asks again, and does nothing else.
                    for _ in range(2):
                        now = one(site.db, "SELECT clock_timestamp()")
                        asked = f"state = 'idle' AND query_start > '{now}'"
                        wait_until(lambda asked=asked: site.sessions(asked))
                    assert (counts(site), times - 1 in done) == (done, True)
                assert "going on" in finish(process).stderr
                assert counts(site) == {times: ROWS}
                site.tool(*run(), "--forget")
