"""The ahead shape: each series is continued for a horizon of steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from recurra.architecture import AheadArchitecture
from recurra.batching import Encoded
from recurra.charts.figures import check_chart_file, save_chart
from recurra.charts.forecast import ForecastChart
from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.spacing import Clock
from recurra.data.table import Table, quote
from recurra.engine import Engine
from recurra.errors import DataError, SettingsError
from recurra.features.covariates import Covariates, blanks
from recurra.features.panel import Panel, SeriesLayout
from recurra.features.series import with_numbers
from recurra.features.windows import History, Windows
from recurra.notes import note, warn
from recurra.scoring.forecasts import LEVELS
from recurra.sequences import Ragged
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.ahead.backtest import backtest, rolling_origins
from recurra.tasks.ahead.chart import forecast_chart
from recurra.tasks.ahead.forecaster import Forecaster
from recurra.tasks.task import Predicted, Task

_MOST_WINDOWS, _MOST_VALUES = 200_000, 50_000_000  # of a backtest with no --stride
_SHARE_WHEN_ALL_IS_SEEN = 0.2


@stored("seen_series")
@dataclass(frozen=True)
class Seen:
    """How far training read each series, so that a backtest can start after it."""

    identities: np.ndarray
    last_times: np.ndarray

    @classmethod
    def of(cls, layout: SeriesLayout, panel: Panel) -> Self:
        return cls(np.r_[layout.identities(panel), _openings(layout, panel)], np.tile(panel.times[panel.ends - 1], 2))

    def first_new_steps(self, layout: SeriesLayout, panel: Panel) -> np.ndarray:
        rising = np.argsort(self.last_times)  # so that the latest of a series' entries counts
        last_times = dict(zip(self.identities[rising].tolist(), self.last_times[rising].tolist(), strict=True))
        identities = [layout.identities(panel)]
        if panel.names.name != layout.group:  # a file may be renamed, or come without the others
            identities.append(_openings(layout, panel))
        times = np.max([[last_times.get(one, -np.inf) for one in each.tolist()] for each in identities], axis=0)
        return np.minimum(panel.steps_before(np.nextafter(times, np.inf)), panel.ends)


def _openings(layout: SeriesLayout, panel: Panel) -> np.ndarray:
    """A hash of each series' first values."""
    return replace(layout, time=None).identities(panel)


