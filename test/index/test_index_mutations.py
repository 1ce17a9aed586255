"""Whatever is done to an index's file, each use of it finishes or raises an ordinary error."""

import collections
import random
from dataclasses import dataclass

import psycopg
import pytest
from damage import (
    DATA,
    HAS_NULLS,
    HAS_VARWIDTHS,
    HIGH,
    INFO,
    KEY_OMITTED,
    KIND,
    LEVEL,
    LOW,
    LOWER,
    NO_BLOCK,
    NSORTED,
    OFFSET,
    PAGE,
    RIGHT,
    ROOT,
    SIZE_MASK,
    SLOT,
    UPPER,
    Specimen,
    without_checksums,
)
from effort import SEED, scaled
from index_work import BY_BITMAP, BY_INDEX, BY_TABLE, need_unique
from tables import FORCED, plan_of, stats

from devtools.cluster import configure, one

ROUNDS = scaled(10, 400)


@dataclass(frozen=True)
class Shape:
    definition: str
    hashed: str
    rows: int
    text: str = "md5(i::text)"
    unique: bool = False
    depth: int = 2


# An entry leaves out a key as long as every 40th of these.
SOME_LONG = "repeat(md5(i::text), CASE WHEN i % 40 = 0 THEN 20 ELSE 1 + i % 5 END)"

SHAPES = {
    "integers": Shape("(id)", "id", 2400),
    "texts": Shape("(s)", "s", 600, SOME_LONG),
    "keyless": Shape("(s) WITH (store_keys = off)", "s", 3000),
    "pairs": Shape("(n, k) INCLUDE (id) WITH (hash_columns = 2)", "n, k", 1500),
    "sorted": Shape("(k, n, s) INCLUDE (id)", "k", 900, "nullif(left(md5(i::text), i % 33), '')"),
    "deep": Shape("(k, s)", "k", 600, "repeat(md5(i::text), 14)", depth=3),
    "distinct_texts": Shape("(s)", "s", 600, SOME_LONG, unique=True),
    "distinct_deep": Shape("(k, s)", "k", 600, "repeat(md5(i::text), 14)", unique=True, depth=3),
}


# Each mutation takes the sound image, the one to change, and a block of the tree.


def near(rng, value, bits):
    """A wrong value, of the kinds that come closest to passing a check."""
    top = (1 << bits) - 1
    step = rng.choice([-1, 1]) * rng.choice([1, 2, SLOT, 8, 16])
    choices = [0, top, rng.randint(0, top), value ^ 1 << rng.randrange(bits), value + step & top]
    return rng.choice([choice for choice in choices if choice != value])


def nudge(rng, image, layout, block, offset):
    bits = {"B": 8, "H": 16, "I": 32}[layout]
    image.put(layout, block, offset, near(rng, image.get(layout, block, offset), bits))


def any_link(rng, sound, block):
    above = [node for node in sound.nodes() if sound.get("B", node, LEVEL) > 0]
    beyond = [sound.blocks, sound.blocks + 1, 1 << 20, NO_BLOCK - 1]
    inside = rng.randrange(sound.blocks)
    return rng.choice([0, ROOT, block, NO_BLOCK, rng.choice(above), rng.choice(beyond), inside])


def any_slot(rng, sound, block):
    slots = sound.slots(block) or [LOW]
    return rng.choice([LOW, HIGH, slots[0], slots[-1], *rng.choices(slots, k=6)])


def any_tuple(rng, sound, block):
    return sound.tuple(block, any_slot(rng, sound, block))


def metapage(rng, sound, image, block):
    layout, offset = rng.choice([("I", 24), ("I", 28), ("H", 32), ("H", 34)])
    nudge(rng, image, layout, 0, offset)


def header(rng, sound, image, block):
    fields = [("H", LOWER), ("H", UPPER), ("H", 16), ("H", NSORTED), ("B", LEVEL), ("B", KIND)]
    layout, offset = rng.choice(fields)
    nudge(rng, image, layout, block, offset)


def right_link(rng, sound, image, block):
    image.put("I", block, RIGHT, any_link(rng, sound, block))


def target(rng, sound, image, block):
    image.point(block, any_tuple(rng, sound, block), any_link(rng, sound, block))


