"""What the readers of numbers and of times share: a column's values, flat, and the way back to their rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from recurra.data.table import Origin, Table, quote
from recurra.data.text import series_text
from recurra.errors import DataError

FIRST_LOOK = 200  # values that are enough to turn down a column of prose

_MISSING = [
    *("", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "nil", "missing"),
    *("<na>", "\\n", "#n/a", "#div/0!", "#value!", "#null!", "#num!", "#ref!", "없음", "결측"),
]


def trimmed(values: pl.Series) -> pl.Series:
    """Text in its plainest characters, with null for each usual way to write a missing value."""
    text = series_text(values).str.normalize("NFKC").str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(_MISSING).fill_null(False), None)


def flatten(values: pl.Series) -> pl.Series:
    while values.dtype == pl.List:
        values = values.explode(empty_as_null=False, keep_nulls=False)
    return values


@dataclass(frozen=True)
class Cells:
    table: Table
    column: str

    @cached_property
    def values(self) -> pl.Series:
        return flatten(self.table.frame[self.column])

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each value."""
        rows, values = np.arange(len(self.table)), self.table.frame[self.column]
        while values.dtype == pl.List:
            rows = np.repeat(rows, values.list.len().fill_null(0).to_numpy())
            values = values.explode(empty_as_null=False, keep_nulls=False)
        return rows

    def by_origin(self, wanted: pl.Series) -> Iterator[tuple[Origin, np.ndarray]]:
        """Each file that has a wanted value, with the indices of all its values. Each file has its own habits."""
        numbers = self.table.origin_numbers[self.rows]
        order = np.argsort(numbers, kind="stable")
        starts = np.searchsorted(numbers[order], np.arange(len(self.table.origins) + 1))
        for number in np.unique(numbers[wanted.fill_null(False).to_numpy()]):
            yield self.table.origins[number], order[starts[number] : starts[number + 1]]

    def sample(self, origin: Origin) -> pl.Series:
        """The column's first values in a file, which are the same whichever of its rows the table holds."""
        if origin.sample is None or self.column not in origin.sample.columns:
            return self.values
        return flatten(origin.sample[self.column])

    def refuse(self, wrong: pl.Series, problem: str, indices: np.ndarray | None = None) -> None:
        """Raise for the first wrong value, if any. `indices` says which values `wrong` is about."""
        if len(found := wrong.arg_true()):
            index = int(found[0] if indices is None else indices[found[0]])
            place = self.table.locate(self.rows[index])
            raise DataError(f"{place}, column {self.column!r}: {quote(self.values[index])} {problem}")
