"""Indexes that release 0.1.0 has built, rightly or wrongly, under today's library."""

import re
import signal

import psycopg
from checkup import advice, check
from index_twins import measure
from index_work import (
    BY_INDEX,
    ODD_TYPES,
    REBUILD,
    check_promotion,
    fails,
    same_as_table,
)
from logs import CheckedCluster
from manual import Page

from devtools.cluster import one

# Each table gets an index of its name and "_i". Its k, its index, and what the manual says to do.
TABLES = {
    "plain": ("i", "(k)", None),
    "as_text": ("i::text::citext", "(k)", None),
    "good_range": ("cirange(i::text::citext, NULL)", "(k)", None),
    "sorted": ("ROW(i, 'x')::grown", "(n, k)", None),
    "unchanged": ("ROW(i, 'x')::sku", "(k)", "check"),
    "keyless": ("ROW(i, 'x')::sku", "(k) WITH (store_keys = off)", "check"),
    "keyless_added": ("ROW(i, 'x')::grown", "(k) WITH (store_keys = off)", "check"),
    "dropped_before": ("ROW(i)::trimmed", "(n, k)", "check"),
    "added": ("ROW(i, 'x')::grown", "(k)", "check"),
    "nested": ("ARRAY[ROW(i, 'x')::grown]", "(n, k) WITH (hash_columns = 2)", "check"),
    "dropped": ("ROW(i, md5(i::text))::shrunk", "(n, k)", "check"),
    "unhashable": ("ROW(i)::pointed", "(k)", "check"),
    "padded": ("padded_range(i || ' ', NULL)", "(k)", "replace"),
}
UNIQUE_TABLES = {
    "unique_unchanged": ("ROW(i, 'x')::sku", "(k)", "check"),
    "unique_citext": ("i::text::citext", "(k)", "replace"),
    "unique_domain": ("i::text::mail", "(n, k)", "replace"),
    "unique_varchar": ("i::varchar", "(k)", None),
}
SOUND = {"plain", "as_text", "good_range", "sorted", "unchanged", "keyless", "dropped_before"}
SOUND |= {"unique_unchanged", "unique_varchar"}


def tables(server):
    return TABLES | (UNIQUE_TABLES if server.major >= 18 else {})


def listed_by_the_manual(connection):
    blocks = Page("docs/operations.md").blocks()
    [query] = [block.text for block in blocks if "'replace: " in block.text]
    return {index: action.split(":")[0] for index, action in connection.execute(query)}


def store(cluster):
    with cluster.connect() as db:
        db.execute(
            f"""{ODD_TYPES}; CREATE TYPE grown AS (a int, b text);
                CREATE TYPE shrunk AS (a int, b text); CREATE TYPE pointed AS (a int);
                CREATE TYPE trimmed AS (a int, b int); ALTER TYPE trimmed DROP ATTRIBUTE a"""
        )
        for name, (value, key, _) in tables(cluster.server).items():
            db.execute(
                f"""CREATE TABLE {name} AS SELECT 1 AS n, {value} AS k
                    FROM generate_series(1, 2000) i;
                    CREATE {"UNIQUE" * (name in UNIQUE_TABLES)} INDEX {name}_i
                    ON {name} USING furrow {key}"""
            )
        db.execute(
            """ALTER TYPE grown ADD ATTRIBUTE c int; ALTER TYPE shrunk DROP ATTRIBUTE a;
               ALTER TYPE pointed ADD ATTRIBUTE b point"""
        )


def check_answers(cluster):
    with cluster.connect(BY_INDEX) as db:
        for name in tables(cluster.server).keys() - {"unhashable"}:
            k = "k::text" if name == "as_text" else "k"
            query = f"""SELECT ctid FROM {name}
                WHERE n = 1 AND {k} = (SELECT {k} FROM {name} WHERE ctid = '(0,7)')"""
            assert (f"{name}_i" in same_as_table(db, query)) == (name in SOUND), name
        assert one(db, "SELECT count(*) FROM padded WHERE k = padded_range('7', NULL)") == 1
        assert one(db, "SELECT count(*) FROM unhashable") == 2000


def test_wrong_indexes_are_found_and_give_no_wrong_result(server, release):
    actions = {f"{name}_i": action for name, (*_, action) in tables(server).items() if action}
    with CheckedCluster(release) as cluster, CheckedCluster(server) as standby:
        store(cluster.create())
        with cluster.connect() as db:
            assert listed_by_the_manual(db) == actions

        # Standbys get the new release first. This one is then promoted.
        check_promotion(cluster, standby, while_following=check_answers)

        cluster.stop()
        cluster.server = server
        cluster.start()
        check_answers(cluster)

        # What the first session found out is on the metapage, and in the WAL, which a commit
        # flushes. A crash before that would only have the index examined again.
        with cluster.connect() as db:
            db.execute("CREATE TABLE committed ()")
        cluster.stop(signal.SIGQUIT)
        cluster.start()
        with cluster.connect(BY_INDEX) as db, db.transaction():
            db.execute("SELECT FROM unchanged WHERE k = (7, 'x')::sku")
            assert one(db, "SELECT pg_stat_get_xact_blocks_fetched('unchanged_i'::regclass)") <= 3

        with cluster.connect() as db:
            assert (
                one(db, "SELECT extversion FROM pg_extension WHERE extname = 'pg_furrow'")
                == "0.1.0"
            )
            check_upkeep(db, tables(server))
            db.execute("ALTER EXTENSION pg_furrow UPDATE")
            assert listed_by_the_manual(db) == actions
            for name in tables(server):
                db.execute(f"DROP INDEX {name}_i")


