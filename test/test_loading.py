"""The library beside others, without the preload, and taken away again."""

import psycopg
import pytest
from tables import FORCED, run_cold

from devtools.cluster import one

QUERY = "SELECT sum(seq) FROM items WHERE id < 600"


@pytest.mark.parametrize(
    "libraries",
    ["pg_furrow,auto_explain,pg_stat_statements", "pg_stat_statements,auto_explain,pg_furrow"],
)
def test_beside_other_hooks(cluster, libraries):
    cluster.settings = {"shared_preload_libraries": libraries}
    explain = {"auto_explain.log_min_duration": 0, "auto_explain.log_analyze": "on"}
    calls = "SELECT calls FROM pg_stat_statements WHERE query LIKE 'SELECT sum(seq)%'"
    script = (
        f"CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset(); {QUERY}; {calls}"
    )

    outcome = run_cold(cluster, script, {**explain, **FORCED})
    assert outcome.stats.used > 400
    assert outcome.rows[-1] == (1,)
    assert "Index Scan using items_id" in cluster.log.read_text()


def test_works_in_a_database_without_the_extension(cluster):
    script = f"DROP EXTENSION pg_furrow; {QUERY}"
    assert run_cold(cluster, script).stats.used > 400


def test_without_the_preload(cluster):
    expected = run_cold(cluster, QUERY).rows
    cluster.start({"shared_preload_libraries": ""})
    with cluster.connect() as connection:
        assert connection.execute(QUERY).fetchall() == expected

        for query in ("TABLE furrow.stats", "SELECT furrow.reset_stats()"):
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState) as caught:
                connection.execute(query)
            assert "shared_preload_libraries" in caught.value.diag.message_hint

        hints = []
        connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
        connection.execute("SET furrow.prefetch = off")
        assert hints == []
        connection.execute("SET furrow.prefetch = on")
        assert "shared_preload_libraries" in hints[0]
        assert one(connection, QUERY) == expected[0][0]
