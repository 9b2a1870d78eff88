"""The scores of `evaluate` as tables, for the terminal and the report."""

import itertools
from collections.abc import Iterator
from typing import Any

from recurra.charts.grids import Grid
from recurra.summary import scores_by_part

MOST_CONFUSION_CLASSES = 12
_MOST_METRICS = 5


def reports_of(scores: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each report, with what it is about. A forecast of several targets has one more, over all of them."""
    for column, report in scores["targets"].items():
        yield f"for {column!r}", report
    if "overall" in scores:
        yield "over all targets", scores["overall"]


def headline_grid(subject: str, report: dict[str, Any], title: str) -> Grid:
    """The model beside its baselines."""
    metrics = _shown_metrics(report)
    rows = [[name, *map(values.get, metrics)] for name, values in scores_by_part(report).items()]
    about = f" (precision and recall of {report['positive']!r})" if "positive" in report and "recall" in metrics else ""
    return Grid(f"{title} {subject}, {report['rows']:,} {report.get('unit', 'rows')}{about}", ["", *metrics], rows)


def detail_grids(report: dict[str, Any]) -> Iterator[Grid]:
    for name, table in report.get("tables", {}).items():
        yield Grid.of(name, table)
    if "classes" in report:
        keys = "precision", "recall", "f1", "support"
        rows = [[name, *(row[key] for key in keys)] for name, row in report["classes"].items()]
        yield Grid("Each class", ["", "precision", "recall", "f1", "rows"], rows)


def confusion_grid(labels: list[str], matrix: list[list[int]]) -> Grid:
    if len(labels) <= MOST_CONFUSION_CLASSES:
        rows = [[label, *counts] for label, counts in zip(labels, matrix, strict=True)]
        return Grid("Confusion matrix", ["true \\ predicted", *labels], rows)
    pairs = itertools.permutations(range(len(labels)), 2)
    worst = sorted(((matrix[true][said], true, said) for true, said in pairs if matrix[true][said]), reverse=True)
    rows = [[labels[true], labels[said], count] for count, true, said in worst[:MOST_CONFUSION_CLASSES]]
    return Grid("Commonest confusions (`evaluate --json` has the whole matrix)", ["true", "predicted", "rows"], rows)


def _shown_metrics(report: dict[str, Any]) -> list[str]:
    """As many as fit a terminal. Precision and recall matter where a class is rare."""
    if "shown" in report:
        return report["shown"]
    rare = ["precision", "recall"] * (report["metric"] != "accuracy")
    wanted = ["accuracy", "macro_f1", report["metric"], *rare, "log_loss", "rmse", "mae", "r2"]
    return [name for name in dict.fromkeys(wanted) if name in report["metrics"]][:_MOST_METRICS]
