"""What a furrow index accepts, refuses and answers, and the plans that use it."""

import os
from pathlib import Path

import psycopg
import pytest
from index_work import BY_INDEX, fails, need_unique, same_as_table
from logs import CheckedCluster
from tables import plan_of

from devtools.cluster import configure, one


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            connection.execute(
                """CREATE TABLE jobs AS
                   SELECT i AS id, 's' || i % 3 AS status, i * 7 % 50021 AS at, i % 100 AS shop,
                          md5(i::text)::varchar AS sku FROM generate_series(1, 50000) i;
                   CREATE INDEX by_id ON jobs USING furrow (id) INCLUDE (at);
                   CREATE INDEX by_status ON jobs USING furrow (status, at);
                   CREATE INDEX by_line ON jobs USING furrow (shop, sku) WITH (hash_columns = 2);
                   CREATE INDEX by_waiting ON jobs USING furrow (at) WHERE status = 's1';
                   CREATE TYPE mood AS ENUM ('a', 'b', 'c'); CREATE DOMAIN positive AS int;
                   CREATE TYPE pair AS (a int, b text)"""
            )
            connection.execute("VACUUM ANALYZE jobs")
        yield cluster


@pytest.fixture
def db(shared):
    with shared.connect() as connection, connection.transaction(force_rollback=True):
        yield connection


@pytest.fixture
def db18(server, db):
    need_unique(server)
    return db


def test_published_hash_codes(db):
    if "FURROW_HASH_VECTORS" not in os.environ:
        pytest.skip("FURROW_HASH_VECTORS names no file of YugabyteDB's values")
    vectors = Path(os.environ["FURROW_HASH_VECTORS"])
    rows = [line.split("\t") for line in vectors.read_text().splitlines()[1:]]
    assert len(rows) > 50
    for arguments, code, _ in rows:
        assert one(db, f"SELECT furrow.hash_code({arguments})") == int(code), arguments


VALUES = [
    "i % 2 = 0", "i::int2", "i::int8", "i::positive", "i::oid", "i::float4", "i / 3.0::float8",
    "i / 8.0", "i::money", "i::text", "i::varchar", "i::char(9)", "i::text::name", "i::text::bytea",
    'chr(i % 26 + 65)::"char"', "md5(i::text)::uuid", "date '2020-01-01' + i", "to_timestamp(i)",
    "to_timestamp(i)::timestamp", "to_timestamp(i)::time", "to_timestamp(i)::timetz",
    "i * interval '1 hour'", "inet '10.0.0.0' + i", "(inet '10.0.0.0' + i)::cidr", "to_jsonb(i)",
    "(enum_range(NULL::mood))[i % 3 + 1]", "ARRAY[i, NULL]", "ARRAY[i::text]",
    "int4range(i, i + 2)", "int4multirange(int4range(i, i + 2))", "ROW(i, 'x')::pair",
    "pg_lsn '0/0' + i",
    "lpad(i::text, 12, '0')::macaddr", "i::text::xid8",
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES)
def test_type(db, value):
    rows = f"SELECT {value} AS a, {value} AS b, 1 AS one FROM generate_series(1, 600) i"
    db.execute(
        f"""CREATE TABLE v AS {rows};
            CREATE INDEX hashed ON v USING furrow (a);
            CREATE INDEX sorted ON v USING furrow (one, b);
            INSERT INTO v {rows};
            SELECT furrow.check_index('hashed'), furrow.check_index('sorted')"""
    )
    some = "(SELECT a FROM v ORDER BY ctid OFFSET 70 LIMIT 1)"
    assert "using hashed" in same_as_table(db, f"SELECT count(*) FROM v WHERE a = {some}", BY_INDEX)
    ordered = f"SELECT b::text FROM v WHERE one = 1 AND b >= {some} ORDER BY v.b"
    assert "using sorted" in same_as_table(db, ordered, {"enable_sort": "off"}).split("\n")[0]


