"""Which hash partitions a query reads, by its keys and by its slices."""

import random

import pytest
from effort import SEED, scaled
from nodes import ACCOUNTS, rows
from tablet_fixtures import *  # noqa: F403
from tablet_plans import holding, read, scans

from devtools.cluster import one

SCHEMA = f"""
    {ACCOUNTS};
    SELECT furrow.split_tablet('accounts_16384_24576');
    SELECT furrow.split_tablet('accounts_16384_20480');
    CREATE TABLE few AS SELECT i FROM generate_series(1, 5) i;
    CREATE TABLE days (id smallint, n int) PARTITION BY LIST (n);
    CREATE TABLE day PARTITION OF days FOR VALUES IN (0)
        PARTITION BY HASH (id furrow.int2_tablet_ops);
    CREATE TABLE floats (id real) PARTITION BY HASH (id furrow.float4_tablet_ops);
    CREATE TABLE doubles (id float8) PARTITION BY HASH (id furrow.float8_tablet_ops);
    CREATE TABLE ints (id int) PARTITION BY HASH (id furrow.int4_tablet_ops);
    CREATE TABLE words (id varchar(9)) PARTITION BY HASH (id furrow.text_tablet_ops);
    SELECT furrow.create_tablets(t, 16)
    FROM unnest('{{day,floats,doubles,ints,words}}'::regclass[]) t;
    INSERT INTO days SELECT nullif(i, 1), 0 FROM generate_series(-200, 200) i;
    INSERT INTO floats VALUES (0), (1.5), ('NaN');
    INSERT INTO doubles TABLE floats;
    INSERT INTO ints SELECT id FROM days;
    INSERT INTO words SELECT id FROM days;
    ANALYZE"""


@pytest.mark.parametrize(
    ("table", "condition"),
    [
        ("accounts", "id = 7"),
        ("accounts", "7::smallint = id OR id = 8::bigint"),
        ("accounts", "id = (SELECT 9)"),
        ("ints", "id = -7::bigint OR id = -8::smallint"),
        ("days", "id IN (-1, 2) OR id = -3::bigint"),
        ("days", "id IS NULL"),
        ("floats", "id = 1.5::float8 OR id = '-0'::float8 OR id = 'NaN'::float8"),
        ("doubles", "id = 1.5::real"),
        ("words", "id = '7' OR id = '8'::name COLLATE \"default\""),
        ("accounts", "furrow.hash_code(id) >= 8192 AND furrow.hash_code(id) < 18432"),
        ("accounts", "furrow.yb_hash_code(id) BETWEEN 8000 AND 20000"),
        ("accounts", "57343::bigint < furrow.hash_code(id)"),
        ("accounts", "furrow.hash_code(id) <= 8191::smallint OR furrow.hash_code(id) > 60000"),
        ("accounts", "furrow.hash_code(id) = furrow.hash_code(7::bigint)"),
        ("accounts", "furrow.hash_code(id) IN (furrow.hash_code(7::bigint), NULL, -1)"),
        ("accounts", "furrow.hash_code(id) >= (SELECT 20480) AND furrow.hash_code(id) < 32768"),
        ("days", "furrow.hash_code(id) = furrow.hash_code(NULL)"),
        ("day", "furrow.hash_code(id) < (SELECT 4096)"),
        (
            "words",
            "furrow.hash_code(id) < 64 * (current_setting('max_identifier_length')::int + 1)",
        ),
    ],
)
def test_reads_only_the_tablets_with_its_rows(db, table, condition):
    expected = holding(db, table, condition)
    assert expected
    for verb in ("SELECT * FROM", "DELETE FROM"):
        assert read(db, f"{verb} {table} WHERE {condition}") == expected


@pytest.mark.parametrize("plans", ["force_generic_plan", "force_custom_plan"])
def test_a_prepared_slice(db, plans):
    db.execute(f"""SET plan_cache_mode = {plans}; PREPARE s (int, bigint) AS
        SELECT * FROM accounts WHERE furrow.hash_code(id) >= $1 AND furrow.hash_code(id) < $2""")
    assert read(db, "EXECUTE s (8192, 16385)") == {"accounts_08192_16384", "accounts_16384_18432"}
    assert read(db, "EXECUTE s (0, NULL)") == set()
    assert "CASE" not in str(rows(db, "EXPLAIN (VERBOSE) EXECUTE s (0, 1)"))


