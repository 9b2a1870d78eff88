"""Training for the ahead shape."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from recurra.batching import Encoded
from recurra.engines.pytorch import TorchEngine, to_tensors
from recurra.errors import DataError
from recurra.features.windows import Windows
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
from recurra.training.devices import own_random_numbers
from recurra.training.state import State
from recurra.training.trainer import Trainer

_VALIDATION_WINDOWS, _VALIDATION_VALUES = 6000, 1_000_000
_REFIT_SHARE = 0.25  # of the first training's steps


def train(run: Run, data: Any, valid_data: Any) -> Trained:
    recipe.check_options(run, has_valid=valid_data is not None)
    dataset = prepare(run, data, valid_data)
    if run.writer and not run.settings.resume:
        run.writer.clear_resume_state()
    started = now()
    dataset, judge, linear = _fit_on_the_better_scale(run, dataset)
    windows = _training_windows(dataset, dataset.cuts)
    choices = recipe.choose(run, windows, dataset.covariates)
    forecaster = _forecaster(dataset, choices, windows, linear.model)
    network = _new_network(run, forecaster)
    engine = TorchEngine(network)
    _describe(run, forecaster, network, choices, windows)

    # Scoring and the second linear fit take about as long as the first fit did.
    deadline, refit = run.training_deadline.earlier(now() - started), choices.refit and valid_data is None
    first_deadline = deadline.share(1 / (1 + _REFIT_SHARE)) if refit else deadline
    state = _fit(run, network, forecaster, windows, choices, judge, first_deadline)
    if state.out_of_time:
        note(f"The time limit left room for {state.step:,} steps, which ended in epoch {state.epoch}.")
    parts = judge.parts(forecaster, engine)
    forecaster = judge.calibrated(forecaster, parts)
    validation = _without_bands(backtest(forecaster, engine, judge.windows, dataset.framing.horizon))
    _note_lack_of_skill(judge, forecaster.blended(parts))
    facts = {"rows": int((dataset.cuts - dataset.training.panel.starts).sum()), "epochs": state.epoch, "refit": False}

    if refit and run.interruption.signal_number is None:
        note("Training goes on with the validation steps too, since they are the latest.")
        windows = _training_windows(dataset, dataset.training.panel.ends)
        forecaster = replace(forecaster, linear=fit_linear(windows, linear.penalties, run.seed).model)
        if state.best_epoch:
            steps = _REFIT_SHARE * state.history[state.best_epoch - 1]["step"]
            _refit(run, network, forecaster, windows, choices, steps, deadline)
        facts |= {"rows": int(dataset.training.panel.lengths.sum()), "refit": True}
    task = AheadTask(dataset.layout, forecaster, dataset.seen)
    return Trained(task, engine, state.history, validation, facts | {"best_epoch": state.best_epoch})


def _fit_on_the_better_scale(run: Run, dataset: Dataset) -> tuple[Dataset, Judge, LinearFit]:
    """Where the linear forecast does better on logarithms, the targets that are never negative are read as those."""
    datasets, never_negative = [dataset], dataset.training.never_negative
    if any(never_negative) and not run.parent and run.settings.recipe != "plain":
        datasets.append(replace(dataset, framing=replace(dataset.framing, logarithmic=never_negative)))
    fits, errors = [], []
    for candidate in datasets:
        judge = _judge(candidate, run.seed)
        linear = fit_linear(_training_windows(candidate, candidate.cuts), judge, run.seed)
        fits.append((candidate, judge, linear))
        errors.append(judge.error(np.concatenate([linear.model.forecast(cut) for cut in judge.windows.chunks()])))
    return fits[judge.choose(errors)]


def _training_windows(dataset: Dataset, stops: np.ndarray) -> Windows:
    """Every origin with a whole lookback before it, or half of a short series. Late ones have less of a horizon."""
    starts, framing = dataset.training.panel.starts, dataset.framing
    origins = rolling_origins(starts + np.clip((stops - starts) // 2, 1, framing.lookback), stops, 1)
    return Windows(dataset.training, framing, dataset.covariates.past_numbers, origins, stops)


def _judge(dataset: Dataset, seed: int) -> Judge:
    panel, horizon = dataset.validation.panel, dataset.framing.horizon
    origins = rolling_origins(dataset.firsts, panel.ends, horizon)
    most = max(32, min(_VALIDATION_WINDOWS, _VALIDATION_VALUES // horizon) // len(dataset.targets))
    origins = np.sort(np.random.default_rng(seed).choice(origins, min(most, len(origins)), replace=False))
    windows = Windows(dataset.validation, dataset.framing, dataset.covariates.past_numbers, origins, panel.ends)
    if not len(origins) or not (judge := Judge(windows, dataset.firsts)).values:
        raise DataError(f"{panel.source} has too few values to validate on. Give more of each series.")
    return judge


def _forecaster(dataset: Dataset, choices: recipe.Choices, windows: Windows, linear: LinearForecast) -> Forecaster:
    targets, horizon = len(dataset.targets), dataset.framing.horizon
    errors, counts = np.zeros((2, targets, horizon))
    for cut in windows.chunks(windows.sample(max(2000, 100 * targets), np.random.default_rng(0))):
        misses = np.abs(cut.scaled_truth - linear.forecast(cut)).clip(max=5)
        np.add.at(errors, cut.targets, np.nan_to_num(misses))
        np.add.at(counts, cut.targets, ~np.isnan(misses))
    # Far steps have the fewest examples, and are no easier than near ones.
    usual = errors.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(1)
    spread = np.maximum.accumulate((errors + 3 * usual) / (counts + 3), axis=1).clip(1e-4).astype(np.float32)
    return Forecaster(
        framing=dataset.framing,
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
    with own_random_numbers(run.device):
        torch.manual_seed(run.seed)
        network = AheadNetwork(forecaster.architecture)
    if run.parent:
        network.load_state_dict(to_tensors(run.parent.engine.weights(), torch.device("cpu")))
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
    return Trainer(
        module=network,
        batches=partial(Epoch, forecaster, windows, choices, run.seed, run.device),
        loss=AheadLoss(network, run.device),
        validate=judge and partial(validate, judge),
        regimen=recipe.regimen(run, choices),
        interruption=run.interruption,
        deadline=deadline,
        checkpoint=run.checkpoint("first" if judge else "refit", contents),
        validation_cost=len(judge.windows) / min(len(windows), choices.windows_an_epoch) / 2 if judge else 0.0,
        validate_first=judge is not None and run.parent is not None,
    ).run()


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
        if not judge.clearly_better(
            forecast, np.concatenate([cut.last_season(season) for cut in judge.windows.chunks()])
        ):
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
