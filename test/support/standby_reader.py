"""Queries on a standby during crashes, and the few failures that are not pg_furrow's.

Each excuse needs its cause to be shown, and one cause excuses one failure.
"""

import contextlib
import re
from collections import Counter
from threading import Event

import crash_tables
import index_work
import psycopg

from devtools.cluster import configure

# The furrow indexes that this transaction has scanned, with their present files.
SCANNED = """
    SELECT pg_relation_filenode(relation) FROM pg_locks
    WHERE pid = pg_backend_pid() AND pg_stat_get_xact_numscans(relation) > 0
      AND pg_get_indexdef(relation) LIKE '% USING furrow %'"""

CONFLICT = r"\[{pid}\] (ERROR|FATAL): .* due to conflict with recovery.*\n(?P<detail>.*)"

# Only the startup process takes such a lock on a standby.
LOCK_DEADLOCK = r"waits for AccessExclusiveLock on relation .* blocked by process {pid}\."

# With this, the log shows who has failed to open a relation.
BACKTRACES = {"backtrace_functions": "relation_open"}
NOT_OPENED = r"\[{pid}\] ERROR:  {message}\n.*\[{pid}\] BACKTRACE:.*\n(?P<frames>(\t.*\n)+)"

# With this, the log shows for whom replay waits.
REPLAY_WAITS = {"log_recovery_conflict_waits": "on"}
WAITS_FOR_SNAPSHOT = r"recovery still waiting .* on snapshot\n.*Conflicting process.*\b{pid}\b"

# Far longer than a killed primary takes to come back and release its locks.
LOCK_TIMEOUT = "30 s"


def holds_up_replay(standby, pid):
    """Has replay, which holds the primary's locks, waited for this backend's snapshot?"""
    return re.search(WAITS_FOR_SNAPSHOT.format(pid=pid), standby.log.read_text()) is not None


def index_lost_by_planner(standby, pid, error):
    """The OID of an index that PostgreSQL's planner had listed and could not open, if that is the
    error. A call from pg_furrow, or anywhere below one, does not count."""
    missing = re.fullmatch(r"could not open relation with OID (\d+)", str(error))
    logged = missing and re.search(
        NOT_OPENED.format(pid=pid, message=missing[0]), standby.log.read_text()
    )
    if not logged or "pg_furrow.so" in logged["frames"]:
        return None
    callers = re.findall(r"\((\w+)\+0x", logged["frames"])
    # ASan wraps backtrace(), so the frames then begin one call deeper.
    callers = [name for name in callers if name not in ("errfinish", "relation_open", "index_open")]
    return int(missing[1]) if callers[:1] == ["get_relation_info"] else None


class Reader:
    """Serves for one round."""

    def __init__(self, standby, tally):
        self.standby = standby
        self.tally = tally
        self.is_up = Event()
        self.is_up.set()
        self.dropped = set()  # OIDs of indexes that the primary has set about dropping concurrently
        self.too_new = set()  # files of indexes that have had their excuse

    def expect_kill(self):
        """Excuses the loss of one connection. No other is tried until `is_up` is set again."""
        self.is_up.clear()
        self.tally["standby kills"] += 1

    def read(self, stop, rng):
        while not stop.wait(0.01):
            kills = self.tally["standby kills"]
            if not self.is_up.is_set():
                continue
            may_cancel = self.standby.settings["max_standby_streaming_delay"] != -1
            pid = None
            try:
                with contextlib.closing(self.standby.connect()) as db:
                    pid = db.info.backend_pid
                    configure(db, {"furrow.debug_force_prefetch": rng.random() < 0.5})
                    configure(db, {"lock_timeout": LOCK_TIMEOUT})
                    # These must leave no mark that would mislead a claim after a promotion.
                    db.execute("TABLE furrow.queue_metrics; TABLE furrow.queues")
                    while not stop.wait(0.03):
                        self.answer(db, rng)
            except psycopg.Error as error:
                was_killed = self.tally["standby kills"] > kills
                self.tally[self.excuse(error, pid, was_killed, may_cancel)] += 1

    def excuse(self, error, pid, was_killed, may_cancel):
        """Names the cause of an error, or raises it."""
        # An error from the server has a SQLSTATE, and a lost connection has none.
        is_lost = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        if is_lost and was_killed:
            return "connections killed"

        # Logging in reads the catalogs, so replay may cancel that too.
        if pid is None and may_cancel and "due to conflict with recovery" in str(error):
            return "standby conflicts"

        # The server's last message may be lost with the connection, but not from its log.
        if is_lost or error.sqlstate in ("40001", "40P01"):
            log = self.standby.log.read_text()
            conflict = re.search(CONFLICT.format(pid=pid), log)
            # Replay that may wait for ever cancels a query only to break a deadlock with it.
            if conflict and (may_cancel or "deadlock" in conflict["detail"]):
                return "standby conflicts"
            if error.sqlstate == "40P01" and re.search(LOCK_DEADLOCK.format(pid=pid), log):
                return "standby conflicts"

        # See test_stock_replay_and_a_query_wait_for_each_other.
        if error.sqlstate == "55P03" and holds_up_replay(self.standby, pid):
            return "standby conflicts"

        # See test_stock_drops_an_index_under_a_standbys_planner.
        index = index_lost_by_planner(self.standby, pid, error)
        if index is not None and index in self.dropped:
            self.dropped.remove(index)
            return "indexes dropped under the planner"
        raise error

    def answer(self, db, rng):
        """Runs a query through the table and through its indexes, under one snapshot."""
        text, ordered = index_work.query(rng)
        text = text.replace(" FROM t ", f" FROM {rng.choice(['t', 't', *crash_tables.TABLETS])} ")

        def rows(settings):
            configure(db, settings)
            found = db.execute(text).fetchall()
            return found if ordered else sorted(found, key=repr)

        # Otherwise SCANNED would count the scans of earlier transactions.
        db.execute("SELECT pg_stat_force_next_flush()")
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        built = {file for _, file in db.execute(crash_tables.FURROW_INDEXES)}
        expected = rows(index_work.BY_TABLE)
        results = [rows(index_work.BY_BITMAP), rows(index_work.BY_INDEX)]
        scanned = {file for (file,) in db.execute(SCANNED)}
        db.execute("COMMIT")

        if all(result == expected for result in results):
            self.tally["standby answers"] += bool(expected and scanned)
            return

        # As with a B-tree, a build leaves out rows that only a standby's older snapshot sees.
        # Under a LIMIT, later rows take their place.
        too_new = scanned - built - self.too_new
        assert too_new, text
        assert " LIMIT " in text or all(Counter(each) <= Counter(expected) for each in results), (
            text
        )
        self.too_new |= too_new
        self.tally["answers from too new an index"] += 1
