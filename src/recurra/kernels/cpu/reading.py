"""One layer and its pooling in a single pass, which never writes the layer's output.

The input is vectors of [batch, time, features] or, with `ids`, one for each step, an embedding's table. Then each
distinct id is multiplied by W_ih only once: once a batch in training, and otherwise once for all.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import kept
from recurra.kernels.arguments import Layer, check_layer
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.embedding import renumber, sparse_gradient, sum_rows
from recurra.kernels.cpu.inference import Packed
from recurra.kernels.cpu.layer import Call, saved_size
from recurra.kernels.cpu.linear import multiply

_LARGEST_TABLE = 1 << 24  # floats


def read_kept(
    cell: str, directions: int, weights: list[Any], source: Tensor, ids: Tensor | None, lengths: Tensor, peak: bool
) -> Tensor | None:
    """`read` without gradients or dropout, or None if the weights cannot be kept."""
    paired, (table, watched) = pairs_wanted(), (None, weights) if ids is None else (source, [*weights, source])
    made = kept.keep(watched, (cell, paired, ids is None), _prepare, cell, directions, weights, table, paired)
    if made is None:
        return None
    packed, terms, place = made
    if ids is not None and terms is None:
        source, ids = sum_rows(source, ids), None
    elif ids is not None and ids.dtype != torch.int32:
        ids = ids.clamp(-1, len(source)).int()
    x, lengths = memory.dense(source if ids is None else ids), memory.dense(lengths)
    batch, steps, features = x.shape
    if ids is None and features != packed.layout.features:
        return None
    pooled = source.new_empty(batch, packed.width)
    grid, pooling = (x.data_ptr() >> 2, steps * features, features), (pooled.data_ptr() >> 2, 0, peak)
    packed.run(batch, steps, lengths, grid, table=place, pooling=pooling)
    return pooled


def read(layer: Layer, ids: Tensor | None, peak: bool) -> Tensor:
    """Each feature's peak or its last value, [batch, directions * hidden]. With `ids`, `layer.x` is the table."""
    return _Read.apply((layer, ids, peak), layer.x, *layer.weights)


def _prepare(
    cell: str, directions: int, weights: Sequence[Tensor], table: Tensor | None, paired: bool
) -> tuple[Packed, Tensor | None, tuple[int, int, int]]:
    packed = Packed(cell, weights, directions, paired)
    if table is None or len(table) * directions * len(weights[0]) > _LARGEST_TABLE:
        return packed, None, (0, 0, 0)
    terms = _project(table.detach().clone(), weights, directions, paired)[0]
    return packed, terms, _place(terms)


def _project(vectors: Tensor, weights: Sequence[Tensor], directions: int, paired: bool) -> tuple[Tensor, Tensor]:
    """Each vector's input terms, and the directions' W_ih as one matrix. Vector 0, which is none, is set to zero."""
    count = len(weights) // directions
    matrix, bias = (torch.cat([*weights[at::count]]) if directions > 1 else weights[at] for at in (0, 2 % count))
    if vectors.shape[1:] != matrix.shape[1:]:
        raise RuntimeError(f"Expected an embedding of width {matrix.shape[1]}, got size {list(vectors.shape)}")
    vectors[0] = 0
    return multiply(vectors, matrix.T, paired, bias if count > 2 else None), matrix


def _place(terms: Tensor) -> tuple[int, int, int]:
    return terms.data_ptr() >> 2, terms.shape[-1], terms.shape[-2]


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Layer, Tensor | None, bool], source: Tensor, *weights: Tensor) -> Tensor:
        (layer, ids, peak), extra, ctx.lookup = given, {}, None
        if ids is not None:
            layer = layer._replace(x=source[0].expand(*ids.shape, -1))
        check_layer(layer)
        call = Call(layer, pairs_wanted())
        if ids is not None:
            rows, ids = renumber(ids, len(source))
            vectors = source.index_select(0, rows)
            terms, matrix = _project(vectors, weights, layer.directions, call.layout.paired)
            extra = {"x": (ids.data_ptr() >> 2, layer.steps, 1), "table": _place(terms)}
            ctx.lookup = rows, ids, vectors, matrix
        shape, saved = (layer.batch, layer.output_shape[2]), memory.empty(saved_size(layer))
        pooled, pooled_steps = memory.empty(*shape), memory.empty(*shape)
        call.forward(None, [None], saved, pooling=(call.address(pooled), call.address(pooled_steps), peak), **extra)
        ctx.save_for_backward(saved, pooled_steps, layer.lengths, source, *weights)
        ctx.layer = layer
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        (saved, pooled_steps, _, source, *weights), layer = ctx.saved_tensors, ctx.layer
        call, count, need_source = Call.resume(layer, saved), len(weights) // layer.directions, ctx.needs_input_grad[1]
        pooling = call.address(d_pooled), call.address(pooled_steps), 0
        d_weights: list[Any] = [
            None if ctx.lookup and index % count == 0 else memory.empty(*weight.shape)
            for index, weight in enumerate(weights)
        ]
        if not ctx.lookup:
            d_x = memory.empty(*source.shape) if need_source else None
            call.backward(saved, None, [None], [None], d_x, d_weights, pooling=pooling)
            return None, d_x, *d_weights

        (rows, ids, vectors, matrix), paired = ctx.lookup, call.layout.paired
        d_terms = memory.empty(call.groups, len(vectors), len(matrix))
        extra = {"x": (ids.data_ptr() >> 2, layer.steps, 1), "table": _place(d_terms)}
        call.backward(saved, None, [None], [None], None, d_weights, pooling=pooling, **extra)
        d_terms = d_terms.sum(dim=0) if call.groups > 1 else d_terms[0]
        d_weights[::count] = multiply(d_terms.T, vectors, paired).chunk(layer.directions)
        if not need_source:
            return None, None, *d_weights
        return None, sparse_gradient(rows[1:], multiply(d_terms, matrix, paired)[1:], source.shape), *d_weights
