"""Fits the linear model. Only training imports this module, and with it scikit-learn and SciPy."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from recurra.scoring.mixing import Loss
from recurra.sequences import Ragged

Weights = tuple[np.ndarray, np.ndarray]  # [features, outputs], [outputs]

DEFAULT_STRENGTH = 4.0
_OTHER_STRENGTHS = (1.0, 20.0, 100.0)
# Stored values times outputs, up to which trying other strengths takes about a second.
_SEARCH_WORK = 5_000_000
_CERTAIN = 10.0


def as_matrix(ids: Ragged, values: Ragged, width: int) -> csr_array:
    return csr_array((values.values, ids.values, ids.offsets.astype(np.int32)), shape=(len(ids), width))


def choose_strength(
    x: csr_array, truth: np.ndarray, loss: Loss, width: int, counted: int, judge: Callable[[Weights], float]
) -> tuple[float, Weights]:
    """The inverse regularisation whose weights `judge` scores lowest. Large data keeps the default."""
    strengths = (DEFAULT_STRENGTH, *(_OTHER_STRENGTHS if x.nnz * width < _SEARCH_WORK else ()))
    fits = [(strength, fit_linear(x, truth, loss, width, counted, strength)) for strength in strengths]
    return fits[0] if len(fits) == 1 else min(fits, key=lambda fit: judge(fit[1]))


def fit_linear(x: csr_array, truth: np.ndarray, loss: Loss, width: int, counted: int, strength: float) -> Weights:
    """Ridge for a number, else one logistic regression an output. The first `counted` features are n-grams."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if loss == "squared":
            ridge = Ridge(alpha=4 / strength, solver="sparse_cg", tol=1e-3).fit(x, truth.ravel())
            return ridge.coef_[:, None].astype(np.float32), np.array([ridge.intercept_], np.float32)
        flags = truth[:, None] == np.arange(width) if loss == "softmax" else truth.reshape(len(truth), width) > 0
        weights, bias = np.zeros((x.shape[1], width), np.float32), np.zeros(width, np.float32)
        rows_with = np.bincount(x.indices, minlength=x.shape[1])
        for output, column in enumerate(flags.T):
            if column.all() or not column.any():
                bias[output] = _CERTAIN if column.all() else -_CERTAIN
                continue
            scale = _evidence(x, column, rows_with, counted)
            scaled = csr_array((x.data * scale[x.indices], x.indices, x.indptr), shape=x.shape)
            fitted = LogisticRegression(
                C=strength, solver="liblinear", dual=True, tol=0.03, max_iter=200, random_state=0
            )
            fitted.fit(scaled, column)
            weights[:, output], bias[output] = fitted.coef_[0] * scale, fitted.intercept_[0]
        return weights, bias


def _evidence(x: csr_array, flags: np.ndarray, rows_with: np.ndarray, counted: int) -> np.ndarray:
    """A scale for each n-gram from its naive Bayes log-count ratio, so that telling ones are penalised less."""
    inside = np.bincount(x[flags].indices, minlength=x.shape[1])
    share = inside.sum() / max(1, rows_with.sum())
    share = min(max(share, 1e-6), 1 - 1e-6)
    ratio = np.log((inside + 2 * share) / share) - np.log((rows_with - inside + 2 * (1 - share)) / (1 - share))
    scale = 0.3 + np.abs(ratio)
    scale[counted:] = 1
    return scale
