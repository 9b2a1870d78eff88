"""Where each feature of a sequence peaks. torch's `max` over a masked middle axis takes several times as long."""

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.threads import launch


@kernel
def _find_peaks(part: int, parts: int, x: np.ndarray, lengths: np.ndarray, best: np.ndarray, peaks: np.ndarray) -> None:
    for row in range(part, len(x), parts):
        highest, where = best[row], peaks[row]
        for step in range(1, min(lengths[row], x.shape[1])):
            values = x[row, step]
            for column in range(len(values)):
                higher = values[column] > highest[column] or values[column] != values[column]
                highest[column] = values[column] if higher else highest[column]
                where[column] = np.int32(step) if higher else where[column]


def peak_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """For `x` of [batch, time, features], the step of each feature's largest value within the row's length."""
    values = x.detach().contiguous().numpy()
    best = values[:, 0].copy()
    peaks = np.zeros(best.shape, np.int32)
    parts = min(torch.get_num_threads(), 1 + values.size // 100_000)
    launch(_find_peaks, parts, values, np.ascontiguousarray(lengths.numpy(), np.int64), best, peaks)
    return torch.from_numpy(peaks).long()
