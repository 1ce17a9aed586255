"""Large values are fetched in unusual places: under a lock, within a fetch, on a standby."""

import gin_queries
import pytest
import value_queries
from damage import guarded_session
from logs import CheckedCluster
from queries import BITMAPS, only_scans
from tables import FORCED, OFF, cold_connection, observe, stats

from devtools.cluster import IO_MODES, configure

SEQUENTIAL = {**only_scans("seqscan"), **FORCED}


DOCS = [*value_queries.SCHEMA[:2], value_queries.NEW_ROWS.format(1, 200)]
TAGGED = [gin_queries.SCHEMA[0], gin_queries.NEW_ROWS.format(1, 20000), gin_queries.SCHEMA[3]]
SEARCHES = [
    (only_scans("seqscan"), "SELECT id FROM docs WHERE attrs ->> 'k1' > '8'"),
    (only_scans("seqscan"), "SELECT md5(body) FROM (SELECT * FROM docs ORDER BY name) s"),
    (BITMAPS, "SELECT id FROM tagged WHERE tags && '{100,1500,4000,7000}' AND tags @> '{0,10}'"),
]


@pytest.fixture(scope="module")
def docs(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            for statement in DOCS + TAGGED:
                connection.execute(statement)
        yield cluster


def assert_same_searches(connection):
    for scans, query in SEARCHES:
        configure(connection, {**scans, **FORCED, "furrow.prefetch": "on"})
        on = observe(connection, query)
        configure(connection, OFF)
        assert on.rows == observe(connection, query).rows != []
        assert on.stats.used > 10, query


@pytest.mark.parametrize("change", ["DELETE FROM docs", "UPDATE docs SET shelf = 0"])
def test_old_row_is_logged_with_its_page_locked(docs, change):
    docs.start({"wal_level": "logical"})
    with guarded_session(docs, SEQUENTIAL) as connection:
        connection.execute("ALTER TABLE docs REPLICA IDENTITY FULL")
        outcome = observe(connection, f"{change} WHERE id % 2 = 0 OR length(body) > 0")
    assert outcome.rows == [f"{change.split()[0]} 198"]
    assert outcome.stats.used > 0


def test_condition_on_coming_rows_has_a_large_parameter(docs):
    query = "SELECT after(body) FROM docs WHERE id = 1"
    with cold_connection(docs, {**SEQUENTIAL, "plan_cache_mode": "force_generic_plan"}) as session:
        session.execute("""
            CREATE FUNCTION after(other text) RETURNS int8 LANGUAGE plpgsql AS $$ BEGIN
                RETURN (SELECT sum(length(body)) FROM docs WHERE name < other);
            END $$""")
        on = observe(session, query)
        configure(session, OFF)
        assert on.rows == observe(session, query).rows
    assert on.stats.used > 0


def test_values_and_gin_in_temporary_tables(docs, mode):
    docs.start(IO_MODES[mode])
    with docs.connect({"temp_buffers": "800kB"}) as connection:
        for table in ("docs", "tagged"):
            connection.execute(f"""CREATE TEMP TABLE {table} (LIKE {table} INCLUDING ALL);
                                   INSERT INTO {table} TABLE public.{table}""")
        assert_same_searches(connection)


def test_values_and_gin_on_a_standby(docs, server):
    with CheckedCluster(server) as standby, standby.follow(docs).connect() as connection:
        assert_same_searches(connection)


def test_values_that_a_procedure_reads_across_errors_and_commits(docs):
    block = """DO $$ DECLARE doc record; total int8 := 0; BEGIN
        FOR doc IN SELECT id, body FROM docs WHERE attrs ->> 'k1' > '' LOOP
            BEGIN
                PERFORM 1 / (id - doc.id) FROM docs WHERE attrs ->> 'k2' > '';
                RAISE 'no row has failed';
            EXCEPTION WHEN division_by_zero THEN
                total := total + coalesce(length(doc.body), 0);
            END;
            IF doc.id % 20 = 0 THEN COMMIT; END IF;
        END LOOP;
        ASSERT total = (SELECT sum(length(body)) FROM docs WHERE attrs IS NOT NULL);
    END $$"""
    with cold_connection(docs, SEQUENTIAL) as connection:
        connection.execute(block)
        assert stats(connection).used > 10
