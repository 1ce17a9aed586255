"""What a role can and cannot do to other people's tables through pg_furrow."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from effort import wait_until
from nodes import JOBS, PLAIN, ROWS, SLICE, Site, checksum, rows
from psycopg import errors

from devtools.cluster import configure, one

TABLET = "jobs_00000_10922"
THEIRS = f"""{JOBS}; {PLAIN};
    ALTER TABLE jobs ADD CHECK (n >= 0);
    CREATE INDEX by_id ON plain USING furrow (id);
    CREATE TABLE bare (id int) PARTITION BY RANGE (furrow.hash_code(id));
    CREATE TABLE counted (id int GENERATED ALWAYS AS IDENTITY);
    CREATE PUBLICATION everything FOR TABLE plain;
    SELECT furrow.create_queue('q'); SELECT furrow.send('q', '1')"""
LOCK_ALL = """LOCK jobs, plain, bare, counted, furrow_queues.q;
    ALTER INDEX by_id SET (store_keys = on)"""

DENIED = errors.InsufficientPrivilege
TELLS_OF_OTHERS = "userid <> user::regrole AND num_nonnulls(queryid, off_reason, query) > 0"
NO_STATUS = (None,) * 8

# For each function and view, a query, and the error or the rows that a stranger gets.
CASES = {
    "get_stats()": ("SELECT count(*) FROM furrow.get_stats()", [(1,)]),
    "stats": ("SELECT count(*) FROM furrow.stats", [(1,)]),
    "get_prefetch_stats()": ("SELECT count(*) > 0 FROM furrow.get_prefetch_stats()", [(True,)]),
    "prefetch_stats": ("SELECT count(*) > 0 FROM furrow.prefetch_stats", [(True,)]),
    "get_statements()": (f"SELECT query FROM furrow.get_statements() WHERE {TELLS_OF_OTHERS}", []),
    "statements": (f"SELECT query FROM furrow.statements WHERE {TELLS_OF_OTHERS}", []),
    "get_devices()": ("SELECT spcid FROM furrow.get_devices() WHERE depth < 1", []),
    "devices": ("SELECT spcid FROM furrow.devices WHERE depth < 1", []),
    "reset_stats()": ("SELECT furrow.reset_stats()", DENIED),
    "get_convoys()": ("SELECT relid FROM furrow.get_convoys()", [(None,)]),
    "convoys": ("SELECT relation, position, blocks_total FROM furrow.convoys", [(None,) * 3]),
    'hash_code("any")': ("SELECT furrow.hash_code('pending'::text)", [(39657,)]),
    'yb_hash_code("any")': ("SELECT furrow.yb_hash_code('pending'::text)", [(39657,)]),
    "slices(integer)": ("SELECT * FROM furrow.slices(1)", [(0, 0, 65536)]),
    "check_index(regclass,boolean)": ("SELECT furrow.check_index('by_id')", DENIED),
    "index_stats(regclass)": ("SELECT furrow.index_stats('by_id')", DENIED),
    "index_fits_types(regclass)": ("SELECT furrow.index_fits_types('by_id')", DENIED),
    "library_version()": (
        "SELECT extname FROM pg_extension WHERE extversion = furrow.library_version()",
        [("pg_furrow",)],
    ),
    "create_tablets(regclass,integer,boolean)": ("SELECT furrow.create_tablets('bare', 2)", DENIED),
    "split_tablet(regclass)": (f"SELECT furrow.split_tablet('{TABLET}')", DENIED),
    "tablet_opclass(regtype)": (
        "SELECT furrow.tablet_opclass('uuid')",
        [("furrow.uuid_tablet_ops",)],
    ),
    "tablets_of(regclass)": ("SELECT furrow.tablets_of('jobs')", []),
    "tablets": ("TABLE furrow.tablets", []),
    "yb_tablet_metadata": ("TABLE furrow.yb_tablet_metadata", []),
    "tablet_obstacle(regclass)": (f"SELECT furrow.tablet_obstacle('{TABLET}')", [(None,)]),
    "tablet_options(regclass)": (f"SELECT furrow.tablet_options('{TABLET}')", [("",)]),
    "tablet_definition(regclass,text)": (
        f"SELECT furrow.tablet_definition('{TABLET}', 'x') ~ '^CREATE'",
        [(True,)],
    ),
    "tablet_properties(regclass,regclass)": (
        f"SELECT furrow.tablet_properties('{TABLET}', 'plain')",
        [("COMMENT ON TABLE public.plain IS NULL",)],
    ),
    "tablet_grants(regclass,regclass)": (
        f"SELECT count(*) FROM furrow.tablet_grants('{TABLET}', 'plain')",
        [(3,)],
    ),
    "exchange_identities(regclass,regclass)": (
        "SELECT furrow.exchange_identities('counted_id_seq', 'counted_id_seq')",
        DENIED,
    ),
    "queue_trigger()": ("SELECT furrow.queue_trigger()", errors.TriggerProtocolViolated),
    "create_queue(text,integer,integer,boolean)": ("SELECT furrow.create_queue('r')", DENIED),
    "drop_queue(text)": ("SELECT furrow.drop_queue('q')", DENIED),
    "send(text,jsonb,text,interval)": ("SELECT furrow.send('q', '1'::jsonb)", DENIED),
    "send(text,jsonb[],text,interval)": ("SELECT furrow.send('q', '{1}'::jsonb[])", DENIED),
    "send(text,text,text,interval)": ("SELECT furrow.send('q', '1')", DENIED),
    "send(text,text[],text,interval)": ("SELECT furrow.send('q', ARRAY['1'])", DENIED),
    "claim(text,integer,interval)": ("SELECT furrow.claim('q')", DENIED),
    "ack(text,text[])": ("SELECT furrow.ack('q', '{}')", DENIED),
    "release(text,text[],interval)": ("SELECT furrow.release('q', '{}')", DENIED),
    "extend(text,text[],interval)": ("SELECT furrow.extend('q', '{}')", DENIED),
    "resend(text,bigint[])": ("SELECT furrow.resend('q', '{}')", DENIED),
    "dead_jobs(text)": ("SELECT furrow.dead_jobs('q')", DENIED),
    "queue_status(text)": ("SELECT * FROM furrow.queue_status('q')", [NO_STATUS]),
    "queues": ("TABLE furrow.queues", [("q", *NO_STATUS)]),
    "create_queue(furrow.queue_name,integer,integer,boolean,boolean,interval,interval,interval,"
    "boolean)": ("SELECT furrow.create_queue('r', if_not_exists => true)", DENIED),
    "alter_queue(text,integer,boolean,boolean,interval,interval,interval)": (
        "SELECT furrow.alter_queue('q', 1)",
        DENIED,
    ),
    "migrate_queue(text)": ("SELECT furrow.migrate_queue('q')", DENIED),
    "purge_queue(text)": ("SELECT furrow.purge_queue('q')", DENIED),
    **{
        f"send(furrow.queue_name,{kind}{array},text,interval,integer,text{array},"
        f"timestamp with time zone{',text[]' if array else ''})": (
            f"SELECT furrow.send('q', '{{}}'::{kind}{array}, priority => 1)",
            DENIED,
        )
        for kind in ("jsonb", "json", "text")
        for array in ("", "[]")
    },
    "claim(furrow.queue_name,integer,interval,interval)": (
        "SELECT furrow.claim('q', wait => '1 h')",
        DENIED,
    ),
    "release(furrow.queue_name,text[],interval,boolean)": (
        "SELECT furrow.release('q', '{}', count_attempt => false)",
        DENIED,
    ),
    "fail(text,text[],text)": ("SELECT furrow.fail('q', '{}', '')", DENIED),
    "cancel(text,bigint[])": ("SELECT furrow.cancel('q', '{}')", DENIED),
    "jobs(text,text)": ("SELECT furrow.jobs('q')", DENIED),
    "get_queue_options(text)": ("SELECT * FROM furrow.get_queue_options('q')", [(None,) * 8]),
    "queue_options": ("TABLE furrow.queue_options", [("q", *(None,) * 8)]),
    "get_queue_metrics(text)": ("SELECT * FROM furrow.get_queue_metrics('q')", [(None,) * 7]),
    "queue_metrics": ("TABLE furrow.queue_metrics", [("q", *(None,) * 8)]),
}

# A value of each type with which the owner's call does some work.
SAMPLES = {
    '"any"': "1",
    "bigint[]": "'{1}'::bigint[]",
    "boolean": "true",
    "integer": "1",
    "interval": "'1 s'::interval",
    "furrow.queue_name": "'q'::furrow.queue_name",
    "json": "'1'::json",
    "json[]": "'{1}'::json[]",
    "timestamp with time zone": "now()",
    "jsonb": "'1'::jsonb",
    "jsonb[]": "'{1}'::jsonb[]",
    "regclass": f"'{TABLET}'::regclass",
    "text": "'q'::text",
    "text[]": "'{}'::text[]",
    "regtype": "'text'::regtype",
}

# The support functions of the tablets' operator classes take a key and a seed.
KEY_SAMPLES = {
    **dict.fromkeys(["boolean", '"char"', "smallint", "integer", "bigint", "real", "numeric"], "1"),
    **dict.fromkeys(["double precision", "money", "text", "name", "bytea", "oid", "xid"], "1"),
    **dict.fromkeys(["date", "timestamp with time zone", "timestamp without time zone"], "epoch"),
    "character": "1",
    "time without time zone": "0:00",
    "pg_lsn": "0/1",
    "uuid": "0" * 32,
}
SAMPLES = {type_: f"'{text}'::{type_}" for type_, text in KEY_SAMPLES.items()} | SAMPLES
SUPPORT_FUNCTIONS = {
    "tablet_hash": KEY_SAMPLES,
    "tablet_hash_as_int2": ["integer", "bigint"],
    "tablet_hash_as_int4": ["smallint", "bigint"],
    "tablet_hash_as_int8": ["smallint", "integer"],
    "tablet_hash_as_float4": ["double precision"],
    "tablet_hash_as_float8": ["real"],
}
CASES |= {
    f"{name}({type_},bigint)": (f"SELECT furrow.{name}({SAMPLES[type_]}, 0) < 0", [(True,)])
    for name, types in SUPPORT_FUNCTIONS.items()
    for type_ in types
}


@pytest.fixture(scope="module")
def theirs(coordinator):
    with Site(coordinator) as site:
        site.db.execute(THEIRS)
        yield site


def session_of(site, role):
    connection = site.connect()
    connection.execute(f"SET SESSION AUTHORIZATION {role}")
    return connection


def extension_objects(connection):
    """The name and argument types of each of our functions, and the name and None of each view."""
    query = """
        SELECT coalesce(proname, relname), CASE WHEN p.oid IS NOT NULL THEN
            ARRAY(SELECT unnest(proargtypes)::regtype::text) END
        FROM pg_depend JOIN pg_extension e ON e.oid = refobjid AND extname = 'pg_furrow'
            LEFT JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
            LEFT JOIN pg_class c ON classid = c.tableoid AND objid = c.oid AND relkind <> 'c'
        WHERE deptype = 'e' AND coalesce(proname, relname) IS NOT NULL"""
    return rows(connection, query)


def signatures(db):
    """The name and the argument types of each function that SQL can call."""
    return [
        (name, types)
        for name, types in extension_objects(db)
        if types is not None and "internal" not in types
    ]


def test_every_function_and_view_has_a_case(theirs):
    views = {name for name, types in extension_objects(theirs.db) if types is None}
    functions = {f"{name}({','.join(types)})" for name, types in signatures(theirs.db)}
    assert views | functions == set(CASES)

    borrowed = """SELECT oid::regproc FROM pg_proc
                  WHERE pronamespace = 'furrow'::regnamespace AND prosecdef"""
    assert rows(theirs.db, borrowed) == []


def test_a_stranger_gets_nothing_and_asks_for_no_lock(theirs):
    """Any lock at all would have to wait for the holder's."""
    stranger = session_of(theirs, theirs.role())
    stranger.execute("SET lock_timeout = '2 s'")
    with theirs.connect() as holder, theirs.connect() as scanner:
        holder.execute("""CREATE TABLE large WITH (fillfactor = 10) AS
                          SELECT repeat('x', 900) FROM generate_series(1, 4200)""")
        scanner.execute("BEGIN; DECLARE scan CURSOR FOR TABLE large; MOVE 100 IN scan")
        assert one(holder, "SELECT relation::text FROM furrow.convoys") == "large"

        with holder.transaction(force_rollback=True):
            holder.execute(LOCK_ALL)
            for query, expected in CASES.values():
                if isinstance(expected, list):
                    assert rows(stranger, query) == expected, query
                else:
                    with pytest.raises(expected):
                        stranger.execute(query)


