"""What a model folder says of how its model was trained, as far as anything reads it."""

from numbers import Real
from typing import Any, NotRequired, TypedDict

import numpy as np

from recurra.stored import Misfit, unpack

_Scores = dict[str, Real | None]
_Table = list[dict[str, str | Real | None]]


class _ClassScores(TypedDict):
    precision: Real
    recall: Real
    f1: Real
    support: int


class _Confusion(TypedDict):
    labels: list[str]
    matrix: Any  # up to millions of counts, too many for a call each


class _Report(TypedDict):
    rows: int
    metric: str
    metrics: _Scores
    baselines: dict[str, _Scores]
    unit: NotRequired[str]
    shown: NotRequired[list[str]]
    positive: NotRequired[str]
    network: NotRequired[_Scores]
    blend: NotRequired[_Scores]
    classes: NotRequired[dict[str, _ClassScores]]
    confusion: NotRequired[_Confusion]
    tables: NotRequired[dict[str, _Table]]


class _Validation(TypedDict):
    rows: int
    targets: dict[str, _Report]
    overall: NotRequired[_Report]


class _Training(TypedDict):
    rows: int
    best_epoch: int
    seconds: float


class _Record(TypedDict):
    task: str
    options: dict[str, Any]
    training: _Training
    validation: _Validation


def check_history(history: list[Any]) -> None:
    for epoch in unpack(history, {}, list[dict[str, Real]], "history"):
        if lacking := {"epoch", "loss", "gradient_norm", "clipped"} - epoch.keys():
            raise Misfit(f"an epoch has no {min(lacking)!r}")


def check_record(config: dict[str, Any]) -> None:
    validation = unpack(config, {}, _Record, "config")["validation"]
    for report in [*validation["targets"].values(), *filter(None, [validation.get("overall")])]:
        if not _fits_together(report):
            raise Misfit("the parts of config.validation do not fit together")


def _fits_together(report: _Report) -> bool:
    if confusion := report.get("confusion"):
        counts, size = np.array(confusion["matrix"]), len(confusion["labels"])
        if len(confusion) > 2 or counts.dtype.kind != "i" or counts.shape != (size, size) or counts.min() < 0:
            return False
    tables_are_even = all(len({tuple(row) for row in table}) == 1 for table in report.get("tables", {}).values())
    # Samples are the user's own rows, and are never saved.
    return tables_are_even and "samples" not in report and ("blend" not in report or "network" in report)
