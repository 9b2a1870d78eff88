"""Defaults that follow from what the series are like. An option that is given always wins."""

import math
from dataclasses import dataclass, replace

import numpy as np

from recurra import limits
from recurra.architecture import AheadArchitecture
from recurra.errors import SettingsError
from recurra.features.covariates import Covariates
from recurra.features.windows import Framing, Windows
from recurra.pipeline.choices import SIZES, CommonChoices
from recurra.pipeline.run import Run
from recurra.settings import Settings
from recurra.tasks.ahead import AheadTask

_DATA_OPTIONS = ("target", "input", "ignore", "kind", "group", "time_column", "horizon", "lookback", "season", "known")
_USUAL_LOOKBACK, _SEGMENTS = 1024, 28
_MANY_WINDOWS, _MANY_SERIES = 20_000, 30
_WINDOWS_AN_EPOCH, _WINDOWS_TO_SPEND, _FEWEST_STEPS = 25_000, 300_000, 200


@dataclass(frozen=True, kw_only=True)
class Choices(CommonChoices):
    segment: int = 1
    future_segment: int = 1
    echoes: int = 0
    windows_an_epoch: int = _WINDOWS_AN_EPOCH
    shortened: float = 0.0  # the share of windows that lose some history, as a new series has little
    from_linear: bool = True  # the network corrects the linear forecast, instead of making its own
    blend: bool = False


def check_options(run: Run) -> None:
    run.allow_options(*_DATA_OPTIONS, "blend")
    run.check_parent((*SIZES, *_DATA_OPTIONS, "recipe", "blend"))


def default_horizon(season: int, lengths: np.ndarray) -> int:
    """A season, or a dozen steps, where the series are long enough for that."""
    return int(np.clip(season if season > 3 else 12, 1, max(1, min(np.median(lengths) // 4, _USUAL_LOOKBACK))))


def framing(settings: Settings, horizon: int, seasons: list[int], lengths: np.ndarray, targets: int) -> Framing:
    """`lengths` are those of the series' training parts."""
    season, lengths = seasons[0], np.sort(lengths)
    if (settings.lookback or 0) * horizon > limits.FORECAST_WEIGHTS:
        raise SettingsError(f"--lookback times --horizon is past the limit of {limits.FORECAST_WEIGHTS:,}. Lower one.")
    if (settings.lookback or 0) >= lengths[-1]:
        raise SettingsError(f"The longest series has {lengths[-1]:,} steps to train on. Set --lookback to fewer.")
    longest_season = min(settings.lookback or lengths[-1] - 1, limits.FORECAST_WEIGHTS // (2 * horizon))
    if season > longest_season:
        if settings.season:
            raise SettingsError(
                f"--season can be at most {longest_season:,} with these series, this --lookback and this --horizon."
            )
        season = 1
    # The length that half of all steps have in their series, so that many stubs do not shorten it.
    usual = int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])
    most = max(2, season, min(max(usual // 2, min(season * 5 // 4, usual * 3 // 4)), max(_USUAL_LOOKBACK, 2 * season)))
    wanted = max(7 * horizon, 4 * season, 48, *(2 * other for other in seasons if 2 * other <= _USUAL_LOOKBACK))
    lookback = settings.lookback or min(most, wanted, int(limits.OPTIONS["lookback"][1]))
    return Framing(lookback, horizon, season, [False] * targets)


def choose(run: Run, windows: Windows, covariates: Covariates) -> Choices:
    choices = Choices(future_segment=windows.framing.horizon)
    if run.settings.recipe != "plain":
        choices = _adapted(windows, covariates)
    if parent := run.parent_task(AheadTask):
        earlier = parent.forecaster
        choices = choices.inheriting(parent.architecture, (*SIZES, "segment", "future_segment", "echoes"))
        choices = replace(choices, from_linear=earlier.from_linear, blend=earlier.from_linear or earlier.share < 1)
    return choices.obeying(run.settings)


def _adapted(windows: Windows, covariates: Covariates) -> Choices:
    lookback, horizon, season = windows.framing.lookback, windows.framing.horizon, windows.framing.season
    # A season, or a part of one, meets the season in the same places every time.
    wanted = max(1, lookback / _SEGMENTS)
    sizes = [size for size in range(math.ceil(0.7 * wanted), int(2 * wanted) + 1) if season % size == 0]
    segment = max(sizes, default=round(wanted))
    # A known input acts on its own step, so the decoder then takes smaller ones.
    future_segment = math.ceil(horizon / _SEGMENTS) if covariates.known else min(segment, horizon)
    count = min(len(windows), _WINDOWS_AN_EPOCH)
    batch_size = int(np.clip(2 ** round(math.log2(count) / 2), 16, 256))
    epochs = max(min(_WINDOWS_TO_SPEND // count, 15), min(_FEWEST_STEPS * batch_size // count, 60))
    width = 128 if len(windows) >= _MANY_WINDOWS else 64 if len(windows) >= 1000 else 32
    choices = Choices(
        cell="gru",
        hidden_size=width,
        embedding_size=width,
        dropout=0.3,
        segment=segment,
        future_segment=future_segment,
        echoes=min(lookback // season - 1, 14) if season > 1 else 0,
        epochs=epochs,
        patience=max(4, epochs // 3),
        batch_size=batch_size,
        learning_rate=2e-3,
        clip=1.0,
        # Windows overlap, so a network soon knows a few series by heart.
        weight_decay=float(np.clip(150_000 / len(windows), 0.1, 3)),
        shortened=0.05,
        blend=True,
        refit=True,
    )
    history = windows.history
    if len(windows) < _MANY_WINDOWS or history.firsts.size >= _MANY_SERIES or covariates.known:
        return choices
    # Copying from earlier seasons pays where series differ. On a few long ones it only memorises, and a network that
    # forecasts by itself errs otherwise than the linear model, which the blend gains from.
    return replace(choices, from_linear=False, echoes=0, epochs=int(np.clip(2 * len(windows) // count, 4, epochs)))


def architecture(choices: Choices, windows: Windows, covariates: Covariates) -> AheadArchitecture:
    panel, each_segment = windows.history.panel, covariates.calendar_width + 2 + choices.echoes
    past, known = panel.past.shape[1], panel.known.shape[1]
    return AheadArchitecture(
        **choices.fields_of(AheadArchitecture),
        past_width=choices.segment * (2 + past + known) + each_segment,
        future_width=choices.future_segment * (2 + known) + each_segment,
        horizon=windows.framing.horizon,
        targets=len(panel.values),
    )
