"""An epoch's training batches, and the loss on one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recurra.batching import Encoded
from recurra.features.augment import vary_frames
from recurra.features.schema import Field
from recurra.features.truth import Truth
from recurra.networks.losses import summed_loss
from recurra.networks.whole import Batch, Embedded, WholeNetwork
from recurra.tasks.targeted import output_slices
from recurra.training.adversarial import pushed
from recurra.training.batches import Shuffled

# The push goes to the few steps that decide, so past this length it must not grow with the row.
_PUSHED_STEPS = 24


def with_targets(encoded: Encoded, fields: Sequence[Field], truths: Sequence[Truth]) -> Encoded:
    """Each target as the loss takes it, beside a weight of zero for the rows that lack it."""
    arrays = {}
    for index, (field, truth) in enumerate(zip(fields, truths, strict=True)):
        if field.loss == "softmax":
            arrays[f"target{index}"] = np.where(truth.known, truth.values, 0)
        else:
            arrays[f"target{index}"] = truth.values.reshape(len(encoded), -1).astype(np.float32)
        arrays[f"target{index}.weights"] = truth.known.astype(np.float32)
    return encoded | Encoded(arrays)


def shuffled(data: Encoded, *, size: int, seed: int, augment: dict[str, str], device: torch.device) -> Shuffled:
    """`augment` gives the kind of each column of frames that is to be varied."""

    def vary(batch: dict[str, np.ndarray], random: np.random.Generator) -> None:
        for name, kind in augment.items():
            batch[name] = vary_frames(batch[name], batch[f"{name}.lengths"], kind, random)

    return Shuffled(data, size, seed, device, vary if augment else None)


@dataclass
class WholeLoss:
    network: WholeNetwork
    fields: Sequence[Field]
    adversarial: float

    def __post_init__(self) -> None:
        self._places = output_slices(self.fields)

    def __call__(self, batch: Batch, carry: None) -> tuple[Tensor, int, None]:
        pushes = self.adversarial and self.network.readers
        embedded = self._pushed(self.network.embed(batch), batch) if pushes else None
        return self._total(embedded, batch), len(batch["target0"]), None

    def _total(self, embedded: Embedded | None, batch: Batch) -> Tensor:
        outputs = self.network.read(embedded, batch)
        parts = [outputs] if len(self.fields) == 1 else [outputs[:, place] for place in self._places]
        losses = [
            summed_loss(field.loss, part, batch[f"target{index}"], batch[f"target{index}.weights"])
            for index, (field, part) in enumerate(zip(self.fields, parts, strict=True))
        ]
        return sum(losses[1:], losses[0])

    def _pushed(self, embedded: Embedded, batch: Batch) -> Embedded:
        probes = [(steps.detach().requires_grad_(), lengths) for steps, lengths in embedded]
        gradients = torch.autograd.grad(self._total(probes, batch), [steps for steps, _ in probes])
        moved = []
        for (steps, lengths), gradient in zip(embedded, gradients, strict=True):
            share = self.adversarial * (_PUSHED_STEPS / lengths.clamp(min=_PUSHED_STEPS)).sqrt()
            moved.append((pushed(steps, gradient, share[:, None, None]), lengths))
        return moved
