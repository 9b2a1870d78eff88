"""The training loop."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from recurra.errors import DataError
from recurra.kernels.backends import prefers_triton
from recurra.notes import note, warn
from recurra.training.clock import Deadline, now
from recurra.training.devices import own_random_numbers
from recurra.training.interruption import Interruption, deferred_signals
from recurra.training.optimizer import Optimizer, Pace
from recurra.training.plan import Plan
from recurra.training.progress import Display, display
from recurra.training.ranks import ranks
from recurra.training.state import Checkpoint, State, Weights
from recurra.training.step import DeviceStep, Loss, Step
from recurra.training.tally import Tally

# () -> a score to minimise, and named figures for the history. With no score, the latest epoch wins.
Validate = Callable[[], tuple[float | None, dict[str, float]]]

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_CHECKS = 0.1
_WORK_BETWEEN_CHECKPOINTS = 50  # times as long as saving one takes
_MOST_WARMUP_STEPS = 100


class Batches(Protocol):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


@dataclass(frozen=True, kw_only=True)
class Regimen:
    epochs: int
    learning_rate: float
    weight_decay: float = 0.0
    clip: float = 1.0
    patience: int = 0
    constant_rate: bool = False
    paces: Mapping[str, Pace] = field(default_factory=dict)
    seed: int = 0
    precision: str = "float32"
    unit: str = "examples"  # what the loss counts


@dataclass(kw_only=True)
class Trainer:
    """Trains `module` and leaves it with its best weights, in eval mode.

    A batch is a dict of tensors that all have the rows on their first axis, so that ranks can share it by rows. With a
    carry, a row must be the same stream in each batch of an epoch.
    """

    module: torch.nn.Module
    batches: Callable[[int], Batches]  # an epoch's batches, by its number from 0
    loss: Loss
    validate: Validate | None
    regimen: Regimen
    interruption: Interruption
    deadline: Deadline = field(default_factory=Deadline)
    checkpoint: Checkpoint | None = None
    # A first guess at the time that validation takes, in epochs, until it has been measured.
    validation_cost: float = 0.05
    validate_first: bool = False
    # The promise that the loss does the same work whenever its tensors have the same shapes, as a CUDA graph would.
    replayable: bool = False
    # For batches of any other kind, which are neither shared nor moved to the module's device.
    opaque_batches: bool = False

    def run(self) -> State:
        regimen = self.regimen
        self._device = next(self.module.parameters()).device
        self._optimizer = Optimizer(
            self.module, weight_decay=regimen.weight_decay, clip=regimen.clip, own=regimen.paces
        )
        self._steps_an_epoch = len(self.batches(0))
        self._validation_seconds = 0.0
        if ranks().count > 1:
            self._align_ranks()
        self._state = state = self._start()
        self._started = self._warm = now()
        self._first_step = state.step
        self._earlier_seconds = state.history[-1]["seconds"] if state.history else 0.0
        self._next_checkpoint = -math.inf
        with display() as shown, deferred_signals(self.interruption), own_random_numbers(self._device):
            self.interruption.worth_saving = True
            step = self._new_step()
            while not state.finished and self.interruption.signal_number is None:
                self._run_epoch(step, shown)
                if self.checkpoint and not state.finished and not self._stopped:
                    self._save_if_due(self.checkpoint)
        if state.out_of_time:
            note(f"The time limit left room for {state.step:,} steps, which ended in epoch {state.epoch}.")
        self.module.load_state_dict(self._best)
        self.module.eval()
        return state

    def _align_ranks(self) -> None:
        # Whole numbers only, since other processors may round the rest otherwise.
        batch = {name: x.cpu().numpy() for name, x in next(iter(self.batches(0))).items() if not x.is_floating_point()}
        shapes = [weight.shape for weight in self.module.parameters()]
        work = self._steps_an_epoch, self.regimen, shapes, [zlib.crc32(x.tobytes()) for x in batch.values()]
        if ranks().largest(ranks().first(work) != work):
            raise DataError("The ranks have different data or options. Give every machine the same files and command.")
        ranks().copy_first(self.module)

    def _new_step(self) -> Step:
        parts = self.loss, self._optimizer, self.regimen.precision
        if self._device.type != "cuda":
            return Step(*parts)
        return DeviceStep(*parts, replay=self.replayable and prefers_triton())

    def _start(self) -> State:
        if resumed := self.checkpoint and self.checkpoint.load(self._device):
            state, groups = resumed
            self.module.load_state_dict(groups["weights"])
            self._best, self._optimizer.state = groups["best"], groups["optimizer"]
            note(f"Resuming after epoch {state.epoch}.")
            return state
        end = self.regimen.epochs * self._steps_an_epoch
        warmup = max(1, min(_MOST_WARMUP_STEPS, end // 20))
        state = State(Plan(self.regimen.learning_rate, end, warmup, self.regimen.constant_rate))
        self._best = self._weights()
        if self.validate and self.validate_first:
            state.best_score = self._validate(self.validate)[0]
        return state

    def _save_if_due(self, checkpoint: Checkpoint) -> None:
        started = now()
        if started >= self._next_checkpoint:
            groups = {"weights": self.module.state_dict(), "best": self._best, "optimizer": self._optimizer.state}
            checkpoint.save(self._state, groups)
            self._next_checkpoint = started + _WORK_BETWEEN_CHECKPOINTS * (now() - started)

    def _run_epoch(self, step: Step, shown: Display) -> None:
        state = self._state
        state.epoch += 1
        # Seeded anew each epoch, so that a resumed run draws the same dropout masks as an unbroken one.
        seeds = np.random.SeedSequence([self.regimen.seed, state.epoch, ranks().own])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.module.train()
        tally = self._take_steps(step, self.batches(state.epoch - 1), shown)
        state.finished |= state.epoch >= self.regimen.epochs
        if not math.isfinite(tally.loss):
            state.finished = True
            kept = f"those of epoch {state.best_epoch}" if state.best_epoch else "the starting ones"
            warn(
                f"The loss was not finite at step {tally.last_step:,}, so training stopped. The best weights, {kept}, "
                "are kept. Lower --learning-rate."
            )
            return
        speed = tally.speed
        record = {"epoch": state.epoch, "step": state.step, "rate": state.plan.rate(state.step - 1)} | tally.record()
        score, figures = self._validate(self.validate) if self.validate else (None, {})
        score = -float(state.epoch) if score is None else score
        record |= figures | {"seconds": self._earlier_seconds + now() - self._started}
        state.history.append(record)
        if math.isfinite(score) and (state.best_score is None or score <= state.best_score):
            improved = state.best_score is None or score < state.best_score
            state.best_score, self._best = score, self._weights()
            state.best_epoch = state.epoch if improved else state.best_epoch
        self._watch_for_plateau()
        shown.finish_epoch(record, speed, last=state.finished)

    def _take_steps(self, step: Step, batches: Iterable[Any], shown: Display) -> Tally:
        state, carry, self._stopped = self._state, None, False
        tally, unread, next_check = Tally(self.regimen.clip, self.regimen.unit, state.step), [], state.step
        self._next_look = now() + _SECONDS_BETWEEN_LOOKS
        for batch in batches:
            figures, carry = step.take(self._own_part(batch), carry, state.step, state.plan.rate(state.step))
            unread.append(figures)
            state.step += 1
            if state.step >= next_check:
                tally.add(step.read(unread))
                unread, next_check = [], state.step + self._check_clock(tally, shown)
                self._stopped = self.interruption.signal_number is not None or not math.isfinite(tally.loss)
            cut_short = state.out_of_time or state.last_step is not None
            state.finished = cut_short and state.step >= state.plan.end
            if state.finished or self._stopped:
                break
        tally.add(step.read(unread))
        return tally

    def _own_part(self, batch: Any) -> Any:
        if ranks().count > 1:
            batch = ranks().share(batch)
        if batch is None or self.opaque_batches or self._device.type == "cpu":
            return batch
        return {name: tensor.to(self._device, non_blocking=True) for name, tensor in batch.items()}

    def _check_clock(self, tally: Tally, shown: Display) -> int:
        """Returns the number of steps until the next check."""
        state, time = self._state, now()
        warm_steps = state.step - self._first_step - 1
        if not warm_steps:
            self._warm, self._next_look = time, time + _SECONDS_BETWEEN_LOOKS
        if time >= min(self._next_look, self.deadline.at):
            left = self._fit_plan_to_clock() * (state.plan.end - state.step)
            shown.show(state.epoch, state.step, state.plan.end, tally.loss, tally.speed, max(0, left))
            self._next_look = now() + _SECONDS_BETWEEN_LOOKS
        if self._device.type == "cpu" and ranks().count == 1:
            return 1
        # A check waits for the GPU and for the other ranks, which must all make it after the same step.
        return max(1, int(warm_steps * _SECONDS_BETWEEN_CHECKS / max(time - self._warm, _SECONDS_BETWEEN_CHECKS)))

    def _fit_plan_to_clock(self) -> float:
        """Move the plan's end to where the time runs out, if that comes first. Returns the seconds a step."""
        state = self._state
        # The first step loads the kernels, which says nothing of the others.
        seconds_a_step = (now() - self._warm) / (state.step - self._first_step - 1 or 1) + 1e-9
        if self.deadline.at < math.inf:
            guess = min(
                self.validation_cost * self._steps_an_epoch * seconds_a_step, (self.deadline.at - self._warm) / 8
            )
            validation = self._validation_seconds or guess
            # One validation ends the last epoch, and the caller scores the best weights once more.
            affordable = state.step + max(0, int((self.deadline.left - 2 * validation) / seconds_a_step))
            planned = state.last_step or self.regimen.epochs * self._steps_an_epoch
            state.out_of_time = affordable < planned
            state.plan.end_at(min(affordable, planned), state.step)
        return seconds_a_step

    def _watch_for_plateau(self) -> None:
        """After `patience` epochs without gain, decay over one more epoch, which often gives the best score."""
        state, patience = self._state, self.regimen.patience
        shortens = state.last_step is None and (self.regimen.constant_rate or state.epoch + 1 < self.regimen.epochs)
        if patience and shortens and not state.finished and state.epoch - state.best_epoch >= patience:
            note(f"No gain since epoch {state.best_epoch}: stopping early.")
            state.last_step = min(state.plan.end, state.step + self._steps_an_epoch)
            state.plan.end_at(state.last_step, state.step)
            state.finished = self.regimen.constant_rate

    def _validate(self, validate: Validate) -> tuple[float | None, dict[str, float]]:
        started = now()
        self.module.eval()
        with torch.no_grad():
            result = ranks().first(validate())
        self._validation_seconds = now() - started
        return result

    def _weights(self) -> Weights:
        return {name: tensor.clone() for name, tensor in self.module.state_dict().items()}
