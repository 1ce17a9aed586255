"""A throwaway cluster, for the tests, the demo and the benchmarks alike."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import psycopg

from devtools.host import Command, DevError, as_server, free_port, give_to_server, run, scratch
from devtools.server import Server

Settings = Mapping[str, str | int]
Connection = psycopg.Connection[tuple[Any, ...]]

# The ways in which a server can read, by the names that tests and benchmarks use.
IO_MODES: dict[str, Settings] = {
    "buffered": {},
    "buffered-io_uring": {"io_method": "io_uring"},
    "buffered-sync": {"io_method": "sync"},
    "direct-io_uring": {"debug_io_direct": "data", "io_method": "io_uring"},
    "direct-worker": {"debug_io_direct": "data", "io_method": "worker"},
    "direct-sync": {"debug_io_direct": "data", "io_method": "sync"},
}

# Leaves the planner no choice but a plain index scan in one process.
INDEX_SCANS_ONLY: Settings = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "max_parallel_workers_per_gather": 0,
    "jit": "off",
}

PORT = 5432
PATIENCE_SECONDS = 120


def io_modes(server: Server) -> list[str]:
    if server.major < 18:
        return ["buffered"]
    return [mode for mode in IO_MODES if server.has_io_uring or "io_uring" not in mode]


def one(connection: Connection, query: str, *parameters: object) -> Any:
    """The single value that a query returns."""
    [(value,)] = connection.execute(query, parameters or None).fetchall()
    return value


def configure(connection: Connection, settings: Settings) -> None:
    for name, value in settings.items():
        one(connection, "SELECT set_config(%s, %s, false)", name, str(value))


class Cluster:
    """Listens on a private socket only. Leaving the `with` block stops and deletes it."""

    def __init__(self, server: Server, parent: Path | None = None) -> None:
        self.server = server
        self.settings: Settings = {}
        self.launcher: Command = ()  # before the change of account
        self.wrapper: Command = ()  # after it
        self.port = PORT
        self._parent = parent or scratch()
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Cluster":
        self.home = give_to_server(Path(tempfile.mkdtemp(prefix="cluster-", dir=self._parent)))
        self.data = self.home / "data"
        self.log = self.home / "log"
        # A socket's path is limited to about 100 bytes, which the checkout's may use up.
        self.socket = give_to_server(Path(tempfile.mkdtemp(prefix="pg_furrow-", dir="/tmp")))
        return self

    def __exit__(self, *exception: object) -> None:
        # A second Ctrl-C must not leave the job half done.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.stop(signal.SIGQUIT)
        finally:
            shutil.rmtree(self.home, ignore_errors=True)
            shutil.rmtree(self.socket, ignore_errors=True)
            signal.signal(signal.SIGINT, handler)

    def create(self, settings: Settings | None = None) -> "Cluster":
        """Makes and starts a new cluster, with the extension in the database "postgres"."""
        options = ["--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "-EUTF8"]
        run(as_server([self._staged("initdb"), *options, self.data]), self.home, self.env())
        self.start(settings)
        with self.connect() as connection:
            connection.execute("CREATE EXTENSION pg_furrow; CREATE EXTENSION pg_prewarm")
        return self

    def create_node(self, settings: Settings | None = None) -> "Cluster":
        """Like create(), but the server also listens on a free port of the loopback address."""
        self.port = free_port()
        return self.create({"listen_addresses": "127.0.0.1", **(settings or {})})

    def follow(self, primary: "Cluster", settings: Settings | None = None) -> "Cluster":
        """Makes and starts a streaming standby."""
        primary.client("pg_basebackup", "-D", self.data, "-R", "--checkpoint=fast", "--no-sync")
        give_to_server(self.data)
        self.start(settings)
        return self

    def start(self, settings: Settings | None = None) -> None:
        """Starts or restarts the server. Without settings, it keeps the last ones."""
        self.stop()
        if settings is not None:
            self.settings = settings
        everything = {
            "shared_preload_libraries": "pg_furrow",
            "listen_addresses": "",
            "port": self.port,
            "unix_socket_directories": self.socket,
            "fsync": "off",
            "autovacuum": "off",
            **self.settings,
        }
        options = [f"--{name}={value}" for name, value in everything.items()]
        postgres = [*self.server.launcher, *self.wrapper, self._staged("postgres")]
        command = [*postgres, "-D", self.data, *options]
        with self.log.open("ab") as log:
            # In a session of its own, Ctrl-C in psql does not reach it.
            self._process = subprocess.Popen(
                [*self.launcher, *as_server(command)],
                cwd=self.home,
                env=self.env(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if psycopg.pq.PGconn.ping(self.conninfo().encode()) == psycopg.pq.Ping.OK:
                return
            time.sleep(0.01)
        raise DevError(f"the server did not start:\n{self.log.read_text()[-2000:]}")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a fast shutdown, and SIGQUIT an immediate one."""
        if self._process is None:
            return
        self._process.send_signal(how)
        try:
            self._process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            # Otherwise every later use of the cluster would wait as long.
            self._process.send_signal(signal.SIGQUIT)
            raise
        self._process = None

    def env(self) -> dict[str, str]:
        """An environment in which client programs reach this cluster and no other."""
        ours = {"PGHOST": str(self.socket), "PGPORT": str(self.port), "PGUSER": "postgres"}
        if "beta" in self.server.version:
            # A beta's libpq asks for a protocol that does not exist, which older poolers refuse.
            ours["PGMAXPROTOCOLVERSION"] = "3.0"
        inherited = {name: value for name, value in os.environ.items() if name[:2] != "PG"}
        return inherited | self.server.env() | ours

    def client(self, program: str, *arguments: str | Path) -> str:
        return run([self.server.program(program), *arguments], env=self.env())

    def connect(self, settings: Settings | None = None, database: str = "postgres") -> Connection:
        connection = psycopg.connect(
            self.conninfo(database), autocommit=True, prepare_threshold=None
        )
        configure(connection, settings or {})
        return connection

    def drop_from_kernel_cache(self, connection: Connection, relations: Iterable[str]) -> None:
        for relation in relations:
            first = self.data / one(connection, "SELECT pg_relation_filepath(%s)", relation)
            for segment in [first, *first.parent.glob(f"{first.name}.*")]:
                with segment.open("rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _staged(self, program: str) -> Path:
        return self.server.staged(self.server.program(program))

    def conninfo(self, database: str = "postgres") -> str:
        return f"host={self.socket} port={self.port} user=postgres dbname={database}"
