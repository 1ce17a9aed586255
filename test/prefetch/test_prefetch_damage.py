"""Damage that a statement would not have met does not stop it when it is read ahead."""

import pytest
from damage import (
    DATA,
    INFO,
    NO_BLOCK,
    OFFSET,
    SPECIAL,
    ItemImage,
    Relations,
    Specimen,
    without_checksums,
)
from queries import BITMAPS, only_scans
from tables import FORCED, stats

from devtools.cluster import IO_MODES, one

# Offsets in a page of a B-tree, and in its metapage.
PREVIOUS, NEXT, LEVEL = 8176, 8180, 8184
ROOT = 32


class BtreeImage(ItemImage):
    def level(self, number):
        """The blocks of a level, from left to right."""
        blocks = [self.get("I", 0, ROOT)]
        while self.get("I", blocks[0], LEVEL) > number:
            first = self.tuples(blocks[0])[self.get("I", blocks[0], NEXT) != 0]
            blocks = [self.target(blocks[0], first)]
        while following := self.get("I", blocks[-1], NEXT):
            blocks.append(following)
        return blocks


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
    "targets past the end": targets(1 << 20),
    "links past the end": links(1 << 20),
    "circle": circle,
}
PARENT_DAMAGE = {"downlinks to itself": targets(None)}


@pytest.fixture(scope="module")
def unchecked(server):
    with without_checksums(server) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def tree(unchecked):
    """Three levels, with about 20 tuples to a page."""
    with unchecked.connect() as connection:
        connection.execute("""
            CREATE TABLE b AS SELECT i, lpad(i::text, 4, '0') || repeat('x', 350) AS s
            FROM generate_series(1, 2000) i ORDER BY hashint4(i);
            CREATE INDEX b_i ON b (s)""")
        connection.execute("VACUUM (FREEZE) b")
    return Specimen(unchecked, "b", BtreeImage)


def restart(cluster, mode):
    if cluster.settings != IO_MODES[mode]:
        cluster.start(IO_MODES[mode])


def assert_same_as_stock(tree, image, query, count="ALL", scans=None):
    loops = {"enable_hashjoin": "off", "enable_mergejoin": "off"}
    results = []
    for settings in ({"furrow.prefetch": "off"}, FORCED):
        with tree.revived(image, loops | (scans or {}) | settings) as connection:
            before = stats(connection).requested
            with connection.transaction():
                connection.execute(f"DECLARE c NO SCROLL CURSOR FOR {query}")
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

    # The LIMIT leaves nothing but leaves to read ahead.
    assert_same_as_stock(tree, image, "SELECT i FROM b WHERE s > '0' LIMIT 1", scans=BITMAPS)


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


# Offsets in a page of a GIN index, and in its metapage.
RIGHT_LINK, CHILDREN, FLAGS, POSTING_ITEMS = 8184, 8188, 8190, 32
PENDING_HEAD, PENDING_PAGES = 24, 36
GIN_DATA, GIN_LEAF = 1, 2
ENTRY_ROOT = 1


class GinImage(ItemImage):
    def rightward(self, block):
        blocks = [block]
        while (following := self.get("I", blocks[-1], RIGHT_LINK)) != NO_BLOCK:
            blocks.append(following)
        return blocks

    def posting_root(self):
        [root] = [n for n in range(1, self.blocks) if self.get("H", n, FLAGS) & 3 == GIN_DATA]
        return root

    def posting_items(self, block):
        return range(POSTING_ITEMS, POSTING_ITEMS + 10 * self.get("H", block, CHILDREN), 10)


