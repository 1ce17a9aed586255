"""For the tests of pg_furrow convert and place."""

import contextlib

from effort import wait_until
from nodes import ROWS, finish, rows

from bench.live import Application, Load, schema
from devtools.cluster import one

CONVERT = ["convert", "--table", "accounts"]
ACCOUNTS = schema(ROWS)


def tablets(site, table="accounts"):
    return one(site.db, "SELECT count(*) FROM furrow.tablets WHERE parent = %s::regclass", table)


def leftovers(site):
    """What the tool has made for its work."""
    query = r"""SELECT relname::text FROM pg_class WHERE relname ~ '^furrow_'
                UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '^furrow_(convert|move)_'
                UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ 'furrow_capture'"""
    return sorted(name for (name,) in rows(site.db, query))


def dump(site):
    """In any order, and without the key that differs in each dump."""
    text = site.cluster.client("pg_dump", site.name)
    return sorted(line for line in text.splitlines() if "restrict " not in line)


def work_table(site, suffix):
    [name] = [name for name in leftovers(site) if name.endswith(suffix)]
    return name


def application(site, **load):
    return Application(Load(ROWS, **load), lambda: site.cluster.connect(database=site.name))


def let_work(app, commits=20):
    """Returns when every client has committed some more."""
    goals = [client.commits + commits // len(app.clients) for client in app.clients]
    wait_until(lambda: all(c.commits >= goal for c, goal in zip(app.clients, goals, strict=True)))


def await_message(process, text):
    """Reads the tool's messages up to one that has the text."""
    said = []
    while text not in (line := process.stderr.raw.readline().decode()):
        assert line, said
        said.append(line)
    return line


def old_snapshot(site, isolation="REPEATABLE READ"):
    """A transaction that has its snapshot, and has touched no table."""
    old = site.connect()
    old.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
    return old


@contextlib.contextmanager
def while_mirroring(site, *arguments):
    """The block runs while the tool waits to swap. What it says afterwards is in the list."""
    old, said = old_snapshot(site), []
    process = site.start(*arguments)
    await_message(process, "waiting for older transactions")
    yield said
    old.close()
    said.append(finish(process).stderr)


def stop_at(site, command):
    """Makes DDL that matches a pattern wait for advisory lock 1."""
    site.db.execute(f"""
        CREATE FUNCTION public.stop() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock_shared(1) WHERE current_query() LIKE '{command}';
        END $$;
        CREATE EVENT TRIGGER stop ON ddl_command_end EXECUTE FUNCTION stop()""")


def kill_at(site, command, *arguments):
    """Runs the tool until some DDL matches a pattern, and kills it there."""
    stop_at(site, command)
    site.db.execute("SELECT pg_advisory_lock(1)")
    process = site.start(*arguments)
    wait_until(lambda: site.sessions("wait_event = 'advisory'") or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    process.kill()
    process.wait()
    site.terminate(site.sessions())
    wait_until(lambda: not site.sessions())
    site.db.execute("SELECT pg_advisory_unlock(1); DROP FUNCTION stop CASCADE")


# Patterns for kill_at(), by the phase that convert is left in.
WHILE_LOGGING = "%could not repeat a write%"
WHILE_MIRRORING = "CREATE TABLE %horizon%"
AFTER_THE_SWAP = "%VALIDATE CONSTRAINT%"
