"""Rows of unequal length, as flat values plus offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray  # [steps of all rows, ...]
    offsets: np.ndarray  # [rows + 1]

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray | Sequence[int]) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(np.asarray(lengths, np.int64), out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray]) -> Self:
        return cls.from_lengths(np.concatenate(rows), [len(row) for row in rows])

    @classmethod
    def from_owners(cls, values: np.ndarray, owners: np.ndarray, rows: int) -> Self:
        """From each value's row number, in rising order."""
        return cls.from_lengths(values, np.bincount(owners, minlength=rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def owners(self) -> np.ndarray:
        """Each value's row number."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(values, self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        lengths = self.lengths[rows]
        return Ragged.from_lengths(self.values.take(runs(self.offsets[rows], lengths), axis=0), lengths)

    def cut(self, max_length: int) -> "Ragged":
        lengths = np.minimum(self.lengths, max_length)
        return Ragged.from_lengths(self.values[runs(self.offsets[:-1], lengths)], lengths)

    def pad(self, rows: np.ndarray, width: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The chosen rows as [batch, time, ...], zero on the right and at least `width` wide, and their lengths."""
        lengths = self.lengths[rows]
        steps = np.arange(max(width, lengths.max(initial=0)))
        if not len(self.values):
            return np.zeros((len(rows), width, *self.values.shape[1:]), self.values.dtype), lengths
        padded = self.values.take(self.offsets[rows, None] + steps, axis=0, mode="clip")
        padded[steps >= lengths[:, None]] = 0
        return padded, lengths


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, joined."""
    ends = lengths.cumsum()
    return (starts - ends + lengths).repeat(lengths) + np.arange(ends[-1] if len(ends) else 0)


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` of at least one value. That hashes, which takes seconds for millions."""
    ordered = np.sort(values)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]


def slices_within(sizes: np.ndarray, budget: int) -> Iterator[slice]:
    """Consecutive slices whose sizes add up to at most `budget`, or that hold one oversized item."""
    ends = sizes.cumsum()
    start = 0
    while start < len(sizes):
        stop = max(start + 1, int(ends.searchsorted(ends[start] - sizes[start] + budget, side="right")))
        yield slice(start, stop)
        start = stop
