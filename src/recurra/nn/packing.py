"""A `PackedSequence` as a padded batch, by one scatter: torch's own conversion copies once for each length."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def padded_positions(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """Each packed step's index in a flattened [time, batch] grid, and the rows' lengths, in the caller's row order."""
    batch = int(packed.batch_sizes[0])
    real = torch.arange(batch) < packed.batch_sizes[:, None]  # [time, batch], longest row first
    step, row = real.nonzero().to(packed.data.device).unbind(1)
    lengths = real.sum(0)
    if packed.sorted_indices is not None and packed.unsorted_indices is not None:
        row, lengths = packed.sorted_indices[row], lengths[packed.unsorted_indices.cpu()]
    return step * batch + row, lengths


def pad(packed: PackedSequence, positions: Tensor) -> Tensor:
    """[time, batch, features]"""
    steps, batch, features = len(packed.batch_sizes), int(packed.batch_sizes[0]), packed.data.shape[1]
    grid = packed.data.new_zeros(steps * batch, features)
    return grid.index_copy_(0, positions, packed.data).view(steps, batch, features)
