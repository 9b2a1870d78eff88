"""Predictions beside the truth."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recurra.charts.curves import new_axes
from recurra.charts.figures import ACCENT, FAINT, INK
from recurra.charts.grids import printable
from recurra.charts.steps import picture_panes, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 1000


def draw_scatter(figure: "Figure", column: str, truth: np.ndarray, predicted: np.ndarray) -> None:
    axes, some = (
        new_axes(figure, f"Predicted {short(column, 40)}", "true", 3.6),
        slice(None, None, 1 + len(truth) // _MOST_POINTS),
    )
    axes.plot(truth[some], predicted[some], ".", ms=5, alpha=0.5, markeredgewidth=0)
    axes.axline((truth[0], truth[0]), slope=1, color=FAINT, linewidth=0.9)


def draw_timeline(
    figure: "Figure", column: str, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
) -> None:
    """Of labels, the values are places in `classes`."""
    axes = new_axes(figure, f"{short(column, 40)} along one sequence", "row", 2.8)
    style = "steps-post" if classes else "default"
    axes.plot(truth, color=INK, linewidth=2.4, alpha=0.35, drawstyle=style, label="true")
    axes.plot(predicted, color=ACCENT, linewidth=1, drawstyle=style, label="predicted")
    if classes:
        axes.set_yticks(range(len(classes)), [short(name) for name in classes])
    figure.legend(loc="outside lower center", ncols=2)


def draw_gallery(figure: "Figure", images: np.ndarray, captions: Sequence[str]) -> None:
    for axes, image, caption in zip(picture_panes(figure, len(images), 3, 1.9), images, captions, strict=True):
        axes.imshow(image, interpolation="none")
        axes.set_title(textwrap.fill(printable(caption), 24, max_lines=3, placeholder="…"), loc="center", fontsize=8)
