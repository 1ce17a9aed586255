"""pgbench's default script on a database that is not cached. Its statements have one row each."""

import re
from functools import partial

from bench.cold import SERVER, chill
from bench.cold_work import Statement, cluster_for
from bench.disk import slow_disk
from bench.measure import OFF, ON, take_turns
from bench.report import Report, Results, rate, ratio, times
from devtools.cluster import Cluster, Settings
from devtools.host import say
from devtools.server import Server

SCALE = 50
DATABASE = "pgbench"

# Transactions for each client, by the number of clients. Most find their leaf and their row cold.
TRANSACTIONS = {1: 1000, 16: 400}


def _rate(cluster: Cluster, clients: int, settings: Settings) -> float:
    chill(cluster, {**SERVER, **settings})
    options = [f"--client={clients}", f"--transactions={TRANSACTIONS[clients]}", "--no-vacuum"]
    return float(
        re.findall(r"^tps = ([\d.]+)", cluster.client("pgbench", *options, DATABASE), re.M)[0]
    )


def run(server: Server, rounds: int, only: str) -> Results:
    rows = []
    with (
        slow_disk() as disk,
        cluster_for(server, disk, [Statement("", "", DATABASE, "")]) as cluster,
    ):
        cluster.client("pgbench", "--initialize", f"--scale={SCALE}", DATABASE)
        for clients in (count for count in TRANSACTIONS if only in str(count)):
            say(f"timing {clients} clients")
            stock, ours = take_turns(rounds, [OFF, ON], partial(_rate, cluster, clients))
            rows.append([str(clients), rate(stock), rate(ours), times(ratio(ours, stock))])
    yield Report("Transactions a second:", ["Clients", "Stock", "pg_furrow", "Faster"], rows)
