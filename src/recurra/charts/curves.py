"""Line and dot charts: learning curves, gradients through time, and scores side by side."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.charts.figures import ACCENT, FAINT, INK
from recurra.charts.steps import AGAINST, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = (ACCENT, AGAINST, "#3d9a63", "#8a63c4", "#c9a227", INK)
_FAINTEST = 1e-8
_LARGEST = 1e300  # past this, an axis overflows


def new_axes(figure: "Figure", title: str, across: str = "", height: float = 3.0) -> "Axes":
    """Narrow enough to be read on a phone."""
    figure.set_size_inches(5.2, height)
    axes = figure.subplots()
    axes.set_prop_cycle(color=COLOURS)
    axes.set_axisbelow(True)
    axes.set_title(title)
    axes.set_xlabel(across)
    return axes


def _fix_margins(figure: "Figure") -> None:
    """Where the labels are only numbers. Measuring them would draw the chart twice."""
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.12, right=0.975, bottom=0.46 / figure.get_figheight(), top=0.9)


def draw_epochs(figure: "Figure", title: str, lines: Mapping[str, Sequence[Any]], best: int | None) -> None:
    axes = new_axes(figure, title, "epoch", 2.7)
    _fix_margins(figure)
    for name, values in lines.items():
        epochs = np.arange(1, len(values) + 1)
        drawable = np.array(values, float).clip(-_LARGEST, _LARGEST)
        axes.plot(epochs, drawable, marker="o" if len(values) <= 30 else "", ms=3.5, label=short(name, 30))
    if best and len(epochs) > 1:
        axes.axvline(best, color=FAINT, linewidth=0.9, linestyle="--", label="kept")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="best")


def draw_gradients(
    figure: "Figure", bands: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]], remembered: float, step: str
) -> None:
    """Each curve is a median with its quartiles."""
    axes = new_axes(figure, "Norm of the gradient", f"steps back{f' (a step is a {step})' * (step != 'step')}", 3.4)
    _fix_margins(figure)
    for name, (middle, low, high) in bands.items():
        [line] = axes.plot(middle, linewidth=1.6, label=short(name, 40))
        axes.fill_between(range(len(middle)), low, high, color=line.get_color(), alpha=0.14, linewidth=0)
    axes.axhline(remembered, color=FAINT, linewidth=0.9, linestyle="--", label="the edge of memory")
    least, most = min(low.min() for _, low, _ in bands.values()), max(high.max() for *_, high in bands.values())
    axes.set_ylim(float(np.clip(least / 2, _FAINTEST, remembered / 10)), min(3 * most, 1 / _FAINTEST))
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.locator_params(axis="x", integer=True)
    visible = max(int(np.flatnonzero(high >= _FAINTEST)[-1]) + 1 for *_, high in bands.values())
    axes.set_xlim(0, max(1, visible - 1))
    axes.legend(loc="best", fontsize=8, frameon=True, edgecolor="none")


def draw_scores(
    figure: "Figure", scores: Mapping[str, Sequence[float]], baselines: Mapping[str, float], metric: str
) -> None:
    """A dot for each seed."""
    rows = {**scores, **{name: [score] for name, score in baselines.items()}}
    axes = new_axes(figure, f"Validation {metric}", height=0.8 + 0.3 * len(rows))
    for place, (name, values) in enumerate(rows.items()):
        axes.plot(values, [place] * len(values), "o-", color=FAINT if name in baselines else ACCENT, alpha=0.7)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)


def draw_recall(
    figure: "Figure", distances: Sequence[int], accuracies: Mapping[str, Sequence[float]], chance: float
) -> None:
    axes = new_axes(figure, "Share of symbols recalled", "steps between the symbol and the question", 3.3)
    for size, (name, values) in zip((5, 8, 4), accuracies.items(), strict=False):
        axes.plot(distances, values, "o-", ms=size, label=name)
    axes.axhline(chance, color=FAINT, linewidth=0.9, linestyle="--", label="guessing")
    axes.set(xscale="log", ylim=(0, 1.05))
    axes.set_xticks(distances, [f"{distance:,}" for distance in distances])
    axes.minorticks_off()
    axes.legend(loc="best")
