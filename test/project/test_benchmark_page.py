"""./dev bench keeps docs/benchmarks.md."""

import pytest
from manual import Page

from bench import BENCHMARKS, page
from devtools.host import ROOT, DevError


def block(arguments, figures):
    return f"<!-- bench {arguments} -->\n{figures}<!-- /bench -->\n"


def test_the_page_has_figures_of_every_benchmark():
    jobs = page.jobs()
    assert {job.name for job in jobs} == set(BENCHMARKS)
    for job, found in zip(jobs, page.BLOCK.finditer(page.PAGE.read_text()), strict=True):
        assert f"`./dev bench {job}`" in found[2]
        assert "| --- |" in found[2]


def test_a_run_rewrites_its_own_figures_and_a_failure_none(server, tmp_path):
    if server.has_assertions or server.sanitized:
        pytest.skip("such a server's figures are not kept")
    common = f"prefetch-waste --pg {server.major} --rounds 1"
    failing = block(f'{common} --only "no such case"', "kept\n")
    path = tmp_path / "page.md"
    path.write_text("Before.\n" + block(f'{common} --only "LIMIT 3"', "stale\n") + failing)

    with pytest.raises(DevError, match="kept their old figures"):
        page.regenerate(page.jobs(path), path)

    text = path.read_text()
    assert text.startswith("Before.\n")
    assert text.endswith(failing)
    assert "stale" not in text
    assert "| LIMIT 3 | buffered | 3 |" in text
    assert f"PostgreSQL {server.version}" in text


def test_the_readme_repeats_figures_of_the_page_with_their_settings():
    lines = page.PAGE.read_text().splitlines()
    headlines = list(Page(ROOT / "README.md").rows("Work"))
    assert headlines
    for row in headlines:
        assert any(f"| {row['Without']} " in line for line in lines), row
        sources = [
            line for line in lines if f"| {row['With']} " in line and f"| {row['Faster']} " in line
        ]
        stated = ("`debug_io_direct" in row["Work"], "`synchronous_commit = off`" in row["Work"])
        assert {("direct" in line, "sync off" in line) for line in sources} == {stated}, row


def test_the_readme_counts_the_gains_on_a_local_disk():
    """The first table of layouts is that of PostgreSQL 18."""
    gains = {}
    for row in Page(page.PAGE).rows("Case", "Layouts on which prefetching could do harm"):
        if not row["Case"].startswith("kernel-cached"):
            gains.setdefault(row["Case"], float(row["local disk, buffered"].rstrip("x")))

    def between(low, high):
        return sum(low <= gain < high for gain in gains.values())

    claim = (
        f"{between(2, 5)} of the {len(gains)} cold cases measured gain 2 to 5 times, "
        f"{between(1.1, 2)} gain 1.1 to 2 times, and {between(0, 1.1)} gain less"
    )
    assert claim in " ".join((ROOT / "README.md").read_text().split())
