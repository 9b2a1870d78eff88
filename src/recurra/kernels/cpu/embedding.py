"""Sums of embedding rows, with a gradient and an update that touch only the rows that a batch used."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.checks import CPU, check_indices, check_tensor, checked, dense, sizes_of
from recurra.kernels.cpu import memory
from recurra.kernels.cpu.jit import inline, kernel
from recurra.kernels.cpu.threads import launch, parts_for
from recurra.kernels.cpu.vectors import LINE, prefetch

# Rows lie at random in a table far larger than the cache, so they are asked for this many turns early.
_AHEAD = 4

# Without reference counts, which two threads would fight over at every row that they look at.
_kernel = partial(kernel, _nrt=False)


@inline
def _fetch_row(table: np.ndarray, row: int) -> None:
    address = (np.int64(table.ctypes.data) + row * table.strides[0]) >> 2
    for offset in range(0, table.shape[1], LINE):
        prefetch(address + offset)


@_kernel
def _sum_rows(part: int, parts: int, table: np.ndarray, ids: np.ndarray, sums: np.ndarray) -> None:
    for step in range(part * len(ids) // parts, (part + 1) * len(ids) // parts):
        for column in range(table.shape[1]):
            sums[step, column] = 0
        for slot in range(ids.shape[1]):
            _fetch_row(table, ids[min(step + _AHEAD, len(ids) - 1), slot])
            row = ids[step, slot]
            if row > 0:
                for column in range(table.shape[1]):
                    sums[step, column] += table[row, column]


@_kernel
def _number_rows(ids: np.ndarray, slots: np.ndarray, rows: np.ndarray) -> int:
    """List row 0 and the used rows, rising, and give each its place in that list."""
    for step in range(len(ids)):
        for slot in range(ids.shape[1]):
            slots[ids[step, slot]] = 1
    count, slots[0] = 0, 1
    for row in range(len(slots)):
        used = slots[row]
        rows[count], slots[row] = row, count
        count += used
    return count


@_kernel
def _sum_gradients(
    part: int, parts: int, d_sums: np.ndarray, ids: np.ndarray, slots: np.ndarray, d_rows: np.ndarray
) -> None:
    """Each part owns a range of the rows. Rows rise with their slots, and later rows are rarer, hence the square."""
    first, last = len(d_rows) * part**2 // parts**2, len(d_rows) * (part + 1) ** 2 // parts**2
    for place in range(first, last):
        for column in range(d_rows.shape[1]):
            d_rows[place, column] = 0
    for step in range(len(ids)):
        for slot in range(ids.shape[1]):
            place = slots[ids[step, slot]] - 1
            if first <= place < last:
                for column in range(d_rows.shape[1]):
                    d_rows[place, column] += d_sums[step, column]


@_kernel
def _update_rows(
    part: int,
    parts: int,
    table: np.ndarray,
    squares: np.ndarray,
    last_steps: np.ndarray,
    rows: np.ndarray,
    d_rows: np.ndarray,
    step: int,
    rate: float,
    beta: float,
    scale: float,
    epsilon: float,
) -> None:
    gain, scale32, rate32 = np.float32(1 - beta), np.float32(scale), np.float32(rate * math.sqrt(1 - beta**step))
    floor, log_beta = np.float32(epsilon * math.sqrt(1 - beta**step)), math.log(beta)
    for place in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
        row, coming = rows[place], rows[min(place + _AHEAD, len(rows) - 1)]
        _fetch_row(table, coming)
        _fetch_row(squares, coming)
        fade = np.float32(math.exp(log_beta * (step - last_steps[row])))
        last_steps[row] = step
        for column in range(table.shape[1]):
            value = d_rows[place, column] * scale32
            mean_square = fade * squares[row, column] + gain * value * value
            squares[row, column] = mean_square
            table[row, column] -= rate32 * value / (np.sqrt(mean_square) + floor)


def sum_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids].sum(-2)` without row 0. The table's gradient is sparse."""
    check_tensor("the table", table, sizes_of("the table", table, 2))
    if torch.is_grad_enabled():
        return _SumRows.apply(table, ids)
    return _add_rows(table, _checked(ids, len(table)), ids.shape[:-1])


def renumber(ids: Tensor, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Row 0 and the other rows that `ids` use, rising, and each id's place among them, as int32."""
    flat = _checked(ids, size)
    slots, rows = _used_rows(flat, size)
    return rows, slots.take(flat)


def sparse_gradient(rows: np.ndarray, d_rows: Tensor, shape: torch.Size) -> Tensor:
    # On PyTorch 2.11, `torch.sparse_coo_tensor` warns of skipped checks even when it is told to skip them.
    return torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default(
        1,
        1,
        shape,
        torch.from_numpy(rows[None]),
        d_rows,
        dtype=d_rows.dtype,
        layout=torch.sparse_coo,
        device=CPU,
        is_coalesced=True,
    )


def _checked(ids: Tensor, size: int) -> np.ndarray:
    check_indices("Id", ids, size)
    return ids.numpy().astype(np.int32, order="C").reshape(math.prod(ids.shape[:-1]), ids.shape[-1])


def _add_rows(table: Tensor, ids: np.ndarray, shape: torch.Size) -> Tensor:
    sums, rows = memory.empty(*shape, table.shape[1]), dense(table.detach()).numpy()
    launch(_sum_rows, parts_for(sums.numel()), rows, ids, sums.numpy().reshape(len(ids), table.shape[1]))
    return sums


def _used_rows(ids: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    slots, rows = np.zeros(max(size, 1), np.int32), np.empty(min(size, ids.size) + 2, np.int64)
    return slots, rows[: _number_rows(ids, slots, rows)]


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.ids, ctx.shape = _checked(ids, len(table)), table.shape
        return _add_rows(table, ctx.ids, ids.shape[:-1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor, None]:
        size, width = ctx.shape
        slots, rows = _used_rows(ctx.ids, size)
        d_rows = d_sums.new_empty(len(rows) - 1, width)
        flat = dense(d_sums).numpy().reshape(len(ctx.ids), width)
        launch(_sum_gradients, parts_for(flat.size), flat, ctx.ids, slots, d_rows.numpy())
        return sparse_gradient(rows[1:], d_rows, ctx.shape), None


def update_rows(
    table: Tensor,
    squares: Tensor,
    last_steps: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    step: int,
    rate: float,
    beta: float,
    scale: float,
    epsilon: float,
) -> None:
    """Adam's step for a coalesced sparse gradient, given as its `indices` and `values`, times `scale`.

    Dense Adam would spread a row's update over the next steps through momentum, and let its second moment fade at every
    step. Here the row moves by that whole amount at once, and the fading is caught up with when it is next used.
    """
    (size, width), count = sizes_of("the table", table, 2), sizes_of("indices", indices, 2)[1]
    check_tensor("the table", table, (size, width))
    check_tensor("squares", squares, (size, width))
    check_tensor("last_steps", last_steps, (size,), torch.int64)
    check_indices("Row", indices, size)
    rows = checked("indices", indices, (1, count), torch.int64).numpy()[0]
    d_rows = checked("values", values, (count, width)).numpy()
    state = table.numpy(), squares.numpy(), last_steps.numpy()
    launch(_update_rows, parts_for(d_rows.size), *state, rows, d_rows, step, rate, beta, scale, epsilon)
    torch.autograd.graph.increment_version(table)
