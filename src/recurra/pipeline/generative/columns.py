"""Which one column a generative task reads or writes."""

from collections.abc import Sequence

import polars as pl

from recurra.data.table import Table, listing
from recurra.data.values import as_text
from recurra.errors import SettingsError
from recurra.features.columns import input_kind, unusable
from recurra.features.images import IMAGE_FILE


def only_column(table: Table, named: Sequence[str], option: str, others: Sequence[str], kind: str) -> str:
    """The column that `option` named, or else the only one of this kind that is not among the `others`."""
    if len(named) > 1:
        raise SettingsError(f"This task takes one {option} column. Got {listing(named)}.")
    if named:
        return table.column(named[0], option)
    taken = {table.column(name, "--ignore") for name in others}
    free = [name for name in table.frame.columns if name not in taken]
    sample = table.take(range(min(len(table), 2000)))
    found = free if len(free) == 1 else [name for name in free if _kind(sample, name) == kind]
    if len(found) != 1:
        raise SettingsError(f"Name the {kind} column with {option}. {table.source} has {listing(found or free)}.")
    return found[0]


def _kind(table: Table, name: str) -> str | None:
    cells = as_text(table, name).drop_nulls()
    if cells.dtype == pl.String and len(cells) and cells.str.contains(IMAGE_FILE).all():
        return "image"
    kind = input_kind(table, name)
    return None if unusable(table, name, kind) else kind
