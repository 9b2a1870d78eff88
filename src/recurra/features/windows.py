"""Windows of a panel. One is an origin and a target: values are copied out only for the batch at hand."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recurra.data.scratch import joined
from recurra.features.numbers import squash
from recurra.features.panel import Panel
from recurra.stored import stored

_VALUES_A_CHUNK = 500_000
_SHIFT = 0.1  # of a window's mean
_MOST_GROWTH = 8.0  # as a logarithm


@stored("framing")
@dataclass(frozen=True)
class Framing:
    lookback: int
    horizon: int
    season: int
    logarithmic: list[bool]  # for each target: whether it moves by percentages rather than by amounts


class Scaling(NamedTuple):
    """From a target's units to each window's own, in which any level and any unit look alike. All are [windows, 1]."""

    shift: np.ndarray  # added before the logarithm, so that it can take a zero; 0 where no logarithm is taken
    centre: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        """A flat history has next to no scale, so what follows it is kept within bounds."""
        return np.clip((_logged(values, self.shift) - self.centre) / self.scale, -50, 50).astype(np.float32)

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        values, logged = self.centre + self.scale * scaled, np.flatnonzero(self.shift)
        values[logged] = np.exp(np.minimum(values[logged], self.centre[logged] + _MOST_GROWTH)) - self.shift[logged]
        return values

    @property
    def variation(self) -> np.ndarray:
        """From 0 to 1: how much a window varies for its level."""
        return np.nan_to_num(self.scale / (self.scale + np.where(self.shift, 1, np.abs(self.centre))))


@dataclass(frozen=True)
class Cut:
    """A batch of windows."""

    series: np.ndarray  # [windows]
    origins: np.ndarray  # [windows]: the first step to forecast
    targets: np.ndarray  # [windows]
    scaling: Scaling
    lowest: np.ndarray  # [windows, 1], in the target's units
    history: np.ndarray  # [windows, lookback], scaled
    observed: np.ndarray  # [windows, lookback]: False where `history` was filled in
    past: np.ndarray  # [windows, lookback, channels]
    known: np.ndarray  # [windows, lookback + horizon, channels]
    truth: np.ndarray  # [windows, horizon], in the target's units, NaN where there is none

    def __len__(self) -> int:
        return len(self.origins)

    @cached_property
    def scaled_truth(self) -> np.ndarray:
        return self.scaling.apply(self.truth)

    def last_season(self, season: int) -> np.ndarray:
        """The history's last `season` steps, repeated over the horizon."""
        return self.history[:, np.arange(self.truth.shape[1]) % season - season]


