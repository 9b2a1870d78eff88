"""The state and the gates of each recurrent layer, at each step of one input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from recurra.analysis.watching import DIRECTIONS, Call
from recurra.charts.grids import Grid
from recurra.charts.steps import draw_states
from recurra.charts.views import View
from recurra.kernels import reference
from recurra.kernels.cells import CELLS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GATES = ("input", "forget", "output", "reset", "update")
_MOST_ROWS, MOST_DRAWN = 40, 4


@dataclass(frozen=True)
class LayerStates:
    """Arrays are [steps, units], in the input's order for both directions."""

    layer: str
    direction: str
    steps: list[str]
    hidden: np.ndarray
    cell: np.ndarray | None  # an LSTM's
    gates: dict[str, np.ndarray]

    @property
    def name(self) -> str:
        return f"{self.layer} {self.direction}"


@dataclass(frozen=True, repr=False)
class States(View):
    layers: list[LayerStates]

    def grids(self) -> list[Grid]:
        return [_grid(layer) for layer in self.layers]

    def remarks(self) -> list[str]:
        gates = {name for layer in self.layers for name in layer.gates}
        keeper = next((name for name in ("forget", "update") if name in gates), None)
        meaning = f" Near 1, the {keeper} gate keeps the state as it was." * bool(keeper)
        return [f"States are root mean squares over the units, and gates are means.{meaning}"]

    def draw(self, figure: "Figure") -> None:
        panes = []
        for layer in self.layers[:MOST_DRAWN]:
            states = {"hidden state": layer.hidden} | ({} if layer.cell is None else {"cell state": layer.cell})
            panes.append(
                (layer.name, layer.steps, states | {f"{name} gate": gate for name, gate in layer.gates.items()})
            )
        draw_states(figure, panes)


def states_of(call: Call, names: Sequence[str] | None) -> Iterator[LayerStates]:
    """For the call's first row. Steps that have no `names` are numbered."""
    length = int(call.lengths[0])
    steps = list(names[:length]) if names else [str(number + 1) for number in range(length)]

    def by_kind(values: list[tuple[torch.Tensor, ...]]) -> list[np.ndarray]:
        return [torch.stack(kind)[:length, 0].numpy() for kind in zip(*values, strict=True)]

    for name, layer in call.layers(torch.float32) if length else ():
        for direction in range(layer.directions):
            trace = reference.trace(layer, direction)
            hidden, *cell = by_kind(trace.states)
            gates = zip(CELLS[layer.cell].gates, by_kind(trace.gates), strict=True)
            shown = {gate: values for gate, values in gates if gate in _GATES}
            yield LayerStates(name, DIRECTIONS[direction], steps, hidden, next(iter(cell), None), shown)


def _grid(layer: LayerStates) -> Grid:
    hidden = layer.hidden[::-1] if layer.direction == "reverse" else layer.hidden
    change = np.diff(hidden, axis=0, prepend=0)
    states = {"hidden": layer.hidden, "its change": change[::-1] if layer.direction == "reverse" else change}
    states |= {} if layer.cell is None else {"cell": layer.cell}
    columns = {name: np.sqrt(np.square(values).mean(axis=1)) for name, values in states.items()}
    columns |= {f"{name} gate": values.mean(axis=1) for name, values in layer.gates.items()}
    rows = [list(row) for row in zip(layer.steps, *(values.tolist() for values in columns.values()), strict=True)]
    part = f", the first {_MOST_ROWS} of {len(rows):,} steps" * (len(rows) > _MOST_ROWS)
    return Grid(layer.name + part, ["step", *columns], rows[:_MOST_ROWS])
