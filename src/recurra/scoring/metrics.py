"""Scores of predictions against the truth."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

Scores = dict[str, float]
LOWER_IS_BETTER = ("log_loss", "rmse", "mae", "perplexity")
_SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Counts:
    """For each class: its rows, the rows predicted as it, and the rows that are both. Expected counts serve too."""

    support: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray

    @classmethod
    def of_labels(cls, truth: np.ndarray, predicted: np.ndarray, classes: int) -> Self:
        return cls(*(np.bincount(ids, minlength=classes) for ids in (truth, predicted, truth[truth == predicted])))

    @classmethod
    def of_flags(cls, truth: np.ndarray, predicted: np.ndarray) -> Self:
        return cls(truth.sum(0), predicted.sum(0), (truth * predicted).sum(0))

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.hits, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.hits, self.support)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.hits, self.support + self.predicted)

    @property
    def macro_f1(self) -> float:
        """Over the classes that occur or are predicted, as scikit-learn has it."""
        used = self.support + self.predicted > 0
        return float(self.f1[used].mean()) if used.any() else 0.0

    def label_scores(self, positive: int | None) -> Scores:
        scores = {
            "accuracy": float(self.hits.sum() / self.support.sum()),
            "macro_f1": self.macro_f1,
            "balanced_accuracy": float(self.recall[self.support > 0].mean()),
        }
        if positive is not None:
            scores |= {name: float(getattr(self, name)[positive]) for name in ("precision", "recall", "f1")}
        return scores

    def per_class(self, names: list[str]) -> dict[str, Scores]:
        rows = zip(names, self.precision.tolist(), self.recall.tolist(), self.f1.tolist(), self.support, strict=True)
        return {name: {"precision": p, "recall": r, "f1": f1, "support": int(rows)} for name, p, r, f1, rows in rows}


def flag_scores(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    """For several labels a row. Accuracy wants the whole set right; precision, recall and f1 pool all labels."""
    counts, pooled = Counts.of_flags(truth, predicted), Counts.of_flags(truth.reshape(-1, 1), predicted.reshape(-1, 1))
    return {
        "accuracy": float((truth == predicted).all(axis=1).mean()),
        "macro_f1": counts.macro_f1,
        **{name: float(getattr(pooled, name)[0]) for name in ("precision", "recall", "f1")},
    }


def log_loss(probability_of_truth: np.ndarray) -> float:
    return float(-np.log(np.maximum(probability_of_truth, _SMALLEST_PROBABILITY)).mean())


def ranking_scores(truth: np.ndarray, probabilities: np.ndarray) -> Scores:
    """Areas under the ROC and precision-recall curves, averaged over the columns that have both outcomes."""
    areas = []
    for flags, column in zip(truth.T, probabilities.T, strict=True):
        if 0 < flags.sum() < len(flags):
            # Rows with one probability make one point of the curve.
            level = np.unique(-column, return_inverse=True)[1]
            positives, rows = np.bincount(level, flags), np.bincount(level)
            found, negatives = positives.cumsum(), rows - positives
            roc = (negatives * (found - positives / 2)).sum() / (found[-1] * negatives.sum())
            areas.append((roc, (positives * found / rows.cumsum()).sum() / found[-1]))
    return dict(zip(("roc_auc", "pr_auc"), np.mean(areas, axis=0).tolist(), strict=True)) if areas else {}


def number_scores(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    squared = float(np.mean((predicted - truth) ** 2))
    scores = {"rmse": math.sqrt(squared), "mae": float(np.abs(predicted - truth).mean())}
    return scores | ({"r2": 1 - squared / float(truth.var())} if truth.var() > 0 else {})


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, 1)
