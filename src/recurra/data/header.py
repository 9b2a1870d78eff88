"""Finds the header among the first rows of a delimited file or a sheet, and fits the rows below to it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import polars as pl

from recurra.data.options import ReadOptions
from recurra.data.table import Origin, Table, check_columns, listing, name_key
from recurra.errors import DataError
from recurra.notes import note, warn

Row = Sequence[str]

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 30
_TOTALS = ("total", "totals", "grand total", "sum", "합계", "총계", "총합계", "총합", "계")


def filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def matches(row: Row, names: Sequence[str]) -> int:
    """How many of the names stand in the row."""
    return len({name_key(name) for name in names} & {name_key(cell) for cell in row})


def find_header(rows: Sequence[Row], options: ReadOptions) -> int:
    """The index of the header row; with --columns, that of the first row, which may or may not repeat them."""
    used = list(islice((index for index, row in enumerate(rows) if filled(row)), _MAX_TITLE_ROWS))
    if options.columns:
        return next((index for index in used if repeats(rows[index], options.columns)), used[0])
    counts = sorted(filled(rows[index]) for index in used)
    usual = counts[len(counts) // 2]
    # A title fills few cells. So may a header, where an index column before it has no name.
    shaped = next(
        index
        for index in used
        if filled(rows[index]) > usual / 2 or (usual == 2 and len(rows[index]) == 2 and not rows[index][0])
    )

    def merit(index: int) -> tuple[int, bool]:
        hits = matches(rows[index], options.expected)
        return hits, filled(rows[index]) > usual / 2 if hits else index == shaped

    return max(used, key=merit)


def repeats(row: Row, names: Sequence[str]) -> bool:
    return [name_key(cell) for cell in row if cell.strip()] == [name_key(name) for name in names]


def unique_names(cells: Row, source: str, expected: Sequence[str]) -> list[str]:
    check_columns(source, len(cells))
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = first = " ".join(cell.replace("\ufeff", "").split()) or f"column_{number}"
        while name in names:
            name += f"_{number}"
        if name != first:
            if matches([first], expected):
                raise DataError(f"{source} has two columns named {first!r}. Rename or remove one of them.")
            warn(f"{source} has two columns named {first!r}; the later one is now {name!r}.")
        names[name] = None
    return list(names)


@dataclass(frozen=True)
class Header:
    start: int  # the index of the first row of data
    cells: Row  # as the file has them, one for each field of a row
    names: list[str]
    unused: list[str]  # columns with neither a name nor values

    @classmethod
    def read(cls, rows: Sequence[Row], index: int, cells: Row, origin: Origin, options: ReadOptions) -> "Header":
        """`cells` is `rows[index]`, widened to the fields of the data."""
        if titles := [" ".join(row).strip() for row in rows[:index] if filled(row)]:
            note(f"{origin.name}: skipped what stands above the header: {listing(titles, 3)}.")
        start = index + 1
        used = {field for row in rows[index:] for field, cell in enumerate(row) if cell.strip()}
        if options.columns:
            start = index + repeats(rows[index], options.columns)
            fields = range(len(cells)) if len(cells) == len(options.columns) else sorted(used & set(range(len(cells))))
            if len(fields) != len(options.columns):
                raise DataError(
                    f"{origin.name} has {len(fields)} columns, but --columns names {len(options.columns)}. "
                    "Give one name for each column."
                )
            given = dict(zip(fields, options.columns, strict=True))
            cells = [given.get(field, "") for field in range(len(cells))]
        names = unique_names(cells, origin.name, options.expected)
        unused = [name for field, name in enumerate(names) if field not in used and not cells[field].strip()]
        return cls(start, cells, names, unused)

    def tidy(self, batches: Iterable[Table]) -> Iterator[Table]:
        """Leave out what is not data, and say so: unused columns, empty rows, repeats of the header, and totals."""
        skipped: dict[str, tuple[str, int]] = {}  # for each reason, the first place and the count
        previous = None
        for batch in batches:
            for name in self.unused:
                if len(strays := batch.frame.select(~_is_blank(self.names.index(name))).to_series().arg_true()):
                    warn(f"{batch.locate(strays[0])} has a value in a column with no name, which is left out.")
            keep = np.ones(len(batch), bool)
            # In a single column an empty row is an empty text, and keeps its place in the output.
            for reason, rows in self._not_data(batch.frame) if len(self.names) - len(self.unused) > 1 else ():
                place, count = skipped.get(reason) or (batch.locate(rows[0]), 0)
                skipped[reason], keep[rows] = (place, count + len(rows)), False
            if keep.any():
                if previous is not None:
                    yield previous
                previous = replace(batch, frame=batch.frame.drop(self.unused)) if self.unused else batch
                previous = previous if keep.all() else previous.take(np.flatnonzero(keep))
        for reason, (place, count) in skipped.items():
            note(f"{place} {reason} and was skipped{f', with {count - 1:,} more like it' * (count > 1)}.")
        if previous is not None:
            yield _without_totals(previous)

    def _not_data(self, frame: pl.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
        for reason, tests in self._tests.items():
            # One column rules out nearly every row, which spares a look at the others.
            suspect = bool(tests) and frame.select(tests[0].any()).item()
            if suspect and len(rows := frame.select(pl.all_horizontal(tests)).to_series().arg_true()):
                yield reason, rows.to_numpy()

    @cached_property
    def _tests(self) -> dict[str, list[pl.Expr]]:
        repeats_header = [
            pl.nth(field).cast(pl.String).str.strip_chars('\ufeff" ').eq_missing(cell.strip())
            for field, cell in enumerate(self.cells)
            if cell.strip()
        ]
        return {"is empty": list(map(_is_blank, range(len(self.names)))), "repeats the header": repeats_header}


def _is_blank(field: int) -> pl.Expr:
    return pl.nth(field).cast(pl.String).str.strip_chars().fill_null("") == ""


def _without_totals(table: Table) -> Table:
    """A last row with a word like Total, which its column has nowhere else, and otherwise only figures."""
    cells = {name: str(cell).strip() for name, cell in table.frame.row(-1, named=True).items() if cell is not None}
    words = {name: cell for name, cell in cells.items() if cell and not re.fullmatch(r"\W*\d[\d\W]*원?", cell)}
    if len(words) != 1 or table.frame.width < 3 or len(table) < 3:
        return table
    ((name, word),) = words.items()
    if name_key(word).rstrip(": ") not in _TOTALS or (table.frame[name] == word).sum() > 1:
        return table
    warn(f"{table.locate(len(table) - 1)} is a row of totals ({word!r}) and was skipped.")
    return table.take(np.arange(len(table) - 1))
