"""Columns under the names that a model knows them by."""

from collections.abc import Iterable
from dataclasses import replace

from recurra.data.table import Table


def with_columns_named(table: Table, names: Iterable[str], role: str) -> Table:
    """`table`, with each of `names` spelled exactly so. A missing one is an error that gives its `role`."""
    renamed = {own: name for name in names if (own := table.column(name, role)) != name}
    if not renamed:
        return table
    origins = tuple(
        origin if origin.sample is None else replace(origin, sample=origin.sample.rename(renamed, strict=False))
        for origin in table.origins
    )
    return replace(table, frame=table.frame.rename(renamed), origins=origins)
