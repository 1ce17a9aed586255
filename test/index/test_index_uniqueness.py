"""What the planner makes of a furrow index that keeps out duplicates."""

import pytest
from index_work import need_unique
from logs import CheckedCluster
from tables import plan_of

from devtools.cluster import configure, one

REMOVABLE = "SELECT l.* FROM l LEFT JOIN r ON {}"


@pytest.fixture(scope="module")
def shared(server):
    with CheckedCluster(server) as cluster:
        with cluster.create().connect() as connection:
            connection.execute(
                """CREATE TABLE l (id int8, word varchar, at timestamptz);
                   CREATE TABLE r (id int, word text, at timestamp)"""
            )
        yield cluster


@pytest.fixture
def db(shared):
    with shared.connect() as connection, connection.transaction(force_rollback=True):
        yield connection


@pytest.fixture(params=["UNIQUE", "EXCLUDE"])
def make_unique(request, server, db):
    if request.param == "UNIQUE":
        need_unique(server)

    def make(*columns, rest=""):
        if request.param == "UNIQUE":
            db.execute(f"CREATE UNIQUE INDEX ON r USING furrow ({', '.join(columns)}) {rest}")
        else:
            elements = ", ".join(f"{column} WITH =" for column in columns)
            db.execute(f"ALTER TABLE r ADD EXCLUDE USING furrow ({elements}) {rest}")

    return make


def is_removed(db, condition):
    return " on r" not in plan_of(db, REMOVABLE.format(condition))


def test_join_is_removed_or_unique(db, make_unique):
    assert not is_removed(db, "r.id = l.id")
    make_unique("id")
    assert is_removed(db, "r.id = l.id")
    assert not is_removed(db, "r.id < l.id")
    assert "Inner Unique: true" in plan_of(db, "(VERBOSE) SELECT * FROM l LEFT JOIN r USING (id)")
    semijoin = plan_of(db, "SELECT * FROM l WHERE id IN (SELECT id FROM r)")
    assert "Semi" not in semijoin
    assert "Aggregate" not in semijoin


@pytest.mark.parametrize("rest", ["", "WITH (hash_columns = 2, store_keys = off)"])
def test_every_column_is_needed(db, make_unique, rest):
    make_unique("id", "lower(word)", rest=rest)
    assert is_removed(db, "r.id = l.id AND lower(r.word) = l.word")
    assert is_removed(db, "r.id = l.id AND lower(r.word) = 'a'")
    assert not is_removed(db, "r.id = l.id")
    assert not is_removed(db, "r.id = l.id AND r.word = l.word")


def test_partial_index_proves_nothing(db, make_unique):
    make_unique("id", rest="WHERE (id > 0)")
    assert not is_removed(db, "r.id = l.id")


def test_other_indexes_and_constraints_prove_nothing(db):
    db.execute(
        """CREATE INDEX ON r USING furrow (id);
           ALTER TABLE r ADD EXCLUDE USING furrow (id WITH =) DEFERRABLE"""
    )
    assert not is_removed(db, "r.id = l.id")


def test_two_local_times_can_join_one_instant(db, make_unique):
    configure(db, {"timezone": "America/New_York"})
    make_unique("at")
    db.execute(
        """INSERT INTO r (at) VALUES ('2024-03-10 02:30'), ('2024-03-10 03:30');
           INSERT INTO l (at) VALUES ('2024-03-10 03:30-04')"""
    )
    assert one(db, "SELECT count(*) FROM l LEFT JOIN r ON r.at = l.at") == 2
    assert is_removed(db, "r.at = l.at::timestamp")


def test_partitioned_index(db, server):
    need_unique(server)
    db.execute(
        """DROP TABLE r; CREATE TABLE r (id int) PARTITION BY HASH (id);
           CREATE TABLE r0 PARTITION OF r FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE r1 PARTITION OF r FOR VALUES WITH (MODULUS 2, REMAINDER 1)"""
    )
    assert not is_removed(db, "r.id = l.id")
    db.execute("CREATE UNIQUE INDEX ON r USING furrow (id)")
    assert is_removed(db, "r.id = l.id")
