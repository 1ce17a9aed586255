"""What a write could notice if its rows were taken early, and must not."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from differential import without_uuids
from effort import wait_until
from logs import check_log
from prefetch_fixtures import *  # noqa: F403
from tables import FORCED, OFF, cold_connection, stats
from wire import Wire, error_in

from devtools.cluster import one

SPARSE = "WITH (fillfactor = 10)"
COLUMNS = (
    "id bigint DEFAULT nextval('numbers'), uid uuid DEFAULT gen_random_uuid(), n int, seen text"
)
FILL = "(id, n) SELECT -i, 0 FROM generate_series(1, 6000) i"

SCHEMA = [
    "CREATE SEQUENCE numbers",
    f"CREATE TABLE items ({COLUMNS} CHECK (n <> 100))",
    f"CREATE TABLE parted ({COLUMNS}) PARTITION BY RANGE (n)",
    "CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (50)",
    "CREATE TABLE high PARTITION OF parted DEFAULT",
    *(f"INSERT INTO {table} {FILL}" for table in ("items", "parted")),
    *(f"CREATE INDEX ON {table} (uid) {SPARSE}" for table in ("items", "parted")),
    """CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
       AS $$ BEGIN NEW.seen = currval('numbers'); RETURN NEW; END $$""",
    "CREATE TRIGGER look BEFORE INSERT ON high FOR EACH ROW EXECUTE FUNCTION look()",
    """CREATE FUNCTION rows_so_far() RETURNS int LANGUAGE plpgsql
       AS 'BEGIN RETURN (SELECT count(*) FROM items WHERE id > 0); END'""",
    "VACUUM (FREEZE, ANALYZE)",
]
SERIES = "FROM generate_series(1, 90) g"
FAILING = "INSERT INTO items (n, seen) SELECT g, {} FROM generate_series(95, 300) g"


@pytest.fixture
def db(created):
    with cold_connection(created, {**FORCED, "enable_seqscan": "on"}, "ri") as connection:
        connection.execute("SELECT setval('numbers', 1, false)")
        yield connection
    check_log(created)


@pytest.mark.parametrize(
    "statement",
    [
        f"INSERT INTO items (n) SELECT g {SERIES} RETURNING id, currval('numbers')",
        f"INSERT INTO items (n) SELECT g {SERIES} RETURNING id, (SELECT lastval() + 0 * id)",
        f"INSERT INTO items (n) SELECT rows_so_far() {SERIES} RETURNING id, n + 1",
        f"INSERT INTO parted (n) SELECT g + 45 {SERIES} RETURNING id, coalesce(seen::int, id)",
        f"""WITH i AS (INSERT INTO items (n) SELECT g {SERIES} RETURNING id)
            SELECT id, currval('numbers') FROM i""",
        f"""INSERT INTO items (n) SELECT g {SERIES}
            RETURNING id, (SELECT last_value FROM numbers WHERE id > 0)""",
    ],
    ids=["currval", "lastval", "function", "partition's trigger", "above a CTE", "sequence's row"],
)
def test_whatever_could_look_finds_its_own_row_to_be_the_last(db, statement):
    with db.transaction(force_rollback=True):
        assert db.execute(statement).fetchall() == [(n, n) for n in range(1, 91)]


def test_only_a_statement_that_fails_leaves_a_gap(db):
    with db.transaction(force_rollback=True):
        db.execute(f"INSERT INTO items (n) SELECT g {SERIES}")
    assert one(db, "SELECT currval('numbers')") == 90
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute(FAILING.format("''"))
    assert one(db, "SELECT currval('numbers')") > 96


def test_an_error_waits_for_the_rows_before_it(db):
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute(FAILING.format("1 / (g - 105)"))
    assert one(db, "SELECT currval('numbers')") == 11


@pytest.mark.parametrize(
    "seeding", ["SELECT setseed(0.5)", "SET seed = 0.5", "SELECT set_config('seed', '0.5', false)"]
)
def test_a_seeded_series_has_no_gap(db, created, seeding):
    def after_failure(connection):
        connection.execute(seeding)
        with pytest.raises(psycopg.errors.CheckViolation):
            connection.execute(FAILING.format("random()"))
        return one(connection, "SELECT random()")

    with created.connect(OFF) as stock:
        assert after_failure(db) == after_failure(stock)


def test_a_statement_that_spi_cuts_short_leaves_no_gap(db):
    """INTO stops after two rows, and the error that follows is PL/pgSQL's."""
    db.execute(
        f"""DO $$ DECLARE last bigint; BEGIN
                INSERT INTO items (n) SELECT g {SERIES} RETURNING id INTO last;
            EXCEPTION WHEN too_many_rows THEN END $$"""
    )
    assert one(db, "SELECT currval('numbers')") == 2


