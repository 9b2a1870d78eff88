"""The losses that column kinds name."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from recurra.scoring.mixing import Loss


def summed_loss(loss: Loss, outputs: Tensor, truth: Tensor, weights: Tensor, smoothing: float = 0.0) -> Tensor:
    """The sum over rows, each times its weight, which is zero for a row that lacks the target."""
    outputs = outputs.float()  # and `dot` below, since autocast would round `@` to bfloat16
    if loss == "softmax":
        return cross_entropy(outputs, truth, reduction="none", label_smoothing=smoothing).dot(weights)
    if loss == "binary":
        # The square root keeps a target of many flags from drowning the others, without starving it.
        total = binary_cross_entropy_with_logits(outputs, truth, weights[:, None], reduction="sum")
        return total if outputs.shape[1] == 1 else total / outputs.shape[1] ** 0.5
    return torch.square(outputs - truth).squeeze(1).dot(weights) / 2
