"""Finds the header among the first rows of a delimited file or a sheet, and fits the rows below to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from recurra.data.options import ReadOptions
from recurra.data.table import Origin, Table, listing, name_key
from recurra.errors import DataError
from recurra.notes import note, warn

Row = Sequence[str]

SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 50


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def matches(row: Row, names: Sequence[str]) -> int:
    """How many of the names stand in the row."""
    return len({name_key(name) for name in names} & {name_key(cell) for cell in row})


def find_header(rows: Sequence[Row], options: ReadOptions) -> int:
    """The index of the header row; with --columns, that of the first row, which may or may not repeat them."""
    used = [index for index, row in enumerate(rows) if filled(row)][:_MAX_TITLE_ROWS]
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
    # Below a row as full as the data, an expected name is more likely a value than a header.
    fullest = next(index for index in used if filled(rows[index]) == counts[-1])
    return max(
        used,
        key=lambda index: (
            hits := matches(rows[index], options.expected) * _may_be_header(rows[index], index <= fullest),
            filled(rows[index]) > usual / 2 if hits else index == shaped,
        ),
    )


def _may_be_header(row: Row, above_data: bool) -> bool:
    return above_data or not any(cell.strip().replace(".", "").isdigit() for cell in row)


def repeats(row: Row, names: Sequence[str]) -> bool:
    return [name_key(cell) for cell in row if cell.strip()] == [name_key(name) for name in names]


def unique_names(cells: Row, source: str, expected: Sequence[str]) -> list[str]:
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

    def tidy(self, table: Table) -> Table:
        """Remove unused columns, empty rows and repeats of the header, which come of joining files."""
        frame = table.frame
        blank = {name: pl.col(name).cast(pl.String).str.strip_chars().fill_null("") == "" for name in self.names}
        for name in self.unused:
            if len(strays := frame.select(~blank[name]).to_series().arg_true()):
                warn(f"{table.locate(strays[0])} has a value in a column with no name, which is left out.")
        table = replace(table, frame=frame.drop(self.unused))
        if table.frame.width == 1:  # here an empty row is an empty text, and keeps its place in the output
            return table
        named = {name: cell for name, cell in zip(self.names, self.cells, strict=True) if cell.strip()}
        same = [
            pl.col(name).cast(pl.String).str.strip_chars('\ufeff" ').eq_missing(cell.strip())
            for name, cell in named.items()
        ]
        # The first column rules out nearly every row, which spares a look at the others.
        first = next(iter(named))
        suspects = frame.with_row_index("\0").filter(blank[first] | same[0])
        if suspects.is_empty():
            return table
        empty = suspects.filter(pl.all_horizontal(blank.values()))["\0"]
        repeated = suspects.filter(pl.all_horizontal(same))["\0"]
        for rows, what in ((empty, "empty"), (repeated, "a repeat of the header")):
            if len(rows):
                more = f", with {len(rows) - 1:,} more" if len(rows) > 1 else ""
                note(f"{table.locate(rows[0])} is {what} and was skipped{more}.")
        return table.take(sorted(set(range(len(table))) - {*empty, *repeated}))
