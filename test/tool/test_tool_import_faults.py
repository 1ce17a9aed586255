"""What pg_furrow import refuses before it writes, and how it names a bad row."""

import shutil

import pytest
from folders import as_release_0_1_0, edited_manifest, parts, replace_line
from nodes import PLAIN, ROWS, Site, checksum

from devtools.cluster import one

LIKE = "(id bigint, payload text, n int)"


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator, extension=False) as site:
        site.db.execute(PLAIN)
        yield site


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    data.tool("export", "-t", "plain", "--slices", 3, "-o", folder)
    return folder


@pytest.fixture
def folder(data, original, tmp_path):
    data.db.execute("DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s")
    return shutil.copytree(original, tmp_path / "out")


def load(data, folder, *more, status=0):
    return data.tool("import", "-i", folder, "--schema", "s", *more, status=status).stderr


def refusal(data, folder, *more, table=LIKE):
    data.db.execute(f"CREATE TABLE IF NOT EXISTS s.plain {table}")
    said = load(data, folder, *more, status=2)
    assert one(data.db, "SELECT count(*) FROM s.plain") == 0
    assert one(data.db, "SELECT to_regclass('s.furrow_imports')") is None
    return said


def link_out(path):
    path.symlink_to(path.rename(path.parent.parent / "outside"))


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is truncated"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"a", b"b")), "SHA-256"),
        (link_out, "symbolic link"),
        (lambda path: path.with_name("manifest.json").unlink(), "has no manifest.json"),
        (lambda path: path.with_name("manifest.json").write_text('{"a":'), "not a valid manifest"),
        (lambda path: path.with_name("manifest.json").write_text("[]"), "is missing"),
        (lambda path: path.with_name("manifest.json").write_bytes(b"{\0}"), "not UTF-8"),
    ],
)
def test_a_damaged_folder(data, folder, harm, said):
    harm(parts(folder)[-1])
    assert said in refusal(data, folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda m: m.update(pg_furrow_manifest=3), "reads 1 and 2"),
        (lambda m: m.update(pg_furrow_manifest=2), '"tables" is missing'),
        (lambda m: m.update(format="csv, FREEZE"), "not known"),
        (lambda m: m.update(encoding="UTF8', FREEZE"), '"encoding"'),
        (lambda m: m.update(table="public.plain; SELECT"), "schema.table"),
        (lambda m: m.update(table="public.none"), "does not exist"),
        (lambda m: m.update(files={}), '"files" is missing'),
        (lambda m: m["files"].pop(), f"promises {ROWS} rows"),
        (lambda m: m["files"].append(m["files"][0]), "twice"),
        (lambda m: m["files"][0].update(name="../out/manifest.json"), "in the folder"),
        (lambda m: m["files"][0].update(name=".."), "in the folder"),
        (lambda m: m["files"][0].update(bytes=-1), "whole number"),
        (lambda m: m["files"][0].update(sha256=""), "hexadecimal"),
        (lambda m: m["column_types"][0].update(name="id) FROM STDIN --"), "has no column"),
    ],
)
def test_a_wrong_manifest(data, folder, change, said):
    with edited_manifest(folder) as listed:
        change(listed)
    assert said in refusal(data, folder)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("(id bigint, payload text)", 'no column "n"'),
        ("(id int, payload text, n int)", "of type integer, but the files have bigint"),
        ("(id numeric(20, -1), payload text, n int)", "but the files have bigint"),
        ("(id bigint, payload text, n int, more int NOT NULL)", '"more" is NOT NULL'),
    ],
)
def test_a_table_that_does_not_match(data, folder, table, said):
    assert said in refusal(data, folder, table=table)


def test_a_catalog_is_not_loaded(data, folder):
    with edited_manifest(folder) as listed:
        listed["table"] = "pg_catalog.pg_description"
    assert "system catalog" in data.tool("import", "-i", folder, status=2).stderr


