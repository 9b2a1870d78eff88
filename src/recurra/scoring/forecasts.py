"""Scores of forecasts, summed up a chunk at a time."""

from collections import defaultdict

import numpy as np

from recurra.scoring.metrics import Scores

LEVELS = (80, 95)  # of the bands, in percent


class Errors:
    """One forecaster's errors, by target and by steps ahead."""

    def __init__(self, deviations: np.ndarray, horizon: int) -> None:
        """`deviations` is each target's standardised unit."""
        self._deviations = deviations[:, None]
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(deviations), horizon)))

    @property
    def counts(self) -> np.ndarray:
        return self._sums["count"].astype(np.int64)

    def add(self, truth: np.ndarray, forecast: np.ndarray, units: np.ndarray, bands: np.ndarray | None = None) -> None:
        """`truth` and `forecast` are [origins, targets, horizon], and `bands` has [levels, 2] more.

        `units` is [origins, targets, 1]: the error of the seasonal naive forecast on each series' earlier steps.
        """
        present, error = ~np.isnan(truth), np.nan_to_num(np.abs(truth - forecast))
        size = np.nan_to_num(np.abs(truth) + np.abs(forecast))
        terms = {
            "count": present,
            "mae": error,
            "mse": error**2,
            "smape": 200 * error / np.where(size, size, 1),
            "mase": error / np.where(units > 0, units, np.inf),
            "count with a unit": present & (units > 0),
        }
        for index, level in enumerate(LEVELS) if bands is not None else ():
            low, high = bands[..., index, 0], bands[..., index, 1]  # type: ignore[index]
            terms |= {f"coverage{level}": (low <= truth) & (truth <= high), f"width{level}": (high - low) * present}
        for name, term in terms.items():
            self._sums[name] += np.nansum(term, axis=0)

    def scores(self, targets: int | slice, ahead: slice = slice(None)) -> Scores:
        sums = self._sums | {
            "mae_standardised": self._sums["mae"] / self._deviations,
            "mse_standardised": self._sums["mse"] / self._deviations**2,
        }
        totals = {name: float(values[targets, ahead].sum()) for name, values in sums.items()}
        count, with_unit, scaled = totals.pop("count"), totals.pop("count with a unit"), totals.pop("mase")
        scores = {name: total / count for name, total in totals.items()}
        return scores | {"rmse": scores["mse"] ** 0.5} | ({"mase": scaled / with_unit} if with_unit else {})
