"""What every look inside a model gives back: data that can also show itself."""

import html
import io
import math
from abc import ABC, abstractmethod
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console

from recurra.charts.figures import check_chart_file, inline_svg, save_chart
from recurra.charts.grids import Grid, plain, print_grids
from recurra.errors import RecurraError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNLISTED = {"listed": False}  # the metadata of a field that only drawing needs
_TEXT_WIDTH = 120


class View(ABC):
    """A subclass is a dataclass with `repr=False`."""

    @abstractmethod
    def grids(self) -> list[Grid]: ...

    @abstractmethod
    def remarks(self) -> list[str]:
        """What the figures mean, in a few sentences."""

    @abstractmethod
    def draw(self, figure: "Figure") -> None: ...

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return as_json(self)

    def plot(self, path: str | Path) -> None:
        """Save the chart as .png, .svg, .pdf or .html."""
        path = Path(path).expanduser()
        check_chart_file(path)
        save_chart(self.draw, path)

    def print_to(self, console: Console) -> None:
        print_grids(console, self.grids())
        for remark in self.remarks():
            console.print(plain(remark))

    def __repr__(self) -> str:
        text = io.StringIO()
        self.print_to(Console(file=text, width=_TEXT_WIDTH, force_jupyter=False, force_terminal=False))
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{html.escape(grid.title)}</b></p>{grid.for_page()}" for grid in self.grids()]
        parts += [f"<p>{html.escape(remark)}</p>" for remark in self.remarks()]
        try:
            parts.append(inline_svg(self.draw))
        except RecurraError as missing:
            parts.append(f"<p>{html.escape(str(missing))}</p>")
        return "".join(parts)


def as_json(value: Any) -> Any:
    """Dataclasses and arrays as dicts and lists. A number that is not finite becomes None."""
    if is_dataclass(value):
        return {part.name: as_json(getattr(value, part.name)) for part in fields(value) if part.metadata != UNLISTED}
    if isinstance(value, dict):
        return {name: as_json(entry) for name, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, list | tuple):
        return [as_json(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value