@pytest.mark.parametrize(
    ("column", "value", "count"),
    [
        ("7::int2", "7::int8", 1),
        ("7::int2", "65543", 0),
        ("7", "4294967303", 0),
        ("(-7)::int8", "(-7)::int2", 1),
        ("0.5::float4", "0.5", 1),
        ("0.1::float4", "0.1", 0),
        ("'-0'::float8", "0::float4", 1),
        ("1.00", "1", 1),
        ("'a'::char(5)", "'a '", 1),
        ("'a'::name", "'a'::text", 1),
        ("interval '1 day'", "'24 hours'", 1),
        ("date '2020-01-01'", "timestamp '2020-01-01'", 1),
    ],
)
def test_equal_values_that_look_different(db, column, value, count):
    db.execute(f"CREATE TABLE v AS SELECT {column} AS a; CREATE INDEX i ON v USING furrow (a)")
    configure(db, BY_INDEX)
    query = f"SELECT count(*) FROM v WHERE a = {value}"
    assert "Index Cond" in plan_of(db, query)
    assert one(db, query) == count


@pytest.mark.usefixtures("icu")
def test_nondeterministic_collation(db):
    db.execute(
        """CREATE COLLATION blind
               (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           CREATE TABLE v (a text COLLATE blind); INSERT INTO v VALUES ('Ab'), ('aB'), ('c');
           CREATE INDEX i ON v USING furrow (a)"""
    )
    assert "Index Cond" in same_as_table(db, "SELECT a FROM v WHERE a = 'AB'", BY_INDEX)
    assert one(db, "SELECT count(DISTINCT furrow.hash_code(a)) FROM v") == 2

    # The server's hash of a name ignores the collation that its equality goes by.
    db.execute("CREATE TYPE named AS (n name COLLATE blind)")
    for value in ("'A'::name COLLATE blind", "'{A}'::name[] COLLATE blind", "ROW('A')::named"):
        fails(
            db, f"SELECT furrow.hash_code({value})", psycopg.NotSupportedError, "cannot be hashed"
        )


def test_long_keys(db):
    key = "(SELECT string_agg(md5((i * {})::text), '') FROM generate_series(1, 33000) i)"
    db.execute(
        f"""CREATE TABLE v (a text, b text); INSERT INTO v VALUES ({key.format(1)}, 'first');
            CREATE INDEX i ON v USING furrow (a) INCLUDE (b);
            INSERT INTO v VALUES ({key.format(2)}, 'second'); SELECT furrow.check_index('i')"""
    )
    query = f"SELECT md5(a), b FROM v WHERE a = {key.format(2)}"
    assert "Index Only Scan" in same_as_table(db, query, BY_INDEX)
    assert one(db, f"SELECT length(a) FROM v WHERE a = {key.format(1)}") > 1_000_000
    too_long = f"INSERT INTO v VALUES ('', left({key.format(1)}, 2000))"
    fails(db, too_long, psycopg.errors.ProgramLimitExceeded, "maximum 1344")


def test_options(db):
    bad = psycopg.errors.InvalidObjectDefinition
    fails(db, "CREATE INDEX ON jobs USING furrow (id) WITH (hash_columns = 2)", bad, "only 1 key")
    fails(db, "CREATE INDEX ON jobs USING furrow (id) WITH (hash_columns = 0)", psycopg.DataError)
    fails(
        db, "CREATE INDEX ON jobs USING furrow ((id::bit(8)))", psycopg.NotSupportedError, "hashed"
    )
    assert one(
        db,
        """SELECT bool_and(amvalidate(oid)) FROM pg_opclass
           WHERE opcnamespace = 'furrow'::regnamespace""",
    )

    # New options wait for a rebuild.
    layout = "SELECT (hash_columns, store_keys)::text FROM furrow.index_stats('by_line')"
    db.execute("ALTER INDEX by_line SET (hash_columns = 1, store_keys = off)")
    assert one(db, layout) == "(2,t)"
    same_as_table(db, "SELECT shop, sku FROM jobs WHERE shop = 7 AND sku = md5('7')")
    db.execute("REINDEX INDEX by_line")
    assert one(db, layout) == "(1,f)"
    assert "by_line" in same_as_table(
        db, "SELECT shop, sku FROM jobs WHERE shop = 7 AND sku = md5('7')"
    )


CODE = "furrow.hash_code(id)"

