"""One training step: the loss, its gradients, their sum over the ranks, and the update."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from recurra.training.exchange import Exchange
from recurra.training.optimizer import Optimizer
from recurra.training.ranks import ranks
from recurra.training.replay import Replayed

# (batch, carry) -> the batch's summed loss, the number of things summed, and the carry for the next batch.
Loss = Callable[[Any, Any], tuple[Tensor, Tensor | float, Any]]
# A step's summed loss, count and gradient norm.
Figures = tuple[float, float, float] | Tensor


class Step:
    """On a CPU, where reading a number costs nothing and tables are updated by row."""

    def __init__(self, loss: Loss, optimizer: Optimizer, precision: str) -> None:
        self._loss, self._optimizer, self._ranks = loss, optimizer, ranks()
        self._device, self._low = optimizer.weights[0].device, precision == "bfloat16"
        self._exchange: Exchange | None = None

    def take(self, batch: Any, carry: Any, number: int, rate: float) -> tuple[Figures, Any]:
        total, count, carry = self._differentiate(batch, carry)
        total, count = float(total), float(count)
        if self._ranks.count > 1:
            self._exchange = self._exchange or Exchange(self._optimizer.weights, self._ranks, self._find_tables())
            self._exchange.pack(torch.tensor([total, count]))
            self._exchange.add_up()
            total, count = self._exchange.unpack().tolist()
        if not count:
            self._optimizer.clear()
            return (0.0, 0.0, 0.0), carry
        return (total, count, self._optimizer.step(number, rate, count)), carry

    def read(self, figures: Sequence[Any]) -> Sequence[Sequence[float]]:
        return figures

    def _differentiate(self, batch: Any, carry: Any) -> tuple[Tensor | float, Tensor | float, Any]:
        if batch is None:  # fewer rows than ranks
            return 0.0, 0.0, carry
        with torch.autocast(self._device.type, torch.bfloat16) if self._low else nullcontext():
            total, count, carry = self._loss(batch, carry)
        # With nothing to count, the total may be a constant.
        if total.requires_grad or count:
            total.backward()
        # Gradients stop at the batch's edge.
        return total.detach(), count, carry if carry is None else tree_map_only(Tensor, Tensor.detach, carry)

    def _find_tables(self) -> list[bool]:
        sparse = [weight.grad is not None and weight.grad.is_sparse for weight in self._optimizer.weights]
        return [bool(self._ranks.largest(int(is_sparse))) for is_sparse in sparse]


class DeviceStep(Step):
    """On a GPU: the host queues the work and never waits for a number, so the whole step can be one graph."""

    def __init__(self, loss: Loss, optimizer: Optimizer, precision: str, *, replay: bool) -> None:
        super().__init__(loss, optimizer, precision)
        # The ranks' exchange stays outside, between two graphs.
        self._run, self._run_after_exchange = (Replayed() if replay else _call for _ in range(2))
        if self._ranks.count > 1:
            self._exchange = Exchange(optimizer.weights, self._ranks, [False] * len(optimizer.weights))

    def take(self, batch: Any, carry: Any, number: int, rate: float) -> tuple[Figures, Any]:
        self._optimizer.aim(number, rate)
        if exchange := self._exchange:
            carry = self._run(lambda *given: self._before_exchange(exchange, *given), batch, carry)
            exchange.add_up()
            figures = self._run_after_exchange(lambda: self._update(exchange.unpack()))
        else:
            figures, carry = self._run(self._whole, batch, carry)
        return figures.clone(), carry

    def read(self, figures: Sequence[Any]) -> Sequence[Sequence[float]]:
        return torch.stack(list(figures)).tolist() if figures else []

    def _whole(self, batch: Any, carry: Any) -> tuple[Tensor, Any]:
        *sums, carry = self._differentiate(batch, carry)
        return self._update(self._on_device(sums)), carry

    def _before_exchange(self, exchange: Exchange, batch: Any, carry: Any) -> Any:
        *sums, carry = self._differentiate(batch, carry)
        exchange.pack(self._on_device(sums))
        return carry

    def _update(self, sums: Tensor) -> Tensor:
        return torch.cat([sums, self._optimizer.step_on_device(sums[1])[None]])

    def _on_device(self, numbers: Sequence[Any]) -> Tensor:
        # Filling takes no copy from the host, which `torch.tensor` would.
        place: dict[str, Any] = {"device": self._device, "dtype": torch.float32}
        return torch.stack(
            [x.to(**place).reshape(()) if isinstance(x, Tensor) else torch.full((), x, **place) for x in numbers]
        )


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
