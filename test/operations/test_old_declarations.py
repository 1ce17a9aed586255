"""The library serves a database that has not run ALTER EXTENSION pg_furrow UPDATE."""

import psycopg
import pytest
from nodes import Site, rows

from devtools.cluster import one

TABLES = """
    CREATE TABLE t (id int) PARTITION BY RANGE (furrow.hash_code(id));
    CREATE TABLE plain AS SELECT generate_series(1, 100) AS id;
    CREATE INDEX plain_id ON plain USING furrow (id)"""

CLAIMED = "ARRAY(SELECT receipt FROM furrow.claim('q'))"
TABLET = "'t_32768_65536'"

# What a program that was written for 0.1.0 might ask, in order, and the answers.
PROGRAM = {
    "SELECT furrow.reset_stats()": "",
    "SELECT scans_helped = 0 AND stats_reset > now() - '1 h'::interval FROM furrow.stats": True,
    "SELECT s.stats_reset = v.stats_reset FROM furrow.get_stats() s, furrow.stats v": True,
    "SELECT count(*) FROM furrow.convoys FULL JOIN furrow.get_convoys() USING (pid)": 0,
    "SELECT furrow.hash_code(1), furrow.yb_hash_code(1)": (4624, 4624),
    "SELECT * FROM furrow.slices(2) WHERE slice = 1": (1, 32768, 65536),
    "SELECT furrow.check_index('plain_id')": "",
    "SELECT entries, leaf_fill < 1 FROM furrow.index_stats('plain_id')": (100, True),
    "SELECT count(*) FROM furrow.create_tablets('t', 2)": 2,
    "SELECT count(*) FROM furrow.split_tablet('t_00000_32768')": 2,
    "SELECT max(start_hash_code), count(server) FROM furrow.tablets_of('t')": (32768, 0),
    "SELECT count(*) FROM furrow.tablets JOIN furrow.yb_tablet_metadata USING (end_hash_code)": 3,
    f"SELECT furrow.tablet_obstacle({TABLET}), furrow.tablet_options({TABLET})": (None, ""),
    f"SELECT furrow.tablet_definition({TABLET}, 'copy') ~ 'TABLE public.copy'": True,
    f"SELECT count(*) FROM furrow.tablet_properties({TABLET}, 'plain')": 1,
    f"SELECT count(*) FROM furrow.tablet_grants({TABLET}, 'plain')": 3,
    "SELECT furrow.create_queue('q', slices => 1, max_attempts => 1)": "",
    "SELECT furrow.send('q', '1'), furrow.send('q', ARRAY['2'])": (1, [2]),
    "SELECT furrow.send('q', '3'::jsonb), furrow.send('q', ARRAY['4']::jsonb[])": (3, [4]),
    "INSERT INTO furrow_queues.q (payload) VALUES ('5') RETURNING id": 5,
    "SELECT id, key, payload, attempt FROM furrow.claim('q', 1, '1 day')": (1, None, 1, 1),
    f"SELECT furrow.ack('q', {CLAIMED})": 1,
    f"SELECT furrow.extend('q', {CLAIMED}, '1 day')": 1,
    f"SELECT furrow.release('q', {CLAIMED})": 1,
    "SELECT id, payload, attempts FROM furrow.dead_jobs('q')": (4, 4, 1),
    "SELECT name, ready, leased, dead FROM furrow.queues": ("q", 1, 2, 1),
    "SELECT furrow.resend('q', ARRAY[4])": 1,
    "SELECT ready, oldest_age >= '0' FROM furrow.queue_status('q')": (2, True),
    "SELECT furrow.drop_queue('q')": "",
}

# The server calls the others itself, for the program's index and its plain INSERT.
CALLABLE = """
    SELECT relname FROM pg_class WHERE relnamespace = 'furrow'::regnamespace AND relkind = 'v'
    UNION
    SELECT proname FROM pg_proc WHERE pronamespace = 'furrow'::regnamespace
        AND 'internal'::regtype <> ALL (proargtypes) AND prorettype <> 'trigger'::regtype"""

# The C functions that return rows, with arguments for which they return some.
ARGUMENTS = {
    "get_stats": "",
    "get_convoys": "",
    "slices": "3",
    "index_stats": "'plain_id'",
    "tablets_of": "'t'",
    "claim": "'q', 1, '1 day'",
    "dead_jobs": "'q'",
    "queue_status": "'q'",
}

RETURNING_ROWS = """
    SELECT proname, oidvectortypes(proargtypes), proretset, prosrc
    FROM pg_proc JOIN pg_type t ON t.oid = prorettype
    WHERE pronamespace = 'furrow'::regnamespace AND probin IS NOT NULL
        AND (typname = 'record' OR typtype = 'c')"""


@pytest.fixture
def old(coordinator):
    with Site(coordinator, extension=False) as site:
        site.db.execute(f"CREATE EXTENSION pg_furrow VERSION '0.1.0'; {TABLES}")
        yield site.db


@pytest.mark.parametrize("updated", [False, True], ids=["before the update", "after it"])
def test_a_program_for_the_first_release(old, updated):
    for (name,) in rows(old, CALLABLE):
        assert any(f"furrow.{name}" in statement for statement in PROGRAM), name
    if updated:
        old.execute("ALTER EXTENSION pg_furrow UPDATE")
    for statement, answer in PROGRAM.items():
        [row] = rows(old, statement)
        assert (row if len(row) > 1 else row[0]) == answer, statement


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_declaration_with_other_columns(old, name):
    """With fewer, it stands for an earlier release's, and with more for a later one's."""
    functions = {name: rest for name, *rest in rows(old, RETURNING_ROWS)}
    assert functions.keys() == ARGUMENTS.keys()
    types, is_set, symbol = functions[name]

    def call(function):
        with old.transaction(force_rollback=True):
            return old.execute(f"SELECT * FROM {function}({ARGUMENTS[name]})")

    def declared_with(columns):
        with old.transaction(force_rollback=True):
            old.execute(
                f"""CREATE TYPE declared AS ({", ".join(columns)});
                    CREATE FUNCTION other({types}) RETURNS {"SETOF" * is_set} declared
                    AS '$libdir/pg_furrow', '{symbol}' LANGUAGE C"""
            )
            return call("other").fetchall()

    old.execute(
        """SELECT furrow.create_tablets('t', 2); SELECT furrow.create_queue('q', 1, 1);
           SELECT furrow.send('q', ARRAY['1', '2']);
           SELECT furrow.release('q', ARRAY(SELECT receipt FROM furrow.claim('q')))"""
    )
    if name == "get_convoys":
        # A scan is listed if its table is larger than a quarter of shared_buffers.
        old.execute(
            """CREATE UNLOGGED TABLE large (filler text) WITH (fillfactor = 10);
               INSERT INTO large SELECT repeat('x', 800) FROM generate_series(1, 4500);
               BEGIN; DECLARE c CURSOR FOR TABLE large; MOVE 100 c"""
        )

    result = call(f"furrow.{name}")
    columns = [
        f"{column.name} {one(old, 'SELECT format_type(%s, NULL)', column.type_code)}"
        for column in result.description
    ]
    whole = result.fetchall()
    assert whole
    for count in range(1, len(columns)):
        assert declared_with(columns[:count]) == [row[:count] for row in whole]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="library is older"):
        declared_with([*columns, *(f"later{n} bigint" for n in range(50))])
