"""The data and the queries of ./dev bench cold-reports, at a tenth of their scale."""

from bench.cold_work import from_reports, psql
from devtools.cluster import Cluster

SCALE = "\\set scale 0.1\n"
CHECKSUM = "SELECT count(*), sum(hashtext(l::text)) FROM lineitem l;"


def test_the_load_repeats_and_all_22_reports_run(server):
    reports = from_reports()
    assert [report.name[:4] for report in reports] == [f"q{n:02}-" for n in range(1, 23)]
    assert SCALE in reports[0].setup
    setup = reports[0].setup.replace(SCALE, "\\set scale 0.01\n")

    with Cluster(server) as cluster:
        psql(cluster.create(), "postgres", "CREATE DATABASE one; CREATE DATABASE two;")
        assert psql(cluster, "one", setup + CHECKSUM) == psql(cluster, "two", setup + CHECKSUM)
        for report in reports:
            psql(cluster, "one", report.sql)