@pytest.fixture(scope="module")
def gin(unchecked):
    """Three levels of entries, a posting tree for "all", and a pending list.

    Only the index is ever cold.
    """
    with unchecked.connect() as connection:
        connection.execute("""
            CREATE TABLE g AS SELECT i, CASE
                WHEN i IN (2001, 60000) THEN 'all rare' WHEN i > 2000 THEN 'all'
                ELSE 'k' || lpad(i::text, 4, '0') || repeat('x', 350) END::tsvector AS words
            FROM generate_series(1, 60000) i;
            CREATE INDEX g_i ON g USING gin (words)""")
        connection.execute("VACUUM (FREEZE) g")
        connection.execute("""INSERT INTO g SELECT i, ('new p' || repeat('x', 350))::tsvector
                              FROM generate_series(60001, 60600) i""")
    return Relations(unchecked, ["g_i"], "g_i", GinImage)


def assert_same_search(gin, image, search):
    with gin.cluster.connect() as connection:
        connection.execute("SELECT pg_prewarm('g')")
    query = f"SELECT count(*), sum(i) FROM g WHERE words @@ '{search}' HAVING count(*) > 0"
    assert_same_as_stock(gin, image, query, scans=BITMAPS)


def null_keys(image, block):
    """Each key is null, and yet of the category of ordinary keys."""
    for tuple_ in image.tuples(block):
        image.put("H", block, tuple_ + INFO, image.get("H", block, tuple_ + INFO) | 0x8000)
        image.put("16s", block, tuple_ + DATA, b"")


def flags(value):
    return lambda image, block: image.put("H", block, FLAGS, value)


SHARED = ["zeroed", "special space", "line pointers", "lengths of tuples", "lengths of values"]
ENTRY_DAMAGE = {
    **{kind: DAMAGE[kind] for kind in [*SHARED, "targets nowhere"]},
    **PARENT_DAMAGE,
    "downlinks to the root": targets(ENTRY_ROOT),
    "downlinks to the metapage": targets(0),
    "null keys": null_keys,
    "called a leaf": flags(GIN_LEAF),
    "called a posting page": flags(GIN_DATA),
}


@pytest.mark.parametrize("kind", ENTRY_DAMAGE)
def test_gin_entry_parents_that_a_prefix_search_does_not_read(gin, mode, kind):
    restart(gin.cluster, mode)
    image = gin.image()
    parents = image.rightward(image.target(ENTRY_ROOT, image.tuples(ENTRY_ROOT)[0]))
    assert len(parents) > 3
    assert image.get("H", parents[0], FLAGS) == 0
    for block in parents[1:]:
        ENTRY_DAMAGE[kind](image, block)
    assert_same_search(gin, image, "k:*")


def in_posting_lists(offset, value):
    """A leaf's tuple says where its list begins: a row, the length of the rest, and the rest."""

    def change(image, block):
        for tuple_ in image.tuples(block):
            image.put("H", block, tuple_ + image.get("H", block, tuple_ + 2) + offset, value)

    return change


ENTRY_LEAF_DAMAGE = {
    **{kind: DAMAGE[kind] for kind in [*SHARED, "rows or columns 0"]},
    "null keys": null_keys,
    "called a parent": flags(0),
    "lists beyond their tuples": in_tuples("H", 2, 0xFFFE),
    "first rows 0": in_posting_lists(4, 0),
    "lengths of lists": in_posting_lists(6, 0xFFFF),
}


@pytest.mark.parametrize("kind", ENTRY_LEAF_DAMAGE)
def test_gin_leaf_just_beyond_where_a_join_is_abandoned(gin, kind):
    restart(gin.cluster, "buffered")
    image = without_pending_list(gin.image())
    block = ENTRY_ROOT
    while not image.get("H", block, FLAGS) & GIN_LEAF:
        block = image.target(block, image.tuples(block)[0])
    leaves = image.rightward(block)
    rows = sum(len(image.tuples(leaf)) for leaf in leaves[:10]) - 1
    ENTRY_LEAF_DAMAGE[kind](image, leaves[10])

    keys = [f"k{i:04}{'x' * 350}" for i in range(1, 2 * rows)]
    join = f"SELECT i FROM unnest(ARRAY{keys}::tsquery[]) k JOIN g ON words @@ k"
    assert_same_as_stock(gin, image, join, rows - 1, BITMAPS)


