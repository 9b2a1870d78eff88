"""Fits the linear model. Only training imports this module, and with it SciPy and Numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from recurra.scoring.logistic import SparseRows, count_rows, fit_logistic
from recurra.scoring.mixing import Loss

Weights = tuple[np.ndarray, np.ndarray]  # [features, outputs], [outputs]

_USUAL_STRENGTH, _OTHER_STRENGTHS = 4.0, (1.0, 20.0, 100.0)
# Stored values times outputs, up to which trying other strengths takes about a second.
_SEARCH_WORK = 5_000_000
_CERTAIN = 10.0


@dataclass(frozen=True)
class Regression:
    """Ridge for a number, else one logistic regression an output. A strength is an inverse regularisation."""

    x: csr_array
    rows: np.ndarray  # those to learn from
    truth: np.ndarray  # theirs
    loss: Loss
    width: int
    counted: int  # this many of the first features are n-grams
    threads: int

    def search(self, judge: Callable[[Weights], float]) -> tuple[float, Weights]:
        """The strength whose weights `judge` scores lowest. Large data keeps the usual one."""
        others = _OTHER_STRENGTHS if self.x.nnz * self.width < _SEARCH_WORK else ()
        fits = [(strength, self.fit(strength)) for strength in (_USUAL_STRENGTH, *others)]
        return min(fits, key=lambda fit: judge(fit[1])) if others else fits[0]

    def fit(self, strength: float) -> Weights:
        if self.loss == "squared":
            return self._ridge(strength)
        weights, bias = np.zeros((self.x.shape[1], self.width), np.float32), np.zeros(self.width, np.float32)
        rows_with = self._count(self.rows)

        def fit_output(output: int) -> None:
            flags = (
                self.truth == output if self.loss == "softmax" else self.truth.reshape(-1, self.width)[:, output] > 0
            )
            if flags.all() or not flags.any():
                bias[output] = _CERTAIN if flags.all() else -_CERTAIN
            else:
                scale = self._evidence(self._count(self.rows[flags]), rows_with)
                weights[:, output], bias[output] = fit_logistic(self._sparse, self.rows, flags, scale, strength)

        # The first compiles the kernel, whose clock follows one thread.
        fit_output(0)
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(fit_output, range(1, self.width)))
        return weights, bias

    def _ridge(self, strength: float) -> Weights:
        from sklearn.linear_model import Ridge  # a second that a classifier saves

        x = self.x if len(self.rows) == self.x.shape[0] else self.x[self.rows]
        ridge = Ridge(alpha=4 / strength, solver="sparse_cg", tol=1e-3, copy_X=False).fit(x, self.truth.ravel())
        return ridge.coef_[:, None].astype(np.float32), np.array([ridge.intercept_], np.float32)

    @cached_property
    def _sparse(self) -> SparseRows:
        """Read-only, as mapped ones are, so that one compiled kernel serves both."""
        x = self.x
        arrays = (
            x.indptr.astype(np.int64),
            np.asarray(x.indices, np.int32).view(),
            np.asarray(x.data, np.float32).view(),
        )
        for array in arrays:
            array.flags.writeable = False
        return SparseRows(*arrays)

    def _count(self, rows: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.x.shape[1], np.int32)
        count_rows(self._sparse.offsets, self._sparse.ids, rows, counts)
        return counts

    def _evidence(self, inside: np.ndarray, rows_with: np.ndarray) -> np.ndarray:
        """A scale for each n-gram from its naive Bayes log-count ratio, so that telling ones are penalised less."""
        share = min(max(inside.sum() / max(1, rows_with.sum()), 1e-6), 1 - 1e-6)
        ratio = np.log((inside / share + 2) / ((rows_with - inside) / (1 - share) + 2))
        scale = 0.3 + np.abs(ratio)
        scale[self.counted :] = 1
        return scale
