"""The extension and the tool, under a search_path whose first schemas shadow all that they use."""

import re

import psycopg
import pytest
from nodes import JOBS, PLAIN, ROWS, Site, checksum, lines, rows

from devtools.cluster import one
from devtools.host import ROOT

SOURCES = ("sql/*/*.sql", "cli/**/*.c", "src/tablet/*.c", "src/queue/*.c")
PATH = "pg_temp, trap, pg_catalog, public, furrow"

# Each shadow fails when it is used. Functions of "any" get those that would be the better match.
SHADOWS = """
    WITH functions (name, arguments, result) AS (
        SELECT proname, oidvectortypes(proargtypes), prorettype::regtype FROM pg_proc
        WHERE proname = ANY (%(words)s) AND pronamespace = 'pg_catalog'::regnamespace
        UNION SELECT 'operator' || oid, concat_ws(', ', oprleft::regtype, oprright::regtype),
            oprresult FROM pg_operator WHERE oprname = ANY (%(operators)s) AND oprleft <> 0
        UNION SELECT name, arguments, 'text'
        FROM unnest('{format, concat, concat_ws, hash_code, yb_hash_code}'::name[]) name,
            unnest(ARRAY['bigint', 'VARIADIC text[]', 'text, anyelement',
                'text, anyelement, anycompatible']) arguments
    ), possible AS (
        SELECT * FROM functions
        WHERE concat(arguments, ' ', result) !~ '"any"|internal|cstring|trigger|handler'
    )
    SELECT format('CREATE FUNCTION trap.%%I(%%s) RETURNS %%s IMMUTABLE LANGUAGE plpgsql AS %%L',
        name, arguments, result, format('BEGIN RAISE ''trapped by %%s''; END', name)) FROM possible
    UNION ALL SELECT format('CREATE OPERATOR trap.%%s (LEFTARG = %%s, RIGHTARG = %%s,
        FUNCTION = trap.%%I)', oprname, oprleft::regtype, oprright::regtype, name)
    FROM pg_operator JOIN possible ON name = 'operator' || oid"""
TYPES_AND_CATALOGS = """
    SELECT format('CREATE TABLE %%s.%%I (trapped point)', %(schema)s::text, typname) FROM pg_type
    WHERE typname = ANY (%(words)s) AND typnamespace = 'pg_catalog'::regnamespace"""
OPERATORS = [
    "=",
    "<>",
    "<",
    "<=",
    ">",
    ">=",
    "+",
    "-",
    "*",
    "/",
    "||",
    "~",
    "!~",
    "->",
    "->>",
    "?|",
]

SLICE = (
    "furrow.hash_code(id) OPERATOR(pg_catalog.>=) :lo "
    "AND furrow.hash_code(id) OPERATOR(pg_catalog.<) :hi"
)


def shadow(db, query, **more):
    text = " ".join(path.read_text() for pattern in SOURCES for path in ROOT.glob(pattern))
    words = sorted({*re.findall("[a-z_0-9]+", text), "tid", "int4", "int8"})
    made = db.execute(query, {"words": words, "operators": OPERATORS, **more}).fetchall()
    db.execute("; ".join(statement for (statement,) in made))


def set_traps(site):
    """Catches every later connection."""
    site.db.execute("""CREATE SCHEMA trap; SET check_function_bodies = off""")
    shadow(site.db, SHADOWS)
    shadow(site.db, TYPES_AND_CATALOGS, schema="trap")
    site.db.execute(f"ALTER DATABASE {site.name} SET search_path = {PATH}")


@pytest.fixture(scope="module")
def trapped(coordinator):
    """The extension is created after the traps, and under them."""
    with Site(coordinator, extension=False) as site:
        set_traps(site)
        site.connect().execute("CREATE EXTENSION pg_furrow")
        site.db.execute(f"{JOBS}; {PLAIN}")
        yield site


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1 = 1",
        "SELECT '(0,1)'::pg_catalog.tid >= '(0,1)'",
        "SELECT format('%s', 1)",
        "SELECT quote_ident('a')",
        "SELECT 1::text",
        "SELECT relname FROM pg_class",
    ],
)
def test_the_traps_work(trapped, query):
    trapped.db.execute(query)
    with pytest.raises(psycopg.Error, match=r"trapped|not unique|cannot cast|does not exist"):
        trapped.connect().execute(query)


