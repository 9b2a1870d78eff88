"""Whatever holds the data, as a `Table`: whole, or in chunks of bounded size."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import polars as pl

from recurra import limits
from recurra.data.arrays import from_arrays, read_numpy, read_ts
from recurra.data.conll import find_dialect, read_conll
from recurra.data.delimited import read_delimited
from recurra.data.documents import list_folder, read_documents, read_labelled_lines
from recurra.data.encodings import UNICODE_ENCODINGS, open_text
from recurra.data.files import File, check_line_lengths, expand_paths, open_file
from recurra.data.lines import is_plain_text, read_lines
from recurra.data.options import ReadOptions
from recurra.data.parquet import read_parquet
from recurra.data.records import from_columns, from_dicts, from_pandas, read_json
from recurra.data.sheets import read_workbook
from recurra.data.table import BATCH_ROWS, Origin, Table, check_columns, find_name, listing
from recurra.data.text import series_text
from recurra.errors import DataError, SettingsError
from recurra.notes import note

__all__ = ["ReadOptions", "read_chunks", "read_table"]

_DEFAULTS = ReadOptions()
_IN_MEMORY = "the data"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def read_table(data: Any, options: ReadOptions = _DEFAULTS) -> Table:
    """Read a path, a glob, "-", a list of those, a frame, columns, records, an array or `(X, y)`."""
    return data if isinstance(data, Table) else _join(list(_batches(data, options)))


def read_chunks(data: Any, options: ReadOptions = _DEFAULTS, rows: int = 50_000) -> Iterator[Table]:
    """The rows of `read_table`, `rows` at a time."""
    waiting: list[Table] = []
    count, started = 0, False
    for batch in _batches(data, options):
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            table, whole = _join(waiting), count - count % rows
            for start in range(0, whole, rows):
                yield table.take(np.arange(start, start + rows))
            count, started = count - whole, True
            waiting = [batch.take(np.arange(len(batch) - count, len(batch)))] if count else []
    if count or not started:
        yield _join(waiting)


def _join(tables: list[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    for name in tables[0].frame.columns:
        dtypes = {table.frame.schema[name] for table in tables}
        if len(dtypes) > 1:
            tables = [
                replace(table, frame=table.frame.with_columns(_common_type(table.frame[name], dtypes)))
                for table in tables
            ]
    return Table.concat(tables, tables[0].source)


def _common_type(values: pl.Series, dtypes: set[pl.DataType]) -> pl.Series:
    """Files may give one column different types. Text holds them all."""
    if all(dtype.is_numeric() for dtype in dtypes):
        return values.cast(pl.Float64 if any(dtype.is_float() for dtype in dtypes) else pl.Int64)
    text = series_text(values)
    if text.dtype == pl.String and any(dtype.is_nested() for dtype in dtypes):
        return text.to_frame().select(pl.when(pl.first().is_not_null()).then(pl.concat_list(pl.first()))).to_series()
    return text


def _batches(data: Any, options: ReadOptions) -> Iterator[Table]:
    if isinstance(data, Table):
        yield data
        return
    patterns = [data] if isinstance(data, str | PurePath) else data
    if isinstance(patterns, list | tuple) and patterns and all(isinstance(item, str | PurePath) for item in patterns):
        paths = [path for pattern in patterns for path in expand_paths(pattern)]
        source = str(patterns[0]) if len(patterns) == 1 else f"{patterns[0]} (and {len(patterns) - 1} more)"
        batches: Iterator[Table] = (batch for path in paths for batch in _read_path(path, options))
    else:
        _refuse(options, _IN_MEMORY, "sheet", "columns", "encoding")
        source, batches = _IN_MEMORY, _settled(_read_object(data), Path(), options)
    first = None
    for batch in batches:
        first = batch if first is None else first
        _check_cell_sizes(batch)
        yield replace(_align(batch, first), source=first.source if source == "-" else source)


def _read_object(data: Any) -> Iterator[Table]:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        frame = data.collect() if isinstance(data, pl.LazyFrame) else data
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        frame = from_pandas(data, _IN_MEMORY)
    elif isinstance(data, Mapping):
        frame = from_columns(data.items(), _IN_MEMORY)
    elif isinstance(data, list | tuple) and data and isinstance(data[0], Mapping) and any(data):
        return from_dicts(data, Origin())
    elif isinstance(data, tuple) and len(data) == 2:
        frame = from_arrays(data[0], data[1], _IN_MEMORY)
    elif isinstance(data, Sequence) or hasattr(data, "__array__"):
        frame = from_arrays(data, None, _IN_MEMORY)
    else:
        raise DataError(
            f"A {type(data).__name__} cannot be read as data. "
            "Give a path, a pandas or Polars frame, a dict of columns, a list of dicts, an array or (X, y)."
        )
    return iter([Table.at(frame, Origin())])


def _read_path(path: Path, options: ReadOptions) -> Iterator[Table]:
    if path.is_dir():
        yield from _read_folder(path, options)
        return
    with open_file(path) as file:
        count = 0
        for batch in _settled(filter(len, _read_file(file, options)), path.parent, options):
            count += len(batch)
            yield batch
        if not count:
            raise DataError(
                f"{file.name} has no rows of data. If its only line is a row, name the columns with --columns."
            )


def _read_folder(folder: Path, options: ReadOptions) -> Iterator[Table]:
    kind, classes = list_folder(folder)
    if kind != "table":
        yield from read_documents(folder, kind, classes, options.encoding)
        return
    for path, label in classes.items():
        for batch in _read_path(path, options):
            if label is not None and batch.find("label") is None:
                batch = replace(batch, frame=batch.frame.with_columns(label=pl.lit(label)))
            yield batch


def _read_file(file: File, options: ReadOptions) -> Iterator[Table]:
    """The content decides the format, because names often lie."""
    head, archive = file.head(), file.archive_kind()
    if archive == "workbook" or head.startswith(_OLD_WORKBOOK):
        yield from read_workbook(file, options)
        return
    _refuse(options, file.name, "sheet")
    if archive == "arrays" or head.startswith(b"\x93NUMPY"):
        _refuse(options, file.name, "columns")
        yield from read_numpy(file)
    elif head.startswith(b"PAR1") and (b"\0" in head or file.suffix == ".parquet"):
        _refuse(options, file.name, "columns")
        yield from read_parquet(file)
    elif archive or head[257:263] in (b"ustar\0", b"ustar "):
        raise DataError(f"{file.name} is an archive. Unpack it, and give the file or folder that you mean.")
    else:
        with open_text(file, options.encoding) as text:
            if options.encoding is None and text.encoding.lower() not in UNICODE_ENCODINGS:
                note(f"{file.name}: read as {text.encoding}. If its text looks wrong, set --encoding.")
            yield from _read_text_file(file, text, options)


def _read_text_file(file: File, text: IO[str], options: ReadOptions) -> Iterator[Table]:
    start = text.read(1 << 16).lstrip()
    is_json = file.suffix in (".json", ".jsonl", ".ndjson") or re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', start)
    if start and is_json and not is_plain_text(file, start, options):
        _refuse(options, file.name, "columns")
        return read_json(file, text)
    if start.startswith("<") and file.suffix in (".xls", ".xlsx", ".html", ".htm", ".xml"):
        raise DataError(f"{file.name} is a web page or XML. Open it in Excel, and save it as .xlsx or CSV.")
    check_line_lengths(file)
    if options.conll and (dialect := find_dialect(file, text)):
        return read_conll(file, text, dialect, options)
    if options.lines and is_plain_text(file, start, options):
        return read_lines(file, text, options.lines)
    if file.suffix == ".ts" or re.search(r"^@problemname \S+\s+@", start, re.IGNORECASE | re.MULTILINE):
        _refuse(options, file.name, "columns")
        return read_ts(file, text)
    if re.match(r"([^\r\n]*\s)?__label__\S", start) and not options.columns:
        return read_labelled_lines(file, text)
    return read_delimited(file, text, options)


def _refuse(options: ReadOptions, source: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise SettingsError(f"--{name} does not apply to the format of {source}. Leave it out.")


def _settled(batches: Iterator[Table], folder: Path, options: ReadOptions) -> Iterator[Table]:
    """Complete the origin of one file's batches, and give their columns the few types that the rest knows."""
    origin = None
    for batch in batches:
        frame = batch.frame
        check_columns(batch.source or _IN_MEMORY, frame.width)
        # A query costs a tenth of a millisecond, which counts when a row is predicted alone.
        if any(isinstance(dtype, pl.Categorical | pl.Enum | pl.Array) for dtype in frame.dtypes):
            frame = frame.with_columns(
                pl.selectors.categorical().cast(pl.String),
                pl.selectors.enum().cast(pl.String),
                pl.selectors.array().arr.to_list(),
            )
        if origin is None:
            media = folder if options.media_dir is None else Path(options.media_dir).expanduser()
            origin = replace(batch.origins[0], folder=media, sample=frame.head(BATCH_ROWS))
        yield replace(batch, frame=frame, origins=(origin,))


