"""The queries that the manual offers for graphs, as a member of pg_monitor runs them."""

import psycopg
import pytest
import yaml
from manual import Page, quoted
from tables import FORCED, run_cold

from devtools.host import ROOT

EXPORTED = yaml.safe_load((ROOT / "docs/postgres_exporter.yaml").read_text())


def test_the_manual_explains_each_query():
    rows = Page("docs/monitoring.md").rows("Metrics")
    assert [quoted(row["Metrics"]) for row in rows] == [[f"{name}_*"] for name in EXPORTED]


def test_a_monitor_gets_every_metric(cluster):
    assert run_cold(cluster, "SELECT sum(seq) FROM items WHERE id < 600", FORCED).stats.used > 0
    with cluster.connect() as db, db.transaction(force_rollback=True):
        db.execute("""SELECT furrow.create_queue('watched'); SELECT furrow.send('watched', '1');
                      CREATE ROLE exporter IN ROLE pg_monitor; SET ROLE exporter""")
        for name, entry in EXPORTED.items():
            declared = {key: use["usage"] for m in entry["metrics"] for key, use in m.items()}
            result = db.execute(entry["query"])
            assert [column.name for column in result.description] == list(declared)

            rows = [dict(zip(declared, row, strict=True)) for row in result]
            labels = [tuple(r[key] for key in r if declared[key] == "LABEL") for r in rows]
            assert len(set(labels)) == len(rows) > 0, name

            # Reads from the kernel's cache tell nothing of a device.
            unknown = {key for row in rows for key in row if row[key] is None}
            assert unknown <= {"latency_seconds", "reads_per_second"}, name


def test_a_monitor_sees_the_figures_of_a_queue_but_no_job(site):
    site.db.execute("SELECT furrow.create_queue('q'); SELECT furrow.send('q', '1')")
    monitor = site.role()
    site.db.execute(f"GRANT pg_monitor TO {monitor}; SET ROLE {monitor}")
    figures = """SELECT ready, dead, format, sent FROM furrow.queues
                 JOIN furrow.queue_options USING (name) JOIN furrow.queue_metrics USING (name)"""
    assert site.db.execute(figures).fetchall() == [(1, 0, 2, 1)]
    for listing in ("furrow.jobs('q')", "furrow.dead_jobs('q')", "furrow_queues.q"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            site.db.execute(f"SELECT * FROM {listing}")
    site.db.execute("RESET ROLE")
