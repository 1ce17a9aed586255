"""Benchmarks. docs/benchmarks.md has the method and the figures."""

from collections.abc import Callable

from bench import (
    backfill,
    cold,
    cold_pgbench,
    compare,
    convert,
    convoy,
    export,
    folders,
    index,
    index_cliffs,
    joins,
    overhead,
    prefetch,
    queue,
    queue_features,
    queue_recipe,
    savings,
    sharing,
    subscriber,
    tablets,
)
from bench.report import Results
from devtools.server import Server

# Each takes the server, the number of rounds, and a text that selects cases.
Benchmark = Callable[[Server, int, str], Results]

# Those whose figures are in docs/benchmarks.md.
PUBLISHED: dict[str, Benchmark] = {
    "cold-scans": cold.scans,
    "cold-probes": cold.probes,
    "cold-reports": cold.reports,
    "cold-writes": cold.writes,
    "cold-capped": cold.capped,
    "cold-local": cold.local,
    "cold-subscriber": subscriber.run,
    "cold-pgbench": cold_pgbench.run,
    "time-saved": savings.run,
    "prefetch-slow": prefetch.slow,
    "prefetch-joins": joins.run,
    "prefetch-local": prefetch.local,
    "prefetch-capped": sharing.capped,
    "convoy-slow": convoy.slow,
    "convoy-cached": convoy.cached,
    "index-builds": index.builds,
    "index-lookups": index.lookups,
    "index-writes": index.writes,
    "index-pages": index.pages,
    "index-conditions": index_cliffs.conditions,
    "index-arrays": index_cliffs.arrays,
    "index-sizes": index_cliffs.sizes,
    "overhead": overhead.run,
    "queue-recipe": queue_recipe.run,
    "queue-drain": queue.drain,
    "queue-steady": queue.steady,
    "queue-empty": queue.empty,
    "queue-features": queue_features.features,
    "queue-send": queue_features.send,
    "queue-wake": queue_features.wake,
    "tablet-lookups": tablets.lookups,
    "backfill": backfill.by_key,
    "convert": convert.convert,
    "place": convert.place,
    "export-one-server": export.one_server,
    "export-nodes": export.nodes,
    "export-memory": export.memory,
    "export-folder": folders.exports,
    "import": folders.imports,
    "compare": compare.run,
}

# These force a plan, need a debug setting or compare with an old release, so they only print.
FOR_DEVELOPERS: dict[str, Benchmark] = {
    "prefetch-cold-index": prefetch.cold_index,
    "prefetch-layouts": prefetch.layouts,
    "prefetch-waste": prefetch.waste,
    "prefetch-clients": sharing.clients,
    "convoy-fractions": convoy.fractions,
    "prefetch-against-release": prefetch.against_release,
    "index-against-release": index_cliffs.inserts_against_release,
    "queue-against-release": queue_features.against_release,
}

BENCHMARKS = PUBLISHED | FOR_DEVELOPERS
