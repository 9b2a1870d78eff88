"""The Numba back end of the custom op: tensors in, addresses to the kernels. Shapes arrive already checked."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.arguments import Layer, check_length_range
from recurra.kernels.cells import CELLS
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bands import deal
from recurra.kernels.cpu.layout import LINE, Grid, Pass, layout_of
from recurra.kernels.cpu.loops import loops_of
from recurra.kernels.cpu.threads import launch
from recurra.kernels.cpu.vectors import LANES
from recurra.kernels.cpu.weights import collect, pack

_NO_GRID = Grid(0, 0, 0)


def saved_size(layer: Layer) -> int:
    """A line that holds the number of groups, then a record for every slot. Those of padding are never touched."""
    cell, units = CELLS[layer.cell], (layer.hidden + LANES - 1) // LANES * LANES
    return LINE + layer.directions * layer.batch * layer.steps * (cell.states + len(cell.gates)) * units


def forward(layer: Layer, save: bool) -> list[Tensor]:
    call = _Call(layer)
    layout, groups = call.layout, _count_groups(layer)
    output = layer.x.new_empty(layer.output_shape)
    final = [layer.x.new_empty(layer.state_shape) for _ in range(layout.states)]
    saved = memory.empty(saved_size(layer)) if save else None
    if saved is not None:
        # The backward pass must deal the rows in the same way, whatever the number of threads is by then.
        saved.numpy()[0] = groups
    job, rows = call.prepare(groups, output, (layer.h, layer.c), final, saved, forward=True)
    launch(loops_of(layer.cell)[0], layer.directions * groups, layout, job, rows)
    return [output, *final] if saved is None else [output, *final, saved]


def backward(
    layer: Layer, saved: Tensor, d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, need_x: bool
) -> list[Tensor]:
    call, x, directions = _Call(layer), layer.x, layer.directions
    layout, groups = call.layout, min(max(int(saved.detach().numpy()[0]), 1), max(layer.batch, 1))
    d_state = [None if given is None else x.new_zeros(layer.state_shape) for given in (layer.h, layer.c)]
    d_weights = [x.new_empty(weight.shape) for weight in layer.weights]
    d_x = x.new_empty(x.shape) if need_x else None
    # Each direction writes an input gradient of its own, so that the two need not take turns.
    d_x_reverse = memory.empty(x.numel()).view(x.shape) if need_x and layer.bidirectional else None
    d_xs = call.grid(d_x), call.grid(d_x_reverse)
    job, rows = call.prepare(groups, d_output, (d_h, d_c), d_state, saved, forward=False)
    launch(loops_of(layer.cell)[1], directions * groups, layout, job, rows, d_xs)
    both = d_xs[0].address, d_xs[1].address, 0 if d_x_reverse is None else x.numel()
    launch(collect, directions * groups, layout, call.weights(d_weights), directions, groups, job.scratch, both)
    return [gradient for gradient in (d_x, *d_state, *d_weights) if gradient is not None]


def _count_groups(layer: Layer) -> int:
    """As many as give every thread the same number of parts, while each group has a row."""
    threads = torch.get_num_threads()
    return max(1, min(threads // math.gcd(threads, layer.directions), layer.batch))


class _Call:
    """Turns tensors into addresses, and keeps any copy that this takes alive until the kernels are done."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.layout = layout_of(layer.cell, layer.x.shape[2], layer.hidden)
        self._held: list[Tensor] = []

    def prepare(
        self,
        groups: int,
        output: Tensor | None,
        first: Sequence[Tensor | None],
        last: Sequence[Tensor | None],
        saved: Tensor | None,
        forward: bool,
    ) -> tuple[Pass, np.ndarray]:
        """Pack the weights, and describe the pass and its rows."""
        layer, layout, directions = self.layer, self.layout, self.layer.directions
        batch, steps, parts = layer.batch, layer.steps, directions * groups
        lengths = np.full(batch, steps, np.int64) if layer.lengths is None else layer.lengths.numpy().copy()
        order, rows = np.argsort(-lengths, kind="stable"), np.empty((batch, 2), np.int64)
        if batch:
            check_length_range(lengths.min(), lengths.max(), steps)
        deal(lengths, order, groups, rows)

        packed_size = directions * layout.packed_size
        packed = self.address(
            memory.empty(packed_size + parts * (layout.forward_size if forward else layout.backward_size))
        )
        launch(pack, parts, layout, self.weights(layer.weights), directions, packed, forward)
        job = Pass(
            batch,
            steps,
            groups,
            self.grid(layer.x),
            self.grid(output),
            (self.address(first[0]), self.address(first[1])),
            (self.address(last[0]), self.address(last[-1])),
            self.address(layer.mask),
            0 if saved is None else self.address(saved) + LINE,
            packed,
            packed + packed_size,
        )
        return job, rows

    def address(self, tensor: Tensor | None) -> int:
        return 0 if tensor is None else self._hold(tensor, tensor.is_contiguous()).data_ptr() >> 2

    def grid(self, tensor: Tensor | None) -> Grid:
        if tensor is None:
            return _NO_GRID
        tensor = self._hold(tensor, tensor.stride(2) == 1)
        outer, inner, _ = tensor.stride()
        address = tensor.data_ptr() >> 2
        return Grid(address, outer, inner) if self.layer.batch_first else Grid(address, inner, outer)

    def weights(self, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        """Always eight addresses, so that the kernels compile once."""
        addresses = [self.address(tensor) for tensor in tensors]
        if len(addresses) == 2 * self.layer.directions:
            addresses[2:2] = 0, 0
        return (*addresses, *[0] * (8 - len(addresses)))

    def _hold(self, tensor: Tensor, usable: bool) -> Tensor:
        if not usable or tensor.data_ptr() & 3:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        self._held.append(tensor)
        return tensor
