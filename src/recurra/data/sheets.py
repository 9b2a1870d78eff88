"""Excel workbooks."""

from collections.abc import Iterator

import fastexcel
import numpy as np
import polars as pl

from recurra.data.files import File
from recurra.data.header import SAMPLE_ROWS, Header, filled, find_header, matches
from recurra.data.options import ReadOptions
from recurra.data.table import Origin, Table, find_name, listing
from recurra.errors import DataError
from recurra.notes import note


def read_workbook(file: File, options: ReadOptions) -> Iterator[Table]:
    try:
        book = fastexcel.read_excel(file.head(-1))
        sheet, cells = _choose_sheet(book, file.name, options)
        origin = Origin(file.name if len(book.sheet_names) == 1 else f"{file.name} sheet {sheet!r}")
        rows = _first_rows(cells)
        index = find_header(rows, options)
        header = Header.read(rows, index, rows[index], origin, options)
        cells = cells.slice(header.start)
        if cells.is_empty():
            return
        typed = book.load_sheet(sheet, header_row=None, skip_rows=header.start, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {str(error).splitlines()[0]}. "
            "Open it in Excel and save it again as .xlsx, without a password."
        ) from error
    # A column of numbers would lose a text such as NA.
    columns = [
        values if values.null_count() == text.null_count() and values.dtype != pl.Null else text
        for values, text in zip(typed, cells, strict=True)
    ]
    frame = pl.DataFrame(dict(zip(header.names, map(_narrow, columns), strict=True)))
    yield header.tidy(Table.at(frame, origin, np.arange(len(frame)) + header.start + 1))


def _choose_sheet(book: fastexcel.ExcelReader, name: str, options: ReadOptions) -> tuple[str, pl.DataFrame]:
    """The sheet asked for, or the first visible one with the most expected columns. Its cells come as text."""
    names = book.sheet_names
    if options.sheet is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(names, 1)}
        chosen = find_name(str(options.sheet), names) or numbered.get(str(options.sheet))
        if chosen is None:
            raise DataError(f"{name} has no sheet {options.sheet!r}. Set --sheet to one of: {listing(names)}.")
        names = [chosen]
    candidates = {}
    for sheet in names:
        loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
        if options.sheet is not None or loaded.visible == "visible":
            cells = loaded.to_polars()
            if any(map(filled, rows := _first_rows(cells))):
                candidates[sheet] = matches(rows[find_header(rows, options)], options.expected), cells
    if not candidates:
        raise DataError(f"{name} is empty in {listing(names)}. Give a sheet with a header and at least one row.")
    best = max(candidates, key=lambda sheet: candidates[sheet][0])
    if len(candidates) > 1:
        note(f"{name}: reading sheet {best!r} of {listing(candidates)}; --sheet picks another.")
    return best, candidates[best][1]


def _first_rows(cells: pl.DataFrame) -> list[tuple[str, ...]]:
    return cells.head(SAMPLE_ROWS).fill_null("").rows()


def _narrow(values: pl.Series) -> pl.Series:
    """Excel has only floats and timestamps, where people see whole numbers and dates."""
    if values.dtype == pl.Float64 and ((values == values.round()) & (values.abs() < 2**53)).all():
        return values.cast(pl.Int64)
    if values.dtype == pl.Datetime and (values == values.dt.truncate("1d")).all():
        return values.cast(pl.Date)
    return values.set(values == "", None) if values.dtype == pl.String else values
