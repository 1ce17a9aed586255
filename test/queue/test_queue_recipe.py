"""Claims from a table of the user's own, through a furrow index."""

import re

import pytest
from queue_fixtures import *  # noqa: F403
from tables import plan_nodes

from bench.queue_recipe import PARTIAL, TABLE, VARIANTS
from devtools.cluster import one
from devtools.host import ROOT


@pytest.mark.parametrize("name", VARIANTS)
def test_a_claim_of_ten_reads_ten_rows_without_a_hint(db, name):
    variant = VARIANTS[name]
    db.execute(f"{TABLE.format(rows=30000)}; {variant.index}; ANALYZE jobs")
    claim = variant.claim.format(batch=10).replace(":lo", "$1").replace(":hi", "$2")
    db.execute(f"PREPARE claim (int, int) AS {claim}")
    for mode in ("force_custom_plan", "force_generic_plan"):
        db.execute(f"SET plan_cache_mode = {mode}")
        explain = f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE claim (0, {65536 // variant.slices})"
        [result] = one(db, explain)
        [locking] = (node for node in plan_nodes(result["Plan"]) if node["Node Type"] == "LockRows")
        [scan] = locking["Plans"]
        assert (scan["Node Type"], scan.get("Index Name")) == ("Index Scan", "claims")
        assert scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0) == 10


def test_the_documented_recipe_never_claims_too_many(db):
    """These statistics make "id IN (SELECT ... LIMIT 1)" run its subquery for every row."""
    [recipe] = re.findall(r"^UPDATE jobs .*?;", (ROOT / "docs/queue.md").read_text(), re.M | re.S)
    db.execute(f"{TABLE.format(rows=1)}; {PARTIAL}; ANALYZE jobs; DELETE FROM jobs")
    db.execute("INSERT INTO jobs SELECT i, 'pending' FROM generate_series(1, 5) i")
    with db.transaction(force_rollback=True):
        first = "SELECT id FROM jobs WHERE status = 'pending' LIMIT 1 FOR UPDATE SKIP LOCKED"
        assert db.execute(f"UPDATE jobs SET status = 'running' WHERE id IN ({first})").rowcount == 5
    db.execute(f"PREPARE claim (int, int, int) AS {recipe}")
    claims = [db.execute(f"EXECUTE claim (0, 65536, {count})").rowcount for count in (1, 3, 3)]
    assert claims == [1, 3, 1]