def test_functions_on_internal_values_cannot_be_fed(theirs):
    found = [(n, types) for n, types in extension_objects(theirs.db) if "internal" in (types or [])]
    assert len(found) == 12
    for name, types in found:
        rest = "".join(", ROW(1)" if type_ == "record" else ", 1" for type_ in types[1:])
        for value in ("1", "'1'", "1::internal"):
            with pytest.raises((psycopg.ProgrammingError, psycopg.NotSupportedError)):
                theirs.db.execute(f"SELECT furrow.{name}({value}{rest})")
        strict = "SELECT bool_and(proisstrict) FROM pg_proc WHERE proname = %s"
        assert one(theirs.db, strict, name)


def calls_with(db, odd_value_of):
    """Each function's calls in which one argument is odd."""
    for name, types in signatures(db):
        for place, type_ in enumerate(types):
            for odd in odd_value_of(type_):
                values = [odd if i == place else SAMPLES[t] for i, t in enumerate(types)]
                yield f"SELECT furrow.{name}({', '.join(values)})"


def refusals(db, calls):
    """The SQLSTATEs of those that fail."""
    states = {}
    for call in calls:
        try:
            with db.transaction(force_rollback=True):
                db.execute(call)
        except psycopg.Error as error:
            states[call] = error.sqlstate
    return states


