"""Tells the internal errors that are PostgreSQL's own from those that may be ours."""

import re
from collections import defaultdict
from typing import NamedTuple

import psycopg

from devtools.cluster import one
from devtools.host import ROOT

# TABLESAMPLE picks other rows each time, so an error may need several tries to come again.
REPLAYS = 40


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


def _recurs_without_us(cluster, database, role, error):
    """Runs the statement again, and wants the same error with none of our code on the stack."""
    cluster.log.write_text("")
    settings = {"backtrace_functions": error.function, "role": role, "statement_timeout": "10s"}
    with cluster.connect(settings, database) as db:
        try:
            with db.transaction(force_rollback=True):
                db.execute(error.statement)
        except psycopg.Error as again:
            same = (again.sqlstate, again.diag.source_function) == (error.code, error.function)
            return same and "pg_furrow.so" not in cluster.log.read_text(errors="replace")
    return False


def _drop_furrow_indexes(db):
    commands = """SELECT string_agg(coalesce(
            'ALTER TABLE ' || conrelid::regclass || ' DROP CONSTRAINT ' || quote_ident(conname),
            'DROP INDEX ' || c.oid::regclass), ';')
        FROM pg_class c JOIN pg_am am ON am.oid = relam LEFT JOIN pg_constraint ON conindid = c.oid
        WHERE amname = 'furrow' AND NOT relispartition"""
    db.execute(one(db, commands) or "")


def our_internal_errors(cluster, database, role, errors):
    """Of failures of class XX, returns one for each place that pg_furrow may be to blame for.

    PostgreSQL's own functions raise XX000 for many a bad argument. Such a place is excused only
    if it does so again without the preload and without furrow indexes. This leaves the cluster so.
    """
    by_place = defaultdict(list)
    for error in errors:
        by_place[error.code, error.file, error.function].append(error)

    cluster.start({"shared_preload_libraries": ""})
    with cluster.connect(database=database) as db:
        _drop_furrow_indexes(db)

    def is_excused(alike):
        if alike[0].code != "XX000" or _is_in_our_source(alike[0]):
            return False
        tries = (alike * REPLAYS)[:REPLAYS]
        return any(_recurs_without_us(cluster, database, role, error) for error in tries)

    return [alike[0] for alike in by_place.values() if not is_excused(alike)]