def both_links(rng, sound, image, block):
    """A pivot and the right link before it, so that they still agree."""
    parent = rng.choice(sound.nodes(1))
    slot = rng.choice(sound.slots(parent)[1:] or sound.slots(parent))
    left = sound.child(parent, max(slot - SLOT, sound.slots(parent)[0]))
    link = rng.choice([parent, left, any_link(rng, sound, block)])
    image.point(parent, sound.tuple(parent, slot), link)
    image.put("I", left, RIGHT, link)


def slot_field(rng, sound, image, block):
    nudge(rng, image, "H", block, any_slot(rng, sound, block) + rng.choice([0, 2, 4]))


def copied_slot(rng, sound, image, block):
    source = sound.get(f"{SLOT}s", block, any_slot(rng, sound, block))
    image.put(f"{SLOT}s", block, any_slot(rng, sound, block), source)


def row_offset(rng, sound, image, block):
    leaf = rng.choice(sound.nodes(0))
    nudge(rng, image, "H", leaf, any_tuple(rng, sound, leaf) + OFFSET)


def length_and_flags(rng, sound, image, block):
    at = any_tuple(rng, sound, block)
    info = sound.get("H", block, at + INFO)
    flipped = info ^ rng.choice([HAS_NULLS, HAS_VARWIDTHS, KEY_OMITTED])
    image.put("H", block, at + INFO, rng.choice([flipped, near(rng, info, 13), DATA]))
    if rng.random() < 0.5 and at + DATA < PAGE:
        image.put("I", block, at + DATA, rng.getrandbits(32))


def columns(rng, sound, image, block):
    """Null bitmaps and the headers of values come early in a tuple."""
    at = any_tuple(rng, sound, block)
    size = min(sound.get("H", block, at + INFO) & SIZE_MASK, 40)
    nudge(rng, image, "B", block, at + rng.choice(range(DATA, size, 4) or [0]))


def garbage(rng, sound, image, block):
    size = rng.choice([4, 64, 512, 4096])
    content = rng.choice([b"", b"\xff" * size, rng.randbytes(size)])
    image.put(f"{size}s", block, rng.randrange(0, PAGE, size), content)


def whole_page(rng, sound, image, block):
    """A write that was lost, or went to the wrong place."""
    image.put_page(block, rng.choice([b"", sound.page(rng.randrange(sound.blocks))]))


def truncation(rng, sound, image, block):
    image.truncate(block * PAGE + rng.choice([0, 0, 100, -PAGE]))


MUTATIONS = [
    *[metapage, both_links, copied_slot, row_offset, garbage, whole_page],
    *[header, right_link, target, slot_field, length_and_flags, columns] * 2,
]


def mutate(rng, sound):
    """Returns a changed image, and the names of the mutations."""
    image = type(sound)(sound)
    levels = [sound.nodes(level) for level in range(sound.get("B", ROOT, LEVEL) + 1)]
    while image == sound:
        chosen = rng.choices(MUTATIONS, k=rng.choice([1, 1, 1, 2, 5]))
        chosen += [truncation] * (rng.random() < 0.04)
        block = rng.choice(rng.choice([levels[0], *levels]))
        for mutation in chosen:
            mutation(rng, sound, image, block)
    return image, [mutation.__name__ for mutation in chosen]


