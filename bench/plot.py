"""Line plots for the docs."""

import importlib
from collections.abc import Mapping, Sequence

from devtools.host import ROOT, need_packages, say

# Points (x, y). A y that is not a number leaves a gap.
Line = Sequence[tuple[float, float]]


def plot(
    name: str, panels: Mapping[str, Mapping[str, Line]], x_label: str, y_label: str, legend: bool
) -> None:
    """Writes docs/NAME.svg: one panel of named lines for each title, side by side, to one scale."""
    need_packages("python3-matplotlib")
    importlib.invalidate_caches()
    matplotlib = importlib.import_module("matplotlib")
    # The same figures then give the same small file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9})

    figure = importlib.import_module("matplotlib.figure").Figure((8, 3), layout="constrained")
    [row] = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for label, points in lines.items():
            axes.plot(*zip(*points, strict=True), label=label, linewidth=1.2)
        axes.set(title=title, xlabel=x_label)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set(ylabel=y_label, xlim=(0, None), ylim=(0, None))
    if legend:
        row[-1].legend(frameon=False)

    path = ROOT / "docs" / f"{name}.svg"
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    say(f"wrote {path}")
