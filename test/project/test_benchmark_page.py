"""./dev bench keeps docs/benchmarks.md."""

import re

import pytest
from manual import Page

from bench import BENCHMARKS, OFF_THE_PAGE, page
from devtools.host import ROOT, DevError


def block(arguments, figures):
    return f"<!-- bench {arguments} -->\n{figures}<!-- /bench -->\n"


def test_the_page_has_figures_of_every_benchmark():
    jobs = page.jobs()
    assert {job.name for job in jobs} == set(BENCHMARKS) - OFF_THE_PAGE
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


def test_the_readme_repeats_figures_of_the_page():
    figures = page.PAGE.read_text()
    headlines = Page(ROOT / "README.md").rows("Work")
    assert headlines
    for row in headlines:
        cells = [re.escape(row[column]) for column in ("Without", "With", "Faster")]
        assert all(re.search(rf"\| {cell} ", figures) for cell in cells), row
