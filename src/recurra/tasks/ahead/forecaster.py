"""From windows to forecasts with bands."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recurra.architecture import AheadArchitecture
from recurra.engine import Engine
from recurra.features.covariates import Covariates
from recurra.features.numbers import Number
from recurra.features.panel import Panel
from recurra.features.windows import Cut, History, Reach, Windows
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
    reach: Reach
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
        return Windows(history, self.reach, self.covariates.past_numbers, origins, stops)

    def network_inputs(self, panel: Panel, cut: Cut, linear: np.ndarray) -> dict[str, np.ndarray]:
        """The history and the horizon in segments. The last value is taken off, so that only changes are learned."""
        lookback, horizon, last = self.reach.lookback, self.reach.horizon, cut.history[:, -1:]
        base = linear if self.from_linear else np.repeat(last, horizon, axis=1)
        before = [np.stack([cut.history - last, ~cut.observed], axis=2), cut.past, cut.known[:, :lookback]]
        after = [np.stack([base - last, cut.last_season(self.reach.season) - last], axis=2), cut.known[:, lookback:]]
        # How much a series varies for its level tells what a given percentage is on the window's scale.
        variation = np.nan_to_num(cut.scale / (cut.scale + np.abs(cut.centre)))

        def segments(steps: list[np.ndarray], size: int, first: int) -> np.ndarray:
            joined, start = np.concatenate(steps, axis=2), first // size * size
            padding = (first - start, 0) if first else (0, -horizon % size)
            joined = np.pad(joined, ((0, 0), padding, (0, 0))).reshape(len(cut), -1, size * joined.shape[2])
            openings = cut.origins[:, None] + start + size * np.arange(joined.shape[1])
            phases = self.covariates.phases(panel.times_at(cut.series[:, None], openings))
            constants = np.broadcast_to(np.hstack([last, variation])[:, None], (*joined.shape[:2], 2))
            return np.concatenate([joined, phases, constants], axis=2, dtype=np.float32)

        return {
            "past": segments(before, self.architecture.segment, -lookback),
            "future": segments(after, self.architecture.future_segment, 0),
            "target": cut.targets,
            "base": base,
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
        return np.maximum(cut.unscaled(forecast), np.where(bounded, 0, -np.inf))

    def finish(self, cut: Cut, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
        """The forecast [windows, horizon] and its bands [windows, horizon, levels, 2], in the target's units."""
        forecast = self.blended(parts)
        margins = np.maximum.accumulate(parts.margins * self.widening[cut.targets, None, :, None], axis=2)
        bands = forecast[..., None, None] + margins * [-1, 1]
        return self.in_units(cut, forecast), self.in_units(cut, bands.reshape(len(cut), -1)).reshape(bands.shape)
