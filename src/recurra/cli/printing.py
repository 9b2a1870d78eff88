"""Results as tables on standard output."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import polars as pl
from rich.console import Console

from recurra.charts.grids import Grid, print_grids
from recurra.data.writing import write_table
from recurra.reporting.scores import confusion_grid, detail_grids, headline_grid, reports_of

_MOST_ROWS_AS_A_TABLE = 20
_PIPE_WIDTH = 200


def print_scores(scores: dict[str, Any], title: str, *, details: bool) -> None:
    for subject, report in reports_of(scores):
        grids = [headline_grid(subject, report, title)]
        if "samples" in report:
            grids.append(Grid.of("Samples", report["samples"]))
        if details:
            grids += detail_grids(report)
        if details and "confusion" in report:
            grids.append(confusion_grid(**report["confusion"]))
        print_grids(console(), grids)


def print_predictions(chunks: Iterator[pl.DataFrame]) -> None:
    """A few rows on a terminal make a table. Anything else is CSV, for another program to read."""
    first = next(chunks)
    if not sys.stdout.isatty() or len(first) > _MOST_ROWS_AS_A_TABLE:
        write_table(itertools.chain([first], chunks), None)
    elif first.schema.get("offsets") == pl.List:
        print_grids(console(), [grid for row in first.iter_rows(named=True) for grid in _tagged(row)])
    else:
        rows = [["" if value is None else str(value) for value in row] for row in first.iter_rows()]
        print_grids(console(), [Grid("", first.columns, rows)])


def console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def _tagged(row: dict[str, Any]) -> Iterator[Grid]:
    """A sentence's tokens, one a line, and then its entities."""
    entities = {name: found for name, found in row.items() if name.endswith("_entities")}
    by_token = {name: values for name, values in row.items() if isinstance(values, list) and name not in entities}
    yield Grid("", list(by_token), [list(map(str, token)) for token in zip(*by_token.values(), strict=True)])
    yield from (Grid.of(name, found) for name, found in entities.items() if found)
