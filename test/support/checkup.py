"""Runs pg_furrow check."""

import json
import subprocess

from nodes import finish


def run_check(cluster, *arguments, tool=None, status=0, env=None):
    command = [tool or cluster.server.tool, "check", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = cluster.env() | {"PGDATABASE": "postgres"} | (env or {})
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            return finish(process, status)
        finally:
            process.kill()


def check(cluster, *arguments, status=0, **how):
    """The report, from --json."""
    report = json.loads(run_check(cluster, "--json", *arguments, status=status, **how).stdout)
    assert (report["broken"] > 0) == (status == 5)
    return report


def advice(report):
    """Each piece's code, and whether it is about something broken."""
    return {piece["code"]: piece["broken"] for piece in report["advice"]}
