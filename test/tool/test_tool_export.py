"""pg_furrow export on one server: what comes out."""

import csv
import gzip
import io
import json
import subprocess

import pytest
from logs import CheckedCluster
from nodes import JOBS, PLAIN, ROWS, SLICE, Site, checksum, copy_out, lines

from devtools.cluster import one
from devtools.host import need_packages

ODD = '"a.b"."Odd ""t"""'
TABLES = f"""{JOBS}; {PLAIN};
    CREATE SCHEMA "a.b";
    CREATE TABLE {ODD} ("order" int, "jsonData" json, "x,y" text, u uuid, f float8, d date,
        i interval, b bytea, twice int GENERATED ALWAYS AS ("order" * 2) STORED);
    INSERT INTO {ODD}
    SELECT nullif(i, 7), E'{{\\n"k": "\\\\n\\\\\\\\"\\r\\n}}', E'é, "q"\\n\\\\.\\n\\t' || i,
        md5(i::text)::uuid, 1 / 3.0::float8 * i, '2001-02-03', '-1 day -2 hours', '\\x00ff'
    FROM generate_series(1, 500) i;
    CREATE TABLE empty (a int);
    CREATE VIEW seen AS TABLE plain;
    CREATE MATERIALIZED VIEW kept AS TABLE plain;
    CREATE TABLE ranged (LIKE plain) PARTITION BY RANGE (id);
    CREATE TABLE small PARTITION OF ranged FOR VALUES FROM (0) TO (300);
    CREATE TABLE large PARTITION OF ranged DEFAULT;
    INSERT INTO ranged TABLE plain;
    CREATE TABLE elder (LIKE plain);
    CREATE TABLE heir (more int) INHERITS (elder);
    INSERT INTO heir TABLE plain"""


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator) as site:
        site.db.execute(TABLES)
        yield site


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def load(db, table, payloads, options):
    """The checksum of what COPY makes of some files."""
    with db.transaction(force_rollback=True):
        db.execute(f"CREATE TABLE loaded (LIKE {table} INCLUDING GENERATED)")
        for payload in payloads:
            with db.cursor().copy(f"COPY loaded FROM STDIN ({options})") as copy:
                copy.write(payload)
        return checksum(db, "loaded")


@pytest.mark.parametrize(
    ("table", "more", "said"),
    [
        ("jobs", [], "by tablet into 6 pieces"),
        ("jobs", ["-j", 12], "by tablet into 12 pieces"),
        ("jobs", ["--key", "id", "--slices", 12], "by tablet into 12 pieces"),
        ("jobs", ["--key", "payload"], "by hash slice into 4 pieces"),
        ("plain", [], "by ctid range into 16 pieces"),
        ("plain", ["--slices", 65536], "by ctid range into"),
        ("plain", ["--key", "payload, ID", "--slices", 7], "by hash slice into 7 pieces"),
        ("plain", ["-j", 1], "in one piece"),
        ("ranged", [], "by ctid range into 16 pieces"),
        ("elder", [], "by ctid range into 16 pieces"),
        ("kept", [], "by ctid range into 16 pieces"),
        ("seen", [], "in one piece"),
        ("empty", [], "in one piece"),
        ("empty", ["--key", "a", "--slices", 300], "by hash slice into 300 pieces"),
    ],
)
def test_every_row_once(data, table, more, said):
    done = data.tool("export", "--table", table, *more)
    expected = copy_out(data.db, f"TABLE {table}", "FORMAT csv, HEADER")
    assert lines(done.stdout) == lines(expected)
    assert done.stdout.split(b"\n")[0] == expected.split(b"\n")[0]
    assert said in done.stderr
    assert "consistency: one snapshot\n" in done.stderr


@pytest.mark.parametrize("key", [[], ["--key", "order"], ["--key", 'u,"x,y"']])
@pytest.mark.parametrize("options", ["csv, HEADER", "text", "binary"])
def test_it_loads_back_the_same(data, options, key):
    hostile = "-c DateStyle=SQL,DMY -c IntervalStyle=sql_standard -c extra_float_digits=-5"
    arguments = ["-t", ODD, "--format", options.split(",")[0], *key]
    done = data.tool("export", *arguments, env={"PGOPTIONS": hostile})
    assert load(data.db, ODD, [done.stdout], f"FORMAT {options}") == checksum(data.db, ODD)


def test_json_lines(data):
    out = data.tool(
        "export", "-t", ODD, "-F", "jsonl", "--columns", 'order, "jsonData", "x,y"'
    ).stdout
    found = {row["order"]: row for row in map(json.loads, out.splitlines())}
    assert len(found) == out.count(b"\n") == 500
    assert found[3] == {"order": 3, "jsonData": {"k": "\n\\"}, "x,y": 'é, "q"\n\\.\n\t3'}


@pytest.mark.parametrize("table", ["jobs", "plain"])
def test_columns_and_where(data, table):
    where = f"{table}.id < 3 OR payload = ':lo;' -- the first"
    done = data.tool("export", "-qt", table, "--columns", "n,id", "--where", where, "--no-header")
    assert (lines(done.stdout), done.stderr) == ([b"0,1", b"0,2"], "")


def test_encoding(data):
    out = data.tool("export", "-t", ODD, "--columns", '"x,y"', "-E", "latin1").stdout
    assert list(csv.reader(io.StringIO(out.decode("latin1"))))[1][0][0] == "é"


def unzstd(payload):
    need_packages("zstd")
    return subprocess.run(["zstd", "-d"], input=payload, capture_output=True, check=True).stdout


