"""Where each feature of a sequence peaks. torch's `max` over a masked middle axis takes several times as long."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.checks import checked, sizes_of
from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.threads import launch


@partial(kernel, _nrt=False)
def _find_peaks(part: int, parts: int, x: np.ndarray, lengths: np.ndarray, best: np.ndarray, peaks: np.ndarray) -> None:
    for row in range(part * len(x) // parts, (part + 1) * len(x) // parts):
        for step in range(1, min(lengths[row], x.shape[1])):
            for column in range(x.shape[2]):
                value, highest, peak = x[row, step, column], best[row, column], peaks[row, column]
                # Arithmetic, since a choice would become a masked store, which AMD processors do slowly.
                higher = np.int32((value > highest) | (value != value))
                best[row, column] = np.maximum(value, highest)
                peaks[row, column] = max(peak, np.int32(higher * np.int32(step)))


def peak_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """For `x` of [batch, time, features], the step of each feature's largest value within the row's length."""
    values = checked("x", x.detach(), sizes_of("x", x, 3)).numpy()
    lengths = checked("lengths", lengths, (len(x),), torch.int64)
    best = values[:, 0].copy()
    peaks = np.zeros(best.shape, np.int32)
    parts = min(torch.get_num_threads(), 1 + values.size // 100_000)
    launch(_find_peaks, parts, values, lengths.numpy(), best, peaks)
    return torch.from_numpy(peaks).long()
