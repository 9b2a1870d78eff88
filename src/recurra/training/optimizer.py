"""AdamW with gradient clipping. Sparse gradients update only their rows."""

from collections.abc import Mapping
from typing import NamedTuple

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


class Optimizer:
    """Calls torch's fused kernel directly: `torch.optim` costs more a step than a small network does."""

    def __init__(self, module: torch.nn.Module, *, weight_decay: float, clip: float, own: Mapping[str, Pace]) -> None:
        """`own` gives the parameters that it names a pace of their own. Of the rest, only matrices decay."""
        self.parameters = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.paces = {
            name: own.get(name, Pace(1.0, weight_decay if weight.dim() > 1 else 0.0))
            for name, weight in self.parameters.items()
        }
        self.clip = clip
        self.state: dict[str, Tensor] = {}

    def step(self, step: int, rate: float) -> Tensor:
        """Apply and clear the gradients of `step` (from 0), and return their norm before clipping."""
        gradients = {name: _usable(weight) for name, weight in self.parameters.items() if weight.grad is not None}
        values = [gradient._values() if gradient.is_sparse else gradient for gradient in gradients.values()]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))).float()
        excess = (norm / self.clip).clamp_(min=1) if self.clip else None
        groups: dict[tuple[Pace, torch.dtype], list[str]] = {}
        for name, gradient in gradients.items():
            weight = self.parameters[name]
            weight.grad = None
            if gradient.is_sparse:
                self._update_rows(name, gradient, step, rate, 1.0 if excess is None else 1 / excess.item())
            else:
                groups.setdefault((self.paces[name], weight.dtype), []).append(name)
        count = torch.full((), step + 1.0, device=norm.device)
        for (pace, _), names in groups.items():
            with torch.no_grad():
                torch._fused_adamw_(
                    [self.parameters[name] for name in names],
                    [gradients[name] for name in names],
                    [self._moment(name, "mean") for name in names],
                    [self._moment(name, "square") for name in names],
                    [],
                    [count] * len(names),
                    lr=rate * pace.rate,
                    beta1=_BETAS[0],
                    beta2=_BETAS[1],
                    weight_decay=pace.decay,
                    eps=pace.epsilon,
                    amsgrad=False,
                    maximize=False,
                    grad_scale=excess,
                )
        return norm

    def _moment(self, name: str, kind: str) -> Tensor:
        key = f"{name}.{kind}"
        if key not in self.state:
            self.state[key] = torch.zeros_like(self.parameters[name])
        return self.state[key]

    def _update_rows(self, name: str, gradient: Tensor, step: int, rate: float, scale: float) -> None:
        from recurra.kernels.cpu.embedding import update_rows

        table, key = self.parameters[name], f"{name}.last_step"
        if key not in self.state:
            self.state[key] = torch.zeros(len(table), dtype=torch.int64)
        pace = self.paces[name]
        rate *= pace.rate
        if pace.decay and (step + 1) % _STEPS_BETWEEN_DECAYS == 0:
            table.detach().mul_(max(0, 1 - rate * pace.decay) ** _STEPS_BETWEEN_DECAYS)
        state = self._moment(name, "square"), self.state[key]
        update_rows(
            table, *state, gradient, step=step + 1, rate=rate, beta=_BETAS[1], scale=scale, epsilon=pace.epsilon
        )


def _usable(weight: Tensor) -> Tensor:
    gradient = weight.grad
    assert gradient is not None
    if not gradient.is_sparse:
        return gradient
    if not (
        runs_eagerly_on_cpu(weight) and weight.dim() == 2 and gradient.sparse_dim() == 1 and weight.is_contiguous()
    ):
        return gradient.to_dense()
    # Autograd drops the mark that says that the rows are distinct, and sorting them again is slow.
    rows = gradient._indices()[0].numpy()
    return gradient if (rows[1:] > rows[:-1]).all() else gradient.coalesce()
