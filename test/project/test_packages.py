"""The ways in which a user gets pg_furrow: the PGXN archive, the Debian package and git."""

import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from effort import SOAKING
from logs import CheckedCluster
from manual import broken_links_below
from nodes import Site
from tables import run_cold

from devtools.host import ROOT, DevError, free_port, need_packages, run
from devtools.server import DEBIAN_VERSION, DEFAULT_VERSION, SUPPORTED, Server

META = json.loads((ROOT / "META.json").read_text())
VERSION = META["version"]
JOBS = f"-j{os.cpu_count()}"

compiles = pytest.mark.skipif(not SOAKING, reason="compiles everything; set FURROW_SOAK=1")


def git(folder, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "PATH": os.environ["PATH"]}
    return run(["git", *settings, *arguments], folder, alone)


def make(server, folder, *arguments, env=None):
    return run(["make", f"PG_CONFIG={server.pg_config}", *arguments], folder, env)


def files_below(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture
def outside():
    """An empty folder that is not below the checkout, and that a server's account can read."""
    folder = Path(run(["mktemp", "-d", "/var/tmp/pg_furrow-XXXXXX"]).strip())
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def checkout(outside):
    """A repository in which the files are committed as they are now."""
    need_packages("git")
    copy = outside / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".dev"))
    for step in (["init"], ["add", "."], ["commit", "-m", "All"], ["clean", "-dfX"]):
        git(copy, *step)
    return copy


@pytest.fixture
def unpacked(checkout, outside):
    """The contents of the PGXN archive."""
    run(["make", "dist", "PG_CONFIG=false"], checkout)
    assert git(checkout, "status", "--porcelain") == ""
    need_packages("unzip")
    run(["unzip", "-q", checkout / f"pg_furrow-{VERSION}.zip"], outside)
    return outside / f"pg_furrow-{VERSION}"


def bare_server(pg_config, source):
    """A PostgreSQL with a private copy of its own, which lacks pg_furrow."""
    server = Server(pg_config, source)
    server.sanitized = False
    yield server
    shutil.rmtree(server.home, ignore_errors=True)


@pytest.fixture
def bare(server, checkout):
    yield from bare_server(server.pg_config, checkout)


@pytest.fixture
def debian(checkout):
    if not shutil.which("apt-get"):
        pytest.skip("needs Debian")
    need_packages(f"postgresql-{DEBIAN_VERSION}", "postgresql-server-dev-all")
    need_packages("build-essential", "debhelper")
    yield from bare_server(Path(f"/usr/lib/postgresql/{DEBIAN_VERSION}/bin/pg_config"), checkout)