class Subject:
    """A table and index of one shape, and the statements that use them."""

    def __init__(self, cluster, name, shape):
        self.name, self.shape = name, shape
        self.code = f"furrow.hash_code({shape.hashed})"
        self.columns = shape.definition.split(" WITH")[0].replace(" INCLUDE ", ", ")
        self.columns = self.columns.replace("(", "").replace(")", "")
        with cluster.connect(BY_INDEX) as db:
            self.grow(db)
            self.reads = self.plan_reads(db)
            doomed = self.stretch(db, 0.4, 0.8)
            new = self.rows(shape.rows + 1, shape.rows * 11 // 10)
            self.insert = f"INSERT INTO {name} {new}"
            self.delete = f"DELETE FROM {name} WHERE {doomed}"
            self.digests = {
                None: digest(db, name),
                self.insert: digest(db, f"({new})"),
                self.delete: -digest(db, f"(SELECT * FROM {name} WHERE {doomed})"),
            }
        self.specimen = Specimen(cluster, name)

    def rows(self, first, last):
        values = f"i AS id, nullif(i % 4, 3) AS k, nullif(i % 97, 7)::int8 AS n, {self.shape.text}"
        return f"SELECT {values} AS s FROM generate_series({first}, {last}) i"

    def stretch(self, db, start, end):
        """A condition, of no use to the index, for rows that are neighbours in it."""
        ordered = f"SELECT array_agg(id ORDER BY {self.code}, {self.columns}) FROM {self.name}"
        ids = one(db, ordered)
        return f"id + 0 = ANY (ARRAY{ids[int(len(ids) * start) : int(len(ids) * end)]})"

    def grow(self, db):
        """Leaves the index with full leaves, free pages, tails and entries marked dead."""
        name, shape = self.name, self.shape
        rows = self.rows(1, shape.rows)
        definition = shape.definition + " WITH ()" * ("WITH" not in shape.definition)
        definition = definition.replace("WITH (", "WITH (fillfactor = 100, ").replace(", )", ")")
        db.execute(f"CREATE TABLE {name} AS {rows}")
        db.execute(
            f"CREATE {'UNIQUE' * shape.unique} INDEX {name}_i ON {name} USING furrow {definition}"
        )
        returning = f"{self.stretch(db, 0.45, 0.6)} AND id % 3 = 0"
        db.execute(f"DELETE FROM {name} WHERE {self.stretch(db, 0, 0.4)} OR {returning}")
        db.execute(f"VACUUM (FREEZE, ANALYZE) {name}")
        db.execute(f"INSERT INTO {name} SELECT * FROM ({rows}) r WHERE {returning}")
        db.execute(f"VACUUM {name}")
        db.execute(f"DELETE FROM {name} WHERE id < {shape.rows // 8}")
        db.execute(f"SELECT count(t) FROM {name} t WHERE {self.code} >= 0")

        found = (
            f"SELECT depth, free_pages > 0, dead_entries > 0 FROM furrow.index_stats('{name}_i')"
        )
        assert db.execute(found).fetchone() == (shape.depth, True, True)

    def plan_reads(self, db):
        """Returns queries and their settings."""
        name, hashed, code = self.name, self.shape.hashed, self.code
        first = hashed.split(",")[0]
        keys = f"(SELECT DISTINCT {hashed} FROM {name} WHERE id % 13 = 0) keys"
        key_list = one(db, f"SELECT quote_literal(array_agg({first})) FROM {keys}")
        key_rows = one(db, f"SELECT quote_literal(json_agg(keys)) FROM {keys}")
        outer = f"(SELECT {hashed} FROM json_populate_recordset(NULL::{name}, {key_rows})) o"
        stored = self.columns if "store_keys" not in self.shape.definition else "1"
        any_k = " AND k = ANY ('{0, 1, 2}')" * (hashed == "n, k")
        loops = {**BY_INDEX, "enable_hashjoin": "off", "enable_mergejoin": "off"}
        reads = [
            (f"SELECT * FROM {outer} JOIN {name} USING ({hashed})", loops),
            (f"SELECT * FROM {name} WHERE {first} = ANY ({key_list}){any_k}", BY_INDEX),
            (f"SELECT * FROM {name} WHERE {code} >= 0 ORDER BY {code}", BY_INDEX),
            (f"SELECT * FROM {name} WHERE {code} >= 0 ORDER BY {code} DESC", BY_INDEX),
            (f"SELECT * FROM {name} WHERE {code} >= 0", BY_BITMAP),
            (f"SELECT {stored} FROM {name} WHERE {code} >= 0", BY_INDEX),
        ]
        if hashed == "k":
            reads += [
                (
                    f"SELECT * FROM {name} WHERE k = {k} AND s > '4' ORDER BY {self.columns}",
                    BY_INDEX,
                )
                for k in range(3)
            ]
            skipping = f"SELECT * FROM {name} WHERE k = 1 AND n IN (3, 40, 41, 90) AND s > '4'"
            paging = f"SELECT * FROM {name} WHERE k = 2 AND (n, s) < (50, '4')"
            reads += [(skipping, BY_INDEX), (f"{paging} ORDER BY n DESC, s DESC", BY_INDEX)]
        plans = ""
        for query, settings in reads:
            configure(db, settings)
            plans += (plan := plan_of(db, query))
            assert f"{name}_i" in plan
        assert "Backward" in plans
        assert "Bitmap" in plans
        assert "Index Only" in plans or stored == "1"
        return reads


def digest(db, rows):
    """Adds up over rows, and depends on every byte of them."""
    return one(db, f"SELECT coalesce(sum(hashtextextended(r::text, 0)), 0) FROM {rows} r")


FAILED = "failed"


def attempt(action, *arguments):
    """Returns FAILED after an ordinary error."""
    try:
        return action(*arguments)
    except psycopg.Error as error:
        # Not a lost connection, a timeout (57) or a want of memory or disk (53).
        if error.sqlstate is None or error.sqlstate[:2] in ("53", "57"):
            raise
        print("   ", error.diag.message_primary)
        return FAILED


def exercise(subject, image, rng):
    """Returns the reads' results, whether the check passed, and whether all else did."""
    name, index = subject.name, subject.specimen.index
    with subject.specimen.revived(image, rng.choice([FORCED, {}])) as db:
        size = one(db, "SELECT pg_relation_size(%s)", name)

        # Only the first finds the pages cold, and so has much read ahead.
        results = {}
        for number, (query, settings) in rng.sample(
            [*enumerate(subject.reads)], len(subject.reads)
        ):
            configure(db, settings)
            results[number] = attempt(digest, db, f"({query})")
        passed = attempt(db.execute, f"SELECT furrow.check_index('{index}')") != FAILED
        assert one(db, "SELECT pg_relation_size(%s)", name) == size

        configure(db, BY_TABLE)
        vacuum = f"VACUUM (INDEX_CLEANUP ON) {name}"
        writes = rng.choice(
            [[subject.insert, subject.delete, vacuum], [subject.delete, vacuum, subject.insert]]
        )
        if subject.shape.unique:
            again = f"SELECT * FROM {name} WHERE id % 7 = 0 AND k IS NOT NULL"
            upsert = f"INSERT INTO {name} {again} ON CONFLICT DO NOTHING"
            with db.transaction(force_rollback=True):
                results["upsert"] = attempt(lambda: db.execute(upsert).rowcount)
        writes.insert(rng.randrange(3), f"UPDATE {name} SET id = id WHERE id % 3 = 0")
        writes.append(f"SELECT furrow.index_stats('{index}')")
        done = [write for write in writes if attempt(db.execute, write) != FAILED]

        db.execute(f"REINDEX INDEX {index}; SELECT furrow.check_index('{index}')")
        assert digest(db, name) == sum(subject.digests.get(step, 0) for step in [None, *done])
    return results, passed, done == writes


@pytest.fixture(scope="module")
def unguarded(server):
    with without_checksums(server) as cluster:
        yield cluster


@pytest.mark.parametrize("name", SHAPES)
def test_mutations(unguarded, name):
    if SHAPES[name].unique:
        need_unique(unguarded.server)
    subject = Subject(unguarded, name, SHAPES[name])
    sound = subject.specimen.image()
    right, passed, smooth = exercise(subject, sound, random.Random(SEED))
    assert (FAILED in right.values(), passed, smooth) == (False, True, True)

    seen = collections.Counter()
    for number in range(ROUNDS):
        rng = random.Random(f"{SEED} {name} {number}")
        image, mutations = mutate(rng, sound)
        print("round", number, *mutations)
        results, passed, smooth = exercise(subject, image, rng)

        # What the check lets pass does no harm.
        assert not passed or (results == right and smooth)
        seen["by the check"] += not passed
        seen["in use"] += FAILED in results.values() or not smooth
    print(f"of {ROUNDS} mutations, noticed:", dict(seen))
    assert seen["by the check"] >= ROUNDS * scaled(0.4, 0.75)
    assert seen["in use"] >= ROUNDS * scaled(0.2, 0.6)
    with unguarded.connect() as db:
        assert stats(db).requested > 0
