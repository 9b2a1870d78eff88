"""Training batches of sequences that may be of any length, and the loss on one of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recurra.batching import Encoded
from recurra.features.truth import Truth
from recurra.networks.losses import summed_loss
from recurra.networks.stepwise import Batch, StepwiseNetwork
from recurra.scoring.mixing import Loss
from recurra.sequences import Ragged, runs
from recurra.tasks.stepwise.running import steps_of
from recurra.training.adversarial import pushed
from recurra.training.batches import Shuffled, Vary
from recurra.training.trainer import Batches


@dataclass(frozen=True)
class Head:
    """One target's share of the network's outputs."""

    column: str
    loss: Loss
    names: list[str]  # what each output means, by which a later model takes it over
    bias: np.ndarray


def with_targets(encoded: Encoded, heads: Sequence[Head], truths: Sequence[Truth]) -> Encoded:
    """Each target as the loss takes it, beside a weight of zero for the steps that lack it."""
    steps, columns = steps_of(encoded), {}
    for index, (head, truth) in enumerate(zip(heads, truths, strict=True)):
        values = np.where(truth.known, truth.values, 0).astype(np.int64 if head.loss == "softmax" else np.float32)
        columns[f"target{index}"] = steps.with_values(values)
        columns[f"target{index}.weights"] = steps.with_values(truth.known.astype(np.float32))
    return encoded | Encoded(columns)


def batches_of(
    data: Encoded, *, size: int, window: int, causal: bool, seed: int, device: torch.device, vary: Vary | None
) -> Callable[[int], Batches]:
    """Whole sequences where they fit the `window`. Longer ones are cut, at other places in each epoch."""
    if data.longest <= window:
        return Shuffled(data, size, seed, device, vary)

    def epoch(number: int) -> Batches:
        random = np.random.default_rng([seed, number])
        windows, firsts = _cut(data, window, random)
        if causal:
            return Lanes(windows, firsts, size, window, random, vary)
        return Shuffled(windows, size, seed, device, vary)(number)

    return epoch


def _cut(data: Encoded, window: int, random: np.random.Generator) -> tuple[Encoded, np.ndarray]:
    """The same steps as windows, and the number of each sequence's first window."""
    steps = steps_of(data)
    skipped = random.integers(window, size=len(steps)) * (steps.lengths > window)
    counts = -(-(steps.lengths + skipped) // window)
    within = runs(np.zeros_like(counts), counts) * window - np.repeat(skipped, counts)
    offsets = np.append(np.repeat(steps.offsets[:-1], counts) + within.clip(min=0), steps.offsets[-1])
    windows = Encoded({name: Ragged(data.ragged(name).values, offsets) for name in data.columns})
    return windows, np.cumsum(counts) - counts


class Lanes:
    """An epoch in which a batch's row goes on where it stopped in the batch before, unless it is marked `fresh`."""

    def __init__(
        self,
        windows: Encoded,
        firsts: np.ndarray,
        size: int,
        window: int,
        random: np.random.Generator,
        vary: Vary | None,
    ) -> None:
        self._windows, self._window, self._random, self._vary = windows, window, random, vary
        shuffled = random.permutation(len(firsts))
        order = runs(firsts[shuffled], np.diff(firsts, append=len(windows))[shuffled])
        # The last lane is filled up from the start of the first.
        lanes = min(size, len(order))
        self._order = np.resize(np.roll(order, random.integers(len(order))), (lanes, -(-len(order) // lanes))).T
        self._fresh = np.isin(self._order, firsts)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Batch]:
        for rows, fresh in zip(self._order, self._fresh, strict=True):
            arrays = {"fresh": fresh}
            for name in self._windows.columns:
                arrays[name], arrays[f"{name}.lengths"] = self._windows.ragged(name).pad(rows, self._window)
            if self._vary:
                self._vary(arrays, self._random)
            yield {name: torch.as_tensor(array) for name, array in arrays.items()}


@dataclass
class StepLoss:
    network: StepwiseNetwork
    heads: Sequence[Head]
    adversarial: float
    smoothing: float

    def __call__(self, batch: Batch, carry: Batch | None) -> tuple[Tensor, Tensor, Batch | None]:
        state = carry and {name: part * ~batch["fresh"][:, None, None] for name, part in carry.items()}
        steps, context_state = self.network.embed(batch, state)
        if self.adversarial:
            probe = steps.detach().requires_grad_()
            [gradient] = torch.autograd.grad(self._total(probe, batch, state)[0], probe)
            steps = pushed(steps, gradient, self.adversarial)
        total, state = self._total(steps, batch, state)
        return total, self.network.lengths(batch).sum(), {**state, **context_state} if "fresh" in batch else None

    def _total(self, steps: Tensor, batch: Batch, state: Batch | None) -> tuple[Tensor, Batch]:
        outputs, state = self.network.read(steps, self.network.lengths(batch), state)
        parts, losses = outputs.flatten(0, 1).split([len(head.names) for head in self.heads], dim=1), []
        for index, (head, part) in enumerate(zip(self.heads, parts, strict=True)):
            truth, weights = batch[f"target{index}"].flatten(), batch[f"target{index}.weights"].flatten()
            truth = truth if head.loss == "softmax" else truth[:, None]
            losses.append(summed_loss(head.loss, part, truth, weights, self.smoothing))
        return sum(losses[1:], losses[0]), state
