"""Builds the small extensions in test/modules, which stand for other people's."""

from devtools.host import ROOT, run


def install_module(server, name):
    """Compiles test/modules/NAME/*.c into the library NAME of the server's private copy."""
    library = server.staged(server.folder("PKGLIBDIR")) / f"{name}.so"
    includes = [f"-isystem{server.folder(each)}" for each in ("INCLUDEDIR-SERVER", "INCLUDEDIR")]
    includes.append(f"-idirafter{ROOT / 'src/port'}")
    sources = sorted((ROOT / "test/modules" / name).glob("*.c"))
    run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Wall", *includes, *sources, "-o", library])
