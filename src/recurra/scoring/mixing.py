"""The weights that turn the network's and the linear model's raw outputs into calibrated ones."""

from typing import Literal

import numpy as np

# How a target's outputs are read and trained: one of several classes, independent yes-or-no flags, or a number.
Loss = Literal["softmax", "binary", "squared"]

# The pull towards an even mix, worth about this many rows. It keeps a few easy rows from making the model certain.
_PRIOR_ROWS = 2.0
_MOST_CELLS = 500_000


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def fit_mix(loss: Loss, parts: list[np.ndarray], truth: np.ndarray) -> tuple[np.ndarray, float]:
    """A weight for each of `parts` ([rows, width] each) and a bias, minimising the loss. No weight is negative."""
    every = 1 + parts[0].size // _MOST_CELLS
    terms = np.stack([*parts, np.ones_like(parts[0])], axis=-1)[::every].astype(np.float64)
    prior = np.append(np.full(len(parts), 1 / len(parts)), 0.0)
    if not len(truth) or (truth == truth[0]).all():
        return prior[:-1], 0.0  # one answer only would teach the model to always give it
    free = np.ones(len(prior), bool)
    while True:
        weights = np.zeros(len(prior))
        weights[free] = _minimise(loss, terms[..., free], truth[::every], prior[free])
        if weights[:-1].min() >= 0:
            return weights[:-1], float(weights[-1])
        free[weights[:-1].argmin()] = False


def mean_loss(loss: Loss, logits: np.ndarray, truth: np.ndarray) -> float:
    return float(_derivatives(loss, logits[..., None].astype(np.float64), truth, np.ones(1))[0]) / max(1, len(truth))


def _minimise(loss: Loss, terms: np.ndarray, truth: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Newton's method, halving a step that does not help."""

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, hessian = _derivatives(loss, terms, truth, weights)
        pull = weights - prior
        penalty = _PRIOR_ROWS * float(pull @ pull) / 2
        return value + penalty, gradient + _PRIOR_ROWS * pull, hessian + _PRIOR_ROWS * np.eye(len(prior))

    weights, (value, gradient, hessian) = prior, objective(prior)
    step = np.linalg.solve(hessian, gradient)
    for _ in range(50):
        if not np.abs(step).max() > 1e-3:
            break
        tried = objective(weights - step)
        if tried[0] <= value:
            weights, (value, gradient, hessian) = weights - step, tried
            step = np.linalg.solve(hessian, gradient)
        else:
            step = step / 2
    return weights


def _derivatives(
    loss: Loss, terms: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    flat = terms.reshape(-1, len(weights))
    logits = flat @ weights
    if loss == "softmax":
        probabilities, rows = softmax(logits.reshape(terms.shape[:2])), np.arange(len(truth))
        weighted = probabilities[..., None] * terms
        means = weighted.sum(axis=1)
        value = -np.log(probabilities[rows, truth] + 1e-300).sum()
        return value, (means - terms[rows, truth]).sum(axis=0), weighted.reshape(flat.shape).T @ flat - means.T @ means
    wanted = truth.reshape(-1)
    if loss == "binary":
        probabilities = sigmoid(logits)
        value = (np.logaddexp(0, logits) - wanted * logits).sum()
        return value, (probabilities - wanted) @ flat, (flat.T * (probabilities * (1 - probabilities))) @ flat
    return ((logits - wanted) ** 2).sum() / 2, (logits - wanted) @ flat, flat.T @ flat
