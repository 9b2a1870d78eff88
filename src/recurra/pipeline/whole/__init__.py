"""Training for the many-to-one shape."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from recurra.architecture import Architecture, FrameLayout
from recurra.engines.pytorch import TorchEngine, round_tables
from recurra.errors import DataError
from recurra.features.schema import Field, Inputs
from recurra.networks.whole import WholeNetwork
from recurra.notes import note, quietly
from recurra.pipeline.judging import judge
from recurra.pipeline.refit import is_sound, plan_refit, starts_refit
from recurra.pipeline.run import Run, Trained
from recurra.pipeline.targets import choose_metrics
from recurra.pipeline.whole import recipe
from recurra.pipeline.whole.batches import WholeLoss, shuffled, with_targets
from recurra.pipeline.whole.examples import Dataset, Examples, prepare
from recurra.pipeline.whole.first_weights import new_network
from recurra.pipeline.whole.inputs import FittedInputs, fit_inputs
from recurra.pipeline.whole.linear_branch import LinearBranch, Rows, fit_linear_branch
from recurra.tasks.readout import Target
from recurra.tasks.targeted import by_target, check_threshold, note_unusable_rows
from recurra.tasks.whole import WholeTask, cut_and_tell, run_in_batches
from recurra.training.clock import Deadline, now
from recurra.training.state import State


@dataclass(frozen=True)
class _Fit:
    """A network, trained on some rows, and all that was fitted to them."""

    inputs: Inputs
    linear: LinearBranch
    architecture: Architecture
    network: WholeNetwork
    state: State


def train(run: Run, data: Any, valid_data: Any) -> Trained:
    settings = run.settings
    recipe.check_options(run)
    dataset = prepare(run, data, valid_data)
    fields = dataset.targets
    metrics = choose_metrics(fields, settings.metric)
    check_threshold(fields, settings.threshold)

    started = now()
    fitted = fit_inputs(run, dataset.train, dataset.columns.inputs)
    train, valid = (_encode(run, fitted.inputs, fields, part) for part in (dataset.train, dataset.valid))
    _check_targets(dataset, train, valid)
    choices, frames = recipe.choose(run, fitted, train.encoded), recipe.frame_layouts(run, fitted.inputs, train.encoded)
    linear = fit_linear_branch(settings, fitted.inputs, fields, train, valid)
    preparation = now() - started
    valid = replace(valid, encoded=valid.encoded.cut(choices.max_length)[0])

    refit, first_deadline = plan_refit(run, dataset.everything is not None and choices.refit, preparation)
    fit = _train_network(run, choices, frames, fitted, fields, linear, train, valid, first_deadline)

    assert linear.valid_outputs is not None
    outputs = {**run_in_batches(TorchEngine(fit.network), valid.encoded), "linear": linear.valid_outputs}
    targets, reports = [], {}
    for field, metric, raw, truth in zip(fields, metrics, by_target(fields, outputs), valid.truths, strict=True):
        target = Target.fit(field, raw, truth, blend=choices.blend, metric=metric, threshold=settings.threshold)
        targets.append(target)
        if truth.present.any():
            reports[field.column] = target.report(target.cross_fitted(raw, truth, settings.threshold), truth)
    state = fit.state

    learned = dataset.train
    if refit and dataset.everything and starts_refit(run, state, len(dataset.everything)):
        with quietly(True):
            fitted = fit_inputs(run, dataset.everything, dataset.columns.inputs, fitted.inputs)
            everything = _encode(run, fitted.inputs, fields, dataset.everything)
            linear = fit_linear_branch(settings, fitted.inputs, fields, everything, linear)
            second = _train_network(
                run, choices.for_refit(state), frames, fitted, fields, linear, everything, None, run.training_deadline
            )
        if is_sound(state, second.state):
            fit, learned = second, dataset.everything

    task = WholeTask(dataset.layout, fit.inputs, fit.linear.inputs, targets, fit.architecture, dataset.seen)
    validation = {"rows": len(dataset.valid), "targets": reports}
    return Trained(task, TorchEngine(fit.network), state, validation, len(learned), learned is not dataset.train)


def _train_network(
    run: Run,
    choices: recipe.Choices,
    frames: list[FrameLayout],
    fitted: FittedInputs,
    fields: list[Field],
    linear: LinearBranch,
    train: Rows,
    valid: Rows | None,
    deadline: Deadline,
) -> _Fit:
    inputs, encoded = fitted.inputs, cut_and_tell(train.encoded, choices.max_length)
    architecture = recipe.architecture(choices, inputs, frames, *linear.weight.shape)
    network = new_network(run, architecture, choices.embedding_std, fitted, fields, linear)
    _describe(network, architecture, inputs, choices, run)
    data = with_targets(encoded, fields, train.truths)
    augment = {f"frames{i}": own.kind for i, own in enumerate(inputs.frames) if choices.augment}
    state = run.train(
        network,
        data,
        partial(_validate, run, TorchEngine(network), fields, valid) if valid else None,
        batches=shuffled(data, size=choices.batch_size, seed=run.seed, augment=augment, device=run.device),
        loss=WholeLoss(network, fields, choices.adversarial),
        regimen=recipe.regimen(run, choices),
        deadline=deadline,
        validation_cost=valid.encoded.costs.sum() / encoded.costs.sum() / 2 if valid else 0.0,
    )
    round_tables(network)
    return _Fit(inputs, linear, architecture, network, state)


def _encode(run: Run, inputs: Inputs, fields: list[Field], examples: Examples) -> Rows:
    max_length = run.settings.max_length or (run.parent.task.architecture.max_length if run.parent else None)
    encoded = inputs.encode(examples.table, examples.texts, max_length)
    return Rows(examples, encoded, [field.truth(examples.table) for field in fields])


def _check_targets(dataset: Dataset, train: Rows, valid: Rows) -> None:
    for field, train_truth, valid_truth in zip(dataset.targets, train.truths, valid.truths, strict=True):
        if not train_truth.known.any():
            raise DataError(f"{train.examples.table.source} has too few rows with a {field.column!r}. Add some.")
        note_unusable_rows(field, valid_truth)


def _validate(run: Run, engine: TorchEngine, fields: list[Field], valid: Rows) -> tuple[float, dict[str, float]]:
    outputs = run_in_batches(engine, valid.encoded)
    if not np.isfinite(outputs["network"]).all():
        return np.nan, {}
    return judge(run.settings, fields, choose_metrics(fields, run.settings.metric), outputs, valid.truths)


def _describe(
    network: WholeNetwork, architecture: Architecture, inputs: Inputs, choices: recipe.Choices, run: Run
) -> None:
    if inputs.text:
        tokens = len(inputs.text.tokenizer.pieces)
        ngrams = f" and {inputs.text.table_size - tokens:,} n-grams" if inputs.text.ngrams else ""
        note(f"Tokens: {tokens:,} {inputs.text.tokenizer.unit}s{ngrams}")
    weights = sum(weight.numel() for name, weight in network.named_parameters() if not name.startswith("linear."))
    pooling = f", {architecture.pooling} pooling" if network.readers else ""
    note(f"Network: {architecture.name}{pooling}, {weights:,} weights")
    note(f"Training: up to {choices.epochs} epochs, {choices.batch_size} rows a step, on {run.device}")
