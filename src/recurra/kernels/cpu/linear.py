"""Dense layers on our own product, which is twice as fast as `torch.mm` where that is MKL on an AMD processor."""

import math
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import kept
from recurra.kernels.checks import check_tensor, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.bfloat16 import pairs_wanted
from recurra.kernels.cpu.jit import inline
from recurra.kernels.cpu.operands import Strided, as_left, as_right, left_size, packed_size, panels_at, share
from recurra.kernels.cpu.product import product
from recurra.kernels.cpu.threads import launch, threads_for
from recurra.kernels.cpu.tile import PANEL, TILE_ROWS

# A block of each operand and of the result fit the second cache together.
_ROWS, _COLUMNS, _DEPTH = 96, 256, 512
_RIGHT_ROOM = packed_size(_DEPTH, _COLUMNS, False)
_ROOM = _RIGHT_ROOM + left_size(_ROWS, _DEPTH)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x` is [..., features]."""
    paired = pairs_wanted()
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in (x, weight, bias)):
        kept.forget(weight)
        return _Linear.apply(x, weight, bias, paired)
    matrix = weight.t()
    return multiply(x, matrix, paired, bias, kept.keep([weight], (matrix.shape, paired), pack, matrix, paired))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, paired: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.paired = paired
        return multiply(x, weight.T, paired, bias)

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        def times(left: Tensor, right: Tensor) -> Tensor:
            return left @ right if torch.is_grad_enabled() else multiply(left, right, ctx.paired)

        (x, weight), (need_x, need_weight, need_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        d_rows = d_result.reshape(-1, len(weight))
        return (
            times(d_result, weight) if need_x else None,
            times(d_rows.T, x.reshape(len(d_rows), -1)) if need_weight else None,
            d_rows.sum(dim=0) if need_bias else None,
            None,
        )


def readable(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Like `checks.checked`, but a product can read a vector or matrix if any of its strides is 1."""
    check_tensor(name, tensor, shape)
    if tensor.data_ptr() & 3 or tensor.is_neg() or 1 not in tensor.stride():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


def strided(matrix: Tensor) -> Strided:
    row, column = matrix.stride()
    return matrix.data_ptr() >> 2, row, column


def pack(matrix: Tensor, paired: bool) -> Tensor:
    """A matrix of [depth, columns] in panels."""
    depth, columns = sizes_of("a matrix", matrix, 2)
    matrix = readable("a matrix", matrix, (depth, columns))
    packed = memory.empty(packed_size(depth, columns, paired))
    launch(_pack, threads_for(16 * depth * columns), packed.data_ptr() >> 2, strided(matrix), depth, columns, paired)
    return packed


def multiply(
    left: Tensor, right: Tensor, paired: bool, bias: Tensor | None = None, packed: Tensor | None = None
) -> Tensor:
    """`left @ right + bias`, for a depth above zero. `packed` may hold `pack(right)`."""
    (depth, columns), rows = sizes_of("a matrix", right, 2), math.prod(left.shape[:-1])
    result = memory.empty(*left.shape[:-1], columns)
    left = readable("x", left if left.dim() == 2 else left.reshape(rows, -1), (rows, depth))
    right = readable("a matrix", right, (depth, columns))
    bias = None if bias is None else readable("a bias", bias, (columns,))
    check_tensor("packed panels", packed, (packed_size(depth, columns, paired),))
    # A few rows take as long as the weights take to arrive.
    parts = threads_for(max(rows, 4) * columns * depth)
    scratch = memory.scratch(parts * _ROOM)
    bias_at, packed_at = (0 if tensor is None else tensor.data_ptr() >> 2 for tensor in (bias, packed))
    addresses = result.data_ptr() >> 2, bias_at, packed_at, scratch.data_ptr() >> 2
    launch(_multiply, parts, (*addresses, *strided(left), *strided(right), rows, columns, depth, int(paired)))
    return result


@inline
def _pack(part: int, parts: int, packed: int, matrix: Strided, depth: int, columns: int, paired: bool) -> None:
    first, stop = share(part, parts, columns, PANEL)
    own = packed + first // PANEL * panels_at(packed, depth, paired)[2]
    as_right(own, (matrix[0] + first * matrix[2], matrix[1], matrix[2]), depth, stop - first, paired)


@inline
def _multiply(part: int, parts: int, arguments: tuple[int, ...]) -> None:
    result, bias, packed, scratch, left, left_row, left_step, right, right_step, right_column = arguments[:10]
    rows, columns, depth, paired = arguments[10], arguments[11], arguments[12], arguments[13] != 0
    right_room = scratch + part * _ROOM
    top, bottom = share(part, parts, rows, TILE_ROWS) if rows > columns else (0, rows)
    first, stop = (0, columns) if rows > columns else share(part, parts, columns, PANEL)
    wide = columns if packed and bottom - top <= _ROWS else _COLUMNS * (1 + paired)
    for n in range(first, stop, wide):
        width = min(wide, stop - n)
        for k in range(0, depth, _DEPTH):
            terms = min(_DEPTH, depth - k)
            if packed:
                panel = panels_at(packed, depth, paired)[2]
                panels = packed + n // PANEL * panel + (k >> paired) * PANEL, PANEL, panel
            else:
                block = right + k * right_step + n * right_column, right_step, right_column
                panels = as_right(right_room, block, terms, width, paired)
            for m in range(top, bottom, _ROWS):
                height, out = min(_ROWS, bottom - m), (result + m * columns + n, columns)
                block = left + m * left_row + k * left_step, left_row, left_step
                block = as_left(right_room + _RIGHT_ROOM, block, height, terms, paired)
                start = out if k else (bias + n if bias else 0, 0)
                product(out, start, block, panels, (height, width, terms), paired)
