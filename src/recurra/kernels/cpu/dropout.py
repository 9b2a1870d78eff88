"""Dropout in one pass. The mask is a hash of a seed and the place, so the backward pass makes it again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.checks import checked
from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.threads import launch, parts_for


def _drop(part: int, parts: int, x: np.ndarray, out: np.ndarray, seed: int, rate: float) -> None:
    start, stop = part * len(x) // parts, (part + 1) * len(x) // parts
    source, target = x[start:stop], out[start:stop]
    bar, scale = np.uint32(rate * 2.0**32), np.float32(1 / (1 - rate))
    for place in range(len(source)):
        # Each step is cut back to 32 bits, so that the loop is vectorised at that width.
        mixed = np.uint32((start + place) * 0x9E3779B1 + seed)
        mixed = np.uint32(np.uint32(mixed ^ (mixed >> 16)) * 0x21F0AAAD)
        mixed = np.uint32(np.uint32(mixed ^ (mixed >> 15)) * 0x735A2D97)
        target[place] = source[place] * (scale if mixed >= bar else np.float32(0))


_drop = kernel(_drop, _nrt=False)


def _apply(x: Tensor, seed: int, rate: float) -> Tensor:
    if not 0 <= rate < 1:
        raise ValueError(f"Expected a dropout rate from 0 to below 1, got {rate}")
    x = checked("x", x.detach(), x.shape)
    out = x.new_empty(x.shape)
    launch(_drop, parts_for(x.numel()), x.numpy().reshape(-1), out.numpy().reshape(-1), seed, rate)
    return out


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        ctx.mask = int(torch.randint(2**32, ())), rate
        return _apply(x, *ctx.mask)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        return _apply(d_out, *ctx.mask), None
