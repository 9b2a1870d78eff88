"""How a gradient fades, or grows, on its way back through time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from recurra.analysis.watching import DIRECTIONS, Call, recurrent_calls
from recurra.charts.curves import draw_gradients
from recurra.charts.grids import Grid
from recurra.charts.views import View
from recurra.errors import DataError
from recurra.kernels import reference
from recurra.kernels.arguments import Layer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["healthy", "vanishing", "exploding"]

MOST_STEPS = 256
REMEMBERED = 0.01  # the least norm that counts as memory
VANISHED, EXPLODED = 1e-3, 100.0
# Where every step's output is used, a gradient need only cover a step's context.
CONTEXT = 10
_VALUES_TO_TRACE, _FEWEST_ROWS = 1_500_000, 8
_OFTEN_CLIPPED = 0.5


@dataclass(frozen=True)
class Curve:
    """For a layer and direction. The last state's gradient has norm one, and `norms[k]` arrives k steps back."""

    layer: str
    direction: str
    cell: str
    norms: np.ndarray  # the median over the sequences that are long enough
    low: np.ndarray  # the quartiles
    high: np.ndarray
    memory: int  # the furthest distance before the norm falls under `REMEMBERED`
    reaches_the_end: bool  # then the memory is at least that, and the data is too short to tell more
    needed: int  # the distance that the verdict is about
    verdict: Verdict

    @property
    def name(self) -> str:
        return f"{self.layer} {self.direction}"


@dataclass(frozen=True, repr=False)
class Gradients(View):
    curves: list[Curve]
    memory: int
    reaches_the_end: bool
    verdict: Verdict
    advice: str
    step: str = "step"  # what one is
    training: list[dict[str, Any]] = field(default_factory=list)  # each epoch's gradient norm, and share clipped

    def grids(self) -> list[Grid]:
        longest = min(max(len(curve.norms) for curve in self.curves), 3 * max(self.memory, 4))
        distances = [distance for distance in (1, 5, 10, 20, 50, 100, 200) if distance < longest][-3:]
        rows = [
            [
                curve.name,
                *(float(curve.norms[distance]) if distance < len(curve.norms) else None for distance in distances),
                spell_memory(curve.memory, curve.reaches_the_end),
                curve.verdict,
            ]
            for curve in self.curves
        ]
        header = ["layer", *(f"{distance} back" for distance in distances), "memory", "verdict"]
        return [Grid("The share of a gradient that arrives some steps back", header, rows, digits=2)]

    def remarks(self) -> list[str]:
        unit = f" (a step is a {self.step})" * (self.step != "step")
        remarks = [
            f"Effective memory: {spell_memory(self.memory, self.reaches_the_end)} steps{unit}.",
            f"Verdict: {self.verdict}. {self.advice}",
        ]
        if self.training:
            first, last = self.training[0], self.training[-1]
            clipped = float(np.mean([epoch["clipped"] for epoch in self.training]))
            norms = " and then ".join(dict.fromkeys(f"{epoch['gradient_norm']:.3g}" for epoch in (first, last)))
            often = " With so many, --clip sets the size of the steps." * (clipped > _OFTEN_CLIPPED)
            remarks.append(
                f"In training, the weights' gradient had norm {norms}; {clipped:.0%} of the steps were clipped.{often}"
            )
        return remarks

    def draw(self, figure: "Figure") -> None:
        bands = {curve.name: (curve.norms, curve.low, curve.high) for curve in self.curves}
        draw_gradients(figure, bands, REMEMBERED, self.step)


def gradients(module: torch.nn.Module, *inputs: Any, **named: Any) -> Gradients:
    """The gradient's norm against the distance back in time, for each recurrent layer that `module(*inputs)` runs.

    The layers may be Recurra's or `torch.nn`'s. The verdict supposes that a layer must remember a whole sequence.

    >>> gradients(torch.nn.RNN(4, 16, batch_first=True), torch.randn(32, 50, 4)).verdict
    'vanishing'
    """
    return judge(
        [curve for call in _numbered(recurrent_calls(module, inputs, named)) for curve in curves_of(call)], _own_advice
    )


def curves_of(call: Call, *, every_step_used: bool = False) -> Iterator[Curve]:
    if int(call.lengths.max()) < 2:
        return
    call = _affordable(call)
    usual = int(call.lengths[call.lengths > 1].median()) - 1
    # Float64, so that a vanishing gradient is not rounded to nothing.
    for name, layer in call.layers(torch.float64):
        for direction in range(layer.directions):
            norms = norms_back_in_time(layer, direction)
            reached = (~np.isnan(norms)).sum(axis=0)
            norms = norms[:, reached >= min(_FEWEST_ROWS, reached[1]) / 2]
            low, middle, high = np.nanquantile(norms, [0.25, 0.5, 0.75], axis=0)
            memory = int(np.argmax(np.append(middle, 0) < REMEMBERED)) - 1
            needed = min(usual, len(middle) - 1, CONTEXT if every_step_used else usual)
            verdict: Verdict = "healthy" if middle[needed] >= VANISHED else "vanishing"
            verdict = "exploding" if middle.max() > EXPLODED else verdict
            about = name, DIRECTIONS[direction], layer.cell.partition("_")[0]
            yield Curve(*about, middle, low, high, memory, memory == len(middle) - 1, needed, verdict)