def later_children(target):
    def change(image, root):
        for item in image.posting_items(root)[2:]:
            image.point(root, item, root if target is None else target)

    return change


def bounds(byte):
    def change(image, root):
        for item in image.posting_items(root):
            image.put("6s", root, item + 4, byte * 6)

    return change


POSTING_DAMAGE = {
    "downlinks nowhere": later_children(NO_BLOCK),
    "downlinks past the end": later_children(1 << 20),
    "downlinks to itself": later_children(None),
    "downlinks to the entries": later_children(ENTRY_ROOT),
    "least bounds": bounds(b"\0"),
    "greatest bounds": bounds(b"\xff"),
    "some children too many": lambda image, root: image.put("H", root, CHILDREN, 800),
    "more children than fit": lambda image, root: image.put("H", root, CHILDREN, 0xFFFF),
    "circle": lambda image, root: image.put("I", root, RIGHT_LINK, root),
    "link past the end": lambda image, root: image.put("I", root, RIGHT_LINK, 1 << 20),
}


def without_pending_list(image):
    """So that whatever is requested belongs to a tree."""
    image.put("I", 0, PENDING_HEAD, NO_BLOCK)
    image.put("I", 0, PENDING_PAGES, 0)
    return image


@pytest.mark.parametrize("kind", POSTING_DAMAGE)
def test_gin_posting_root_whose_first_downlink_is_all_that_a_search_needs(gin, mode, kind):
    restart(gin.cluster, mode)
    image = without_pending_list(gin.image())
    assert len(image.posting_items(image.posting_root())) > 5
    POSTING_DAMAGE[kind](image, image.posting_root())
    assert_same_search(gin, image, "al:*")

    # With these, nothing can be foreseen for one key, so a second has to show that we were there.
    blind = kind in ("least bounds", "some children too many", "more children than fit")
    assert_same_search(gin, image, "all | rare" if blind else "all")


@pytest.mark.parametrize("kind", ["zeroed", "special space", "called a parent"])
def test_gin_posting_leaves_that_a_search_jumps_over(gin, mode, kind):
    restart(gin.cluster, mode)
    image = without_pending_list(gin.image())
    root = image.posting_root()
    for item in image.posting_items(root)[1:-1]:
        (DAMAGE | {"called a parent": flags(GIN_DATA)})[kind](image, image.target(root, item))
    assert_same_search(gin, image, "all & rare")


@pytest.mark.parametrize("kind", ["too long", "too short", "wrong flags", "zeroed between"])
def test_gin_pending_list(gin, mode, kind):
    restart(gin.cluster, mode)
    image = gin.image()
    pages = image.rightward(image.get("I", 0, PENDING_HEAD))
    assert len(pages) > 20
    if kind == "wrong flags":
        image.put("H", pages[9], FLAGS, image.get("H", pages[9], FLAGS) | GIN_DATA)
    elif kind == "zeroed between":
        image.put("I", pages[3], RIGHT_LINK, pages[15])
        for block in pages[4:15]:
            image.put_page(block)
    else:
        image.put("I", 0, PENDING_PAGES, NO_BLOCK if kind == "too long" else 9)
    assert_same_search(gin, image, "new")


# Offsets in a heap page and in a row of "v", whose body is a TOAST pointer.
PAGE_FLAGS = 10
XMIN, INFOMASK2, INFOMASK, HEADER_SIZE = 0, 18, 20, 22
BODY_TAG, BODY_SIZE, BODY_VALUE, BODY_TABLE, FILLER = 29, 34, 38, 42, 48


