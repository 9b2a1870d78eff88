"""A long table as series on an even grid of steps, one series after another in flat arrays."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from recurra.data.scratch import joined
from recurra.data.spacing import DAY, Clock, Spacing
from recurra.data.table import Table, quote
from recurra.data.values import as_labels, as_numbers
from recurra.errors import DataError
from recurra.notes import note, warn
from recurra.sequences import runs
from recurra.stored import stored

_MOST_STEPS_A_ROW, _FREE_STEPS = 20, 1000
_MOST_SKIPPED_SHARE = 0.1
_OPENING_VALUES = 8


@dataclass(frozen=True)
class Panel:
    source: str
    names: pl.Series  # each series' own, under the name of its column
    clock: Clock
    spacing: Spacing
    offsets: np.ndarray  # [series + 1]
    times: np.ndarray  # [steps]
    rows: np.ndarray  # [steps]: the table's row, or -1 for a step that it lacks
    values: np.ndarray  # [targets, steps], NaN where missing
    past: np.ndarray  # [steps, channels] of the inputs that are read up to a forecast's origin
    known: np.ndarray  # [steps, channels] of the inputs that are read over the horizon too

    def __len__(self) -> int:
        return len(self.names)

    @property
    def starts(self) -> np.ndarray:
        return self.offsets[:-1]

    @cached_property
    def ends(self) -> np.ndarray:
        """Each series' first step after its last value. Later rows only carry the known inputs."""
        steps = np.flatnonzero(~np.isnan(self.values).all(axis=0))
        return steps[np.searchsorted(steps, self.offsets[1:]) - 1] + 1

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def series_of(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, steps, side="right") - 1

    def times_at(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Also of steps before a series' first row or after its last."""
        nearest = np.clip(steps, self.offsets[series], self.offsets[series + 1] - 1)
        return self.spacing.advance(self.times[nearest], steps - nearest)

    def steps_before(self, times: np.ndarray) -> np.ndarray:
        """For a time a series, its first step that is not earlier."""
        earlier = self.times < np.repeat(times, np.diff(self.offsets))
        return self.starts + np.add.reduceat(earlier, self.starts, dtype=np.int64)

    def describe(self, series: int) -> str:
        return f"{self.source} ({self.names.name} {quote(self.names[int(series)])})" if self.names.name else self.source

    def take(self, steps: np.ndarray, lengths: np.ndarray, names: pl.Series) -> Self:
        """Other series, made of these steps."""
        arrays = {name: getattr(self, name)[steps] for name in ("times", "rows", "past", "known")}
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return replace(self, names=names, offsets=offsets, values=self.values.take(steps, axis=1), **arrays)


class _Order(NamedTuple):
    """A table's rows by series, then by time."""

    rows: np.ndarray
    series: np.ndarray
    times: np.ndarray

    @property
    def follows(self) -> np.ndarray:
        return np.diff(self.series) == 0

    def where(self, kept: np.ndarray) -> "_Order":
        return self if kept.all() else _Order(*(array[kept] for array in self))


@stored("series_layout")
@dataclass(frozen=True)
class SeriesLayout:
    """With no `group` column each file is a series, and with no `time` column the rows are its steps 1, 2, 3..."""

    group: str | None
    time: str | None
    targets: list[str]
    spacing: Spacing | None = None  # None until the training data has been read

    def read(self, table: Table) -> Panel:
        """The targets' panel, with no inputs yet. Says what it fills in and what it skips."""
        group = self.group and table.find(self.group)
        clock = Clock.of(table, self.time) if self.time else Clock(False)
        if self.spacing and self.spacing.dated != clock.dated:
            wanted = "dates" if self.spacing.dated else "plain numbers"
            raise DataError(f"{table.source}: the model was trained with {wanted} in {self.time!r}. Give it those.")
        order, names = self._order(table, group, clock)
        if self.time and table.frame[self.time].dtype != pl.Datetime and not (order.times % DAY).any():
            clock = replace(clock, whole_days=not self.spacing or self.spacing.duration >= DAY)
        spacing = self.spacing or Spacing.fit(order.times, order.follows, dated=clock.dated)
        columns = [as_numbers(table, target).to_numpy() for target in self.targets]
        order, moves = _on_the_grid(table, _from_first_values(table, order, columns, names), spacing)

        steps = np.cumsum(moves) - 1
        firsts = np.flatnonzero(np.r_[True, ~order.follows])
        rows = np.full(steps[-1] + 1, -1)
        rows[steps] = order.rows
        times = np.repeat(order.times, np.r_[moves[1:], 1])
        if len(lacking := np.flatnonzero(rows < 0)):
            times[lacking] = spacing.advance(times[lacking], lacking - steps[np.searchsorted(steps, lacking) - 1])
        values = joined(np.where(rows < 0, np.nan, column[rows])[None] for column in columns)
        nothing = np.zeros((len(rows), 0), np.float32)
        offsets, names = np.r_[steps[firsts], len(rows)], names.gather(order.series[firsts])
        panel = Panel(table.source, names, clock, spacing, offsets, times, rows, values, nothing, nothing)
        self._note_gaps(table, panel)
        return panel

    def identities(self, panel: Panel) -> np.ndarray:
        """A hash by which a series is known again: of its name or, where no times place it, of how it opens."""
        if self.time is None:
            stops = np.minimum(panel.starts + _OPENING_VALUES, panel.ends)
            keys = [panel.values[0, start:stop].tobytes() for start, stop in zip(panel.starts, stops, strict=True)]
        else:
            keys = [name.encode() for name in self.keys(panel)]
        return np.array([zlib.crc32(key) for key in keys], np.uint32)

    def keys(self, panel: Panel) -> list[str]:
        """Each series' name, spelled the same whichever file held it. A lone file has none."""
        if not panel.names.name:
            return [""]
        return as_labels(Table(panel.names.to_frame(), panel.source), panel.names.name).to_list()

    def _order(self, table: Table, group: str | None, clock: Clock) -> tuple[_Order, pl.Series]:
        times = clock.read(table, self.time) if self.time else np.arange(len(table), dtype=np.float64)
        if len(blank := np.flatnonzero(np.isnan(times))):
            raise DataError(f"{table.locate(blank[0])} has no time in {self.time!r}. Fill it in, or remove the row.")
        if group:
            keys = as_labels(table, group)
            if keys.has_nulls():
                place = table.locate(keys.is_null().arg_true()[0])
                raise DataError(f"{place} has no value in {group!r} (--group). Fill it in, or remove the row.")
            first_rows = keys.arg_unique()
            series = keys.cast(pl.Enum(keys.gather(first_rows))).to_physical().to_numpy().astype(np.int64)
            names = table.frame[group].gather(first_rows).alias(self.group or group)
        else:
            series, names = table.origin_numbers, pl.Series("file", [origin.name for origin in table.origins])
            if len(names) == 1 or (self.time and _are_parts_of_one(series, times)):
                if len(names) > 1:
                    note(f"The {len(names)} files follow one another in time, so they are one series.")
                series, names = np.zeros(len(table), np.int64), pl.Series("", [""])
        moves = np.diff(series)
        in_order = ((moves > 0) | ((moves == 0) & (np.diff(times) >= 0))).all()
        rows = np.arange(len(times)) if in_order else np.lexsort((times, series))
        order = _Order(rows, series[rows], times[rows])
        if not self.time:
            order = order._replace(times=np.arange(1.0, len(rows) + 1) - np.searchsorted(order.series, order.series))
        if len(repeats := np.flatnonzero(order.follows & (np.diff(order.times) == 0))):
            earlier, later = order.rows[repeats[0] : repeats[0] + 2]
            within = f" in {group} {quote(table.frame[group][int(later)])}" if group else ""
            raise DataError(
                f"{table.locate(later)} repeats the time {clock.spell(order.times[repeats[0]])} of "
                f"{table.locate(earlier)}{within}. Remove or add up such rows, or train with --group set to the "
                "column that tells the series apart."
            )
        if (order.follows & (np.diff(order.rows) < 0)).any():
            note(f"{table.source}: the rows were put in order of {self.time!r}.")
        return order, names

    def _note_gaps(self, table: Table, panel: Panel) -> None:
        inside = np.zeros(len(panel.rows), bool)
        inside[runs(panel.starts, panel.lengths)] = True
        treatment = "They are interpolated as history, and never learned from or scored."
        if len(lacking := np.flatnonzero(inside & (panel.rows < 0))):
            first = f"{panel.clock.spell(panel.times[lacking[0]])} in {panel.describe(panel.series_of(lacking)[0])}"
            note(f"Gaps: {len(lacking):,} of {inside.sum():,} steps have no row, first {first}. {treatment}")
        for target, values in zip(self.targets, panel.values, strict=True):
            if len(blank := panel.rows[inside & (panel.rows >= 0) & np.isnan(values)]):
                note(f"Gaps: {len(blank):,} rows have no {target!r}, first {table.locate(blank[0])}. {treatment}")


def _are_parts_of_one(files: np.ndarray, times: np.ndarray) -> bool:
    """Whether each file begins as the one before it ends, as 2023.csv and 2024.csv do."""
    rows = np.argsort(times, kind="stable")
    distances, changes = np.diff(times[rows]), np.diff(files[rows]) != 0
    apart = changes.sum() == len(np.unique(files)) - 1 and distances[changes].all()
    return bool(apart and distances[changes].max(initial=0) <= 4 * distances[~changes].max(initial=0))


def _from_first_values(table: Table, order: _Order, columns: list[np.ndarray], names: pl.Series) -> _Order:
    """A series starts at its first value."""
    present = ~np.all([np.isnan(column) for column in columns], axis=0)[order.rows]
    if not present.any():
        raise DataError(f"{table.source} has no value to forecast from. Give the series' history with its future.")
    if len(empty := np.flatnonzero(np.bincount(order.series) * (np.bincount(order.series, present) == 0))):
        warn(f"Skipped {len(empty):,} series with no value at all, first {names.name} {quote(names[int(empty[0])])}.")
    return order.where(np.maximum.accumulate(np.where(present, order.series, -1)) == order.series)


def _on_the_grid(table: Table, order: _Order, spacing: Spacing) -> tuple[_Order, np.ndarray]:
    """The rows that have a step of their own, and for each how many steps it is after the one before."""

    def moves_of(order: _Order) -> np.ndarray:
        # Each distance is rounded, not each time, so that a clock which drifts leaves no false gaps.
        return np.r_[1, np.where(order.follows, np.diff(spacing.positions(order.times)).round(), 1)].astype(np.int64)

    def without(order: _Order, skipped: np.ndarray, problem: str) -> _Order:
        if skipped.any():
            place = table.locate(order.rows[skipped.argmax()])
            found = f"The series has a step {spacing.name}, but {skipped.sum():,} rows {problem}, first {place}."
            if skipped.mean() > _MOST_SKIPPED_SHARE:
                raise DataError(f"{found} Sum or average the rows to one even spacing.")
            warn(f"{found} They are skipped.")
        return order.where(~skipped)

    order = without(order, np.isnan(spacing.positions(order.times)), "lie outside of that")
    while (crowded := np.r_[moves_of(order)[1:] == 0, False]).any():
        order = without(order, crowded, "share their step with the next")
    moves = moves_of(order)
    if moves.sum() > _MOST_STEPS_A_ROW * len(moves) + _FREE_STEPS:
        earlier, later = (table.locate(row) for row in order.rows[moves.argmax() - 1 :][:2])
        raise DataError(
            f"The series has a step {spacing.name}, and {later} is {moves.max():,} steps after {earlier}: "
            "nearly all of it would be gaps. Correct the time, or name each stretch in a --group column."
        )
    if order.follows.sum() >= 3 and moves[1:][order.follows].min() > 1:
        raise DataError(f"The model takes a step {spacing.name}, but the rows of {table.source} are further apart.")
    return order, moves
