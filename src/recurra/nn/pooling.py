"""`Pooling`."""

from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from recurra import settings
from recurra.kernels.checks import INTEGERS, check_length_range, sizes_of
from recurra.kernels.eager import cpu_kernels, is_eager, runs_eagerly_on_cpu
from recurra.nn.wide import Linear


class Pooling(torch.nn.Module):
    """A recurrent layer's output, [batch, time, features], as one vector a row. Padding never counts.

    `last` takes the forward direction at a row's true end and the reverse direction at step 0. `flatten` joins
    `max_length` steps, zero past the end. A row of length zero gives zeros. The result is `output_size` wide.

    >>> Pooling("max", 16, bidirectional=True)(torch.randn(2, 5, 32), [5, 3]).shape
    torch.Size([2, 32])
    """

    def __init__(
        self,
        kind: settings.Pooling,
        hidden_size: int,
        *,
        bidirectional: bool = False,
        merge: settings.Merge = "concat",
        max_length: int | None = None,
    ) -> None:
        super().__init__()
        if kind not in get_args(settings.Pooling) or merge not in get_args(settings.Merge):
            raise ValueError(f"kind must be one of {get_args(settings.Pooling)}, and merge concat or sum")
        if kind == "flatten" and not max_length:
            raise ValueError("flatten pooling needs max_length")
        self.kind, self.hidden_size, self.bidirectional, self.max_length = kind, hidden_size, bidirectional, max_length
        self.sums_directions = bidirectional and merge == "sum"
        width = hidden_size * (2 if bidirectional and merge == "concat" else 1)
        self.output_size = width * (max_length or 0) if kind == "flatten" else width
        if kind == "attention":
            layers = Linear(width, hidden_size), torch.nn.Tanh(), torch.nn.Linear(hidden_size, 1, bias=False)
            self.score = torch.nn.Sequential(*layers)

    def forward(self, steps: Tensor, lengths: Tensor | Sequence[int]) -> Tensor:
        lengths = torch.as_tensor(lengths, device=steps.device)
        if lengths.shape != sizes_of("steps", steps, 3)[:1] or lengths.dtype not in INTEGERS:
            raise ValueError(f"lengths must hold one integer for each of the {len(steps)} rows")
        # On a GPU, reading the lengths would make the host wait.
        if is_eager(lengths) and lengths.is_cpu:
            check_length_range(lengths, steps.shape[1])
        if self.kind == "last":
            return _zero_where_empty(self.merge(self._last(steps, lengths)), lengths)
        steps = self.merge(steps)
        if self.kind == "max" and runs_eagerly_on_cpu(steps):
            peaks = steps.gather(1, cpu_kernels("pooling").peak_steps(steps, lengths.long())[:, None]).squeeze(1)
            return peaks if lengths.numpy().all() else _zero_where_empty(peaks, lengths)
        real = (torch.arange(steps.shape[1], device=steps.device) < lengths[:, None])[..., None]
        if self.kind == "max":
            return _zero_where_empty(torch.where(real, steps, -torch.inf).max(dim=1).values, lengths)
        steps = torch.where(real, steps, 0)
        if self.kind == "mean":
            return steps.sum(dim=1) / lengths.clamp(min=1)[:, None]
        if self.kind == "attention":
            return (torch.where(real, self.score(steps), -1e4).softmax(dim=1) * steps).sum(dim=1)
        return torch.nn.functional.pad(steps, (0, 0, 0, (self.max_length or 0) - steps.shape[1])).flatten(1)

    def extra_repr(self) -> str:
        return self.kind

    def _last(self, steps: Tensor, lengths: Tensor) -> Tensor:
        ends = (lengths.long() - 1).clamp(min=0)[:, None, None].expand(-1, 1, self.hidden_size)
        if self.bidirectional:
            ends = torch.cat([ends, torch.zeros_like(ends)], dim=2)
        return steps.gather(1, ends).squeeze(1)

    def merge(self, states: Tensor) -> Tensor:
        """States of both directions side by side, joined as this pooling joins them."""
        return states[..., : self.hidden_size] + states[..., self.hidden_size :] if self.sums_directions else states


def _zero_where_empty(pooled: Tensor, lengths: Tensor) -> Tensor:
    return torch.where((lengths > 0)[:, None], pooled, 0)
