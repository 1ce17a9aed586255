"""Copies of a table whose files a test may damage, with no restart of the server."""

import contextlib
import itertools
import struct
import threading
from signal import SIGQUIT

from logs import CheckedCluster

from devtools.cluster import INDEX_SCANS_ONLY, one
from devtools.host import give_to_server

PAGE = 8192

# Offsets in a page of a furrow index, as in src/index/page.h.
LOWER, UPPER, NSORTED, LEVEL, KIND, RIGHT, LOW, HIGH, SLOTS = 12, 14, 24, 26, 27, 28, 36, 42, 48
SLOT = 6
ROOT = 1

# In a page of PostgreSQL's own.
SPECIAL, LINE_POINTERS = 16, 24

# In a tuple.
OFFSET, INFO, DATA = 4, 6, 8
HAS_NULLS, HAS_VARWIDTHS, KEY_OMITTED, SIZE_MASK = 0x8000, 0x4000, 0x2000, 0x1FFF

NO_BLOCK = 0xFFFFFFFF
LOOP_SECONDS = 30


@contextlib.contextmanager
def without_checksums(server):
    """A cluster that cannot tell a damaged page. ignore_checksum_failure would stop prefetch."""
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            checked = one(connection, "SHOW data_checksums") == "on"
        if checked:
            cluster.stop()
            cluster.client("pg_checksums", "--disable", "--no-sync", cluster.data)
            cluster.start()
        yield cluster


class Image(bytearray):
    """The bytes of a relation."""

    @property
    def blocks(self):
        return len(self) // PAGE

    def get(self, layout, block, offset):
        return struct.unpack_from(layout, self, block * PAGE + offset)[0]

    def put(self, layout, block, offset, value):
        struct.pack_into(layout, self, block * PAGE + offset, value)

    def page(self, block):
        return self[block * PAGE : (block + 1) * PAGE]

    def put_page(self, block, content=b""):
        self.put(f"{PAGE}s", block, 0, content)

    def truncate(self, size):
        del self[size:]

    def point(self, block, tuple_, target):
        """Sets a pivot's child, or the block of an entry's row."""
        self.put("H", block, tuple_, target >> 16)
        self.put("H", block, tuple_ + 2, target & 0xFFFF)

    def target(self, block, tuple_):
        return self.get("H", block, tuple_) << 16 | self.get("H", block, tuple_ + 2)


class ItemImage(Image):
    """Of pages with line pointers."""

    def pointers(self, block):
        return range(LINE_POINTERS, self.get("H", block, LOWER), 4)

    def tuples(self, block):
        return [self.get("H", block, pointer) & 0x7FFF for pointer in self.pointers(block)]


class FurrowImage(Image):
    def nodes(self, level=None):
        """The blocks in the tree, or on one level of it."""
        nodes = [block for block in range(ROOT, self.blocks) if self.get("B", block, KIND) == 0xA5]
        return [block for block in nodes if level in (None, self.get("B", block, LEVEL))]

    def slots(self, block):
        return range(SLOTS, self.get("H", block, LOWER), SLOT)

    def tuple(self, block, slot=SLOTS):
        return self.get("H", block, slot + 4) & ~1

    def child(self, block, slot=SLOTS):
        return self.target(block, self.tuple(block, slot))


class Specimen:
    """A table as it is now, with its one index, whose name is the table's and "_i"."""

    def __init__(self, cluster, table, kind=FurrowImage):
        self.cluster, self.table, self.index, self._kind = cluster, table, f"{table}_i", kind
        with cluster.connect() as connection:
            connection.execute("CHECKPOINT")
            self._frozen = one(
                connection, "SELECT relfrozenxid FROM pg_class WHERE relname = %s", table
            )
            self._forks = {
                (relation, fork): path.read_bytes()
                for relation in (table, self.index)
                for fork in ("", "_fsm", "_vm")
                if (path := self._path(connection, relation, fork)).exists()
            }

    def _path(self, connection, relation, fork):
        query = "SELECT pg_relation_filepath(%s) || %s"
        return self.cluster.data / one(connection, query, relation, fork)

    def image(self):
        return self._kind(self._forks[self.index, ""])

    @contextlib.contextmanager
    def revived(self, image, settings=None):
        """Puts the table back, with this for its index, and yields a new session.

        TRUNCATE makes files of which nothing is in the buffer pool, so they can be overwritten.
        """
        with self.cluster.connect() as connection:
            connection.execute(f"TRUNCATE {self.table}")
            connection.execute(
                "UPDATE pg_class SET relfrozenxid = %s WHERE relname = %s",
                [self._frozen, self.table],
            )
            for (relation, fork), content in {**self._forks, (self.index, ""): image}.items():
                path = self._path(connection, relation, fork)
                path.write_bytes(content)
                give_to_server(path)

        with guarded_session(self.cluster, settings) as connection:
            yield connection


class Relations:
    """Relations as they are now, for sessions that only read them.

    Unlike Specimen, this serves any kind of relation: TRUNCATE leaves a GIN index in the pool.
    """

    _filenodes = itertools.count(1_000_000)

    def __init__(self, cluster, names, damaged, kind):
        self.cluster, self._damaged, self._kind = cluster, damaged, kind
        with cluster.connect() as connection:
            connection.execute("CHECKPOINT")
            self._paths = {
                name: cluster.data / one(connection, "SELECT pg_relation_filepath(%s)", name)
                for name in names
            }

    def image(self):
        return self._kind(self._paths[self._damaged].read_bytes())

    @contextlib.contextmanager
    def revived(self, image, settings=None):
        """Gives each a file of which nothing is in the buffer pool, and yields a new session."""
        with self.cluster.connect() as connection:
            for name, original in self._paths.items():
                path = original.with_name(str(next(self._filenodes)))
                if name == self._damaged:
                    path.write_bytes(image)
                    give_to_server(path)
                else:
                    path.hardlink_to(original)
                connection.execute(
                    "UPDATE pg_class SET relfilenode = %s WHERE oid = %s::regclass",
                    [int(path.name), name],
                )
        with guarded_session(self.cluster, settings) as connection:
            yield connection


@contextlib.contextmanager
def guarded_session(cluster, settings=None):
    """A session whose endless loops and waits come to an end."""
    # Nothing less ends a wait for a page's lock.
    watchdog = threading.Timer(2 * LOOP_SECONDS, cluster.stop, [SIGQUIT])
    watchdog.start()
    timeout = {"statement_timeout": f"{LOOP_SECONDS}s"}
    try:
        with cluster.connect(INDEX_SCANS_ONLY | timeout | (settings or {})) as connection:
            yield connection
    finally:
        watchdog.cancel()
