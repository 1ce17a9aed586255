"""What pg_furrow check says of nodes that differ from the coordinator."""

import pytest
from alterations import alter, findings, place_jobs
from nodes import ACCOUNTS

from devtools.cluster import one

FIRST = "SELECT min(tablet::text) FROM furrow.tablets WHERE server IS NULL"


@pytest.fixture
def placed(site, nodes):
    place_jobs(site)
    return nodes


def test_check_reports_each_kind_of_difference(site, placed):
    a, b, c = (node.db for node in placed.values())
    assert b"none differs" in site.tool("check", "--duration=0").stdout

    a.execute("ALTER TABLE jobs ADD x int, ALTER n TYPE bigint; CREATE INDEX ON jobs (n)")
    b.execute(f"ALTER TABLE jobs DROP payload; ALTER TABLE {one(b, FIRST)} ADD CHECK (n < 9)")
    b.execute(f"ALTER TABLE {one(b, FIRST)} DROP CONSTRAINT {one(b, FIRST)}_pkey")
    c.execute(f"DROP TABLE {one(c, FIRST)}")
    tablet = one(c, FIRST)
    c.execute(f"ALTER TABLE jobs DETACH PARTITION {tablet}")
    c.execute(f"ALTER TABLE {tablet} DROP CONSTRAINT positive")
    assert sorted(findings(site, status=5)) == [
        ("a", "different_column", True),
        ("a", "extra_column", True),
        ("a", "extra_index", False),
        ("b", "extra_constraint", False),
        ("b", "extra_constraint", False),  # the NOT NULL that the primary key has left
        ("b", "missing_column", True),
        ("b", "missing_index", True),
        ("b", "missing_primary_key", True),
        ("c", "detached_tablet", True),
        ("c", "missing_constraint", True),
        ("c", "missing_tablet", True),
    ]
    line = b'BROKEN: public.jobs on server "a": column n of public.jobs is bigint, and on the coord'
    assert line in site.tool("check", "--duration=0", status=5).stdout
    assert b"Nodes" not in site.tool("check", "--duration=0", "--no-direct").stdout


def test_check_passes_over_nodes_that_it_cannot_examine(site, placed):
    site.db.execute("ALTER SERVER a OPTIONS (SET dbname 'nowhere')")
    with placed["b"].db.transaction():
        placed["b"].db.execute("LOCK TABLE jobs")
        assert findings(site) == [("a", "unreachable", False), ("b", "locked", False)]


def test_expressions_that_read_back_differently_are_no_difference(site, nodes):
    """The server prints each of these in one way, and what it makes of that text in another."""
    conditions = ["state IN ('new', 'done')", "n BETWEEN 0 AND 9 AND id > 0"]
    site.db.execute("ALTER TABLE jobs ADD state varchar(9) DEFAULT 'new'")
    for condition in conditions:
        site.db.execute(f"""ALTER TABLE jobs ADD CHECK ({condition});
                            CREATE INDEX ON jobs (n) WHERE {condition}""")
    site.db.execute(f"ALTER TABLE jobs ADD fit bool GENERATED ALWAYS AS ({conditions[0]}) STORED")
    site.tool("place", "-t", "jobs", "--servers", "a")
    assert findings(site) == []

    nodes["a"].db.execute("""
        ALTER TABLE jobs DROP CONSTRAINT jobs_state_check,
            ADD CONSTRAINT jobs_state_check CHECK (state IN ('new', 'gone'))""")
    assert findings(site, status=5) == [("a", "different_constraint", True)]


def test_ddl_on_the_coordinator_alone_is_mended_as_the_manual_says(site, placed):
    statements = [
        "ALTER TABLE jobs ADD IF NOT EXISTS x int NOT NULL DEFAULT 1",
        "CREATE INDEX CONCURRENTLY IF NOT EXISTS by_x ON jobs (x)",
    ]
    for statement in statements:
        site.db.execute(statement.replace("CONCURRENTLY", ""))
    codes = {code for _, code, _ in findings(site, status=5)}
    assert codes == {"missing_column", "missing_index"}
    for statement in statements:
        alter(site, statement)
    assert (findings(site), one(site.db, "SELECT min(x) FROM jobs")) == ([], 1)


def test_types_that_differ(site, placed):
    for each in (site, *placed.values()):
        each.db.execute("""
            CREATE TYPE mood AS ENUM ('sad', 'glad');
            CREATE DOMAIN grade AS int CHECK (VALUE > 0);
            CREATE TYPE review AS (moods mood[], mark grade)""")
    alter(site, "ALTER TABLE jobs ADD r review")
    assert findings(site) == []

    placed["a"].db.execute("ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'")
    placed["b"].db.execute("ALTER DOMAIN grade DROP CONSTRAINT grade_check")
    placed["c"].db.execute("ALTER TYPE review ADD ATTRIBUTE remark text")
    assert findings(site, status=5) == [(name, "different_type", True) for name in "abc"]
    line = (
        b"type public.mood of public.jobs is ENUM ('sad', 'calm', 'glad'), and on the coordinator"
    )
    assert line in site.tool("check", "--duration=0", status=5).stdout


def test_keys_are_compared_with_those_of_every_tablet(site, node_clusters):
    node = site.add_node("a", node_clusters[0])
    site.db.execute(ACCOUNTS.replace("'accounts', 8", "'accounts', 2"))
    site.db.execute("ALTER TABLE accounts ADD UNIQUE (payload, id)")
    site.tool("place", "-t", "accounts", "--servers=a", "--coordinator", "--drop-primary-key")
    assert findings(site) == []

    tablet = one(node.db, FIRST)
    node.db.execute(f"ALTER TABLE {tablet} DROP CONSTRAINT {tablet}_payload_id_key")
    assert findings(site, status=5) == [("a", "missing_unique_key", True)]
    node.db.execute(f"ALTER TABLE {tablet} DROP CONSTRAINT {tablet}_pkey, ADD UNIQUE (payload, id)")
    assert findings(site, status=5) == [("a", "missing_primary_key", True)]
    node.db.execute(f"ALTER TABLE {tablet} ADD PRIMARY KEY (id, n)")
    assert ("a", "missing_primary_key", True) in findings(site, status=5)


def test_a_node_that_would_lose_or_refuse_rows(site, placed):
    a, b, c = (node.db for node in placed.values())
    a.execute(f"ALTER TABLE {one(a, FIRST)} SET UNLOGGED")
    b.execute(f"ALTER TABLE {one(b, FIRST)} ALTER payload SET NOT NULL")
    tablet = one(c, FIRST)
    c.execute(f"""
        ALTER TABLE jobs DETACH PARTITION {tablet}; TRUNCATE {tablet};
        ALTER TABLE jobs ATTACH PARTITION {tablet} FOR VALUES FROM (0) TO (1)""")
    a.execute("UPDATE pg_extension SET extversion = '0.1.0' WHERE extname = 'pg_furrow'")
    assert findings(site, status=5) == [
        ("a", "different_version", False),
        ("a", "unlogged_tablet", False),
        ("b", "extra_constraint", False),
        ("c", "different_bounds", True),
    ]
