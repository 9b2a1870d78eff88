"""Encoded rows, and their grouping into padded batches of similar length."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recurra.sequences import Ragged

# A batch is split when its padded steps pass this, so that one very long row cannot exhaust memory.
MAX_STEPS = 131_072
# Rows are sorted within pools of this many batches: little padding, yet new batch mates every epoch.
_POOL = 64


@dataclass(frozen=True)
class Encoded:
    """Named arrays with one entry a row. A ragged one is batched as `NAME` and `NAME.lengths`."""

    columns: Mapping[str, Ragged | np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __or__(self, other: "Encoded") -> "Encoded":
        return Encoded({**self.columns, **other.columns})

    @cached_property
    def costs(self) -> np.ndarray:
        """Each row's steps, over all of its sequences."""
        return sum((part.lengths for part in self._sequences.values()), np.ones(len(self), np.int64))

    @property
    def longest(self) -> int:
        return max((int(part.lengths.max()) for part in self._sequences.values()), default=0)

    @property
    def _sequences(self) -> dict[str, Ragged]:
        # A step is a vector of ids or channels; flat ragged values are sparse features.
        return {name: part for name, part in self.columns.items() if isinstance(part, Ragged) and part.values.ndim > 1}

    def ragged(self, name: str) -> Ragged:
        column = self.columns[name]
        assert isinstance(column, Ragged)
        return column

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded(
            {
                name: column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)
                for name, column in self.columns.items()
            }
        )

    def cut(self, max_length: int | None) -> tuple["Encoded", int]:
        """Sequences shortened to `max_length` steps, and the number of rows that lost some."""
        if max_length is None or not self._sequences:
            return self, 0
        too_long = np.any([part.lengths > max_length for part in self._sequences.values()], axis=0)
        shortened = {name: part.cut(max_length) for name, part in self._sequences.items()}
        return Encoded({**self.columns, **shortened}), int(too_long.sum())

    def batch(self, rows: np.ndarray, *, bucketed: bool = False) -> dict[str, np.ndarray]:
        batch = {}
        for name, column in self.columns.items():
            if isinstance(column, Ragged):
                width = bucket(int(column.lengths[rows].max())) if bucketed else 1
                batch[name], batch[f"{name}.lengths"] = column.pad(rows, width)
            else:
                batch[name] = column[rows]
        return batch


def bucket(length: int) -> int:
    """`length` rounded up to one of four sizes between two powers of two: 4, 8, ... 32, 40, 48, 56, 64, 80, ..."""
    unit = max(4, 1 << length.bit_length() >> 3)
    return max(1, -(-length // unit)) * unit


def sorted_batches(costs: np.ndarray, rows: np.ndarray, size: int, max_steps: int = MAX_STEPS) -> list[np.ndarray]:
    """`rows`, shortest first, in batches of at most `size` rows and `max_steps` padded steps."""
    rows = rows[np.argsort(costs[rows], kind="stable")]
    batches = []
    while len(rows):
        candidates = costs[rows[:size]]
        count = max(1, int(np.count_nonzero(candidates * np.arange(1, len(candidates) + 1) <= max_steps)))
        batches.append(rows[:count])
        rows = rows[count:]
    return batches


def shuffled_batches(costs: np.ndarray, rows: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """One epoch's batches: each row once, beside rows of about its length, in random order."""
    rows = random.permutation(rows)
    # Few rows make small pools. Sorted as a whole, they would meet the same batch mates in every epoch.
    pool = size * min(_POOL, max(2, len(rows) // (4 * size)))
    pools = [rows[start : start + pool] for start in range(0, len(rows), pool)]
    batches = [batch for members in pools for batch in sorted_batches(costs, members, size)]
    return [batches[index] for index in random.permutation(len(batches))]
