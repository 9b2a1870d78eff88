"""AdamW with gradient clipping. Sparse gradients update only their rows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recurra.kernels.eager import runs_eagerly_on_cpu

_BETAS = (0.9, 0.999)
# A table with sparse gradients decays as a whole, but only this often, since that touches all of its memory.
_STEPS_BETWEEN_DECAYS = 32


class Pace(NamedTuple):
    rate: float  # times the learning rate
    decay: float
    epsilon: float = 1e-8


# For each pace and dtype, the weights with their gradient, two moments and step count.
_Groups = dict[tuple[Pace, torch.dtype], list[tuple[Tensor, ...]]]


class Optimizer:
    """Calls torch's fused kernel directly: `torch.optim` costs more a step than a small network does."""

    def __init__(self, module: torch.nn.Module, *, weight_decay: float, clip: float, own: Mapping[str, Pace]) -> None:
        """`own` gives the parameters that it names a pace of their own. Of the rest, only matrices decay."""
        self._parameters = [
            (name, weight, own.get(name, Pace(1.0, weight_decay if weight.dim() > 1 else 0.0)))
            for name, weight in module.named_parameters()
            if weight.requires_grad
        ]
        self.weights = [weight for _, weight, _ in self._parameters]
        self._clip, device = clip, next(module.parameters()).device
        self._count, self._divisor, self._rate = torch.zeros(3, device=device, dtype=torch.float32)
        self.state: dict[str, Tensor] = {}

    def step(self, step: int, rate: float, examples: float = 1.0) -> float:
        """Apply and clear the gradients of `step` (from 0), summed over `examples`. Returns their mean's norm."""
        groups, tables, values = self._take_gradients(by_row=True)
        norm = math.hypot(*torch.stack(torch._foreach_norm(values)).tolist()) / examples
        divisor = examples * (max(1.0, norm / self._clip) if self._clip else 1.0)
        self._count.fill_(step + 1)
        self._divisor.fill_(min(divisor, 1e38))
        _adamw(groups, rate, self._divisor)
        for name, table, pace, rows in tables:
            self._update_rows(name, table.detach(), pace, rows, step + 1, rate * pace.rate, 1 / divisor)
        return norm

    def aim(self, step: int, rate: float) -> None:
        """Set what the next `step_on_device` reads. A graph would keep the numbers that it was recorded with."""
        self._count.fill_(step + 1)
        self._rate.fill_(rate)

    def step_on_device(self, examples: Tensor) -> Tensor:
        """`step`, with no number read by the host. With no examples, nothing moves."""
        groups, _, values = self._take_gradients(by_row=False)
        if not values:
            return torch.zeros_like(examples)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))).float() / examples
        divisor = examples * (norm / self._clip).clamp(min=1) if self._clip else examples
        _adamw(groups, self._rate, divisor, skipped=(examples == 0).float())
        return norm

    def clear(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def _take_gradients(self, *, by_row: bool) -> tuple[_Groups, list[Any], list[Tensor]]:
        """What the fused kernel takes; the tables that are updated by row; and the values of all gradients."""
        groups: _Groups = {}
        tables, values = [], []
        for name, weight, pace in self._parameters:
            gradient, weight.grad = weight.grad, None
            if gradient is None:
                continue
            if by_row and gradient.is_sparse and (rows := _distinct_rows(weight, gradient)):
                tables.append((name, weight, pace, rows))
                values.append(rows[1])
            else:
                values.append(gradient.to_dense())
                moments = self._moment(f"{name}.mean", weight), self._moment(f"{name}.square", weight)
                groups.setdefault((pace, weight.dtype), []).append((weight.detach(), values[-1], *moments, self._count))
        return groups, tables, values

    def _moment(self, key: str, weight: Tensor) -> Tensor:
        if key not in self.state:
            self.state[key] = torch.zeros_like(weight)
        return self.state[key]

    def _update_rows(
        self, name: str, table: Tensor, pace: Pace, rows: tuple[Tensor, Tensor], step: int, rate: float, scale: float
    ) -> None:
        from recurra.kernels.cpu.embedding import update_rows

        if pace.decay and step % _STEPS_BETWEEN_DECAYS == 0:
            table.mul_(max(0, 1 - rate * pace.decay) ** _STEPS_BETWEEN_DECAYS)
        if (key := f"{name}.last_step") not in self.state:
            self.state[key] = torch.zeros(len(table), dtype=torch.int64)
        state = self._moment(f"{name}.square", table), self.state[key]
        update_rows(table, *state, *rows, step=step, rate=rate, beta=_BETAS[1], scale=scale, epsilon=pace.epsilon)


def _adamw(groups: _Groups, rate: Any, divisor: Tensor, skipped: Tensor | None = None) -> None:
    for (pace, _), members in groups.items():
        weights, gradients, means, squares, counts = zip(*members, strict=True)
        torch._fused_adamw_(
            weights,
            gradients,
            means,
            squares,
            [],
            counts,
            lr=rate * pace.rate,
            beta1=_BETAS[0],
            beta2=_BETAS[1],
            weight_decay=pace.decay,
            eps=pace.epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=skipped,
        )


def _distinct_rows(weight: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor] | None:
    """A sparse gradient's row numbers and values, if the kernel can take this table."""
    if not (
        runs_eagerly_on_cpu(weight) and weight.dim() == 2 and gradient.sparse_dim() == 1 and weight.is_contiguous()
    ):
        return None
    # Autograd drops the mark that says that the rows are distinct, and sorting them again is slow.
    rows = gradient._indices().numpy()[0]
    if not (rows[1:] > rows[:-1]).all():
        gradient = gradient.coalesce()
    return gradient._indices(), gradient._values()
