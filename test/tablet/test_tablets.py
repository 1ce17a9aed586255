"""Creating, listing and splitting tablets."""

import itertools
import signal

import psycopg
import pytest
from nodes import JOBS, checksum, rows

from devtools.cluster import one

BOUNDS = [0, 10922, 21845, 32768, 43690, 54613, 65536]
FIRST = "jobs_00000_10922"
HALVES = ["jobs_00000_05461", "jobs_05461_10922"]


def split(connection, tablet=FIRST):
    return [name for (name,) in rows(connection, "SELECT furrow.split_tablet(%s)::text", tablet)]


@pytest.fixture
def db(site):
    site.db.execute(JOBS)
    return site.db


def test_bounds_leader_and_size(db):
    listed = rows(db, "SELECT start_hash_code, end_hash_code, leader, size FROM furrow.tablets")
    assert [row[:2] for row in listed] == list(itertools.pairwise(BOUNDS))
    assert {row[2] for row in listed} == {f"localhost:{one(db, 'SHOW port')}"}
    assert all(row[3] > 8192 for row in listed)
    theirs = """SELECT start_hash_code, end_hash_code, leader, size FROM furrow.yb_tablet_metadata
                WHERE relname = 'jobs' AND db_name = current_database()"""
    assert rows(db, theirs) == listed


def test_unique_key_holds_across_the_table(db):
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO jobs VALUES (7)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("UPDATE jobs SET id = 8 WHERE id = 7")
    assert db.execute("INSERT INTO jobs VALUES (7) ON CONFLICT DO NOTHING").rowcount == 0


@pytest.mark.parametrize(
    ("definition", "count", "message"),
    [
        ("(a int)", 2, "not partitioned by hash code"),
        ("(a int) PARTITION BY RANGE (abs(a))", 2, "not partitioned by hash code"),
        ("(a int) PARTITION BY LIST (furrow.hash_code(a))", 2, "not partitioned by hash code"),
        ("(a int) PARTITION BY RANGE (furrow.hash_code(a + 1))", 2, "plain columns"),
        ("(a mood) PARTITION BY RANGE (furrow.hash_code(a))", 2, "cannot be part of"),
        ("(a regclass) PARTITION BY RANGE (furrow.hash_code(a))", 2, "cannot be part of"),
        ("(a inet) PARTITION BY RANGE (furrow.hash_code(a))", 2, "cannot be part of"),
        ("(a int) PARTITION BY RANGE (furrow.hash_code(a))", 0, "between 1 and 1024"),
        ("(a int) PARTITION BY RANGE (furrow.hash_code(a))", None, "must not be null"),
    ],
)
def test_create_refuses(site, definition, count, message):
    site.db.execute(f"CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t {definition}")
    with pytest.raises(psycopg.Error, match=message):
        site.db.execute("SELECT furrow.create_tablets('t', %s)", [count])


def test_create_refuses_a_second_time(db):
    with pytest.raises(psycopg.Error, match="already has partitions"):
        db.execute("SELECT furrow.create_tablets('jobs', 2)")


@pytest.mark.parametrize("table", ['"a.b""; --' + "é" * 25 + '"', "pg_temp.t"])
def test_odd_tables(site, table):
    db = site.db
    db.execute(f"""CREATE TABLE {table}
                   ("order" text, "B" uuid, i int GENERATED ALWAYS AS IDENTITY)
                   PARTITION BY RANGE (furrow.yb_hash_code("order", "B"))""")
    db.execute("SELECT furrow.create_tablets(%s, 2, true)", [table])
    db.execute(f"INSERT INTO {table} SELECT i, gen_random_uuid() FROM generate_series(1, 100) i")
    before = checksum(db, table)
    db.execute("SELECT furrow.split_tablet(tablet) FROM furrow.tablets")
    assert one(db, "SELECT count(*) FROM furrow.tablets") == 4
    assert checksum(db, table) == before
    assert one(db, f"INSERT INTO {table} VALUES ('', gen_random_uuid()) RETURNING i") == 101


