"""Draws a plot as SVG."""

import importlib
from pathlib import Path
from typing import Any

from bench.report import Dots, Plot
from devtools.host import need_packages


def _figure(name: str, size: tuple[float, float]) -> Any:
    need_packages("python3-matplotlib")
    importlib.invalidate_caches()
    matplotlib = importlib.import_module("matplotlib")
    # The same figures then give the same small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9})
    return importlib.import_module("matplotlib.figure").Figure(size, layout="constrained")


def _save(figure: Any, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(plot: Plot, path: Path) -> None:
    figure = _figure(plot.name, (8, 3))
    [row] = figure.subplots(1, len(plot.panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, lines) in zip(row, plot.panels.items(), strict=True):
        for label, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=label, linewidth=1.2)
        axes.set(title=title, xlabel=plot.x_label)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set(ylabel=plot.y_label, xlim=(0, None), ylim=(0, None))
    if plot.legend:
        row[-1].legend(frameon=False)
    _save(figure, path)


def draw_dots(plot: Dots, path: Path) -> None:
    """The scale is logarithmic, so that equal gains are equal distances."""
    figure = _figure(plot.name, (10, 1 + 0.16 * len(plot.rows)))
    [row] = figure.subplots(1, len(plot.panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, series) in zip(row, plot.panels.items(), strict=True):
        for (label, values), marker in zip(series.items(), "sDo|", strict=True):
            axes.plot(values, plot.rows, marker, label=label, markersize=4)
        axes.set(title=title, xlabel=plot.x_label, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set(ylim=(len(plot.rows), -1))
    row[-1].legend(loc="lower right")
    _save(figure, path)
