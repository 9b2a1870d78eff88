"""A network's graph, from its inputs at the top to its outputs at the bottom."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from recurra.charts.figures import ACCENT, FAINT, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Role = Literal["input", "layer", "recurrent", "shared", "join", "output"]
# Fill and outline.
_COLOURS = {
    "input": ("#e7f5ec", "#4c9a6a"),
    "layer": ("#f5f7fa", FAINT),
    "recurrent": ("#e3eefb", ACCENT),
    "shared": ("#fdf3e0", "#d29a2b"),
    "join": ("#ffffff", FAINT),
    "output": ("#f1eafa", "#8a63c4"),
}
# In points.
_LETTER, _LINE, _PADDING, _ACROSS, _DOWN = 5.2, 11.0, 5.0, 12.0, 17.0
_SWEEPS = 12


@dataclass(frozen=True)
class Box:
    lines: Sequence[str]
    role: Role
    sources: Sequence[int]  # earlier boxes

    @property
    def size(self) -> tuple[float, float]:
        letters = max(sum(1 + 0.7 * (unicodedata.east_asian_width(c) in "WF") for c in line) for line in self.lines)
        return _LETTER * letters + 3 * _PADDING, _LINE * len(self.lines) + 2 * _PADDING - 4 * (self.role == "join")


def draw_graph(figure: "Figure", boxes: Sequence[Box]) -> None:
    ranks, routes = _ranks_and_routes(boxes)
    sizes = np.array([box.size for box in boxes] + [(0, 0)] * (len(ranks) - len(boxes)), float)
    across = _spread(ranks, routes, sizes[:, 0])
    heights = np.array([sizes[ranks == rank, 1].max() for rank in range(ranks.max() + 1)])
    down = (np.cumsum(heights + _DOWN) - heights / 2)[ranks]
    left, right = (across - sizes[:, 0] / 2).min() - _PADDING, (across + sizes[:, 0] / 2).max() + _PADDING
    top, bottom = _DOWN - _PADDING, (heights + _DOWN).sum() + _PADDING
    figure.set_layout_engine("none")
    figure.set_size_inches((right - left) / 72, (bottom - top) / 72)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, top))
    axes.set_axis_off()
    for route in routes:
        # An arrow bends only between rows, so it crosses no box.
        edges = [(across[at], down[at] + side * heights[ranks[at]] / 2) for at in route for side in (-1, 1)]
        edges[0] = across[route[0]], down[route[0]]
        edges[-1] = across[route[-1]], down[route[-1]] - sizes[route[-1], 1] / 2
        _draw_arrow(axes, edges)
    for box, x, y in zip(boxes, across, down, strict=False):
        _draw_box(axes, box, x, y)


def _ranks_and_routes(boxes: Sequence[Box]) -> tuple[np.ndarray, list[list[int]]]:
    """Each box's row. An arrow past a row has a waypoint in it, numbered after the boxes."""
    ranks: list[int] = []
    for box in boxes:
        ranks.append(max((ranks[source] + 1 for source in box.sources), default=0))
    for index in reversed(range(len(boxes))):  # then each sinks to just above what reads it
        readers = [rank for rank, box in zip(ranks, boxes, strict=True) if index in box.sources]
        ranks[index] = min(readers, default=ranks[index] + 1) - 1
    routes, waypoints = [], {}
    for index, box in enumerate(boxes):
        for source in box.sources:
            passed = [(source, rank) for rank in range(ranks[source] + 1, ranks[index])]
            for key in passed:
                if key not in waypoints:
                    waypoints[key] = len(ranks)
                    ranks.append(key[1])
            routes.append([source, *(waypoints[key] for key in passed), index])
    return np.array(ranks), routes


def _spread(ranks: np.ndarray, routes: list[list[int]], widths: np.ndarray) -> np.ndarray:
    """Places across: each as near to its neighbours above or below, in turn, as the others in its row allow."""
    above: dict[Any, set[Any]] = defaultdict(set)
    below: dict[Any, set[Any]] = defaultdict(set)
    for route in routes:
        for upper, lower in pairwise(route):
            above[lower].add(upper)
            below[upper].add(lower)
    places = np.arange(len(ranks), dtype=float)
    for sweep in range(_SWEEPS):
        rows = range(ranks.max() + 1)
        for rank in rows if sweep % 2 else reversed(rows):
            row = np.flatnonzero(ranks == rank)
            near = [above[at] | below[at] if sweep > _SWEEPS / 2 else (below, above)[sweep % 2][at] for at in row]
            wanted = np.array([places[list(others) or [at]].mean() for at, others in zip(row, near, strict=True)])
            order = np.lexsort((places[row], wanted.round(3)))
            row, wanted = row[order], wanted[order]
            packed = np.cumsum(widths[row] + _ACROSS) - widths[row] / 2
            pushed, pulled = np.maximum.accumulate(wanted - packed), np.minimum.accumulate((wanted - packed)[::-1])
            places[row] = packed + (pushed + pulled[::-1]) / 2
    return places


def _draw_arrow(axes: "Axes", points: list[tuple[float, float]]) -> None:
    from matplotlib.patches import PathPatch, Polygon
    from matplotlib.path import Path

    curve = [points[0]]
    for x, y in points[1:]:
        middle = (curve[-1][1] + y) / 2 - 2 * (x != curve[-1][0])
        curve += [(curve[-1][0], middle), (x, middle), (x, y - 3 * (y >= points[-2][1]))]
    path = Path(curve, [Path.MOVETO, *[Path.CURVE4] * (len(curve) - 1)])
    axes.add_artist(PathPatch(path, fill=False, edgecolor=FAINT, linewidth=1))
    x, y = points[-1]
    axes.add_artist(Polygon([(x, y), (x - 2.4, y - 4.5), (x + 2.4, y - 4.5)], color=FAINT, linewidth=0))


def _draw_box(axes: "Axes", box: Box, x: float, y: float) -> None:
    from matplotlib.patches import FancyBboxPatch

    (width, height), (fill, outline) = box.size, _COLOURS[box.role]
    corners = f"round,pad=0,rounding_size={height / 2 if box.role == 'join' else 4}"
    corner = x - width / 2, y - height / 2
    axes.add_artist(FancyBboxPatch(corner, width, height, corners, facecolor=fill, edgecolor=outline, linewidth=0.9))
    for index, line in enumerate(box.lines):
        place = y + _LINE * (index - (len(box.lines) - 1) / 2) + 3
        axes.text(x, place, line, ha="center", fontsize=7.5 if index else 8.5, color="#667085" if index else INK)
