"""Sequences as a table with one row a step, whether they came as a long table or as lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from recurra.data.grouping import ordered_steps
from recurra.data.table import Table
from recurra.data.text import split_into_lists
from recurra.data.values import as_times, is_time
from recurra.errors import DataError
from recurra.notes import note
from recurra.sequences import Ragged, runs

_GAP = 1.5  # times the usual step


@dataclass(frozen=True)
class Steps:
    table: Table  # one sequence after another
    lengths: np.ndarray
    rows: np.ndarray | None = None  # each step's row in the long table that it came from

    @classmethod
    def from_long(cls, table: Table, group: str | None, time: str | None) -> Self:
        """With no `time`, the rows keep their order unless a column of dates says that it is wrong."""
        steps = ordered_steps(table, group, time)[2]
        if time is None and (dated := _by_dates(table, steps)) is not None:
            steps = dated
        _note_gaps(table, steps)
        rows = steps["row"].to_numpy().astype(np.int64)
        return cls(table.take(rows), steps["first"].rle().struct.field("len").to_numpy().astype(np.int64), rows)

    @classmethod
    def from_lists(cls, table: Table, columns: Sequence[str]) -> Self:
        """The first of `columns` holds lists. A column of single values stands at every step of its row."""
        lengths = table.frame[columns[0]].list.len().fill_null(0).to_numpy().astype(np.int64)
        owners = np.repeat(np.arange(len(table)), lengths)
        flat = [_items(table, name, columns[0], lengths, owners) for name in columns]
        places_only = replace(table, frame=table.frame.select(pl.first().is_null()))
        return cls(replace(places_only.take(owners), frame=pl.DataFrame(flat)), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def positions(self) -> np.ndarray:
        """Each step's place in its sequence, from 0."""
        return np.arange(len(self.table)) - np.repeat(self.starts, self.lengths)

    def ragged(self, values: np.ndarray) -> Ragged:
        return Ragged.from_lengths(values, self.lengths)

    def take(self, sequences: np.ndarray) -> "Steps":
        lengths = self.lengths[sequences]
        return Steps(self.table.take(runs(self.starts[sequences], lengths)), lengths)

    def heads(self, lengths: np.ndarray) -> "Steps":
        """The first steps of each sequence."""
        return Steps(self.table.take(runs(self.starts, lengths)), lengths)

    def lists(self, values: pl.Series) -> pl.Series:
        """A value a step, as a list a sequence."""
        return split_into_lists(values, pl.Series(self.lengths)).alias(values.name)

    def as_given(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        """Columns with a value a step, laid out like the rows that the steps came from."""
        if self.rows is None:
            return pl.DataFrame([self.lists(column) for column in columns])
        return pl.DataFrame(columns)[np.argsort(self.rows)]


def _items(table: Table, name: str, first: str, lengths: np.ndarray, owners: np.ndarray) -> pl.Series:
    cells = table.frame[name]
    if cells.dtype != pl.List:
        return cells.gather(owners)
    sizes = cells.list.len().fill_null(0).to_numpy()
    if len(wrong := np.flatnonzero((sizes != lengths) & (sizes > 0))):
        row = int(wrong[0])
        raise DataError(
            f"{table.locate(row)} has {lengths[row]} values in {first!r} and {sizes[row]} in {name!r}. "
            "Give one for each step" + ", or use `classify` for one a row" * int(sizes.max() == 1) + "."
        )
    items = cells.explode(empty_as_null=False, keep_nulls=False)
    # A row with no list is blank at every step.
    filled = sizes[owners] > 0
    return items if filled.all() else items.gather(pl.Series(filled.cumsum() - 1).set(pl.Series(~filled), None))


def _by_dates(table: Table, steps: pl.DataFrame) -> pl.DataFrame | None:
    """The steps in order of the first column of dates that tells a sequence's rows apart."""
    for name, dtype in table.frame.schema.items():
        if dtype.is_nested() or not len(table) or not is_time(table, name):
            continue
        try:
            dated = steps.with_columns(time=as_times(table, name).gather(steps["row"]))
        except DataError:
            continue  # a day and month that cannot be told apart say nothing of the order
        if dated["time"].has_nulls() or dated.n_unique(["first", "time"]) < len(dated):
            continue
        ordered = dated.sort("first", "time")
        if not ordered["row"].equals(steps["row"]):
            note(f"{table.source} is not in order of {name!r}, so its rows are read in that order.")
        return ordered
    return None


def _note_gaps(table: Table, steps: pl.DataFrame) -> None:
    if "time" not in steps.columns or len(steps) < 3:
        return
    within = np.diff(steps["first"].to_numpy()) == 0
    spacing = np.diff(steps["time"].to_physical().cast(pl.Float64).to_numpy())
    if within.any() and len(gaps := np.flatnonzero(within & (spacing > _GAP * np.median(spacing[within])))):
        first = table.locate(steps["row"][int(gaps[0]) + 1])
        note(f"Gaps in time: {len(gaps):,}, the first before {first}. No rows are filled in.")
