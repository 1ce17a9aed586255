"""furrow.exchange_identities, with which convert hands a sequence to the new table."""

import pytest
from nodes import rows
from psycopg import errors

from devtools.cluster import one

IDENTITY = "(id int GENERATED ALWAYS AS IDENTITY)"
EXCHANGE = "SELECT furrow.exchange_identities('a_id_seq', 'b_id_seq')"


def test_cached_plans_draw_from_the_other_sequence(site):
    db = site.db
    db.execute(f"""CREATE TABLE a {IDENTITY}; CREATE TABLE b {IDENTITY};
        ALTER SEQUENCE b_id_seq RESTART 100; SET plan_cache_mode = force_generic_plan;
        PREPARE add AS INSERT INTO a DEFAULT VALUES RETURNING id""")
    assert one(db, "EXECUTE add") == 1
    with db.transaction(force_rollback=True):
        db.execute(EXCHANGE)
    assert one(db, "EXECUTE add") == 2
    db.execute(EXCHANGE)
    assert one(db, "EXECUTE add") == 100
    db.execute("DROP TABLE b")
    assert rows(db, "SELECT sequencename FROM pg_sequences") == [("b_id_seq",)]


@pytest.mark.parametrize(
    ("other", "error"),
    [
        ("CREATE TABLE b (id serial)", errors.WrongObjectType),
        ("CREATE TABLE b (id int CONSTRAINT b_id_seq UNIQUE)", errors.WrongObjectType),
        ("CREATE TABLE b (id bigint GENERATED ALWAYS AS IDENTITY)", errors.InvalidParameterValue),
        (f"CREATE UNLOGGED TABLE b {IDENTITY}", errors.InvalidParameterValue),
        (f"CREATE TEMP TABLE b {IDENTITY}", errors.InvalidParameterValue),
        (
            f"CREATE TABLE b {IDENTITY}; ALTER TABLE b OWNER TO pg_database_owner",
            errors.InvalidParameterValue,
        ),
        (
            f"CREATE SCHEMA s CREATE TABLE b {IDENTITY}; SET search_path = public, s",
            errors.InvalidParameterValue,
        ),
        (
            f"CREATE TABLE b {IDENTITY}; SET default_transaction_read_only = on",
            errors.ReadOnlySqlTransaction,
        ),
    ],
)
def test_refusals(site, other, error):
    db = site.connect()
    db.execute(f"CREATE TABLE a {IDENTITY}; {other}")
    with pytest.raises(error):
        db.execute(EXCHANGE)
    assert one(db, "SELECT pg_get_serial_sequence('a', 'id')") == "public.a_id_seq"
