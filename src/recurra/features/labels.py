"""A column with one label a row, as an input or a target."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from recurra.data.table import Table
from recurra.data.values import as_labels
from recurra.errors import DataError
from recurra.features.sparse import Sparse
from recurra.features.truth import Truth
from recurra.scoring.metrics import Counts, Scores, log_loss, ranking_scores
from recurra.scoring.mixing import Loss, sigmoid, softmax
from recurra.stored import stored

UNSEEN = "(not in training)"
_TYPES = {"text": pl.String, "integer": pl.Int64, "float": pl.Float64, "boolean": pl.Boolean}
_POSITIVE_NAMES = ("1", "1.0", "true", "yes", "y", "positive", "pos", "긍정", "예")


def count_labels(labels: pl.Series, most: int | None) -> tuple[list[str], list[int]]:
    """The commonest labels in order of name, numbers by value, and their counts."""
    counts = labels.drop_nulls().alias("label").value_counts().sort("count", "label", descending=[True, False])
    counts = counts.head(most or len(counts)).sort(pl.col("label").cast(pl.Float64, strict=False), "label")
    return counts["label"].to_list(), counts["count"].to_list()


def label_ids(labels: pl.Series, classes: list[str]) -> np.ndarray:
    """Each label's place in `classes`; `len(classes)` for any other label or none."""
    return labels.cast(pl.Enum(classes), strict=False).to_physical().cast(pl.Int64).fill_null(len(classes)).to_numpy()


def read_labels(table: Table, column: str) -> pl.Series:
    labels = as_labels(table, column)
    if labels.dtype != pl.List:
        return labels
    if len(several := (labels.list.len() > 1).arg_true()):
        raise DataError(
            f"{table.locate(several[0])} has several values in {column!r}, which holds one label a row. "
            f"Correct the row, or train with --kind {column}=multi-label."
        )
    return labels.list.first()


