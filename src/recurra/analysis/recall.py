"""A test of memory that needs no data: a symbol, then a stretch of noise, and then the symbol is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from recurra.charts.curves import draw_recall
from recurra.charts.grids import Grid
from recurra.charts.views import View
from recurra.errors import SettingsError
from recurra.networks.parts import LAYERS
from recurra.notes import note, quietly
from recurra.settings import MEMORY_TEST_OPTIONS, Settings
from recurra.training.devices import own_random_numbers, using_threads
from recurra.training.own import fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DISTANCES = (5, 10, 20, 50, 100, 200)
PASSED = 0.95
_SYMBOLS = 8  # to remember, and as many others for the noise
_BATCH_ROWS, _TEST_ROWS = 32, 1000
_MOST_DISTANCE, _MOST_UPDATES = 5000, 100_000


@dataclass(frozen=True, repr=False)
class Recall(View):
    distances: list[int]
    accuracies: dict[str, list[float]]  # by cell, on new sequences at each distance
    fails_at: dict[str, int | None]  # the first distance with an accuracy under `PASSED`
    chance: float

    def grids(self) -> list[Grid]:
        rows = [list(row) for row in zip(self.distances, *self.accuracies.values(), strict=True)]
        return [Grid(f"Share of symbols recalled (guessing gives {self.chance})", ["distance", *self.accuracies], rows)]

    def remarks(self) -> list[str]:
        return [
            f"{cell} first fails at {distance:,} steps." if distance else f"{cell} passes at every distance."
            for cell, distance in self.fails_at.items()
        ]

    def draw(self, figure: "Figure") -> None:
        draw_recall(figure, self.distances, self.accuracies, self.chance)


class _Recaller(torch.nn.Module):
    def __init__(self, cell: str, hidden_size: int, gate_bias: float) -> None:
        super().__init__()
        self.recurrent = LAYERS[cell](2 * _SYMBOLS, hidden_size, batch_first=True)
        self.head = torch.nn.Linear(hidden_size, _SYMBOLS)
        gates = self.recurrent.bias_hh_l0.detach().view(-1, hidden_size)
        if cell != "rnn":
            gates[1] += gate_bias  # an LSTM's forget gate, a GRU's update gate
        if cell == "lstm":
            gates[0] -= gate_bias  # the input gate, which in a GRU closes as the other opens

    def forward(self, symbols: Tensor) -> Tensor:
        _, state = self.recurrent(torch.eye(2 * _SYMBOLS)[symbols])
        return self.head((state[0] if isinstance(state, tuple) else state)[0])


def memory_test(
    distances: Sequence[int] = DISTANCES, *, updates: int = 500, gate_bias: float = 5.0, **options: Any
) -> Recall:
    """Train a new RNN, LSTM and GRU at each distance, for `updates` batches, and score each on new sequences.

    `gate_bias` is added at first to the gate that keeps the state, as is usual for long sequences; a plain RNN has no
    such gate. Options: hidden_size, learning_rate, seed, threads, quiet.
    """
    settings = Settings.parse(options)
    settings.allow_only(MEMORY_TEST_OPTIONS, "to the memory test")
    if not distances or not all(isinstance(one, int) and 1 <= one <= _MOST_DISTANCE for one in distances):
        raise SettingsError(f"--distance must be a whole number from 1 to {_MOST_DISTANCE:,}. Got {distances!r:.60}.")
    if not isinstance(updates, int) or not 1 <= updates <= _MOST_UPDATES:
        raise SettingsError(f"--updates must be from 1 to {_MOST_UPDATES:,}. Got {updates!r}.")
    if not abs(gate_bias) <= 20:
        raise SettingsError(f"--gate-bias must be from -20 to 20. Got {gate_bias}.")
    distances = sorted(set(distances))
    accuracies: dict[str, list[float]] = {cell.upper(): [] for cell in LAYERS}
    with quietly(settings.quiet), using_threads(settings.threads), own_random_numbers(torch.device("cpu")):
        for distance in distances:
            for cell in LAYERS:
                accuracies[cell.upper()].append(_accuracy(cell, distance, updates, gate_bias, settings))
            note(f"Distance {distance:,}: " + ", ".join(f"{cell} {own[-1]:.0%}" for cell, own in accuracies.items()))
    fails_at = {
        cell: next((distance for distance, score in zip(distances, own, strict=True) if score < PASSED), None)
        for cell, own in accuracies.items()
    }
    return Recall(distances, accuracies, fails_at, 1 / _SYMBOLS)


def _accuracy(cell: str, distance: int, updates: int, gate_bias: float, settings: Settings) -> float:
    seed = settings.seed or 0
    torch.manual_seed(seed)
    network = _Recaller(cell, settings.hidden_size or 32, gate_bias)

    def loss(_: int, carry: None) -> tuple[Tensor, int, None]:
        symbols = _sequences(_BATCH_ROWS, distance)
        return torch.nn.functional.cross_entropy(network(symbols), symbols[:, 0], reduction="sum"), _BATCH_ROWS, None

    rate = settings.learning_rate or 0.01
    fit(network, range(updates), loss=loss, epochs=1, learning_rate=rate, weight_decay=0, seed=seed, quiet=True)
    with torch.no_grad():
        symbols = _sequences(_TEST_ROWS, distance)
        answers = torch.cat([network(part).argmax(dim=1) for part in symbols.split(100)])
    return int((answers == symbols[:, 0]).sum()) / _TEST_ROWS


def _sequences(rows: int, distance: int) -> Tensor:
    symbols = torch.randint(_SYMBOLS, (rows, 1 + distance))
    symbols[:, 1:] += _SYMBOLS
    return symbols
