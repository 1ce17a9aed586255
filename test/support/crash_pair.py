"""The crash rounds' primary and standby: how they are killed, and how they change roles."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import index_work
import psycopg
import pytest
from bare import BareServer
from effort import wait_until
from standby_reader import BACKTRACES, REPLAY_WAITS

from devtools.cluster import one

BOTH = {
    # So few buffers that changed pages reach the files at any moment, and not only at checkpoints.
    "shared_buffers": "2MB",
    # Prefetch stays off unless there are four buffers for each possible backend.
    "max_connections": 15,
    "max_worker_processes": 2,
    "max_wal_senders": 4,
    "jit": "off",
    # Only the sessions that ask for it wait for the standby.
    "synchronous_standby_names": "*",
    "synchronous_commit": "local",
    "wal_init_zero": "off",
    "wal_recycle": "off",
}
STANDBY = {
    **BOTH,
    **BACKTRACES,
    **REPLAY_WAITS,
    "primary_slot_name": "standby",
    "wal_retrieve_retry_interval": "20ms",
}
PATIENT = {"hot_standby_feedback": "on", "max_standby_streaming_delay": -1}
IMPATIENT = {"hot_standby_feedback": "off", "max_standby_streaming_delay": 0}

CATALOGS = """
    pg_class, pg_attribute, pg_type, pg_index, pg_depend, pg_inherits, pg_constraint, pg_trigger,
    pg_statistic, pg_partitioned_table"""

ACTIVITY = """
    SELECT pid, backend_type, state, wait_event, pg_blocking_pids(pid), now() - query_start,
           left(query, 200)
    FROM pg_stat_activity"""


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return "Z", 0
    return state, int(parent)


def kill_all(cluster):
    """The postmaster is held still meanwhile, so that it neither forks nor warns its children."""
    postmaster = int((cluster.data / "postmaster.pid").read_text().split()[0])
    os.kill(postmaster, signal.SIGSTOP)
    try:
        wait_until(lambda: state_and_parent(postmaster)[0] == "T")
        everyone = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        children = [pid for pid in everyone if state_and_parent(pid)[1] == postmaster]
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in children))
    finally:
        cluster.stop(signal.SIGKILL)


def remove_orphans(cluster, db):
    """PostgreSQL never removes the files of a relation whose creation a crash has cut off."""
    # After this, no buffer and no WAL that is still needed refers to them.
    db.execute("CHECKPOINT")
    folder = (cluster.data / one(db, "SELECT pg_relation_filepath('t')")).parent
    known = {str(file) for (file,) in db.execute("SELECT pg_relation_filenode(oid) FROM pg_class")}
    for path in folder.glob("[0-9]*"):
        if path.name.partition("_")[0] not in known:
            path.unlink()


class Pair:
    def __init__(self, primary, standby):
        self.primary = primary
        self.standby = standby
        self.bare = BareServer(primary.server)

    def make_standby(self):
        with self.primary.connect() as db:
            db.execute("SELECT pg_create_physical_replication_slot('standby', true)")
        self.standby.follow(self.primary, {**STANDBY, **PATIENT})

    def await_synchronous_standby(self, db):
        wait_until(lambda: one(db, "SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication"))

    def show_activity(self):
        """Says who waits for what, on each server that still answers."""
        for name, cluster in (("primary", self.primary), ("standby", self.standby)):
            with contextlib.suppress(psycopg.Error), cluster.connect() as db:
                print(f"The {name}:", *db.execute(ACTIVITY), sep="\n")

    def promote(self):
        """The primary must be dead. There is no standby until replace_standby()."""
        with self.standby.connect() as db:
            db.execute("SELECT pg_promote(wait => false)")
            wait_until(lambda: not one(db, "SELECT pg_is_in_recovery()"))
        self.primary, self.standby = self.standby, self.primary

    def replace_standby(self):
        """Also clears away what would make each copy, and each check, slower than the last."""
        with self.primary.connect() as db:
            db.execute(f"VACUUM {CATALOGS}")
            db.execute("ALTER SYSTEM RESET primary_conninfo")
            remove_orphans(self.primary, db)
        shutil.rmtree(self.standby.data)
        self.make_standby()

    def recover_without_the_library(self):
        """Both must be dead. They end up running with the library again."""
        usual = [(each, each.server, each.settings) for each in (self.primary, self.standby)]
        for cluster, _, settings in usual:
            cluster.server = self.bare
            cluster.start({**settings, "shared_preload_libraries": ""})
        for cluster in (self.primary, self.standby):
            # Where the extension exists, PostgreSQL 18 needs the library to plan any join.
            with cluster.connect(database="template1") as db:
                with pytest.raises(psycopg.errors.UndefinedFile):
                    db.execute("LOAD 'pg_furrow'")
                if cluster is self.primary:
                    index_work.catch_up(db)
        assert "redo done" in self.primary.log.read_text()
        for cluster, server, settings in usual:
            cluster.server = server
            cluster.start(settings)
