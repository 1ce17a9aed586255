"""Migrations of a placed table that clients use, beside a plain table that gets the same."""

import pytest
from alterations import alter, findings
from conversions import application, let_work
from nodes import ROWS, checksum

from bench.live import schema
from devtools.cluster import one

TYPES = """CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN grade AS int CHECK (VALUE > 0);
           CREATE COLLATION bytewise (locale = 'C')"""
KEYS = {"range": "RANGE (furrow.hash_code(id))", "hash": "HASH (id furrow.int8_tablet_ops)"}

# None of them touches what the clients name.
MIGRATIONS = [
    "ALTER TABLE {} ADD m mood NOT NULL DEFAULT 'sad', ADD g grade DEFAULT 3; -- why, and how",
    '/* a; b */ alter table {} add "Se""lect, ;" text collate bytewise default $$a, drop$$ ;',
    "ALTER TABLE {} ADD r int NOT NULL DEFAULT (random() * 0)::int",
    "ALTER TABLE {} ADD size int GENERATED ALWAYS AS (length(name)) STORED",
    "ALTER TABLE {} ALTER g DROP DEFAULT, ALTER g TYPE text USING g * 2, ALTER g SET DEFAULT '6'",
    "ALTER TABLE {} ALTER r TYPE numeric(9, 2), ADD CONSTRAINT small CHECK (r < 9) NOT VALID",
    "ALTER TABLE {} VALIDATE CONSTRAINT small",
    "ALTER TABLE {} RENAME r TO ratio",
    "CREATE INDEX CONCURRENTLY IF NOT EXISTS {0}_sad ON {0} (ratio) INCLUDE (g) WHERE m = 'sad'",
    "CREATE INDEX {0}_names ON {0} USING furrow (name)",
    "ALTER TABLE {} ALTER ratio DROP NOT NULL, DROP CONSTRAINT small",
    "ALTER TABLE {} ALTER ratio SET DEFAULT 0, ALTER g SET STORAGE MAIN",
    "DROP INDEX {}_names",
    "ALTER TABLE {} DROP size",
]


@pytest.mark.parametrize("kind", KEYS)
def test_migrations_under_load_and_moves_after_them(site, node_clusters, kind):
    db = site.db
    nodes = [site.add_node(name, on) for name, on in zip("ab", node_clusters, strict=False)]
    db.execute(schema(ROWS, foreign_key=False))
    db.execute(f"""
        ALTER TABLE accounts RENAME TO model; ALTER INDEX accounts_pkey RENAME TO model_pkey;
        CREATE TABLE accounts (LIKE model INCLUDING DEFAULTS) PARTITION BY {KEYS[kind]};
        SELECT furrow.create_tablets('accounts', 4, unique_key => {kind == "range"});
        INSERT INTO accounts TABLE model""")
    if kind == "hash":
        db.execute("ALTER TABLE accounts ADD PRIMARY KEY (id)")
    place = ["place", "-t", "accounts", "--drop-primary-key"]
    site.tool(*place, "--servers=a,b", "--coordinator")

    for each in (site, nodes[0]):
        each.db.execute(TYPES)
    error = alter(site, MIGRATIONS[0].format("accounts"), status=1).stderr
    assert 'on server "b": ERROR:  type "mood" does not exist' in error
    nodes[1].db.execute(TYPES)

    with application(site, changes_keys=False, is_atomic=False, rate=100) as app:
        for statement in MIGRATIONS:
            alter(site, statement.format("accounts"))
            db.execute(statement.format("model"))
            let_work(app, 4)
            assert findings(site) == [], statement
    assert (app.faults(), app.errors) == ([], {})

    db.execute("TRUNCATE model; INSERT INTO model SELECT id, balance, name FROM accounts")
    assert checksum(db, "accounts") == checksum(db, "model")
    for table in ("accounts", "model"):
        db.execute(f"INSERT INTO {table} (id, ratio) SELECT generate_series(-50, -1), NULL")
    alter(site, "ALTER TABLE accounts RENAME id TO number")
    alter(site, "ALTER TABLE accounts RENAME TO clients")
    place[2] = "clients"
    for where in (["--servers=b"], ["--servers=a", "--coordinator"], ["--coordinator"]):
        site.tool(*place, *where)
        assert (checksum(db, "clients"), findings(site)) == (checksum(db, "model"), []), where
    keys = "SELECT count(*) FROM pg_index WHERE indrelid = 'clients'::regclass AND indisprimary"
    assert one(db, keys) == (kind == "hash")
