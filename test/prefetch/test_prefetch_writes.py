"""The pages that coming writes will need are on the way, whatever the statement."""

import pytest
from differential import load
from logs import check_log
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, cold_connection, observe, run_cold

from devtools.cluster import one

SPARSE = "WITH (fillfactor = 10)"
COLUMNS = """id int, uid uuid DEFAULT gen_random_uuid(), code text, owner bigint, kind int,
    pad text DEFAULT repeat('x', 300)"""
FILL = "SELECT i * 2, md5(i::text)::uuid, md5('c' || i), i, i % 2 FROM generate_series(1, 12000) i"


def indexed(table, unique="UNIQUE"):
    return [
        f"INSERT INTO {table} (id, uid, code, owner, kind) {FILL} ORDER BY hashint4(i)",
        f"CREATE UNIQUE INDEX ON {table} (id) {SPARSE}",
        f"CREATE {unique} INDEX ON {table} (uid) {SPARSE}",
        f"CREATE INDEX ON {table} (upper(code)) {SPARSE} WHERE kind = 1",
    ]


# Each of the 150 wanted rows leads to a leaf of its own in each index, in no order.
SCHEMA = [
    """CREATE TABLE wanted AS
       SELECT n, n * 7919 % 12000 * 2 AS old, n * 7919 % 12000 * 2 + 1 AS new,
              md5('new' || n)::uuid AS uid, md5('d' || n) AS code, n * 6007 % 12000 AS owner
       FROM generate_series(1, 150) n""",
    f"CREATE TABLE plain ({COLUMNS})",
    *indexed("plain"),
    f"CREATE TABLE roomy ({COLUMNS}) WITH (fillfactor = 50)",
    *indexed("roomy"),
    f"CREATE TABLE touched ({COLUMNS})",
    *indexed("touched"),
    """CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
       AS 'BEGIN NEW.pad = upper(NEW.pad); RETURN NEW; END'""",
    "CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch()",
    f"CREATE TABLE parted ({COLUMNS}) PARTITION BY RANGE (id)",
    "CREATE TABLE low (pad text, kind int, owner bigint, code text, uid uuid, id int)",
    "ALTER TABLE parted ATTACH PARTITION low FOR VALUES FROM (0) TO (10000)",
    "CREATE TABLE high PARTITION OF parted DEFAULT PARTITION BY HASH (id)",
    *(
        f"CREATE TABLE high_{n} PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        for n in range(2)
    ),
    *indexed("parted", unique=""),
    """CREATE TABLE hashed (id bigserial, code text,
       twice text GENERATED ALWAYS AS (code || code) STORED)""",
    "INSERT INTO hashed (code) SELECT md5(i::text) FROM generate_series(1, 20000) i",
    f"CREATE INDEX ON hashed USING furrow (id) {SPARSE}",
    f"CREATE INDEX ON hashed USING hash (code) {SPARSE}",
    f"CREATE INDEX ON hashed (twice, id) {SPARSE}",
    "CREATE TABLE owners (id int, pad text) WITH (fillfactor = 50)",
    """INSERT INTO owners SELECT i, repeat('o', 300)
       FROM generate_series(0, 12000) i ORDER BY hashint4(i)""",
    f"ALTER TABLE owners ADD PRIMARY KEY (id) {SPARSE}",
    "CREATE TABLE checked (owner bigint REFERENCES owners, other int REFERENCES parted (id))",
    "CREATE TABLE kinds AS SELECT id FROM generate_series(0, 1) id",
    "ALTER TABLE kinds ADD PRIMARY KEY (id)",
    "CREATE TABLE pairs AS SELECT id, id % 2 AS kind, pad FROM owners",
    f"ALTER TABLE pairs ADD PRIMARY KEY (id, kind) {SPARSE}",
    """CREATE TABLE sorted (kind int REFERENCES kinds, owner int REFERENCES owners,
       id int, FOREIGN KEY (id, kind) REFERENCES pairs)""",
    "CREATE TABLE put_off (owner int REFERENCES owners DEFERRABLE INITIALLY DEFERRED)",
    "CREATE TABLE may_put_off (owner int REFERENCES owners DEFERRABLE)",
    "CREATE TABLE roots AS SELECT generate_series(0, 79) AS id",
    "ALTER TABLE roots ADD PRIMARY KEY (id)",
    *(
        statement
        for table, parent, link, action in [
            ("branches", "roots", "i % 80", "CASCADE"),
            ("twigs", "branches", "i * 7919 % 12000", "CASCADE"),
            ("buds", "twigs", "i * 6007 % 12000", "SET NULL"),
        ]
        for statement in [
            f"""CREATE TABLE {table} AS SELECT i AS id, {link} AS link, repeat('x', 300) AS pad
                FROM generate_series(0, 11999) i ORDER BY hashint4(i)""",
            f"ALTER TABLE {table} ADD PRIMARY KEY (id) {SPARSE}",
            f"CREATE INDEX ON {table} (link) {SPARSE}",
            f"ALTER TABLE {table} ADD FOREIGN KEY (link) REFERENCES {parent} ON DELETE {action}",
        ]
    ),
    "CREATE TABLE docs (id int, body text)",
    "ALTER TABLE docs ALTER body SET STORAGE external",
    "INSERT INTO docs SELECT i, repeat('b', 7900) FROM generate_series(1, 600) i",
    "CREATE FUNCTION opaque(text) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'",
    "VACUUM (FREEZE, ANALYZE)",
]
PLANNER = {"enable_seqscan": "on", "enable_mergejoin": "off", "random_page_cost": 0.1}

