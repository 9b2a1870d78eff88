"""Exponential smoothing with a season and a damped trend. It is linear in the history, so it is one matrix."""

from itertools import product
from typing import NamedTuple

import numpy as np


class _Trend(NamedTuple):
    """Here and below, a memory is the weight of a value against the next one's."""

    memory: float
    damping: float


class _Level(NamedTuple):
    memory: float
    persistence: float  # how much of the latest departure from the season's pattern is left a step later


_TRENDS = [None, *(_Trend(*values) for values in product([0.9, 1.0], [0.9, 1.0]))]
_LEVELS = [*(_Level(memory, 1.0) for memory in (0.0, 0.4, 0.7, 0.9)), _Level(0.0, 0.9), _Level(0.0, 0.0)]
_SEASON_MEMORIES = (1.0, 0.6, 0.0)
_MOST_STEPS_TRIED = 48  # of the horizon


def fit_smoothing(history: np.ndarray, truth: np.ndarray, season: int) -> np.ndarray:
    """[steps, horizon]: a mean of smoothings, each weighted by how likely it makes these windows."""
    steps, horizon = history.shape[1], truth.shape[1]
    patterns = [(1, 1.0), *((season, memory) for memory in _SEASON_MEMORIES if season > 1)]
    candidates = list(product(patterns, _LEVELS, _TRENDS if season < steps else [None]))
    tried = np.unique(np.geomspace(1, horizon, _MOST_STEPS_TRIED).round().astype(int))
    truth = truth[:, tried - 1]
    counts = (~np.isnan(truth)).sum(axis=0)
    # The errors of neighbouring windows overlap, and more so the further ahead they are.
    evidence = 0.6 * counts * np.diff(tried, prepend=0) / tried**2

    def weights(ahead: np.ndarray, pattern: tuple[int, float], level: _Level, trend: _Trend | None) -> np.ndarray:
        flat = _smoothing(steps, ahead, *pattern, level)
        return (_with_trend(flat, ahead, season, trend) if trend else flat).astype(np.float32)

    def cost(pattern: tuple[int, float], level: _Level, trend: _Trend | None) -> float:
        errors = np.nansum(np.abs(truth - history @ weights(tried, pattern, level, trend)), axis=0) / counts.clip(1)
        # A trend or a season must earn its place.
        return float(evidence @ np.log(errors + 1e-6)) + 2 * bool(trend) + (pattern[0] > 1)

    costs = np.array([cost(*candidate) for candidate in candidates])
    likely = np.flatnonzero(costs < costs.min() + 5)
    mean = np.zeros((steps, horizon), np.float32)
    for index, share in zip(likely, _normalised(np.exp(costs.min() - costs[likely])), strict=True):
        mean += share * weights(np.arange(1, horizon + 1), *candidates[index])
    return mean


def _smoothing(steps: int, ahead: np.ndarray, season: int, season_memory: float, level: _Level) -> np.ndarray:
    """The mean of each part of the season, plus the latest departure from those means."""
    ages = np.arange(steps)[::-1]
    phases, in_phase = ages % season, season_memory ** (ages // season)
    in_phase /= np.bincount(phases, in_phase)[phases]
    latest = _normalised(level.memory**ages)
    departure = latest - in_phase * np.bincount(phases, latest)[phases]
    return in_phase[:, None] * (phases[:, None] == -ahead % season) + np.outer(departure, level.persistence**ahead)


def _with_trend(weights: np.ndarray, ahead: np.ndarray, season: int, trend: _Trend) -> np.ndarray:
    """The same smoothing of the history less its slope, with that slope carried on."""
    ages = np.arange(len(weights))[::-1]
    pairs = _normalised(trend.memory ** ages[season:]) / season
    slope = np.pad(pairs, (season, 0)) - np.pad(pairs, (0, season))
    reached = (trend.damping ** np.arange(1, ahead[-1] + 1)).cumsum()[ahead - 1]
    return weights + np.outer(slope, ages @ weights + reached)


def _normalised(weights: np.ndarray) -> np.ndarray:
    """Without the faintest, whose products in float32 are slow."""
    return np.where(weights > 1e-12, weights, 0) / weights.sum()
