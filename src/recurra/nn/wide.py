"""Products that are wide enough to be most of a network's arithmetic, such as a vocabulary's output layer."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_CHUNK_ROWS = 512


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`."""
    return torch.nn.functional.linear(x, weight, bias)


def softmax_loss(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The summed cross-entropy of `linear(x, weight, bias)`, for `x` of [tokens, width]. Target -1 is skipped."""
    chunks = zip(x.split(_CHUNK_ROWS), targets.split(_CHUNK_ROWS), strict=True)
    options: dict = {"reduction": "sum", "label_smoothing": smoothing, "ignore_index": -1}
    return torch.stack([cross_entropy(linear(rows, weight, bias), wanted, **options) for rows, wanted in chunks]).sum()


def log_probabilities(x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each target's log-probability under the same softmax, [tokens]. It has no gradient."""
    chunks = zip(x.split(_CHUNK_ROWS), targets.split(_CHUNK_ROWS), strict=True)
    return torch.cat([-cross_entropy(linear(rows, weight, bias), wanted, reduction="none") for rows, wanted in chunks])
