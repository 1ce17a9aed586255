"""A client cannot tell whether its writes are read ahead.

Each generated script runs in a connection with prefetch forced on and in one with it off, and is
rolled back. The two must get the same messages in the same order: RETURNING's rows, a notice for
each call of a trigger, the error, and afterwards the tables' contents, the sequence's value and
the locks. FURROW_SEED chooses other scripts.
"""

import random
import re
from collections import Counter

import pytest
import write_scripts
from differential import assert_same_messages, load, share_of, start_with_tiny_pool, without_uuids
from effort import SEED, scaled
from logs import CheckedCluster, check_log
from tables import FORCED, OFF, stats
from wire import Wire, error_in

SCRIPTS = scaled(1200, 30_000)
SCRIPTS_PER_VACUUM = 40

SESSION = {"jit": "off", "synchronize_seqscans": "off", "random_page_cost": 1.1, "TimeZone": "UTC"}

# Bad data, a broken constraint, a row that is changed twice.
INTENDED_ERRORS = re.compile("22...|23...|21000|27000")

LOCKS = """SELECT relname, mode FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND c.oid >= 16384 AND relkind IN ('r', 'p', 'S') ORDER BY 1, 2"""


@pytest.fixture(scope="module")
def created(server):
    with CheckedCluster(server) as cluster:
        load(cluster.create(), ["CREATE EXTENSION pg_buffercache", *write_scripts.SCHEMA])
        yield cluster


def contents(table):
    row = "id, serial, owner, code, amount, tag, doubled, pg_column_size(body)"
    return [
        f"SELECT count(DISTINCT uid), sum(hash_record(({row}))) FROM {table}",
        *(f"SELECT sum(hash_record(t)) FROM {table}_{name} t" for name in ("parts", "bits")),
        "SELECT last_value, currval('numbers') FROM numbers",
    ]


def plan(wire, script):
    """Both plans are made before either run has made a table longer."""
    wire.send(*(f"SET {name} = '{value}'" for name, value in script.settings.items()))
    if script.is_planned:
        wire.send("DEALLOCATE ALL", f"PREPARE it AS {script.statement}", "EXPLAIN EXECUTE it")


def run(wire, script):
    messages = wire.send(
        "BEGIN",
        "SELECT setval('numbers', 10000)",
        *script.before,
        "EXECUTE it" if script.is_planned else script.statement,
        LOCKS,
        "SET CONSTRAINTS ALL IMMEDIATE",
        *contents(script.table),
    )
    wire.send("ROLLBACK")
    return without_uuids(messages)


def test_generated_writes(server, created, mode):
    rng = random.Random(f"{SEED} {mode}")
    count = share_of(SCRIPTS, server, mode)
    seen = Counter()
    start_with_tiny_pool(created, mode)
    with (
        Wire(created, {**SESSION, **FORCED}) as forced,
        Wire(created, {**SESSION, **OFF}) as stock,
        created.connect() as third,
    ):
        for number in range(count):
            script = write_scripts.any_script(rng, created.home / "rows")
            if number % SCRIPTS_PER_VACUUM == 0:
                third.execute("VACUUM (INDEX_CLEANUP on)")
            for wire in (forced, stock):
                plan(wire, script)
            if mode.startswith("direct"):
                third.execute("SELECT pg_buffercache_evict_all()")
            try:
                messages = run(forced, script)
                assert_same_messages(messages, run(stock, script))
                error = error_in(messages)
                assert error is None or INTENDED_ERRORS.fullmatch(error), messages[-1]
            except BaseException:
                print(
                    f"-- Script {number} of FURROW_SEED={SEED}, on write_scripts.SCHEMA.\n{script}"
                )
                raise
            calls = any(kind == "notice" for kind, _ in messages)
            seen.update(
                successes=not error, errors=bool(error), calls_and_error=calls and bool(error)
            )
        assert stats(third).used > 20 * count
    assert seen["successes"] > 0.3 * count, seen
    assert seen["errors"] > 0.1 * count, seen
    assert seen["calls_and_error"] > 0.03 * count, seen
    check_log(created)