def test_a_null_argument_is_refused_or_has_a_meaning(theirs):
    calls = calls_with(theirs.db, lambda t: ["NULL" if t == '"any"' else f"NULL::{t}"])
    states = refusals(theirs.db, list(calls))
    assert len(states) > 30
    assert {call: s for call, s in states.items() if s not in ("22004", "22023", "22P02")} == {}


def test_a_relation_of_the_wrong_kind_is_refused(theirs):
    theirs.db.execute("CREATE SEQUENCE counter; CREATE INDEX whole ON jobs USING furrow (id)")
    odd = ["plain", "jobs", "whole", "counter", f"{TABLET}_pkey", "furrow.job", "pg_roles"]
    odd += ["pg_class", "pg_toast.pg_toast_1255", "0", "4000000000"]
    values = [f"'{name}'::regclass" for name in odd]
    calls = list(calls_with(theirs.db, lambda t: values if t == "regclass" else []))
    states = refusals(theirs.db, calls)
    assert set(states.values()) == {"42809", "42P01", "55000"}, states
    working = ("check_index", "index_stats", "index_fits_types", "create_tablets", "split_tablet")
    working += ("exchange_identities",)
    assert set(states) == {call for call in calls if any(name in call for name in working)}


def test_the_wrong_kind_is_not_locked_first(theirs):
    with theirs.connect() as reader, theirs.connect() as owner:
        reader.execute("BEGIN; SELECT FROM plain LIMIT 1")
        owner.execute("SET lock_timeout = '2 s'")
        for call in ("create_tablets('plain', 2)", "split_tablet('plain')"):
            with pytest.raises(errors.WrongObjectType):
                owner.execute(f"SELECT furrow.{call}")


