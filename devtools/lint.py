"""./dev lint: formatters, linters, type checks, and a strict build."""

import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtools.host import ROOT, DevError, check_each, conda_package, need_packages, run
from devtools.server import Server

# What Debian 12 lacks, with the versions that conda-forge supplies.
LINTERS = {"ruff": "0.16", "actionlint": "1.7"}


def _files(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


def _linter(name: str) -> str | Path:
    on_path = shutil.which(name)
    found = conda_package(name, LINTERS[name], name) or on_path
    if found is None:
        raise DevError(f"Debian 12 has no {name}: put it on the PATH, or install micromamba")
    return found


def _clang_tidy(server: Server) -> None:
    includes = [f"-isystem{server.folder(name)}" for name in ("INCLUDEDIR-SERVER", "INCLUDEDIR")]
    ours = [f"-I{ROOT / 'src'}", f"-I{ROOT / 'cli'}", f"-idirafter{ROOT / 'src/port'}"]
    # Assertions tell the analyzer what cannot happen.
    defines = ["-D_GNU_SOURCE", "-DUSE_ASSERT_CHECKING", '-DFURROW_VERSION=""']
    flags = [*defines, "-isystem/usr/include/fuse3", *ours, *includes]

    def complaints(file: Path) -> str:
        try:
            run(["clang-tidy", "--quiet", file, "--", *flags])
        except DevError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = "".join(
            pool.map(complaints, _files("src/**/*.c", "cli/**/*.c", "bench/**/*.c", "test/**/*.c"))
        )
    if found:
        raise DevError(found)


def lint(server: Server, fix: bool) -> None:
    need_packages("clang-format", "clang-tidy", "shellcheck", "mypy", "libfuse3-dev")
    need_packages("libssl-dev", "libzstd-dev", "zlib1g-dev")
    ruff, actionlint = map(_linter, LINTERS)
    c_files = _files("src/**/*.[ch]", "cli/**/*.[ch]", "bench/**/*.[ch]", "test/**/*.[ch]")
    scripts = _files(
        "dev",
        ".ci/run",
        "debian/install-manual",
        "devtools/need-packages",
        "bench/slow-disk/slow-disk",
        "cli/*.bash",
    )
    if fix:
        run(["clang-format", "-i", *c_files])
        run([ruff, "check", "--fix-only"], ROOT)
        run([ruff, "format"], ROOT)

    checks: dict[str, Callable[[], object]] = {
        "clang-format": lambda: run(["clang-format", "--dry-run", "--Werror", *c_files]),
        "compiler warnings": lambda: server.build(strict=True),
        "clang-tidy": lambda: _clang_tidy(server),
        "ruff format": lambda: run([ruff, "format", "--diff"], ROOT),
        "ruff check": lambda: run([ruff, "check"], ROOT),
        "mypy": lambda: run([sys.executable, "-m", "mypy"], ROOT),
        "shellcheck": lambda: run(["shellcheck", *scripts]),
        "actionlint": lambda: run([actionlint, *_files(".github/workflows/*.yml")], ROOT),
    }
    check_each("lint", checks)
