"""The tables that these tasks read, which may be plain text, or two plain texts side by side."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recurra.data.lines import PlainText
from recurra.data.options import reading_options
from recurra.data.reading import read_chunks, read_table
from recurra.data.table import BATCH_ROWS, Table
from recurra.errors import DataError, SettingsError
from recurra.settings import Settings

# What the columns of files without names are called.
TEXT, LABEL = "text", "label"


def read_inputs(data: Any, settings: Settings, column: str) -> Iterator[Table]:
    options = replace(reading_options(settings, (column,)), lines=column)
    return read_chunks(data, options, BATCH_ROWS)


def read_parallel(data: Any, target_file: Path, settings: Settings, source: str, target: str) -> Table:
    """Line for line. Blank lines at the end of a file do not count."""
    settings.refuse(("columns", "sheet"), "with --target-file, whose files are plain lines")
    if source == target:
        raise SettingsError(f"Both files' lines would be called {source!r}. Leave out --input and --target.")
    sides = []
    for side, column in ((data, source), (target_file, target)):
        table = read_table(side, replace(reading_options(settings), lines=column, only_lines=True))
        if not is_plain(table):
            raise DataError(f"{table.source} is not plain text. Give two files of lines, or one table.")
        sides.append(table)
    filled = [np.flatnonzero(table.frame.to_series().str.strip_chars() != "") for table in sides]
    counts = [int(rows.max(initial=-1)) + 1 for rows in filled]
    if counts[0] != counts[1]:
        raise DataError(
            f"{sides[0].source} has {counts[0]:,} lines and {sides[1].source} has {counts[1]:,}. "
            "Parallel files need the same number, line for line."
        )
    first, second = (table.take(np.arange(max(counts))) for table in sides)
    return replace(first, frame=pl.DataFrame([*first.frame, *second.frame]))


def is_plain(table: Table) -> bool:
    return all(isinstance(origin, PlainText) for origin in table.origins)
