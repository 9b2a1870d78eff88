"""The length of a season, read from the series."""

from collections.abc import Sequence

import numpy as np

_MOST_SERIES, _MOST_STEPS, _MOST_PEAKS = 48, 20_000, 6
_LEAST_STRENGTH, _SURE_STRENGTH = 0.25, 0.6


def find_seasons(series: Sequence[np.ndarray], calendar: Sequence[int]) -> list[int]:
    """The lengths after which the series repeat themselves, the main one first; [1] if there is none.

    The `calendar`'s cycles are expected, so they need less evidence than a length that only the values suggest.
    """
    chosen = np.unique(np.linspace(0, len(series) - 1, _MOST_SERIES).astype(int))
    sample = [series[index][-_MOST_STEPS:] for index in chosen]
    strengths = {}
    for season in dict.fromkeys([*calendar, *_peaks(sample)]):
        usable = [values for values in sample if len(values) >= 2 * season + 2]
        steps = sum(len(values) - 2 * season for values in usable)
        if usable:
            strength = _strength(usable, season)
            # A wandering series has about one chance a season to look alike by luck, and a noisy one a chance a step.
            luck = max(_LEAST_STRENGTH, (season / steps) ** 0.5, 3 / steps**0.5)
            if strength > (min(luck / 2, _SURE_STRENGTH) if season in calendar else luck):
                strengths[season] = strength
    if not strengths and calendar and 1.3 * calendar[0] <= max(map(len, sample)) < 2 * calendar[0] + 2:
        return [calendar[0]]  # too short to show it twice, as two years of weeks are; the fit decides its weight
    strong = sorted(season for season, strength in strengths.items() if strength >= 0.4 * max(strengths.values()))
    shortest = [season for season in strong if season < 1.5 * strong[0]]
    expected = [season for season in strong if season in calendar]
    main = expected[0] if expected else max(shortest, key=strengths.__getitem__, default=1)
    return [main, *(season for season in calendar if season in strengths and season != main)]


def _autocorrelation(sample: list[np.ndarray], lags: int) -> np.ndarray:
    """At lags 0 to `lags`. Each series counts by its length, whatever its scale."""
    total, pairs = np.zeros(lags + 1), np.full(lags + 1, 1e-9)
    for values in sample:
        if values.std() > 1e-9:
            spectrum = np.fft.rfft((values - values.mean()) / values.std(), 1 << (len(values) + lags).bit_length())
            total += np.fft.irfft(np.abs(spectrum) ** 2)[: lags + 1]
            pairs += np.maximum(len(values) - np.arange(lags + 1), 0)
    return total / pairs


def _detrended(values: np.ndarray, width: int) -> np.ndarray:
    """Less the moving average, in units of the series' own spread."""
    values = (values - values.mean()) / (values.std() or 1)
    sums = np.r_[0, values.cumsum()]
    return values[width // 2 :][: len(values) - width + 1] - (sums[width:] - sums[:-width]) / width


def _strength(sample: list[np.ndarray], season: int) -> float:
    """The correlation a season apart, less what a series has at every short lag merely by being smooth."""
    correlations = _autocorrelation([_detrended(values, season) for values in sample], season)
    return float(correlations[season] - max(0, correlations[1:season].mean()))


def _peaks(sample: list[np.ndarray]) -> list[int]:
    """The first lags that stand above their neighbours, in the changes and in the values."""
    lags, found = int(np.median([len(values) for values in sample])) // 3, []
    sample = [values for values in sample if len(values) > 2 * lags >= 6]
    curves = [_autocorrelation([_detrended(values, width) for values in sample], lags + 1) for width in (2, lags)]
    for curve in curves:
        local = np.flatnonzero((curve[2:-1] > np.maximum(curve[1:-2], curve[3:])) & (curve[2:-1] > 0.1)) + 2
        peaks = [lag for lag in local if curve[lag] >= curve[max(2, int(0.6 * lag)) : int(1.4 * lag) + 1].max()]
        found += [_sharpened(curves[0] + curves[1], int(lag)) for lag in peaks[:_MOST_PEAKS]]
    return found


def _sharpened(curve: np.ndarray, lag: int) -> int:
    """The top of a broad peak is unsure, but only the right lag has peaks at its multiples too."""
    multiples = np.arange(1, min(6, max(1, int(len(curve) / (1.1 * lag)))) + 1)
    return max(
        range(lag - lag // 10, lag + lag // 10 + 1), key=lambda near: curve.take(near * multiples, mode="clip").sum()
    )
