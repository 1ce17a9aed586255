"""Types and operators whose equality, hash or order is not what it seems."""

import itertools

import psycopg
import pytest
from index_work import (
    BY_INDEX,
    ODD_TYPES,
    REBUILD,
    fails,
    need_unique,
    same_as_table,
)
from logs import CheckedCluster
from tables import plan_of

from devtools.cluster import configure, one

REFUSED = psycopg.errors.InvalidObjectDefinition


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            connection.execute(ODD_TYPES)
        yield cluster


@pytest.fixture
def db(shared):
    with shared.connect(BY_INDEX) as connection, connection.transaction(force_rollback=True):
        yield connection


def warnings_of(connection):
    messages = []
    connection.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    return messages


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE UNIQUE INDEX ON u USING furrow (e)",
        "CREATE UNIQUE INDEX ON u USING furrow (n, e)",
        "CREATE UNIQUE INDEX ON u USING furrow (mail)",
        "CREATE UNIQUE INDEX ON u USING furrow ((t::citext))",
        "CREATE UNIQUE INDEX ON parted USING furrow (n, e)",
        # The server keeps the index's file, and so calls no build.
        "CREATE UNIQUE INDEX ON u USING furrow (t); ALTER TABLE u ALTER t TYPE citext",
    ],
)
def test_unique_index_by_another_types_equality_is_refused(server, db, statement):
    need_unique(server)
    db.execute(
        """CREATE TABLE u (n int, e citext, mail mail, t text);
           CREATE TABLE parted (LIKE u) PARTITION BY LIST (n)"""
    )
    fails(db, statement, REFUSED, "citext as text")


def test_refusal_needs_no_preload_and_leaves_no_index(fresh):
    need_unique(fresh.server)
    fresh.start({"shared_preload_libraries": ""})
    with fresh.connect() as db:
        db.execute("CREATE EXTENSION citext; CREATE TABLE u (e citext, t text)")
        db.execute("CREATE UNIQUE INDEX ON u USING furrow (t)")
    for statement in (
        "CREATE UNIQUE INDEX CONCURRENTLY ON u USING furrow (e)",
        "ALTER TABLE u ALTER t TYPE citext",
    ):
        with fresh.connect() as db:
            with pytest.raises(REFUSED):
                db.execute(statement)
            assert one(db, "SELECT count(*) FROM pg_index WHERE indrelid = 'u'::regclass") == 1


@pytest.mark.parametrize(
    ("type_", "key", "first", "equal"),
    [
        ("citext[]", "k", "{a}", "{A}"),
        ("cirange", "k", "[a,b]", "[A,B]"),
        ("citext", "lower(k::text)", "a", "A"),
        ("varchar", "k bpchar_ops", "a", "a "),
        ("regclass", "k", "pg_am", "pg_catalog.pg_am"),
    ],
)
def test_unique_index_that_can_be_right(server, db, type_, key, first, equal):
    need_unique(server)
    db.execute(
        f"""SET LOCAL search_path = public, furrow; CREATE TABLE u (k {type_});
            CREATE UNIQUE INDEX ON u USING furrow ({key}); INSERT INTO u VALUES ('{first}')"""
    )
    fails(db, f"INSERT INTO u VALUES ('{equal}')", psycopg.errors.UniqueViolation)


def test_citext_with_and_without_a_class_of_its_own(server, db):
    warnings = warnings_of(db)
    db.execute(
        """CREATE TABLE u (e citext); INSERT INTO u VALUES ('a'), ('A');
           CREATE INDEX as_text ON u USING furrow (e)"""
    )
    [warning] = warnings
    assert warning.endswith("citext as text")
    assert one(db, "SELECT count(*) FROM u WHERE e = 'a'") == 2
    assert "Index Cond" in same_as_table(db, "SELECT e FROM u WHERE e::text = 'a'")

    db.execute(
        """CREATE OPERATOR CLASS citext_ops DEFAULT FOR TYPE citext USING furrow AS
               OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
               FUNCTION 1 citext_cmp(citext, citext);
           CREATE INDEX as_citext ON u USING furrow (e)"""
    )
    assert "as_citext" in same_as_table(db, "SELECT e FROM u WHERE e = 'a'")
    if server.major >= 18:
        fails(db, "CREATE UNIQUE INDEX ON u USING furrow (e)", psycopg.errors.UniqueViolation)


@pytest.mark.parametrize("type_", ["padded_range", "padded_multirange", "padded_range[]"])
def test_range_whose_hash_does_not_fit_its_equality(db, type_):
    assert one(db, "SELECT padded_range('a', 'b') = padded_range('a ', 'b')")
    db.execute(f"CREATE TABLE r (n int, k {type_}); CREATE INDEX i ON r USING furrow (n, k)")
    for statement in ("CREATE INDEX ON r USING furrow (k)", "ALTER INDEX i SET (hash_columns = 2)"):
        fails(db, statement, psycopg.NotSupportedError, "different hashes")


