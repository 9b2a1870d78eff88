"""Training for the many-to-many shape."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from recurra.batching import Encoded
from recurra.engines.pytorch import TorchEngine, round_tables
from recurra.model import Model
from recurra.networks.stepwise import StepwiseNetwork
from recurra.notes import note, quietly
from recurra.pipeline.refit import is_sound, plan_refit, starts_refit
from recurra.pipeline.run import Run, Trained
from recurra.pipeline.stepwise import recipe
from recurra.pipeline.stepwise.batches import Head, StepLoss, batches_of, with_targets
from recurra.pipeline.stepwise.examples import prepare
from recurra.pipeline.stepwise.learner import Learner
from recurra.pipeline.stepwise.series import SeriesLearner
from recurra.pipeline.stepwise.text import TextLearner
from recurra.tasks.stepwise.running import run_steps
from recurra.training.clock import Deadline, now
from recurra.training.state import State


def train(run: Run, data: Any, valid_data: Any) -> Trained:
    recipe.check_options(run)
    examples = prepare(run, data, valid_data)
    kind: Callable[..., Learner] = TextLearner if examples.is_text else SeriesLearner
    started = now()
    learner = kind(run, examples, examples.train)
    network, valid, choices = _new_network(run, learner), learner.encode(examples.valid), learner.choices
    _describe(run, network, learner)
    preparation = now() - started

    refit, first_deadline = plan_refit(run, examples.everything is not None and choices.refit, preparation)
    state = _train_network(run, choices, learner, network, valid, first_deadline)
    targets, reports = learner.calibrate(run_steps(TorchEngine(network), valid, network.architecture))

    learned = examples.train
    if refit and examples.everything and starts_refit(run, state, len(examples.everything.table)):
        with quietly(True):
            again = kind(run, examples, examples.everything, learner)
            second = _new_network(run, again)
            ended = _train_network(run, choices.for_refit(state), again, second, None, run.training_deadline)
        if is_sound(state, ended):
            learner, network, learned = again, second, examples.everything

    task, validation = learner.task(targets, network), {"rows": int(examples.scored.sum()), "targets": reports}
    return Trained(task, TorchEngine(network), state, validation, len(learned.table), learned is not examples.train)


@torch.no_grad()
def _new_network(run: Run, learner: Learner) -> StepwiseNetwork:
    bias = np.concatenate([head.bias for head in learner.heads])
    architecture = recipe.architecture(learner.choices, output_width=len(bias), **learner.sizes)
    network = run.build(StepwiseNetwork, architecture, learner.choices.embedding_std)
    network.head.bias.copy_(torch.from_numpy(bias))
    if run.parent:
        _inherit(network, learner.heads, run.parent)
    learner.prime(network)
    run.alter(network, learner.text_input)
    return network.to(run.device)


def _inherit(network: StepwiseNetwork, heads: list[Head], parent: Model) -> None:
    """Everything but the outputs, and of those the ones that mean the same in both models."""
    weights = {name: torch.tensor(array).float() for name, array in parent.engine.weights().items()}
    shared = {name: weight for name, weight in weights.items() if not name.startswith(("head.", "linear."))}
    network.load_state_dict(shared, strict=False)
    before = parent.task.output_names  # type: ignore[attr-defined]
    # A lone target may have another column's name.
    if len(before) == len(heads) == 1:
        before = {heads[0].column: next(iter(before.values()))}
    places = {key: place for place, key in enumerate((column, name) for column in before for name in before[column])}
    for place, key in enumerate((head.column, name) for head in heads for name in head.names):
        if key in places:
            network.head.weight[place] = weights["head.weight"][places[key]]
            network.head.bias[place] = weights["head.bias"][places[key]]


def _train_network(
    run: Run,
    choices: recipe.Choices,
    learner: Learner,
    network: StepwiseNetwork,
    valid: Encoded | None,
    deadline: Deadline,
) -> State:
    def validate() -> tuple[float, dict[str, float]]:
        assert valid is not None
        outputs = run_steps(TorchEngine(network), valid, network.architecture)
        return learner.judge(outputs) if np.isfinite(outputs["network"]).all() else (np.nan, {})

    data = with_targets(learner.encoded, learner.heads, learner.truths)
    state = run.train(
        network,
        data,
        validate if valid else None,
        batches=batches_of(
            data,
            size=choices.batch_size,
            window=choices.window,
            causal=not choices.bidirectional,
            seed=run.seed,
            device=run.device,
            vary=learner.vary if choices.level_noise or choices.noise else None,
        ),
        loss=StepLoss(network, learner.heads, choices.adversarial, choices.smoothing),
        regimen=recipe.regimen(run, choices),
        deadline=deadline,
        validation_cost=valid.costs.sum() / learner.encoded.costs.sum() / 2 if valid else 0.0,
    )
    round_tables(network)
    return state


def _describe(run: Run, network: StepwiseNetwork, learner: Learner) -> None:
    choices, architecture = learner.choices, network.architecture
    weights = sum(weight.numel() for name, weight in network.named_parameters() if not name.startswith("linear."))
    note(f"Network: {architecture.name}, {weights:,} weights" + ", causal" * (not architecture.bidirectional))
    unit = f"windows of {choices.window}" if learner.encoded.longest > choices.window else "sequences"
    note(f"Training: up to {choices.epochs} epochs, {choices.batch_size} {unit} a step, on {run.device}")
