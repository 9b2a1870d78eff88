"""Python values as typed columns: JSON files, lists of dicts, dicts of columns and pandas frames."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import islice
from typing import IO, Any

import numpy as np
import polars as pl

from recurra import limits
from recurra.data.files import File, check_line_lengths
from recurra.data.header import unique_names
from recurra.data.table import BATCH_ROWS, Origin, Table, check_columns, check_grid, name_key, quote
from recurra.data.text import spell
from recurra.errors import DataError

Kinds = set[tuple[int, type]]  # the types in a column, each with the number of lists around it

_DTYPES: dict[frozenset[type], pl.DataType] = {
    frozenset({bool}): pl.Boolean(),
    frozenset({int}): pl.Int64(),
    frozenset({float}): pl.Float64(),
    frozenset({int, float}): pl.Float64(),
    frozenset({date}): pl.Date(),
    frozenset({datetime}): pl.Datetime(),
}
SURROGATE = re.compile("[\ud800-\udfff]")


def to_series(values: Any) -> pl.Series:
    """A list, an array, or a pandas or Polars series."""
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "isna"):
        if getattr(values.dtype, "tz", None) is not None:
            return to_series(values.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        plain = isinstance(values.dtype, np.dtype) and values.dtype != object
        values = values.to_numpy() if plain else values.to_numpy(dtype=object, na_value=None)
    if isinstance(values, np.ndarray) and values.ndim == 1:
        if values.dtype.kind in "biuf":
            return pl.Series(values.astype(values.dtype.newbyteorder("=")), nan_to_null=True)
        if values.dtype.kind == "M":
            return pl.Series(values.astype("datetime64[us]"))
    cells = _plain_cells(list(values))
    return _column(cells, _kinds(cells))


def from_columns(columns: Iterable[tuple[Any, Any]], source: str) -> pl.DataFrame:
    names, series, columns = [], [], list(columns)
    check_columns(source, len(columns))
    for name, values in columns:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise DataError(f"{source}: column {name!r} is a single value. Give a list of values for each column.")
        names.append(str(name))
        series.append(to_series(list(values.values()) if isinstance(values, Mapping) else values))
        if len(series[-1]) != len(series[0]):
            raise DataError(
                f"{source}: column {names[0]!r} has {len(series[0]):,} values and {names[-1]!r} has "
                f"{len(series[-1]):,}. Give every column one value for each row."
            )
    return pl.DataFrame(dict(zip(unique_names(names, source, ()), series, strict=True)))


def from_pandas(frame: Any, source: str) -> pl.DataFrame:
    """A named index, or one of dates, is data. Any other only numbers the rows."""
    index = frame.index
    if any(name is not None and name not in frame.columns for name in index.names) or index.dtype.kind == "M":
        frame = frame.reset_index(allow_duplicates=True)
    return from_columns(frame.items(), source)


def from_dicts(rows: Sequence[Any], origin: Origin) -> Iterator[Table]:
    return _from_records(lambda: enumerate(rows, 1), origin)


def read_json(file: File, text: IO[str]) -> Iterator[Table]:
    """JSON Lines, or one document: an array of objects, an object around such an array, or an object of columns."""
    text.seek(0)
    lines = filter(None, map(str.strip, iter(lambda: text.readline(limits.LINE_BYTES), "")))
    first = next(lines, "")
    if first.startswith("{") and first.endswith("}") and (file.suffix in (".jsonl", ".ndjson") or any(lines)):
        check_line_lengths(file)
        origin = Origin(file.name, "line")
        return _from_records(lambda: _json_lines(text, origin), origin)
    if file.stream.seek(0, io.SEEK_END) > limits.JSON_BYTES:
        raise DataError(
            f"{file.name} is one JSON document of more than {limits.JSON_BYTES // 10**6} MB, which is the limit. "
            "Save it as JSON Lines, with one object a line."
        )
    text.seek(0)
    document = _parse(text.read(), Origin(file.name, "line"), 1)
    origin = Origin(file.name, "item")
    if isinstance(document, dict):
        arrays = [value for value in document.values() if value and isinstance(value, list) and type(value[0]) is dict]
        if len(arrays) == 1:
            document = arrays[0]
        elif all(isinstance(value, list | dict) for value in document.values()):
            frame = from_columns(document.items(), file.name)
            return iter([Table.at(frame, origin)])
    return from_dicts(document if isinstance(document, list) else [document], origin)


def _json_lines(text: IO[str], origin: Origin) -> Iterator[tuple[int, Any]]:
    text.seek(0)
    for number, line in enumerate(text, 1):
        if line := line.strip().lstrip("\ufeff"):
            yield number, _parse(line, origin, number)


def _parse(text: str, origin: Origin, first_line: int) -> Any:
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        place = origin.locate(first_line + getattr(error, "lineno", 1) - 1)
        raise DataError(f"{place} is not valid JSON: {getattr(error, 'msg', error)}. Mend or remove it.") from error
    if text.count("[") + text.count("{") > limits.JSON_DEPTH and _is_too_deep(document):
        raise DataError(
            f"{origin.locate(first_line)} nests lists and objects more than {limits.JSON_DEPTH} deep, which is the "
            "limit. Give flat rows."
        )
    return document


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(limits.JSON_DEPTH):
        lists = (part.values() if type(part) is dict else part for part in level if type(part) in (list, dict))
        level = [inner for values in lists for inner in values if type(inner) in (list, dict)]
    return bool(level)


_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda name: None if name == "NaN" else float(name))


def _from_records(records: Callable[[], Iterator[tuple[int, Any]]], origin: Origin) -> Iterator[Table]:
    """A first pass finds every key and type, so that all batches have the same columns."""

    def batches() -> Iterator[tuple[list[int], dict[str, list[Any]]]]:
        stream, rows, values = records(), 0, 0
        seen: set[Any] = set()
        while batch := list(islice(stream, BATCH_ROWS)):
            for position, record in batch:
                if type(record) is not dict and not isinstance(record, Mapping):
                    raise DataError(
                        f"{origin.locate(position)} is {quote(record)}, not an object. "
                        'Write each row as {"column": value, ...}.'
                    )
            columns: dict[str, list[Any]] = {}
            keys = dict.fromkeys(key for _, record in batch for key in record)
            rows, values = rows + len(batch), values + sum(len(record) for _, record in batch)
            seen.update(keys)
            check_columns(source, len(seen))
            found = f"{source} has {len(seen):,} different keys in {rows:,} rows"
            check_grid(found, len(seen) * rows, values, "Give the rows the same keys.")
            for key in keys:
                cells = _plain_cells([record.get(key) for _, record in batch])
                name = spellings.setdefault(name_key(str(key)), str(key))
                pairs = list(zip(columns[name], cells, strict=True)) if name in columns else []
                if pairs and all(None in pair for pair in pairs):  # two spellings of one key
                    columns[name] = [later if earlier is None else earlier for earlier, later in pairs]
                else:
                    columns[str(key) if pairs else name] = cells
            yield [position for position, _ in batch], columns

    source = origin.name or "the data"
    spellings: dict[str, str] = {}
    kinds: dict[str, Kinds] = {}
    for _, columns in batches():
        for name, cells in columns.items():
            kinds.setdefault(name, set()).update(_kinds(cells))
    for positions, columns in batches() if kinds else ():
        absent = [None] * len(positions)
        frame = pl.DataFrame({name: _column(columns.get(name, absent), kinds[name]) for name in kinds})
        yield Table.at(frame, origin, positions)


def _plain_cells(cells: list[Any]) -> list[Any]:
    return cells if set(map(type, cells)) <= {str, int, bool, type(None)} else list(map(_plain, cells))


def _plain(value: Any) -> Any:
    """A value in Python's own types, with None for every kind of missing."""
    if isinstance(value, float):
        return None if value != value else float(value)
    if isinstance(value, np.ndarray | np.generic | pl.Series):
        return _plain(value.to_list() if isinstance(value, pl.Series) else value.tolist())
    if isinstance(value, list | tuple | set):
        return _plain_cells(sorted(value, key=str) if isinstance(value, set) else list(value))
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.to_pydatetime() if hasattr(value, "to_pydatetime") else value


