"""The training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from recurra.notes import note, warn
from recurra.training.clock import Deadline, now
from recurra.training.devices import own_random_numbers
from recurra.training.interruption import Interruption, deferred_signals
from recurra.training.optimizer import Optimizer, Pace
from recurra.training.plan import Plan
from recurra.training.progress import Display, display
from recurra.training.state import Checkpoint, State, Weights

# (batch, carry) -> the batch's summed loss, the number of things summed, and the carry for the next batch.
Loss = Callable[[Any, Any], tuple[Tensor, Tensor | float, Any]]
# () -> a score to minimise, and named figures for the history.
Validate = Callable[[], tuple[float, dict[str, float]]]

_SECONDS_BETWEEN_LOOKS = 0.2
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


@dataclass(kw_only=True)
class Trainer:
    """Trains `module` and leaves it with its best weights, in eval mode."""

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

    def run(self) -> State:
        regimen = self.regimen
        self._device = next(self.module.parameters()).device
        self._optimizer = Optimizer(
            self.module, weight_decay=regimen.weight_decay, clip=regimen.clip, own=regimen.paces
        )
        self._steps_an_epoch = len(self.batches(0))
        self._validation_seconds = 0.0
        self._state = state = self._start()
        self._started = self._warm = now()
        self._first_step = state.step
        self._earlier_seconds = state.history[-1]["seconds"] if state.history else 0.0
        self._next_checkpoint = -math.inf
        with display() as shown, deferred_signals(self.interruption), own_random_numbers(self._device):
            while not state.finished and self.interruption.signal_number is None:
                self._run_epoch(shown)
                if self.checkpoint and not state.finished and self.interruption.signal_number is None:
                    self._save_if_due(self.checkpoint)
        self.module.load_state_dict(self._best)
        self.module.eval()
        return state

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

    def _run_epoch(self, shown: Display) -> None:
        state = self._state
        state.epoch += 1
        # Seeded anew each epoch, so that a resumed run draws the same dropout masks as an unbroken one.
        torch.manual_seed(int(np.random.SeedSequence([self.regimen.seed, state.epoch]).generate_state(1)[0]))
        self.module.train()
        tally = self._take_steps(self.batches(state.epoch - 1), shown)
        state.finished |= state.epoch >= self.regimen.epochs
        if not math.isfinite(tally.loss):
            state.finished = True
            kept = f"those of epoch {state.best_epoch}" if state.best_epoch else "the starting ones"
            warn(
                f"The loss was not finite at step {state.step:,}, so training stopped. The best weights, {kept}, "
                "are kept. Lower --learning-rate."
            )
            return
        speed = tally.speed
        record = {"epoch": state.epoch, "step": state.step, "rate": state.plan.rate(state.step - 1)} | tally.record()
        score, figures = self._validate(self.validate) if self.validate else (-float(state.epoch), {})
        record |= figures | {"seconds": self._earlier_seconds + now() - self._started}
        state.history.append(record)
        if math.isfinite(score) and (state.best_score is None or score <= state.best_score):
            improved = state.best_score is None or score < state.best_score
            state.best_score, self._best = score, self._weights()
            state.best_epoch = state.epoch if improved else state.best_epoch
        self._watch_for_plateau()
        shown.finish_epoch(record, speed, last=state.finished)

    def _take_steps(self, batches: Iterable[Any], shown: Display) -> "_Tally":
        state, tally, carry = self._state, _Tally(self.regimen.clip), None
        next_look = now() + _SECONDS_BETWEEN_LOOKS
        low = self.regimen.precision == "bfloat16"
        precision = torch.autocast(self._device.type, torch.bfloat16) if low else nullcontext()
        for batch in batches:
            with precision:
                total, count, carry = self.loss(batch, carry)
            carry = detached(carry)
            if count:
                total.backward()
                norm = self._optimizer.step(state.step, state.plan.rate(state.step), float(count))
                tally.add(total.item(), float(count), norm)
            state.step += 1
            if state.step == self._first_step + 1:
                self._warm, next_look = now(), now() + _SECONDS_BETWEEN_LOOKS
            if now() >= min(next_look, self.deadline.at):
                seconds_a_step = self._fit_plan_to_clock()
                left = (state.plan.end - state.step) * seconds_a_step
                shown.show(state.epoch, state.step, state.plan.end, tally.loss, tally.speed, max(0, left))
                next_look = now() + _SECONDS_BETWEEN_LOOKS
            cut_short = state.out_of_time or state.last_step is not None
            state.finished = cut_short and state.step >= state.plan.end
            if state.finished or not math.isfinite(tally.loss) or self.interruption.signal_number is not None:
                break
        return tally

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

    def _validate(self, validate: Validate) -> tuple[float, dict[str, float]]:
        started = now()
        self.module.eval()
        with torch.no_grad():
            result = validate()
        self._validation_seconds = now() - started
        return result

    def _weights(self) -> Weights:
        return {name: tensor.clone() for name, tensor in self.module.state_dict().items()}


class _Tally:
    """One epoch's running sums."""

    def __init__(self, clip: float) -> None:
        self._clip, self._started = clip, now()
        self._total = self._count = self._norms = 0.0
        self._steps = self._clipped = 0

    def add(self, total: float, count: float, gradient_norm: float) -> None:
        # A gradient that is not finite has spoilt the weights, even where the loss still was.
        self._total += total if math.isfinite(gradient_norm) else math.nan
        self._count += count
        self._norms += gradient_norm
        self._steps += 1
        self._clipped += 0 < self._clip < gradient_norm

    @property
    def loss(self) -> float:
        return self._total / (self._count or 1)

    @property
    def speed(self) -> str:
        return f"{self._count / max(now() - self._started, 1e-9):,.0f} examples/s"

    def record(self) -> dict[str, float]:
        steps = self._steps or 1
        return {"loss": self.loss, "gradient_norm": self._norms / steps, "clipped": self._clipped / steps}


def detached(carry: Any) -> Any:
    """The carry without its history, so that gradients stop at the batch's edge."""
    return carry if carry is None else torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, carry)
