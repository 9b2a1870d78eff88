"""Plain text, a row a line, for the tasks that take it in place of a table."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

import polars as pl

from recurra.data.files import File
from recurra.data.options import ReadOptions
from recurra.data.table import BATCH_ROWS, Origin, Table, find_name

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".json", ".jsonl", ".ndjson")
_TELLING_LINES = 50


class PlainText(Origin):
    """A file whose rows are its lines, blank ones included."""


def is_plain_text(file: File, start: str, options: ReadOptions) -> bool:
    """Whether a file that opens with `start` is no table: not by its name, its header or its tabs."""
    if options.only_lines:
        return True
    if options.lines is None or options.columns or file.suffix in _TABLE_SUFFIXES:
        return False
    lines = [line.strip() for line in start.splitlines()[:_TELLING_LINES] if line.strip()] or [""]
    if re.match(r'(\[\s*)?\{\s*"', start) and file.suffix not in (".txt", ".log"):
        return False
    for separator in "\t,;|":
        header = [name.strip('" ') for name in lines[0].split(separator)]
        named = len(header) > 1 and options.expected and all(find_name(name, header) for name in options.expected)
        if named and sum(line.count(separator) >= len(header) - 1 for line in lines) > 0.7 * len(lines):
            return False
    tabs = {line.count("\t") for line in lines[:-1]}
    return len(lines) < 4 or len(tabs) > 1 or tabs == {0}


def read_lines(file: File, text: IO[str], column: str) -> Iterator[Table]:
    text.seek(0)
    # A stray carriage return ends no line, or two parallel files would drift apart.
    ending = "\n" if "\n" in text.read(1 << 16) else ""
    text.seek(0)
    text.reconfigure(newline=ending)  # type: ignore[attr-defined]
    origin, done = PlainText(file.name, "line"), 0
    while batch := [line.rstrip("\r\n") for line in islice(text, BATCH_ROWS)]:
        yield Table.at(pl.DataFrame({column: batch}, schema={column: pl.String}), origin, done + 1)
        done += len(batch)