# query: what its plan must have, with no hints
PLANS = {
    "at FROM jobs WHERE id = 7": "Index Only Scan using by_id",
    "sku FROM jobs WHERE id IN (7, 8, 9)": "by_id",
    "id FROM jobs WHERE status = 's1' ORDER BY at LIMIT 10": "Scan using by_",
    "id FROM jobs WHERE status = 's2' ORDER BY at DESC LIMIT 10": "Scan Backward using by_status",
    "id FROM jobs WHERE shop = 7 AND sku = md5('7')": "by_line",
    "id FROM jobs WHERE shop = 7": "Seq Scan",
    f"sku FROM jobs WHERE {CODE} >= 1024 AND {CODE} < 2048": "Index Cond: ((furrow.hash_code(id)",
    f"id FROM jobs WHERE {CODE} BETWEEN 9::int2 AND 900::int8": "Index Only Scan using by_id",
    f"sku FROM jobs WHERE 4624 = {CODE}": "Index Cond",
    f"sku FROM jobs WHERE {CODE} > 99999999999": "Index Cond",
    f"sku FROM jobs WHERE {CODE} < 50 OR {CODE} > 65500 OR id = 9": "BitmapOr",
    "sku FROM jobs WHERE furrow.yb_hash_code(shop, sku) < 200": "by_line",
    "id FROM jobs WHERE status = 's1' AND furrow.hash_code(at) < 300": "by_waiting",
    f"sku FROM jobs WHERE {CODE} % 6 = 1": "Seq Scan",
    f"sku FROM jobs WHERE {CODE} IN (4624, 2675)": "Filter",
    "sku FROM jobs WHERE furrow.hash_code(sku, shop) < 200": "Seq Scan",
    "sku FROM jobs WHERE furrow.hash_code(id::int8) < 200": "Seq Scan",
    f"{CODE} FROM jobs ORDER BY 1 DESC LIMIT 10": "Scan Backward using by_id",
    f"""sku FROM furrow.slices(1024) JOIN jobs
        ON {CODE} >= start_hash_code AND {CODE} < end_hash_code WHERE slice = 3""": "Index Cond",
}


@pytest.mark.parametrize("query", PLANS)
def test_plan(db, query):
    plan = same_as_table(db, f"SELECT {query}")
    assert PLANS[query] in plan
    assert "Sort" not in plan


def test_slice_in_a_generic_plan_reads_only_its_part(db):
    configure(db, {"plan_cache_mode": "force_generic_plan"})
    where = f"{CODE} >= $1 AND {CODE} < $2"
    db.execute(f"PREPARE p (int, int8) AS SELECT id FROM jobs WHERE {where} FOR UPDATE")
    fetched = "SELECT pg_stat_get_xact_blocks_fetched('by_id'::regclass)"
    db.execute("EXECUTE p (0, 1)")
    before = one(db, fetched)
    rows = db.execute("EXECUTE p (1024, 2048)").fetchall()
    assert 0 < one(db, fetched) - before <= 5
    assert len(rows) == one(db, f"SELECT count(*) FROM jobs WHERE {CODE} / 1024 = 1")
    assert db.execute("EXECUTE p (NULL, 2048)").fetchall() == []


@pytest.mark.parametrize(("cache", "pages"), [("16MB", 1), ("0", 2)])
def test_pages_per_lookup(db, cache, pages):
    configure(db, {"furrow.index_cache_size": cache})
    lookups = "SELECT count((SELECT sku FROM jobs WHERE id = i)) FROM generate_series(1, 1000) i"
    assert one(db, lookups) == 1000
    fetched = one(db, "SELECT pg_stat_get_xact_blocks_fetched('by_id'::regclass)")
    assert 1000 * pages <= fetched <= 1000 * pages + 3


def test_partitions_temporary_tables_and_truncate(db):
    db.execute(
        """CREATE TABLE p (id int) PARTITION BY LIST ((id % 2));
           CREATE TABLE p0 PARTITION OF p FOR VALUES IN (0); CREATE TABLE p1 PARTITION OF p DEFAULT;
           CREATE INDEX ON p USING furrow (id); CREATE TEMPORARY TABLE tt (id int);
           CREATE INDEX ON tt USING furrow (id)"""
    )
    for rows in (20000, 10):
        for table in ("p", "tt"):
            db.execute(f"TRUNCATE {table}; INSERT INTO {table} SELECT generate_series(1, {rows})")
            query = f"SELECT id FROM {table} WHERE {CODE} < 9000"
            assert "Index Cond" in same_as_table(db, query, BY_INDEX)
    fails(db, "SELECT furrow.check_index('p_id_idx')", psycopg.OperationalError, "partitioned")


def test_only_the_owner_may_examine(db):
    fails(db, "SELECT furrow.check_index('jobs')", psycopg.errors.WrongObjectType)
    fails(db, "SELECT furrow.index_stats('pg_class_oid_index')", psycopg.errors.WrongObjectType)
    db.execute("CREATE ROLE guest; GRANT SELECT ON jobs TO guest; SET ROLE guest")
    for function in ("check_index", "index_stats"):
        fails(db, f"SELECT furrow.{function}('by_id')", psycopg.errors.InsufficientPrivilege)
    assert "Index Cond" in plan_of(db, f"SELECT sku FROM jobs WHERE {CODE} < 9")


