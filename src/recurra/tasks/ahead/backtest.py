"""Forecasts from many origins, scored beside the baselines'."""

from collections import defaultdict
from typing import Any

import numpy as np

from recurra.engine import Engine
from recurra.errors import DataError
from recurra.features.panel import Panel
from recurra.features.windows import Windows
from recurra.scoring.forecasts import LEVELS, Errors
from recurra.sequences import runs
from recurra.tasks.ahead.forecaster import Forecaster

_SHOWN = ("mae", "rmse", "smape", "mase", "mse_standardised", *(f"coverage{level}" for level in LEVELS))
_BASELINES = ("naive", "seasonal_naive", "linear")


def rolling_origins(firsts: np.ndarray, ends: np.ndarray, horizon: int, stride: int = 1) -> np.ndarray:
    """For each series, from its `firsts` on, those whose whole horizon has passed; or else the first alone."""
    counts = np.where(firsts < ends, np.maximum(ends - firsts - horizon, 0) // stride + 1, 0)
    return np.repeat(firsts, counts) + stride * runs(np.zeros_like(counts), counts)


def backtest(forecaster: Forecaster, engine: Engine, windows: Windows, horizon: int) -> dict[str, Any]:
    """Laid out as `Task.evaluate` says. With several targets, `overall` is one more report, in standardised units."""
    panel, targets, season = windows.history.panel, forecaster.targets, forecaster.framing.season
    errors: dict[str, Errors] = defaultdict(lambda: Errors(np.array([target.scale for target in targets]), horizon))
    units = _usual_errors(panel, windows.origins, season)

    def by_origin(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, len(targets), *values.shape[1:])[:, :, :horizon]

    for cut in windows.chunks():
        parts = forecaster.parts(engine, panel, cut)
        forecast, bands = forecaster.finish(cut, parts)
        truth, unit = by_origin(cut.truth), by_origin(units[cut.targets, cut.series, None])
        errors["model"].add(truth, by_origin(forecast), unit, by_origin(bands))
        others = {"network": parts.network, "linear": parts.linear}
        for name, scaled in (others | {"naive": cut.last_season(1), "seasonal_naive": cut.last_season(season)}).items():
            errors[name].add(truth, by_origin(forecaster.in_units(cut, scaled)), unit)
    counts = errors["model"].counts
    if not counts.any():
        raise DataError(f"{panel.source} has no value to score after the origins. Give more of each series.")

    def report(target: int | slice) -> dict[str, Any]:
        metrics = errors["model"].scores(target)
        return {
            "rows": int(counts[target].sum()),
            "unit": "forecast values",
            "metric": "mae",
            "shown": [name for name in _SHOWN if name in metrics],
            "metrics": metrics,
            "network": errors["network"].scores(target),
            "blend": {"network": forecaster.share} | ({"linear": 1 - forecaster.share} if forecaster.share < 1 else {}),
            "baselines": {name: errors[name].scores(target) for name in _BASELINES},
        }

    scores: dict[str, Any] = {"rows": int(counts.sum(axis=1).max()), "origins": len(windows.origins), "targets": {}}
    for index, target in enumerate(targets):
        if counts[index].any():
            tables = {"By steps ahead": _by_steps_ahead(errors, index)} if len(targets) == 1 < horizon else {}
            scores["targets"][target.column] = report(index) | {"tables": tables}
    if len(targets) > 1:
        scores["overall"] = _unit_free(report(slice(None)))
    return scores


def _usual_errors(panel: Panel, origins: np.ndarray, season: int) -> np.ndarray:
    """[targets, series]: the mean change over a season, before the series' first origin. It is the unit of MASE."""
    units = np.zeros((len(panel.values), len(panel)))
    series, firsts = np.unique(panel.series_of(origins - 1), return_index=True)
    for one, origin in zip(series, origins[firsts], strict=True):
        values = panel.values[:, panel.starts[one] : origin]
        changes = values[:, season:] - values[:, :-season]
        known = ~np.isnan(np.abs(changes, out=changes))
        units[:, one] = changes.sum(axis=1, where=known) / np.maximum(known.sum(axis=1), 1)
    return units


def _by_steps_ahead(errors: dict[str, Errors], target: int) -> list[dict[str, Any]]:
    rows, counts = [], errors["model"].counts[target]
    for steps in np.array_split(np.arange(len(counts)), min(4, len(counts))):
        if counts[steps].any():
            scores = {name: errors[name].scores(target, slice(steps[0], steps[-1] + 1)) for name in errors}
            rows.append(
                {"steps": " to ".join(map(str, dict.fromkeys(steps[[0, -1]] + 1))), "mae": scores["model"]["mae"]}
                | {f"{name.replace('_', ' ')} mae": scores[name]["mae"] for name in _BASELINES}
                | {f"coverage{level}": scores["model"][f"coverage{level}"] for level in LEVELS}
            )
    return rows


def _unit_free(report: dict[str, Any]) -> dict[str, Any]:
    """Errors in the targets' own units cannot be added up."""

    def kept(scores: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in scores.items() if name.rstrip("0123456789") not in in_units}

    in_units = ("mae", "mse", "rmse", "width")
    return report | {
        "metric": "mae_standardised",
        "shown": ["mae_standardised", *(name for name in report["shown"] if name not in in_units)],
        "metrics": kept(report["metrics"]),
        "network": kept(report["network"]),
        "baselines": {name: kept(scores) for name, scores in report["baselines"].items()},
    }
