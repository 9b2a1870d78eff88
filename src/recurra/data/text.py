"""Cells as text and as labels, spelled the same whichever format held them."""

import json
from collections.abc import Callable
from datetime import datetime, time
from typing import Any

import polars as pl

from recurra.data.table import Table

_BOOLEANS = {spelled: word for word in ("True", "False") for spelled in (word, word.lower(), word.upper())}


def as_text(table: Table, col: str) -> pl.Series:
    """String, or List(String) for a list column."""
    text = series_text(table.frame[col])
    sample = table.origins[0].sample
    known = sample[col] if sample is not None and col in sample.columns else text
    # pandas writes True, Polars true and Excel TRUE. Among other words, they stay as they are.
    if text.dtype == known.dtype == pl.String and _spells_booleans(known):
        return text.replace(_BOOLEANS)
    return text


def _spells_booleans(cells: pl.Series) -> bool:
    # The first cell usually settles it, in a hundredth of a query's time.
    return bool(cells.count()) and cells[0] in (None, *_BOOLEANS) and cells.is_in(list(_BOOLEANS)).all()


def as_labels(table: Table, col: str) -> pl.Series:
    """Like `as_text`, but trimmed and in NFC, with null for a blank."""

    def tidy(text: pl.Series) -> pl.Series:
        # Pasted text brings no-break and zero-width spaces, which nobody can see in a spreadsheet.
        plain = text.str.replace_many(["\xa0", "\u200b", "\ufeff"], [" ", "", ""])
        return plain.str.strip_chars().str.normalize("NFC").replace("", None)

    return each_value(as_text(table, col), tidy)


def each_value(values: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert a column's values or, if it holds lists, their items."""
    if values.dtype != pl.List:
        return convert(values).alias(values.name)
    items = each_value(values.explode(empty_as_null=False, keep_nulls=False), convert)
    return split_into_lists(items, values.list.len()).alias(values.name)


def split_into_lists(items: pl.Series, lengths: pl.Series) -> pl.Series:
    """Consecutive items as lists of the given lengths. A null length gives a null list."""
    rows = pl.DataFrame({"length": lengths}).with_row_index("row")
    owners = rows.select(pl.col("row").repeat_by("length")).to_series().explode(empty_as_null=False, keep_nulls=False)
    lists = pl.DataFrame({"row": owners.set_sorted(), "items": items}).group_by("row").agg("items")
    joined = rows.join(lists, "row", "left", maintain_order="left")
    return joined.select(pl.when(pl.col("length").is_not_null()).then(pl.col("items").fill_null([]))).to_series()


def series_text(values: pl.Series) -> pl.Series:
    return each_value(values, _flat_text)


def _flat_text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values.set(values == "", None) if values.min() == "" else values
    if values.dtype.is_integer() or values.dtype in (pl.Date, pl.Null, pl.Categorical, pl.Enum):
        return values.cast(pl.String)
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return pl.Series([None if value is None else spell(value) for value in values.to_list()], dtype=pl.String)


def spell(value: Any) -> str:
    """One Python value as text."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return str(value.date())
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
