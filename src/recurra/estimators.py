"""scikit-learn estimators."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import issparse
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
        self.options = self.options | options
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _train(self, task: str, x: Any, y: Any, kind: str, **defaults: Any) -> None:
        options = {"quiet": True, **defaults, **self.options, "target": _TARGET}
        if isinstance(valid := options.pop("valid", None), tuple):
            valid = self._labelled(*valid)
        options["kind"] = [*(Settings.parse(options).kind or ()), f"{_TARGET}={kind}"]
        self.model_ = train(task, self._labelled(x, y), valid=valid, **options)

    def _labelled(self, x: Any, y: Any) -> Table:
        table, targets = _as_table(x), self._targets(column_or_1d(y))
        if len(table) != len(targets):
            raise DataError(f"X has {len(table):,} rows and y has {len(targets):,}. They must match.")
        return replace(table, frame=table.frame.with_columns(pl.Series(_TARGET, targets)))

    def _targets(self, y: np.ndarray) -> Any:
        return y.astype(np.float64)

    def _predictions(self, x: Any, *, all_probs: bool = False) -> pl.DataFrame:
        check_is_fitted(self)
        return self.model_.predict(_as_table(x), all_probs=all_probs)


class Classifier(ClassifierMixin, _Estimator):
    """`X` is a list of texts, a frame, or an array of [cases, steps] or [cases, steps, channels].

    >>> cross_val_score(Classifier(epochs=5), texts, labels)  # doctest: +SKIP
    """

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_ = np.unique(column_or_1d(y))
        # scikit-learn expects `predict` to be the likeliest class of `predict_proba`.
        self._train("classify", X, y, "label", metric="log_loss")
        return self

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._predictions(X)[f"{_TARGET}_pred"]
        return self.classes_[predicted.cast(pl.Enum(self._names())).to_physical().to_numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        predictions = self._predictions(X, all_probs=True)
        probabilities = predictions.select(f"{_TARGET}_prob_{name}" for name in self._names()).to_numpy()
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _targets(self, y: np.ndarray) -> Any:
        names = dict(zip(self.classes_.tolist(), self._names(), strict=True))
        return [names.get(label, "other") for label in y.tolist()]

    def _names(self) -> list[str]:
        """By place, since any object can be a class. Of two, the second is the positive one, as in scikit-learn."""
        return [str(index) for index in range(len(self.classes_))]


class Regressor(RegressorMixin, _Estimator):
    """Like `Classifier`, for a number."""

    def fit(self, X: Any, y: Any) -> Self:
        self._train("regress", X, y, "number")
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(X)[f"{_TARGET}_pred"].to_numpy()


def _as_table(x: Any) -> Table:
    if issparse(x):
        raise DataError("X is a sparse matrix. Give the raw texts: Recurra does its own tokenizing.")
    if isinstance(x, np.ndarray) and x.dtype == object and x.shape[1:] == (1,):
        x = x[:, 0]
    # As a pair, a list of strings is a list of texts, not of paths.
    return read_table(x if isinstance(x, list) and x and isinstance(x[0], dict) else (x, None))
