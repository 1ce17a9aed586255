"""Finds a PostgreSQL, builds pg_furrow for it, and installs both into a private copy."""

import ctypes
import errno
import functools
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from devtools.host import (
    ROOT,
    DevError,
    conda_package,
    give_to_server,
    locked,
    need_packages,
    run,
    say,
    scratch,
)

SUPPORTED = (15, 16, 17, 18, 19)

# The newest that conda-forge packages.
DEFAULT_VERSION = 18

# What Debian 12 packages.
DEBIAN_VERSION = 15

# PostgreSQL's own headers and callbacks leave parameters unused.
STRICT_FLAGS = "-Wall -Wextra -Wno-unused-parameter -Werror"

SANITIZER_FLAGS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"

SYS_IO_URING_SETUP = 425


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _kernel_allows_io_uring() -> bool:
    switch = Path("/proc/sys/kernel/io_uring_disabled")
    if switch.exists() and switch.read_text().strip() != "0":
        return False
    # A container may forbid the call. Where it is allowed, it fails on these arguments instead.
    ctypes.CDLL(None, use_errno=True).syscall(SYS_IO_URING_SETUP, 0, None)
    return ctypes.get_errno() not in (errno.EPERM, errno.ENOSYS)


class Server:
    """One installation of PostgreSQL, which is never written into, and pg_furrow's build for it."""

    def __init__(self, pg_config: Path, source: Path = ROOT) -> None:
        self.pg_config = pg_config
        self.source = source
        self.sanitized = os.environ.get("FURROW_SANITIZE") == "1"
        self._config = dict(line.split(" = ", 1) for line in run([pg_config]).splitlines())
        self.version = self._config["VERSION"].split()[1]
        self.major = int(self.version[:2])
        if self.major not in SUPPORTED:
            raise DevError(f"{pg_config} is PostgreSQL {self.version}; pg_furrow needs 15 to 19")

        postgres = self.program("postgres")
        if not postgres.exists():
            raise DevError(f"{pg_config} belongs to an installation without a server")
        identity = f"{postgres} {postgres.stat().st_mtime_ns} {source} {self.sanitized}".encode()
        self.home = scratch() / f"pg{self.major}-{hashlib.sha256(identity).hexdigest()[:8]}"
        self.build_dir = self.home / "build"
        self._stage = self.home / "stage"

    def folder(self, name: str) -> Path:
        """A folder by its name in pg_config's output."""
        return Path(self._config[name])

    def program(self, name: str) -> Path:
        return self.folder("BINDIR") / name

    def staged(self, path: Path) -> Path:
        """The private copy of a file. A server finds its other files relative to itself."""
        return self._stage / path.relative_to("/")

    @property
    def tool(self) -> Path:
        """The command-line tool, once it is installed."""
        return self.staged(self.program("pg_furrow"))

    @property
    def has_assertions(self) -> bool:
        return "--enable-cassert" in self._config["CONFIGURE"]

    @property
    def has_icu(self) -> bool:
        return "#define USE_ICU" in (self.folder("INCLUDEDIR-SERVER") / "pg_config.h").read_text()

    @functools.cached_property
    def launcher(self) -> list[str]:
        """What to put before "postgres". ASan's library has to be the first in a process."""
        if not self.sanitized:
            return []
        runtime = run(["cc", "-print-file-name=libasan.so"]).strip()
        # An empty library that starts ASan before any other. Left to the first malloc(), that may
        # happen inside a locale function, and then Debian's server hangs on the C library's lock.
        starter = self.home / "start-asan.so"
        flags = ["-shared", "-fPIC", "-fsanitize=address", "-Wl,-z,initfirst"]
        with locked(self.home):
            if not starter.exists():
                run(["cc", *flags, "-xc", os.devnull, "-o", starter])
        return ["env", f"LD_PRELOAD={runtime}:{starter}"]

    @property
    def sanitizer_reports(self) -> Path:
        return self.home / "reports"

    def env(self) -> dict[str, str]:
        """What the server and the tool need in their environment."""
        if not self.sanitized:
            return {}
        # Both leave it to the end of the process to free most of their memory.
        options = f"abort_on_error=1:detect_leaks=0:log_path={self.sanitizer_reports}/report"
        # gcc's UBSan writes only to stderr, so ASan has to report its abort.
        options += ":handle_abort=1"
        return {"ASAN_OPTIONS": options, "UBSAN_OPTIONS": options}

    @functools.cached_property
    def has_io_uring(self) -> bool:
        return "--with-liburing" in self._config["CONFIGURE"] and _kernel_allows_io_uring()

    def make(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        """Runs the Makefile on a copy of the sources, whose own path may not suit make."""
        if self.sanitized:
            arguments = (f"COPT={SANITIZER_FLAGS}", *arguments)
        command = ["make", "-s", f"PG_CONFIG={self.pg_config}", *arguments]
        with locked(self.build_dir):
            self._copy_sources()
            return run(command, self.build_dir, env)

    def _copy_sources(self) -> None:
        # What plain "make" left among the sources may be for another server.
        built = shutil.ignore_patterns("*.o", "pg_furrow")
        for name in ("src", "cli", "sql", "test/sql", "test/expected", "test/specs"):
            for stale in (self.build_dir / name).rglob("*.*"):
                original = self.source / stale.relative_to(self.build_dir)
                if stale.suffix != ".o" and not original.exists():
                    stale.unlink()
            shutil.copytree(
                self.source / name, self.build_dir / name, ignore=built, dirs_exist_ok=True
            )
        for name in ("Makefile", "pg_furrow.control"):
            shutil.copy2(self.source / name, self.build_dir)

    def build(self, strict: bool = False) -> None:
        need_packages("make", "gcc", "libc6-dev", "libssl-dev", "libzstd-dev", "zlib1g-dev")
        say(f"building for PostgreSQL {self.version}")
        checks = ["--always-make", f"COPT={STRICT_FLAGS}"] if strict else []
        self.make(f"-j{os.cpu_count()}", *checks)

    def install(self) -> "Server":
        self.build()
        stage = self.private_copy()
        # "make install" removes a file before it writes the new one. Another run's servers may
        # be using the private copy, so each file is written elsewhere and renamed into place.
        with tempfile.TemporaryDirectory(dir=self.home) as incoming:
            self.make("install", f"DESTDIR={incoming}")
            for file in filter(Path.is_file, list(Path(incoming).rglob("*"))):
                target = stage / file.relative_to(incoming)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        if self.sanitized:
            self.sanitizer_reports.mkdir(exist_ok=True)
            give_to_server(self.sanitizer_reports)
        return self

    def private_copy(self) -> Path:
        """The folder to install into, which stands for the root."""
        with locked(self.home):
            if not self._stage.exists():
                self._copy_installation()
        return self._stage

    def _copy_installation(self) -> None:
        partial = self.home / "stage.partial"
        shutil.rmtree(partial, ignore_errors=True)
        for name in ("PKGLIBDIR", "SHAREDIR"):
            shutil.copytree(
                self.folder(name),
                partial / self.folder(name).relative_to("/"),
                symlinks=True,
                ignore=shutil.ignore_patterns("pg_furrow*", "bitcode", "*.a"),
                copy_function=_link_or_copy,
                dirs_exist_ok=True,
            )
        programs = partial / self.folder("BINDIR").relative_to("/")
        programs.mkdir(parents=True, exist_ok=True)
        for name in ("postgres", "initdb"):
            shutil.copy2(self.program(name), programs)
        if (self.folder("BINDIR").parent / "conda-meta").exists():
            self._repoint(programs / "postgres")
        partial.rename(self._stage)

    def _repoint(self, postgres: Path) -> None:
        """conda writes its prefix into a program, padded with zeros, and only that path works."""
        binary = postgres.read_bytes()
        for name in ("PKGLIBDIR", "SHAREDIR"):
            new = bytes(self.staged(self.folder(name))) + b"\0"
            old = bytes(self.folder(name)).ljust(len(new), b"\0")
            if old not in binary:
                raise DevError(f"{self._stage} is too long a path for conda's PostgreSQL")
            binary = binary.replace(old, new)
        postgres.write_bytes(binary)


def _debian(major: int) -> Path | None:
    folder = Path(f"/usr/lib/postgresql/{major}/bin")
    if major != DEBIAN_VERSION and not (folder / "postgres").exists():
        return None
    need_packages(f"postgresql-{major}", f"postgresql-server-dev-{major}")
    return folder / "pg_config" if folder.exists() else None


def _of_version(major: int) -> Path | None:
    try:
        found = _debian(major)
    except DevError as error:
        say(f"{error}; trying conda-forge's PostgreSQL {major}")
        found = None
    return found or conda_package("postgresql", str(major), "pg_config")


def _default() -> Path | None:
    try:
        if found := conda_package("postgresql", str(DEFAULT_VERSION), "pg_config"):
            return found
    except DevError as error:
        say(f"{error}\nfalling back on the system's PostgreSQL")
    for major in reversed(SUPPORTED):
        if found := _debian(major):
            return found
    on_path = shutil.which("pg_config")
    return Path(on_path) if on_path else None


def find_server(major: int | None = None) -> Server:
    """PG_CONFIG's server if it fits, else the given version, else the newest on offer."""
    if chosen := os.environ.get("PG_CONFIG"):
        server = Server(Path(shutil.which(chosen) or chosen).absolute())
        if major in (None, server.major):
            return server

    found = _default() if major is None else _of_version(major)
    if found is None:
        wanted = f"PostgreSQL {major or '15 to 19'}"
        raise DevError(f"cannot find {wanted}: install micromamba, or set PG_CONFIG")
    return Server(found)
