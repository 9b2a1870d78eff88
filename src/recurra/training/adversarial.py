"""Adversarial training. Learning to withstand the worst small change of an input is a strong regulariser."""

import torch
from torch import Tensor


def pushed(steps: Tensor, gradient: Tensor, share: Tensor | float) -> Tensor:
    """Each row of [batch, time, width], moved up the loss's `gradient` by this `share` of the row's own norm."""
    size, slope = (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) for x in (steps.detach(), gradient))
    return torch.addcmul(steps, gradient, share * size / (slope + 1e-20))
