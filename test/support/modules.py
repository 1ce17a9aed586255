"""Builds the tests' own C code, and installs other people's extensions."""

import shutil

import pytest

from devtools.host import ROOT, conda_package, run


def _compile(server, sources, target, *flags):
    includes = [f"-isystem{server.folder(each)}" for each in ("INCLUDEDIR-SERVER", "INCLUDEDIR")]
    includes += [f"-I{ROOT / 'src'}", f"-idirafter{ROOT / 'src/port'}"]
    run(["cc", "-O2", "-D_GNU_SOURCE", "-Wall", *flags, *includes, *sources, "-o", target])


def install_module(server, name):
    """Compiles test/modules/NAME/*.c into the library NAME of the server's private copy."""
    library = server.staged(server.folder("PKGLIBDIR")) / f"{name}.so"
    _compile(
        server, sorted((ROOT / "test/modules" / name).glob("*.c")), library, "-shared", "-fPIC"
    )


def simulator(server, folder, *sources):
    """Compiles a program that runs some of our arithmetic. Returns a function that runs it."""
    program = folder / "simulator"
    _compile(server, [ROOT / name for name in (*sources, "test/support/assertions.c")], program)
    return lambda *numbers: run([program, *map(str, numbers)])


def preloading(server, folder, source):
    """Compiles a library. Returns the environment in which the tool runs with it."""
    library = folder / "preloaded.so"
    _compile(server, [ROOT / source], library, "-shared", "-fPIC")
    options = f"{server.env().get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": options}


def install_pgvector(server):
    """Puts conda-forge's build into the server's private copy, or skips the test."""
    if server.major != 18:
        pytest.skip("conda-forge builds pgvector 0.8.1 for PostgreSQL 18 only")
    # The package has no program of its own, but brings libpq's.
    program = conda_package("pgvector", "0.8.1", "pg_config")
    if program is None:
        pytest.skip("pgvector comes from conda-forge, and micromamba is not installed")
    prefix = program.parent.parent
    copies = {
        "lib/vector.so": server.folder("PKGLIBDIR"),
        "share/extension/vector.control": server.folder("SHAREDIR") / "extension",
        "share/extension/vector--0.8.1.sql": server.folder("SHAREDIR") / "extension",
    }
    for name, folder in copies.items():
        # A file that is there already may be a hard link into the real installation.
        target = server.staged(folder) / (prefix / name).name
        target.unlink(missing_ok=True)
        shutil.copy(prefix / name, target)