def describe(db, table):
    """All that a split has to keep, with the table's own name taken out."""
    query = """
        SELECT regexp_replace(pg_get_indexdef(indexrelid), 'INDEX .* USING', '')
            || indisreplident || indisclustered
            || (SELECT relispartition FROM pg_class WHERE oid = indexrelid)
        FROM pg_index WHERE indrelid = %(t)s::regclass
        UNION ALL SELECT pg_get_constraintdef(oid) || coninhcount
        FROM pg_constraint WHERE conrelid = %(t)s::regclass
        UNION ALL SELECT tgname FROM pg_trigger WHERE tgrelid = %(t)s::regclass AND NOT tgisinternal
        UNION ALL SELECT concat(relowner, reloptions, relreplident, relrowsecurity, relpersistence,
            obj_description(oid),
            (SELECT array_agg(a::text ORDER BY a::text) FROM unnest(relacl) a))
        FROM pg_class WHERE oid = %(t)s::regclass
        UNION ALL SELECT concat(attname, attacl, attstattarget, attoptions, attnotnull, attidentity)
        FROM pg_attribute WHERE attrelid = %(t)s::regclass AND attnum > 0 AND NOT attisdropped"""
    return sorted(db.execute(query, {"t": table}).fetchall())


def test_split_keeps_everything(site, db):
    owner, reader, stranger = site.role(), site.role(), site.role()
    db.execute(f"""
        CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (1);
        ALTER TABLE jobs ADD gone int, ADD kind int DEFAULT 1 REFERENCES kinds, ADD CHECK (id > 0),
            ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED;
        ALTER TABLE jobs DROP gone, ADD late text DEFAULT 'not stored';
        UPDATE jobs SET payload =
            (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 400) i)
            WHERE id % 100 = 0;
        CREATE INDEX ON jobs USING furrow (id);
        CREATE TRIGGER same BEFORE UPDATE ON jobs FOR EACH ROW
            EXECUTE FUNCTION suppress_redundant_updates_trigger();
        CREATE INDEX own ON {FIRST} (n, id DESC) WHERE n >= 0;
        ALTER TABLE {FIRST} ADD CHECK (id < 5) NOT VALID,
            ADD FOREIGN KEY (n) REFERENCES kinds NOT VALID,
            SET (fillfactor = 70), REPLICA IDENTITY USING INDEX {FIRST}_pkey,
            CLUSTER ON {FIRST}_pkey,
            ALTER n SET STATISTICS 7, ALTER n SET (n_distinct = 3), ENABLE ROW LEVEL SECURITY,
            OWNER TO {owner};
        COMMENT ON TABLE {FIRST} IS 'it''s mine';
        GRANT SELECT, UPDATE (n) ON {FIRST} TO {reader} WITH GRANT OPTION;
        GRANT INSERT ON {FIRST} TO PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {stranger}""")
    before, description = checksum(db, "jobs"), describe(db, FIRST)

    db.execute(f"GRANT CREATE ON SCHEMA public TO {owner}; GRANT REFERENCES ON kinds TO {owner}")
    assert split(db) == HALVES
    assert checksum(db, "jobs") == before
    db.execute("CREATE EXTENSION amcheck")
    for half in HALVES:
        assert describe(db, half) == description
        assert rows(db, "SELECT * FROM verify_heapam(%s, check_toast => true)", half) == []
        db.execute("SELECT bt_index_check(%s, true)", [f"{half}_pkey"])
    assert one(db, f"SELECT max(furrow.hash_code(id)) FROM {HALVES[0]}") < 5461
    assert one(db, f"SELECT min(furrow.hash_code(id)) FROM {HALVES[1]}") >= 5461


def test_an_older_snapshot_sees_its_own_rows(site, db):
    before = checksum(db, "jobs")
    old = site.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("""UPDATE jobs SET n = 1 WHERE id % 3 = 0; DELETE FROM jobs WHERE id % 3 = 1;
                  UPDATE jobs SET id = -id WHERE id % 5 = 0""")
    db.execute("BEGIN; UPDATE jobs SET n = 9; ROLLBACK")
    with db.transaction():
        db.execute("UPDATE jobs SET n = n + 1 WHERE id % 7 = 0")
        after = checksum(db, "jobs")
        split(db, split(db)[0])
        # An index scan marks the entries of versions that it takes for dead.
        db.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
        db.execute("SELECT sum(n) FROM jobs WHERE id > 0")

    assert checksum(db, "jobs") == after != before
    assert checksum(old, "jobs") == before
    old.execute("SET enable_seqscan = off")
    assert checksum(old, "(SELECT * FROM jobs WHERE id > 0)") == before
    assert one(old, "SELECT count(*) FROM furrow.tablets") == 8

    # Vacuum raises an error for an XID that is older than the table claims to hold.
    db.execute("VACUUM FREEZE jobs")
    with pytest.raises(psycopg.errors.SerializationFailure):
        old.execute(f"DELETE FROM {HALVES[1]} WHERE id % 3 = 0")