def test_a_partition_that_no_row_reaches_is_not_waited_for(db, created):
    db.execute("SET lock_timeout = '10s'")
    with created.connect() as other, other.transaction():
        other.execute("LOCK high")
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.execute(f"INSERT INTO parted (id, n) SELECT 1, g {SERIES} RETURNING 1 / (n - 40)")
    assert stats(db).requested > 20


def test_a_trigger_can_scan_the_table_of_a_copy(db, created):
    """pgstattuple insists on the heap's own methods."""
    with db.transaction(force_rollback=True):
        db.execute(
            """CREATE EXTENSION pgstattuple;
               CREATE FUNCTION scan() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN PERFORM pgstattuple('items'); RETURN NEW; END $$;
               CREATE TRIGGER scan BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION scan()"""
        )
        with db.cursor().copy("COPY items (n) FROM STDIN") as copy:
            copy.write("1\n2\n3\n")
        assert one(db, "SELECT sum(n) FROM items") == 6


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
def test_each_line_of_a_copy_gets_a_uuid_of_its_own(db, ending):
    """The input comes in pieces, and has lines that are left out or go on after a break."""
    lines = [f'{n + 200},"a{ending}b ""{n}"""' if n % 3 else f"{n + 200}," for n in range(3000)]
    text = ending.join(["n,seen", *lines, ""])
    with db.transaction(force_rollback=True):
        statement = "COPY items (n, seen) FROM STDIN (FORMAT csv, HEADER) WHERE n % 7 > 0"
        with db.cursor().copy(statement) as copy:
            for start in range(0, len(text), 9001):
                copy.write(text[start : start + 9001])
        counts = "SELECT ARRAY[count(*), count(DISTINCT uid)] FROM items WHERE n > 0"
        assert one(db, counts) == [2571, 2571]
    assert stats(db).used > 150


def outcome_of(cluster, setup, statement, settings):
    """The notices, rows and error of a statement, on tables that it rolls back."""
    with Wire(cluster, settings) as wire:
        assert not error_in(wire.send("BEGIN", "ALTER SEQUENCE numbers RESTART", setup))
        return without_uuids(wire.send(statement))


DOMAIN = "CREATE DOMAIN latest AS bigint CHECK (VALUE = currval('numbers'))"
STRANGER = "CREATE ROLE stranger; GRANT ALL ON items TO stranger; SET ROLE stranger"
INSERT = f"INSERT INTO items (n) SELECT g {SERIES}"
FEW = "DELETE FROM items WHERE id < -200"


