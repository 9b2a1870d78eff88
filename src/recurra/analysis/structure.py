"""A network's layers, with their shapes and sizes, and how they are wired."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from recurra.analysis.tracing import Node, named_tensors, trace_graph
from recurra.analysis.watching import watched
from recurra.charts.graph import Box, Role, draw_graph
from recurra.charts.grids import Grid
from recurra.charts.steps import short
from recurra.charts.views import View
from recurra.errors import SettingsError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BOXES = 150
_WIDEST_NAME = 30


@dataclass(frozen=True)
class Entry:
    """An input, an output, one call of a layer, or a function that joins tensors."""

    role: Role
    name: str
    kind: str
    shape: list[int | str]  # of its (first) output
    parameters: int
    shared: bool  # whether another entry uses these parameters too
    sources: list[int]  # earlier entries


@dataclass(frozen=True, repr=False)
class Summary(View):
    title: str
    layers: list[Entry]
    parameters: int  # shared ones count once
    trainable: int

    def grids(self) -> list[Grid]:
        rows = [
            [
                number,
                entry.name,
                entry.kind + ", shared" * entry.shared,
                _spelled(entry.shape),
                entry.parameters or "",
                ", ".join(str(source + 1) for source in entry.sources),
            ]
            for number, entry in enumerate(self.layers, 1)
        ]
        return [Grid(self.title, ["", "layer", "kind", "output", "parameters", "reads"], rows)]

    def remarks(self) -> list[str]:
        fixed = self.parameters - self.trainable
        return [
            f"{self.parameters:,} parameters" + f", of which {fixed:,} are not trained by gradient" * bool(fixed) + "."
        ]

    def draw(self, figure: "Figure") -> None:
        if len(self.layers) > _MOST_BOXES:
            raise SettingsError(f"The graph has {len(self.layers):,} boxes, too many to draw. Lower `depth`.")
        draw_graph(figure, [_box(entry) for entry in self.layers])


def summary(module: torch.nn.Module, *inputs: Any, depth: int | None = None, **named: Any) -> Summary:
    """The layers that `module(*inputs)` runs. A module that is `depth` levels down counts as one layer.

    >>> summary(torch.nn.GRU(4, 16), torch.randn(5, 2, 4)).parameters
    1056
    """
    with watched(module):
        arguments = inspect.signature(module.forward).bind(*inputs, **named).arguments
    names = dict(named_tensors(arguments, ""))
    nodes = trace_graph(module, inputs, named, names, lambda path: path.count(".") + bool(path) >= (depth or 1000))
    return summarise(type(module).__name__, module, nodes)


def summarise(title: str, module: torch.nn.Module, nodes: Sequence[Node]) -> Summary:
    uses = Counter(id(weight) for node in nodes for weight in node.weights)
    recurrent = {path for path, part in module.named_modules() if isinstance(part, torch.nn.RNNBase)}
    entries = []
    for node in nodes:
        shared = any(uses[id(weight)] > 1 for weight in node.weights)
        is_recurrent = node.role == "layer" and (node.name in recurrent or "" in recurrent)
        role: Role = "recurrent" if is_recurrent else node.role
        size = sum(weight.numel() for weight in node.weights)
        entries.append(Entry(role, node.name, node.kind, list(node.shape), size, shared, node.sources))
    weights = list(module.parameters())
    sizes = sum(w.numel() for w in weights), sum(w.numel() for w in weights if w.requires_grad)
    return Summary(title, entries, *sizes)


def leading_to(nodes: Sequence[Node], wanted: Callable[[Node], bool]) -> list[Node]:
    """The wanted nodes and those that they are made from."""
    kept: set[int] = set()
    for index in reversed(range(len(nodes))):
        if index in kept or wanted(nodes[index]):
            kept |= {index, *nodes[index].sources}
    places: Mapping[int, int] = {index: place for place, index in enumerate(sorted(kept))}
    return [replace(nodes[index], sources=[places[source] for source in nodes[index].sources]) for index in places]


def _box(entry: Entry) -> Box:
    name, shape = short(entry.name, _WIDEST_NAME), _spelled(entry.shape)
    if entry.role in ("input", "output", "join"):
        return Box([name, *[shape] * (entry.role != "join")], entry.role, entry.sources)
    size = f" · {entry.parameters:,}" * bool(entry.parameters)
    lines = [entry.kind + ", shared" * entry.shared, name + size, shape]
    return Box(lines, "shared" if entry.shared else entry.role, entry.sources)


def _spelled(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"
