"""Which tablets a query reads, and that it returns what it would without pruning."""

import random

import pytest
from effort import SEED
from nodes import JOBS, rows
from tablet_fixtures import *  # noqa: F403
from tablet_plans import holding, read, scans

from devtools.cluster import one

SCHEMA = f"""
    {JOBS};
    CREATE TABLE pairs (shop smallint, sku varchar(9), flag bool, f real)
        PARTITION BY RANGE (furrow.hash_code(shop, sku, flag));
    SELECT furrow.create_tablets('pairs', 16);
    INSERT INTO pairs SELECT nullif(i % 20, 0), i / 20, i % 3 = 0 FROM generate_series(1, 400) i;
    CREATE TABLE floats (f real) PARTITION BY RANGE (furrow.hash_code(f));
    SELECT furrow.create_tablets('floats', 16);
    INSERT INTO floats VALUES (0), (1.5), ('NaN');
    CREATE TABLE few AS SELECT i FROM generate_series(1, 5) i;
    CREATE TABLE days (LIKE jobs) PARTITION BY LIST (n);
    CREATE TABLE day PARTITION OF days FOR VALUES IN (0) PARTITION BY RANGE (furrow.hash_code(id));
    SELECT furrow.create_tablets('day', 4);
    INSERT INTO days TABLE jobs;
    ANALYZE"""


@pytest.mark.parametrize("function", ["hash_code", "yb_hash_code"])
def test_a_slice_reads_only_its_tablets(db, function):
    query = "SELECT * FROM jobs WHERE furrow.{0}(id) >= {1} AND furrow.{0}(id) < {2}"
    [scan] = scans(db, query.format(function, 10922, 21845))
    assert scan["Actual Rows"] == one(db, "SELECT count(*) FROM jobs_10922_21845")
    assert read(db, query.format(function, 5000, 16000)) == {"jobs_00000_10922", "jobs_10922_21845"}


@pytest.mark.parametrize(
    ("table", "condition"),
    [
        ("jobs", "id = 7"),
        ("jobs", "7::smallint = id"),
        ("jobs", "id IN (1, 2, NULL)"),
        ("jobs", "id = ANY ('{3,4}'::int[])"),
        ("jobs", "id = 5 OR (id = 6 AND n = 0)"),
        ("jobs", "id = (SELECT 9)"),
        ("jobs", "id = current_setting('max_identifier_length')::int"),
        ("days", "id = 7"),
        ("pairs", "shop = 3 AND sku = '0' AND flag"),
        ("pairs", "shop IN (1, 2::bigint) AND sku = '0' AND flag = false"),
        ("pairs", "(shop, sku) IN ((1, '0'), (2, '1')) AND NOT flag"),
        ("pairs", "shop IS NULL AND sku = '1' AND NOT flag"),
        ("floats", "f = 1.5"),
        ("floats", "f IN ('-0', 'NaN')"),
    ],
)
def test_keys_read_only_their_tablets(db, table, condition):
    expected = holding(db, table, condition)
    assert expected
    for verb in ("SELECT * FROM", "DELETE FROM"):
        assert read(db, f"{verb} {table} WHERE {condition}") == expected


@pytest.mark.parametrize("plans", ["force_generic_plan", "force_custom_plan"])
@pytest.mark.parametrize(
    ("table", "types", "condition", "values"),
    [
        ("jobs", "bigint", "id = {}", ["7"]),
        ("jobs", "int, int", "id IN ({}, {})", ["1", "2"]),
        (
            "pairs",
            "bigint, text, bool",
            "shop = {} AND sku = {} AND flag = {}",
            ["3", "'0'", "true"],
        ),
        ("pairs", "varchar, varchar", "shop = 1 AND sku IN ({}, {}) AND flag", ["'1'", "'4'"]),
    ],
)
def test_prepared_statements(db, plans, table, types, condition, values):
    expected = holding(db, table, condition.format(*values))
    db.execute(f"SET plan_cache_mode = {plans}")
    for name, verb in (("s", "SELECT * FROM"), ("d", "DELETE FROM")):
        db.execute(
            f"PREPARE {name} ({types}) AS {verb} {table} WHERE {condition}".format("$1", "$2", "$3")
        )
        assert read(db, f"EXECUTE {name} ({', '.join(values)})") == expected


