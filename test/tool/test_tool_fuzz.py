"""The tool tells placeholders from strings and comments exactly as the server does."""

import random
import re
import subprocess

import pytest
from effort import SEED, scaled
from nodes import PLAIN, SLICE, copy_out

from devtools.host import ROOT, need_packages, run

# What the generated text is made of.
PIECES = [
    *[":lo", ":hi", ":LO", ":low", "::", ":", ";", "(", ")", "[", "]", "<=", ">", "-", "between"],
    *["'", "''", '"', "\\", "\\'", "E'", "e", "$", "$$", "$a$", "$1", "--", "/*", "*/", "*", "/"],
    *[" ", "\n", "\r", "'\n'", "1", "é", "\N{NO-BREAK SPACE}", ":slice"],
]

SAMPLES = [
    f"SELECT * FROM t WHERE {SLICE};",
    'UPDATE t u SET (a, "b") = (1, 2) WHERE :slice AND a[1:slice] AND :SLICE /* */ ("u")',
    "f(:lo,:hi, ':lo''', E'\\':hi' -- '\n'\\'', \":hi\", 1::lo)",
    "$a$ :lo $$ $a$ a[lo:hi] /* :lo /* ; */ */ BETWEEN:lo AND :hi - 1; -- end",
]


def build_fuzzer(server, program):
    need_packages("clang", "libclang-rt-14-dev")
    headers = [f"-isystem{server.folder(name)}" for name in ("INCLUDEDIR-SERVER", "INCLUDEDIR")]
    folders = [f"-L{server.folder(name)}" for name in ("PKGLIBDIR", "LIBDIR")]
    run([
        "clang", "-g", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all",
        "-D_GNU_SOURCE", "-Dpg_malloc=tracked_malloc", f"-I{ROOT / 'cli'}", *headers,
        f"-idirafter{ROOT / 'src/port'}", ROOT / "test/fuzz/statement.c",
        ROOT / "cli/shared/statement.c",
        *folders, "-lpgcommon", "-lpgport", "-o", program,
    ])  # fmt: skip


def test_scanner_under_libfuzzer(server, tmp_path):
    build_fuzzer(server, tmp_path / "fuzzer")
    (tmp_path / "corpus").mkdir()
    for number, sample in enumerate(SAMPLES):
        (tmp_path / "corpus" / str(number)).write_text(f"1{sample}")
    escaped = ("".join(f"\\x{byte:02x}" for byte in piece.encode()) for piece in PIECES)
    (tmp_path / "words").write_text("".join(f'"{piece}"\n' for piece in escaped))

    extent = scaled("-runs=30000", "-max_total_time=120")
    options = [extent, f"-seed={SEED}", "-max_len=160", "-timeout=20", "-dict=words", "corpus"]
    done = subprocess.run(
        ["./fuzzer", *options], cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr[-4000:]
    print(done.stderr.splitlines()[-1])
    first, last = (re.search(rf"{at} +cov: (\d+)", done.stderr)[1] for at in ("INITED", "DONE"))
    assert int(last) > int(first)


def test_no_break_space_is_named(site):
    query = "SELECT\N{NO-BREAK SPACE}:lo, :hi"
    assert "no-break space" in site.tool("export", "-c", query, status=2).stderr


def noise(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(0, 6)))


def line_comment(rng):
    return "--" + re.sub("[\r\n]", "", noise(rng)) + rng.choice("\r\n")


def block_comment(rng):
    inner = block_comment(rng) if rng.random() < 0.3 else ""
    return "/* " + re.sub(r"/(?=\*)|\*(?=/)", r"\g<0> ", noise(rng)) + f" {inner} */"


def gap(rng):
    return rng.choice(["", " ", line_comment(rng), block_comment(rng)])


def string(rng, standard):
    if rng.random() < 0.3:
        body = noise(rng)
        tags = [tag for tag in ("$$", "$a$", "$é1$") if (body + tag).find(tag) == len(body)]
        return f"{(tag := rng.choice(tags))}{body}{tag}"

    prefix = rng.choice(["", "E", "e"])
    parts = [noise(rng) for _ in range(rng.choice([1, 1, 3]))]
    if prefix or not standard:
        parts = [
            part.replace("\\", "\\\\").replace("'", rng.choice(["\\'", "''"])) for part in parts
        ]
    else:
        parts = [part.replace("'", "''") for part in parts]
    return prefix + rng.choice(["\n", " \r ", line_comment(rng)]).join(
        f"'{part}'" for part in parts
    )


def column(rng, standard):
    """An expression, with NUL before the names of its true placeholders."""
    name = '"x' + noise(rng).replace('"', '""') + '"'
    two = rng.choice(["2", "lo", "hi", "'2'", "E'\\x32'", "$$2$$", "(hi)", '"hi"'])
    return rng.choice(
        [
            string(rng, standard),
            f"{string(rng, standard)}{gap(rng)} AS {name}",
            f"\0lo{gap(rng)}<{gap(rng)}\0HI::lo",
            f"(ARRAY[\0lo < \0hi, false, true])[{two}:{rng.choice(['hi', 'lo', two])}]",
            f"(ARRAY[5, 6, 7])[:{string(rng, standard)} <-> 2] AS a$$",
        ]
    )


@pytest.mark.parametrize("standard", [True, False], ids=["standard strings", "backslashes"])
def test_scanner_agrees_with_the_server(site, tmp_path, standard):
    has_choice = site.cluster.server.major < 19
    if not standard and not has_choice:
        pytest.skip("PostgreSQL 19 has only standard strings")
    site.db.execute(f"""{PLAIN}; CREATE DOMAIN lo AS int;
        CREATE FUNCTION second(text, int) RETURNS int RETURN $2;
        CREATE OPERATOR <-> (FUNCTION = second, LEFTARG = text, RIGHTARG = int)""")
    if has_choice:
        site.db.execute(f"""ALTER DATABASE {site.name} SET standard_conforming_strings = {standard};
            ALTER DATABASE {site.name} SET escape_string_warning = off""")
    db = site.connect()
    rng = random.Random(SEED)
    for _ in range(scaled(3, 100)):
        columns = ",".join(gap(rng) + column(rng, standard) + gap(rng) for _ in range(200))
        query = f"SELECT {columns} FROM plain, (SELECT 2 AS lo, 2 AS hi) b WHERE id = 1"
        (tmp_path / "query").write_bytes(f"{query} AND {SLICE}".replace("\0", ":").encode())
        done = site.tool("export", "--file", tmp_path / "query", "--format", "text")
        filled = re.sub("\0hi", "(2)", query.replace("\0lo", "(1)"), flags=re.IGNORECASE)
        assert done.stdout == copy_out(db, filled, "FORMAT text")