def test_a_table_that_is_wider(data, folder):
    data.db.execute("CREATE TABLE s.plain (n bigint, more int, payload varchar(40), id numeric)")
    assert "lack column more of s.plain, so it will be null" in load(data, folder)
    loaded = checksum(data.db, "(SELECT id, payload, n FROM s.plain)")
    assert loaded == checksum(data.db, "plain")


def export_again(data, folder, *how):
    data.tool("export", "-t", "plain", "-j1", "--overwrite", "-o", folder, *how)
    return parts(folder)[0]


@pytest.mark.parametrize("method", ["zstd", "gzip"])
def test_damage_that_only_the_compression_shows(data, folder, method):
    path = export_again(data, folder, "-Z", method)
    as_release_0_1_0(folder)
    whole = path.read_bytes()
    path.write_bytes(whole[:5000] + bytes(8) + whole[5008:])
    assert "could not decompress" in refusal(data, folder)
    path.write_bytes(whole[:-1])
    assert "it is truncated" in refusal(data, folder, "--no-verify")


@pytest.mark.parametrize(
    ("form", "where"), [("csv", "line 1235"), ("jsonl", "line 1234"), ("binary", "row 1234")]
)
@pytest.mark.parametrize(
    "constraint", ["CHECK (id <> 1234)", "REFERENCES s.keys DEFERRABLE INITIALLY DEFERRED"]
)
def test_names_the_file_and_the_line(data, folder, form, where, constraint):
    path = export_again(data, folder, "-F", form)
    data.db.execute(f"""
        CREATE TABLE s.keys (id bigint PRIMARY KEY);
        INSERT INTO s.keys SELECT id FROM plain WHERE id <> 1234;
        CREATE TABLE s.plain (id bigint {constraint}, payload text, n int)""")
    assert f'"{path}", {where},' in load(data, folder, status=1)
    assert one(data.db, "SELECT count(*) FROM s.plain") == 0


def test_a_bad_row_in_a_cycle_after_a_value_of_two_lines(data, folder):
    data.db.execute(
        "CREATE TABLE s.plain (id bigint PRIMARY KEY, payload text, n int REFERENCES s.plain)"
    )
    for path in parts(folder):
        path.write_bytes(path.read_bytes().replace(b",0\n", b",%d\n" % ROWS))
    replace_line(parts(folder)[1], 9, b"-1,x,-7")
    replace_line(parts(folder)[1], 3, b'-2,"two\nlines",1')
    assert f'"{parts(folder)[1]}", line 10,' in load(data, folder, "--no-verify", status=1)


def test_a_mended_file_goes_on(data, folder):
    data.db.execute(f"CREATE TABLE s.plain {LIKE}")
    path = parts(folder)[-1]
    whole = path.read_bytes()
    replace_line(path, 7, b"seven,x,0")
    assert f'"{path}", line 7,' in load(data, folder, "--no-verify", "-j1", status=1)
    replace_line(path, 1, b"n,payload,id")
    assert f'"{path}", line 1,' in load(data, folder, "--no-verify", status=1)
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert "loading 1 of 3 files" in load(data, folder, "--no-verify")
    assert checksum(data.db, "s.plain") == checksum(data.db, "plain")


@pytest.mark.parametrize("line", [b"{", b'{"id": "x", "payload": "", "n": 0}', b'{"ID": 1}', b"[]"])
def test_a_bad_line_of_json(data, folder, line):
    data.db.execute(f"CREATE TABLE s.plain {LIKE}")
    path = export_again(data, folder, "-Fjsonl")
    replace_line(path, 77, line)
    assert f'"{path}", line 77,' in load(data, folder, "--no-verify", status=1)


def test_fewer_rows_than_promised(data, folder):
    data.db.execute(f"CREATE TABLE s.plain {LIKE}")
    path = export_again(data, folder, "--no-checksums")
    path.write_bytes(path.read_bytes().replace(b",0\n7,", b"xxxxx", 1))
    assert f"the manifest says {ROWS}" in load(data, folder, status=1)
    assert one(data.db, "SELECT count(*) FROM s.plain") == 0
    assert f"has {ROWS - 1} rows" in load(data, folder, "--no-verify")
