"""A column with any number of labels a row, as an input or a target."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from recurra.data.table import Table
from recurra.data.text import split_into_lists
from recurra.data.values import as_labels
from recurra.features.labels import count_labels, each_probability, label_ids, rounded
from recurra.features.sparse import Sparse
from recurra.features.truth import Truth
from recurra.scoring.metrics import Counts, Scores, flag_scores, log_loss, ranking_scores
from recurra.scoring.mixing import Loss, sigmoid
from recurra.stored import stored

_SEPARATORS = (",", ";", "|")


def find_separator(cells: pl.Series) -> str | None:
    """What joins the labels in a cell, if the parts recur more than whole cells do. `Health, Beauty` is one label."""
    distinct = cells.drop_nulls().unique()
    if distinct.str.contains(r"^\[.*\]$").all() and (_split(distinct, ",").list.len() != 1).any():
        return ","
    for separator in _SEPARATORS:
        joined = distinct.filter(distinct.str.contains(separator, literal=True))
        if len(joined):
            parts = _items(_split(distinct, separator))
            recurring = _items(_split(joined, separator)).is_in(parts.filter(parts.is_duplicated()).implode())
            if recurring.sum() > 0.6 * len(recurring):
                return separator
    return None


def _split(cells: pl.Series, separator: str) -> pl.Series:
    """Also reads `['a', 'b']`, which is how pandas saves a list."""
    bracketed = cells.str.contains(r"^\[.*\]$").fill_null(False)
    plain = cells.zip_with(~bracketed, cells.str.replace_all(r"^\[|\]$|'|\"", "").str.replace_all(",", separator))
    item = pl.element().str.strip_chars()
    lists = plain.fill_null("").str.split(separator)
    return lists.list.eval(item.filter(item != "")).list.unique(maintain_order=True)


def _items(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)


@stored("multi_label")
@dataclass(frozen=True)
class MultiLabel:
    column: str
    classes: list[str]
    counts: list[int]
    rows: int
    separator: str
    blank_is_missing: bool  # or else a blank cell is a row with no label

    kind: ClassVar[str] = "multi-label"
    loss: ClassVar[Loss] = "binary"
    constant_name: ClassVar[str] = "most_frequent"
    metric_names: ClassVar[tuple[str, ...]] = ("macro_f1", "f1", "accuracy", "log_loss", "roc_auc", "pr_auc")
    default_metric: ClassVar[str] = "macro_f1"

    @classmethod
    def fit(cls, table: Table, column: str, most: int | None = None, *, blank_is_missing: bool = False) -> Self:
        cells, separator = as_labels(table, column), ","
        if cells.dtype != pl.List:
            used = [mark for mark in (*_SEPARATORS, " ") if cells.str.contains(mark, literal=True).any()]
            separator = find_separator(cells) or next(iter(used), separator)
        lists = _read_lists(table, column, separator)
        return cls(
            column,
            *count_labels(_items(lists), most),
            cells.count() if blank_is_missing else len(cells),
            separator,
            blank_is_missing,
        )

    def entries(self, table: Table) -> Sparse:
        lists = _read_lists(table, self.column, self.separator)
        owners = np.repeat(np.arange(len(table)), lists.list.len().fill_null(0).to_numpy())
        ids = label_ids(_items(lists), self.classes)
        known = ids < len(self.classes)
        return Sparse.from_flags(owners[known], ids[known], len(table), self.input_width)

    @property
    def width(self) -> int:
        return len(self.classes)

    @property
    def input_width(self) -> int:
        return max(1, self.width)

    def truth(self, table: Table) -> Truth:
        present = as_labels(table, self.column).is_not_null().to_numpy() | (not self.blank_is_missing)
        return Truth(self.entries(table).dense() > 0, present, present)

    def constant_logits(self) -> np.ndarray:
        counts = np.array(self.counts)
        return np.log((counts + 0.5) / (self.rows - counts + 0.5))

    def estimates(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits.astype(np.float64))

    def fit_cutoffs(self, estimates: np.ndarray, metric: str, threshold: float | None) -> list[float]:
        """Each label's threshold. For an F1, the one at which the probabilities promise the best."""
        if threshold is not None or metric not in ("macro_f1", "f1") or not len(estimates):
            return [0.5 if threshold is None else threshold] * self.width
        ranked = -np.sort(-(estimates if metric == "macro_f1" else estimates.reshape(-1, 1)), axis=0)
        expected = Counts(ranked.sum(axis=0), np.arange(1, len(ranked) + 1)[:, None], ranked.cumsum(axis=0))
        # With calibrated probabilities, the threshold that gives the best F1 is half of that F1.
        return np.broadcast_to(expected.f1.max(axis=0) / 2, self.width).tolist()

    def decide(self, estimates: np.ndarray, cutoffs: list[float]) -> np.ndarray:
        return estimates >= np.array(cutoffs or 0.5)

    def scores(self, estimates: np.ndarray, decided: np.ndarray, truth: np.ndarray) -> Scores:
        loss = log_loss(np.where(truth, estimates, 1 - estimates))
        return flag_scores(truth, decided) | {"log_loss": loss} | ranking_scores(truth, estimates)

    def details(self, decided: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return {"classes": Counts.of_flags(truth, decided).per_class(self.classes)}

    def output(self, estimates: np.ndarray, decided: np.ndarray, *, all_probs: bool) -> list[pl.Series]:
        """The chosen labels, likeliest first, and their probabilities."""
        rows, ids = np.nonzero(decided)
        order = np.lexsort((-estimates[rows, ids], rows))
        lengths = pl.Series(decided.sum(axis=1))
        names = split_into_lists(pl.Series(self.classes).gather(ids[order]), lengths)
        chosen = split_into_lists(pl.Series(rounded(estimates[rows, ids][order])), lengths)
        others = each_probability(self.column, self.classes, estimates, all_probs)
        return [names.alias(f"{self.column}_pred"), chosen.alias(f"{self.column}_prob"), *others]


def _read_lists(table: Table, column: str, separator: str) -> pl.Series:
    cells = as_labels(table, column)
    return (
        cells.list.drop_nulls().list.unique(maintain_order=True) if cells.dtype == pl.List else _split(cells, separator)
    )
