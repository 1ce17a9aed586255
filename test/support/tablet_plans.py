"""Which tablets a query reads, and which it has to."""

from nodes import rows
from tables import plan_nodes

from devtools.cluster import one


def scans(db, query):
    """The scans of tablets that ran."""
    with db.transaction(force_rollback=True):
        plan = one(db, f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]
    ran = [
        node for node in plan_nodes(plan) if "Scan" in node["Node Type"] and node["Actual Loops"]
    ]
    return [node for node in ran if node.get("Relation Name", " ")[-1].isdigit()]


def read(db, query):
    return {scan["Relation Name"] for scan in scans(db, query)}


def holding(db, table, condition):
    db.execute("SET enable_partition_pruning = off")
    found = rows(db, f"SELECT DISTINCT tableoid::regclass::text FROM {table} WHERE {condition}")
    db.execute("RESET enable_partition_pruning")
    return {name for (name,) in found}
