"""An explanation, and the question that it answers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra.charts.grids import Grid
from recurra.charts.steps import draw_attention, draw_glances, draw_weights
from recurra.charts.views import UNLISTED, View
from recurra.data.table import find_name, listing
from recurra.errors import SettingsError
from recurra.settings import flag
from recurra.summary import format_score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAR = 10  # characters


@dataclass(frozen=True)
class Question:
    target: str | None = None
    label: str | None = None
    step: int | None = None
    by: str | None = None

    def allow_only(self, *names: str) -> None:
        for name, value in vars(self).items():
            if value is not None and name not in ("target", *names):
                raise SettingsError(f"{flag(name)} does not apply to an explanation of this model. Leave it out.")

    def place_of_target(self, columns: list[str]) -> int:
        return 0 if self.target is None else place_among(columns, self.target, "--target")

    def place_of_step(self, steps: int) -> int | None:
        if self.step is not None and not (isinstance(self.step, int) and 1 <= self.step <= steps):
            raise SettingsError(f"--step must be from 1 to {steps:,}, the sequence's length. Got {self.step!r}.")
        return None if self.step is None else self.step - 1


def place_among(names: list[str], name: object, option: str) -> int:
    if (found := find_name(str(name), names)) is None:
        raise SettingsError(f"{option} must be one of: {listing(names)}. Got {name!r}.")
    return names.index(found)


@dataclass(frozen=True)
class Part:
    """Something that was left out: a span of a text, a stretch of a series, a patch of an image, or a column."""

    column: str
    text: str
    start: int | None  # with `end`, in characters of the column's text, or in steps
    end: int | None
    weight: float  # above zero where it speaks for the prediction
    without: float  # the score when it is left out
    running: float | None = None  # the score when the text ends with it; for a language model, its own probability


@dataclass(frozen=True)
class Attention:
    written: list[str]
    read: list[str]
    weights: np.ndarray  # [written, read]; each row sums to one
    image: np.ndarray | None = field(default=None, metadata=UNLISTED)


@dataclass(frozen=True, repr=False, kw_only=True)
class Explanation(View):
    target: str
    prediction: Any  # what `predict` gives
    measure: str  # what the scores are, such as "probability of 'positive'"
    score: float
    unit: str  # of the weights, which are how far the score falls without a part
    texts: dict[str, str]  # by column, as given
    parts: list[Part]  # in the input's order
    step: int | None = None  # for a tagger, which is explained, from 1
    attention: Attention | None = None
    running_name: str = field(default="so far", metadata=UNLISTED)

    def ranked(self) -> list[Part]:
        """The parts, with those that speak most for the prediction first."""
        return sorted(self.parts, key=lambda part: -part.weight)

    @property
    def headline(self) -> str:
        said = format_score(self.prediction) if isinstance(self.prediction, float) else repr(self.prediction)
        score = f"; the {self.measure} is {format_score(self.score)}" * (self.score != self.prediction)
        return f"Predicted {said} for {self.target!r}{score}"

    def grids(self) -> list[Grid]:
        largest = max((abs(part.weight) for part in self.parts), default=0) or 1
        moves = any(part.running is not None for part in self.parts)
        rows = [
            [
                name,
                round(part.weight, 4),
                "+-"[part.weight < 0] * round(_BAR * abs(part.weight) / largest),
                part.without,
                *[part.running] * moves,
            ]
            for name, part in zip(self._names(), self.parts, strict=True)
        ]
        grids = [Grid(self.headline, ["part", "weight", "", "without it", *[self.running_name] * moves], rows)]
        if attention := self.attention:
            looks = zip(attention.written, attention.weights, strict=True)
            rows = [[token, attention.read[weights.argmax()], float(weights.max())] for token, weights in looks]
            grids.append(Grid("Attention", ["written", "looked most at", "share"], rows))
        return grids

    def remarks(self) -> list[str]:
        return [f"A weight is how far the {self.measure} falls, in {self.unit}, when that part alone is left out."]

    def draw(self, figure: "Figure") -> None:
        if (attention := self.attention) is None:
            figure.set_size_inches(5.2, 0.9 + 0.21 * min(len(self.parts), 60))
            weights, running = np.array([(part.weight, part.running) for part in self.parts], float).reshape(-1, 2).T
            draw_weights(figure, self._names(), weights, running, ("Weight", self.running_name.capitalize()))
        elif attention.image is None:
            draw_attention(figure, attention.read, attention.written, attention.weights)
        else:
            draw_glances(figure, attention.image, attention.written, attention.weights)

    def _names(self) -> list[str]:
        several = len(self.texts) > 1
        return [f"{part.column}: " * (several and part.column in self.texts) + part.text for part in self.parts]


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Evidence adds up on this scale, whereas a probability near one hardly moves."""
    bounded = np.clip(probabilities, 1e-12, 1 - 1e-12)
    return np.log(bounded) - np.log1p(-bounded)
