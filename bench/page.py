"""Runs benchmarks, and keeps their figures in docs/benchmarks.md.

The page itself says what to run. Whatever stands between these two lines is rewritten:

    <!-- bench NAME --pg 18 --rounds 3 --only "text" -->
    <!-- /bench -->
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import BENCHMARKS, headline
from bench.plot import draw, draw_dots
from bench.report import Plot, Report
from devtools.host import ROOT, DevError, say
from devtools.server import Server, find_server

PAGE = ROOT / "docs" / "benchmarks.md"
README = ROOT / "README.md"
BLOCK = re.compile(r"^<!-- bench (.*) -->\n((?:.*\n)*?)<!-- /bench -->$", re.M)
ARGUMENTS = re.compile(r'(\S+) --pg (\d+) --rounds (\d+)(?: --only "(.+)")?')


@dataclass(frozen=True)
class Job:
    name: str
    major: int
    rounds: int
    only: str = ""

    def __str__(self) -> str:
        only = f' --only "{self.only}"' if self.only else ""
        return f"{self.name} --pg {self.major} --rounds {self.rounds}{only}"


def _job(arguments: str) -> Job:
    found = ARGUMENTS.fullmatch(arguments)
    if found is None or found[1] not in BENCHMARKS:
        raise DevError(f"{PAGE.name} asks for a benchmark that there is not: {arguments}")
    return Job(found[1], int(found[2]), int(found[3]), found[4] or "")


def jobs(page: Path = PAGE) -> list[Job]:
    return [_job(block[1]) for block in BLOCK.finditer(page.read_text())]


def _hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GB"


def _markdown(job: Job, server: Server, reports: Sequence[Report], aligned: bool) -> str:
    caption = f"`./dev bench {job}` (PostgreSQL {server.version}; {_hardware()})"
    return "\n\n".join([caption, *(report.markdown(aligned) for report in reports)])


def measure(job: Job, server: Server) -> tuple[list[Report], list[Plot]]:
    """Runs a benchmark and prints its tables."""
    results = list(BENCHMARKS[job.name](server.install(), job.rounds, job.only))
    reports = [result for result in results if isinstance(result, Report)]
    if not any(report.rows for report in reports):
        raise DevError(f"{job.name} has no case with {job.only!r} in its name")
    print(f"\n{_markdown(job, server, reports, aligned=True)}\n", flush=True)
    return reports, [result for result in results if isinstance(result, Plot)]


def _store(page: Path, job: Job, figures: str) -> None:
    def replace(block: re.Match[str]) -> str:
        ours = _job(block[1]) == job
        return f"<!-- bench {job} -->\n{figures}\n\n<!-- /bench -->" if ours else block[0]

    page.write_text(BLOCK.sub(replace, page.read_text()))


def figures(page: Path = PAGE) -> headline.Figures:
    blocks = [(_job(block[1]), block[2]) for block in BLOCK.finditer(page.read_text())]
    newest = max(job.major for job, _ in blocks)
    rows: dict[str, list[headline.Row]] = {}
    for job, markdown in blocks:
        if job.major == newest:
            rows.setdefault(job.name, []).extend(headline.rows_in(markdown))
    return rows


def summarize() -> None:
    """Brings the summaries and the plot of the cold statements into line with the tables."""
    tables = figures()
    for file in (PAGE, README):
        file.write_text(headline.rewrite(file.read_text(), tables))
    plot = headline.plot(tables)
    draw_dots(plot, PAGE.parent / f"{plot.name}.svg")


def regenerate(chosen: Sequence[Job], progress: Path, page: Path = PAGE) -> None:
    """Skips the jobs that the file of progress lists, and adds those that it finishes.

    A benchmark that fails, or is interrupted, leaves its old figures standing.
    """
    progress.touch()
    done = progress.read_text().splitlines()
    left = [job for job in chosen if str(job) not in done]
    failed = []
    for number, job in enumerate(left, 1):
        say(f"benchmark {number} of {len(left)}: {job}")
        try:
            server = find_server(job.major)
            if server.has_assertions or server.sanitized:
                raise DevError("a build with assertions or sanitizers gives no figures to keep")
            reports, plots = measure(job, server)
        except DevError as error:
            say(f"{job}: {error}")
            failed.append(job.name)
            continue
        _store(page, job, _markdown(job, server, reports, aligned=False))
        for plot in plots:
            draw(plot, page.parent / f"{plot.name}.svg")
        with progress.open("a") as lines:
            print(job, file=lines)
        say(f"rewrote the figures of {job.name} in {page}")
    if failed:
        raise DevError(
            f"these kept their old figures: {', '.join(failed)} (--resume tries them again)"
        )
