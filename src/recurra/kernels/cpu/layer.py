"""The Numba back end of the custom op: tensors in, addresses to the kernels. Shapes arrive already checked.

A small layer's arithmetic takes less time than a hundred lines of Python, so each pass is one call into compiled code.
"""

import math
from collections.abc import Sequence
from ctypes import c_float
from typing import Any

import torch
from torch import Tensor

from recurra.kernels.arguments import Layer, check_length_range
from recurra.kernels.cells import CELLS
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.layout import Grid, Pass, layout_of
from recurra.kernels.cpu.operands import round_up
from recurra.kernels.cpu.passes import passes_of
from recurra.kernels.cpu.threads import thread_pool, threads_for
from recurra.kernels.cpu.vectors import LANES, LINE

_Header = c_float * 2
_NO_GRID = Grid(0, 0, 0)


def saved_size(layer: Layer) -> int:
    """A line that holds the groups and the precision, then a record for every slot. Padding's are never touched."""
    cell, (directions, batch, hidden) = CELLS[layer.cell], layer.state_shape
    return LINE + directions * batch * layer.steps * (cell.states + len(cell.gates)) * round_up(hidden, LANES)


def forward(layer: Layer, save: bool) -> list[Tensor]:
    call, x = _Call(layer, pairs_wanted()), layer.x
    # As many groups as give every thread the same number of parts.
    groups = call.threads // math.gcd(call.threads, call.state_shape[0])
    output, saved = memory.empty(*layer.output_shape), memory.empty(saved_size(layer)) if save else None
    if saved is not None:
        # The backward pass must deal the rows in the same way, whatever the number of threads is by then.
        _Header.from_address(saved.data_ptr())[:] = groups, call.layout.paired
    final = [x.new_empty(*call.state_shape) for _ in range(call.layout.states)]
    job = call.describe(groups, call.layout.forward_size, 0, output, (layer.h, layer.c), final, saved)
    call.confirm(passes_of(layer.cell)[0](call.layout, job))
    return [output, *final] if saved is None else [output, *final, saved]


def backward(
    layer: Layer, saved: Tensor, d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, need_x: bool
) -> list[Tensor]:
    groups, paired = map(int, _Header.from_address(saved.data_ptr()))
    call, x = _Call(layer, bool(paired)), layer.x
    d_x = memory.empty(*x.shape) if need_x else None
    d_state = [None if given is None else x.new_zeros(*call.state_shape) for given in (layer.h, layer.c)]
    d_weights = [memory.empty(*weight.shape) for weight in layer.weights]
    # The reverse direction writes an input gradient of its own, so that the two need not take turns.
    spare = x.numel() if need_x and layer.bidirectional else 0
    job = call.describe(groups, call.layout.backward_size, spare, d_output, (d_h, d_c), d_state, saved)
    call.confirm(passes_of(layer.cell)[1](call.layout, job, call.weights(d_weights), call.grid(d_x)))
    return [gradient for gradient in (d_x, *d_state, *d_weights) if gradient is not None]


class _Call:
    """Turns tensors into addresses, and keeps any copy that this takes alive until the kernels are done."""

    def __init__(self, layer: Layer, paired: bool) -> None:
        if layer.x.dtype != torch.float32:
            raise RuntimeError(f"The CPU kernels take torch.float32, got {layer.x.dtype}")
        self.layer, self.state_shape = layer, layer.state_shape
        self.layout = layout_of(layer.cell, layer.x.shape[2], self.state_shape[2], paired)
        self.threads = threads_for(layer.x.numel() // self.layout.features * self.layout.packed_size)
        self._held: list[Tensor] = []

    def describe(
        self,
        groups: int,
        part_size: int,
        spare_size: int,
        output: Tensor | None,
        first: Sequence[Tensor | None],
        last: Sequence[Tensor | None],
        saved: Tensor | None,
    ) -> Pass:
        layer, address, (directions, batch, _) = self.layer, self.address, self.state_shape
        groups = max(1, min(groups, batch))
        packed_size, parts_size = directions * self.layout.packed_size, directions * groups * part_size
        self._held.append(memory.scratch(packed_size + parts_size + spare_size))
        packed = self._held[-1].data_ptr() >> 2
        return Pass(
            thread_pool() if self.threads > 1 else 0,
            self.threads,
            directions,
            groups,
            batch,
            layer.steps,
            address(layer.lengths),
            self.weights(layer.weights),
            self.grid(layer.x),
            self.grid(output),
            (address(first[0]), address(first[1])),
            (address(last[0]), address(last[-1])),
            address(layer.mask),
            0 if saved is None else address(saved) + LINE,
            packed,
            packed + packed_size,
        )

    def confirm(self, lengths_in_range: bool) -> None:
        if not lengths_in_range and self.layer.lengths is not None:
            check_length_range(self.layer.lengths, self.layer.steps)

    def address(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        address = tensor.data_ptr()
        if address & 3 or not tensor.is_contiguous() or tensor.is_neg():
            address = self._copy(tensor).data_ptr()
        return address >> 2

    def grid(self, tensor: Tensor | None) -> Grid:
        if tensor is None:
            return _NO_GRID
        (outer, inner, feature), address = tensor.stride(), tensor.data_ptr()
        if address & 3 or (feature != 1 and tensor.shape[2] != 1) or tensor.is_neg():
            tensor = self._copy(tensor)
            (outer, inner, _), address = tensor.stride(), tensor.data_ptr()
        return Grid(address >> 2, outer, inner) if self.layer.batch_first else Grid(address >> 2, inner, outer)

    def weights(self, tensors: Sequence[Tensor]) -> Any:
        """Always eight addresses, so that the kernels compile once."""
        addresses = [*map(self.address, tensors)]
        if len(addresses) == 2 * self.state_shape[0]:
            addresses[2:2] = 0, 0
        return (*addresses, *[0] * (8 - len(addresses)))

    def _copy(self, tensor: Tensor) -> Tensor:
        self._held.append(tensor.clone(memory_format=torch.contiguous_format))
        return self._held[-1]
