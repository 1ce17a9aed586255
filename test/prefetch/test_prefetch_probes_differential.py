"""A client cannot tell whether the index lookups of joins and subqueries are read ahead.

Each generated script runs in a connection with prefetch forced on and in one with it off. The two
must get the same messages in the same order: rows, command tags, the error, and a notice for each
call of a counting function. FURROW_SEED chooses other scripts.
"""

import json
import random
import re
from collections import Counter
from contextlib import contextmanager, nullcontext

import probe_scripts
import probe_tables
import pytest
from differential import assert_same_messages, load, share_of, start_with_tiny_pool, writing
from effort import SEED, scaled
from logs import CheckedCluster, check_log
from tables import FORCED, OFF, stats
from wire import Wire, columns_of, error_in

# For each version of PostgreSQL, over all its I/O modes.
SCRIPTS = scaled(2600, 175_000)
SCRIPTS_UNDER_WRITES = scaled(400, 25_000)

# The pool for direct I/O would hold most of the tables, so it is emptied every few scripts.
SCRIPTS_PER_EVICTION = 4

SESSION = {
    "jit": "off",
    "max_parallel_workers_per_gather": 0,
    "synchronize_seqscans": "off",
    "random_page_cost": 1.1,
    "hash_mem_multiplier": 1,
    "TimeZone": "UTC",
    "probes.shift": 0,
}

# Bad data, PL/pgSQL's RAISE, a subquery with two rows, a concurrent update, a cursor on no row.
INTENDED_ERRORS = re.compile("22...|P0001|21000|40001|24000")

# What the plans must show between them, as regular expressions for EXPLAIN's text.
PLAN_FEATURES = [
    *(f"{kind} Scan" for kind in ("Seq", "Index", "Index Only", "Bitmap Heap", "Tid", "Tid Range")),
    *(f"{kind} Scan" for kind in ("Function", "Values", "CTE", "WorkTable", "Named Tuplestore")),
    *(f"Nested Loop {kind} Join" for kind in ("Left", "Semi", "Anti")),
    *(f"(using|on) fixed_{method}" for method in ("hash", "gist", "brin", "furrow")),
    *("Hash Join", r"Hash \w+ Join", r"Merge (\w+ )?Join", "Memoize", "Materialize", "Gather"),
    *("Scan Backward", "BitmapAnd", "BitmapOr", "Order By: .* <-> ", r"Index Cond: .* = ANY"),
    *(">  Append", "Merge Append", "Subplans Removed", "Recursive Union", "Subquery Scan"),
    *("Limit", "Sort", "HashAggregate", "GroupAggregate", "Unique", "WindowAgg", "ProjectSet"),
    *("SubPlan", "InitPlan", "LockRows", "Update on", "Delete on"),
    *("lossy=", "by Index Recheck", "top-N heapsort", "external merge", "Disk Usage"),
    r"Index Scan using (ranged|listed|hashed|layered)_.*never executed",
]


@pytest.fixture(scope="module")
def probed(server):
    with CheckedCluster(server) as cluster:
        load(cluster.create(), ["CREATE EXTENSION pg_buffercache", *probe_tables.SCHEMA])
        yield cluster


class Comparison:
    """The two connections that are compared, a third for all else, and what they have seen."""

    def __init__(self, forced, stock, third, evicts):
        self.forced, self.stock, self.third = forced, stock, third
        self.evicts = evicts
        self.scripts = 0
        self.unintended_errors = Counter()
        self.seen = Counter()
        self.missing_features = set(PLAN_FEATURES)

    def check(self, script, while_opening=nullcontext):
        """Runs a script in both connections. Whatever goes wrong, the script is shown."""
        try:
            self._compare(script, while_opening)
        except BaseException:
            session = "".join(f"SET {name} = '{value}';\n" for name, value in SESSION.items())
            print(f"-- Script {self.scripts} of FURROW_SEED={SEED}, on probe_tables.SCHEMA.")
            print(f"-- Run it with {FORCED}, and with {OFF}.\n{session}{script}")
            raise

    def _compare(self, script, while_opening):
        self.scripts += 1
        if self.evicts and self.scripts % SCRIPTS_PER_EVICTION == 0:
            self.third.execute("SELECT pg_buffercache_evict_all()")

        # The first to run finds more blocks missing.
        wires = self.forced, self.stock
        with while_opening():
            outcomes = [wire.send(*script.begin()) for wire in wires]
        if script.meanwhile:
            self.third.execute(script.meanwhile)
        for wire, messages in zip(wires, outcomes, strict=True):
            if not error_in(messages):
                messages += wire.send(*script.run())
            ending = wire.send(*script.end())
            messages += ending
        ordered = script.ordered
        if ordered and outcomes[0] != outcomes[1] and self._may_spill_groups(script):
            self.seen["groups in another order"] += 1
            ordered = False
        assert_same_messages(*(outcomes if ordered else map(sorted, outcomes)))

        messages = outcomes[1]
        self.seen["locked rows"] += any(kind == "row" for kind, _ in ending)
        self.seen["rows"] += sum(kind == "row" for kind, _ in messages) > 5
        self.seen["calls"] += any(kind == "notice" and b"Mcall" in body for kind, body in messages)
        error = error_in(messages)
        if error and not INTENDED_ERRORS.fullmatch(error):
            self.unintended_errors[error] += 1
        elif error:
            self.seen["errors"] += 1
            self.seen["rows before an error"] += any(kind == "row" for kind, _ in messages)
        elif script.query and self.scripts % 4 == 0:
            self._compare_row_counts(script)

    def _compare_row_counts(self, script):
        options = "ANALYZE, TIMING OFF, COSTS OFF, BUFFERS OFF, FORMAT JSON"
        counts = []
        for wire in (self.forced, self.stock):
            messages = wire.send(*script.begin(), f"EXPLAIN ({options}) {script.query}", "ROLLBACK")
            [(text,)] = [columns_of(body) for kind, body in messages if kind == "row"]
            counts.append(list(row_counts(json.loads(text)[0]["Plan"])))
        assert counts[0] == counts[1], "EXPLAIN ANALYZE counts other rows"
        self.seen["row counts"] += 1

    def _plan_of(self, script):
        messages = self.stock.send(*script.begin(), *script.explain)
        self.stock.send("ROLLBACK", "DEALLOCATE ALL")
        return b"\n".join(body for _, body in messages).decode(errors="replace")

    def _may_spill_groups(self, script):
        """A miss in the catalog cache counts towards a hashed aggregate's memory.

        So on stock too, two sessions can spill other groups, and return them in another order.
        """
        return script.settings["work_mem"] == "64kB" and "HashAggregate" in self._plan_of(script)

    def note_plan(self, script):
        """Crosses off the features that the script's plan has."""
        if self.missing_features:
            plan = self._plan_of(script)
            self.missing_features = {f for f in self.missing_features if not re.search(f, plan)}

    def assert_not_vacuous(self, shares):
        """`shares` are the least shares of scripts that show a thing, far below the usual ones."""
        for thing, share in shares.items():
            assert self.seen[thing] > share * self.scripts, (thing, self.seen)
        assert self.unintended_errors.total() < self.scripts / 50, self.unintended_errors
        assert self.seen["groups in another order"] <= 1 + self.scripts / 20_000
        assert stats(self.third).used > self.scripts / 4


