"""A request's inputs as checked rows, and whether they may be read in one table with another request's."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from recurra.data.records import SURROGATE
from recurra.data.table import listing, name_key, quote
from recurra.errors import DataError
from recurra.serving import media
from recurra.serving.layout import Layout
from recurra.serving.limits import Limits, Refusal

_MOST_OTHER_COLUMNS = 100  # every row gets a cell for each
_SIZE_OF_A_ROW, _SIZE_OF_MOST_MEDIA = 10, 500_000
_LARGEST_EXACT_INTEGER = 2**53
# Text that is read in the light of its column: as a boolean, or as a list, if all the others are.
_DEPENDS_ON_COLUMN = re.compile(r"(?is)true|false|\[.*\]")


@dataclass(frozen=True)
class Rows:
    values: list[dict[str, Any]]
    media: list[str]  # the columns of bytes
    size: int  # a measure of work, in characters
    # Rows of one form give the same answers in one table as apart. None: these must stay on their own.
    form: Hashable | None


def read_rows(inputs: list[Any], layout: Layout, limits: Limits) -> Rows:
    if len(inputs) > limits.max_rows:
        raise Refusal(
            413,
            f"The request has {len(inputs):,} rows, and the limit is {limits.max_rows:,}. "
            "Send fewer at a time, or start the server with a larger --max-rows.",
        )
    rows = [_as_row(value, number, layout) for number, value in enumerate(inputs, 1)]
    kinds = _columns(rows, layout)
    alone = layout.are_steps(kinds)
    if not alone:
        _require_inputs(rows, [name for name, kind in kinds.items() if kind])
    media_columns = {name: kind for name, kind in kinds.items() if kind in media.BLANKS}
    size, form = _SIZE_OF_A_ROW * len(rows) + _decode_media(rows, media_columns), []
    for name, kind in kinds.items():
        types = set()
        for number, row in enumerate(rows, 1):
            cell = row.get(name)
            items, length = _items(cell, name, number, limits)
            size += length
            types |= {(type(cell), type(item)) for item in items or [None]}
            alone = alone or _needs_its_column(items, kind)
        form.append((name, frozenset(types)))
    return Rows(rows, list(media_columns), size, None if alone else tuple(form))


def _as_row(value: Any, number: int, layout: Layout) -> dict[str, Any]:
    if isinstance(value, dict) and value:
        return value
    if isinstance(value, dict) or len(layout.inputs) > 1:
        raise DataError(f"Row {number} must be an object with the model's inputs as keys: {listing(layout.inputs)}.")
    return dict.fromkeys(layout.inputs, value)


def _columns(rows: list[dict[str, Any]], layout: Layout) -> dict[str, str | None]:
    """Each column's kind, or None if it is no input."""
    names = dict.fromkeys(name for row in rows for name in row)
    if len(names) > len(layout.inputs) + _MOST_OTHER_COLUMNS:
        raise DataError(
            f"The rows have {len(names):,} columns, and the limit is {_MOST_OTHER_COLUMNS} besides the model's inputs. "
            "Leave out those that it does not read."
        )
    spellings: dict[str, str] = {}
    for name in names:
        if SURROGATE.search(name):
            raise DataError(f"The column name {quote(name)} has half a character in it. Rename the column.")
        if (other := spellings.setdefault(name_key(name), name)) != name:
            raise DataError(f"{quote(other)} and {quote(name)} name the same column. Spell it one way.")
    return {name: layout.kind(name) for name in names}


def _require_inputs(rows: list[dict[str, Any]], names: list[str]) -> None:
    """A mistyped key would pass for a missing value. The model itself names an input that no row has."""
    for number, row in enumerate(rows, 1):
        if missing := [name for name in names if name not in row]:
            raise DataError(f"Row {number} has no {listing(missing)}. Give every input; null is a missing value.")


def _decode_media(rows: list[dict[str, Any]], kinds: dict[str, str]) -> int:
    """Put bytes in place of base64, and return their size."""
    used = 0.0
    for name, kind in kinds.items():
        for number, row in enumerate(rows, 1):
            if row.get(name) is not None:
                row[name], share = media.decode(row[name], kind, _place(name, number))
                used += share
            if used > 1:
                most = f"{media.MOST_PIXELS:,} pixels" if kind == "image" else f"{media.MOST_SECONDS} seconds of sound"
                raise Refusal(413, f"{_place(name, number)} takes the request past its limit of {most}. Send less.")
    return round(used * _SIZE_OF_MOST_MEDIA)


def _items(cell: Any, name: str, number: int, limits: Limits) -> tuple[list[Any], int]:
    """A cell's single values, and its length."""
    items = cell if isinstance(cell, list) else [cell]
    limits.check_length(len(items), _place(name, number), "items")
    if any(isinstance(item, list | dict) for item in items):
        raise DataError(f"{_place(name, number)} must be a text, a number, a boolean, null or a flat list of those.")
    characters = sum(len(item) for item in items if isinstance(item, str))
    limits.check_length(characters, _place(name, number), "characters")
    return items, len(items) + characters


def _needs_its_column(items: list[Any], kind: str | None) -> bool:
    """Whether a reader would look at the other rows to settle a value, as it does for the comma in "1,234"."""
    return any(
        kind == "number" or _DEPENDS_ON_COLUMN.fullmatch(item)
        if isinstance(item, str)
        else isinstance(item, int) and abs(item) > _LARGEST_EXACT_INTEGER
        for item in items
    )


def _place(name: str, number: int) -> str:
    return f"Row {number}, column {quote(name)},"
