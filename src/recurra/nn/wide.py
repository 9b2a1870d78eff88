"""Products that are wide enough to be most of a network's arithmetic, such as a vocabulary's output layer.

On a CPU they run on our own kernels and return float32. Under autocast their products are in bfloat16, if the
processor has those.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from recurra.kernels.checks import INTEGERS
from recurra.kernels.eager import cpu_kernels, is_eager, runs_eagerly_on_cpu

_CHUNK_ROWS = 2048
_SMALL = 1 << 19  # multiplications, which torch finishes before our Python does


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. Without gradients, a weight that is a `Parameter` is packed only once."""
    small = is_eager(x) and x.numel() * weight.shape[0] < _SMALL
    if (small and not torch.is_autocast_enabled("cpu")) or not _fits_kernels(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias)
    if small:
        with torch.autocast("cpu", enabled=False):
            return torch.nn.functional.linear(x.float(), weight, bias)
    return cpu_kernels("linear").linear(x.float(), weight, bias)


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` by way of `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def softmax_loss(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The summed cross-entropy of `linear(x, weight, bias)`, for `x` of [tokens, width]. Target -1 is skipped."""
    if not _fits_softmax(x, weight, bias, targets) or not 0 <= smoothing <= 1:
        return _plain_losses(x, weight, bias, targets, smoothing).sum()
    return cpu_kernels("softmax").summed_loss(x.float(), weight, bias, targets.long(), smoothing)


@torch.no_grad()
def log_probabilities(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each target's log-probability under the same softmax, [tokens]; zero for target -1. It has no gradient."""
    if not _fits_softmax(x, weight, bias, targets):
        return -_plain_losses(x, weight, bias, targets, 0.0)
    return -cpu_kernels("softmax").losses(x.float(), weight, bias, targets.long())


def _plain_losses(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    if targets.dtype not in INTEGERS:
        raise RuntimeError(f"Expected integers as targets, got {targets.dtype}")
    chunks = zip(x.split(_CHUNK_ROWS), targets.long().split(_CHUNK_ROWS), strict=True)
    options: dict = {"reduction": "none", "label_smoothing": smoothing, "ignore_index": -1}
    return torch.cat([cross_entropy(linear(rows, weight, bias), wanted, **options) for rows, wanted in chunks])


def _fits_kernels(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """What does not fit is left to torch, to run or to refuse."""
    return (
        runs_eagerly_on_cpu(weight)
        and is_eager(x, bias)
        and x.is_cpu
        and x.layout == weight.layout == torch.strided
        and (x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.is_autocast_enabled("cpu")))
        and weight.dim() == 2
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() * weight.numel() > 0
        and (bias is None or (bias.is_cpu and bias.dtype == torch.float32 and bias.shape == weight.shape[:1]))
    )


def _fits_softmax(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> bool:
    return (
        _fits_kernels(x, weight, bias)
        and bias is not None
        and targets.is_cpu
        and targets.dtype in INTEGERS
        and targets.shape == x.shape[:-1]
        and x.dim() == 2
    )