def test_a_parameter_that_does_not_fit_matches_nothing(db):
    db.execute("""SET plan_cache_mode = force_generic_plan;
        PREPARE p (bigint) AS SELECT * FROM pairs WHERE shop = $1 AND sku = '0' AND flag""")
    assert [len(rows(db, f"EXECUTE p ({v})")) for v in (3, 65539, -(2**40), "NULL")] == [1, 0, 0, 0]


def test_joins(db):
    implied = "SELECT * FROM few JOIN jobs ON id = i WHERE i = 3"
    assert read(db, implied) == holding(db, "jobs", "id = 3")
    db.execute("SET enable_hashjoin = off; SET enable_mergejoin = off")
    probes = scans(db, "SELECT * FROM few LEFT JOIN jobs ON id = i")
    assert sum(scan["Actual Loops"] for scan in probes) == 5


def test_the_derived_condition_is_no_filter(db):
    db.execute("SET plan_cache_mode = force_generic_plan")
    db.execute("PREPARE p AS SELECT * FROM jobs WHERE id = $1")
    assert "hash_code" not in str(rows(db, "EXPLAIN EXECUTE p (1)"))


def test_pruning_changes_no_result(db):
    dice = random.Random(SEED)

    def condition(depth):
        if depth > 0:
            parts = [condition(dice.randrange(depth)) for _ in range(dice.randint(2, 3))]
            return (
                dice.choice(["", "", "", "NOT"]) + f"({dice.choice([' AND ', ' OR ']).join(parts)})"
            )
        shop = ["3", "4::bigint", "$1", "70000", "NULL", "i", "3.0", "length(sku)"]
        sku = ["'0'", "'1'::name", "$2", "'1 '::char(2)", "i::text"]
        atoms = [
            dice.choice(
                [
                    f"shop = {dice.choice(shop)}",
                    "shop IS NULL",
                    "shop <> ALL ('{1,2}')",
                    f"shop IN ({dice.choice(shop)}, {dice.choice(shop)})",
                ]
            ),
            dice.choice([f"sku = {dice.choice(sku)}", "sku IN ('2', $2)", "sku > '2'"]),
            dice.choice(["flag", "NOT flag", "flag IS NOT TRUE"]),
            f"furrow.yb_hash_code(shop, sku, flag) < {dice.randrange(65536)}",
        ]
        return f"({' AND '.join(atom for atom in atoms if dice.random() < 0.85) or 'true'})"

    db.execute("SET plan_cache_mode = force_generic_plan; SET jit = off")
    pruned = 0
    for _ in range(150):
        join = dice.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN"])
        query = f"""SELECT count(*), sum(hashtext(concat(i, pairs)))
                    FROM few {join} pairs ON {condition(dice.randrange(2))}
                    WHERE {dice.choice(["true", condition(dice.randrange(3))])}"""
        results = []
        for setting in ("off", "on"):
            db.execute(f"SET enable_partition_pruning = {setting}; DEALLOCATE ALL")
            db.execute(f"PREPARE p (int, varchar) AS {query}")
            results.append(rows(db, "EXECUTE p (5, '1')"))
        assert results[0] == results[1], query
        pruned += 0 < len(read(db, "EXECUTE p (5, '1')")) < 16
    assert pruned > 20


def test_past_the_most_keys_every_tablet_is_read(db):
    def query(keys):
        return f"SELECT id FROM jobs WHERE id = ANY ('{{{','.join(['7'] * keys)}}}')"

    assert [len(read(db, query(keys))) for keys in (4096, 4097)] == [1, 6]
    assert rows(db, query(4096)) == rows(db, query(4097)) == [(7,)]