def _align(batch: Table, first: Table) -> Table:
    """A later file's columns, named and ordered as in the first."""
    names, own = first.frame.columns, batch.frame.columns
    if own == names:
        return batch
    renamed = {name: find_name(name, names) or name for name in own}
    if sorted(renamed.values()) != sorted(names):
        missing = [name for name in names if name not in renamed.values()]
        extra = [name for name in own if renamed[name] not in names]
        differences = [f"{verb} {listing(some)}" for verb, some in (("lacks", missing), ("adds", extra)) if some]
        raise DataError(
            f"{batch.source} has other columns than {first.source}: it {' and '.join(differences) or 'repeats one'}. "
            "Files that are read together need the same columns."
        )
    batch = batch.rename(renamed)
    return replace(batch, frame=batch.frame.select(pl.selectors.by_name(names)))


def _check_cell_sizes(table: Table) -> None:
    if table.frame.estimated_size() <= limits.CELL_BYTES:
        return
    for column in table.frame.select(pl.selectors.string()):
        if len(rows := (column.str.len_bytes() > limits.CELL_BYTES).arg_true()):
            raise DataError(
                f"{table.locate(rows[0])} has more than {limits.CELL_BYTES // 10**6} MB in column {column.name!r}, "
                "which is the limit for a cell. Shorten or split it."
            )