NEW = "SELECT new, uid, code, owner, 1 FROM wanted"
DRAWN = "(id, code, kind) SELECT new, code, 1 FROM wanted"
VALUES = ", ".join(f"({n * 7919 % 12000 * 2 + 1}, DEFAULT, md5('{n}'), 1, 1)" for n in range(150))
MIXED = "SELECT CASE n % 2 WHEN 0 THEN old ELSE new END AS id, uid, code, owner, 1 FROM wanted"
FROM_WANTED = "wanted w WHERE t.id = w.old"


def copy(table, query, options="FORMAT text"):
    return f"COPY ({query}) TO '{{file}}' ({options}); COPY {table} FROM '{{file}}' ({options})"


def copy_drawn(table, options):
    query = """SELECT new, code || E'\\t,"\\n', 1 FROM wanted"""
    return copy(f"{table} (id, code, kind)", query, options)


# name: (the statement, the least number of blocks that it has to read)
STATEMENTS = {
    "insert": (f"INSERT INTO plain {NEW}", 350),
    "insert, returning": (f"INSERT INTO plain {NEW} RETURNING id", 350),
    "insert, random uuid": (f"INSERT INTO plain {DRAWN}", 350),
    "insert, random()": (
        "INSERT INTO plain SELECT new, md5(random()::text)::uuid, code, 1, 1 FROM wanted",
        350,
    ),
    "insert, values": (f"INSERT INTO plain VALUES {VALUES}", 350),
    "insert, unnest": (
        """INSERT INTO plain (id, code, kind) SELECT unnest(array_agg), repeat('a', 2), 0
           FROM (SELECT array_agg(new) FROM wanted) s""",
        250,
    ),
    "insert, join": (f"INSERT INTO plain {DRAWN} w JOIN owners o ON o.id = w.owner", 450),
    "insert, user's function": (
        "INSERT INTO plain SELECT new, uid, code, 1, 1, opaque(code) FROM wanted",
        350,
    ),
    "insert, trigger": (f"INSERT INTO touched {DRAWN}", 350),
    "insert, partitions": (f"INSERT INTO parted {DRAWN}", 350),
    "insert, hashed serial": ("INSERT INTO hashed (code) SELECT code FROM wanted", 350),
    "insert in a CTE": (f"WITH i AS (INSERT INTO plain {DRAWN} RETURNING id) TABLE i", 350),
    "upsert": (f"INSERT INTO plain {MIXED} ON CONFLICT (id) DO UPDATE SET uid = excluded.uid", 400),
    "upsert, nothing": (f"INSERT INTO plain {MIXED} ON CONFLICT DO NOTHING", 300),
    "upsert, partitions": (
        f"INSERT INTO parted {MIXED} ON CONFLICT (id) DO UPDATE SET uid = excluded.uid",
        400,
    ),
    "update, full pages": ("UPDATE plain SET owner = 0 WHERE ctid < '(7,0)'", 250),
    "update, new keys": (f"UPDATE roomy t SET uid = w.uid FROM {FROM_WANTED}", 400),
    "update, trigger": (f"UPDATE touched t SET uid = w.uid FROM {FROM_WANTED}", 400),
    "update, moving": (f"UPDATE parted t SET id = 24001 - t.id FROM {FROM_WANTED}", 400),
    "merge": (
        f"""MERGE INTO plain t USING ({MIXED}) w ON t.id = w.id
            WHEN MATCHED AND t.owner % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET uid = w.uid
            WHEN NOT MATCHED THEN INSERT VALUES (w.id, w.uid, w.code, 1, 1)""",
        350,
    ),
    "delete and insert": (
        """WITH d AS (DELETE FROM roomy WHERE ctid < '(14,0)' RETURNING *)
           INSERT INTO plain SELECT id + 1, md5(code)::uuid, code, 1, 1 FROM d""",
        350,
    ),
    "delete, large values": ("DELETE FROM docs WHERE id % 4 = 0", 140),
    "copy": (copy("plain (id, uid, code, owner, kind)", NEW), 350),
    "copy, partitions": (copy("parted (id, uid, code, owner, kind)", NEW), 350),
    "copy, trigger": (copy("touched (id, uid, code, owner, kind)", NEW), 350),
    **{
        f"copy, random uuid, {layout}": (copy_drawn("plain", f"FORMAT {layout}"), 350)
        for layout in ("text", "csv", "binary")
    },
    "copy, random uuid, partitions": (copy_drawn("parted", "FORMAT csv, DELIMITER ';'"), 350),
    "parents": ("INSERT INTO checked SELECT owner, old FROM wanted", 450),
    "parents of a copy": (copy("checked", "SELECT owner, NULL FROM wanted"), 200),
    "parents, deferred": (
        "INSERT INTO put_off SELECT owner FROM wanted; SET CONSTRAINTS ALL IMMEDIATE",
        200,
    ),
    "parents, deferred by hand": (
        """SET CONSTRAINTS ALL DEFERRED; INSERT INTO may_put_off SELECT owner FROM wanted;
           SET CONSTRAINTS ALL IMMEDIATE""",
        200,
    ),
    "parents, few and many": (
        "INSERT INTO sorted SELECT owner % 2, old / 2, owner FROM wanted",
        450,
    ),
    "no children": ("DELETE FROM owners WHERE ctid < '(14,0)'", 130),
    "cascade": ("DELETE FROM roots WHERE id = 7", 700),
}