@stored("ahead")
@dataclass(frozen=True)
class AheadTask(Task):
    layout: SeriesLayout
    forecaster: Forecaster
    seen: Seen
    validated: Seen | None = None  # the steps of --valid

    @property
    def architecture(self) -> AheadArchitecture:
        return self.forecaster.architecture

    @property
    def input_kinds(self) -> dict[str, str]:
        return self.target_kinds | self.forecaster.covariates.kinds

    @property
    def target_kinds(self) -> dict[str, str]:
        return dict.fromkeys(self.layout.targets, "number")

    @property
    def options(self) -> tuple[str, ...]:
        return ("horizon", "from_", "stride", "plot")

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        horizon = self._horizon(settings)
        windows = self._continuations(data, settings, horizon)
        panel, targets = windows.history.panel, self.layout.targets
        series = np.repeat(np.arange(len(panel)), horizon)
        times = panel.times_at(series, (panel.ends[:, None] + np.arange(horizon)).ravel())
        given = [panel.names.gather(series)] if panel.names.name else []
        time = self.layout.time or ("step_" if panel.names.name == "step" else "step")
        places, done = pl.DataFrame([*given, panel.clock.write(times).alias(time)]), 0
        self._plot(engine, windows, settings)
        suffixes = ["pred", *(f"{side}{level}" for level in LEVELS for side in ("lo", "hi"))]
        names = [f"{target}_{suffix}" for target in targets for suffix in suffixes]
        for cut in windows.chunks():
            forecast, bands = self.forecaster.finish(cut, self.forecaster.parts(engine, panel, cut))
            numbers = _rounded(np.dstack([forecast, bands.reshape(*forecast.shape, -1)]))
            by_step = numbers[:, :horizon].reshape(-1, len(targets), horizon, len(suffixes)).swapaxes(1, 2)
            columns = pl.DataFrame(by_step.reshape(-1, len(names)), names, orient="row").fill_nan(None)
            yield Predicted(places.slice(done, len(columns)), columns, row_for_row=False)
            done += len(columns)

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        horizon = self._horizon(settings)
        windows = self._rolling(data, settings, horizon)
        scores = backtest(self.forecaster, engine, windows, horizon)
        self._plot(engine, _last_of_each_series(windows), settings)
        return scores

    def chart(self, data: Any, engine: Engine, settings: Settings, *, backtested: bool = False) -> ForecastChart:
        """What `--plot` draws: the forecast past the data's end, or the backtest's last one beside the truth."""
        horizon = self._horizon(settings)
        windows = (self._rolling if backtested else self._continuations)(data, settings, horizon)
        return forecast_chart(self.forecaster, engine, _last_of_each_series(windows), horizon)

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        panel, framing = self._read(data, settings)[1], self.forecaster.framing
        origins = rolling_origins(panel.starts + np.clip(panel.lengths // 2, 1, framing.lookback), panel.ends + 1, 1)
        windows = self.forecaster.windows(History(panel), origins, panel.ends)
        cut = windows.cut(np.sort(windows.sample(most, np.random.default_rng(0))))
        arrays = self.forecaster.network_inputs(panel, cut, self.forecaster.linear.forecast(cut))
        past = arrays["past"]
        return Encoded(
            {**arrays, "past": Ragged.from_lengths(past.reshape(-1, past.shape[2]), [past.shape[1]] * len(past))}
        )

    def _read(self, data: Any, settings: Settings) -> tuple[Table, Panel]:
        return read_panel(data, settings, self.layout, self.forecaster.covariates)

    def _horizon(self, settings: Settings) -> int:
        trained = self.forecaster.framing.horizon
        if (settings.horizon or 0) > trained:
            raise SettingsError(
                f"This model forecasts up to {trained:,} steps. Train it again with --horizon {settings.horizon}."
            )
        if settings.plot:
            check_chart_file(settings.plot)
        return settings.horizon or trained

    def _plot(self, engine: Engine, windows: Windows, settings: Settings) -> None:
        if settings.plot:
            save_chart(forecast_chart(self.forecaster, engine, windows, self._horizon(settings)).draw, settings.plot)
            note(f"Drew {settings.plot}")

    def _continuations(self, data: Any, settings: Settings, horizon: int) -> Windows:
        table, panel = self._read(data, settings)
        _require_known_future(table, panel, self.forecaster.covariates, horizon)
        self._note_short_histories(panel, panel.ends)
        return self.forecaster.windows(History(panel), panel.ends, panel.ends)

    def _rolling(self, data: Any, settings: Settings, horizon: int) -> Windows:
        panel = self._read(data, settings)[1]
        new = self.seen.first_new_steps(self.layout, panel)
        unused = np.maximum(new, self.validated.first_new_steps(self.layout, panel)) if self.validated else new
        if settings.from_ is not None:
            firsts = _steps_from(panel, settings.from_)
        elif (new < panel.ends).any():
            firsts = first_origins(
                panel, unused if (unused < panel.ends).any() else new, self.forecaster.framing.lookback, horizon
            )
        else:
            last_part = np.maximum(horizon, (_SHARE_WHEN_ALL_IS_SEEN * panel.lengths).astype(np.int64))
            firsts = np.maximum(panel.ends - last_part, panel.starts + (panel.lengths + 1) // 2)
        if (firsts < new).any():
            warn(
                "The model was trained on series of these names at these times. If they are the same series, "
                "the scores flatter it: add later rows, and leave out --from."
            )
        elif (firsts < unused).any():
            warn(
                "These steps served as --valid, which chose the best epoch, the blend and the bands. "
                "The scores flatter the model: add later rows, and leave out --from."
            )
        count = int(np.maximum(panel.ends - firsts - horizon + 1, 0).sum()) * len(self.layout.targets)
        stride = settings.stride or max(1, -(-count // min(_MOST_WINDOWS, _MOST_VALUES // horizon)))
        while not settings.stride and np.gcd(stride, self.forecaster.framing.season) > 1:
            stride += 1  # or every origin would fall on the same few hours of the day
        origins = rolling_origins(firsts, panel.ends, horizon, stride)
        if not len(origins):
            raise DataError(f"{panel.source} has too few values to backtest. Give more of each series.")
        self._note_short_histories(panel, firsts[firsts < panel.ends])
        first, last = (panel.clock.spell(time) for time in np.sort(panel.times[origins])[[0, -1]])
        apart = f", {stride:,} steps apart" * (stride > 1)
        note(f"Backtest: {horizon:,} steps ahead from {len(origins):,} origins, {first} to {last}{apart}")
        return self.forecaster.windows(History(panel), origins, panel.ends)

    def _note_short_histories(self, panel: Panel, origins: np.ndarray) -> None:
        series, lookback = panel.series_of(origins - 1), self.forecaster.framing.lookback
        lengths = origins - panel.starts[series]
        if short := int((lengths < lookback).sum()):
            note(
                f"The model reads {lookback:,} steps of history. {short:,} series have fewer, down to "
                f"{lengths.min():,} in {panel.describe(series[lengths.argmin()])}; earlier rows would help."
            )


def read_panel(data: Any, settings: Settings, layout: SeriesLayout, covariates: Covariates) -> tuple[Table, Panel]:
    columns = [*layout.targets, *covariates.kinds, *filter(None, [layout.time])]
    table = read_table(data, reading_options(settings, tuple(columns))).with_columns_named(
        columns, "the model reads it"
    )
    table = with_numbers(table, covariates.kinds | dict.fromkeys(layout.targets, "number"))
    return table, covariates.add_to(layout.read(table), table)


def first_origins(panel: Panel, new: np.ndarray, lookback: int, horizon: int) -> np.ndarray:
    """Where forecasts of the `new` steps start. A series that is new from its start first gives some history."""
    fresh = new == panel.starts
    if fresh.all() and (panel.lengths <= horizon).all():
        raise DataError(
            f"{panel.source} has no history before the {horizon:,} steps to forecast. Give the earlier rows too, "
            "as in: recurra evaluate model train.csv test.csv"
        )
    history = np.minimum(lookback, np.maximum(panel.lengths - horizon, (panel.lengths + 1) // 2))
    return np.where(fresh, panel.starts + history, new)


def _steps_from(panel: Panel, text: str) -> np.ndarray:
    clock, cell = panel.clock, Table(pl.DataFrame({"time": [text]}), "--from")
    span = f"from {clock.spell(panel.times.min())} to {clock.spell(panel.times[panel.ends - 1].max())}"
    try:
        own = Clock.of(cell, "time")
        time = (clock if own.zone else replace(clock, offset=0.0)).read(cell, "time")
    except DataError as error:
        raise SettingsError(f"--from {str(error).partition(': ')[2]} The data runs {span}.") from error
    firsts = panel.steps_before(np.repeat(time, len(panel)))
    usable = (panel.starts < firsts) & (firsts < panel.ends)
    if not usable.any():
        raise SettingsError(f"--from {quote(text)} needs values both before it and from it on. The data runs {span}.")
    if not usable.all():
        note(f"{(~usable).sum():,} series lack values before --from or from it on, and are not scored.")
    return np.where(usable, firsts, panel.ends)


def _last_of_each_series(windows: Windows) -> Windows:
    series = windows.history.panel.series_of(windows.origins - 1)
    return replace(windows, origins=windows.origins[np.r_[np.diff(series) != 0, True]])


def _require_known_future(table: Table, panel: Panel, covariates: Covariates, horizon: int) -> None:
    steps = panel.ends[:, None] + np.arange(horizon)
    rows = np.where(steps < panel.offsets[1:, None], panel.rows.take(steps, mode="clip"), -1)
    for field in covariates.known:
        lacking = (rows < 0) | (field.column not in covariates.may_be_blank and blanks(field, table)[rows])
        if lacking.any():
            ahead, series = np.argwhere(lacking.T)[0]
            time = panel.clock.spell(float(panel.times_at(series, steps[series, ahead])))
            raise DataError(
                f"{panel.describe(series)} has no {field.column!r} (--known) for {time}. End each series with "
                f"{horizon:,} rows that have it, and an empty target{f'; or set --horizon {ahead}' * bool(ahead)}."
            )


def _rounded(numbers: np.ndarray) -> np.ndarray:
    """[windows, ...] without the digits that are only the noise of float32 arithmetic."""
    spread, size = np.ptp(numbers, axis=(1, 2), keepdims=True), np.abs(numbers).max(axis=(1, 2), keepdims=True)
    unit = 10.0 ** np.ceil(5 - np.log10(np.maximum(spread, 1e-7 * size + 1e-20)))
    return (numbers * unit).round() / unit + 0.0