def may_stop_early(parent, child):
    """Whether a node may be left before its last row, although its parent runs to the end."""
    side, kind = child["Parent Relationship"], parent["Node Type"]
    if side in ("SubPlan", "InitPlan") or kind in ("Limit", "Merge Join", "WindowAgg", "SetOp"):
        return True
    if kind == "Hash Join" and side == "Outer":
        return parent["Actual Loops"] > 1 or parent["Plans"][-1].get("Actual Rows") == 0
    first_match_only = parent.get("Inner Unique") or parent.get("Join Type") in ("Semi", "Anti")
    return kind == "Nested Loop" and side == "Inner" and first_match_only


def row_counts(node):
    """What EXPLAIN ANALYZE has counted in the nodes that run to their end.

    One that is left early may have rows taken from it ahead of need, so only its runs are compared.
    A bitmap's size is left out, as it counts dead entries until some scan has marked them.
    """
    names = [name for name in node if re.match("Node Type|Actual|Rows Removed", name)]
    yield {name: node[name] for name in names}
    for child in node.get("Plans", []):
        if may_stop_early(node, child) or child["Node Type"].startswith("Bitmap I"):
            yield child["Node Type"], child["Actual Loops"]
        else:
            yield from row_counts(child)


@pytest.fixture
def comparison(probed, mode):
    start_with_tiny_pool(probed, mode)
    with (
        Wire(probed, {**SESSION, **FORCED}) as forced,
        Wire(probed, {**SESSION, **OFF}) as stock,
        probed.connect() as third,
    ):
        yield Comparison(forced, stock, third, evicts=mode.startswith("direct"))
    check_log(probed)


def test_generated_scripts(server, comparison, mode):
    rng = random.Random(f"{SEED} {mode}")
    for number in range(1, share_of(SCRIPTS, server, mode) + 1):
        script = probe_scripts.any_script(rng)
        comparison.check(script)
        comparison.note_plan(script)
        if number % 500 == 0:
            comparison.third.execute(
                f"{probe_tables.VACUUM} inbox, {', '.join(probe_tables.WRITTEN)}"
            )
    comparison.assert_not_vacuous(
        {
            "rows": 0.2,
            "calls": 0.08,
            "errors": 0.04,
            "rows before an error": 0.02,
            "row counts": 0.03,
            "locked rows": 0.04,
        }
    )

    # The smaller share may lack a rare plan by chance.
    assert mode.startswith("direct") or not comparison.missing_features


def test_generated_cursors_under_writes_and_vacuum(server, probed, comparison, mode):
    @contextmanager
    def writer_held_up():
        """Gives both connections the same snapshot, and the same sizes of tables to plan with."""
        with comparison.third.transaction():
            comparison.third.execute(f"LOCK {', '.join(probe_tables.WRITTEN)} IN SHARE MODE")
            yield

    rng = random.Random(f"{SEED} {mode} writes")
    with writing(probed, probe_tables.write):
        for _ in range(share_of(SCRIPTS_UNDER_WRITES, server, mode)):
            comparison.check(probe_scripts.reading_script(rng), writer_held_up)
    comparison.assert_not_vacuous({"rows": 0.2, "calls": 0.03})
