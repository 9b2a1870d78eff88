"""What language models, translation and captions do alike: train, validate, and perhaps train again on all rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from recurra.batching import Encoded
from recurra.data.scratch import in_parts
from recurra.engines.pytorch import TorchEngine, round_tables
from recurra.networks.generative import Batch, GenerativeNetwork
from recurra.notes import note, quietly
from recurra.pipeline.generative import recipe
from recurra.pipeline.generative.recipe import Choices
from recurra.pipeline.refit import is_sound, plan_refit, starts_refit
from recurra.pipeline.run import Run, Trained
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.training.clock import Deadline, now
from recurra.training.state import State
from recurra.training.trainer import Batches, Validate


@dataclass(frozen=True)
class Lesson:
    """Training rows, and all that was fitted to them."""

    task: LanguageTask | ConditionalTask
    choices: Choices
    network: GenerativeNetwork
    rows: int
    batches: Callable[[int], Batches]
    data: Encoded  # what the batches are cut from


class Job(Protocol):
    spare_rows: int  # held out for validation by us, and so free for a refit

    def lesson(self, validated: Choices | None) -> Lesson:
        """On the training rows or, once some choices are `validated`, with those on all rows."""

    def validator(self, lesson: Lesson) -> Validate: ...

    def report(self, lesson: Lesson) -> dict[str, Any]:
        """The validation scores, as `evaluate` lays them out."""


def train_job(run: Run, job: Job) -> Trained:
    started = now()
    lesson = job.lesson(None)
    validate, choices, tokenizer = job.validator(lesson), lesson.choices, lesson.task.text_input.tokenizer
    weights = sum(weight.numel() for weight in lesson.network.parameters())
    note(f"Tokens: {len(tokenizer.pieces):,} {tokenizer.unit}s")
    note(f"Network: {lesson.task.architecture.name}, {weights:,} weights")
    note(f"Training: up to {choices.epochs} epochs, {choices.batch_size} rows a step, on {run.device}")
    refit, deadline = plan_refit(run, choices.refit and job.spare_rows > 0, now() - started)
    state = _train(run, lesson, validate, deadline.earlier(choices.scoring_seconds))
    validation = job.report(lesson)
    kept = lesson
    if refit and starts_refit(run, state, lesson.rows + job.spare_rows):
        with quietly(True):
            second = job.lesson(choices.for_refit(state))
            second_state = _train(run, second, None, run.training_deadline)
        if is_sound(state, second_state):
            kept = second
    return Trained(kept.task, TorchEngine(kept.network), state, validation, kept.rows, kept is not lesson)


@torch.no_grad()
def new_network(run: Run, task: LanguageTask | ConditionalTask, targets: np.ndarray) -> GenerativeNetwork:
    """From the `--init-from` model, or else one that predicts each of the `targets` as often as it occurs."""
    network = run.build(GenerativeNetwork, task.architecture)
    if run.parent:
        network.load_state_dict({name: torch.tensor(array) for name, array in run.parent.engine.weights().items()})
    else:
        size = task.architecture.vocabulary
        counts = np.log(sum(np.bincount(targets[part], minlength=size) for part in in_parts(len(targets))) + 0.1)
        network.embedding.bias.copy_(torch.from_numpy(counts - counts.mean()))
    run.alter(network, task.text_input)
    return network.to(run.device)


def loss_of(network: GenerativeNetwork, smoothing: float) -> Any:
    def loss(batch: Batch, carry: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Only running text has `keep`, which is 0 where a row's state starts afresh."""
        h = None if carry is None else carry * batch["keep"][:, None, None, None]
        total, h = network.loss(batch, h, smoothing)
        return total, batch["teacher.lengths"].sum(), h if "keep" in batch else None

    return loss


def _train(run: Run, lesson: Lesson, validate: Validate | None, deadline: Deadline) -> State:
    state = run.train(
        lesson.network,
        lesson.data,
        validate,
        batches=lesson.batches,
        loss=loss_of(lesson.network, lesson.choices.smoothing),
        regimen=recipe.regimen(run, lesson.choices),
        deadline=deadline,
    )
    round_tables(lesson.network)
    return state