@pytest.fixture
def written(created, io_settings):
    created.settings = io_settings
    yield created

    # The entries of rows that were rolled back would lead the next test's scans astray.
    load(created, ["VACUUM (INDEX_CLEANUP on)"])
    check_log(created)


def run_statement(cluster, name, settings):
    statement = STATEMENTS[name][0].replace("{file}", str(cluster.home / "rows"))
    return run_cold(cluster, statement, {**PLANNER, **settings}, "rit")


def assert_overlapped(outcome, blocks, share):
    """A row that is helped only by itself counts as a run of its own."""
    assert outcome.stats.used > share * max(blocks, outcome.table_reads + outcome.index_reads)
    assert outcome.stats.wasted < 0.05 * outcome.stats.used
    assert outcome.stats.scans < 25


@pytest.mark.parametrize("name", STATEMENTS)
def test_forced(written, name):
    assert_overlapped(run_statement(written, name, FORCED), STATEMENTS[name][1], 0.8)


@pytest.mark.parametrize(
    "name",
    [
        "insert, random uuid",
        "upsert",
        "copy",
        "copy, random uuid, csv",
        "cascade",
        "parents, few and many",
    ],
)
def test_starts_by_itself(written, mode, name):
    assert_overlapped(run_statement(written, name, {}), STATEMENTS[name][1], 0.5)


