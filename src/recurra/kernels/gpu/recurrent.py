"""The product with `W_hh` inside the time loop, and its transpose, shared among the parts of a team.

A part holds the weights' rows for its own units, all terms stacked into one matrix. Going forward it needs every
part's h. Going backward it has a share of every part's gradient, and sums the shares that it is sent.
The weights are the left operand, because the matrix instructions are tall and a team has few rows.
"""

# Tuples grow here, and cannot be annotated: to Triton an annotated variable is a constant.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from recurra.kernels.gpu.mailbox import box_of, receive, send
from recurra.kernels.gpu.tile import Tile, own_part


@triton.jit
def _operand(values: tl.tensor, dtype: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    if S.item_bytes == 4 and S.precision == "tf32":
        # The tensor cores would truncate, and a product that always shrinks adds up over the steps.
        rounded = (values.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
        values = tl.where(values == values, rounded.to(tl.float32, bitcast=True), values)
    return values.to(dtype)


@triton.jit
def _times(weights: tl.tensor, values: tl.tensor, total: tl.tensor, S: tl.constexpr) -> tl.tensor:
    return tl.dot(weights, tl.trans(_operand(values, weights.dtype, S)), total, input_precision=S.precision)


@triton.jit
def load_weights(weight_ptr: tl.tensor, first: tl.tensor, S: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    """[units * stacked, span], from column `first`."""
    index = tl.arange(0, T.units * T.stacked)[:, None]
    term, unit = index % T.stacked, own_part(T) * T.units + index // T.stacked
    columns = first + tl.arange(0, T.span)[None, :]
    inside = (term < S.terms) & (unit < S.hidden) & (columns < S.hidden)
    weights = tl.load(weight_ptr + (term * S.hidden + unit).to(tl.int64) * S.hidden + columns, inside, 0.0)
    return _operand(weights, weights.dtype, S)


@triton.jit
def _unstack(stack: tl.tensor, S: tl.constexpr, T: tl.constexpr) -> tl.tuple:
    """[rows, units * stacked] as a [rows, units] tile for each term."""
    tl.static_assert(T.stacked == 1 or T.stacked == 4)
    terms = (stack,)
    if T.stacked == 4:
        even, odd = tl.split(tl.reshape(stack, (T.rows, T.units, 2, 2)))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        terms = (first, second, third, fourth)
    return terms


@triton.jit
def _stack(terms: tl.tuple, S: tl.constexpr, T: tl.constexpr) -> tl.tensor:
    stack = terms[0]
    if T.stacked == 4:
        fourth = terms[3] if S.terms == 4 else tl.zeros_like(stack)
        joined = tl.join(tl.join(terms[0], terms[2]), tl.join(terms[1], fourth))
        stack = tl.reshape(joined, (T.rows, T.units * T.stacked))
    return stack


@triton.jit
def _rows_of_box(box: tl.tensor, T: tl.constexpr) -> tl.tensor:
    return box + tl.arange(0, T.rows)[:, None] * (T.parts * T.units)


@triton.jit
def share_h(h: tl.tensor, mailbox_ptr: tl.tensor, tile: Tile, message: tl.tensor, T: tl.constexpr) -> None:
    if T.parts > 1:
        box = box_of(mailbox_ptr, tile.team, message, T.rows * T.parts * T.units)
        send(_rows_of_box(box, T) + tile.units, h, None, message)


@triton.jit
def recurrent_terms(
    h: tl.tensor,
    weights: tl.tensor,
    weight_ptr: tl.tensor,
    mailbox_ptr: tl.tensor,
    tile: Tile,
    message: tl.tensor,
    S: tl.constexpr,
    T: tl.constexpr,
) -> tl.tuple:
    """`W_hh h` for the tile's units, where `h` has been shared as `message`. `weights` are the first span's."""
    total = tl.zeros((T.units * T.stacked, T.rows), tl.float32)
    if T.parts == 1:
        total = _times(weights, h, total, S)
    else:
        rows = _rows_of_box(box_of(mailbox_ptr, tile.team, message, T.rows * T.parts * T.units), T)
        for first in range(0, S.hidden, T.span):
            block = weights if T.span >= S.hidden else load_weights(weight_ptr, first, S, T)
            columns = first + tl.arange(0, T.span)[None, :]
            total = _times(block, receive(rows + columns, columns < T.parts * T.units, message, 1, 0, T), total, S)
    return _unstack(tl.trans(total), S, T)


@triton.jit
def share_d_h(
    d_terms: tl.tuple,
    transposed: tl.tensor,
    weight_ptr: tl.tensor,
    mailbox_ptr: tl.tensor,
    tile: Tile,
    message: tl.tensor,
    S: tl.constexpr,
    T: tl.constexpr,
) -> tl.tensor:
    """Send every part this one's share of `W_hh^T d_r`. A team of one part gets it as the result instead."""
    stack, zeros = _stack(d_terms, S, T), tl.zeros((T.span, T.rows), tl.float32)
    if T.parts == 1:
        kept = tl.trans(_times(transposed, stack, zeros, S))
    else:
        kept = tl.zeros((T.rows, T.units), tl.float32)
        words: tl.constexpr = T.rows * T.parts * T.units
        rows = _rows_of_box(box_of(mailbox_ptr, tile.team, message, T.parts * words) + own_part(T) * words, T)
        for first in range(0, S.hidden, T.span):
            block = transposed if T.span >= S.hidden else tl.trans(load_weights(weight_ptr, first, S, T))
            columns = first + tl.arange(0, T.span)[None, :]
            send(rows + columns, tl.trans(_times(block, stack, zeros, S)), columns < T.parts * T.units, message)
    return kept


@triton.jit
def collect_d_h(kept: tl.tensor, mailbox_ptr: tl.tensor, tile: Tile, message: tl.tensor, T: tl.constexpr) -> tl.tensor:
    """`W_hh^T d_r` for the tile's units, from what `share_d_h` returned and sent."""
    if T.parts > 1:
        words: tl.constexpr = T.rows * T.parts * T.units
        own = _rows_of_box(box_of(mailbox_ptr, tile.team, message, T.parts * words), T) + tile.units
        kept = receive(own, None, message, T.parts, words, T)
    return kept
