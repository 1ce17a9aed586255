"""Generated queries through a furrow index and through a B-tree: rows, pages and estimates."""

import random

import index_twins as twins
import pytest
from effort import SEED, scaled
from index_work import BY_BITMAP, BY_INDEX
from logs import CheckedCluster
from tables import plan_nodes

from devtools.cluster import configure

SCHEMAS = scaled(10, 150)
QUERIES = scaled(40, 100)

ANY_SCAN = dict.fromkeys(BY_INDEX, "on")


@pytest.fixture(scope="module")
def db(server):
    settings = {**twins.SETTINGS, "plan_cache_mode": "force_generic_plan", "furrow.prefetch": "off"}
    with CheckedCluster(server) as cluster, cluster.create().connect(settings) as connection:
        connection.execute(twins.SETUP)
        yield connection


def nodes_of(outcome):
    return [node["Node Type"] for node in plan_nodes(outcome.plan)]


def complaints(query, theirs, ours, free):
    """With "free", the planner could choose any kind of scan."""
    if ours.rows != theirs.rows and (query.ordering or sorted(ours.rows) != sorted(theirs.rows)):
        yield "other rows"
    if ours.plan["Plan Rows"] != theirs.plan["Plan Rows"]:
        yield "another estimate of the rows"

    # The manual lists these, and that each combination of hashed values can cost a leaf.
    needs_keys = not query.schema.store_keys and "Index Only Scan" in nodes_of(theirs)
    if needs_keys or (query.mixes_zones and (query.ordering or not query.rows_narrow)):
        return
    if query.rows_narrow and ours.plan["Total Cost"] > 2 * theirs.plan["Total Cost"] + 50:
        yield f"a cost of {ours.plan['Total Cost']} against {theirs.plan['Total Cost']}"

    # Of two plans that cost about the same, either may be the unlucky one. And a B-tree knows
    # that nothing is less than false.
    if free or "BitmapOr" in nodes_of(ours) + nodes_of(theirs) or theirs.index_pages == 0:
        return
    if ours.index_pages > 2 * theirs.index_pages + query.combinations + 2:
        yield f"{ours.index_pages} pages of the index against {theirs.index_pages}"
    if query.rows_narrow and ours.table_pages > 2 * theirs.table_pages + 10:
        yield f"{ours.table_pages} pages of the table against {theirs.table_pages}"


def check_scrolling(db, query, rng):
    """A cursor that turns round at random must stay on the rows of one that does not."""
    text = query.with_constants("furrow")
    with db.transaction():
        db.execute(f"DECLARE plain SCROLL CURSOR FOR {text}; DECLARE c SCROLL CURSOR FOR {text}")
        rows = db.execute("FETCH ALL FROM plain").fetchall()
        place = 0
        for _ in range(8):
            step = min(max(place + rng.randint(-200, 300), 0), len(rows) + 1) - place
            if step != 0:
                found = db.execute(f"FETCH RELATIVE {step} FROM c").fetchall()
                place += step
                assert found == (rows[place - 1 : place] if place > 0 else []), text


@pytest.mark.parametrize("number", range(SCHEMAS))
def test_never_much_worse_than_a_btree(db, number):
    rng = random.Random(f"{SEED} {number}")
    schema = twins.Schema.generate(rng)
    schema.create(db, number + 1)
    found = []
    engaged = 0
    for _ in range(QUERIES):
        query = twins.Query(rng, schema)
        scans = rng.choice([BY_INDEX, BY_INDEX, BY_BITMAP, ANY_SCAN])
        generic = rng.random() < 0.4
        configure(db, scans)
        theirs, ours = (twins.run(db, query, method, generic) for method in twins.METHODS)
        found += [
            f"{complaint}: {query.with_constants('furrow')[:700]}, {generic=}, "
            f"{nodes_of(ours)} against {nodes_of(theirs)}"
            for complaint in complaints(query, theirs, ours, scans is ANY_SCAN)
        ]
        engaged += ours.index_pages > 0
        if scans is BY_INDEX and len(ours.rows) > 100:
            check_scrolling(db, query, rng)
    assert not found, "\n".join([f"{schema.definition('furrow')}, {schema}", *found])
    assert engaged > QUERIES // 3
