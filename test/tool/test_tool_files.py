"""Where pg_furrow export writes: names, folders, descriptors, and what a kill leaves behind."""

import fcntl
import gzip
import os
import subprocess

import pytest
from nodes import PLAIN, ROWS, Site, copy_out, finish, gate, lines

EXPORT = ["export", "-t", "plain"]
STOPPING = [*EXPORT, "--where", "gate(true)", "-j", 1]


@pytest.fixture(scope="module")
def data(coordinator):
    with Site(coordinator) as site:
        site.db.execute(PLAIN)
        yield site


@pytest.fixture(scope="module")
def expected(data):
    return lines(copy_out(data.db, "TABLE plain", "FORMAT csv, HEADER"))


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["t.parquet", "T.PARQUET", "t.orc.gz", "t.xlsx", "t.csv.bz2"])
def test_a_name_that_promises_another_format(data, tmp_path, name):
    output = ["-o", tmp_path / "new" / name]
    assert "give --format" in data.tool(*EXPORT, *output, status=2).stderr
    assert names(tmp_path) == set()
    assert "warning" not in data.tool(*EXPORT, *output, "--format", "csv").stderr
    assert names(tmp_path / "new") == {name}


@pytest.mark.parametrize(
    ("name", "hint"),
    [("t.tsv", "text"), ("t.JSON", "jsonl"), ("t.parquet.csv", None), ("a.parquet/t", None)],
)
def test_names_that_keep_csv(data, expected, tmp_path, name, hint):
    said = data.tool(*EXPORT, "-qo", tmp_path / name).stderr
    assert f"give --format {hint}" in said if hint else said == ""
    assert lines((tmp_path / name).read_bytes()) == expected


def test_our_own_suffixes_in_capitals(data, tmp_path):
    data.tool(*EXPORT, "-o", tmp_path / "T.JSONL.GZ")
    assert gzip.decompress((tmp_path / "T.JSONL.GZ").read_bytes()).count(b'{"id":') == ROWS


@pytest.mark.parametrize(
    ("output", "made"), [("a/b//c/", "a/b/c/manifest.json"), ("a/b/t", "a/b/t")]
)
def test_missing_folders_are_made(data, tmp_path, output, made):
    data.tool(*EXPORT, "--where", "1 / n = 1", "-o", output, cwd=tmp_path, status=1)
    assert names(tmp_path) == set()
    data.tool(*EXPORT, "-o", output, cwd=tmp_path)
    assert (tmp_path / made).is_file()
    assert "Not a directory" in data.tool(*EXPORT, "-o", f"{tmp_path / made}/d/", status=4).stderr


def closing(*descriptors):
    return {"preexec_fn": lambda: [os.close(descriptor) for descriptor in descriptors]}


@pytest.mark.parametrize("closed", [(2,), (1, 2), (0, 1, 2), (0, 2)], ids=str)
def test_closed_descriptors_get_no_messages(data, expected, tmp_path, closed):
    data.cluster.log.write_text("")
    data.tool(*EXPORT, "-o", tmp_path / "t.csv", **closing(*closed))
    assert lines((tmp_path / "t.csv").read_bytes()) == expected
    assert "invalid" not in data.cluster.log.read_text()


@pytest.mark.parametrize("output", [[], ["-o", "/dev/stdout"]])
def test_rows_for_a_closed_stdout_are_a_failure(data, output):
    assert "standard output" in data.tool(*EXPORT, *output, status=4, **closing(1)).stderr


def kill_an_export(site, output):
    with gate(site):
        export = site.start(*STOPPING, "-o", output)
        site.blocked()
        export.kill()
        export.wait()
        site.terminate(site.sessions())


def test_a_killed_exports_file_is_removed_and_no_other(site, tmp_path):
    site.db.execute(PLAIN)
    ended = subprocess.Popen(["true"])
    ended.wait()
    stamp = f"20260101000000-{ended.pid}"
    others = {
        "t.csv.partial",
        "t.csv.mine.partial",
        f"t.csv.{stamp}.partial.bak",
        f"u.csv.{stamp}.partial",
        # The first release takes no lock, and an export on another machine has no process here.
        f"t.csv.20260101000000-{os.getpid()}.partial",
        (locked := f"t.csv.{stamp}.partial"),
    }
    for name in others:
        (tmp_path / name).touch()
    with (tmp_path / locked).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        kill_an_export(site, tmp_path / "t.csv")
        [killed] = names(tmp_path) - others
        with gate(site):
            live = site.start(*STOPPING, "-o", tmp_path / "t.csv")
            site.blocked()
            [running] = names(tmp_path) - others
            site.tool(*EXPORT, "-o", tmp_path / "t.csv")
            assert names(tmp_path) == {*others, running, "t.csv"}
        assert killed in finish(live).stderr
    assert names(tmp_path) == {*others, "t.csv"}


def test_kills_do_not_pile_up_in_a_folder(site, tmp_path):
    site.db.execute(PLAIN)
    for _ in range(2):
        kill_an_export(site, tmp_path)
        assert len(names(tmp_path)) == 1


def test_a_kill_between_the_parts_and_the_manifest(data, tmp_path):
    data.tool(*EXPORT, "-o", tmp_path)
    parts = names(tmp_path) - {"manifest.json"}
    stamp = "-".join(min(parts).split("-")[1:3])
    (tmp_path / "manifest.json").rename(tmp_path / f"manifest.json.{stamp}.partial")
    data.tool(*EXPORT, "-o", tmp_path)
    assert (len(names(tmp_path)), names(tmp_path) & parts) == (len(parts) + 1, set())


@pytest.mark.parametrize(
    "name",
    ["manifest.json.mine.partial", "part-20260101000000-7-00000.csv.bak", "part-1-2-00000.csv"],
)
def test_a_users_file_with_a_name_like_ours(data, tmp_path, name):
    (tmp_path / name).touch()
    done = data.tool(*EXPORT, "-o", tmp_path, "--overwrite", status=2)
    assert ("no part of an export" in done.stderr, names(tmp_path)) == (True, {name})
