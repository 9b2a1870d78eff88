"""Writes results as CSV, TSV, JSON Lines, Parquet or xlsx. A file appears whole or not at all."""

import codecs
import io
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

import polars as pl

from recurra.data.text import series_text, spell
from recurra.errors import DataError

XLSX_ROWS, XLSX_COLUMNS, XLSX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767

_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠])"
_HARMLESS = r"^(?:-|[-+]\.?\d[\d.,]*(?:[eE][-+]?\d+)?%?)$"


def check_output(out: Path | None) -> None:
    """Refuse a path that `write_table` could not write."""
    if out is not None:
        if out.suffix.lower() not in _WRITERS and not out.is_dir():
            raise DataError(f"{out} has no known extension. Set --out to a name that ends in {', '.join(_WRITERS)}.")
        _check_place(out)


def write_table(frames: Iterable[pl.DataFrame], out: Path | None) -> None:
    """Write frames with the same columns as one table, in the format of `out`, or as CSV to standard output."""
    if out is None:
        write_text(_delimited(frames, ","), None)
        return
    check_output(out)
    with _draft_of(out) as draft:
        _WRITERS[out.suffix.lower()](frames, draft)


def write_text(parts: Iterable[str], out: Path | None) -> None:
    """Write UTF-8 to a file, or to standard output."""
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", newline="")  # a pipe's default may not hold the text
        sys.stdout.writelines(parts)
        sys.stdout.flush()
        return
    _check_place(out)
    with _draft_of(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(parts)


def _check_place(out: Path) -> None:
    if out.is_dir():
        raise DataError(f"{out} is a folder. Set --out to a file, such as {out / 'predictions.csv'}.")
    if not out.parent.is_dir():
        raise DataError(f"{out} cannot be written: there is no folder {out.parent}. Create it, or change --out.")
    if not os.access(out.resolve().parent, os.W_OK) or (out.exists() and not os.access(out, os.W_OK)):
        raise DataError(f"{out} cannot be written: permission denied. Change --out.")


@contextmanager
def _draft_of(out: Path) -> Iterator[Path]:
    target = out.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".recurra-", dir=target.parent) as scratch:
            draft = Path(scratch) / out.name
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise DataError(
            f"{out} cannot be written: {error.strerror or error}. If it is open in Excel, close it; or change --out."
        ) from error


def _without_bytes(values: pl.Series) -> pl.Series:
    """Polars cannot write bytes or Python objects as JSON, however deep in a list or struct they lie."""
    return series_text(values) if re.search(r"\b(Binary|Object)\b", str(values.dtype)) else values


def _flat(values: pl.Series) -> pl.Series:
    """A column in a type that a spreadsheet has. Lists and structs become JSON text."""
    values = _without_bytes(values)
    if values.dtype.is_nested():
        encoded = values.alias("v").to_frame().select(pl.struct("v").struct.json_encode()).to_series()
        return encoded.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None).alias(values.name)
    if getattr(values.dtype, "time_zone", None):
        return values.cast(pl.String)
    if values.dtype == pl.Float32:  # by way of text, so that 0.9 does not become 0.8999999761581421
        return values.cast(pl.String).cast(pl.Float64)
    if values.dtype in (pl.Duration, pl.Categorical, pl.Enum):
        return series_text(values)
    return values


def _defused(values: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run gets an apostrophe before it."""
    if values.dtype != pl.String:
        return values
    runs = values.str.contains(_FORMULA) & ~values.str.contains(_HARMLESS)
    return ("'" + values).zip_with(runs.fill_null(False), values).alias(values.name)


def _delimited(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for number, frame in enumerate(frames):
        if number == 0:
            names = _defused(pl.Series(frame.columns, dtype=pl.String))
            yield pl.DataFrame([names.to_list()], orient="row").write_csv(separator=separator, include_header=False)
        yield pl.DataFrame([_defused(_flat(column)) for column in frame]).write_csv(
            separator=separator,
            include_header=False,
            datetime_format="%Y-%m-%d %H:%M:%S%.f",
            null_value='""' if frame.width == 1 else "",  # other programs skip a blank line
        )


def _write_delimited(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # without it, Korean Excel reads the file as cp949
        file.writelines(text.encode() for text in _delimited(frames, "\t" if path.suffix.lower() == ".tsv" else ","))


def _write_json_lines(frames: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            pl.DataFrame(list(map(_without_bytes, frame))).write_ndjson(file)


def _write_parquet(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, so the frames wait on disk and are then streamed into one."""
    parts = []
    for number, frame in enumerate(frames):
        parts.append(path.with_name(f"{number}.part"))
        frame.write_parquet(parts[-1], compression="lz4")
    scans = [pl.scan_parquet(part, glob=False) for part in parts] or [pl.LazyFrame()]
    pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(path)


def _write_workbook(frames: Iterable[pl.DataFrame], path: Path) -> None:
    import xlsxwriter

    def too_large(what: str) -> DataError:
        return DataError(f"{path.name} cannot hold the result: {what}. Set --out to a .csv or .parquet file.")

    with path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": path.parent})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        formats = {
            date: book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }

        def write_row(row: int, values: Iterable[Any]) -> None:
            for column, value in enumerate(values):
                if value is None or value != value:
                    continue
                if isinstance(value, bool):
                    sheet.write_boolean(row, column, value)
                # Excel keeps 15 digits, which would change a long id.
                elif (type(value) is int and abs(value) < 10**15) or (type(value) is float and math.isfinite(value)):
                    sheet.write_number(row, column, value)
                elif isinstance(value, date) and value.year > 1900:
                    sheet.write_datetime(row, column, value, formats[type(value)])
                elif len(text := spell(value)) > XLSX_CELL_CHARACTERS:
                    raise too_large(
                        f"row {row:,} has {len(text):,} characters in {names[column]!r}, "
                        f"and an Excel cell holds {XLSX_CELL_CHARACTERS:,}"
                    )
                elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for its own XML
                    sheet.write_rich_string(row, column, text[0], text[1], text[2:])
                else:
                    sheet.write_string(row, column, text)

        written = 0
        try:
            for frame in frames:
                names = frame.columns
                if max(written, 1) + len(frame) > XLSX_ROWS or len(names) > XLSX_COLUMNS:
                    raise too_large(f"an Excel sheet has at most {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns")
                if not written:
                    for column, dtype in enumerate(frame.dtypes):
                        sheet.set_column(column, column, 20 if dtype.is_temporal() else 14)  # or dates show as ###
                    write_row(0, names)
                    written = 1
                for values in pl.DataFrame(list(map(_flat, frame))).iter_rows():
                    write_row(written, values)
                    written += 1
        finally:
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise OSError(str(error)) from error


_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
