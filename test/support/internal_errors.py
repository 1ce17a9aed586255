"""Tells the internal errors that are PostgreSQL's own from those that may be ours."""

import re
from contextlib import closing
from typing import NamedTuple

import psycopg

from devtools.cluster import one
from devtools.host import ROOT

# TABLESAMPLE picks other rows each time, so an error may need several tries to come again.
REPLAYS = 20


class Failure(NamedTuple):
    code: str
    message: str
    function: str
    file: str
    statement: str

    @classmethod
    def of(cls, error, statement):
        report = error.diag
        place = (report.source_function, report.source_file)
        return cls(report.sqlstate, report.message_primary, *place, statement)


def _is_in_our_source(error):
    """The log has no folders, and PostgreSQL has files of the same names."""
    definition = re.compile(rf"^{error.function}\(", re.M)
    return any(definition.search(file.read_text()) for file in ROOT.glob(f"src/**/{error.file}"))


def _drop_furrow_indexes(db):
    commands = """SELECT string_agg(coalesce(
            'ALTER TABLE ' || conrelid::regclass || ' DROP CONSTRAINT ' || quote_ident(conname),
            'DROP INDEX ' || c.oid::regclass), ';')
        FROM pg_class c JOIN pg_am am ON am.oid = relam LEFT JOIN pg_constraint ON conindid = c.oid
        WHERE amname = 'furrow' AND NOT relispartition"""
    db.execute(one(db, commands) or "")


def _recurs_without_us(cluster, database, role, error):
    settings = {"backtrace_functions": error.function, "role": role, "statement_timeout": "10s"}
    settings |= {"furrow.prefetch": "off", "furrow.convoy": "off"}
    start = cluster.log.stat().st_size
    with closing(cluster.connect(settings, database)) as db:
        try:
            db.execute("BEGIN")
            _drop_furrow_indexes(db)
            db.execute(error.statement)
        except psycopg.Error as again:
            same = (again.sqlstate, again.diag.source_function) == (error.code, error.function)
            logged = cluster.log.read_bytes()[start:]
            return same and b"BACKTRACE:" in logged and b"pg_furrow.so" not in logged
    return False


def is_postgresqls_own(cluster, database, role, error):
    """PostgreSQL's own functions raise XX000 for many a bad argument.

    Such an error comes again without prefetch, convoys and furrow indexes, and with none of our
    code on the stack. Ask while no other session is at work, since the indexes get locked, and
    before a restart, since the argument may come from a view of the server's state.
    """
    if error.code != "XX000" or _is_in_our_source(error):
        return False
    return any(_recurs_without_us(cluster, database, role, error) for _ in range(REPLAYS))
