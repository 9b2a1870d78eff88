"""Excel workbooks."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial

import fastexcel
import polars as pl

from recurra.data.files import File
from recurra.data.header import SAMPLE_ROWS, Header, filled, find_header, matches
from recurra.data.options import ReadOptions
from recurra.data.table import Origin, Table, check_grid, find_name, listing
from recurra.data.text import series_text
from recurra.errors import DataError
from recurra.notes import note

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]{0,150}(?<!/)>""")


def read_workbook(file: File, options: ReadOptions) -> Iterator[Table]:
    try:
        _check_extent(file)
        book = fastexcel.read_excel(file.head(-1))
        sheet, cells = _choose_sheet(book, file.name, options)
        name = file.name if len(book.sheet_names) == 1 else f"{file.name} sheet {sheet!r}"
        origin = Origin(name, has_header=not options.columns)
        rows = _first_rows(cells)
        index = find_header(rows, options)
        header = Header.read(rows, index, rows[index], origin, options)
        cells = cells.slice(header.start)
        if cells.is_empty():
            return
        columns = _typed_columns(book, sheet, header.start, cells)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {str(error).splitlines()[0]}. "
            "Open it in Excel and save it again as .xlsx, without a password."
        ) from error
    frame = pl.DataFrame(dict(zip(header.names, map(_narrow, columns), strict=True)))
    yield from header.tidy([Table.at(frame, origin, header.start + 1)])


def _check_extent(file: File) -> None:
    """The reader lays a sheet out as a full grid, so one stray cell in a far corner would exhaust the memory."""
    if file.archive_kind() is None:
        return
    archive = zipfile.ZipFile(file.stream)
    for name in (name for name in archive.namelist() if name.endswith(".xml")):
        # Not by the extent that a sheet states, which some programs leave out and which counts blank cells.
        letters, rows, values, rest = b"A", 1, 0, b""
        with archive.open(name) as part:
            while block := part.read(1 << 20):
                cells, rest = _FILLED_CELL.findall(rest + block), block[-200:]
                letters = max({letters, *(cell[0] for cell in cells)}, key=_column_number)
                rows = max(rows, *map(int, {cell[1] for cell in cells}), 1)
                values += len(cells)
        found = f"{file.name} has a sheet that reaches to {letters.decode()}{rows}"
        check_grid(found, _column_number(letters) * rows, values, "Delete the stray cells, or save it as CSV.")


def _column_number(letters: bytes) -> int:
    return sum(26**place * (letter - ord("@")) for place, letter in enumerate(reversed(letters.upper())))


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


def _typed_columns(book: fastexcel.ExcelReader, sheet: str, start: int, cells: pl.DataFrame) -> list[pl.Series]:
    """Each column in its own type, unless that would lose a text such as NA."""
    load = partial(book.load_sheet, sheet, header_row=None, skip_rows=start, schema_sample_rows=None)
    floats = None
    columns = []
    for values, text in zip(load().to_polars(), cells, strict=True):
        if values.dtype in (pl.String, pl.Null) or values.null_count() != text.null_count():
            values, rounded = text, text.cast(pl.Float64, strict=False)
            if rounded.count():  # as text, the reader rounds numbers to nine decimals
                floats = load(dtypes="float").to_polars() if floats is None else floats
                exact = floats[text.name]
                values = series_text(exact).zip_with((exact != rounded).fill_null(False), text)
        columns.append(values)
    return columns


def _narrow(values: pl.Series) -> pl.Series:
    """Excel has only floats and timestamps, where people see whole numbers and dates."""
    if values.dtype == pl.Float64 and ((values == values.round()) & (values.abs() < 2**53)).all():
        return values.cast(pl.Int64)
    if values.dtype == pl.Datetime and (values == values.dt.truncate("1d")).all():
        return values.cast(pl.Date)
    return values.set(values == "", None) if values.dtype == pl.String else values
