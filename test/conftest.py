import signal

import pytest
from differential import load
from logs import CheckedCluster, check_log
from nodes import JOBS, Site
from tables import SCHEMA

from devtools import compat
from devtools.cluster import IO_MODES, io_modes
from devtools.server import find_server

pytest_plugins = ["time_limit"]


def pytest_generate_tests(metafunc):
    """A test with the argument `mode` runs under buffered I/O, and direct I/O if there is any."""
    if "mode" in metafunc.fixturenames:
        modes = io_modes(find_server())
        if not metafunc.definition.get_closest_marker("every_mode"):
            direct = [mode for mode in modes if mode.startswith("direct")]
            modes = ["buffered", *direct[:1]]
        metafunc.parametrize("mode", modes)


def pytest_configure(config):
    # A shell's background job ignores interrupts, and so would the programs that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "every_mode: run under every I/O mode that the server has")


@pytest.fixture(scope="session")
def server():
    return find_server().install()


@pytest.fixture(scope="session")
def icu(server):
    if not server.has_icu:
        pytest.skip("this server has no ICU")


@pytest.fixture(scope="session")
def release(server):
    """The same PostgreSQL with pg_furrow 0.1.0."""
    if server.major > compat.FIRST_RELEASES_NEWEST_SERVER:
        pytest.skip(f"release 0.1.0 does not support PostgreSQL {server.major}")
    with compat.installed(server, compat.FIRST_RELEASE) as built:
        yield built


@pytest.fixture(autouse=True)
def _no_sanitizer_reports(server):
    """A test may expect a process to fail, or never look."""
    yield
    reports = []
    for path in server.sanitizer_reports.glob("*"):
        reports.append(path.read_text())
        path.unlink()
    if reports:
        pytest.fail("\n".join(reports)[:8000], pytrace=False)


@pytest.fixture
def fresh(server):
    """A cluster of the test's own."""
    with CheckedCluster(server) as cluster:
        yield cluster.create()


@pytest.fixture(scope="session")
def loaded(server):
    with CheckedCluster(server) as cluster:
        load(cluster.create(), SCHEMA)
        yield cluster


@pytest.fixture
def io_settings(request):
    """The server's settings for the test's `mode`, or for buffered I/O if it takes none."""
    mode = request.getfixturevalue("mode") if "mode" in request.fixturenames else "buffered"
    return IO_MODES[mode]


@pytest.fixture
def cluster(loaded, io_settings):
    """The shared cluster with the tables of tables.py, whose rows tests must leave as they are."""
    loaded.settings = io_settings
    check_log(loaded)
    yield loaded
    check_log(loaded)


@pytest.fixture(scope="session")
def coordinator(server):
    with CheckedCluster(server) as cluster:
        yield cluster.create_node()


@pytest.fixture
def site(coordinator):
    """A database of the test's own."""
    check_log(coordinator)
    with Site(coordinator) as site:
        yield site
    check_log(coordinator)


@pytest.fixture(scope="session")
def node_clusters(server):
    with CheckedCluster(server) as a, CheckedCluster(server) as b, CheckedCluster(server) as c:
        yield [cluster.create_node() for cluster in (a, b, c)]


@pytest.fixture
def nodes(site, node_clusters):
    """The foreign servers a, b and c of a site that has the table "jobs"."""
    site.db.execute(JOBS)
    return {name: site.add_node(name, on) for name, on in zip("abc", node_clusters, strict=True)}
