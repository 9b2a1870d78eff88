"""What `--plot` shows of a forecast."""

import numpy as np

from recurra.charts.forecast import MOST_PANES, ForecastChart, Pane
from recurra.engine import Engine
from recurra.features.windows import Windows
from recurra.notes import note
from recurra.scoring.forecasts import LEVELS
from recurra.tasks.ahead.forecaster import Forecaster


def forecast_chart(forecaster: Forecaster, engine: Engine, windows: Windows, horizon: int) -> ForecastChart:
    """The first of `windows`, each after enough history to judge it by."""
    panel = windows.history.panel
    if len(windows) > MOST_PANES:
        note(f"The chart shows the first {MOST_PANES} of {len(windows):,} forecasts.")
    cut = windows.cut(np.arange(min(len(windows), MOST_PANES)))
    forecast, bands = forecaster.finish(cut, forecaster.parts(engine, panel, cut))
    shown = max(4 * horizon, min(2 * forecaster.framing.season, 8 * horizon), 60)
    panes = []
    for index, (series, origin, target) in enumerate(zip(cut.series, cut.origins, cut.targets, strict=True)):
        steps = np.arange(max(panel.starts[series], origin - shown), origin + horizon)
        times = panel.times_at(series, steps)
        name = forecaster.targets[target].column
        pane = Pane(
            f"{panel.names[int(series)]}: {name}" if panel.names.name else name,
            times.astype(np.int64).astype("datetime64[us]") if panel.clock.dated else times,
            np.r_[panel.values[target, steps[0] : origin], cut.truth[index, :horizon]],
            forecast[index, :horizon],
            {level: bands[index, :horizon, place] for place, level in enumerate(LEVELS)},
        )
        panes.append(pane)
    return ForecastChart(panes)
