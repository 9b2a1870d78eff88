"""Logistic regression on sparse rows, by dual coordinate ascent.

It reads the rows where they lie, in float32, and stops on the duality gap. liblinear copies them at twice the size, and
goes on until its worst row has settled.
"""

import math
from typing import NamedTuple

import numpy as np

from recurra.kernels.cpu.jit import inline, kernel

_MOST_PASSES = 200
_GAP = 0.003  # as a share of the loss


class SparseRows(NamedTuple):
    offsets: np.ndarray  # int64
    ids: np.ndarray  # int32
    values: np.ndarray  # float32


def fit_logistic(
    x: SparseRows, rows: np.ndarray, flags: np.ndarray, scale: np.ndarray, strength: float
) -> tuple[np.ndarray, float]:
    """The weights and bias that tell the `flags` of these `rows`. A weight is penalised in units of its `scale`."""
    # A weight lies beside its squared scale, so that one fetch from memory brings both. The bias is the last.
    table = np.column_stack([np.zeros(len(scale) + 1), np.append(scale, 1) ** 2]).astype(np.float32)
    signs, duals, random = np.where(flags, 1.0, -1.0), np.zeros(len(rows)), np.random.default_rng(0)
    for _ in range(_MOST_PASSES):
        if _ascend(*x, rows, signs, random.permutation(len(rows)), float(strength), duals, table) < _GAP:
            break
    return table[:-1, 0], float(table[-1, 0])


@kernel
def count_rows(offsets: np.ndarray, ids: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    """Add to each feature's count the number of these rows that have it."""
    for row in rows:
        for place in range(offsets[row], offsets[row + 1]):
            counts[np.uint32(ids[place])] += 1


@inline
def _best_dual(margin: float, curvature: float, dual: float) -> float:
    """Newton's method on its logit. From the side of zero, no step overshoots."""
    logit = min(max(0.0, -margin - curvature * (1 - dual)), curvature * dual - margin)
    for _ in range(50):
        best = 1 / (1 + math.exp(-logit))
        error = logit + margin + curvature * (best - dual)
        if abs(error) < 1e-3:
            break
        logit -= error / (1 + curvature * best * (1 - best))
    return best


@kernel
def _ascend(
    offsets: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    order: np.ndarray,
    strength: float,
    duals: np.ndarray,
    table: np.ndarray,
) -> float:
    """One pass, which makes each row's dual its best. Returns the rows' gap as they were found, over their loss."""
    gap, loss, bias = 0.0, 1e-300, float(table[-1, 0])
    for index in order:
        start, end = np.uint64(offsets[rows[index]]), np.uint64(offsets[rows[index] + 1])
        output = size = np.float32(0)
        for place in range(start, end):
            feature = np.uint32(ids[place])
            output += values[place] * table[feature, 0]
            size += values[place] * values[place] * table[feature, 1]
        margin, dual = signs[index] * (output + bias), duals[index]
        own = max(0.0, -margin) + math.log1p(math.exp(-abs(margin)))
        loss += own
        gap += own + dual * margin + dual * math.log(dual + 1e-300) + (1 - dual) * math.log(1 - dual + 1e-300)
        duals[index] = _best_dual(margin, strength * (size + 1), dual)
        move = np.float32(strength * signs[index] * (duals[index] - dual))
        bias += float(move)
        for place in range(start, end):
            feature = np.uint32(ids[place])
            table[feature, 0] += move * values[place] * table[feature, 1]
    table[-1, 0] = bias
    return gap / loss
