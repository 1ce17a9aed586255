"""For the tests of pg_furrow alter, and of what check says about nodes."""

import contextlib
import json
import os
import signal

from effort import wait_until
from nodes import rows

COLUMNS = """SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
             WHERE attrelid = 'jobs'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY 1"""
INDEXES = """SELECT count(*) FILTER (WHERE indisvalid), count(*) FROM pg_index
             WHERE indrelid IN (SELECT tablet FROM furrow.tablets WHERE server IS NULL)
                 AND NOT indisprimary"""


def place_jobs(site):
    """Each of the three nodes gets two tablets of "jobs"."""
    site.db.execute("ALTER TABLE jobs ADD CONSTRAINT positive CHECK (id > 0)")
    site.db.execute("CREATE INDEX by_payload ON jobs (payload)")
    site.tool("place", "-t", "jobs", "--servers", "a,b,c")


def alter(site, statement, *options, status=0):
    return site.tool("alter", "-c", statement, *options, status=status)


def findings(site, status=0):
    report = json.loads(site.tool("check", "--duration=0", "--json", status=status).stdout)
    return [(found["server"], found["code"], found["broken"]) for found in report["nodes"]]


def have_column(site, nodes, name):
    """For the coordinator and each node."""
    everyone = [site, *nodes.values()]
    return [name in [row[0] for row in rows(each.db, COLUMNS)] for each in everyone]


@contextlib.contextmanager
def commit_held(server):
    """Until the block ends, a transaction that has recorded a change on a node cannot commit."""
    holder = server.connect()
    holder.execute("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock(19); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER UPDATE OR INSERT ON furrow_alterations
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(19)""")
    yield
    holder.close()
    server.db.execute("DROP FUNCTION hold CASCADE")


def kill_at_commit(site, server, statement):
    with commit_held(server):
        tool = site.start("alter", "-c", statement, "--lock-timeout=0")
        pids = server.blocked()
        tool.send_signal(signal.SIGKILL)
        tool.wait()
        server.terminate(pids)
        wait_until(lambda: not server.sessions())


def stopped_at(site, stopping, step, *arguments):
    """Starts the tool with stop_at_commit.c. Returns it, and whether it has come to that step."""
    process = site.start(*arguments, env=stopping | {"STOP_AT_STEP": str(step)})
    return process, has_stopped(process)


def has_stopped(process):
    """Waits until the process stops or ends."""
    flags = os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
    return wait_until(lambda: os.waitid(os.P_PID, process.pid, flags)).si_code == os.CLD_STOPPED
