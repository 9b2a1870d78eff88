"""Layers without gradients, on weights that were checked and packed once. Here Python is most of a small call."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra.kernels import kept
from recurra.kernels.arguments import Layer, check_layer
from recurra.kernels.checks import checked, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.layer import Call, groups_for, refuse
from recurra.kernels.cpu.layout import NO_GRID, NO_HEAD, NO_TABLE, NO_WEIGHTS, Head, Table
from recurra.kernels.cpu.linear import pack
from recurra.kernels.cpu.passes import forward_pass
from recurra.kernels.cpu.threads import thread_pool, threads_for

Addresses = tuple[int, ...]
_LARGEST_TABLE = 1 << 24  # floats


class Packed:
    """One layer's weights, ready for the time loop. If it has `terms`, it reads the ids of the embedding `vectors`.

    A `head` is the weight and bias of a dense layer, which pooled vectors then go through.
    """

    def __init__(
        self,
        cell: str,
        weights: Sequence[Tensor],
        directions: int,
        paired: bool,
        vectors: Tensor | None = None,
        head: Sequence[Tensor] = (),
    ) -> None:
        size, features = (0, weights[0].shape[-1]) if vectors is None else vectors.shape
        layer = Layer(
            weights[0].new_empty(0, 1, features), weights, None, None, None, None, cell, directions == 2, True
        )
        check_layer(layer)
        call = Call(layer, paired)
        self.layout, self.directions, self.width = call.layout, directions, layer.output_shape[2]
        self._weights, self._pass = memory.empty(directions * call.layout.packed_size), forward_pass(cell)
        self._address, table, room = call.address(self._weights), NO_TABLE, directions * size * call.layout.term_row
        self.terms = memory.empty(room) if 0 < room <= _LARGEST_TABLE else None
        if self.terms is not None:
            table = Table(call.address(self.terms), size, call.address(vectors), 0)
        # A pass over no rows does nothing but pack and project.
        call.forward(None, [None], None, packed=self._address, table=table)
        self._table, self.head = table._replace(vectors=0), NO_HEAD
        if head:
            columns = len(head[0])
            panels = pack(checked("the head's weight", head[0], (columns, self.width)).T, False)
            self._head = panels, checked("the head's bias", head[1], (columns,)).detach()
            self.head = Head(call.address(panels), call.address(self._head[1]), columns)

    def run(
        self,
        batch: int,
        steps: int,
        lengths: Tensor | None,
        x: Addresses,
        output: Addresses = NO_GRID,
        first: Addresses = (0, 0),
        last: Addresses = (0, 0),
        result: int = 0,
        peak: bool = False,
    ) -> None:
        """The caller answers for these addresses of a `Pass`. `result` takes the pooled vectors, or the head's."""
        layout, directions = self.layout, self.directions
        threads = threads_for(batch * steps * layout.packed_size)
        groups = groups_for(threads, directions, batch) if threads > 1 else 1
        size = directions * groups * layout.forward_size
        space = memory.scratch(size + batch * self.width)  # a very large one lives only as long as this name
        scratch = space.data_ptr() >> 2
        pooled, logits = (scratch + size, result) if self.head is not NO_HEAD else (result, 0)
        job = (  # a `Pass`, which would take longer to name than to fill
            thread_pool() if threads > 1 else 0,
            threads,
            directions,
            groups,
            batch,
            steps,
            0 if lengths is None else lengths.data_ptr() >> 2,
            NO_WEIGHTS,
            x,
            output,
            first,
            last,
            0,
            0,
            self._address,
            scratch,
            self._table,
            (pooled, 0, peak),
            self.head,
            logits,
        )
        if not self._pass(layout, job):
            refuse(lengths, steps)


def run_stack(
    shape: tuple[str, int, int],
    weights: Sequence[Tensor],
    x: Tensor,
    state: Sequence[Tensor],
    lengths: Tensor | None,
    batch_first: bool,
) -> tuple[Tensor, list[Tensor]] | None:
    """The output and the final state of a (cell, layers, directions) stack, or None if its weights cannot be kept."""
    paired = pairs_wanted()
    stack = kept.keep(weights, (shape, paired), _pack_stack, *shape, weights, paired)
    if stack is None:
        return None
    (outer, inner, _), layout = sizes_of("x", x, 3), stack[0].layout
    batch, steps = (outer, inner) if batch_first else (inner, outer)
    state_shape, apart = (shape[1] * shape[2], batch, layout.hidden), shape[2] * batch * layout.hidden
    x, features = checked("x", x, (outer, inner, layout.features)), layout.features
    state = [checked(name, part, state_shape) for name, part in zip("hc", state, strict=False)]
    lengths = None if lengths is None else checked("lengths", lengths, (batch,), torch.int64)
    final = [x.new_empty(state_shape) for _ in range(layout.states)]
    h, c = (state[0].data_ptr() >> 2, state[-1].data_ptr() >> 2) if state else (0, 0)
    last_h, last_c = final[0].data_ptr() >> 2, final[-1].data_ptr() >> 2
    for index, packed in enumerate(stack):
        output, at = memory.empty(outer, inner, packed.width), index * apart
        grids = _grid(x, inner, features, batch_first), _grid(output, inner, packed.width, batch_first)
        packed.run(batch, steps, lengths, *grids, (h + at, c + at) if h else (0, 0), (last_h + at, last_c + at))
        x, features = output, packed.width
    return x, final


def _grid(tensor: Tensor, inner: int, width: int, batch_first: bool) -> Addresses:
    address = tensor.data_ptr() >> 2
    return (address, inner * width, width) if batch_first else (address, width, inner * width)


def _pack_stack(
    cell: str, layers: int, directions: int, weights: Sequence[Tensor], paired: bool
) -> list[Packed] | None:
    count = len(weights) // layers
    stack = [Packed(cell, weights[at : at + count], directions, paired) for at in range(0, count * layers, count)]
    fits = all(packed.width == packed.layout.features == stack[0].width for packed in stack[1:])
    return stack if fits else None
