"""What an operator class refuses is an error only if the statement itself gets that far."""

import psycopg
import pytest
from tables import FORCED, OFF, cold_connection, off_and_on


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
