"""One layer and its pooling in a single pass, which never writes the layer's output.

The input is vectors of [batch, time, features] or, with `ids` of [batch, time, 1], an embedding's table. Then each
distinct id is multiplied by W_ih only once: once a batch in training, and otherwise once for all.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import kept
from recurra.kernels.arguments import Layer, check_layer
from recurra.kernels.checks import check_indices, check_tensor, checked, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.embedding import renumber, sparse_gradient, sum_rows
from recurra.kernels.cpu.inference import Packed
from recurra.kernels.cpu.layer import Call, saved_size


def read_kept(
    cell: str,
    directions: int,
    weights: list[Any],
    source: Tensor,
    ids: Tensor | None,
    lengths: Tensor,
    peak: bool,
    head: Sequence[Tensor] = (),
) -> Tensor | None:
    """`read` without gradients or dropout, and then through any `head`. None if the weights cannot be kept."""
    paired = pairs_wanted()
    table, watched = (None, [*weights, *head]) if ids is None else (source, [*weights, *head, source])
    packed = kept.keep(watched, (cell, paired, len(watched)), Packed, cell, weights, directions, paired, table, head)
    if packed is None:
        return None
    if ids is not None and packed.terms is None:
        source, ids = sum_rows(source, ids), None
    elif ids is not None and ids.dtype != torch.int32:
        check_indices("Id", ids, len(source))
        ids = ids.int()
    x, features, dtype = (source, packed.layout.features, torch.float32) if ids is None else (ids, 1, torch.int32)
    batch, steps, _ = sizes_of("x", x, 3)
    x, lengths = checked("x", x, (batch, steps, features), dtype), checked("lengths", lengths, (batch,), torch.int64)
    result = source.new_empty(batch, packed.head.columns if head else packed.width)
    grid = x.data_ptr() >> 2, steps * features, features
    packed.run(batch, steps, lengths, grid, result=result.data_ptr() >> 2, peak=peak)
    return result


def read(layer: Layer, ids: Tensor | None, peak: bool) -> Tensor:
    """Each feature's peak or its last value, [batch, directions * hidden]. With `ids`, `layer.x` is the table."""
    return _Read.apply((layer, ids, peak), layer.x, *layer.weights)


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[Layer, Tensor | None, bool], source: Tensor, *weights: Tensor) -> Tensor:
        (layer, ids, peak), ctx.lookup = given, None
        if ids is not None:
            size, features = sizes_of("the table", source, 2)
            check_tensor("ids", ids, (*sizes_of("ids", ids, 3)[:2], 1), ids.dtype)
            ctx.lookup = renumber(ids, size)
            layer = layer._replace(x=source.as_strided((*ids.shape[:2], features), (0, 0, 1)))
        check_layer(layer)
        call, shape = Call(layer, pairs_wanted()), (layer.batch, layer.output_shape[2])
        saved, pooled, pooled_steps = memory.empty(saved_size(layer)), memory.empty(*shape), memory.empty(*shape)
        pooling = call.address(pooled), call.address(pooled_steps), peak
        call.forward(None, [None], saved, pooling=pooling, **_table_fields(call, source, ctx.lookup, 1))
        ctx.save_for_backward(saved, pooled_steps, layer.lengths, source, *weights)
        ctx.layer, ctx.shapes = layer, [tensor.shape for tensor in (source, *weights)]
        return pooled

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        (saved, pooled_steps, _, source, *weights), lookup = ctx.saved_tensors, ctx.lookup
        # An assignment to `.data` since the forward pass would have gone past autograd's own check.
        for tensor, shape in zip((source, *weights), ctx.shapes, strict=True):
            check_tensor("an input or a weight", tensor, shape)
        check_layer(ctx.layer)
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
