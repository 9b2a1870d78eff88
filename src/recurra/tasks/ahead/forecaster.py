"""From windows to forecasts with bands."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recurra.architecture import AheadArchitecture
from recurra.engine import Engine
from recurra.features.covariates import Covariates
from recurra.features.numbers import Number
from recurra.features.panel import Panel
from recurra.features.windows import Cut, Framing, History, Windows
from recurra.stored import stored
from recurra.tasks.ahead.linear import LinearForecast


class Parts(NamedTuple):
    """A batch's forecasts before they are blended and calibrated, on each window's own scale."""

    linear: np.ndarray  # [windows, horizon]
    network: np.ndarray  # [windows, horizon]
    margins: np.ndarray  # [windows, horizon, levels, 2]: how far each band reaches down and up


@stored("forecaster")
@dataclass(frozen=True)
class Forecaster:
    framing: Framing
    targets: list[Number]  # their scales are the standardised units
    never_negative: list[bool]
    covariates: Covariates
    architecture: AheadArchitecture
    linear: LinearForecast
    from_linear: bool  # whether the network corrects the linear forecast, or starts from the last value
    spread: np.ndarray  # [targets, horizon]: the usual error, which is the unit of the network's margins
    share: float  # the network's, in the blend
    widening: np.ndarray  # [targets, levels]: what validation showed that the margins need

    def windows(self, history: History, origins: np.ndarray, stops: np.ndarray) -> Windows:
        return Windows(history, self.framing, self.covariates.past_numbers, origins, stops)

    def network_inputs(self, panel: Panel, cut: Cut, linear: np.ndarray) -> dict[str, np.ndarray]:
        """The history and the horizon in segments. The last value is taken off, so that only changes are learned."""
        lookback, horizon, last = self.framing.lookback, self.framing.horizon, cut.history[:, -1:]
        base = linear if self.from_linear else np.repeat(last, horizon, axis=1)
        before = [np.stack([cut.history - last, ~cut.observed], axis=2), cut.past, cut.known[:, :lookback]]
        after = [np.stack([base - last, cut.last_season(self.framing.season) - last], axis=2), cut.known[:, lookback:]]
        echoes, faithfulness = _echoes(cut.history, base, self.framing.season, self.architecture.echoes)
        constants = np.hstack([last, cut.scaling.variation, faithfulness])

        def segments(steps: list[np.ndarray], size: int, first: int) -> np.ndarray:
            joined, start = np.concatenate(steps, axis=2), first // size * size
            padding = (first - start, 0) if first else (0, -horizon % size)
            joined = np.pad(joined, ((0, 0), padding, (0, 0))).reshape(len(cut), -1, size * joined.shape[2])
            openings = cut.origins[:, None] + start + size * np.arange(joined.shape[1])
            phases = self.covariates.phases(panel.times_at(cut.series[:, None], openings))
            return np.concatenate(
                [joined, phases, constants[:, None].repeat(joined.shape[1], axis=1)], axis=2, dtype=np.float32
            )

        return {
            "past": segments(before, self.architecture.segment, -lookback),
            "future": segments(after, self.architecture.future_segment, 0),
            "target": cut.targets,
            "base": base,
            "echoes": echoes,
        }

    def parts(self, engine: Engine, panel: Panel, cut: Cut) -> Parts:
        linear = self.linear.forecast(cut)
        outputs = engine.run(self.network_inputs(panel, cut, linear))
        return Parts(linear, outputs["forecast"], outputs["margins"] * self.spread[cut.targets, :, None, None])

    def blended(self, parts: Parts) -> np.ndarray:
        return parts.linear + self.share * (parts.network - parts.linear)

    def in_units(self, cut: Cut, forecast: np.ndarray) -> np.ndarray:
        """What has never been negative, such as sales, is not forecast to be."""
        bounded = np.array(self.never_negative)[cut.targets, None] & (cut.lowest >= 0)
        return np.maximum(cut.scaling.undo(forecast), np.where(bounded, 0, -np.inf))

    def finish(self, cut: Cut, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
        """The forecast [windows, horizon] and its bands [windows, horizon, levels, 2], in the target's units."""
        forecast = self.blended(parts)
        margins = np.maximum.accumulate(parts.margins * self.widening[cut.targets, None, :, None], axis=2)
        bands = forecast[..., None, None] + margins * [-1, 1]
        return self.in_units(cut, forecast), self.in_units(cut, bands.reshape(len(cut), -1)).reshape(bands.shape)


def _echoes(history: np.ndarray, base: np.ndarray, season: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """What the series did 1 to `count` seasons before each step of the horizon, as a departure from `base`.

    With them, [windows, count], how well each of those lags has foretold the latest seasons.
    """
    lookback, lags = history.shape[1], season * np.arange(1, count + 1)
    echoes = np.hstack([history, base]).take(lookback + np.arange(base.shape[1])[:, None] - lags, axis=1)
    misses = np.zeros((len(history), count), np.float32)
    for index, lag in enumerate(lags):
        steps = min(4 * season, lookback - lag)
        changes = history[:, -steps:] - history[:, -steps - lag : -lag]
        misses[:, index] = np.abs(changes - changes.mean(axis=1, keepdims=True)).mean(axis=1)
    misses = np.log(misses + 0.01)
    return echoes - base[..., None], misses - misses[:, :1] * (np.arange(count) > 0)
