"""The Numba back end of the custom op: tensors in, addresses to the kernels. Shapes arrive already checked.

A small layer's arithmetic takes less time than a hundred lines of Python, so each pass is one call into compiled code.
"""

import math
from collections.abc import Sequence
from ctypes import c_float
from typing import Any, NoReturn, Self

import torch
from torch import Tensor

from recurra.kernels.arguments import Layer
from recurra.kernels.cells import CELLS
from recurra.kernels.checks import check_length_range, dense
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.layout import NO_GRID, Grid, Pass, layout_of
from recurra.kernels.cpu.operands import round_up
from recurra.kernels.cpu.passes import backward_pass, forward_pass
from recurra.kernels.cpu.target import BFLOAT16
from recurra.kernels.cpu.threads import thread_pool, threads_for
from recurra.kernels.cpu.vectors import LANES, LINE

Tensors = Sequence[Tensor | None]
_Header = c_float * 2  # the backward pass must deal the rows to as many groups, and multiply in the same precision


def saved_size(layer: Layer) -> int:
    """A line for the header, then a record for every slot. Those of padding are never touched."""
    cell, (directions, batch, hidden) = CELLS[layer.cell], layer.state_shape
    return LINE + directions * batch * layer.steps * (cell.states + len(cell.gates)) * round_up(hidden, LANES)


def forward(layer: Layer, save: bool) -> list[Tensor]:
    call = Call(layer, pairs_wanted())
    output, saved = memory.empty(*layer.output_shape), memory.empty(saved_size(layer)) if save else None
    final = [layer.x.new_empty(call.state_shape) for _ in range(call.layout.states)]
    call.forward(output, final, saved)
    return [output, *final] if saved is None else [output, *final, saved]


def backward(
    layer: Layer, saved: Tensor, d_output: Tensor | None, d_h: Tensor | None, d_c: Tensor | None, need_x: bool
) -> list[Tensor]:
    call, x = Call.resume(layer, saved), layer.x
    d_x = memory.empty(*x.shape) if need_x else None
    d_state = [None if given is None else x.new_zeros(call.state_shape) for given in (layer.h, layer.c)]
    d_weights = [memory.empty(*weight.shape) for weight in layer.weights]
    call.backward(saved, d_output, (d_h, d_c), d_state, d_x, d_weights)
    return [gradient for gradient in (d_x, *d_state, *d_weights) if gradient is not None]


def groups_for(threads: int, directions: int, batch: int) -> int:
    """As many groups as give every thread the same number of parts."""
    return max(1, min(threads // math.gcd(threads, directions), batch))


def refuse(lengths: Tensor | None, steps: int) -> NoReturn:
    """Say why a pass did nothing."""
    if lengths is not None:
        check_length_range(lengths, steps)
    raise IndexError("An id is out of bounds for the embedding")


class Call:
    """Turns tensors into addresses, and keeps any copy that this takes alive until the kernels are done.

    A pass's `fields` replace those of the `Pass` that the layer describes.
    """

    def __init__(self, layer: Layer, paired: bool) -> None:
        if layer.x.dtype != torch.float32:
            raise RuntimeError(f"The CPU kernels take torch.float32, got {layer.x.dtype}")
        self.layer, self.state_shape = layer, layer.state_shape
        self.layout = layout_of(layer.cell, layer.x.shape[2], self.state_shape[2], paired)
        self.threads = threads_for(layer.x.numel() // self.layout.features * self.layout.packed_size)
        self.groups = groups_for(self.threads, *self.state_shape[:2])
        self._held: list[Tensor] = []

    @classmethod
    def resume(cls, layer: Layer, saved: Tensor) -> Self:
        groups, paired = saved[:2].tolist()
        call = cls(layer, bool(paired) and BFLOAT16)
        call.groups = max(1, min(int(groups), layer.batch))
        return call

    def forward(self, output: Tensor | None, final: Tensors, saved: Tensor | None, **fields: Any) -> None:
        layer = self.layer
        if saved is not None:
            _Header.from_address(saved.data_ptr())[:] = [self.groups, self.layout.paired]
        job = self._describe(self.layout.forward_size, 0, output, (layer.h, layer.c), final, saved, fields)
        if not forward_pass(layer.cell)(self.layout, job):
            refuse(layer.lengths, layer.steps)

    def backward(
        self,
        saved: Tensor,
        d_output: Tensor | None,
        d_final: Tensors,
        d_state: Tensors,
        d_x: Tensor | None,
        d_weights: Tensors,
        **fields: Any,
    ) -> None:
        layer = self.layer
        # The reverse direction writes an input gradient of its own, so that the two need not take turns.
        spare = d_x.numel() if d_x is not None and layer.bidirectional else 0
        job = self._describe(self.layout.backward_size, spare, d_output, d_final, d_state, saved, fields)
        if not backward_pass(layer.cell)(self.layout, job, self._weights(d_weights), self._grid(d_x)):
            refuse(layer.lengths, layer.steps)

    def address(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        self._held.append(dense(tensor))
        return self._held[-1].data_ptr() >> 2

    def _describe(
        self,
        part_size: int,
        spare_size: int,
        output: Tensor | None,
        first: Tensors,
        last: Tensors,
        saved: Tensor | None,
        fields: dict[str, Any],
    ) -> Pass:
        layer, address, (directions, batch, _) = self.layer, self.address, self.state_shape
        packed_size, parts_size = directions * self.layout.packed_size, directions * self.groups * part_size
        packed = address(memory.scratch(packed_size + parts_size + spare_size))
        job = Pass(
            thread_pool() if self.threads > 1 else 0,
            self.threads,
            directions,
            self.groups,
            batch,
            layer.steps,
            address(layer.lengths),
            self._weights(layer.weights),
            self._grid(layer.x),
            self._grid(output),
            (address(first[0]), address(first[-1])),
            (address(last[0]), address(last[-1])),
            address(layer.mask),
            0 if saved is None else address(saved) + LINE,
            packed,
            packed + packed_size,
        )
        return job._replace(**fields) if fields else job

    def _grid(self, tensor: Tensor | None) -> Grid:
        if tensor is None:
            return NO_GRID
        (outer, inner, feature), address = tensor.stride(), tensor.data_ptr() >> 2
        if tensor.data_ptr() & 3 or (feature != 1 and tensor.shape[2] != 1) or tensor.is_neg():
            address = self.address(tensor)
            outer, inner, _ = self._held[-1].stride()
        return Grid(address, outer, inner) if self.layer.batch_first else Grid(address, inner, outer)

    def _weights(self, tensors: Tensors) -> Any:
        """Always eight addresses, so that the kernels compile once."""
        addresses = [*map(self.address, tensors)]
        if len(addresses) == 2 * self.state_shape[0]:
            addresses[2:2] = 0, 0
        return (*addresses, *[0] * (8 - len(addresses)))
