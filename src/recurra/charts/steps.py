"""Charts with a token or a step at each place: weights, attention and states."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from recurra.charts.figures import ACCENT, FAINT, INK
from recurra.charts.grids import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure, FigureBase

AGAINST = "#d9662b"
_MOST_TICKS, _MOST_PICTURES = 60, 24
_UNLIKELY = 0.5  # probabilities that all lie under this are drawn on a log scale
_MOST_CELLS = 30_000  # a larger heat map is resampled, to keep the file small


def short(text: str, most: int = 16) -> str:
    text = printable(text).strip() or "␣"
    return text if len(text) <= most else text[: most - 1] + "…"


def draw_weights(
    figure: "FigureBase", names: Sequence[str], weights: np.ndarray, running: np.ndarray, titles: tuple[str, str]
) -> None:
    """A row for each part: its weight and, where `running` is not NaN, the course of the prediction."""
    moves = not np.isnan(running).all()
    panes, places = figure.subplots(1, 1 + moves, sharey=True, squeeze=False)[0], np.arange(len(names))
    panes[0].barh(places, weights, color=np.where(weights < 0, AGAINST, ACCENT), zorder=2)
    panes[0].axvline(0, color=FAINT, linewidth=0.8)
    _name_ticks(panes[0].yaxis, names)
    panes[0].set_ylim(max(1, len(names)) - 0.4, -0.6)
    if moves:
        panes[1].plot(running, places, ".-", color=INK, linewidth=1.2, clip_on=False)
        if np.nanmin(running) > 0 and np.nanmax(running) < _UNLIKELY:
            panes[1].set_xscale("log")
            panes[1].xaxis.set_major_formatter("{x:g}")
            panes[1].locator_params(axis="x", numticks=4)
            panes[1].minorticks_off()
        elif np.nanmin(running) >= 0 and np.nanmax(running) <= 1:
            panes[1].set_xlim(0, 1)
    for axes, title in zip(panes, titles, strict=False):
        axes.set_title(title)
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)


def draw_attention(figure: "Figure", read: Sequence[str], written: Sequence[str], weights: np.ndarray) -> None:
    figure.set_size_inches(max(4.8, _inches(read) + 1.6), max(2.5, _inches(written) + 1.3))
    axes = figure.subplots()
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    _name_ticks(axes.xaxis, read)
    _name_ticks(axes.yaxis, written)
    axes.xaxis.tick_top()
    _stand_words(axes.xaxis)
    _bare(axes)


def draw_glances(figure: "Figure", image: np.ndarray, written: Sequence[str], weights: np.ndarray) -> None:
    """The image once for each written token, faded where the decoder did not look."""
    side, count = math.isqrt(weights.shape[1]), min(len(written), _MOST_PICTURES)
    for axes, token, glance in zip(picture_panes(figure, count, 5, 1.2), written, weights, strict=False):
        veil = np.full((side, side, 4), 0.25)
        veil[..., 3] = 0.8 * (1 - glance / glance.max()).reshape(side, side)
        axes.imshow(image, extent=(0, 1, 0, 1), interpolation="none")
        axes.imshow(veil, extent=(0, 1, 0, 1), interpolation="none")
        axes.set_title(short(token), loc="center", fontsize=9)


def picture_panes(figure: "Figure", count: int, columns: int, height: float) -> list["Axes"]:
    rows = math.ceil(count / columns)
    figure.set_size_inches(5.2, height * rows)
    panes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panes:
        axes.set_axis_off()
    return panes


def draw_states(figure: "Figure", layers: Sequence[tuple[str, Sequence[str], Mapping[str, np.ndarray]]]) -> None:
    """A column for each layer, given as its name, its steps' names, and [steps, units] for each state and gate."""
    columns, panes = min(2, len(layers)), max(len(values) for _, _, values in layers)
    rows = math.ceil(len(layers) / columns)
    width = max(5.2, max(_inches(steps) for _, steps, _ in layers) * 0.7 + 1.4)
    below = 0.35 + 0.07 * max(len(short(step)) for _, steps, _ in layers for step in steps)
    height = 0.3 + 0.95 * panes + below
    figure.set_size_inches(width * columns, height * rows)
    # Margins of our own, and a range in place of a colour bar, take a third of the time.
    figure.set_layout_engine("none")
    margins = {"left": 0.85 / width, "right": 1 - 0.1 / width, "top": 1 - 0.3 / height, "bottom": below / height}
    for part, (title, steps, values) in zip(figure.subfigures(rows, columns, squeeze=False).flat, layers, strict=False):
        stack = part.subplots(len(values), squeeze=False, gridspec_kw=margins | {"hspace": 0.08})[:, 0]
        # Units that are alike stand together, in one order for all panes.
        order = np.argsort(next(iter(values.values())).mean(axis=0))
        for axes, (name, value) in zip(stack, values.items(), strict=True):
            reach = max(float(np.quantile(np.abs(value), 0.99)), 1e-6)
            shades, least, most = ("Blues", 0.0, 1.0) if name.endswith("gate") else ("RdBu", -reach, reach)
            blur = "none" if value.size <= _MOST_CELLS else "auto"
            axes.imshow(value.T[order], shades, vmin=least, vmax=most, aspect="auto", interpolation=blur)
            axes.set(xticks=[], yticks=[])
            axes.set_ylabel(
                f"{name}\n{'red' if least else 'white'} {least:.2g}\nblue {most:.2g}", fontsize=8, rotation=0
            )
            axes.yaxis.label.set(ha="right", va="center")
            _bare(axes)
        stack[0].set_title(title)
        _name_ticks(stack[-1].xaxis, steps)
        _stand_words(stack[-1].xaxis)


def _inches(names: Sequence[str]) -> float:
    return 0.2 * min(len(names), _most_ticks(names))


def _most_ticks(names: Sequence[str]) -> int:
    """Numbers, and tokens too many to read, get a tick here and there."""
    return 12 if len(names) > _MOST_TICKS or all(map(str.isdigit, names)) else _MOST_TICKS


def _name_ticks(axis: "Axis", names: Sequence[str]) -> None:
    places = range(0, len(names), max(1, math.ceil(len(names) / _most_ticks(names))))
    axis.set_ticks(places, [short(names[place]) for place in places])


def _stand_words(axis: "Axis") -> None:
    """Single characters and numbers fit as they are."""
    for label in axis.get_ticklabels():
        label.set_rotation(90 * (len(label.get_text()) > 1 and not label.get_text().isdigit()))


def _bare(axes: "Axes") -> None:
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
