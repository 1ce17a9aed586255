"""The sample database goes from the oldest PostgreSQL that we support to the newest."""

import shlex

import pytest
from effort import SOAKING
from logs import CheckedCluster
from nodes import Site
from subscriptions import PUBLISHER, SUBSCRIBER, await_same, replicating

from devtools import compat, sample
from devtools.cluster import one
from devtools.host import ROOT, DevError, as_server, run
from devtools.server import DEFAULT_VERSION, SUPPORTED, find_server

CHANGED_COLLATION = """SELECT FROM pg_collation
    WHERE collname = 'loose' AND collversion <> pg_collation_actual_version(oid)"""


@pytest.fixture(scope="module")
def servers(server):
    newest = max(DEFAULT_VERSION, server.major)
    try:
        found = [find_server(major) for major in (SUPPORTED[0], newest)]
    except DevError as error:
        if SOAKING or "cannot find" not in str(error):
            raise
        pytest.skip(str(error))
    return [each.install() for each in found]


def programs(cluster):
    """A folder of a server's programs, whose pg_ctl starts the copy that has pg_furrow."""
    server, folder = cluster.server, cluster.home / "bin"
    folder.mkdir()
    for program in server.folder("BINDIR").iterdir():
        if program.name != "pg_ctl":
            (folder / program.name).symlink_to(program)

    postgres = [*server.launcher, server.staged(server.program("postgres"))]
    for name, line in {
        "staged": f'{shlex.join(map(str, postgres))} "$@"',
        "pg_ctl": f'{shlex.quote(str(server.program("pg_ctl")))} "$@" -p {folder}/staged',
    }.items():
        (folder / name).write_text(f"#!/bin/sh\nexec {line}\n")
        (folder / name).chmod(0o755)
    return folder


def upgrade(old, new, transfer, libraries):
    def as_new(*command):
        run(as_server(command), new.home, new.env())

    initdb = new.server.staged(new.server.program("initdb"))
    as_new(
        initdb, "-Upostgres", "--no-sync", "--no-locale", "-EUTF8", "--no-data-checksums", "data"
    )
    old.stop()
    settings = f"-c shared_preload_libraries={libraries} -c fsync=off"
    try:
        as_new(
            new.server.program("pg_upgrade"),
            *("-b", programs(old), "-d", old.data, "-o", settings),
            *("-B", programs(new), "-D", new.data, "-O", settings),
            *("--socketdir", new.socket, "--no-sync", transfer),
        )
    except DevError:
        for log in new.data.glob("pg_upgrade_output.d/*/log/*.log"):
            print(log.read_text()[-2000:])
        raise
    new.start()


def refresh_collation(db):
    """The two servers may have been built with different versions of ICU. Any index needs this."""
    if db.execute(CHANGED_COLLATION).fetchall():
        db.execute("ALTER COLLATION loose REFRESH VERSION; REINDEX INDEX users_loose")


@pytest.mark.parametrize(("transfer", "libraries"), [("--copy", "pg_furrow"), ("--link", "")])
def test_pg_upgrade_keeps_everything(servers, transfer, libraries):
    with CheckedCluster(servers[0]) as old, CheckedCluster(servers[1]) as new:
        sample.store(old.create())
        pages = "SELECT s::text FROM furrow.index_stats('pages_deep') s"
        with old.connect() as db:
            before = one(db, pages)

        upgrade(old, new, transfer, libraries)
        with new.connect() as db:
            # A rebuilt index would have no free pages and no dead entries.
            assert one(db, pages) == before
            refresh_collation(db)
        sample.check_like_fresh(new)
        sample.check(new)


@pytest.mark.skipif(not SOAKING, reason="it builds release 0.1.0; ./dev soak runs it")
def test_pg_upgrade_from_the_first_release(servers):
    """The new server has only the new library, and the extension is updated afterwards."""
    if servers[1].major >= 19:
        pytest.skip("the release's sample sums up the text of LSNs, which 19 prints differently")
    version = "SELECT extversion FROM pg_extension WHERE extname = 'pg_furrow'"
    with (
        compat.installed(servers[0], compat.FIRST_RELEASE) as release,
        CheckedCluster(release) as old,
        CheckedCluster(servers[1]) as new,
    ):
        scripts = release.source / sample.FOLDER.relative_to(ROOT)
        sample.store(old.create(), scripts=scripts)
        upgrade(old, new, "--copy", "pg_furrow")
        with new.connect() as db:
            assert one(db, version) == "0.1.0"
            refresh_collation(db)

        # A check changes the sample, so the first one gets a copy.
        new.client("createdb", "--template=postgres", "outdated")
        sample.check(new, "outdated", scripts)
        with new.connect() as db:
            db.execute("ALTER EXTENSION pg_furrow UPDATE")
        sample.check_like_fresh(new)
        sample.check(new, scripts=scripts)


def test_logical_replication_keeps_everything(servers):
    with (
        CheckedCluster(servers[0]) as old,
        CheckedCluster(servers[1]) as new,
        Site(old.create(PUBLISHER)) as source,
        Site(new.create(SUBSCRIBER), extension=False) as copy,
    ):
        sample.store(old, source.name)
        schema = new.home / "schema"
        new.client("pg_dump", "--schema-only", "--file", schema, old.conninfo(source.name))
        new.client("psql", "-X", "-vON_ERROR_STOP=1", "-d", copy.name, "-f", schema)

        with replicating(source, copy, "ALL TABLES"):
            source.db.execute(
                """UPDATE orders SET id = -id WHERE id < 99; UPDATE orders SET id = abs(id);
                   SELECT furrow.send('Odd "name"', '1');
                   SELECT furrow.ack('Odd "name"', ARRAY[receipt]) FROM furrow.claim('Odd "name"');
                   INSERT INTO notes.receipts VALUES ('0:0')"""
            )
            await_same(source, copy, "notes.receipts")
        copy.db.execute("DELETE FROM notes.receipts WHERE receipt = '0:0'")

        # No sequence is replicated.
        sequence = "pg_get_serial_sequence('furrow_queues.mail', 'id')"
        last = one(source.db, f"SELECT nextval({sequence})")
        one(copy.db, f"SELECT setval({sequence}, %s)", last)
        sample.check(new, copy.name)