def test_old_index_has_no_cliffs_either(server, release):
    page = "SELECT id FROM k WHERE tenant = 1 AND (at, id) > (2, 29000) ORDER BY at, id LIMIT 5"
    listed = "SELECT id FROM k WHERE tenant = 1 AND at IN (0, 2) AND id IN (3, 29999)"
    with CheckedCluster(release) as cluster:
        with cluster.create().connect() as db:
            db.execute(
                """CREATE TABLE k AS SELECT 1 AS tenant, i % 3 AS at, i AS id, 0 AS n
                   FROM generate_series(1, 30000) i;
                   CREATE INDEX k_i ON k USING furrow (tenant, at, id) INCLUDE (n); ANALYZE k"""
            )
        cluster.stop()
        cluster.server = server
        cluster.start()
        with cluster.connect(BY_INDEX) as db:

            def pages(query):
                same_as_table(db, query)
                return measure(db, query, "k", "k_i").index_pages

            # Only the first column of a row narrows until the extension has its new operators.
            leaves = one(db, "SELECT leaf_pages FROM furrow.index_stats('k_i')")
            assert pages(listed) <= 4
            assert pages(page) <= leaves // 3 + 2
            db.execute("ALTER EXTENSION pg_furrow UPDATE")
            assert pages(page) <= 2

            for _ in range(8):
                db.execute("UPDATE k SET n = n + 1 WHERE id < 3000")
            assert one(db, "SELECT entries FROM furrow.index_stats('k_i')") <= 40000
            one(db, "SELECT furrow.check_index('k_i')")


def test_the_tool_guides_an_upgrade(server, release):
    actions = {name: action for name, (*_, action) in tables(server).items() if action}

    def found(cluster):
        report = check(cluster, "--duration=0", tool=server.tool, status=5)
        indexes = {re.sub(r"public\.|_i$", "", i["name"]): i["action"] for i in report["indexes"]}
        return report["versions"]["library"], advice(report), indexes

    with CheckedCluster(release) as cluster:
        store(cluster.create())
        assert found(cluster) == ("0.1.0", {}, actions)

        # New files under a running server.
        control = release.staged(release.folder("SHAREDIR")) / "extension/pg_furrow.control"
        original = control.read_text()
        try:
            control.write_text(original.replace("0.1.0", "0.2.0"))
            assert found(cluster)[1] == {"update_available": False, "restart_pending": False}
        finally:
            control.write_text(original)

        cluster.server = server
        cluster.start()
        assert found(cluster) == (None, {"update_available": False}, actions)

        # The tool leaves it to a query to examine an index and record the result.
        with cluster.connect() as db:
            db.execute("ALTER EXTENSION pg_furrow UPDATE")
            check(cluster, status=5)
            assert found(cluster) == ("0.2.0", {}, actions)
            db.execute("SELECT FROM unchanged; SELECT FROM added")
        del actions["unchanged"]
        assert found(cluster)[2] == actions | {"added": "reindex"}

        # As on a standby that lacks the new release.
        cluster.server = release
        for preload in ("pg_furrow", ""):
            cluster.start({"shared_preload_libraries": preload})
            version, given, _ = found(cluster)
            assert version == "0.1.0"
            assert (given["library_too_old"], given["files_too_old"]) == (True, True)


def check_upkeep(db, tables):
    for name, (*_, action) in tables.items():
        check = f"SELECT furrow.check_index('{name}_i')"
        again = f"INSERT INTO {name} SELECT * FROM {name} LIMIT 1"
        if action == "replace":
            fails(db, again, REBUILD, "must be rebuilt")
        elif name in UNIQUE_TABLES:
            fails(db, again, psycopg.errors.UniqueViolation)
        else:
            db.execute(again)

        db.execute(f"DELETE FROM {name} WHERE ctid > '(1,0)'")
        db.execute(f"VACUUM (INDEX_CLEANUP ON) {name}")
        if name not in SOUND:
            fails(db, check, REBUILD, "must be rebuilt")
        if action == "replace" or name == "unhashable":
            fails(db, f"REINDEX INDEX {name}_i", psycopg.Error, "would compare|hash")
            continue
        if name not in SOUND:
            db.execute(f"REINDEX INDEX {name}_i")
        db.execute(check)
    if "unique_citext" in tables:
        db.execute("VACUUM FULL unique_citext")
        fails(db, "INSERT INTO unique_citext VALUES (1, 'a'), (1, 'A')", REBUILD)
