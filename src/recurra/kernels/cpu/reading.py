"""One layer and its pooling in a single pass, which never writes the layer's output.

The input is vectors of [batch, time, features] or, with `ids` of [batch, time, 1], an embedding's table. Then each
distinct id is multiplied by W_ih only once: once a batch in training, and otherwise once for all.
"""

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


def read_kept(
    cell: str, directions: int, weights: list[Any], source: Tensor, ids: Tensor | None, lengths: Tensor, peak: bool
) -> Tensor | None:
    """`read` without gradients or dropout, or None if the weights cannot be kept."""
    paired, (table, watched) = pairs_wanted(), (None, weights) if ids is None else (source, [*weights, source])
    packed = kept.keep(watched, (cell, paired, ids is None), Packed, cell, weights, directions, paired, table)
    if packed is None:
        return None
    if ids is not None and packed.terms is None:
        source, ids = sum_rows(source, ids), None
    elif ids is not None and ids.dtype != torch.int32:
        ids = ids.clamp(-1, len(source)).int()
    x, lengths = memory.dense(source if ids is None else ids), memory.dense(lengths)
    batch, steps, features = x.shape
    if ids is None and features != packed.layout.features:
        return None
    pooled = source.new_empty(batch, packed.width)
    grid, pooling = (x.data_ptr() >> 2, steps * features, features), (pooled.data_ptr() >> 2, 0, peak)
    packed.run(batch, steps, lengths, grid, pooling=pooling)
    return pooled


def read(layer: Layer, ids: Tensor | None, peak: bool) -> Tensor:
    """Each feature's peak or its last value, [batch, directions * hidden]. With `ids`, `layer.x` is the table."""
    return _Read.apply((layer, ids, peak), layer.x, *layer.weights)


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Layer, Tensor | None, bool], source: Tensor, *weights: Tensor) -> Tensor:
        (layer, ids, peak), ctx.lookup = given, None
        if ids is not None:
            size, features = source.shape
            ctx.lookup = renumber(ids, size)
            layer = layer._replace(x=source.as_strided((*ids.shape[:2], features), (0, 0, 1)))
        check_layer(layer)
        call, shape = Call(layer, pairs_wanted()), (layer.batch, layer.output_shape[2])
        saved, pooled, pooled_steps = memory.empty(saved_size(layer)), memory.empty(*shape), memory.empty(*shape)
        pooling = call.address(pooled), call.address(pooled_steps), peak
        call.forward(None, [None], saved, pooling=pooling, **_table_fields(call, source, ctx.lookup, 1))
        ctx.save_for_backward(saved, pooled_steps, layer.lengths, source, *weights)
        ctx.layer = layer
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        (saved, pooled_steps, _, source, *weights), lookup = ctx.saved_tensors, ctx.lookup
        call, d_weights = Call.resume(ctx.layer, saved), [memory.empty(*weight.shape) for weight in weights]
        shape = (len(lookup[0]), 1, source.shape[1]) if lookup else source.shape
        d_x = memory.empty(*shape) if ctx.needs_input_grad[1] else None
        pooling = call.address(d_pooled), call.address(pooled_steps), 0
        fields = _table_fields(call, source, lookup, call.groups)
        call.backward(saved, None, [None], [None], d_x, d_weights, pooling=pooling, **fields)
        if lookup and d_x is not None:
            d_x = sparse_gradient(lookup[0][1:], d_x[1:, 0], source.shape)
        return None, d_x, *d_weights


def _table_fields(call: Call, vectors: Tensor, lookup: Any, tables: int) -> dict[str, Any]:
    if not lookup:
        return {}
    rows, ids = lookup
    terms = memory.empty(tables * call.layer.directions * len(rows) * call.layout.term_row)
    table = call.address(terms), len(rows), call.address(vectors), rows.ctypes.data >> 2
    return {"x": (ids.ctypes.data >> 2, call.layer.steps, 1), "table": table}