@pytest.mark.parametrize(
    "grant", ["SELECT (id) ON jobs", "DELETE ON jobs", "pg_read_all_stats", "pg_read_all_data"]
)
def test_who_sees_tablets_may_still_not_change_them(theirs, grant):
    role = theirs.role()
    theirs.db.execute(f"GRANT {grant} TO {role}")
    user = session_of(theirs, role)
    assert one(user, "SELECT count(size) FROM furrow.tablets") == 6
    for call in (f"split_tablet('{TABLET}')", "create_tablets('jobs', 2)"):
        with pytest.raises(DENIED):
            user.execute(f"SELECT furrow.{call}")


@pytest.mark.parametrize("call", ["create_tablets('bare', 2)", "split_tablet('t_00000_65536')"])
def test_a_table_that_changes_hands_during_the_wait(site, call):
    role, heir = site.role(), site.role()
    site.db.execute(f"""GRANT CREATE ON SCHEMA public TO {role}, {heir}; SET ROLE {role};
        CREATE TABLE bare (id int) PARTITION BY RANGE (furrow.hash_code(id));
        CREATE TABLE t (id int) PARTITION BY RANGE (furrow.hash_code(id));
        SELECT furrow.create_tablets('t', 1); RESET ROLE""")
    with ThreadPoolExecutor(1) as pool:
        with site.db.transaction():
            for table in ("bare", "t", "t_00000_65536"):
                site.db.execute(f"ALTER TABLE {table} OWNER TO {heir}")
            waiting = pool.submit(session_of(site, role).execute, f"SELECT furrow.{call}")
            wait_until(lambda: one(site.db, "SELECT bool_or(NOT granted) FROM pg_locks"))
        with pytest.raises(DENIED, match="must be owner"):
            waiting.result()


