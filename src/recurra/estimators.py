"""scikit-learn estimators."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from recurra.api import train
from recurra.data.reading import read_table
from recurra.data.table import Table
from recurra.errors import DataError
from recurra.settings import Settings

_TARGET = "(target)"


class _Estimator(BaseEstimator):
    """Takes the options of `recurra.train`. They are kept as a dict, so that `Settings` alone declares them."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self.options)

    def set_params(self, **options: Any) -> Self:
        Settings.parse(options)
        self.options = self.options | options
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _train(self, task: str, x: Any, y: np.ndarray, kind: str) -> None:
        table = _as_table(x)
        if len(table) != len(y):
            raise DataError(f"X has {len(table):,} rows and y has {len(y):,}. They must match.")
        table = replace(table, frame=table.frame.with_columns(pl.Series(_TARGET, y)))
        kinds = [*(Settings.parse(self.options).kind or ()), f"{_TARGET}={kind}"]
        self.model_ = train(task, table, **{"quiet": True, **self.options, "target": _TARGET, "kind": kinds})

    def _predictions(self, x: Any, *, all_probs: bool = False) -> pl.DataFrame:
        check_is_fitted(self)
        return self.model_.predict(_as_table(x), all_probs=all_probs)


class Classifier(ClassifierMixin, _Estimator):
    """`X` is a list of texts, a frame, or an array of [cases, steps] or [cases, steps, channels].

    >>> cross_val_score(Classifier(epochs=5), texts, labels)  # doctest: +SKIP
    """

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, ids = np.unique(column_or_1d(y), return_inverse=True)
        self._train("classify", X, np.array(self._names())[ids], "label")
        return self

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._predictions(X)[f"{_TARGET}_pred"]
        return self.classes_[predicted.cast(pl.Enum(self._names())).to_physical().to_numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        predictions = self._predictions(X, all_probs=True)
        probabilities = predictions.select(f"{_TARGET}_prob_{name}" for name in self._names()).to_numpy()
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _names(self) -> list[str]:
        """By place, since any object can be a class. Of two, the second is the positive one, as in scikit-learn."""
        return [str(index) for index in range(len(self.classes_))]


class Regressor(RegressorMixin, _Estimator):
    """Like `Classifier`, for a number."""

    def fit(self, X: Any, y: Any) -> Self:
        self._train("regress", X, column_or_1d(y, dtype=np.float64), "number")
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(X)[f"{_TARGET}_pred"].to_numpy()


def _as_table(x: Any) -> Table:
    # As a pair, a list of strings is a list of texts, not of paths.
    return read_table(
        x if hasattr(x, "columns") or isinstance(x[0] if isinstance(x, list) and x else None, dict) else (x, None)
    )
