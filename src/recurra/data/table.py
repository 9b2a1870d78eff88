"""A frame whose rows remember where they came from, so that every message can name the place."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from recurra import limits
from recurra.errors import DataError

# Readers hand over this many rows at a time. A file's first batch also settles how its values are spelled.
BATCH_ROWS = 10_000


def name_key(name: str) -> str:
    """What two spellings of one column or sheet name have in common."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split()).casefold()


def find_name(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    return next((other for other in names if name_key(other) == name_key(name)), None)


def quote(value: object) -> str:
    """A value as messages show it."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Iterable[object], limit: int = 20) -> str:
    shown = [quote(name) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def check_columns(place: str, count: int) -> None:
    if count > limits.COLUMNS:
        raise DataError(
            f"{place} has {count:,} columns or channels, and the limit is {limits.COLUMNS:,}. "
            "If they are the steps of a series, give each step a row."
        )


def check_grid(found: str, cells: int, values: int, advice: str) -> None:
    """A small file can span a vast grid, which is laid out whole."""
    if cells > max(limits.GRID_CELLS, limits.GRID_CELLS_A_VALUE * values):
        raise DataError(f"{found}, past the limit of {limits.GRID_CELLS:,} cells that are nearly all blank. {advice}")


@dataclass(frozen=True, eq=False)
class Origin:
    """One file, sheet or object that rows came from."""

    name: str = ""  # empty for data in memory
    unit: str | None = "row"  # what positions count; None where the whole file is one row
    folder: Path = Path()  # what media paths are relative to
    has_header: bool = False  # whether the column names were taken from a row
    separator: str | None = None
    sample: pl.DataFrame | None = None  # the first batch

    def locate(self, position: int) -> str:
        return f"{self.name} {self.unit} {position}".lstrip() if self.unit else self.name


@dataclass(frozen=True, eq=False)
class Table:
    frame: pl.DataFrame
    source: str
    origins: tuple[Origin, ...] = (Origin(),)
    places: np.ndarray | None = None  # [rows, 2]: index into origins, position there. None: rows 1, 2, 3...
    group: str | None = None  # the column that names each row, once a long table is grouped

    @classmethod
    def at(cls, frame: pl.DataFrame, origin: Origin, positions: Sequence[int] | int = 1) -> Self:
        """Rows of one origin, at the given positions or at consecutive ones from the given first."""
        places = np.zeros((len(frame), 2), np.int64)
        places[:, 1] = np.arange(len(frame)) + positions if isinstance(positions, int) else positions
        return cls(frame, origin.name, (origin,), places)

    @classmethod
    def concat(cls, tables: Sequence[Self], source: str) -> Self:
        """Tables with the same columns and types, one below the other."""
        numbers: dict[Origin, int] = {}
        places = []
        for table in tables:
            renumbered = np.array([numbers.setdefault(origin, len(numbers)) for origin in table.origins])
            places.append(np.column_stack([renumbered[table.origin_numbers], table._places()[:, 1]]))
        frame = pl.concat([table.frame for table in tables])
        return cls(frame, source, tuple(numbers), np.concatenate(places), tables[0].group)

    def __len__(self) -> int:
        return self.frame.height

    @property
    def origin_numbers(self) -> np.ndarray:
        """Each row's index into `origins`."""
        return self._places()[:, 0]

    def take(self, row_indices: Sequence[int] | np.ndarray | pl.Series) -> Self:
        """Rows that follow one another are a view."""
        rows: Any = np.asarray(row_indices, dtype=np.int64)
        if len(rows) > 1 and 0 <= rows[0] < rows[-1] < len(self) and (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        return replace(self, frame=self.frame[rows], places=self._places()[rows])

    def locate(self, row: int) -> str:
        """Where a row stands, as in "reviews.csv line 12"."""
        number, position = self._places()[row]
        place = self.origins[number].locate(position)
        if self.group in self.frame.columns:
            return f"{self.group} {quote(self.frame[self.group][int(row)])} (starting at {place})"
        return place

    def find(self, name: str) -> str | None:
        """The frame's own name for a column, whatever the letter case, spacing and Unicode form."""
        return find_name(name, self.frame.columns)

    def column(self, name: str, option: str) -> str:
        """Like `find`, but a missing column is an error that names the option which asked for it."""
        found = self.find(name)
        if found is None:
            message = f"{self.source} has no column {name!r} ({option}). Its columns: {listing(self.frame.columns)}."
            if self.origins[0].has_header:
                message += " If the file has no header line, name its columns with --columns."
            raise DataError(message)
        return found

    def rename(self, names: dict[str, str]) -> Self:
        origins = tuple(
            origin if origin.sample is None else replace(origin, sample=origin.sample.rename(names, strict=False))
            for origin in self.origins
        )
        return replace(self, frame=self.frame.rename(names), origins=origins)

    def with_columns_named(self, names: Iterable[str], role: str) -> Self:
        """The table with each of `names` spelled exactly so. A missing one is an error that gives its `role`."""
        renamed = {own: name for name in names if (own := self.column(name, role)) != name}
        return self.rename(renamed) if renamed else self

    def media_path(self, row: int, cell: str) -> Path:
        """The file that a cell names. Windows spells paths with backslashes, and macOS decomposes their Hangul."""
        folder, name = self.origins[self.origin_numbers[row]].folder, cell.strip().replace("\\", "/")
        spellings = dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)))
        return folder / next((spelling for spelling in spellings if os.path.lexists(folder / spelling)), name)

    def unopened_media(self, row: int, path: Path, error: OSError) -> DataError:
        return DataError(
            f"{self.locate(row)} names {path}, which cannot be opened: {error.strerror}. "
            "Correct the path, or set --media-dir to the folder that it starts from."
        )

    def _places(self) -> np.ndarray:
        if self.places is not None:
            return self.places
        return np.column_stack([np.zeros(len(self), np.int64), np.arange(1, len(self) + 1)])
