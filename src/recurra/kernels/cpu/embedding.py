"""Sums of embedding rows, with a gradient and an update that touch only the rows that a batch used."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.threads import launch

# Below this many values, waking a second thread costs more than it saves.
_VALUES_A_THREAD = 50_000


def _parts(values: int) -> int:
    return max(1, min(torch.get_num_threads(), values // _VALUES_A_THREAD))


@kernel
def _sum_rows(part: int, parts: int, table: np.ndarray, ids: np.ndarray, sums: np.ndarray) -> None:
    for step in range(part * len(ids) // parts, (part + 1) * len(ids) // parts):
        total = sums[step]
        for column in range(len(total)):
            total[column] = 0
        for row in ids[step]:
            if row:
                vector = table[row]
                for column in range(len(total)):
                    total[column] += vector[column]


@kernel
def _number_rows(ids: np.ndarray, slots: np.ndarray, rows: np.ndarray) -> int:
    """List the used rows, rising, and give each its place in that list. -1 if an id is out of range."""
    for step in range(len(ids)):
        for row in ids[step]:
            if not 0 <= row < len(slots):
                return -1
            slots[row] = 1
    count = 0
    for row in range(1, len(slots)):
        used = slots[row]
        rows[count], slots[row] = row, count
        count += used
    return count


@kernel
def _sum_gradients(
    part: int, parts: int, d_sums: np.ndarray, ids: np.ndarray, slots: np.ndarray, d_rows: np.ndarray
) -> None:
    for slot in range(part, len(d_rows), parts):
        total = d_rows[slot]
        for column in range(len(total)):
            total[column] = 0
    for step in range(len(ids)):
        gradient = d_sums[step]
        for row in ids[step]:
            if row and np.uint32(slots[row]) % np.uint32(parts) == part:
                total = d_rows[slots[row]]
                for column in range(len(total)):
                    total[column] += gradient[column]


@kernel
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
    floor, log_beta = np.float32(epsilon), math.log(beta)
    for slot in range(part * len(rows) // parts, (part + 1) * len(rows) // parts):
        row = rows[slot]
        fade = np.float32(math.exp(log_beta * (step - last_steps[row])))
        last_steps[row] = step
        weights, square, gradient = table[row], squares[row], d_rows[slot]
        for column in range(len(weights)):
            value = gradient[column] * scale32
            mean_square = fade * square[column] + gain * value * value
            square[column] = mean_square
            weights[column] -= rate32 * value / (np.sqrt(mean_square) + floor)


def sum_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids].sum(-2)` without row 0. The table's gradient is sparse."""
    return _SumRows.apply(table, ids)


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        flat = np.ascontiguousarray(ids.numpy(), np.int32).reshape(-1, ids.shape[-1])
        if flat.size and not 0 <= flat.min() <= flat.max() < len(table):
            raise IndexError("index out of range in self")
        sums = table.new_empty(*ids.shape[:-1], table.shape[1])
        rows = np.ascontiguousarray(table.detach().numpy())
        launch(_sum_rows, _parts(sums.numel()), rows, flat, sums.numpy().reshape(len(flat), table.shape[1]))
        ctx.ids, ctx.shape = flat, table.shape
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor, None]:
        size, width = ctx.shape
        slots, rows = np.zeros(size, np.int32), np.empty(min(size, ctx.ids.size) + 1, np.int64)
        count = _number_rows(ctx.ids, slots, rows)
        if count < 0:
            raise IndexError("The ids changed between the forward and the backward pass.")
        d_rows = d_sums.new_empty(count, width)
        flat = d_sums.contiguous().numpy().reshape(len(ctx.ids), width)
        launch(_sum_gradients, _parts(flat.size), flat, ctx.ids, slots, d_rows.numpy())
        indices = torch.from_numpy(rows[None, :count])
        return torch.sparse_coo_tensor(indices, d_rows, ctx.shape, check_invariants=False, is_coalesced=True), None


def update_rows(
    table: Tensor,
    squares: Tensor,
    last_steps: Tensor,
    gradient: Tensor,
    *,
    step: int,
    rate: float,
    beta: float,
    scale: float,
    epsilon: float,
) -> None:
    """Adam's step for the rows of a coalesced sparse `gradient`, times `scale`.

    Dense Adam would spread a row's update over the next steps through momentum, and let its second moment fade at every
    step. Here the row moves by that whole amount at once, and the fading is caught up with when it is next used.
    """
    rows, d_rows = gradient._indices()[0].contiguous().numpy(), gradient._values().contiguous().numpy()
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(table):
        raise IndexError("The sparse gradient names a row outside its table.")
    state = table.detach().numpy(), squares.numpy(), last_steps.numpy()
    launch(_update_rows, _parts(d_rows.size), *state, rows, d_rows, step, rate, beta, scale, epsilon)