@pytest.mark.parametrize(("suffix", "unpack"), [("gz", gzip.decompress), ("zst", unzstd)])
def test_compression(data, tmp_path, suffix, unpack):
    file = tmp_path / f"out.{suffix}"
    data.tool("export", "-t", "jobs", "-F", "binary", "-o", file)
    assert load(data.db, "jobs", [unpack(file.read_bytes())], "FORMAT binary") == checksum(
        data.db, "jobs"
    )
    data.tool("export", "-t", "empty", "-F", "text", "-o", file)
    assert file.stat().st_size > 0
    assert unpack(file.read_bytes()) == b""
    assert list(tmp_path.iterdir()) == [file]


def test_folder(data, tmp_path):
    folder = tmp_path / "new; $(folder)"
    data.tool("export", "-t", "jobs", "-Z", "gzip:1", "-o", f"{folder}/")
    listed = manifest(folder)
    paths = [folder / file["name"] for file in listed["files"]]
    assert sorted(folder.iterdir()) == [folder / "manifest.json", *paths]
    assert (listed["pg_furrow_manifest"], listed["rows"], listed["split"]) == (1, ROWS, "tablet")
    assert [file["bytes"] for file in listed["files"]] == [path.stat().st_size for path in paths]
    assert listed["files"][1]["rows"] == one(data.db, "SELECT count(*) FROM jobs_10922_21845")
    payloads = [gzip.decompress(path.read_bytes()) for path in paths]
    assert load(data.db, "jobs", payloads, "FORMAT csv, HEADER") == checksum(data.db, "jobs")

    assert "--overwrite" in data.tool("export", "-t", ODD, "-o", folder, status=2).stderr
    data.tool("export", "-t", ODD, "-o", folder, "--overwrite")
    assert manifest(folder)["table"] == ODD
    assert len(list(folder.iterdir())) == len(manifest(folder)["files"]) + 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes", "", "no part of an export"),
        ("manifest.json", '{"pg_furrow_manifest": 3}', "version 1 or 2"),
    ],
)
def test_a_strange_folder_is_left_alone(data, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert (
        message in data.tool("export", "-t", "jobs", "-o", tmp_path, "--overwrite", status=2).stderr
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_a_replaced_file_keeps_its_mode_and_links(data, tmp_path):
    file, link = tmp_path / "file", tmp_path / "link.jsonl"
    file.touch(0o600)
    link.symlink_to(file)
    data.tool("export", "-t", "plain", "-o", link)
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600
    assert len([json.loads(line) for line in file.read_text().splitlines()]) == ROWS


def test_query_file(data, tmp_path):
    query = r"""-- it's :lo
        SELECT id, ':lo''', E'\':hi', $x$ :lo $ ; $x$, 1::lo AS ":hi",
            (ARRAY[5, 6])[lo:hi] /* :lo /* ; */ */
        FROM jobs, (SELECT 2 AS lo, 2 AS hi) b WHERE id = 1
            AND furrow.hash_code(id) BETWEEN:lo AND :hi - 1; -- done"""
    (tmp_path / "q").write_bytes(b"\xef\xbb\xbf" + query.replace("\n", "\r\n").encode())
    data.db.execute("CREATE DOMAIN lo AS int")
    done = data.tool("export", "--file", tmp_path / "q", "--no-header")
    assert done.stdout == b"1,:lo',':hi, :lo $ ; ,1,{6}\n"


def test_query_follows_tablets(data):
    done = data.tool("export", "--query", f"SELECT count(*) FROM jobs WHERE {SLICE}", "-F", "text")
    counts = copy_out(data.db, "SELECT count(*) FROM jobs GROUP BY tableoid", "FORMAT text")
    assert lines(done.stdout) == lines(counts)
    assert "warning" not in done.stderr


def test_huge_values_are_spread(site, tmp_path):
    site.db.execute("""CREATE TABLE t (v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
                       INSERT INTO t SELECT repeat(md5(i::text), 10000)
                       FROM generate_series(1, 16) i""")
    site.tool("export", "-t", "t", "-j", 2, "-F", "text", "-o", tmp_path)
    files = manifest(tmp_path)["files"]
    assert [file["rows"] for file in files] == [2] * 8
    whole = b"".join((tmp_path / file["name"]).read_bytes() for file in files)
    assert whole == copy_out(site.db, "TABLE t", "FORMAT text")


def test_privileges_and_policies_are_the_parents(site):
    reader, narrow, stranger = site.role(), site.role(), site.role()
    site.db.execute(f"""{JOBS}; GRANT SELECT ON jobs TO {reader};
                        GRANT SELECT (n) ON jobs TO {narrow};
                        GRANT SELECT ON jobs_00000_10922 TO {stranger}""")
    export = ["export", "-t", "jobs", "--no-header", "-U"]
    assert len(lines(site.tool(*export, reader).stdout)) == ROWS
    assert len(lines(site.tool(*export, narrow, "--columns", "n").stdout)) == ROWS
    assert "permission denied" in site.tool(*export, stranger, status=1).stderr

    site.db.execute(f"""GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader};
        ALTER TABLE jobs ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON jobs USING (id <= 10)""")
    assert len(lines(site.tool(*export, reader).stdout)) == 10


def test_without_the_extension(site):
    with site.sibling() as bare:
        bare.db.execute(PLAIN)
        done = bare.tool("export", "-t", "plain")
        assert (len(lines(done.stdout)), "ctid range" in done.stderr) == (ROWS + 1, True)
        assert (
            "needs the extension"
            in bare.tool("export", "-t", "plain", "--key", "id", status=2).stderr
        )


def test_on_a_standby(fresh):
    with Site(fresh) as site, CheckedCluster(fresh.server) as standby:
        site.db.execute(JOBS)
        standby.follow(fresh)
        done = site.tool("export", "-t", "jobs", "-h", standby.socket)
        assert (len(lines(done.stdout)), "6 pieces" in done.stderr) == (ROWS + 1, True)
