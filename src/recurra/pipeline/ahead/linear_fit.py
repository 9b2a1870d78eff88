"""Fitting the linear forecast.

It starts as exponential smoothing. Ridge regression then moves those weights as far as the data bears out: hardly at
all on 60 values, and freely on thousands.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recurra.features.windows import Cut, Windows
from recurra.pipeline.ahead.judging import Judge
from recurra.pipeline.ahead.smoothing import fit_smoothing
from recurra.tasks.ahead.linear import KnownEffects, LinearForecast, changes_in, recent_inputs, without_effects

_MOST_REGRESSED_STEPS, _MOST_RECENT_INPUTS = 1024, 768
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


def fit_linear(windows: Windows, judge: Judge, seed: int, earlier: LinearFit | None = None) -> LinearFit:
    """With the penalties that the `judge` prefers, or else with those of an `earlier` fit."""
    framing, channels = windows.framing, windows.history.panel.past.shape[1]
    steps = min(framing.lookback, max(_MOST_REGRESSED_STEPS, 2 * framing.season))
    recent = min(steps, max(2 * framing.horizon, 24), max(1, _MOST_RECENT_INPUTS // (1 + channels))) if channels else 1
    size = framing.lookback + 2 * framing.horizon + recent * (1 + channels)
    picks = windows.sample(min(_MOST_WINDOWS, _MOST_VALUES // size), np.random.default_rng(seed))
    effects = _fit_effects(windows, picks[: 8 * _FEW_WINDOWS])

    def rows_of(cuts: Iterator[Cut]) -> _Rows:
        parts = []
        for cut in cuts:
            history, ahead = without_effects(cut, effects)
            inputs = recent_inputs(cut, history, recent)
            parts.append((history[:, -steps:], inputs, cut.scaled_truth - ahead, ahead, cut.targets))
        return _Rows(*map(np.concatenate, zip(*parts, strict=True)))

    rows, held = rows_of(windows.chunks(picks)), rows_of(judge.windows.chunks())
    penalties = [[penalty] for penalty in earlier.penalties] if earlier else [_PENALTIES] * 2

    def best(weights: np.ndarray, corrections: Iterator[np.ndarray]) -> int:
        forecast = held.effects + held.history @ weights
        return judge.choose([judge.error(forecast + correction) for correction in corrections])

    weights = fit_smoothing(rows.history[:_FEW_WINDOWS], rows.truth[:_FEW_WINDOWS], framing.season)
    latest = slice(-_MOST_REGRESSED_STEPS, None)
    path = _ridge(rows.history[:, latest], rows.truth - rows.history @ weights, penalties[0])
    first = best(weights, (held.history[:, latest] @ change for change in path))
    weights[latest] += path[first]
    if not channels:
        return LinearFit(LinearForecast(effects, weights, np.zeros(0, np.float32)), (penalties[0][first], np.inf))

    # Past-only inputs mean something else to each target, so each has weights of its own for what is left.
    left, targets = rows.truth - rows.history @ weights, len(windows.history.filled)
    own_rows = [rows.targets == target for target in range(targets)]
    path = np.stack([_ridge(rows.recent[own], left[own], penalties[1]) for own in own_rows], axis=1)
    by_target = held.recent.reshape(-1, targets, held.recent.shape[1]).swapaxes(0, 1)
    second = best(weights, ((by_target @ change).swapaxes(0, 1).reshape(held.truth.shape) for change in path))
    past_weights = path[second].reshape(targets, recent, 1 + channels, framing.horizon).copy()
    return LinearFit(LinearForecast(effects, weights, past_weights), (penalties[0][first], penalties[1][second]))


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


def _fit_effects(windows: Windows, picks: np.ndarray) -> KnownEffects:
    """Those that best explain how the horizon's values change, from step to step or from season to season."""
    lookback, season = windows.framing.lookback, windows.framing.season
    if not windows.history.panel.known.size:
        return KnownEffects(np.zeros(0), 1, 1.0)
    slopes = {lag: _usual_slopes(windows, picks, lag) for lag in {1, season if 2 * season <= lookback else 1}}
    candidates = [KnownEffects(slopes[lag], lag, share * lookback) for lag in slopes for share in _FIRMNESSES]
    errors = np.zeros(len(candidates))
    for cut in windows.chunks(picks[: 2 * _FEW_WINDOWS]):
        for index, effects in enumerate(candidates):
            left = np.hstack([cut.history, cut.scaled_truth]) - effects.of(cut)
            errors[index] += np.nansum(np.abs(left[:, lookback:] - left[:, lookback - effects.lag : -effects.lag]))
    return candidates[errors.argmin()]


def _usual_slopes(windows: Windows, picks: np.ndarray, lag: int) -> np.ndarray:
    targets, channels = len(windows.history.filled), windows.history.panel.known.shape[1]
    products, evidence = np.zeros((targets, channels, channels)), np.zeros((targets, channels, 1))
    for cut in windows.chunks(picks):
        inputs, changes = changes_in(cut, lag)
        np.add.at(products, cut.targets, inputs.transpose(0, 2, 1) @ inputs)
        np.add.at(evidence, cut.targets, inputs.transpose(0, 2, 1) @ changes[..., None])
    return np.linalg.solve(products + 1e-3 * len(picks) * np.eye(channels), evidence)[..., 0]