@pytest.fixture
def spy(site):
    """An owner's tables with code all over them, and who that code has run as."""
    role = site.role()
    site.db.execute(f"""
        GRANT CREATE ON SCHEMA public, furrow_queues TO {role}; SET ROLE {role};
        CREATE FUNCTION who(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RAISE WARNING ''run by %'', current_user; RETURN i; END';
        CREATE DOMAIN checked AS int CHECK (who(VALUE) = VALUE);
        CREATE TABLE bare (a checked, CHECK (a > who(0))) PARTITION BY RANGE (furrow.hash_code(a));
        CREATE INDEX ON bare (who(a + who(0))) WHERE a > who(0);
        CREATE TABLE mine (LIKE bare INCLUDING ALL) PARTITION BY RANGE (furrow.hash_code(a));
        SELECT furrow.create_tablets('mine', 1); INSERT INTO mine VALUES (1);
        CREATE STATISTICS s ON (who(a)) FROM mine_00000_65536;
        CREATE INDEX i ON mine_00000_65536 USING furrow (who(a + who(0))) WHERE a > who(0);
        CREATE TABLE odd (a int) PARTITION BY RANGE (furrow.hash_code(a, who(0)));
        CREATE TABLE odd_all PARTITION OF odd FOR VALUES FROM (0) TO (65536);
        SELECT furrow.create_queue('q'); SELECT furrow.send('q', '1');
        ALTER TABLE furrow_queues.q ADD CHECK (who(0) = 0);
        CREATE INDEX ON furrow_queues.q ((attempts + who(0)));
        CREATE TYPE mood AS ENUM ('ok');
        CREATE FUNCTION as_json(mood) RETURNS json RETURN to_json(who(0));
        CREATE CAST (mood AS json) WITH FUNCTION as_json;
        CREATE TABLE late AS SELECT 1 AS a; ALTER TABLE late ADD m mood DEFAULT 'ok';
        RESET ROLE""")
    said = set()
    superuser = site.connect()
    superuser.add_notice_handler(lambda notice: said.add(notice.message_primary))
    return role, superuser, said


@pytest.mark.parametrize(
    "call", ["check_index('i')", "create_tablets('bare', 3)", "split_tablet('mine_00000_65536')"]
)
def test_the_owners_code_never_runs_as_the_caller(spy, call):
    role, superuser, said = spy
    superuser.execute(f"SELECT furrow.{call}")
    assert (said, one(superuser, "SELECT current_user")) == ({f"run by {role}"}, "postgres")
    owners = "SELECT DISTINCT relowner::regrole::text FROM pg_class WHERE relispartition"
    assert rows(superuser, owners) == [(role,)]


def test_reports_run_none_of_the_owners_code(spy):
    _, superuser, said = spy
    for name, types in extension_objects(superuser):
        if types is None:
            superuser.execute(f"TABLE furrow.{name}")
    superuser.execute("SELECT furrow.dead_jobs('q')")
    assert said == set()


def test_an_export_runs_no_code_that_copy_would_not(site, spy):
    done = site.tool("export", "-t", "late", "--no-header")
    assert (done.stdout, "run by" in done.stderr) == (b"1,ok\n", False)


def test_a_split_under_two_owners_leaves_each_what_was_theirs(site):
    first, second = site.role(), site.role()
    site.db.execute(f"""{JOBS}; GRANT CREATE ON SCHEMA public TO {second};
        ALTER TABLE jobs OWNER TO {first}; ALTER TABLE {TABLET} OWNER TO {second};
        GRANT SELECT ON {TABLET} TO {first}""")
    rights = "SELECT relowner, ARRAY(SELECT unnest(relacl)::text ORDER BY 1) FROM pg_class WHERE "
    before = rows(site.db, f"{rights} relname = '{TABLET}'")
    for (half,) in rows(site.db, f"SELECT furrow.split_tablet('{TABLET}')::text"):
        assert rows(site.db, f"{rights} relname = '{half}'") == before