def test_nothing_of_the_extension_is_bound_to_a_trap(trapped):
    bound = """SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
               WHERE (pg_identify_object(refclassid, refobjid, 0)).schema = 'trap'
                   AND (pg_identify_object(classid, objid, 0)).identity ~ 'furrow'"""
    assert rows(trapped.db, bound) == []


def test_every_function_and_view(trapped):
    db = trapped.connect()
    db.execute("SET search_path = pg_catalog")
    shadow(db, TYPES_AND_CATALOGS, schema="pg_temp")
    db.execute("RESET search_path")

    receipts = "ARRAY(SELECT receipt FROM furrow.claim('q'))"
    tablet = "'public.t_00000_32768'"
    script = [
        "CREATE TABLE public.t (id int, CHECK (id IS NOT NULL))"
        " PARTITION BY RANGE (furrow.hash_code(id))",
        "SELECT furrow.create_tablets('public.t', 2, true), furrow.slices(2)",
        "INSERT INTO public.t SELECT furrow.yb_hash_code(1)",
        "CREATE INDEX i ON public.plain USING furrow (id)",
        "SELECT furrow.check_index('public.i'), furrow.index_stats('public.i')",
        "SELECT furrow.index_fits_types('public.i'), furrow.library_version()",
        f"SELECT furrow.tablet_obstacle({tablet}), furrow.tablet_options({tablet})",
        f"SELECT furrow.tablet_definition({tablet}, 'x'), furrow.tablets_of('public.t')",
        f"SELECT furrow.tablet_properties({tablet}, 0), furrow.tablet_grants({tablet}, 0)",
        f"SELECT furrow.split_tablet({tablet})",
        "CREATE TABLE public.h (id int, up int) PARTITION BY HASH (id furrow.int4_tablet_ops)",
        "SELECT furrow.create_tablets('public.h', 2, true), furrow.tablet_opclass('int')",
        "ALTER TABLE public.h ADD FOREIGN KEY (up) REFERENCES public.h",
        "SELECT furrow.split_tablet('public.h_00000_32768'); DROP TABLE public.h",
        "CREATE TABLE public.c (id int GENERATED ALWAYS AS IDENTITY)",
        "SELECT furrow.exchange_identities('public.c_id_seq', 'public.c_id_seq')",
        "SELECT furrow.tablet_hash(1, 0), furrow.tablet_hash_as_int2(1, 0)",
        "SELECT furrow.tablet_hash_as_int4(3000000000, 0), furrow.tablet_hash_as_int8(1, 0)",
        "SELECT furrow.tablet_hash_as_float4('1', 0), furrow.tablet_hash_as_float8('1', 0)",
        "SELECT furrow.create_queue('q', max_attempts => 1, notify => true)",
        "SELECT furrow.send('q', '1'), furrow.send('q', ARRAY['2', '3'])",
        "INSERT INTO furrow_queues.q (payload) VALUES ('4')",
        f"SELECT furrow.ack('q', {receipts}), furrow.extend('q', {receipts})",
        f"SELECT furrow.release('q', {receipts})",
        "SELECT furrow.resend('q', ARRAY(SELECT id FROM furrow.dead_jobs('q')))",
        "SELECT furrow.queue_status('q')",
        "SELECT furrow.create_queue('r', history => '1 h'), furrow.migrate_queue('r')",
        "SELECT furrow.send('r', '1'::pg_catalog.json, 'k'), furrow.fail('r', '{}', '')",
        "SELECT furrow.alter_queue('r', ordered => true, history => '0'), furrow.jobs('r')",
        "SELECT furrow.get_queue_options('r'), furrow.get_queue_metrics('r')",
        "TABLE furrow.queue_options; TABLE furrow.queue_metrics",
        "SELECT furrow.cancel('r', '{1}'), furrow.purge_queue('r'), furrow.drop_queue('r')",
        "SELECT furrow.get_stats(), furrow.get_convoys(), furrow.reset_stats()",
        "SELECT furrow.get_prefetch_stats(), furrow.get_statements(), furrow.get_devices()",
        "TABLE furrow.prefetch_stats; TABLE furrow.statements; TABLE furrow.devices",
        "TABLE furrow.stats; TABLE furrow.convoys; TABLE furrow.yb_tablet_metadata",
    ]
    ending = "SELECT furrow.drop_queue('q')"
    counts = "SELECT ready, leased, dead FROM furrow.queues"
    listing = "TABLE furrow.tablets"
    for statement in script:
        db.execute(statement)
    assert (rows(db, counts), len(rows(db, listing))) == ([(2, 1, 0)], 9)
    db.execute(ending)

    # Only the server calls the functions on "internal", and the trigger.
    public = """
        SELECT proname FROM pg_proc WHERE pronamespace = 'furrow'::regnamespace
            AND 'internal'::regtype <> ALL (proargtypes) AND prorettype <> 'trigger'::regtype
        UNION SELECT relname FROM pg_class
        WHERE relnamespace = 'furrow'::regnamespace AND relkind = 'v'"""
    called = set(re.findall(r"furrow\.(\w+)", " ".join([*script, ending, counts, listing])))
    called.remove("int4_tablet_ops")
    assert called == {name for (name,) in rows(trapped.db, public)}


