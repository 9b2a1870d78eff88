"""What one recurrent layer is given, in the form that every back end takes, and the checks on it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.kernels.cells import CELLS
from recurra.kernels.checks import CPU, check_tensor


class Layer(NamedTuple):
    """The arguments of `torch.ops.recurra.layer`, in order."""

    x: Tensor  # [batch, time, features], or [time, batch, features]
    weights: Sequence[Tensor]  # for each direction: W_ih, W_hh and, with bias, b_ih, b_hh
    h: Tensor | None  # [directions, batch, hidden]; None for zeros
    c: Tensor | None  # the same, for an LSTM
    lengths: Tensor | None  # [batch], int64; None when every row is full
    mask: Tensor | None  # [directions, batch, hidden]; multiplies h on its way into the recurrent product
    cell: str
    bidirectional: bool
    batch_first: bool

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def batch(self) -> int:
        return self.x.shape[0 if self.batch_first else 1]

    @property
    def steps(self) -> int:
        return self.x.shape[1 if self.batch_first else 0]

    @property
    def hidden(self) -> int:
        return self.weights[1].shape[0] // CELLS[self.cell].terms

    @property
    def state_shape(self) -> tuple[int, int, int]:
        return self.directions, self.batch, self.hidden

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return self.x.shape[0], self.x.shape[1], self.directions * self.hidden

    def weights_of(self, direction: int) -> Sequence[Tensor]:
        count = len(self.weights) // self.directions
        return self.weights[direction * count : (direction + 1) * count]


def check_layer(layer: Layer) -> None:
    """Refuse tensors that do not fit together, since the fused kernels index raw memory."""
    x, weights, directions = layer.x, layer.weights, layer.directions
    if layer.cell not in CELLS:
        raise ValueError(f"Unknown cell {layer.cell!r}. Choose one of: {', '.join(CELLS)}.")
    if x.dim() != 3 or len(weights) not in (2 * directions, 4 * directions) or weights[1].dim() != 2:
        raise RuntimeError("Expected a 3-D input and, for each direction, two matrices with two biases or none")
    state_shape, dtype, device = layer.state_shape, x.dtype, CPU if x.is_cpu else x.device
    check_tensor("x", x, x.shape, dtype, device)
    features, hidden = x.shape[2], state_shape[2]
    if not features or not hidden:
        raise RuntimeError("Expected at least one input feature and one hidden unit")
    rows = CELLS[layer.cell].terms * hidden
    expected = (
        ("weight_ih", (rows, features)),
        ("weight_hh", (rows, hidden)),
        ("bias_ih", (rows,)),
        ("bias_hh", (rows,)),
    )
    for weight, (name, shape) in zip(weights, expected[: len(weights) // directions] * directions, strict=True):
        check_tensor(name, weight, shape, dtype, device)
    for name, tensor in (("h", layer.h), ("c", layer.c), ("mask", layer.mask)):
        if tensor is not None:
            check_tensor(name, tensor, state_shape, dtype, device)
    check_tensor("lengths", layer.lengths, state_shape[1:2], torch.int64, device)