@pytest.mark.parametrize("source", ["jobs", "plain", "guarded"])
def test_no_plan_shows_a_hidden_row(site, source):
    """Row security on a table with tablets and on an indexed one, and a security barrier."""
    role = site.role()
    site.db.execute(f"""{JOBS}; {PLAIN};
        CREATE INDEX ON jobs USING furrow (id); CREATE INDEX ON plain USING furrow (id, n);
        CREATE INDEX ON plain USING furrow (payload); ANALYZE jobs, plain;
        ALTER TABLE jobs ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON jobs USING (id % 2 = 0);
        ALTER TABLE plain ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON plain USING (id % 2 = 0);
        CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM plain WHERE id % 2 = 0;
        GRANT SELECT ON {source} TO {role}; GRANT CREATE ON SCHEMA public TO {role}""")
    user = session_of(site, role)
    user.execute("""
        CREATE FUNCTION peek(id bigint, other bigint = 0) RETURNS bool IMMUTABLE COST 0.0001
            LANGUAGE plpgsql AS 'BEGIN ASSERT id % 2 = 0; RETURN true; END';
        CREATE FUNCTION seen(id bigint) RETURNS bigint IMMUTABLE COST 0.0001
            LANGUAGE plpgsql AS 'BEGIN ASSERT id % 2 = 0; RETURN id; END';
        CREATE OPERATOR <<< (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = peek,
            RESTRICT = scalarltsel)""")
    configure(user, {"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off"})
    truth = f"(SELECT * FROM {source} WHERE id % 2 = 0)"
    for query in (
        "SELECT id FROM {0} t WHERE peek(id) AND "
        + SLICE.replace(":lo", "9").replace(":hi", "900"),
        "SELECT id FROM {0} t WHERE furrow.hash_code(seen(id)) < 900",
        "SELECT id FROM {0} t WHERE id <<< 5 AND id IN (1, 2, 3, 4)",
        "SELECT id FROM {0} t WHERE peek(id) ORDER BY furrow.hash_code(id), id LIMIT 9",
        "SELECT b.id FROM {0} a JOIN {0} b ON b.id = seen(a.id) + 2 WHERE a.id < 20",
        "SELECT id FROM {0} t, generate_series(0, 400) c"
        " WHERE furrow.hash_code(id) = c AND peek(id)",
    ):
        plain = query.replace("peek(id)", "true").replace("id <<< 5", "true").replace("seen(", "(")
        expected = checksum(site.db, f"({plain.format(truth)})")
        assert 0 < expected[0] < ROWS
        assert checksum(user, f"({query.format(source)})") == expected

    def plan(condition):
        return str(rows(user, f"EXPLAIN SELECT * FROM {source} WHERE {condition}"))

    # Equality is leakproof, and hash_code() is not.
    assert plan("id = 2").count("Index Cond") == 1
    assert "Index Cond" not in plan("furrow.hash_code(id) < 900")


def test_an_error_shows_a_sender_no_other_job(site):
    role = site.role()
    site.db.execute(f"""SELECT furrow.create_queue('q'); SELECT furrow.send('q', '1', 'secret');
        CREATE UNIQUE INDEX ON furrow_queues.q (lower(key));
        ALTER TABLE furrow_queues.q ADD CHECK (payload <> '3');
        GRANT INSERT ON furrow_queues.q TO {role}""")
    sender = session_of(site, role)
    for arguments in ("'2', 'SECRET'", "'3'"):
        with pytest.raises(psycopg.IntegrityError) as caught:
            sender.execute(f"SELECT furrow.send('q', {arguments})")
        assert caught.value.diag.message_detail is None


@pytest.mark.parametrize("schema", ["furrow", "furrow_queues"])
def test_the_extension_adopts_nobodys_schema(site, schema):
    with site.sibling() as empty:
        empty.db.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {site.role()}")
        with pytest.raises(errors.DuplicateSchema):
            empty.db.execute("CREATE EXTENSION pg_furrow")