@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        (
            f"""{FEW}; CREATE FUNCTION loud(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
                AS $$ BEGIN RAISE NOTICE 'called'; RETURN $1; END $$;
                ALTER TABLE items ADD more int GENERATED ALWAYS AS (n + loud(1)) STORED;
                CREATE INDEX ON items (more)""",
            "UPDATE items SET seen = 'x'",
        ),
        (
            f"""CREATE INDEX ON items (lower(seen));
                REVOKE EXECUTE ON FUNCTION lower(text) FROM PUBLIC; {STRANGER}""",
            FEW,
        ),
        (
            f"""TRUNCATE items; {DOMAIN};
                ALTER TABLE items ADD again latest GENERATED ALWAYS AS (id) STORED""",
            INSERT,
        ),
        (DOMAIN, f"{INSERT} RETURNING ('{{' || id::text || '}}')::latest[]"),
        (
            STRANGER,
            """INSERT INTO items (id, n) SELECT CASE g WHEN 105 THEN nextval('numbers') END, g
               FROM generate_series(95, 110) g""",
        ),
        (
            """CREATE FUNCTION quote_all() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   PERFORM set_config('quote_all_identifiers', (NEW.n > 5)::text, true); RETURN NEW;
               END $$;
               CREATE TRIGGER q BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION quote_all()""",
            f"""INSERT INTO items (id, n, seen) SELECT g, g, quote_ident('a' || g::text) {SERIES}
                RETURNING seen""",
        ),
    ],
    ids=["generated", "index", "domain", "array of a domain", "privilege", "setting"],
)
def test_the_same_messages(created, setup, statement):
    forced, stock = (outcome_of(created, setup, statement, each) for each in (FORCED, OFF))
    assert forced == stock


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("int[]", "array_send(ARRAY[1])", "array_send(ARRAY[1::bigint])"),
        ("jsonb", "jsonb_send('1')", "'\\x0231'"),
        ("int", "int4send(1)", "'\\x01'"),
    ],
)
def test_a_bad_binary_field_waits_for_the_lines_before_it(db, created, kind, good, bad):
    rows = f"SELECT g, CASE g WHEN 105 THEN {bad} ELSE {good} END FROM generate_series(90, 110) g"
    file = f"'{created.home / 'rows'}' (FORMAT binary)"
    db.execute(f"COPY ({rows}) TO {file}")
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute(
            f"""ALTER TABLE items ADD field {kind}; CREATE INDEX ON items (field);
                COPY items (n, field) FROM {file}"""
        )


@contextlib.contextmanager
def held_up(cluster, blocking, statement):
    """Has a statement wait for another transaction, whose connection it gives with the future."""
    with (
        cluster.connect(FORCED) as writer,
        ThreadPoolExecutor(1) as pool,
        cluster.connect() as other,
    ):
        other.execute(f"BEGIN; {blocking}")
        future = pool.submit(lambda: writer.execute(statement).fetchall())
        wait_until(lambda: one(other, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        yield other, future
        other.execute("ROLLBACK")


def test_a_sequence_that_runs_out_is_not_left_locked(db, created):
    db.execute("CREATE SEQUENCE few MAXVALUE 12; CREATE TABLE t (k int UNIQUE, id int, uid uuid)")
    insert = f"INSERT INTO t SELECT g, nextval('few'), gen_random_uuid() {SERIES} RETURNING k"
    with (
        ThreadPoolExecutor(1) as pool,
        held_up(created, "INSERT INTO t VALUES (11)", insert) as (_, future),
    ):
        assert pool.submit(one, db, "SELECT last_value FROM few").result(timeout=30) == 12
    assert isinstance(future.exception(), psycopg.errors.SequenceGeneratorLimitExceeded)
    db.execute("DROP TABLE t; DROP SEQUENCE few")


def test_a_row_that_is_computed_again_draws_in_its_turn(db, created):
    db.execute(
        "CREATE TABLE t AS SELECT k, 0 AS id, NULL::uuid AS uid FROM generate_series(1, 12) k"
    )
    update = "UPDATE t SET id = nextval('numbers'), uid = gen_random_uuid() RETURNING id"
    with held_up(created, "UPDATE t SET id = 0 WHERE k = 6", update) as (other, future):
        other.execute("COMMIT AND CHAIN")
        assert future.result() == sorted(future.result())
    db.execute("DROP TABLE t")
