"""Dropout masks from one random byte each, where torch draws a whole number for every value."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

LEVELS = 256


def random_bytes(shape: Sequence[int], device: torch.device) -> Tensor:
    count = math.prod(shape)
    words = torch.empty((count + 7) // 8, dtype=torch.int64, device=device).random_(-(2**63), None)
    return words.view(torch.uint8)[:count].view(*shape)


def level(rate: float) -> int:
    """A random byte is below this at about `rate`."""
    return min(math.ceil(rate * LEVELS), LEVELS - 1)


def dropout_mask(shape: Sequence[int], rate: float, like: Tensor) -> Tensor:
    """Zero at about `rate`, and elsewhere the value that makes the mean one."""
    kept = random_bytes(shape, like.device) >= level(rate)
    return kept.to(like.dtype).mul_(LEVELS / (LEVELS - level(rate)))