def test_unique_before_18(db):
    if db.info.server_version >= 180000:
        pytest.skip("18 has UNIQUE")
    fails(db, "CREATE UNIQUE INDEX ON jobs USING furrow (id)", psycopg.NotSupportedError, "EXCLUDE")


@pytest.mark.parametrize("options", ["", "WITH (store_keys = off)"])
def test_unique(db18, options):
    duplicate = psycopg.errors.UniqueViolation
    fails(
        db18, f"CREATE UNIQUE INDEX ON jobs USING furrow (shop) {options}", duplicate, "duplicated"
    )

    # Keys of several columns share a hash if their bytes do.
    db18.execute(
        f"""CREATE TABLE u (a text, b text, n int); INSERT INTO u VALUES ('ab', 'c'), ('a', 'bc');
            CREATE UNIQUE INDEX i ON u USING furrow (a, b) {options or "WITH (fillfactor = 90)"};
            ALTER INDEX i SET (hash_columns = 2); REINDEX INDEX i;
            INSERT INTO u VALUES ('abc', ''), ('x', NULL), ('x', NULL);
            CREATE TABLE child (a text, b text, FOREIGN KEY (a, b) REFERENCES u (a, b));
            INSERT INTO child VALUES ('ab', 'c')"""
    )
    fails(db18, "INSERT INTO u VALUES ('a', 'bc')", duplicate, r"\(a, b\)=\(a, bc\)")
    fails(db18, "INSERT INTO child VALUES ('', 'abc')", psycopg.errors.ForeignKeyViolation)
    upsert = "INSERT INTO u VALUES ({}) ON CONFLICT (a, b) DO UPDATE SET n = 1 RETURNING n"
    assert one(db18, upsert.format("'a', 'bc'")) == 1
    assert one(db18, upsert.format("'', 'abc'")) is None

    strict = f"CREATE UNIQUE INDEX ON u USING furrow (a, b) NULLS NOT DISTINCT {options}"
    fails(db18, strict, duplicate)
    db18.execute(f"DELETE FROM u WHERE b IS NULL; {strict}; INSERT INTO u VALUES (NULL, NULL)")
    fails(db18, "INSERT INTO u VALUES (NULL, NULL)", duplicate)


def test_unique_key_with_versions_on_many_leaves(db18):
    db18.execute(
        "CREATE TABLE u (a int, n int); CREATE UNIQUE INDEX i ON u USING furrow (a) INCLUDE (n)"
    )
    db18.execute("INSERT INTO u VALUES (1, 0)")
    db18.execute("DO 'BEGIN FOR i IN 1..1200 LOOP UPDATE u SET n = n + 1; END LOOP; END'")
    assert one(db18, "SELECT leaf_pages FROM furrow.index_stats('i')") >= 3
    fails(db18, "INSERT INTO u VALUES (1, 0)", psycopg.errors.UniqueViolation)


def test_upsert_on_a_null_key_that_is_not_stored(db18):
    db18.execute(
        """CREATE TABLE u (a int); SET LOCAL statement_timeout = '5s';
           CREATE UNIQUE INDEX ON u USING furrow (a) NULLS NOT DISTINCT WITH (store_keys = off);
           INSERT INTO u VALUES (NULL); INSERT INTO u VALUES (NULL) ON CONFLICT DO NOTHING"""
    )
    assert one(db18, "SELECT count(*) FROM u") == 1


def test_index_moved_under_an_open_cursor(fresh):
    with fresh.connect({**BY_INDEX, "allow_in_place_tablespaces": "on"}) as db:
        for name in ("here", "there"):
            db.execute(f"CREATE TABLESPACE {name} LOCATION ''")
        db.execute("CREATE TABLE v AS SELECT 1 AS k, generate_series(1, 5000) AS n")
        db.execute("CREATE INDEX ON v USING furrow (k, n) TABLESPACE here")
        db.execute(
            """BEGIN; DECLARE c CURSOR FOR SELECT ctid FROM v WHERE k = 1; FETCH c;
               ALTER INDEX ALL IN TABLESPACE here SET TABLESPACE there; SELECT FROM v WHERE k = 2"""
        )
        assert db.execute("FETCH ALL FROM c").rowcount == 4999
