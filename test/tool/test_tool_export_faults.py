"""pg_furrow export while the data changes, and when something breaks."""

import os
import pty
import resource
import signal
import threading

import pytest
from effort import wait_until
from nodes import JOBS, PLAIN, ROWS, copy_out, finish, gate, lines

from devtools.cluster import one

STOPPING = ["export", "-t", "jobs", "--where", "gate(true)", "-j", 2, "-F", "text"]


@pytest.fixture
def site(site):
    site.db.execute(f"{JOBS}; {PLAIN}")
    return site


def everything(connection, table="jobs"):
    return lines(copy_out(connection, f"TABLE {table}", "FORMAT text"))


@pytest.mark.parametrize("table", ["jobs", "plain"])
def test_one_snapshot_and_no_timeout(site, table):
    before = everything(site.db, table)
    impatient = "-c lock_timeout=1 -c idle_in_transaction_session_timeout=300"
    with gate(site):
        export = site.start("export", "-t", table, *STOPPING[3:], env={"PGOPTIONS": impatient})
        site.blocked(2)
        site.db.execute(f"UPDATE {table} SET id = -id")
        wait_until(
            lambda: site.sessions("state_change < now() - interval '0.4 s' AND state <> 'active'")
        )
    assert lines(finish(export).stdout) == before


def test_the_users_snapshot_is_older_than_a_split(site):
    old = site.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    snapshot, before = one(old, "SELECT pg_export_snapshot()"), everything(site.db)
    site.db.execute("DELETE FROM jobs WHERE id % 2 = 0")
    site.db.execute("SELECT furrow.split_tablet('jobs_00000_10922')")
    done = site.tool("export", "-t", "jobs", "-F", "text", "--snapshot", snapshot, "-j", 12)
    assert lines(done.stdout) == before
    assert (
        "invalid snapshot" in site.tool("export", "-t", "jobs", "--snapshot", "x'", status=1).stderr
    )


def test_a_rewrite_that_it_waited_for(site):
    writer = site.connect()
    writer.execute("BEGIN; ALTER TABLE plain ALTER n TYPE bigint, ADD late int DEFAULT 5")
    export = site.start("export", "-t", "plain", "-F", "text")
    site.blocked()
    writer.execute("COMMIT")
    assert lines(finish(export).stdout) == everything(site.db, "plain")


def test_an_alter_table_queues_behind_the_first_connection(site):
    # Planning folds this function, which stops the export between its lock and its readers.
    with gate(site):
        site.db.execute("""CREATE FUNCTION folded() RETURNS bool IMMUTABLE LANGUAGE plpgsql
                           AS 'BEGIN RETURN gate(true); END'""")
        export = site.start("export", "-t", "plain", "--where", "folded()", "--lock-timeout", 0.05)
        site.blocked()
        alter = threading.Thread(
            target=site.connect().execute, args=["ALTER TABLE plain ADD late int"]
        )
        alter.start()
        wait_until(lambda: one(site.db, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
    done = finish(export)
    alter.join()
    assert "retrying" in done.stderr
    assert done.stdout.startswith(b"id,payload,n,late\n")
    assert len(lines(done.stdout)) == ROWS + 1


def lose_keeper(site, export):
    site.terminate(site.sessions("state = 'idle in transaction'"))
    return 3, "connection"


def lose_reader(site, export):
    site.terminate(site.blocked()[:1])
    return 3, "connection"


def interrupt(site, export):
    export.send_signal(signal.SIGINT)
    return -signal.SIGINT, "interrupted"


@pytest.mark.parametrize("output", ["out.csv", "out/"])
@pytest.mark.parametrize("mishap", [lose_keeper, lose_reader, interrupt])
def test_a_failure_spares_the_earlier_export(site, tmp_path, output, mishap):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    site.tool("export", "-t", "jobs", "-o", f"{tmp_path}/{output}")
    earlier = files()
    with gate(site):
        arguments = [*STOPPING, "--overwrite", "-o", f"{tmp_path}/{output}"]
        export = site.start(*arguments)
        site.blocked(2)
        status, cause = mishap(site, export)
        assert cause in finish(export, status).stderr
        wait_until(lambda: not site.sessions())
    assert files() == earlier
    assert "due to user request" in site.cluster.log.read_text()


def test_a_killed_export_leaves_only_partial_files(site, tmp_path):
    with gate(site):
        export = site.start(*STOPPING, "-o", tmp_path)
        site.blocked(2)
        assert "another export" in site.tool(*STOPPING, "-o", tmp_path, status=2).stderr
        export.kill()
        export.wait()
    assert {path.suffix for path in tmp_path.iterdir()} == {".partial"}
    site.tool(*STOPPING, "-o", tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".txt", ".json"}


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_no_room(site, tmp_path, output):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000))

    done = site.tool(
        "export", "-t", "jobs", "-o", f"{tmp_path}/{output}", status=4, preexec_fn=limit
    )
    assert "File too large" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_full_device_and_a_closed_pipe(site):
    with open("/dev/full", "wb") as full:
        assert "No space left" in site.tool("export", "-t", "jobs", stdout=full, status=4).stderr
    reading, writing = os.pipe()
    os.close(reading)
    assert "Broken pipe" in site.tool("export", "-t", "jobs", stdout=writing, status=4).stderr
    os.close(writing)


def test_an_error_in_one_row(site, tmp_path):
    arguments = ["-t", "jobs", "--where", "1 / (id - 2999) < 9", "-o", tmp_path / "out"]
    assert "division by zero" in site.tool("export", *arguments, status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_progress_on_a_terminal(site):
    screen, terminal = pty.openpty()
    with gate(site), open(screen, "rb", buffering=0) as shown:
        where = "gate(furrow.hash_code(id) > 60000)"
        site.start("export", "-t", "jobs", "--where", where, "-o", os.devnull, stderr=terminal)
        os.close(terminal)
        seen = b""
        while b"5/6 done" not in seen or not seen.endswith(b"\033[K"):
            seen += shown.read(1000)
    assert b" rows/s, 0:00:" in seen.split(b"\r")[-1]
