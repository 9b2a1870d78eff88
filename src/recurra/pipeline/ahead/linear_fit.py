"""Fitting the linear forecast.

Exponential smoothing is linear in the history, so it is one matrix of weights. Ridge regression then moves those
weights as far as the data bears out: hardly at all on 60 values, and freely on thousands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from recurra.features.windows import Windows
from recurra.pipeline.ahead.judging import Judge
from recurra.tasks.ahead.linear import KnownEffects, LinearForecast, changes_in, recent_inputs, without_effects

_USUAL_STEPS, _MOST_RECENT_INPUTS = 1024, 768
_MOST_VALUES, _MOST_WINDOWS, _FEW_WINDOWS = 25_000_000, 40_000, 1000
_PENALTIES = (np.inf, *np.geomspace(100, 1e-4, 13))  # a window, strongest first
_FIRMNESSES = (1e6, 3, 1, 0.3, 0.1, 0.02)  # in lookbacks


class LinearFit(NamedTuple):
    model: LinearForecast
    penalties: tuple[float, float]


class _Rows(NamedTuple):
    """Windows as a regression sees them, with the known effects taken out."""

    history: np.ndarray
    recent: np.ndarray
    truth: np.ndarray  # NaN where there is none
    effects: np.ndarray
    targets: np.ndarray


def fit_linear(windows: Windows, judge: Judge | tuple[float, float], seed: int) -> LinearFit:
    """The penalties are those that the `judge` prefers, or else the two that are given in its place."""
    framing, channels = windows.framing, windows.history.panel.past.shape[1]
    steps = min(framing.lookback, max(_USUAL_STEPS, framing.season))
    recent = min(steps, max(2 * framing.horizon, 24), max(1, _MOST_RECENT_INPUTS // (1 + channels))) if channels else 1
    size = framing.lookback + 2 * framing.horizon + recent * (1 + channels)
    picks = windows.sample(min(_MOST_WINDOWS, _MOST_VALUES // size), np.random.default_rng(seed))
    effects = _fit_effects(windows, picks[: 8 * _FEW_WINDOWS])

    def rows_of(windows: Windows, picks: np.ndarray | None) -> _Rows:
        parts = []
        for cut in windows.chunks(picks):
            history, ahead = without_effects(cut, effects)
            inputs = recent_inputs(cut, history, recent)
            parts.append((history[:, -steps:], inputs, cut.scaled_truth - ahead, ahead, cut.targets))
        return _Rows(*map(np.concatenate, zip(*parts, strict=True)))

    rows, held = rows_of(windows, picks), rows_of(judge.windows, None) if isinstance(judge, Judge) else None
    penalties = [_PENALTIES] * 2 if isinstance(judge, Judge) else [[penalty] for penalty in judge]

    def best(forecasts: Iterator[np.ndarray]) -> int:
        return (
            judge.choose([judge.error(held.effects + forecast) for forecast in forecasts])
            if held and isinstance(judge, Judge)
            else 0
        )

    smoothing = _fit_smoothing(rows.history[:_FEW_WINDOWS], rows.truth[:_FEW_WINDOWS], framing.season)
    path = [smoothing + change for change in _ridge(rows.history, rows.truth - rows.history @ smoothing, penalties[0])]
    first = best(held.history @ weights for weights in path if held)
    model = LinearForecast(effects, path[first], np.zeros((0, 0, 0, 0), np.float32))
    if not channels:
        return LinearFit(model, (penalties[0][first], np.inf))

    # Past-only inputs mean something else to each target, so each has weights of its own for what is left.
    left, targets = rows.truth - rows.history @ model.weights, range(len(windows.history.filled))
    paths = np.stack(
        [_ridge(rows.recent[rows.targets == t], left[rows.targets == t], penalties[1]) for t in targets], 1
    )

    def with_past(held: _Rows, weights: np.ndarray) -> np.ndarray:
        corrections = held.recent.reshape(-1, len(targets), weights.shape[1]).swapaxes(0, 1) @ weights
        return held.history @ model.weights + corrections.swapaxes(0, 1).reshape(len(held.recent), -1)

    second = best(with_past(held, weights) for weights in paths if held)
    past_weights = paths[second].reshape(len(targets), recent, 1 + channels, framing.horizon)
    return LinearFit(replace(model, past_weights=past_weights), (penalties[0][first], penalties[1][second]))


def _ridge(inputs: np.ndarray, outputs: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    """[penalties, inputs, outputs]. A wild window counts for less, and a missing output asks for no change."""
    outputs = np.nan_to_num(outputs)
    errors = np.sqrt(np.square(outputs).mean(axis=1, keepdims=True))
    weighted = inputs / np.maximum(errors / (np.median(errors) + 1e-9 if len(errors) else 1), 1)
    strengths, directions = np.linalg.eigh((weighted.T @ inputs).astype(np.float64))
    projected = directions.T @ (weighted.T @ outputs)
    path = [
        directions @ (projected / (strengths.clip(0) + penalty * max(1, len(inputs)))[:, None]) for penalty in penalties
    ]
    return np.array(path, np.float32)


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


def _fit_smoothing(history: np.ndarray, truth: np.ndarray, season: int) -> np.ndarray:
    """A mean of smoothings, each weighted by how likely it makes these windows. A trend must earn its place."""
    steps, horizon, counts = history.shape[1], truth.shape[1], (~np.isnan(truth)).sum(axis=0)
    # The errors of neighbouring windows overlap, and more so the further ahead they are.
    evidence = counts / np.arange(1, horizon + 1) ** 2 * 0.6
    patterns = [(1, 1.0), *((season, memory) for memory in _SEASON_MEMORIES if season > 1)]
    candidates = list(product(patterns, _LEVELS, _TRENDS if season < steps else [None]))

    def weights(pattern: tuple[int, float], level: _Level, trend: _Trend | None) -> np.ndarray:
        flat = _smoothing(steps, horizon, *pattern, level)
        return (_with_trend(flat, season, trend) if trend else flat).astype(np.float32)

    def cost(pattern: tuple[int, float], level: _Level, trend: _Trend | None) -> float:
        errors = np.nansum(np.abs(truth - history @ weights(pattern, level, trend)), axis=0) / counts.clip(1)
        return float(evidence @ np.log(errors + 1e-6)) + 2 * bool(trend) + (pattern[0] > 1)

    costs = np.array([cost(*candidate) for candidate in candidates])
    likely = np.flatnonzero(costs < costs.min() + 5)
    shares = _normalised(np.exp(costs.min() - costs[likely])).astype(np.float32)
    return sum(share * weights(*candidates[index]) for share, index in zip(shares, likely, strict=True))


def _smoothing(steps: int, horizon: int, season: int, season_memory: float, level: _Level) -> np.ndarray:
    """[steps, horizon]: the mean of each part of the season, plus the latest departure from those means."""
    ages, ahead = np.arange(steps)[::-1], np.arange(1, horizon + 1)
    phases, in_phase = ages % season, season_memory ** (ages // season)
    in_phase /= np.bincount(phases, in_phase)[phases]
    latest = _normalised(level.memory**ages)
    departure = latest - in_phase * np.bincount(phases, latest)[phases]
    return in_phase[:, None] * (phases[:, None] == -ahead % season) + np.outer(departure, level.persistence**ahead)


def _with_trend(weights: np.ndarray, season: int, trend: _Trend) -> np.ndarray:
    """The same smoothing of the history less its slope, with that slope carried on."""
    ages, ahead = np.arange(len(weights))[::-1], np.arange(1, weights.shape[1] + 1)
    pairs = _normalised(trend.memory ** ages[season:]) / season
    slope = np.pad(pairs, (season, 0)) - np.pad(pairs, (0, season))
    return weights + np.outer(slope, ages @ weights + (trend.damping**ahead).cumsum())


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def _fit_effects(windows: Windows, picks: np.ndarray) -> KnownEffects:
    targets, channels, lookback = (
        len(windows.history.filled),
        windows.history.panel.known.shape[1],
        windows.framing.lookback,
    )
    if not channels:
        return KnownEffects(np.zeros((targets, 0)), 1.0)
    products, evidence = np.zeros((targets, channels, channels)), np.zeros((targets, channels, 1))
    for cut in windows.chunks(picks):
        inputs, changes = changes_in(cut)
        np.add.at(products, cut.targets, inputs.transpose(0, 2, 1) @ inputs)
        np.add.at(evidence, cut.targets, inputs.transpose(0, 2, 1) @ changes[..., None])
    slopes = np.linalg.solve(products + 1e-3 * len(picks) * np.eye(channels), evidence)[..., 0]
    candidates = [KnownEffects(slopes, share * lookback) for share in _FIRMNESSES]
    errors = np.zeros(len(candidates))
    for cut in windows.chunks(picks[: 2 * _FEW_WINDOWS]):
        values = np.hstack([cut.history[:, -1:], cut.scaled_truth])
        errors += [np.nansum(np.abs(np.diff(values - effects.of(cut)[:, lookback - 1 :]))) for effects in candidates]
    return candidates[errors.argmin()]