@pytest.mark.parametrize("wal_level", ["minimal", "logical"])
def test_split_survives_a_crash_and_a_rollback(fresh, wal_level):
    fresh.start({"wal_level": wal_level, "max_wal_senders": 0})
    with fresh.connect() as db:
        db.execute(JOBS)
        before = checksum(db, "jobs")
        with db.transaction(force_rollback=True):
            split(db, split(db)[0])
        with db.transaction():
            with db.transaction(force_rollback=True):
                split(db, split(db)[1])
            with db.transaction():
                assert split(db) == HALVES
    fresh.stop(signal.SIGQUIT)
    fresh.start()
    with fresh.connect() as db:
        assert checksum(db, "jobs") == before
        assert one(db, "SELECT count(*) FROM furrow.tablets") == 7


def test_split_fires_no_trigger(db):
    db.execute("""
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
        CREATE TRIGGER shout AFTER INSERT OR UPDATE OR DELETE ON jobs
            FOR EACH ROW EXECUTE FUNCTION shout()""")
    split(db)
    with pytest.raises(psycopg.Error, match="fired"):
        db.execute(f"DELETE FROM {HALVES[0]}")


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("CREATE PUBLICATION p FOR TABLE jobs", "publication p"),
        ("CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)", "publication p"),
        ("CREATE PUBLICATION p FOR TABLES IN SCHEMA public", "publication p"),
        (f"CREATE VIEW v AS TABLE {FIRST}", "view public.v depends on it"),
        (f"CREATE TABLE r (id bigint REFERENCES {FIRST})", "refers to it"),
        (f"CREATE POLICY mine ON {FIRST} USING (true)", "policy mine"),
        (f"ALTER TABLE jobs DETACH PARTITION {FIRST}", "is not a tablet"),
        ("BEGIN; DECLARE c CURSOR FOR TABLE jobs", "being used by active queries"),
    ],
)
def test_split_refuses(db, setup, message):
    db.execute(setup)
    with pytest.raises(psycopg.Error, match=message):
        split(db)


def test_one_code_cannot_be_split(site):
    site.db.execute("""CREATE TABLE t (a int) PARTITION BY RANGE (furrow.hash_code(a));
                       CREATE TABLE last PARTITION OF t FOR VALUES FROM (65535) TO (MAXVALUE)""")
    with pytest.raises(psycopg.Error, match="fewer than two hash codes"):
        split(site.db, "last")


def test_an_ordinary_owner(site):
    role = site.role()
    site.db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}; {JOBS}")
    assert split(site.db) == HALVES


def test_split_keeps_constants_whatever_the_output_settings(db):
    db.execute(f"""ALTER TABLE {FIRST} ADD CHECK (n < '0.123456789012'::float8),
                       ADD CHECK (n * interval '1 s' > '-1 day -1 hour');
                   GRANT SELECT ON {FIRST} TO PUBLIC""")
    before = describe(db, FIRST)
    with db.transaction():
        db.execute("SET LOCAL extra_float_digits = -9; SET LOCAL IntervalStyle = sql_standard")
        split(db)
    assert describe(db, HALVES[0]) == before


def test_split_keeps_clear_of_predicate_locks(site, db):
    with site.connect() as overlapping, site.connect() as reader:
        overlapping.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM jobs; COMMIT")
        with pytest.raises(psycopg.errors.SerializationFailure):
            split(db)
    assert len(split(db)) == 2


def test_a_split_keeps_checks_that_do_not_survive_their_printed_form(site):
    db = site.db
    db.execute("""CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
        BEGIN; SET LOCAL search_path = public, ext;
        CREATE TABLE t (gone int, id int, state varchar(9) CHECK (state IN ('new', 'old')),
            name citext CHECK (name IS NOT DISTINCT FROM 'ada'),
            CHECK (id BETWEEN 1 AND 99 AND state <> ''))
            PARTITION BY HASH (id furrow.int4_tablet_ops);
        SELECT furrow.create_tablets('t', 1); ALTER TABLE t DROP gone;
        INSERT INTO t SELECT i, 'old', 'ADA' FROM generate_series(1, 50) i;
        ALTER TABLE t ADD CHECK (state IN ('new', 'odd')) NOT VALID; COMMIT""")
    if db.info.server_version >= 180000:
        db.execute("ALTER TABLE t ADD CHECK (id < 0) NOT ENFORCED")
    db.execute("SELECT furrow.split_tablet('t_00000_65536')")

    checks = """SELECT DISTINCT count(*) FROM pg_constraint WHERE conname LIKE 't\\_%%'
                GROUP BY conname, pg_get_constraintdef(oid)"""
    assert (rows(db, checks), one(db, "SELECT count(*) FROM t")) == ([(3,)], 50)
    db.execute("INSERT INTO t VALUES (60, 'new', 'Ada')")
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute("INSERT INTO t VALUES (61, 'old', 'Ada')")
