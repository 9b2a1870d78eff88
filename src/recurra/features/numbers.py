"""A number column, as an input or a target."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from recurra.data.table import Table
from recurra.data.values import as_numbers
from recurra.features.sparse import Sparse
from recurra.features.truth import Truth
from recurra.scoring.metrics import Scores, number_scores
from recurra.scoring.mixing import Loss
from recurra.stored import stored

_USUAL_DEVIATIONS = 6.0


def squash(standardised: np.ndarray) -> np.ndarray:
    """Leave usual values as they are, and bring wild ones in on a log scale."""
    usual = np.clip(standardised, -_USUAL_DEVIATIONS, _USUAL_DEVIATIONS)
    return usual + np.sign(standardised) * np.log1p(np.abs(standardised - usual))


@stored("number")
@dataclass(frozen=True)
class Number:
    column: str
    mean: float
    scale: float
    has_gaps: bool

    kind: ClassVar[str] = "number"
    loss: ClassVar[Loss] = "squared"
    width: ClassVar[int] = 1
    constant_name: ClassVar[str] = "mean"
    metric_names: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    default_metric: ClassVar[str] = "rmse"

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        values = as_numbers(table, column).to_numpy()
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(column, 0.0, 1.0, True)
        # In units of a power of two, which is exact, so that no sum or square overflows or vanishes.
        power = np.frexp(np.abs(known).max())[1]
        known = np.ldexp(known, -power)
        mean, spread = np.ldexp([known.mean(), known.std() if np.ptp(known) else 0], power).tolist()
        return cls(column, mean, spread or 1.0, len(known) < len(values))

    def standardised(self, table: Table) -> np.ndarray:
        """NaN where the value is missing."""
        return (as_numbers(table, self.column).to_numpy() - self.mean) / self.scale

    def entries(self, table: Table) -> Sparse:
        values = self.standardised(table)
        return Sparse.from_dense(self.channels(values, np.isnan(values)))

    def channels(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """The value, with the mean for NaN, and a flag for a gap if training had gaps."""
        return np.column_stack([squash(np.nan_to_num(values)), *([missing] if self.has_gaps else [])])

    @property
    def input_width(self) -> int:
        return 1 + self.has_gaps

    def truth(self, table: Table) -> Truth:
        values = self.standardised(table)
        return Truth(np.nan_to_num(values), ~np.isnan(values), ~np.isnan(values))

    def constant_logits(self) -> np.ndarray:
        return np.zeros(1)

    def estimates(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0].astype(np.float64) * self.scale + self.mean

    def fit_cutoffs(self, estimates: np.ndarray, metric: str, threshold: float | None) -> list[float]:
        return []

    def decide(self, estimates: np.ndarray, cutoffs: list[float]) -> np.ndarray:
        return estimates

    def scores(self, estimates: np.ndarray, decided: np.ndarray, truth: np.ndarray) -> Scores:
        return number_scores(self.estimates(truth[:, None]), decided)

    def details(self, decided: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        return {}

    def output(self, estimates: np.ndarray, decided: np.ndarray, *, all_probs: bool) -> list[pl.Series]:
        return [pl.Series(f"{self.column}_pred", decided)]
