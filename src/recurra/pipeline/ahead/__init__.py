"""Training for the ahead shape."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from recurra.batching import Encoded
from recurra.engines.pytorch import TorchEngine, to_tensors
from recurra.errors import DataError
from recurra.features.windows import Cut, Framing, Windows
from recurra.networks.ahead import AheadNetwork
from recurra.notes import note, quietly
from recurra.pipeline.ahead import recipe
from recurra.pipeline.ahead.batches import AheadLoss, Epoch
from recurra.pipeline.ahead.judging import Judge
from recurra.pipeline.ahead.linear_fit import LinearFit, fit_linear
from recurra.pipeline.ahead.reading import Dataset, prepare
from recurra.pipeline.run import Run, Trained
from recurra.scoring.forecasts import LEVELS
from recurra.tasks.ahead import AheadTask
from recurra.tasks.ahead.backtest import backtest, rolling_origins
from recurra.tasks.ahead.forecaster import Forecaster
from recurra.tasks.ahead.linear import LinearForecast
from recurra.training.clock import Deadline, now
from recurra.training.state import State

_VALIDATION_WINDOWS, _VALIDATION_VALUES = 6000, 1_000_000
_TRIALS_OF_TIME = 8  # a time limit must leave this many, for one more to be tried
_REFIT_SHARE = 0.25  # of the first training's steps


class _Trial(NamedTuple):
    windows: Windows
    judge: Judge
    linear: LinearFit
    error: float
    seconds: float


def train(run: Run, data: Any, valid_data: Any) -> Trained:
    recipe.check_options(run)
    dataset = prepare(run, data, valid_data)
    windows, judge, linear, _, seconds = _fit_best_framing(run, dataset)
    choices = recipe.choose(run, windows, dataset.covariates)
    forecaster = _forecaster(dataset, choices, windows, linear.model)
    network = _new_network(run, forecaster)
    engine = TorchEngine(network)
    _describe(run, forecaster, network, choices, windows)

    # Scoring and the second linear fit take about as long as the first fit did, each.
    deadline, refit = run.training_deadline.earlier(2 * seconds), choices.refit and valid_data is None
    first_deadline = deadline.share(1 / (1 + _REFIT_SHARE)) if refit else deadline
    state = _fit(run, network, forecaster, windows, choices, judge, first_deadline)
    parts = judge.parts(forecaster, engine)
    forecaster = judge.calibrated(forecaster, parts, blend=choices.blend)
    validation = _without_bands(backtest(forecaster, engine, judge.windows, windows.framing.horizon))
    _note_lack_of_skill(judge, forecaster.blended(parts))

    refit = refit and run.interruption.signal_number is None
    if refit:
        note("Training goes on with the validation steps too, since they are the latest.")
        windows = _training_windows(dataset, windows.framing, dataset.training.panel.ends)
        forecaster = replace(forecaster, linear=fit_linear(windows, judge, run.seed, linear).model)
        if state.best_epoch:
            steps = _REFIT_SHARE * state.history[state.best_epoch - 1]["step"]
            _refit(run, network, forecaster, windows, choices, steps, deadline)
    rows = int((windows.stops - dataset.training.panel.starts).sum())
    task = AheadTask(dataset.layout, forecaster, dataset.seen, dataset.validated)
    return Trained(task, engine, state, validation, rows, refit)


def _fit_best_framing(run: Run, dataset: Dataset) -> _Trial:
    """The linear forecast is quick to fit, so it tries whether a log scale suits the series."""

    def trial(framing: Framing) -> _Trial:
        started = now()
        windows, judge = _training_windows(dataset, framing, dataset.cuts), _judge(dataset, framing, run.split_seed)
        linear = fit_linear(windows, judge, run.split_seed)
        return _Trial(windows, judge, linear, judge.error(judge.each(linear.model.forecast)), now() - started)

    plain, never_negative = trial(dataset.framing), dataset.training.never_negative
    fixed = run.parent or run.settings.recipe == "plain" or not any(never_negative)
    if fixed or run.training_deadline.left < _TRIALS_OF_TIME * plain.seconds:
        return plain
    logged = trial(replace(dataset.framing, logarithmic=never_negative))
    return (plain, logged)[plain.judge.choose([plain.error, logged.error])]


def _training_windows(dataset: Dataset, framing: Framing, stops: np.ndarray) -> Windows:
    """Every origin with a whole lookback before it, or most of a short series. Late ones have less of a horizon."""
    starts = dataset.training.panel.starts
    origins = rolling_origins(starts + np.clip((stops - starts) * 3 // 5, 1, framing.lookback), stops, 1)
    return Windows(dataset.training, framing, dataset.covariates.past_numbers, origins, stops)


def _judge(dataset: Dataset, framing: Framing, seed: int) -> Judge:
    panel = dataset.validation.panel
    origins = rolling_origins(dataset.firsts, panel.ends, framing.horizon)
    if len(origins) < framing.horizon:  # then later origins help too, with what is left of their horizons
        origins = rolling_origins(dataset.firsts, panel.ends, 1)
    most = max(
        32,
        min(_VALIDATION_WINDOWS, _VALIDATION_VALUES // (framing.horizon + framing.lookback // 10))
        // len(dataset.targets),
    )
    origins = np.sort(np.random.default_rng(seed).choice(origins, min(most, len(origins)), replace=False))
    windows = Windows(dataset.validation, framing, dataset.covariates.past_numbers, origins, panel.ends)
    if not len(origins) or not (judge := Judge(windows, dataset.firsts)).values:
        raise DataError(f"{panel.source} has too few values to validate on. Give more of each series.")
    return judge


def _forecaster(dataset: Dataset, choices: recipe.Choices, windows: Windows, linear: LinearForecast) -> Forecaster:
    targets, horizon = len(dataset.targets), windows.framing.horizon
    errors, counts = np.zeros((2, targets, horizon))
    for cut in windows.chunks(windows.sample(max(2000, 100 * targets), np.random.default_rng(0))):
        misses = np.abs(cut.scaled_truth - linear.forecast(cut)).clip(max=5)
        np.add.at(errors, cut.targets, np.nan_to_num(misses))
        np.add.at(counts, cut.targets, ~np.isnan(misses))
    # Far steps have the fewest examples, and are no easier than near ones.
    usual = errors.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(1)
    spread = np.maximum.accumulate((errors + 3 * usual) / (counts + 3), axis=1).clip(1e-4).astype(np.float32)
    return Forecaster(
        framing=windows.framing,
        targets=dataset.targets,
        never_negative=dataset.training.never_negative,
        covariates=dataset.covariates,
        architecture=recipe.architecture(choices, windows, dataset.covariates),
        linear=linear,
        from_linear=choices.blend and choices.from_linear,
        spread=spread,
        share=1.0,
        widening=np.ones((targets, len(LEVELS))),
    )


def _new_network(run: Run, forecaster: Forecaster) -> AheadNetwork:
    network = run.build(AheadNetwork, forecaster.architecture)
    if run.parent:
        network.load_state_dict(to_tensors(run.parent.engine.weights(), torch.device("cpu")))
    run.alter(network, None)
    return network.to(run.device)


def _fit(
    run: Run,
    network: AheadNetwork,
    forecaster: Forecaster,
    windows: Windows,
    choices: recipe.Choices,
    judge: Judge | None,
    deadline: Deadline,
) -> State:
    def validate(judge: Judge) -> tuple[float, dict[str, float]]:
        error = judge.error(judge.parts(forecaster, TorchEngine(network)).network)
        return error, {"valid_loss": error}

    panel = windows.history.panel
    contents = Encoded({"times": panel.times, "values": panel.values, "past": panel.past, "known": panel.known})
    return run.train(
        network,
        contents,
        partial(validate, judge) if judge else None,
        batches=partial(Epoch, forecaster, windows, choices, run.seed, run.device),
        loss=AheadLoss(network, run.device),
        regimen=run.regimen(choices),
        deadline=deadline,
        validation_cost=len(judge.windows) / min(len(windows), choices.windows_an_epoch) / 2 if judge else 0.0,
    )


def _refit(
    run: Run,
    network: AheadNetwork,
    forecaster: Forecaster,
    windows: Windows,
    choices: recipe.Choices,
    steps: float,
    deadline: Deadline,
) -> None:
    """A short and gentle second training. Nothing validates it, but a loss that is not finite undoes it."""
    count = max(1, round(steps)) * choices.batch_size
    epochs = -(-count // len(windows))
    gentle = replace(choices, epochs=epochs, windows_an_epoch=count // epochs, learning_rate=choices.learning_rate / 4)
    with quietly(True):
        _fit(run, network, forecaster, windows, replace(gentle, patience=0), None, deadline)


def _without_bands(scores: dict[str, Any]) -> dict[str, Any]:
    """The bands were fitted to these very steps, so their coverage here would say nothing."""
    for report in [*scores["targets"].values(), *filter(None, [scores.get("overall")])]:
        report["metrics"] = {name: value for name, value in report["metrics"].items() if name in report["network"]}
        report["shown"] = [name for name in report["shown"] if name in report["metrics"]]
        report.pop("tables", None)
    return scores


def _note_lack_of_skill(judge: Judge, forecast: np.ndarray) -> None:
    for name, season in ("the last value", 1), ("the last season", judge.windows.framing.season):
        if not judge.clearly_better(forecast, judge.each(partial(Cut.last_season, season=season))):
            note(f"On the validation steps, the model is not clearly better than repeating {name}.")
            return


def _describe(
    run: Run, forecaster: Forecaster, network: AheadNetwork, choices: recipe.Choices, windows: Windows
) -> None:
    framing, weights = forecaster.framing, sum(weight.numel() for weight in network.parameters())
    season = f"a season of {framing.season:,}" if framing.season > 1 else "no season"
    calendar = f", and the time of {' and '.join(cycles)}" if (cycles := forecaster.covariates.calendar) else ""
    scale = ", on a log scale" * any(framing.logarithmic)
    note(f"Forecast: {framing.horizon:,} steps from the last {framing.lookback:,}{scale}, with {season}{calendar}")
    note(f"Network: {forecaster.architecture.name} over segments of {choices.segment}, {weights:,} weights")
    count = min(len(windows), choices.windows_an_epoch)
    note(f"Training: up to {choices.epochs} epochs of {count:,} windows, {choices.batch_size} a step, on {run.device}")
