"""./dev bench keeps docs/benchmarks.md."""

import pytest

from bench import FOR_DEVELOPERS, PUBLISHED, cold, headline, page
from devtools.host import DevError


def block(arguments, figures):
    return f"<!-- bench {arguments} -->\n{figures}<!-- /bench -->\n"


def test_the_page_has_figures_of_every_benchmark():
    jobs = page.jobs()
    assert {job.name for job in jobs} == set(PUBLISHED)
    for job, found in zip(jobs, page.BLOCK.finditer(page.PAGE.read_text()), strict=True):
        assert f"`./dev bench {job}`" in found[2]
        assert "| --- |" in found[2]


def test_the_other_benchmarks_are_listed_for_developers():
    text = (page.PAGE.parent / "development.md").read_text()
    assert [name for name in FOR_DEVELOPERS if f"`{name}`" not in text] == []


def test_the_figures_need_no_debug_setting_outside_the_repeated_experiments():
    repeated = {"prefetch-local", "prefetch-slow"}
    for job, found in zip(page.jobs(), page.BLOCK.finditer(page.PAGE.read_text()), strict=True):
        assert "direct-" not in found[2] or job.name in repeated, job


def test_a_run_rewrites_its_own_figures_and_a_failure_none(server, tmp_path):
    if server.has_assertions or server.sanitized:
        pytest.skip("such a server's figures are not kept")
    common = f"prefetch-waste --pg {server.major} --rounds 1"
    failing = block(f'{common} --only "no such case"', "kept\n")
    path = tmp_path / "page.md"
    path.write_text("Before.\n" + block(f'{common} --only "LIMIT 3"', "stale\n") + failing)

    with pytest.raises(DevError, match="kept their old figures"):
        page.regenerate(page.jobs(path), tmp_path / "done", path)

    text = path.read_text()
    assert text.startswith("Before.\n")
    assert text.endswith(failing)
    assert "stale" not in text
    assert "| LIMIT 3 | buffered | 3 |" in text
    assert f"PostgreSQL {server.version}" in text

    # A resumed run has only the failed job left.
    path.write_text(text.replace("| LIMIT 3 |", "| marked |"))
    with pytest.raises(DevError, match="kept their old figures"):
        page.regenerate(page.jobs(path), tmp_path / "done", path)
    assert "| marked |" in path.read_text()


@pytest.mark.parametrize("file", [page.README, page.PAGE], ids=lambda file: file.name)
def test_the_summaries_follow_from_the_tables(file):
    text = file.read_text()
    stale = text.replace("x |", "y |")
    assert headline.BLOCK.findall(text)
    assert headline.rewrite(text, page.figures()) == text
    assert headline.rewrite(stale, page.figures()) != stale


def test_the_plot_has_every_cold_statement_on_every_disk():
    drawn = (page.PAGE.parent / "cold.svg").read_text()
    plot = headline.plot(page.figures())
    assert set(plot.rows) == {each.name for group in cold.headline_groups() for each in group}
    assert all(f">{name}<" in drawn for name in [*plot.rows, *plot.panels])
