"""Kills the tool or a server at the commits of alter, under load, and runs the command again.

The soak stops at every step of every statement for each victim, and the quick form at one of each.
"""

import contextlib
import itertools
import random
import signal

import psycopg
import pytest
from alterations import findings, stopped_at
from conversions import CONVERT, application, let_work
from effort import SEED, SOAKING
from logs import CheckedCluster
from modules import preloading
from nodes import ROWS, Site, rows

from bench.live import schema
from devtools.cluster import PATIENCE_SECONDS

# Each leaves the table as the next needs it, and the last as the first does. Between them they
# commit in each of the orders. The clients name none of these columns.
STATEMENTS = [
    "ALTER TABLE accounts ADD price int NOT NULL DEFAULT 1, ADD CHECK (price > 0)",
    "CREATE INDEX CONCURRENTLY by_price ON accounts (price)",
    "ALTER TABLE accounts ALTER price TYPE bigint USING price * 100, ALTER price SET DEFAULT 100",
    "ALTER TABLE accounts RENAME price TO cents",
    "DROP INDEX by_price",
    "ALTER TABLE accounts DROP CONSTRAINT accounts_price_check, ALTER cents DROP NOT NULL",
    "ALTER TABLE accounts DROP cents",
]

# What every row holds after a statement, also if it was written while the servers differed.
VALUES = {0: ("price", 1), 2: ("price", 100), 3: ("cents", 100)}

# From the record's commit to the last, for the statement with the fewest steps.
LATE_STEPS = range(9, 17)

DEFINITION = """
    SELECT concat_ws(' ', attname, atttypid::regtype, attnotnull) FROM pg_attribute
    WHERE attrelid = 'accounts'::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT conname FROM pg_constraint
    WHERE conrelid = 'accounts'::regclass AND contype = 'c'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE tablename = 'accounts' ORDER BY 1"""
STRAY_INDEXES = """SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relname ~ '^accounts' AND NOT indisunique AND NOT (indisvalid AND relispartition)"""


@pytest.fixture(scope="module")
def stopping(server, tmp_path_factory):
    return preloading(server, tmp_path_factory.mktemp("stop"), "test/tool/stop_at_commit.c")


@pytest.fixture(scope="module")
def clusters(server):
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(CheckedCluster(server)).create_node()
            for name in ("coordinator", "a", "b")
        }


def write_to_every_tablet(site):
    """While the servers differ, each of these rows must be stored as it was meant, or refused."""
    with site.cluster.connect(database=site.name) as db:
        for key in range(-1, -13, -1):
            with contextlib.suppress(psycopg.errors.UndefinedColumn), db.transaction():
                db.execute(f"DELETE FROM accounts WHERE id = {key}")
                db.execute(f"INSERT INTO accounts (id) VALUES ({key})")


def run_with_kill(site, stopping, step, statement, victim):
    """The victim is a cluster, or None for the tool. Returns False if there were too few steps."""
    command = ["alter", "-c", statement]
    # After an even step the tool goes on by itself, and after an odd one it gives up.
    retries = ["--retries=0"] if victim is not None and step % 2 else []
    process, has_stopped = stopped_at(site, stopping, step, *command, *retries)
    if has_stopped and victim is None:
        process.kill()
    elif has_stopped:
        victim.stop(signal.SIGQUIT)
        victim.start()
        process.send_signal(signal.SIGCONT)
    _, said = process.communicate(timeout=PATIENCE_SECONDS / 2)
    if victim is not None or not has_stopped:
        assert process.returncode in ((0, 1, 3) if retries else (0,)), said
    if has_stopped:
        write_to_every_tablet(site)
        site.tool(*command)
    return has_stopped


def check_agreement(sites, number):
    for each in sites:
        each.db.close()
        each.db = each.connect()
    site = sites[0]
    assert findings(site) == []
    assert [rows(each.db, DEFINITION) for each in sites] == [rows(site.db, DEFINITION)] * len(sites)
    assert [rows(each.db, STRAY_INDEXES) for each in sites] == [[]] * len(sites)
    if number in VALUES:
        column, value = VALUES[number]
        assert rows(site.db, f"SELECT DISTINCT {column} FROM accounts") == [(value,)]


@pytest.mark.parametrize("victim", ["tool", "coordinator", "a", "b"])
def test_alter(clusters, stopping, victim):
    chance, kills = random.Random(f"{SEED} {victim}"), 0
    with Site(clusters["coordinator"]) as site:
        sites = [site, *(site.add_node(name, clusters[name]) for name in "ab")]
        site.db.execute(schema(ROWS, foreign_key=False))
        site.tool(*CONVERT, "--tablets", 4)
        site.tool("place", "-t", "accounts", "--servers=a,b", "--coordinator", "--drop-primary-key")
        with application(site, changes_keys=False, is_atomic=False, rate=60) as app:
            for step in itertools.count(1) if SOAKING else [None]:
                before = kills
                for number, statement in enumerate(STATEMENTS):
                    at = step or chance.choice(LATE_STEPS)
                    kills += run_with_kill(site, stopping, at, statement, clusters.get(victim))
                    let_work(app, 4)
                    check_agreement(sites, number)
                if kills == before:
                    break
        site.db.execute("DELETE FROM accounts WHERE id < 0")
        assert app.faults() == []
        assert kills >= len(STATEMENTS) * (LATE_STEPS[-1] if SOAKING else 1)
