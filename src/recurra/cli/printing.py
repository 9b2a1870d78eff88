"""Results as tables on standard output."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recurra.data.writing import write_table
from recurra.summary import format_score, scores_by_part

_MOST_CONFUSION_CLASSES = 12
_MOST_ROWS_AS_A_TABLE = 20
_MOST_METRICS = 5
_PIPE_WIDTH = 200


def print_scores(scores: dict[str, Any], title: str, *, details: bool) -> None:
    for column, report in scores["targets"].items():
        parts = scores_by_part(report)
        metrics = _shown_metrics(report)
        rows = [[name, *(format_score(values.get(metric)) for metric in metrics)] for name, values in parts.items()]
        about = (
            f" (precision and recall of {report['positive']!r})" if "positive" in report and "recall" in metrics else ""
        )
        _print_table(
            f"{title} for {column!r}, {report['rows']:,} {report.get('unit', 'rows')}{about}", ["", *metrics], rows
        )
        if "samples" in report:
            _print_table(
                "Samples", list(report["samples"][0]), [list(row.values()) for row in report["samples"]], "left"
            )
        for name, table in report.get("tables", {}).items() if details else ():
            rows = [
                [value if isinstance(value, str) else format_score(value) for value in row.values()] for row in table
            ]
            _print_table(name, list(table[0]), rows)
        if details and "classes" in report:
            rows = [
                [name, *(format_score(row[key]) for key in ("precision", "recall", "f1")), f"{row['support']:,}"]
                for name, row in report["classes"].items()
            ]
            _print_table("Each class", ["", "precision", "recall", "f1", "rows"], rows)
        if details and "confusion" in report:
            _print_confusion(report["confusion"]["labels"], report["confusion"]["matrix"])


def print_predictions(chunks: Iterator[pl.DataFrame]) -> None:
    """A few rows on a terminal make a table. Anything else is CSV, for another program to read."""
    first = next(chunks)
    if sys.stdout.isatty() and len(first) <= _MOST_ROWS_AS_A_TABLE:
        rows = [["" if value is None else str(value) for value in row] for row in first.iter_rows()]
        _print_table(None, first.columns, rows, align="left")
    else:
        write_table(itertools.chain([first], chunks), None)


def _shown_metrics(report: dict[str, Any]) -> list[str]:
    """As many as fit a terminal. Precision and recall matter where a class is rare."""
    if "shown" in report:
        return report["shown"]
    rare = report["metric"] != "accuracy"
    wanted = [
        "accuracy",
        "macro_f1",
        report["metric"],
        *(["precision", "recall"] * rare),
        "log_loss",
        "rmse",
        "mae",
        "r2",
    ]
    return [name for name in dict.fromkeys(wanted) if name in report["metrics"]][:_MOST_METRICS]


def _print_confusion(labels: list[str], matrix: list[list[int]]) -> None:
    if len(labels) <= _MOST_CONFUSION_CLASSES:
        rows = [[label, *(f"{count:,}" for count in counts)] for label, counts in zip(labels, matrix, strict=True)]
        _print_table("Confusion matrix", ["true \\ predicted", *labels], rows)
        return
    pairs = itertools.permutations(range(len(labels)), 2)
    worst = sorted(((matrix[true][said], true, said) for true, said in pairs if matrix[true][said]), reverse=True)
    rows = [[labels[true], labels[said], f"{count:,}"] for count, true, said in worst[:_MOST_CONFUSION_CLASSES]]
    _print_table("Commonest confusions (--json has the whole matrix)", ["true", "predicted", "rows"], rows)


def _print_table(title: str | None, header: list[str], rows: Iterable[list[str]], align: Any = "right") -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(_plain(name), justify=align if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    if title:
        console.print(_plain(title), style="bold")
    console.print(table, "")


def _plain(text: str) -> Text:
    """Users' text is never markup, nor a command to the terminal."""
    return Text("".join(character if character.isprintable() else " " for character in text))
