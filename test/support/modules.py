"""Installs other people's extensions, and the small ones in test/modules that stand for more."""

import shutil

import pytest

from devtools.host import ROOT, conda_package, run


def install_module(server, name):
    """Compiles test/modules/NAME/*.c into the library NAME of the server's private copy."""
    library = server.staged(server.folder("PKGLIBDIR")) / f"{name}.so"
    includes = [f"-isystem{server.folder(each)}" for each in ("INCLUDEDIR-SERVER", "INCLUDEDIR")]
    includes.append(f"-idirafter{ROOT / 'src/port'}")
    sources = sorted((ROOT / "test/modules" / name).glob("*.c"))
    run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Wall", *includes, *sources, "-o", library])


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
