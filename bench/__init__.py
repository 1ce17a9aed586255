"""Benchmarks. docs/benchmarks.md has the method and the figures."""

from collections.abc import Callable

from bench import (
    cold,
    cold_pgbench,
    convoy,
    export,
    folders,
    index,
    joins,
    overhead,
    prefetch,
    queue,
    queue_recipe,
    savings,
    sharing,
    subscriber,
)
from bench.report import Results
from devtools.server import Server

# Each takes the server, the number of rounds, and a text that selects cases.
BENCHMARKS: dict[str, Callable[[Server, int, str], Results]] = {
    "cold-scans": cold.scans,
    "cold-scans-local": cold.scans_local,
    "cold-probes": cold.probes,
    "cold-reports": cold.reports,
    "cold-writes": cold.writes,
    "cold-subscriber": subscriber.run,
    "cold-pgbench": cold_pgbench.run,
    "time-saved": savings.run,
    "prefetch-slow": prefetch.slow,
    "prefetch-cold-index": prefetch.cold_index,
    "prefetch-joins": joins.run,
    "prefetch-local": prefetch.local,
    "prefetch-layouts": prefetch.layouts,
    "prefetch-waste": prefetch.waste,
    "prefetch-capped": sharing.capped,
    "prefetch-clients": sharing.clients,
    "prefetch-against-release": prefetch.against_release,
    "convoy-slow": convoy.slow,
    "convoy-cached": convoy.cached,
    "convoy-fractions": convoy.fractions,
    "index-builds": index.builds,
    "index-lookups": index.lookups,
    "index-writes": index.writes,
    "index-pages": index.pages,
    "overhead": overhead.run,
    "queue-recipe": queue_recipe.run,
    "queue-drain": queue.drain,
    "queue-steady": queue.steady,
    "queue-empty": queue.empty,
    "export-one-server": export.one_server,
    "export-nodes": export.nodes,
    "export-memory": export.memory,
    "export-folder": folders.exports,
    "import": folders.imports,
}
