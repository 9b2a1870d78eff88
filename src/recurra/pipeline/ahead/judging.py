"""What the validation span decides: the best epoch, the blend and the width of the bands."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from recurra.engine import Engine
from recurra.features.windows import Cut, Scaling, Windows
from recurra.scoring.forecasts import LEVELS
from recurra.tasks.ahead.forecaster import Forecaster, Parts

_SHARES = np.linspace(0, 1, 11)
# Errors on later steps run above those in training. This stands in for what too few validation steps cannot show.
_USUAL_WIDENING, _HORIZONS_TO_TRUST = 1.5, 3


class Judge:
    """Errors count in units of their own series' deviation, so that large series do not drown small ones."""

    def __init__(self, windows: Windows, firsts: np.ndarray) -> None:
        self.windows, panel = windows, windows.history.panel
        spans = windows.history.spans(np.maximum(firsts, panel.starts + 1))
        deviations = np.array([span.std() if len(span) else 0 for span in spans])
        parts = [
            (cut.truth, deviations[cut.targets * len(panel) + cut.series], *cut.scaling) for cut in windows.chunks()
        ]
        self._truth, units, *scaling = (np.concatenate(part) for part in zip(*parts, strict=True))
        self._scaling = Scaling(*scaling)
        # A series that was flat until now has no deviation to speak of, and one that stays flat has nothing to judge.
        level = np.nan_to_num(self._scaling.undo(np.zeros(1)))
        units = np.maximum(units[:, None], np.abs(np.nan_to_num(self._truth - level)).max(axis=1, keepdims=True) / 50)
        self._units = np.where(units > 1e-9 * np.abs(level), units, np.inf)
        self.values = int(np.count_nonzero(~np.isnan(self._truth)))
        # Forecasts that overlap in time err together, so the evidence is the number that fit side by side.
        side_by_side = ((panel.ends - firsts) / windows.framing.horizon).sum() * len(panel.values)
        self.evidence = float(np.clip(side_by_side, 1, len(windows)))

    def error(self, forecast: np.ndarray) -> float:
        """Of forecasts on each window's own scale."""
        return float(self._errors(forecast).sum() / self.values)

    def choose(self, errors: Sequence[float]) -> int:
        """Of models that are ever bolder, the best one, after a toll on boldness where evidence is short."""
        toll = 0.1 / self.evidence**0.5 + 0.3 / self.evidence
        return int(np.argmin(errors * (1 + np.linspace(0, toll, len(errors)))))

    def clearly_better(self, forecast: np.ndarray, other: np.ndarray) -> bool:
        gains = (self._errors(other) - self._errors(forecast)).sum(axis=1)
        doubt = max(2 * gains.std(), 0.1 * self._errors(other).sum(axis=1).mean()) / self.evidence**0.5
        return bool(gains.mean() > doubt)

    def each(self, forecast: Callable[[Cut], np.ndarray]) -> np.ndarray:
        return np.concatenate([forecast(cut) for cut in self.windows.chunks()])

    def parts(self, forecaster: Forecaster, engine: Engine) -> Parts:
        parts = [forecaster.parts(engine, self.windows.history.panel, cut) for cut in self.windows.chunks()]
        return Parts(*map(np.concatenate, zip(*parts, strict=True)))

    def calibrated(self, forecaster: Forecaster, parts: Parts, *, blend: bool) -> Forecaster:
        """With the network's share in the blend, and with bands that cover what they say."""
        if blend:
            blends = [replace(forecaster, share=float(share)) for share in _SHARES]
            forecaster = blends[self.choose([self.error(each.blended(parts)) for each in blends])]
        misses = (self._scaling.apply(self._truth) - forecaster.blended(parts))[..., None]
        needed = np.maximum(-misses / parts.margins[..., 0], misses / parts.margins[..., 1])
        targets = len(forecaster.targets)
        trust, widening = 1 / (1 + _HORIZONS_TO_TRUST * targets / self.evidence), forecaster.widening.copy()
        for target in range(targets):
            for place, level in enumerate(LEVELS):
                own = needed[target::targets, :, place]
                if len(own := own[~np.isnan(own)]):
                    measured = np.quantile(own, level / 100)
                    widening[target, place] = max(measured, trust * measured + (1 - trust) * _USUAL_WIDENING)
        return replace(forecaster, widening=widening)

    def _errors(self, forecast: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self._truth), 0, np.abs(self._truth - self._scaling.undo(forecast))) / self._units
