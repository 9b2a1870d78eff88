"""The columns that a forecast reads beside its targets, and the calendar."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recurra.data.scratch import in_parts, joined
from recurra.data.spacing import DAY, MONDAY, WEEK, YEAR
from recurra.data.table import Table
from recurra.features.labels import Label, read_labels
from recurra.features.numbers import Number, squash
from recurra.features.panel import Panel
from recurra.features.series import MOST_STEP_LABELS
from recurra.stored import stored

_CYCLES = {"day": DAY, "week": WEEK, "year": YEAR}
_HARMONICS = np.arange(1, 4)


@stored("covariates")
@dataclass(frozen=True)
class Covariates:
    past: list[Number | Label]
    known: list[Number | Label]
    may_be_blank: list[str]  # known columns with empty cells in training, as a column of holidays has
    curved: list[str]  # known numbers whose square is a channel too, as both cold and heat raise demand
    calendar: list[str]  # cycles whose phase the network is told

    @classmethod
    def fit(cls, table: Table, past: dict[str, str], known: dict[str, str], calendar: list[str]) -> Self:
        def fitted(kinds: dict[str, str]) -> list[Number | Label]:
            return [
                Number.fit(table, column) if kind == "number" else Label.fit(table, column, MOST_STEP_LABELS)
                for column, kind in kinds.items()
            ]

        columns = fitted(known)
        may_be_blank = [field.column for field in columns if blanks(field, table).any()]
        curved = [name for name, kind in known.items() if kind == "number" and table.frame[name].n_unique() > 10]
        return cls(fitted(past), columns, may_be_blank, curved, calendar)

    @property
    def kinds(self) -> dict[str, str]:
        return {field.column: field.kind for field in (*self.past, *self.known)}

    @property
    def past_numbers(self) -> int:
        """How many of the past channels are numbers. They come first."""
        return sum(isinstance(field, Number) for field in self.past)

    @property
    def calendar_width(self) -> int:
        return 2 * len(_HARMONICS) * len(self.calendar)

    def add_to(self, panel: Panel, table: Table) -> Panel:
        """A past-only input keeps its last value over a gap, and a known one is given its mean."""
        steps = np.arange(len(panel.rows))
        starts, present = np.repeat(panel.starts, np.diff(panel.offsets)), panel.rows >= 0
        past, known = [panel.past], [panel.known]
        for field in sorted(self.past, key=lambda field: isinstance(field, Label)):
            values = field.standardised(table)[:, None] if isinstance(field, Number) else field.entries(table).dense()
            values = values.astype(np.float32)[panel.rows]
            latest = np.maximum.accumulate(np.where(present & ~np.isnan(values[:, 0]), steps, starts))
            past.append(np.nan_to_num(values[latest]))
        for field in self.known:
            known.append(field.entries(table).dense().astype(np.float32)[panel.rows] * present[:, None])
            if field.column in self.curved:
                known.append(squash(known[-1][:, :1] ** 2 / 2))

        def side_by_side(blocks: list[np.ndarray]) -> np.ndarray:
            return joined(np.hstack([block[part] for block in blocks]) for part in in_parts(len(steps)))

        return replace(panel, past=side_by_side(past), known=side_by_side(known))

    def phases(self, times: np.ndarray) -> np.ndarray:
        """Where each time stands in the calendar's cycles, on a new last axis."""
        turns = (times[..., None] - MONDAY) / np.array([_CYCLES[name] for name in self.calendar]) % 1
        angles = (2 * np.pi * turns[..., None] * _HARMONICS).astype(np.float32).reshape(*times.shape, -1)
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)


def blanks(field: Number | Label, table: Table) -> np.ndarray:
    if isinstance(field, Number):
        return np.isnan(field.standardised(table))
    return read_labels(table, field.column).is_null().to_numpy()


def visible_cycles(step: float, span: float) -> list[str]:
    """The cycles that are longer than a step, and that come round often enough to be told from chance."""
    return [name for name, length in _CYCLES.items() if 1.9 * step <= length <= span / 2]
