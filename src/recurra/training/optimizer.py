"""AdamW with gradient clipping. Sparse gradients update only their rows."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recurra.kernels.eager import runs_eagerly_on_cpu

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class Optimizer:
    """Calls torch's fused kernel directly: `torch.optim` costs more a step than a small network does."""

    def __init__(
        self, module: torch.nn.Module, *, weight_decay: float, clip: float, rate_scales: Mapping[str, float]
    ) -> None:
        """`rate_scales` multiplies the rate of the parameters that it names, which then have no weight decay."""
        self.parameters = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.weight_decay, self.clip, self.rate_scales = weight_decay, clip, rate_scales
        self.state: dict[str, Tensor] = {}

    def step(self, step: int, rate: float) -> Tensor:
        """Apply and clear the gradients of `step` (from 0), and return their norm before clipping."""
        gradients = {name: _usable(weight) for name, weight in self.parameters.items() if weight.grad is not None}
        values = [gradient._values() if gradient.is_sparse else gradient for gradient in gradients.values()]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))).float()
        excess = (norm / self.clip).clamp_(min=1) if self.clip else None
        groups: dict[tuple[float, float, torch.dtype], list[str]] = {}
        for name, gradient in gradients.items():
            weight = self.parameters[name]
            weight.grad, scale = None, self.rate_scales.get(name, 1.0)
            if gradient.is_sparse:
                self._update_rows(name, gradient, step, rate * scale, 1.0 if excess is None else 1 / excess.item())
            else:
                decay = self.weight_decay if weight.dim() > 1 and name not in self.rate_scales else 0.0
                groups.setdefault((scale, decay, weight.dtype), []).append(name)
        count = torch.full((), step + 1.0, device=norm.device)
        for (scale, decay, _), names in groups.items():
            with torch.no_grad():
                torch._fused_adamw_(
                    [self.parameters[name] for name in names],
                    [gradients[name] for name in names],
                    [self._moment(name, "mean") for name in names],
                    [self._moment(name, "square") for name in names],
                    [],
                    [count] * len(names),
                    lr=rate * scale,
                    beta1=_BETAS[0],
                    beta2=_BETAS[1],
                    weight_decay=decay,
                    eps=_EPSILON,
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
        state = self._moment(name, "square"), self.state[key]
        update_rows(table, *state, gradient, step=step + 1, rate=rate, beta=_BETAS[1], scale=scale, epsilon=_EPSILON)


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
