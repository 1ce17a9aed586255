"""pg_furrow export of several tables into one folder, and what the manifest says of them."""

import hashlib

import pytest
from conversions import ACCOUNTS, CONVERT, leftovers, while_mirroring
from folders import manifest
from nodes import ROWS, Site, finish, gate

SCHEMA = """
    CREATE SCHEMA shop;
    CREATE DOMAIN price AS numeric(8, 2);
    CREATE TABLE shop.items AS SELECT i AS id, i::price AS "Net *" FROM generate_series(1, 900) i;
    CREATE TABLE shop."Item*" (id int);
    CREATE TABLE shop.log (id int) PARTITION BY RANGE (id);
    CREATE TABLE shop.log_1 PARTITION OF shop.log FOR VALUES FROM (0) TO (10);
    CREATE VIEW shop.item_view AS TABLE shop.items;
    CREATE TABLE shop.furrow_imports ();
    CREATE TABLE shop.furrow_alterations ();
    CREATE TABLE item_a (id int);
    CREATE TABLE itemxa () INHERITS (item_a);
    CREATE TABLE other () INHERITS (item_a);
    INSERT INTO shop.log VALUES (1); INSERT INTO item_a VALUES (1);
    INSERT INTO itemxa VALUES (2); INSERT INTO other VALUES (3)"""
SHOP = {'shop."Item*"': 0, "shop.items": 900, "shop.log": 1}
FAMILY = {"public.item_a": 1, "public.itemxa": 1, "public.other": 1}


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator, extension=False) as site:
        site.db.execute(SCHEMA)
        yield site


def counts(folder):
    return {table["table"]: table["rows"] for table in manifest(folder)["tables"]}


@pytest.mark.parametrize(
    ("arguments", "expected", "said"),
    [
        (["--schema", "SHOP"], SHOP, "reading 3 tables"),
        (["--schema", "sh?p", "-t", "shop.items", "-t", "shop.log_1"], SHOP, "one snapshot"),
        (["-t", "shop.log_*"], {"shop.log_1": 1}, "reading 1 table"),
        (["-t", 'shop."Item*"*'], {'shop."Item*"': 0}, ""),
        (["-t", "item_*"], {"public.item_a": 3}, "2 tables that inherit"),
        (["-t", "item_*", "--only"], {"public.item_a": 1}, ""),
        (["-t", "item*"], FAMILY, "including public.other"),
        (["-t", "*"], FAMILY, ""),
        (["-t", "item*", "--only"], {"public.item_a": 1, "public.itemxa": 1}, ""),
        (
            ["-t", "shop.item_view", "-t", "shop.log", "--where", "id < 5"],
            {"shop.item_view": 4, "shop.log": 1},
            "",
        ),
    ],
)
def test_each_row_once(data, tmp_path, arguments, expected, said):
    assert said in data.tool("export", *arguments, "-o", tmp_path).stderr
    assert counts(tmp_path) == expected
    assert manifest(tmp_path)["pg_furrow_manifest"] == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["-t", "item*", "-t", "none*"], "no table matches none*"),
        (["-t", "a.b.c*"], "more than one dot"),
        (["-t", '*"a'], "not closed"),
        (["--schema", "none"], "no schema none"),
        (["--schema", "shop", "--columns", "id"], "a single table"),
        (["--schema", "shop", "-c", "SELECT"], "exactly one"),
    ],
)
def test_refusals(data, tmp_path, arguments, said):
    assert said in data.tool("export", *arguments, "-o", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_types_and_checksums(data, tmp_path):
    data.tool("export", "--schema", "shop", "-o", tmp_path)
    for table in manifest(tmp_path)["tables"]:
        header = ",".join(column["name"] for column in table["column_types"]).encode()
        for file in table["files"]:
            content = (tmp_path / file["name"]).read_bytes()
            assert content.startswith(header + b"\n")
            assert file["sha256"] == hashlib.sha256(content).hexdigest()

    data.tool("export", "-t", "shop.items", "--overwrite", "--no-checksums", "-o", tmp_path)
    listed = manifest(tmp_path)
    assert (listed["pg_furrow_manifest"], listed["columns"]) == (1, 'id, "Net *"')
    assert listed["column_types"] == [
        {"name": "id", "type": "integer"},
        {"name": "Net *", "type": "numeric(8,2)"},
    ]
    assert not any("sha256" in file for file in listed["files"])


def test_one_snapshot_and_locks_for_all_tables(site, tmp_path):
    site.db.execute("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS TABLE a")
    with gate(site):
        export = site.start("export", "-t", "?", "--where", "gate(true)", "-j1", "-o", tmp_path)
        site.blocked()
        site.db.execute("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)")
        locked = "SELECT FROM pg_locks WHERE relation = 'b'::regclass"
        assert len(site.db.execute(locked).fetchall()) == 2
    finish(export)
    assert counts(tmp_path) == {"public.a": 1, "public.b": 1}


def test_the_work_of_a_conversion_is_left_out(site, tmp_path):
    site.db.execute(ACCOUNTS)
    with while_mirroring(site, *CONVERT, "--tablets", 2):
        assert leftovers(site)
        site.tool("export", "--schema", "public", "-o", f"{tmp_path}/")
    assert set(counts(tmp_path)) == {"public.accounts", "public.entries"}


def test_a_placed_table_among_others(site, nodes, tmp_path):
    site.db.execute("CREATE TABLE a AS SELECT 1 AS id")
    site.tool("place", "-t", "jobs", "--servers", "a,b")
    site.tool("export", "--schema", "public", "--single-point", "-o", tmp_path)
    listed = manifest(tmp_path)
    assert counts(tmp_path) == {"public.a": 1, "public.jobs": ROWS}
    assert listed["consistency"] == "one point in time"
    assert {file["server"] for file in listed["tables"][1]["files"]} == {"a", "b"}
