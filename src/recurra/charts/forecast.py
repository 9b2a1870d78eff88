"""History, forecast and bands, with a pane for each series and target."""

import math
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recurra.charts.figures import ACCENT, FAINT, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANES = 12


@dataclass(frozen=True)
class Pane:
    title: str
    times: np.ndarray  # numbers or datetime64, of the history's steps and then the horizon's
    values: np.ndarray  # at the same steps, NaN where there is none
    forecast: np.ndarray  # [horizon]
    bands: dict[int, np.ndarray]  # [horizon, 2], by level


@dataclass(frozen=True)
class ForecastChart:
    panes: list[Pane]

    def draw(self, figure: "Figure") -> None:
        columns = 1 if len(self.panes) <= 3 else 2
        rows = math.ceil(len(self.panes) / columns)
        figure.set_size_inches(7 + 3 * columns, 1.6 + 2 * rows)
        for place, pane in enumerate(self.panes, 1):
            _draw_pane(figure.add_subplot(rows, columns, place), pane)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def _draw_pane(axes: "Axes", pane: Pane) -> None:
    origin = len(pane.times) - len(pane.forecast)
    marker = "." if len(pane.times) <= 80 or np.isnan(pane.values[:origin]).any() else ""
    axes.plot(pane.times[:origin], pane.values[:origin], color=INK, linewidth=1, marker=marker, ms=3, label="history")
    if not np.isnan(pane.values[origin:]).all():
        axes.plot(pane.times[origin:], pane.values[origin:], ".:", color=INK, linewidth=0.8, ms=3, label="actual")

    def joined(ahead: np.ndarray) -> np.ndarray:
        """From the last value on, so that a horizon of one step shows too."""
        return np.r_[pane.values[origin - 1], ahead]

    times = pane.times[origin - 1 :]
    axes.plot(times, joined(pane.forecast), color=ACCENT, linewidth=1.6, label="forecast")
    for rank, (level, band) in enumerate(pane.bands.items()):
        low, high = joined(band[:, 0]), joined(band[:, 1])
        axes.fill_between(times, low, high, color=ACCENT, alpha=0.2 / (1 + rank), linewidth=0, label=f"{level}% band")
    axes.axvline(times[0], color=FAINT, linewidth=0.8)
    axes.set_title(textwrap.shorten(pane.title, 70, placeholder="…"))
    axes.margins(x=0.01)
