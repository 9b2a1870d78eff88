"""A long table, one row a step, as a table of sequences."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from recurra.data.cells import trimmed
from recurra.data.table import Table, quote
from recurra.data.values import as_labels, as_numbers, as_times, is_numeric
from recurra.errors import DataError


def group_rows(table: Table, group: str | None, time: str | None, whole: Sequence[str]) -> Table:
    """One row for each group, or for each file, in order of first appearance.

    The group and `whole` columns keep one value. Every other column becomes a list of steps in order of `time`.
    """
    table, group, steps = ordered_steps(table, group, time)
    scalars = {name: _whole_rows(table, steps, group, name) for name in {table.column(n, "--target") for n in whole}}
    first_rows = steps["first"].unique(maintain_order=True)
    scalars[group] = first_rows
    lists = table.frame.drop(scalars)[steps["row"]]
    if lists.width:
        lists = lists.group_by(steps["first"].alias("\0"), maintain_order=True).all()
    columns = [table.frame[name][scalars[name]] if name in scalars else lists[name] for name in table.frame.columns]
    return replace(table.take(first_rows), frame=pl.DataFrame(columns), group=group)


def ordered_steps(table: Table, group: str | None, time: str | None) -> tuple[Table, str, pl.DataFrame]:
    """The table with a column that names each sequence, that column, and the steps in order.

    A step has its `row`, its sequence's `first` row and, if there is such a column, its `time`.
    """
    if group is None:
        group = "file"
        while table.find(group):
            group = f"source_{group}"
        files = pl.Series(group, [origin.name or table.source for origin in table.origins])
        table = replace(table, frame=files.gather(table.origin_numbers).to_frame().hstack(table.frame))
        keys = files.rank("dense").gather(table.origin_numbers)
    else:
        group = _step_column(table, group, "--group")
        keys = as_labels(table, group)
        _require_values(table, keys, "--group")
    steps = pl.DataFrame({"key": keys}).with_row_index("row").with_columns(first=pl.col("row").min().over("key"))
    if time is None:
        steps = steps.sort("first", maintain_order=True)
    else:
        time = _step_column(table, time, "--time-column")
        steps = steps.with_columns(time=_order(table, time)).sort("first", "time", maintain_order=True)
        _refuse_repeats(table, steps, group, time)
    return table, group, steps


def _step_column(table: Table, name: str, option: str) -> str:
    name = table.column(name, option)
    if table.frame[name].dtype.is_nested():
        raise DataError(f"{table.source}: {name!r} holds lists, but {option} needs a table with one row a step.")
    return name


def _require_values(table: Table, values: pl.Series, option: str) -> None:
    if values.has_nulls():
        place = table.locate(values.is_null().arg_true()[0])
        raise DataError(f"{place} has no value in {values.name!r} ({option}). Fill it in, or remove the row.")


def _order(table: Table, time: str) -> pl.Series:
    values = table.frame[time]
    if values.dtype == pl.String:
        values = _parse_order(table, trimmed(values))
    elif values.dtype.is_float():
        values = values.fill_nan(None)
    _require_values(table, values, "--time-column")
    return values


def _parse_order(table: Table, text: pl.Series) -> pl.Series:
    whole_numbers = text.cast(pl.Int64, strict=False)  # a float would make equals of neighbouring nanoseconds
    if whole_numbers.count() == text.count():
        return whole_numbers
    if text.str.contains(r"^(?:오[전후] )?\d{1,2}:\d\d").all():  # times of day
        return as_times(replace(table, frame=("2000-01-01 " + text).alias(text.name).to_frame()), text.name)
    months = text.str.contains(r"^[12]\d{3}\.(?:0?[1-9]|1[0-2])$").all()  # 2024.10 comes after 2024.9
    first = table.take(text.is_not_null().arg_true().head(1))
    return (as_numbers if is_numeric(first, text.name) and not months else as_times)(table, text.name)


def _refuse_repeats(table: Table, steps: pl.DataFrame, group: str, time: str) -> None:
    repeated = ((steps["first"] == steps["first"].shift()) & (steps["time"] == steps["time"].shift())).arg_true()
    if len(repeated):
        earlier, later = steps["row"][repeated[0] - 1], steps["row"][repeated[0]]
        raise DataError(
            f"{table.locate(later)} repeats the time {quote(table.frame[time][later])} of {table.locate(earlier)} "
            f"in {group} {quote(table.frame[group][later])}. Remove one of them, set --group to the column that "
            "tells them apart, or leave out --time-column to keep the file's order."
        )


def _whole_rows(table: Table, steps: pl.DataFrame, group: str, name: str) -> pl.Series:
    """For each group, a row that has the column's one value."""
    values = as_labels(table, name)
    steps = steps.with_columns(value=values.gather(steps["row"]))
    source = pl.col("row").filter(pl.col("value").is_not_null()).first().fill_null(pl.col("row").first())
    steps = steps.with_columns(source=source.over("first"))
    varying = steps.filter(steps["value"].is_not_null() & steps["value"].ne_missing(values.gather(steps["source"])))
    if not varying.is_empty():
        row, other = varying["row"][0], varying["source"][0]
        raise DataError(
            f"{name!r} varies within {group} {quote(table.frame[group][row])}: it is {quote(values[other])} at "
            f"{table.locate(other)} and {quote(values[row])} at {table.locate(row)}. A sequence has one target. "
            "Correct it, or set --group to the column that names each sequence."
        )
    return steps["source"].unique(maintain_order=True)
