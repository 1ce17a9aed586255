"""The commands of ./dev."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from bench import BENCHMARKS, PUBLISHED, demo, page
from devtools import compat
from devtools.cluster import Cluster
from devtools.host import ROOT, DevError, need_packages, say, scratch
from devtools.lint import lint
from devtools.server import SUPPORTED, Server, find_server
from devtools.soak import PARTS, soak

ROUNDS = 5


def sandbox(server: Server) -> int:
    with Cluster(server.install()) as cluster:
        cluster.create()
        say(f"this cluster is deleted when psql ends; other clients: -h {cluster.socket}")
        # Ctrl-C is psql's, to cancel a query with.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.run([server.program("psql")], env=cluster.env()).returncode


def test(server: Server, arguments: list[str]) -> int:
    need_packages("python3-pytest", "python3-pytest-timeout", "python3-yaml")
    import pytest

    os.environ["PG_CONFIG"] = str(server.install().pg_config)
    return int(pytest.main(arguments))


def benchmark(server: Server, options: argparse.Namespace) -> None:
    names = options.names or list(PUBLISHED)
    if options.pg or options.rounds or options.only or not PUBLISHED.keys() >= set(names):
        for name in names:
            page.measure(
                page.Job(name, server.major, options.rounds or ROUNDS, options.only), server
            )
    else:
        jobs = [job for job in page.jobs() if job.name in names]
        if missing := set(names) - {job.name for job in jobs}:
            raise DevError(f"{page.PAGE} has no place for the figures of {missing.pop()}")
        progress = scratch() / "benchmarks-done"
        if not options.resume:
            progress.unlink(missing_ok=True)
        try:
            page.regenerate(jobs, progress)
        finally:
            page.summarize()


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--pg",
        type=int,
        choices=SUPPORTED,
        help="PostgreSQL version (default: PG_CONFIG's, else 18 by micromamba, else the system's)",
    )
    parser = argparse.ArgumentParser(
        prog="./dev", description="Builds pg_furrow and runs it in throwaway clusters below .dev/."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, parents=[common], help=purpose, description=purpose)

    command("demo", "measure a few queries with and without pg_furrow")
    command("test", "run the tests; other arguments go to pytest")
    command("sandbox", "open psql on a cluster that has pg_furrow")
    command("build", "compile, with warnings as errors")
    command("lint", "check style, types and warnings").add_argument(
        "--fix", action="store_true", help="reformat first"
    )
    slow = command("soak", "run the checks that are too slow for every change")
    slow.add_argument("names", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    slow.add_argument(
        "--source", type=lambda text: Path(text).resolve(), help="the server's source tree"
    )
    pair = command("compat", "store data with one commit and open it with another")
    pair.add_argument("old", metavar="OLD")
    pair.add_argument("new", metavar="NEW", nargs="?", help="default: the working tree")
    bench = command(
        "bench",
        "rewrite the figures in docs/benchmarks.md; with --pg, --rounds or --only, just print",
    )
    bench.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(BENCHMARKS)}")
    bench.add_argument("--rounds", type=int, help=f"runs of each variant (default: {ROUNDS})")
    bench.add_argument("--only", default="", help="just the cases with this text in their name")
    bench.add_argument("--resume", action="store_true", help="skip what the last run finished")

    options, rest = parser.parse_known_args()
    if rest and options.command != "test":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    known = {"bench": list(BENCHMARKS), "soak": list(PARTS)}.get(options.command)
    if known and (unknown := set(options.names) - set(known)):
        parser.error(f"there is no {unknown.pop()!r}; choose from {', '.join(known)}")
    if options.command == "bench" and options.rounds is not None and options.rounds < 1:
        bench.error("--rounds must be at least 1")
    return options, rest


def main() -> int:
    options, rest = parse_arguments()

    # The servers' account has to read what we build, and libpq must not find another server.
    os.umask(0o022)
    os.chdir(ROOT)
    for name in [name for name in os.environ if name[:2] == "PG" and name != "PG_CONFIG"]:
        del os.environ[name]
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    server = find_server(options.pg)
    match options.command:
        case "demo":
            demo.run(server.install())
        case "test":
            return test(server, rest)
        case "sandbox":
            return sandbox(server)
        case "build":
            server.build(strict=True)
        case "lint":
            lint(server, options.fix)
        case "soak":
            soak(server, options.names or PARTS, options.source)
        case "compat":
            compat.check(server, options.old, options.new)
        case "bench":
            benchmark(server, options)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DevError as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(130)
