"""An export's folder, as the tests of export and import read and alter it."""

import contextlib
import json


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@contextlib.contextmanager
def edited_manifest(folder):
    listed = manifest(folder)
    yield listed
    (folder / "manifest.json").write_text(json.dumps(listed))


def parts(folder):
    return sorted(folder.glob("part-*"))


def as_release_0_1_0(folder):
    """Takes out the members that the first release did not write."""
    with edited_manifest(folder) as listed:
        del listed["column_types"]
        listed.pop("hash_key", None)
        for file in listed["files"]:
            del file["sha256"]


def replace_line(path, number, text):
    lines = path.read_bytes().split(b"\n")
    lines[number - 1] = text
    path.write_bytes(b"\n".join(lines))