def test_enum_with_a_default_class_of_its_own_is_not_hashed(db):
    db.execute(
        """CREATE TYPE answer AS ENUM ('y', 'yes'); CREATE TABLE a (k answer);
           CREATE FUNCTION same(answer, answer) RETURNS bool RETURN true;
           CREATE FUNCTION compare(answer, answer) RETURNS int RETURN 0;
           CREATE OPERATOR = (LEFTARG = answer, RIGHTARG = answer, FUNCTION = same)"""
    )
    for method in ("btree", "furrow"):
        db.execute(
            f"""CREATE OPERATOR CLASS answer_ops DEFAULT FOR TYPE answer USING {method}
                AS OPERATOR 3 =, FUNCTION 1 compare(answer, answer)"""
        )
    fails(db, "CREATE INDEX ON a USING furrow (k)", REFUSED)


def test_sorted_column_whose_order_no_btree_has(db):
    db.execute(
        """CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt);
           CREATE OPERATOR CLASS odd_ops FOR TYPE int USING furrow
               AS OPERATOR 1 <<<, OPERATOR 3 =, FUNCTION 1 btint4cmp(int, int);
           CREATE TABLE o AS SELECT 1 AS k, generate_series(1, 9) AS n;
           CREATE INDEX ON o USING furrow (k, n odd_ops)"""
    )
    assert "Index Cond" in same_as_table(db, "SELECT n FROM o WHERE k = 1 ORDER BY n")


# A column's type, and its value for the number i.
CONTAINERS = {
    "sku": "ROW(i, 'x')::sku",
    "sku_domain": "ROW(i, 'x')::sku",
    "sku[]": "ARRAY[ROW(i, 'x')::sku]",
    "sku_range": "sku_range(ROW(i, 'x')::sku, NULL)",
    "sku_multirange": "sku_multirange(sku_range(ROW(i, 'x')::sku, NULL))",
    "parcel": "ROW(ROW(i, 'x')::sku)::parcel",
}
CHANGES = ["ALTER TYPE sku ADD ATTRIBUTE note text", "ALTER TYPE sku DROP ATTRIBUTE code"]


@pytest.mark.parametrize(
    ("type_", "value", "change"),
    [
        *((*pair, change) for pair in CONTAINERS.items() for change in CHANGES),
        ("shelf", "ROW(i, 'x')::shelf", "ALTER TABLE shelf ADD note text"),
        ("shelf", "ROW(i, 'x')::shelf", "ALTER TABLE shelf DROP code"),
    ],
)
def test_hashed_composite_changes(db, type_, value, change):
    db.execute(
        f"""CREATE TABLE f (k {type_}); INSERT INTO f SELECT {value} FROM generate_series(1, 99) i;
            CREATE INDEX i ON f USING furrow (k)"""
    )
    lookup = "SELECT count(*) FROM f WHERE k = (SELECT k FROM f WHERE ctid = '(0,7)')"
    slice_ = "SELECT ctid FROM f WHERE furrow.hash_code(k) < 30000"
    assert "Index Cond" in plan_of(db, lookup)
    warnings = warnings_of(db)

    db.execute(f"{change}; INSERT INTO f SELECT k FROM f")
    assert one(db, lookup) == 2
    same_as_table(db, slice_)
    assert len(warnings) == 1
    assert "must be rebuilt" in warnings[0]
    fails(db, "SELECT furrow.check_index('i')", REBUILD, "must be rebuilt")

    db.execute("REINDEX INDEX i; SELECT furrow.check_index('i')")
    assert "Index Cond" in same_as_table(db, lookup)
    assert "Index Cond" in same_as_table(db, slice_)


def test_change_that_is_rolled_back_or_harmless(db):
    db.execute(
        """CREATE TABLE f AS SELECT ROW(1, 'x')::sku AS k; CREATE INDEX i ON f USING furrow (k);
           SAVEPOINT s; ALTER TYPE sku ADD ATTRIBUTE place point; INSERT INTO f SELECT k FROM f;
           ROLLBACK TO s; ALTER TYPE sku RENAME ATTRIBUTE code TO label;
           ALTER TABLE f ALTER k TYPE sku_domain; SELECT furrow.check_index('i')"""
    )
    assert "Index Cond" in same_as_table(db, "SELECT k FROM f WHERE k = (1, 'x')::sku")


def test_constraint_on_a_changed_composite_refuses_rows(server, db):
    db.execute("CREATE TABLE f (k sku, EXCLUDE USING furrow (k WITH =)); CREATE TABLE u (k sku)")
    tables = ["f"]
    if server.major >= 18:
        db.execute("CREATE UNIQUE INDEX ON u USING furrow (k)")
        tables.append("u")
    db.execute(f"INSERT INTO f VALUES ((1, 'x')); INSERT INTO u TABLE f; {CHANGES[0]}")
    for table, upsert in itertools.product(tables, ["", "ON CONFLICT DO NOTHING"]):
        fails(db, f"INSERT INTO {table} VALUES ((1, 'x', NULL)) {upsert}", REBUILD, "REINDEX")