def check_that_it_works(cluster):
    with Site(cluster, extension=False) as site:
        site.db.execute("CREATE EXTENSION pg_furrow VERSION '0.1.0'")
        site.db.execute(f"ALTER EXTENSION pg_furrow UPDATE TO '{VERSION}'")
        site.db.execute("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id")
        done = site.tool("export", "-t", "t", "--key", "id", "--no-header")
        assert sorted(map(int, done.stdout.split())) == list(range(1, 1001))

    with cluster.connect() as connection:
        connection.execute("""
            CREATE TABLE shuffled AS SELECT id, repeat('x', 400) AS filler
            FROM generate_series(1, 60000) id ORDER BY hashint4(id);
            CREATE INDEX ON shuffled (id)""")
    outcome = run_cold(cluster, "SELECT sum(id), count(filler) FROM shuffled WHERE id <= 600")
    assert outcome.rows == [(600 * 601 // 2, 600)]
    assert outcome.stats.used > 400


def test_one_version(server):
    def first(name, pattern):
        return re.search(pattern, (ROOT / name).read_text(), re.MULTILINE)[1]

    assert re.fullmatch(r"\d+\.\d+\.\d+", VERSION)
    assert META["provides"]["pg_furrow"]["version"] == VERSION
    assert first("pg_furrow.control", r"^default_version = '(.*)'") == VERSION
    assert first("debian/changelog", r"^pg-furrow \((.*)\)") == VERSION
    assert first("CHANGELOG.md", r"^## (\S+)") == VERSION
    assert run([server.tool, "--version"]) == f"pg_furrow {VERSION}\n"


def test_one_list_of_servers():
    required = META["prereqs"]["runtime"]["requires"]["PostgreSQL"]
    assert required == f">= {SUPPORTED[0]}.0.0, < {SUPPORTED[-1] + 1}.0.0"
    assert tuple(map(int, (ROOT / "debian/pgversions").read_text().split())) == SUPPORTED
    if (workflow := ROOT / ".github/workflows/ci.yml").exists():
        tested = re.findall(r"\./dev test --pg (\d+)$", workflow.read_text(), re.MULTILINE)
        assert list(map(int, tested)) == [major for major in SUPPORTED if major <= DEFAULT_VERSION]


def test_the_archive_follows_the_pgxn_specification(checkout, unpacked):
    with zipfile.ZipFile(checkout / f"{unpacked.name}.zip") as archive:
        assert {name.split("/")[0] for name in archive.namelist()} == {unpacked.name}
    assert not (unpacked / ".github").exists()

    meta = json.loads((unpacked / "META.json").read_text())
    required = {"abstract", "license", "maintainer", "meta-spec", "name", "provides", "version"}
    optional = {"description", "no_index", "prereqs", "release_status", "resources", "tags"}
    assert required <= set(meta) <= required | optional
    assert all(meta.values())
    assert (meta["meta-spec"]["version"], meta["license"]) == ("1.0.0", "postgresql")
    extension = meta["provides"][meta["name"]]
    for name in (extension["file"], extension["docfile"], *meta["no_index"]["directory"]):
        assert (unpacked / name).exists()


def test_dist_packs_only_a_commit(checkout, unpacked):
    # An enclosing repository is not ours to pack.
    for folder in (unpacked, shutil.copytree(unpacked, checkout / "vendored")):
        with pytest.raises(DevError, match="needs git and a git checkout"):
            run(["make", "dist"], folder)
        assert list(folder.glob("*.zip")) == []

    (checkout / "README.md").write_text("")
    with pytest.raises(DevError, match=r"commit these first:\n M README\.md"):
        run(["make", "dist"], checkout)


def test_uninstall_removes_what_install_made(server, tmp_path):
    server.make("install", f"DESTDIR={tmp_path}")
    scripts = [f"pg_furrow--{folder.name}.sql" for folder in (ROOT / "sql").iterdir()]
    # The tool and its completion have one name.
    others = ["pg_furrow", "pg_furrow", "pg_furrow.1", "pg_furrow.control", "pg_furrow.so"]
    assert sorted(path.name for path in files_below(tmp_path)) == sorted(scripts + others)
    server.make("uninstall", f"DESTDIR={tmp_path}")
    assert files_below(tmp_path) == set()


def test_another_server_gets_other_objects(server, checkout, outside):
    (outside / "include").symlink_to(server.folder("PKGINCLUDEDIR"))
    other = outside / "pg_config"
    other.write_text(f"""#!/bin/sh
        [ "$1" = --pkgincludedir ] && echo {outside}/include || {server.pg_config} "$@"\n""")
    other.chmod(0o755)

    def is_compiled(*arguments):
        return "main.c" in make(server, checkout, "cli/main.o", *arguments)

    assert [is_compiled(), is_compiled(), is_compiled(f"PG_CONFIG={other}")] == [True, False, True]


def test_dev_ignores_a_build_in_the_checkout(bare, checkout):
    for name in ("cli/main.o", "cli/pg_furrow", "src/common/stats.o"):
        (checkout / name).touch()
    bare.make("output-dirs")
    assert (bare.build_dir / "cli/main.c").exists()
    assert [*bare.build_dir.rglob("*.o"), *bare.build_dir.glob("cli/pg_furrow")] == []


@compiles
def test_install_from_the_archive(bare, unpacked):
    make(bare, unpacked, JOBS)
    make(bare, unpacked, "install", f"DESTDIR={bare.private_copy()}")
    shutil.rmtree(unpacked)
    with CheckedCluster(bare) as cluster:
        check_that_it_works(cluster.create())


@compiles
def test_install_from_a_clone(bare, checkout, outside):
    git(outside, "clone", checkout.as_uri(), "clone")
    clone = outside / "clone"
    make(bare, clone, JOBS)
    make(bare, clone, "install", f"DESTDIR={bare.private_copy()}")
    with CheckedCluster(bare) as cluster:
        check_that_it_works(cluster.create())
        assert make(bare, clone, "installcheck", env=cluster.env()).count("tests passed") == 2

    assert git(clone, "status", "--porcelain") == ""
    make(bare, clone, "clean")
    assert git(clone, "status", "--porcelain", "--ignored") == ""


@compiles
def test_install_the_debian_package(debian, checkout, outside):
    env = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "PG_SUPPORTED_VERSIONS": str(debian.major),
        "PGPORT": str(free_port()),
    }
    run(["pg_buildext", "updatecontrol"], checkout, env)
    assert git(checkout, "status", "--porcelain") == ""
    log = run(["dpkg-buildpackage", "--build=binary", "--no-sign"], checkout, env)
    assert log.count("tests passed") == 2
    assert "??" not in git(checkout, "status", "--porcelain")

    # This dpkg knows of no other package, and changes nothing outside the private copy.
    name, root = f"postgresql-{debian.major}-pg-furrow", debian.private_copy()
    [package] = outside.glob(f"{name}_{VERSION}_*.deb")
    assert f"postgresql-{debian.major}," in run(["dpkg-deb", "--field", package, "Depends"])
    force = "--force-depends,not-root,script-chrootless"
    dpkg = ["dpkg", f"--root={root}", f"--log={outside}/dpkg.log", force]
    (root / "var/lib/dpkg").mkdir(parents=True)
    run([*dpkg, "--install", package], env=env)

    def followed(path):
        return followed(debian.staged(path.readlink())) if path.is_symlink() else path

    assert followed(root / "usr/bin/pg_furrow") == debian.tool
    for link in ("man/man1/pg_furrow.1.gz", "bash-completion/completions/pg_furrow"):
        assert followed(root / "usr/share" / link).is_file()
    assert broken_links_below(root / "usr/share/doc" / name) == []
    with CheckedCluster(debian) as cluster:
        check_that_it_works(cluster.create())

    # The packages for two versions can be installed together.
    listed = run([*dpkg, "--listfiles", name], env=env).split()
    assert [
        p for p in listed if str(debian.major) not in p and debian.staged(Path(p)).is_file()
    ] == []

    run([*dpkg, "--purge", name], env=env)
    assert list(root.rglob("*furrow*")) == []
