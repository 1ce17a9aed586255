"""A small database for the tests of what prefetch reports, and readers of EXPLAIN's formats."""

import contextlib
import json
import re
from xml.etree import ElementTree

from differential import load
from logs import CheckedCluster
from queries import LOOPS, PARALLEL
from tables import cold_connection

from devtools.cluster import one

ROWS = 2000
FORMATS = ["text", "json", "yaml", "xml"]

PLANNER = {**LOOPS, "enable_memoize": "off", "enable_material": "off"}
WITH_LEADER = {**PARALLEL, "cpu_tuple_cost": 1}
WORKERS_ONLY = {**WITH_LEADER, "parallel_leader_participation": "off"}

# Each row has a block to itself, and they are in no order. So a query reads as many
# blocks of a table as it has rows, and other rows stay cold.
FILL = f"""SELECT id, id AS link, repeat('x', 500) AS pad
           FROM generate_series(1, {ROWS}) id ORDER BY hashint4(id)"""
SPARSE = "WITH (fillfactor = 10)"

SCHEMA = [
    *(f"CREATE TABLE {name} {SPARSE} AS {FILL}" for name in "ab"),
    *(f"ALTER TABLE {name} ADD PRIMARY KEY (id), SET (parallel_workers = 2)" for name in "ab"),
    # Each of its leaves has a few keys.
    f"CREATE TABLE keys AS SELECT id, md5(id::text) || repeat('k', 200) AS key FROM ({FILL}) s",
    f"CREATE INDEX ON keys (key) {SPARSE}",
    """CREATE FUNCTION total(low int, high int) RETURNS bigint LANGUAGE plpgsql STABLE AS
       'BEGIN RETURN (SELECT sum(link) FROM b WHERE id BETWEEN low AND high); END'""",
    """CREATE FUNCTION link_of(wanted int) RETURNS int LANGUAGE plpgsql STABLE AS
       'BEGIN RETURN (SELECT link FROM b WHERE id = wanted); END'""",
    "CREATE FUNCTION opaque(int) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN $1; END'",
]


def scan(low=1, count=200, table="a"):
    return f"SELECT sum(link) FROM {table} WHERE id BETWEEN {low} AND {low + count - 1}"


def probes(low=1, count=200, key="n"):
    keys = f"generate_series({low}, {low + count - 1}) n"
    return f"SELECT sum(link) FROM {keys} JOIN b ON b.id = {key}"


def insert(low=1, count=200):
    return f"""INSERT INTO keys SELECT n, md5('new' || n)
               FROM generate_series({low}, {low + count - 1}) n"""


@contextlib.contextmanager
def small_database(server, more=()):
    with CheckedCluster(server) as cluster:
        load(cluster.create(), [*SCHEMA, *more, "VACUUM (FREEZE, ANALYZE)"])
        yield cluster


def cold(cluster, settings=None):
    """Restarts the server, with no table, index or large value in any cache."""
    return cold_connection(cluster, {**PLANNER, **(settings or {})}, "rit")


def explain(connection, query, layout="json", options="ANALYZE, BUFFERS", **how):
    rows = connection.execute(f"EXPLAIN ({options}, FORMAT {layout}) {query}", **how).fetchall()
    if layout == "json":
        [(parsed,)] = rows
        return json.dumps(parsed)
    return "\n".join(row.decode() if isinstance(row, bytes) else row for (row,) in rows)


def _json_nodes(value):
    if isinstance(value, dict):
        if "Node Type" in value:
            yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else []:
        yield from _json_nodes(each)


def _xml_nodes(output):
    for plan in ElementTree.fromstring(output).findall(".//{*}Plan"):
        yield {each.tag.partition("}")[2].replace("-", " "): each.text for each in plan}


def _yaml_nodes(output):
    """A property belongs to the last node that began in its column."""
    by_column = {}
    for line in output.splitlines():
        indent, name, value = re.fullmatch(r'([ -]*)(?:([^":]+): ?)?(.*)', line).groups()
        if name == "Node Type":
            by_column[len(indent)] = {}
            yield by_column[len(indent)]
        if name and name.startswith("Prefetch"):
            assert len(indent) == max(by_column)
        if name and value and len(indent) in by_column:
            by_column[len(indent)][name] = json.loads(value)
        by_column = {column: node for column, node in by_column.items() if column <= len(indent)}


TEXT_NODE = re.compile(r"( *->  )?(\S.*?) +(\(cost=[^)]*\) )?\((actual .*|never executed)\)")
TEXT_COUNTS = re.compile(r"scans=(\d+) requested=(\d+) used=(\d+) wasted=(\d+) saved=([\d.]+) ms")
COUNTS = ["Scans Helped", "Blocks Requested", "Blocks Used", "Blocks Wasted", "Time Saved"]


def _text_nodes(output):
    node, indent = {}, None
    for line in output.splitlines():
        name, _, value = line.strip().partition(": ")
        if found := TEXT_NODE.fullmatch(line):
            node = {"Node Type": re.split(" using | on ", found[2])[0]}
            if " on " in found[2]:
                node["Alias"] = found[2].split()[-1]
            indent = len(found[1] or "") + 2
            yield node
        elif name == "Prefetch":
            counts = TEXT_COUNTS.fullmatch(value).groups()
            node |= {f"Prefetch {what}": n for what, n in zip(COUNTS, counts, strict=True)}
        elif name == "Prefetch Off":
            node[name] = value
        if name.startswith("Prefetch"):
            assert line.index(name) == indent


def nodes_of(output, layout="json"):
    """Each node's properties, under the names that they have in JSON."""
    if layout == "json":
        return list(_json_nodes(json.loads(output)))
    return list({"text": _text_nodes, "yaml": _yaml_nodes, "xml": _xml_nodes}[layout](output))


def by_name(nodes, what):
    """The property "Prefetch WHAT", by each node's alias, or its type if it has none."""
    found = [
        (node.get("Alias", node["Node Type"]), node[f"Prefetch {what}"])
        for node in nodes
        if f"Prefetch {what}" in node
    ]
    assert len(dict(found)) == len(found)
    return {name: value if what == "Off" else float(value) for name, value in found}


def blocks_used(connection, query):
    """Runs a query, and adds up what EXPLAIN says of it."""
    nodes = nodes_of(explain(connection, query))
    return sum(node.get("Prefetch Blocks Used", 0) for node in nodes)


def warm_indexes(connection):
    indexes = "SELECT oid FROM pg_class WHERE relkind = 'i' AND oid >= 16384"
    one(
        connection,
        f"SELECT sum(pg_prewarm(oid)) FROM ({indexes}) s WHERE oid::regclass::text !~ 'keys'",
    )