@pytest.mark.parametrize("name", ["insert, random uuid", "copy", "copy, trigger", "cascade"])
def test_the_setting_switches_it_off(written, name):
    assert run_statement(written, name, {**FORCED, "furrow.prefetch": "off"}).stats.requested == 0


def one_by_one(statement):
    return f"""DO $$ DECLARE w wanted;
               BEGIN FOR w IN TABLE wanted LOOP {statement}; END LOOP; END $$"""


def test_single_rows_get_all_their_leaves_together(written, mode):
    insert = one_by_one("INSERT INTO touched VALUES (w.new, DEFAULT, opaque(w.code), 1, 1)")
    with cold_connection(written, PLANNER, "ri") as connection:
        outcome = observe(connection, insert)
        assert outcome.stats.used > 0.5 * outcome.index_reads > 170
        assert outcome.stats.used > 2 * outcome.stats.scans

        connection.execute("SET furrow.prefetch = off")
        assert observe(connection, insert.replace("touched", "plain")).stats.requested == 0


@pytest.mark.parametrize("parents", ["plain", "plain and partitioned"])
def test_a_single_row_has_its_keys_checked_together(written, parents):
    if parents != "plain" and written.server.major >= 19:
        pytest.skip("19 checks for the two kinds of parent in different ways, and we follow each")
    insert = {
        "plain": "INSERT INTO sorted VALUES (w.owner % 2, w.old / 2, w.owner)",
        "plain and partitioned": "INSERT INTO checked VALUES (w.owner, w.old)",
    }[parents]
    outcome = run_cold(written, one_by_one(insert), PLANNER, "ri")
    assert outcome.stats.used > 0.5 * (outcome.index_reads + outcome.table_reads) > 200


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE roomy SET owner = 0, code = code WHERE ctid < '(100,0)' AND id % 8 = 0",
        """MERGE INTO roomy USING wanted ON n > 0 AND n < 2 AND id % 100 = 0
           WHEN MATCHED THEN UPDATE SET owner = 0""",
    ],
    ids=["update", "merge"],
)
def test_no_leaf_is_read_for_a_hot_update(written, statement):
    settings = {**PLANNER, **FORCED, "enable_indexscan": "off"}
    with cold_connection(written, settings, "ri") as connection, connection.transaction():
        connection.execute(statement)
        assert (
            one(connection, "SELECT pg_stat_get_xact_tuples_hot_updated('roomy'::regclass)") > 200
        )
        assert one(connection, "SELECT blocks_wasted FROM furrow.stats") == 0
        pages = """SELECT sum(pg_stat_get_xact_blocks_fetched(indexrelid)) FROM pg_index
                   WHERE indrelid = 'roomy'::regclass"""
        assert one(connection, pages) < 20


def test_updates_use_up_the_room_on_their_page(written):
    """Those of each page's first rows are HOT, and the others not."""
    load(written, [f"CREATE TABLE snug ({COLUMNS}) WITH (fillfactor = 70)", *indexed("snug")])
    try:
        outcome = run_cold(
            written,
            """UPDATE snug SET owner = 0 WHERE ctid < '(15,0)';
               SELECT pg_stat_get_xact_tuples_hot_updated('snug'::regclass)""",
            {**PLANNER, **FORCED},
            "ri",
        )
        assert outcome.rows[0] == "UPDATE 210"
        assert 60 < outcome.rows[1][0] < 150
        assert_overlapped(outcome, 200, 0.8)
    finally:
        load(written, ["DROP TABLE snug"])
