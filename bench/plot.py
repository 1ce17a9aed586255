"""Draws a plot as SVG."""

import importlib
from pathlib import Path

from bench.report import Plot
from devtools.host import need_packages


def draw(plot: Plot, path: Path) -> None:
    need_packages("python3-matplotlib")
    importlib.invalidate_caches()
    matplotlib = importlib.import_module("matplotlib")
    # The same figures then give the same small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": plot.name, "font.size": 9})

    figure = importlib.import_module("matplotlib.figure").Figure((8, 3), layout="constrained")
    [row] = figure.subplots(1, len(plot.panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, lines) in zip(row, plot.panels.items(), strict=True):
        for label, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=label, linewidth=1.2)
        axes.set(title=title, xlabel=plot.x_label)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set(ylabel=plot.y_label, xlim=(0, None), ylim=(0, None))
    if plot.legend:
        row[-1].legend(frameon=False)

    figure.savefig(path, metadata={"Date": None, "Creator": None})
