"""Damage in a B-tree that a scan would not have met does not stop it when it is read ahead."""

import pytest
from damage import DATA, INFO, LOWER, NO_BLOCK, OFFSET, Image, Specimen, without_checksums
from tables import FORCED, stats

from devtools.cluster import IO_MODES

# Offsets in a page of a B-tree, and in its metapage.
SPECIAL, LINE_POINTERS, PREVIOUS, NEXT, LEVEL = 16, 24, 8176, 8180, 8184
ROOT = 32


class BtreeImage(Image):
    def level(self, number):
        """The blocks of a level, from left to right."""
        blocks = [self.get("I", 0, ROOT)]
        while self.get("I", blocks[0], LEVEL) > number:
            first = self.tuples(blocks[0])[self.get("I", blocks[0], NEXT) != 0]
            blocks = [self.target(blocks[0], first)]
        while following := self.get("I", blocks[-1], NEXT):
            blocks.append(following)
        return blocks

    def pointers(self, block):
        return range(LINE_POINTERS, self.get("H", block, LOWER), 4)

    def tuples(self, block):
        return [self.get("H", block, pointer) & 0x7FFF for pointer in self.pointers(block)]


def in_tuples(layout, offset, value):
    def change(image, block):
        for tuple_ in image.tuples(block):
            image.put(layout, block, tuple_ + offset, value)

    return change


def targets(target):
    def change(image, block):
        for tuple_ in image.tuples(block):
            image.point(block, tuple_, block if target is None else target)

    return change


def line_pointers(image, block):
    for pointer in image.pointers(block):
        image.put("H", block, pointer, 0xFFF8)


def links(target):
    def change(image, block):
        for link in (PREVIOUS, NEXT):
            image.put("I", block, link, block if target is None else target)

    return change


def circle(image, block):
    """Every key is to the right of the page, and so is the page."""
    links(None)(image, block)
    image.put("4s", block, image.tuples(block)[0] + DATA + 4, b"    ")


DAMAGE = {
    "zeroed": lambda image, block: image.put_page(block),
    "special space": lambda image, block: image.put("H", block, SPECIAL, 8192),
    "line pointers": line_pointers,
    "lengths of tuples": in_tuples("H", INFO, 0x7FF8),
    "lengths of values": in_tuples("I", DATA, 0x3FFFFFFC),
    "counts of columns": in_tuples("H", OFFSET, 0x2FFF),
    "rows or columns 0": in_tuples("H", OFFSET, 0),
    "targets nowhere": targets(NO_BLOCK),
    "links past the end": links(1 << 20),
    "circle": circle,
}
PARENT_DAMAGE = {"downlinks past the end": targets(1 << 20), "downlinks to itself": targets(None)}


@pytest.fixture(scope="module")
def tree(server):
    """Three levels, with about 20 tuples to a page."""
    with without_checksums(server) as cluster:
        with cluster.connect() as connection:
            connection.execute("""
                CREATE TABLE b AS SELECT i, lpad(i::text, 4, '0') || repeat('x', 350) AS s
                FROM generate_series(1, 2000) i ORDER BY hashint4(i);
                CREATE INDEX b_i ON b (s)""")
            connection.execute("VACUUM (FREEZE) b")
        yield Specimen(cluster, "b", BtreeImage)


def restart(cluster, mode):
    if cluster.settings != IO_MODES[mode]:
        cluster.start(IO_MODES[mode])


def assert_same_as_stock(tree, image, query, count="ALL"):
    loops = {"enable_hashjoin": "off", "enable_mergejoin": "off"}
    results = []
    for settings in ({"furrow.prefetch": "off"}, FORCED):
        with tree.revived(image, loops | settings) as connection:
            before = stats(connection).requested
            with connection.transaction():
                connection.execute(f"DECLARE c CURSOR FOR {query}")
                results.append(connection.execute(f"FETCH {count} c").fetchall())
            assert (stats(connection).requested > before) == (settings is FORCED)
    assert results[0] == results[1] != []


@pytest.mark.parametrize("kind", [*DAMAGE, *PARENT_DAMAGE])
def test_parents_that_a_range_scan_does_not_read(tree, mode, kind):
    restart(tree.cluster, mode)
    image = tree.image()
    for block in image.level(1)[1:-1]:
        (DAMAGE | PARENT_DAMAGE)[kind](image, block)
    for query in ("SELECT i FROM b ORDER BY s", "SELECT s FROM b ORDER BY s DESC"):
        assert_same_as_stock(tree, image, query)


@pytest.mark.parametrize("kind", DAMAGE)
def test_leaf_just_beyond_where_a_scan_or_join_is_abandoned(tree, mode, kind):
    restart(tree.cluster, mode)
    image = tree.image()
    leaves = image.level(0)
    rows = sum(len(image.tuples(leaf)) - 1 for leaf in leaves[:30])
    DAMAGE[kind](image, leaves[30])
    assert_same_as_stock(tree, image, "SELECT i FROM b WHERE s > '0'", rows)

    keys = [f"{i:04}{'x' * 350}" for i in range(3, 2000, 3)]
    join = f"SELECT i FROM unnest(ARRAY{keys}) k JOIN b ON s = k"
    assert_same_as_stock(tree, image, join, rows // 3 - 1)