def _kinds(cells: list[Any], depth: int = 0) -> Kinds:
    types = set(map(type, cells)) - {type(None)}
    kinds: Kinds = {(depth, kind) for kind in types - {list}}
    if int in types and any(type(cell) is int and abs(cell) > 2**53 for cell in cells):
        kinds.add((depth, str))  # a float would round it, and Int64 may not hold it
    if list in types:
        items = [item for cell in cells if type(cell) is list for item in cell]
        kinds |= {(depth + 1, type(None))} | _kinds(items, depth + 1)
    return kinds


def _column(cells: list[Any], kinds: Kinds) -> pl.Series:
    """Mixed types become text, and a single value among lists becomes a list of one."""
    types = frozenset(kind for _, kind in kinds) - {type(None)}
    depth = max((depth for depth, _ in kinds), default=0)
    dtype = _DTYPES.get(types, pl.String())
    as_text = dtype == pl.String

    def fit(cell: Any, lists: int) -> Any:
        if cell is None:
            return None
        if lists:
            return [fit(item, lists - 1) for item in (cell if type(cell) is list else [cell])]
        # Programs that cut text at a length leave half an emoji behind, which no encoding can hold.
        return SURROGATE.sub("\ufffd", spell(cell)) if as_text else cell

    if not depth and (types == {str} or not as_text):
        with suppress(UnicodeEncodeError):
            return pl.Series(cells, dtype=dtype, strict=types == {str})
    for _ in range(depth):
        dtype = pl.List(dtype)
    return pl.Series([fit(cell, depth) for cell in cells], dtype=dtype, strict=False)
