"""What an operator class refuses is an error only if the statement itself gets that far."""

import psycopg
import pytest
from tables import FORCED, OFF, cold_connection, off_and_on

NESTED_LOOPS = FORCED | {
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
    "enable_material": "off",
}


def fetch(query, rows):
    return f"DECLARE c NO SCROLL CURSOR FOR {query}; FETCH {rows} c; CLOSE c"


def rows_before_error(cluster, query, error, settings):
    with cold_connection(cluster, settings | OFF) as connection, connection.transaction():
        connection.execute(f"DECLARE c NO SCROLL CURSOR FOR {query}")
        rows = 0
        try:
            with connection.transaction():
                while connection.execute("FETCH c").fetchone():
                    rows += 1
        except error:
            return rows
    pytest.fail("the query did not fail")


def test_gist_leaf_that_overflows_beyond_the_last_row_fetched(fresh):
    """The far point is within the circle's box, but its distance is too great for a float8."""
    if fresh.server.major >= 19:
        pytest.skip("from 19, such a distance is infinite and no error")
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TABLE t AS SELECT i, point(i % 100, i / 100) AS p, repeat('x', 400) AS filler
               FROM generate_series(1, 6000) i ORDER BY hashint4(i);
               INSERT INTO t VALUES (0, '1.5e308,1.5e308');
               CREATE INDEX ON t USING gist (p)"""
        )
    query = "SELECT i FROM t WHERE p <@ circle '0,0,1.6e308'"
    rows = rows_before_error(fresh, query, psycopg.errors.NumericValueOutOfRange, FORCED)
    assert rows > 100
    _, on = off_and_on(fresh, fetch(query, rows), FORCED)
    assert on.stats.used > 50


@pytest.mark.parametrize(
    "key", ["w.short", "ROW(7)::short", "ROW(7)"], ids=["column", "constant", "anonymous"]
)
def test_record_of_another_type_beyond_the_last_row_fetched(fresh, key):
    """Records with different numbers of fields can be compared until all that they share agree."""
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TYPE short AS (a int);
               CREATE TYPE long AS (a int, b int);
               CREATE TABLE t AS SELECT i, ROW(CASE i WHEN 3000 THEN 7 ELSE 0 END, 0)::long AS long,
                                        repeat('x', 400) AS filler
               FROM generate_series(1, 6000) i ORDER BY hashint4(i);
               CREATE INDEX ON t (i, long);
               CREATE TABLE w AS SELECT n * 30 AS i, ROW(7)::short AS short
               FROM generate_series(1, 200) n;
               ANALYZE"""
        )
    query = f"SELECT w.i, filler FROM w LEFT JOIN t ON t.i = w.i AND t.long < {key}"
    rows = rows_before_error(fresh, query, psycopg.errors.DatatypeMismatch, NESTED_LOOPS)
    assert rows == 99
    off_and_on(fresh, fetch(query, rows), NESTED_LOOPS)


@pytest.mark.parametrize("key", ["ROW(3000)::short", "ROW(3000)"], ids=["named", "anonymous"])
def test_scan_bounded_by_a_record_of_another_type(fresh, key):
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TYPE short AS (a int);
               CREATE TYPE long AS (a int, b int);
               CREATE TABLE t AS SELECT i, ROW(i, 0)::long AS long, repeat('x', 400) AS filler
               FROM generate_series(1, 6000) i ORDER BY hashint4(i);
               CREATE INDEX ON t (long)"""
        )
    query = f"SELECT i FROM t WHERE long < {key} ORDER BY long"
    rows = rows_before_error(fresh, query, psycopg.errors.DatatypeMismatch, FORCED)
    assert rows > 2000
    off_and_on(fresh, fetch(query, rows), FORCED)


def test_index_of_records_whose_last_field_has_no_order(fresh):
    """No two entries agree in the first field, but a descent to a leaf's edge can meet it."""
    with fresh.connect() as connection:
        connection.execute(
            """CREATE TYPE noted AS (a int, note json);
               CREATE TABLE t AS SELECT i / 47 AS kind, ROW(i, note)::noted AS noted, i
               FROM generate_series(0, 1999) i,
                    (SELECT json_agg(md5(n::text)) AS note FROM generate_series(1, 40) n) notes
               ORDER BY hashint4(i);
               CREATE INDEX ON t (kind, noted)"""
        )
    script = ";".join(f"SELECT sum(i) FROM t WHERE kind = {kind}" for kind in range(40))
    off_and_on(fresh, script, FORCED, "ri")
