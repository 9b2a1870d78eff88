"""Columns that hold a value for each step, such as sensors, as one sequence of frames."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from recurra.data.scratch import in_parts, joined
from recurra.data.table import Table
from recurra.data.values import as_numbers
from recurra.errors import DataError
from recurra.features.labels import Label
from recurra.features.numbers import Number
from recurra.sequences import Ragged
from recurra.stored import stored

MOST_STEP_LABELS = 64


@stored("series")
@dataclass(frozen=True)
class SeriesInput:
    channels: list[Number | Label]
    unnamed: int  # how many channels the training arrays had, used or not

    kind: ClassVar[str] = "series"

    @classmethod
    def fit(cls, table: Table, kinds: dict[str, str]) -> Self:
        return cls(fit_channels(_steps(table, list(kinds))[0], kinds), _unnamed_channels(table))

    @property
    def columns(self) -> list[str]:
        return [channel.column for channel in self.channels]

    @property
    def width(self) -> int:
        return sum(channel.input_width for channel in self.channels)

    def encode(self, table: Table) -> Ragged:
        """Standardised frames, [steps, width]. A gap takes the row's last known value, and is flagged."""
        if 0 < self.unnamed < _unnamed_channels(table):
            raise DataError(
                f"{table.source} has {_unnamed_channels(table)} channels, and the model was trained on {self.unnamed}. "
                "Give it as [cases, steps, channels], with the same channels."
            )
        steps, lengths = _steps(table, self.columns)
        return Ragged.from_lengths(joined(encode_channels(self.channels, steps, lengths)), lengths)


def fit_channels(steps: Table, kinds: dict[str, str]) -> list[Number | Label]:
    return [
        Number.fit(steps, column) if kind == "number" else Label.fit(steps, column, MOST_STEP_LABELS)
        for column, kind in kinds.items()
    ]


def with_numbers(table: Table, kinds: Mapping[str, str]) -> Table:
    """The table with these columns' numbers read once and for all. Their text takes several times the memory."""
    numbers = [as_numbers(table, name) for name, kind in kinds.items() if kind == "number"]
    return replace(table, frame=table.frame.with_columns(numbers))


def encode_channels(channels: list[Number | Label], steps: Table, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The frames of a table with one row a step, whose sequences have these `lengths`, a part at a time."""
    starts, known = np.cumsum(lengths) - lengths, np.full(len(channels), np.nan)
    for part in in_parts(len(steps)):
        places, blocks = np.arange(part.start, part.stop), []
        rows, is_first = steps.take(places), np.isin(places, starts)
        for index, channel in enumerate(channels):
            if isinstance(channel, Label):
                blocks.append(channel.entries(rows).dense())
                continue
            # Place 0 holds the last value of the part before.
            values = np.r_[known[index], channel.standardised(rows)]
            missing = np.isnan(values[1:])
            latest = np.maximum.accumulate(np.r_[0, np.where(missing & ~is_first, 0, np.arange(1, len(values)))])
            blocks.append(channel.channels(values[latest[1:]], missing).astype(np.float32))
            known[index] = values[latest[-1]]
        yield np.hstack(blocks)


def _unnamed_channels(table: Table) -> int:
    return sum(bool(re.fullmatch(r"channel_\d+", name)) for name in table.frame.columns)


def _steps(table: Table, columns: list[str]) -> tuple[Table, np.ndarray]:
    """A table with one row a step, and each sequence's length. A channel that ends early has gaps."""
    for column in columns:
        if table.frame[column].dtype != pl.List:
            raise DataError(
                f"{table.source}: {column!r} holds one value a row, but the model reads it as a sequence. "
                "Give the data in the form that the model was trained on."
            )
    sizes = np.array([table.frame[column].list.len().fill_null(0).to_numpy() for column in columns], np.int64)
    lengths = sizes.max(axis=0)
    owners = np.repeat(np.arange(len(table)), lengths)
    positions = np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
    flat = []
    for column, size in zip(columns, sizes, strict=True):
        items = table.frame[column].explode(empty_as_null=False, keep_nulls=False)
        if len(items) < len(owners):
            places = pl.Series((np.cumsum(size) - size)[owners] + positions)
            items = items.gather(places.set(pl.Series(positions >= size[owners]), None))
        flat.append(items)
    places_only = replace(table, frame=table.frame.select(pl.first().is_null()), group=None)
    return replace(places_only.take(owners), frame=pl.DataFrame(flat)), lengths