def norms_back_in_time(layer: Layer, direction: int) -> np.ndarray:
    """[rows, distance]: the norm of `probe`'s gradient, from the last state to the one that far before it, or NaN."""
    assert layer.lengths is not None
    with torch.enable_grad():
        trace = reference.trace(layer._replace(x=layer.x.clone().requires_grad_()), direction)
        last = torch.cat(trace.final, dim=1)
        states = [part for state in trace.states for part in state]
        slopes = torch.autograd.grad(last, states, probe(*last.shape).to(last))
    squares = torch.stack([slope.square().sum(dim=1) for slope in slopes], dim=1).unflatten(1, (layer.steps, -1))
    norms = squares.sum(dim=2).sqrt().nan_to_num(1e150, 1e150)  # [rows, time]; an overflow is as good as infinite
    distances, lengths = torch.arange(layer.steps), layer.lengths[:, None]
    times = distances.expand_as(norms) if direction else (lengths - 1 - distances).clamp(min=0)
    return norms.gather(1, times).where(distances < lengths, math.nan).numpy()


def probe(rows: int, width: int) -> Tensor:
    """A gradient of norm one for each row's last state. Its signs are random, so it favours no unit and no task."""
    signs = torch.randint(2, (rows, width), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return (2 * signs - 1) / math.sqrt(width)


def judge(curves: Sequence[Curve], advise: Callable[[Curve], str]) -> Gradients:
    """The worst layer gives the verdict, with `advise`'s remedy. The one that reaches furthest gives the memory."""
    if not curves:
        raise DataError("Every sequence has a single step, so there is no way back in time. Give longer ones.")
    worst = min(
        curves, key=lambda curve: (curve.verdict != "exploding", curve.verdict == "healthy", curve.norms[curve.needed])
    )
    furthest = max(curves, key=lambda curve: curve.memory)
    if worst.verdict == "exploding":
        finding = f"In {worst.name}, the gradient grows {worst.norms.max():.3g}-fold on its way back."
    else:
        share = f"{worst.norms[worst.needed]:.2g}"
        finding = f"In {worst.name}, the weakest, {share} of the gradient arrives {worst.needed} steps back."
    advice = f"{finding} {'Nothing needs changing.' if worst.verdict == 'healthy' else advise(worst)}"
    return Gradients(list(curves), furthest.memory, furthest.reaches_the_end, worst.verdict, advice)


def spell_memory(steps: float, at_least: bool) -> str:
    return f"{'at least ' * at_least}{steps:g}"


def _own_advice(curve: Curve) -> str:
    if curve.verdict == "exploding":
        return "Clip the gradient, lower the learning rate, or start from smaller recurrent weights."
    if curve.cell == "rnn":
        return "Try an LSTM or a GRU, whose gates let a gradient pass."
    return "If the task needs steps that far back, raise the forget gate's bias, or pool or attend over all steps."


def _numbered(calls: list[Call]) -> list[Call]:
    """A layer that is called several times is named for each call."""
    paths = [call.path for call in calls]
    return [
        replace(call, path=f"{call.path} (call {paths[:index].count(call.path) + 1})")
        if paths.count(call.path) > 1
        else call
        for index, call in enumerate(calls)
    ]


def _affordable(call: Call) -> Call:
    """Long sequences in pieces, each from a blank state, and only as many as can be traced in little memory."""
    x, lengths, state = call.x, call.lengths, call.state
    if x.shape[1] > MOST_STEPS:
        x = torch.nn.functional.pad(x, (0, 0, 0, -x.shape[1] % MOST_STEPS)).unflatten(1, (-1, MOST_STEPS))
        lengths = (lengths[:, None] - MOST_STEPS * torch.arange(x.shape[1])).clamp(0, MOST_STEPS)
        x, lengths, state = x.flatten(0, 1), lengths.flatten(), []
    most = max(_FEWEST_ROWS, _VALUES_TO_TRACE // (x.shape[1] * call.stack.hidden_size))
    rows = torch.nonzero(lengths > 1)[:most, 0]
    steps = int(lengths[rows].max())
    return replace(call, x=x[rows, :steps], lengths=lengths[rows], state=[part[:, rows] for part in state])