@stored("label")
@dataclass(frozen=True)
class Label:
    column: str
    classes: list[str]
    counts: list[int]
    dtype: str  # what predictions come back as: text, integer, float or boolean
    positive: int | None  # of two classes, the one that precision, recall and `--threshold` are about

    kind: ClassVar[str] = "label"
    constant_name: ClassVar[str] = "most_frequent"

    @classmethod
    def fit(cls, table: Table, column: str, most: int | None = None) -> Self:
        source = table.frame[column].dtype
        classes, counts = count_labels(read_labels(table, column), most)
        integers = source.is_integer() and all(abs(int(name)) < 2**63 for name in classes)
        kinds = {"boolean": source == pl.Boolean, "integer": integers, "float": source.is_float()}
        positive = None
        if len(classes) == 2:
            named = [index for index, name in enumerate(classes) if name.lower() in _POSITIVE_NAMES]
            positive = named[0] if named else int(counts[1] <= counts[0])
        return cls(column, classes, counts, next((name for name in kinds if kinds[name]), "text"), positive)

    def entries(self, table: Table) -> Sparse:
        ids = label_ids(read_labels(table, self.column), self.classes)
        rows = np.flatnonzero(ids < len(self.classes))
        return Sparse.from_flags(rows, ids[rows], len(table), self.input_width)

    @property
    def input_width(self) -> int:
        return max(1, len(self.classes))

    @property
    def loss(self) -> Loss:
        return "softmax" if self.positive is None else "binary"

    @property
    def width(self) -> int:
        return len(self.classes) if self.positive is None else 1

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = () if self.positive is None else ("f1", "roc_auc", "pr_auc")
        return ("accuracy", "macro_f1", "balanced_accuracy", "log_loss", *binary)

    @property
    def default_metric(self) -> str:
        """Where one class dominates, accuracy would reward never naming the others."""
        return "macro_f1" if self._shares.max() > 1 / len(self.classes) + 0.25 else "accuracy"

    def truth(self, table: Table) -> Truth:
        labels = read_labels(table, self.column)
        ids = label_ids(labels, self.classes)
        return Truth(ids, labels.is_not_null().to_numpy(), ids < len(self.classes))

    def constant_logits(self) -> np.ndarray:
        logits = np.log(self._shares)
        return logits - logits.mean() if self.positive is None else np.diff(logits)

    def estimates(self, logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        return softmax(logits) if self.positive is None else sigmoid(np.column_stack([-logits, logits]))

    def fit_cutoffs(self, estimates: np.ndarray, metric: str, threshold: float | None) -> list[float]:
        """The predicted class is the one furthest above its cutoff; no cutoffs means the likeliest."""
        if threshold is not None and self.positive is not None:
            return [threshold if index == self.positive else 1 - threshold for index in range(2)]
        if metric not in ("macro_f1", "f1", "balanced_accuracy") or not len(estimates):
            return []

        def expected_score(cutoffs: list[float]) -> float:
            # The score that the probabilities promise is far less noisy than the one on a few rare rows.
            decided = self.decide(estimates, cutoffs)
            chosen = estimates[np.arange(len(decided)), decided]
            predicted, hits = (np.bincount(decided, weights, len(self.classes)) for weights in (None, chosen))
            return Counts(estimates.sum(axis=0), predicted, hits).label_scores(self.positive)[metric]

        candidates = [self._shares**power for power in np.linspace(0, 1, 21)]
        return max(((cutoffs / cutoffs.sum()).tolist() for cutoffs in candidates), key=expected_score)

    def decide(self, estimates: np.ndarray, cutoffs: list[float]) -> np.ndarray:
        return (estimates / np.maximum(cutoffs, 1e-300) if cutoffs else estimates).argmax(axis=1)

    def scores(self, estimates: np.ndarray, decided: np.ndarray, truth: np.ndarray) -> Scores:
        scores = Counts.of_labels(truth, decided, len(self.classes) + 1).label_scores(self.positive)
        known = np.flatnonzero(truth < len(self.classes))
        if len(known):
            scores["log_loss"] = log_loss(estimates[known, truth[known]])
        if self.positive is not None:
            scores |= ranking_scores(truth[:, None] == self.positive, estimates[:, [self.positive]])
        return scores

    def details(self, decided: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        names = self.classes + [UNSEEN] * int(truth.max() == len(self.classes))
        matrix = np.bincount(truth * len(names) + decided, minlength=len(names) ** 2).reshape(len(names), -1)
        return {
            **({} if self.positive is None else {"positive": self.classes[self.positive]}),
            "classes": Counts.of_labels(truth, decided, len(names)).per_class(names),
            "confusion": {"labels": names, "matrix": matrix.tolist()},
        }

    def output(self, estimates: np.ndarray, decided: np.ndarray, *, all_probs: bool) -> list[pl.Series]:
        # From lists, Polars makes a short column in a third of the time.
        answers = pl.Series(f"{self.column}_pred", self._answers[decided].tolist(), _TYPES[self.dtype])
        chosen = rounded(estimates[np.arange(len(decided)), decided]).tolist()
        probabilities = pl.Series(f"{self.column}_prob", chosen, pl.Float64)
        return [answers, probabilities, *each_probability(self.column, self.classes, estimates, all_probs)]

    @cached_property
    def _answers(self) -> np.ndarray:
        classes = pl.Series(self.classes)
        typed = classes == "True" if self.dtype == "boolean" else classes.cast(_TYPES[self.dtype])
        return np.array(typed.to_list(), object)

    @property
    def _shares(self) -> np.ndarray:
        return np.array(self.counts) / sum(self.counts)


def rounded(probabilities: np.ndarray) -> np.ndarray:
    """Float32 arithmetic leaves only noise past six decimals."""
    return probabilities.round(6)


def each_probability(column: str, classes: list[str], estimates: np.ndarray, wanted: bool) -> list[pl.Series]:
    names = classes if wanted else []
    return [pl.Series(f"{column}_prob_{name}", rounded(estimates[:, index])) for index, name in enumerate(names)]
