"""Plain text, a row a line, for the tasks that take it in place of a table."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

import polars as pl

from recurra.data.files import File
from recurra.data.options import ReadOptions
from recurra.data.table import BATCH_ROWS, Origin, Table, find_name

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_TELLING_LINES = 50


class PlainText(Origin):
    """A file whose rows are its lines, blank ones included."""


def is_plain_text(file: File, start: str, options: ReadOptions) -> bool:
    """Whether a file that opens with `start` is no table: not by its name, its header or its tabs."""
    if options.only_lines:
        return True
    if options.lines is None or options.columns or file.suffix in _TABLE_SUFFIXES:
        return False
    lines = [line.strip() for line in start.splitlines()[:_TELLING_LINES] if line.strip()]
    header = [name.strip('" ') for name in re.split(r"[\t,;|]", lines[0])] if lines else []
    if len(header) > 1 and options.expected and all(find_name(name, header) for name in options.expected):
        return False
    tabs = {line.count("\t") for line in lines[:-1]}
    return len(lines) < 4 or len(tabs) > 1 or tabs == {0}


def read_lines(file: File, text: IO[str], column: str) -> Iterator[Table]:
    text.seek(0)
    origin, done = PlainText(file.name, "line"), 0
    while batch := [line.rstrip("\r\n") for line in islice(text, BATCH_ROWS)]:
        yield Table.at(pl.DataFrame({column: batch}, schema={column: pl.String}), origin, done + 1)
        done += len(batch)