def test_a_slice_for_each_outer_row(db):
    query = """SELECT sum(count) FROM furrow.slices(8), LATERAL (SELECT count(*) FROM accounts
        WHERE furrow.hash_code(id) >= start_hash_code AND furrow.hash_code(id) < end_hash_code) c"""
    assert [scan["Actual Loops"] for scan in scans(db, query)] == [1] * 10
    assert one(db, query) == one(db, "SELECT count(*) FROM accounts")


def test_a_stock_hash_partition_is_not_pruned_by_slice(db):
    db.execute("CREATE TEMP TABLE stock (id bigint) PARTITION BY HASH (id)")
    for r in (0, 1):
        bound = f"FOR VALUES WITH (MODULUS 2, REMAINDER {r})"
        db.execute(f"CREATE TEMP TABLE stock{r} PARTITION OF stock {bound}")
    assert len(read(db, "SELECT * FROM stock WHERE furrow.hash_code(id) < 100")) == 2


def test_a_join_with_stock_hash_partitions_is_not_partitionwise(db):
    db.execute("CREATE TEMP TABLE stock (id int) PARTITION BY HASH (id)")
    for r in range(16):
        bound = f"FOR VALUES WITH (MODULUS 16, REMAINDER {r})"
        db.execute(f"CREATE TEMP TABLE stock{r} PARTITION OF stock {bound}")
    db.execute("INSERT INTO stock TABLE ints; SET enable_partitionwise_join = on")
    for other in ("stock", "day", "ints"):
        assert one(db, f"SELECT count(*) FROM ints JOIN {other} b USING (id)") == 400


def test_a_tablet_that_is_partitioned_by_the_key_is_read_whole(db):
    db.execute("""BEGIN; CREATE TABLE t (id int) PARTITION BY HASH (id furrow.int4_tablet_ops);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0)
            PARTITION BY RANGE (id);
        CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE low PARTITION OF t0 FOR VALUES FROM (0) TO (100);
        CREATE TABLE high PARTITION OF t0 DEFAULT;
        INSERT INTO t SELECT generate_series(1, 200)""")
    assert one(db, "SELECT count(*) FROM t WHERE furrow.hash_code(id) >= (SELECT 0)") == 200
    db.execute("ROLLBACK")


def test_pruning_changes_no_result(db):
    dice = random.Random(SEED)

    def bound():
        edge = dice.randrange(33) * 2048 + dice.randint(-1, 1)
        return dice.choice([edge, edge, 19780, "$1", "$2", "i * 13000", "NULL", f"(SELECT {edge})"])

    def condition(depth):
        if depth > 0:
            parts = [condition(dice.randrange(depth)) for _ in range(dice.randint(2, 3))]
            joined = dice.choice([" AND ", " AND ", " OR "]).join(parts)
            return f"{dice.choice(['', '', '', 'NOT'])} ({joined})"
        code = f"furrow.{dice.choice(['hash_code', 'yb_hash_code'])}(id)"
        operator = dice.choice(["<", "<=", "=", ">=", ">", "<>"])
        return dice.choice(
            [
                f"{code} {operator} {bound()}",
                f"{bound()} {operator} {code}",
                f"{code} {operator} {dice.choice(['ANY', 'ALL'])} (ARRAY[{bound()}, {bound()}, 9])",
                dice.choice(["id = i", "id IS NULL", "n = 0", f"{code} < n + id"]),
            ]
        )

    db.execute("SET plan_cache_mode = force_generic_plan; SET jit = off")
    pruned = 0
    for _ in range(scaled(200, 3000)):
        table = dice.choice(["accounts", "days"])
        join = dice.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN"])
        query = f"""SELECT count(*), sum(hashtext(concat(i, id)))
                    FROM few {join} {table} ON {condition(dice.randrange(2))}
                    WHERE {dice.choice(["true", condition(dice.randrange(3))])}"""
        results = []
        for setting in ("off", "on"):
            db.execute(f"SET enable_partition_pruning = {setting}; DEALLOCATE ALL")
            db.execute(f"PREPARE p (int, bigint) AS {query}")
            results.append(rows(db, "EXECUTE p (19780, 40960)"))
        assert results[0] == results[1], query
        pruned += 0 < len(read(db, "EXECUTE p (19780, 40960)")) < 10
    assert pruned > 20


def test_pruning_needs_no_preload(fresh):
    with fresh.connect() as db:
        db.execute(ACCOUNTS)
    fresh.start({"shared_preload_libraries": ""})
    for condition in ("id = 7", "furrow.hash_code(id) < 8192"):
        with fresh.connect() as db:
            assert len(read(db, f"SELECT * FROM accounts WHERE {condition}")) == 1