def test_slices_and_pruning(trapped):
    trapped.db.execute("CREATE INDEX ON jobs USING furrow (id)")
    db = trapped.connect()
    db.execute("SET enable_seqscan = off")
    for condition in (
        SLICE.replace(":lo", "9::smallint").replace(":hi", "900"),
        "id OPERATOR(pg_catalog.=) 7",
    ):
        query = f"SELECT id FROM public.jobs WHERE {condition}"
        assert str(rows(db, f"EXPLAIN {query}")).count("Index Cond") == 1
        assert sorted(rows(db, query)) == sorted(rows(trapped.db, query)) != []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-t", "plain"], "by ctid range"),
        (["-t", "plain", "--key", "id", "-F", "jsonl"], "by hash slice"),
        (["-t", "jobs", "--slices", 18, "--where", "id IS NOT NULL"], "by tablet into 1"),
        (["-t", "jobs", "--key", "id", "--yugabyte"], "by tablet into 6"),
        (["-c", f"SELECT id FROM jobs WHERE {SLICE}"], "by tablet into 6"),
    ],
)
def test_export(trapped, arguments, said):
    done = trapped.tool("export", "--no-header", *arguments)
    assert (len(set(lines(done.stdout))), said in done.stderr) == (ROWS, True), done.stderr


def test_export_of_huge_values_and_through_the_parent(trapped):
    role = trapped.role()
    trapped.db.execute(f"""GRANT SELECT ON jobs TO {role}; GRANT USAGE ON SCHEMA trap TO {role};
        CREATE TABLE huge (v text); ALTER TABLE huge ALTER v SET STORAGE external;
        INSERT INTO huge SELECT repeat('x', 200000) FROM generate_series(1, 8)""")
    assert "into 8 pieces" in trapped.tool("export", "-t", "huge").stderr
    assert len(lines(trapped.tool("export", "-t", "jobs", "-U", role).stdout)) == ROWS + 1


def test_place_run_and_export_with_traps_on_the_nodes_too(trapped, node_clusters):
    for name, cluster in zip("ab", node_clusters, strict=False):
        set_traps(trapped.add_node(name, cluster))
    before = checksum(trapped.db, "jobs")
    for servers in ("a", "a,b"):
        trapped.tool("place", "-t", "jobs", "--servers", servers)
    assert checksum(trapped.db, "jobs") == before
    assert b"(6 rows)" in trapped.tool("tablets", "-vt", "jobs").stdout

    done = trapped.tool(
        "export", "-t", "jobs", "-j", 12, "--where", "id IS NOT NULL", "--single-point"
    )
    assert (len(lines(done.stdout)), "on 2 nodes" in done.stderr) == (ROWS + 1, True)

    for table in ("plain", "jobs"):
        command = ["run", "--name", table, "--slices", 8]
        command += ["-c", f"UPDATE {table} SET n = 1 WHERE {SLICE}"]
        trapped.tool(*command)
        assert one(trapped.db, f"SELECT sum(n) FROM {table}") == ROWS
        assert "forgot" in trapped.tool(*command, "--forget").stderr
