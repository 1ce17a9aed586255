"""Holds the reference to the server and the tool, in both directions, and follows every link."""

import re

import psycopg
import pytest
from manual import Page, broken_links_below, every_page, quoted

from devtools.cluster import one
from devtools.host import ROOT, run

REFERENCE = Page("docs/reference.md")

# What a caller has to know of a function.
SIGNATURE = """proname, proargnames[:pronargs]::text, proargtypes::regtype[]::text, provariadic,
    pg_get_expr(proargdefaults, 0), prorettype::regtype, proretset"""


def in_source(pattern):
    text = "".join(path.read_text() for path in ROOT.glob("src/**/*.[ch]"))
    return set(re.findall(pattern, text))


def bounds(row):
    return [number.replace(",", "") for number in re.findall(r"\d[\d,.]*", row["Range"])]


def test_settings(site):
    who = {"Any user": "user", "Superuser, by a reload": "sighup", "Server start": "postmaster"}
    listed = {
        (*quoted(row["Setting"]), *quoted(row["Default"]), who[row["Set by"]], *bounds(row))
        for row in REFERENCE.rows("Setting")
    }
    live = site.db.execute(r"""
        SELECT name, current_setting(name), context, min_val, max_val
        FROM pg_settings WHERE name ~ '^furrow\.'""")
    assert listed == {tuple(value for value in row if value is not None) for row in live}


def test_functions(site):
    """Declares each function as the reference has it, and compares that with the real one."""
    site.db.execute("CREATE SCHEMA listed")
    for row in REFERENCE.rows("Function"):
        [call], [result] = quoted(row["Function"]), quoted(row["Returns"])
        site.db.execute(
            f"CREATE FUNCTION listed.{call} RETURNS {result} LANGUAGE internal AS 'now'"
        )

    query = f"SELECT {SIGNATURE} FROM pg_proc WHERE pronamespace = %s::regnamespace"
    listed, live = (set(site.db.execute(query, [schema])) for schema in ("listed", "furrow"))
    assert listed <= live
    internal = set(quoted(REFERENCE.section("Internal functions")))
    assert internal == {name for name, *_ in live - listed}


def test_columns_of_views_and_functions(site):
    calls = {
        "furrow.slices": "(1)",
        "furrow.index_stats": "(NULL)",
        "furrow.claim": "('')",
        "furrow.dead_jobs": "('')",
        "furrow.jobs": "('')",
    }
    views = "SELECT array_agg('furrow.' || viewname) FROM pg_views WHERE schemaname = 'furrow'"
    sources = dict.fromkeys(one(site.db, views), "") | calls
    assert set(re.findall(r"^#+ `(.*)`$", REFERENCE.text, re.M)) == set(sources)

    for name, arguments in sources.items():
        result = site.db.execute(f"SELECT * FROM {name}{arguments} LIMIT 0")
        assert [(column.name, column.type_code) for column in result.description] == [
            (column, one(site.db, "SELECT %s::regtype::oid", *quoted(row["Type"])))
            for row in REFERENCE.rows("Column", f"`{name}`")
            for column in quoted(row["Column"])
        ]


def test_operator_classes(site):
    query = """SELECT array_agg(opcname::text) FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod
               WHERE amname = 'hash' AND opcnamespace = 'furrow'::regnamespace"""
    listed = [name for name in quoted(REFERENCE.section("Tablets")) if name.endswith("_ops")]
    assert sorted(listed) == sorted(one(site.db, query))


def test_index_options(site):
    options = {quoted(row["Option"])[0]: row for row in REFERENCE.rows("Option")}
    assert set(options) == in_source(r'add_\w+_reloption\(\w+,\s*"(\w+)"')

    site.db.execute("CREATE TABLE t AS SELECT i, i AS j FROM generate_series(1, 20000) i")
    create = "CREATE INDEX {} ON t USING furrow (i, j) {}".format
    defaults = ", ".join(f"{name} = {quoted(row['Default'])[0]}" for name, row in options.items())
    site.db.execute(f"{create('plain', '')}; {create('spelt_out', f'WITH ({defaults})')}")
    assert one(site.db, "SELECT furrow.index_stats('plain') = furrow.index_stats('spelt_out')")

    for name, row in options.items():
        with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
            site.db.execute(create("", f"WITH ({name} = -1)"))
        assert re.findall(r"\d+", caught.value.diag.message_detail or "") == bounds(row)


def test_wait_events():
    locks = {
        value
        for macro in in_source(r"RequestNamedLWLockTranche\((\w+)")
        for value in in_source(rf'#define {macro} "(.*)"')
    }
    listed = {quoted(row["Event"])[0] for row in REFERENCE.rows("Event")}
    assert listed == locks | in_source(r'compat_wait_event\("(\w+)"\)')


def test_commands_flags_and_exit_status(server):
    everything = run([server.tool, "--help"])
    commands = re.findall(r"^pg_furrow (\w+):", everything, re.M)
    assert commands == [quoted(row["Command"])[0] for row in REFERENCE.rows("Command")]

    for command in commands:
        listed = {
            ", ".join(quoted(row["Flag"])): row["Meaning"]
            for row in REFERENCE.rows("Flag")
            if row["Commands"] == "all" or command in row["Commands"].split(", ")
        }
        helped = run([server.tool, command, "--help"])
        live = dict(re.findall(r"^ +((?:-., )?--\S+) +(.*)", helped, re.M))
        assert set(listed) == set(live)
        for flag, description in live.items():
            for default in re.findall(r"\(default: (\w+)\)", description):
                assert f"The default is {default}." in listed[flag]

    statuses = [row["Status"] for row in REFERENCE.rows("Status") if row["Status"].isdigit()]
    assert statuses == re.findall(r"\b\d\b", everything.partition("Exit status:")[2])


def test_the_manual_uses_only_names_that_exist():

    listed = "\n".join(quoted(REFERENCE.prose))
    for page in [Page("README.md"), *map(Page, ROOT.glob("docs/*.md"))]:
        for name in re.findall(r"(?<![\w/])furrow\.([a-z_][a-z_0-9]*)", page.text):
            assert re.search(rf"^(furrow\.|setof furrow\.)?{name}\b", listed, re.M), page.name


@pytest.mark.parametrize("page", every_page(), ids=lambda page: page.name)
def test_links(page):
    assert list(page.broken_links()) == []


def test_links_in_the_installed_manual(tmp_path):
    run(["debian/install-manual", tmp_path], ROOT)
    assert broken_links_below(tmp_path) == []

    (tmp_path / "src/queue/README.md").unlink()
    assert tmp_path / "docs/queue.md" in dict(broken_links_below(tmp_path))


def test_the_internals_name_files_and_tests_that_exist():
    tests = "".join(path.read_text() for path in ROOT.glob("test/**/test_*.py"))
    rows = list(Page("docs/internals.md").rows("What we do, and where"))
    assert rows
    for row in rows:
        action, _, witness = row.values()
        for name in quoted(action):
            assert not name.startswith("src/") or (ROOT / name).exists(), name
        names = [name for name in quoted(witness) if name.startswith("test_")]
        assert names or witness.startswith("None"), action
        for name in names:
            assert f"def {name}(" in tests, name
        for case in re.findall(r'"[^"]+"', witness):
            assert case in tests, case