def test_composite_changed_by_another_session(fresh):
    with fresh.connect(BY_INDEX) as db, fresh.connect() as other:
        db.execute(
            f"""{ODD_TYPES};
                CREATE TABLE f AS SELECT 1 AS n, (i, md5(i::text))::sku AS k
                FROM generate_series(1, 20000) i;
                CREATE INDEX hashed ON f USING furrow (k)"""
        )
        db.execute("CREATE TABLE g AS TABLE f; CREATE INDEX sorted ON g USING furrow (n, k)")
        ordered = "SELECT k::text FROM g WHERE n = 1 ORDER BY g.k LIMIT 50"
        db.execute(
            "PREPARE p AS SELECT count(*) FROM f WHERE k = (SELECT k FROM f WHERE ctid = '(0,7)')"
        )

        # This transaction takes no further lock, and so would not hear of the change.
        with db.transaction():
            assert one(db, "EXECUTE p") == 1
            other.execute(f"{CHANGES[0]}; INSERT INTO f SELECT * FROM f WHERE ctid = '(0,7)'")
            fails(db, "EXECUTE p", REBUILD, "must be rebuilt")

        # A new attribute is null in every stored value, which leaves their order as it is.
        db.execute("INSERT INTO g VALUES (1, (3, 'x', 'y')); SELECT furrow.check_index('sorted')")
        assert "Sort" not in same_as_table(db, ordered)

        other.execute("ALTER TYPE sku DROP ATTRIBUTE shop")
        assert "sorted" not in same_as_table(db, ordered)
        other.execute("ALTER TYPE sku ADD ATTRIBUTE place point")

    # With keys out of order, or that cannot be hashed at all, upkeep goes on.
    with fresh.connect() as db:
        for table in "fg":
            db.execute(f"INSERT INTO {table} TABLE {table}; DELETE FROM {table}")
            db.execute(f"VACUUM (INDEX_CLEANUP ON) {table}")
            assert one(db, f"SELECT pg_relation_size('{table}')") == 0
        db.execute("DROP INDEX hashed, sorted")


ORDERINGS = ("<", "<=", ">", ">=")

# A zone, and a local time a little before its clocks changed.
CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10 00:00", "15 min"),
    ("America/New_York", "2024-11-02 23:00", "15 min"),
    ("Pacific/Apia", "2011-12-28 00:00", "6 hours"),
]


@pytest.mark.parametrize(("zone", "start", "step"), CLOCK_CHANGES)
@pytest.mark.parametrize("type_", ["timestamp", "timestamptz", "date"])
def test_local_times_beside_timestamptz(db, zone, start, step, type_):
    configure(db, {"timezone": zone, "enable_sort": "off", "jit": "off"})
    db.execute(
        f"""CREATE TABLE hashed AS
            SELECT 1 AS k, (timestamp '{start}' + n % 20 * interval '{step}')::{type_} AS at, n
            FROM generate_series(1, 100) n;
            CREATE TABLE sorted AS TABLE hashed;
            CREATE INDEX ON hashed USING furrow (at, n);
            CREATE INDEX ON sorted USING furrow (k, at, n)"""
    )
    other = "timestamp" if type_ == "timestamptz" else "timestamptz"
    times = one(
        db,
        f"""SELECT array_agg((timestamp '{start}' + n * interval '{step}')::{other}::text)
            FROM generate_series(6, 17) n""",
    )
    for i, time in enumerate(times):
        value = f"{other} '{time}'"
        some = f"ANY ('{{{', '.join(times[i : i + 5 : 2])}}}'::{other}[])"
        for query in (
            f"hashed WHERE at = {value} ORDER BY n",
            f"hashed WHERE at = {some} AND n > 0",
            f"sorted WHERE k = 1 AND at = {value} ORDER BY n DESC",
            f"sorted WHERE k = 1 AND at = {value} AND n BETWEEN 30 AND 70",
            *(f"sorted WHERE k = 1 AND at {op} {value} ORDER BY at, n" for op in ORDERINGS),
            *(f"sorted WHERE k = 1 AND at {op} {some}" for op in ("<", "=", ">=")),
        ):
            assert "Index Cond" in same_as_table(db, f"SELECT n FROM {query}")


@pytest.mark.parametrize("day", ["2024-03-10", "2024-03-20"])
def test_timestamptz_still_narrows_a_scan_of_local_times(db, day):
    db.execute(
        """SET LOCAL timezone = 'America/New_York';
           CREATE TABLE ev AS SELECT 1 AS k,
               generate_series(timestamp '2024-03-01', '2024-03-31', '1 min') AS at;
           CREATE INDEX i ON ev USING furrow (k, at)"""
    )
    between = f"timestamptz '{day} 03:10-04' AND timestamptz '{day} 03:20-04'"
    same_as_table(db, f"SELECT at FROM ev WHERE k = 1 AND at BETWEEN {between}")
    assert 0 < one(db, "SELECT pg_stat_get_xact_blocks_fetched('i'::regclass)") <= 5