@pytest.fixture(scope="module")
def values(unchecked):
    """A table in the order of i, ready for damage to its own pages or to its TOAST index."""
    with unchecked.connect() as connection:
        connection.execute("""
            CREATE TABLE v (i int, body text, filler text);
            ALTER TABLE v ALTER body SET STORAGE EXTERNAL, ALTER filler SET STORAGE PLAIN;
            INSERT INTO v SELECT i, repeat(md5(i::text), 180), repeat('x', 600)
            FROM generate_series(1, 400) i;
            CREATE INDEX ON v (i)""")
        connection.execute("VACUUM (FREEZE) v")
        toast = one(connection, "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'v'")
    names = ["v", toast, f"{toast}_index"]
    return {
        "table": Relations(unchecked, names, "v", ItemImage),
        "index": Relations(unchecked, names, names[2], BtreeImage),
    }


def in_pointers(value):
    def change(image, block):
        for number, pointer in enumerate(image.pointers(block), 1):
            image.put("I", block, pointer, value(image.get("I", block, pointer), number))

    return change


def hot_circles(image, block):
    """Each row is invisible, and has been replaced by itself."""
    image.put("H", block, PAGE_FLAGS, 0)
    in_tuples("I", XMIN, 1 << 30)(image, block)
    in_tuples("H", INFOMASK, 0x0006)(image, block)
    in_tuples("H", INFOMASK2, 0x4003)(image, block)


ROW_DAMAGE = {
    "zeroed": DAMAGE["zeroed"],
    "line pointers": line_pointers,
    "short rows": in_pointers(lambda item, _: item & 0x1FFFF | 30 << 17),
    "redirects to themselves": in_pointers(lambda _, number: number | 2 << 15),
    "redirects nowhere": in_pointers(lambda *_: 0x7FFF | 2 << 15),
    "circles of versions": hot_circles,
    "sizes of headers": in_tuples("B", HEADER_SIZE, 255),
    "counts of columns": in_tuples("H", INFOMASK2, 2047),
    "lengths of values": in_tuples("I", FILLER, 0x3FFFFFFC),
    "pointers to memory": in_tuples("B", BODY_TAG, 1),
}
POINTER_DAMAGE = {
    "no table": in_tuples("I", BODY_TABLE, 0),
    "unknown table": in_tuples("I", BODY_TABLE, 0xFFFFFFF0),
    "pg_class": in_tuples("I", BODY_TABLE, 1259),
    "a catalog's TOAST index": in_tuples("I", BODY_TABLE, 2837),
    "unknown value": in_tuples("I", BODY_VALUE, 0xFFFFFFFF),
    "no size": in_tuples("I", BODY_SIZE, 0),
    "greatest size": in_tuples("I", BODY_SIZE, 0xFFFFFFFF),
}


@pytest.mark.parametrize("kind", [*ROW_DAMAGE, *POINTER_DAMAGE])
def test_rows_with_large_values_beyond_where_a_scan_is_abandoned(values, mode, kind):
    heap = values["table"]
    restart(heap.cluster, mode)
    image = heap.image()
    rows = len(image.tuples(0)) + len(image.tuples(1))
    for block in range(2, 6):
        (ROW_DAMAGE | POINTER_DAMAGE)[kind](image, block)

    query = "SELECT md5(body) FROM v WHERE i > 0 AND filler <> ''"
    for scan in ("seqscan", "bitmapscan", "indexscan"):
        assert_same_as_stock(heap, image, query, rows, only_scans(scan))
    if kind in POINTER_DAMAGE:
        query = "SELECT md5(body) FROM (SELECT * FROM v ORDER BY i + 0 OFFSET 0) s"
        assert_same_as_stock(heap, image, query, rows, only_scans("seqscan"))


@pytest.mark.parametrize("kind", DAMAGE)
def test_toast_index_leaves_beyond_where_a_scan_is_abandoned(values, mode, kind):
    toast_index = values["index"]
    restart(toast_index.cluster, mode)
    image = toast_index.image()
    first, *others = image.level(0)
    for block in others:
        DAMAGE[kind](image, block)

    # Each value has three chunks.
    rows = len(image.tuples(first)) // 3 - 2
    assert_same_as_stock(toast_index, image, "SELECT md5(body) FROM v", rows, only_scans("seqscan"))
