"""Two runs of ./dev in one checkout share each server's build and its private copy."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from devtools.server import Server


def test_installing_again_never_takes_a_file_from_a_running_server(server):
    """The tests on 18 install for 15 too, while the tests on 15 are running."""
    scripts = server.staged(server.folder("SHAREDIR")).glob("extension/pg_furrow*")
    library = server.staged(server.folder("PKGLIBDIR")) / "pg_furrow.so"
    sizes = {path: path.stat().st_size for path in [library, server.tool, *scripts]}
    assert len(sizes) > 3

    with ThreadPoolExecutor() as pool:
        installs = [pool.submit(server.install) for _ in range(2)]
        while not all(install.done() for install in installs):
            assert {path: path.stat().st_size for path in sizes} == sizes
    for install in installs:
        install.result()


def test_two_runs_may_both_be_the_first_to_use_a_server(server, tmp_path):
    unused = Server(server.pg_config, tmp_path)
    try:
        with ThreadPoolExecutor() as pool:
            copies = [pool.submit(unused.private_copy) for _ in range(2)]
        assert copies[0].result() == copies[1].result()
        assert unused.staged(unused.program("postgres")).exists()
        assert (unused.staged(unused.folder("PKGLIBDIR")) / "plpgsql.so").exists()
    finally:
        shutil.rmtree(unused.home)
