"""`fit`: the trainer, for a network of one's own."""

import math
from collections.abc import Callable, Collection, Iterable, Sized
from typing import Any

import torch
from torch import Tensor

from recurra.errors import DataError, SettingsError
from recurra.notes import quietly
from recurra.settings import Settings
from recurra.training.clock import Deadline, now
from recurra.training.interruption import Interruption
from recurra.training.step import Loss
from recurra.training.trainer import Regimen, Trainer


def fit(
    module: torch.nn.Module,
    train_batches: Iterable[Any] | Callable[[int], Iterable[Any]],
    valid_batches: Iterable[Any] | None = None,
    *,
    loss: Loss | Callable[[Tensor, Tensor], Tensor],
    epochs: int = 10,
    learning_rate: float = 3e-3,
    weight_decay: float = 0.01,
    clip: float = 1.0,
    patience: int = 3,
    time_limit: float | None = None,
    seed: int = 0,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Train `module` in place, leave it in eval mode with its best weights, and return a record for each epoch.

    Batches come from a list, a `DataLoader`, or a function of the epoch's number. `loss(batch, carry)` returns the
    batch's summed loss, the number of things summed, and what the next batch gets as `carry` (at first `None`).
    A criterion such as `torch.nn.CrossEntropyLoss()` serves too, for batches of `(*inputs, target)`.
    """
    Settings.parse(
        {"epochs": epochs, "learning_rate": learning_rate, "clip": clip, "patience": patience, "time_limit": time_limit}
    )
    deadline = Deadline() if time_limit is None else Deadline(now() + time_limit)
    batch_loss = _from_criterion(module, loss) if _is_criterion(loss) else _checked(loss)
    fixed = None if callable(train_batches) else _repeatable(train_batches, "train_batches")
    valid = None if valid_batches is None else _repeatable(valid_batches, "valid_batches")

    def batches(epoch: int) -> Collection[Any]:
        return _repeatable(train_batches(epoch), "train_batches") if callable(train_batches) else fixed or ()

    validated: list[bool] = []

    def validate() -> tuple[float, dict[str, float]]:
        total, count, carry = 0.0, 0.0, None
        for batch in valid or ():
            batch_total, batch_count, carry = batch_loss(batch, carry)
            total, count = total + float(batch_total), count + float(batch_count)
        if not math.isfinite(total) and not validated:
            raise DataError("The loss on valid_batches is not finite. Look for NaN in their inputs and targets.")
        validated.append(True)
        return total / (count or 1), {"valid_loss": total / (count or 1)}

    regimen = Regimen(
        epochs=epochs, learning_rate=learning_rate, weight_decay=weight_decay, clip=clip, patience=patience, seed=seed
    )
    interruption = Interruption()
    with quietly(quiet):
        state = Trainer(
            module=module,
            batches=batches,
            loss=batch_loss,
            validate=validate if valid else None,
            regimen=regimen,
            interruption=interruption,
            deadline=deadline,
            opaque_batches=True,
        ).run()
    interruption.pass_on()
    return state.history


def _repeatable(batches: Any, name: str) -> Collection[Any]:
    """A generator would be empty from the second epoch on, and the plan needs a count."""
    endless_dataset = isinstance(getattr(batches, "dataset", None), torch.utils.data.IterableDataset)
    collected: Any = batches if isinstance(batches, Sized) and not endless_dataset else list(batches)
    if not len(collected):
        raise DataError(f"{name} is empty. Give at least one batch.")
    return collected


def _is_criterion(loss: Any) -> bool:
    return isinstance(loss, torch.nn.Module) or getattr(loss, "__module__", "") == "torch.nn.functional"


def _checked(loss: Any) -> Loss:
    def checked(batch: Any, carry: Any) -> Any:
        result = loss(batch, carry)
        if not isinstance(result, tuple) or len(result) != 3:
            raise SettingsError("loss(batch, carry) must return the summed loss, the count, and a carry or None.")
        return result

    return checked


def _from_criterion(module: torch.nn.Module, criterion: Any) -> Loss:
    def loss(batch: Any, carry: None) -> tuple[Tensor, int, None]:
        device = next(module.parameters()).device
        *inputs, target = (part.to(device) if isinstance(part, Tensor) else part for part in batch)
        value = criterion(module(*inputs), target)
        is_sum = getattr(criterion, "reduction", "mean") == "sum"
        return value if is_sum else value.mean() * len(target), len(target), None

    return loss