class History:
    """A panel's targets with their gaps filled."""

    def __init__(self, panel: Panel) -> None:
        self.panel, self.observed = panel, ~np.isnan(panel.values)
        self.filled, steps = panel.values, np.arange(panel.values.shape[1])
        # For each step, the latest one that has a value; and for each series, the first.
        self.latest = np.broadcast_to(steps, panel.values.shape)
        if not self.observed.all():
            self.filled = joined(_filled(values)[None] for values in panel.values)
            self.latest = joined(np.maximum.accumulate(np.where(own, steps, -1))[None] for own in self.observed)
        self.firsts = np.array([np.searchsorted(latest, panel.starts) for latest in self.latest])

    @property
    def never_negative(self) -> list[bool]:
        return (self.filled.min(axis=1) >= 0).tolist()

    def spans(self, stops: np.ndarray) -> list[np.ndarray]:
        """Views of each target's series up to `stops`, from first value to last."""
        return [
            filled[first : last + 1]
            for filled, firsts, latest in zip(self.filled, self.firsts, self.latest, strict=True)
            for first, last in zip(firsts.tolist(), latest[stops - 1].tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Windows:
    """Every target at each of `origins`. Window `i` is origin `i // targets`."""

    history: History
    framing: Framing
    past_numbers: int
    origins: np.ndarray
    stops: np.ndarray  # [series]: the truth is hidden from here on

    def __len__(self) -> int:
        return len(self.origins) * len(self.history.filled)

    def chunks(self, picks: np.ndarray | None = None) -> Iterator[Cut]:
        """Of bounded size, and without parting an origin's targets."""
        panel, targets = self.history.panel, len(self.history.filled)
        values = (self.framing.lookback + self.framing.horizon) * (1 + panel.past.shape[1] + panel.known.shape[1])
        size = targets * max(1, min(_VALUES_A_CHUNK // values, 2048) // targets)
        count = len(self) if picks is None else len(picks)
        for start in range(0, count, size):
            yield self.cut(np.arange(start, min(count, start + size)) if picks is None else picks[start : start + size])

    def sample(self, most: int, random: np.random.Generator) -> np.ndarray:
        return random.choice(len(self), min(most, len(self)), replace=False)

    def cut(self, picks: np.ndarray, kept: np.ndarray | None = None) -> Cut:
        """`kept` pretends that a window has no more steps of history than that."""
        source, panel, (lookback, horizon) = (
            self.history,
            self.history.panel,
            (self.framing.lookback, self.framing.horizon),
        )
        places, targets = np.divmod(picks, len(source.filled))
        origins = self.origins[places]
        series = panel.series_of(origins - 1)
        latest, first = source.latest[targets, origins - 1], source.firsts[targets, series]
        has_history = latest >= first
        first = np.minimum(first if kept is None else np.maximum(first, latest + 1 - kept), origins - 1)
        latest = np.maximum(latest, first)

        steps = origins[:, None] + np.arange(-lookback, 0)
        real = (steps >= first[:, None]) & (steps <= latest[:, None])
        # Interpolation looks ahead, so a gap that reaches the origin holds the last value instead.
        read = self._wrapped(steps, first, latest)
        flat = read + (targets * source.filled.shape[1])[:, None]
        values = source.filled.take(flat)
        lowest = values.min(axis=1, keepdims=True)
        takes_log = np.array(self.framing.logarithmic)[targets, None] & (lowest >= 0)
        shift = _SHIFT * values.mean(axis=1, keepdims=True) * takes_log
        values = _logged(values, shift)
        centre = values.mean(axis=1, keepdims=True)
        history, scale = _standardised(values, 1e-9 * np.abs(centre) + 1e-30)
        scaling = Scaling(shift, np.where(has_history[:, None], centre, np.nan), scale)

        ahead = origins[:, None] + np.arange(horizon)
        truth = panel.values.take(ahead + (targets * source.filled.shape[1])[:, None], mode="clip")
        truth[(ahead >= self.stops[series, None]) | ~has_history[:, None]] = np.nan
        inputs = self._wrapped(steps, first, origins - 1) if panel.past.size or panel.known.size else read
        past = panel.past.take(inputs, axis=0)
        if self.past_numbers:
            past[..., : self.past_numbers] = squash(_standardised(past[..., : self.past_numbers], 1e-4)[0])
        known = panel.known.take(np.hstack([inputs, np.minimum(ahead, panel.offsets[series + 1, None] - 1)]), axis=0)
        observed = source.observed.take(flat) & real
        return Cut(series, origins, targets, scaling, lowest, history, observed, past, known, truth)

    def _wrapped(self, steps: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Steps before a series' first stand for the same part of its first season."""
        read, short = np.minimum(steps, last[:, None]), np.flatnonzero(steps[:, 0] < first)
        steps, first, last = steps[short], first[short, None], last[short, None]
        later = first + (steps - first) % self.framing.season
        read[short] = np.where(steps >= first, read[short], np.where(later <= last, later, first))
        return read


def _filled(values: np.ndarray) -> np.ndarray:
    [known] = np.nonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else np.zeros_like(values)


def _logged(values: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.log(values.clip(0) + shift, where=shift > 0, out=values.copy()) if shift.any() else values


def _standardised(values: np.ndarray, least: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Along time, and the scale."""
    centred = values - values.mean(axis=1, keepdims=True)
    scale = np.maximum(np.sqrt(np.square(centred).mean(axis=1, keepdims=True)), least)
    return (centred / scale).astype(np.float32), scale
