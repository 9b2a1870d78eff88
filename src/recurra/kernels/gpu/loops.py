"""The time loop of every cell, forward and backward.

A launch takes the steps from `start` to `stop`, where -1 stands for the work before the loop and `steps` for the work
after it. That is normally all of them. Otherwise the state waits in `carry_ptrs` between launches.
"""

# Tuples grow here, and cannot be annotated: to Triton an annotated variable is a constant.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

from recurra.kernels.gpu.recurrent import collect_d_h, load_weights, recurrent_terms, share_d_h, share_h
from recurra.kernels.gpu.tile import (
    is_real,
    load_planes,
    load_state,
    of_direction,
    own_tile,
    step_offsets,
    store_planes,
    store_state,
    where_each,
    widened,
)

# Triton would otherwise compile again when one of these is 1 or a multiple of 16.
_VARYING = ["batch", "steps", "row_stride", "step_stride", "first_team", "start", "stop"]


@triton.jit(do_not_specialize=_VARYING)
def forward_loop(
    terms_ptr: tl.tensor,
    weight_ptrs: tl.tuple,
    bias_ptrs: tl.tuple,
    initial_ptrs: tl.tuple,
    output_ptr: tl.tensor,
    final_ptrs: tl.tuple,
    saved_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    STEP: tl.constexpr,
    S: tl.constexpr,
    T: tl.constexpr,
    mailbox_ptr: tl.tensor,
    carry_ptrs: tl.tuple,
    first_team: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
) -> None:
    tile = own_tile(lengths_ptr, first_team, batch, steps, row_stride, step_stride, S, T)
    weight_ptr = of_direction(weight_ptrs, tile.direction)
    weights = load_weights(weight_ptr, 0, S, T)
    if bias_ptrs is not None:
        bias_ptr = of_direction(bias_ptrs, tile.direction)
        biases = widened(load_planes(bias_ptr + tile.units, tile.units < S.hidden, S.terms, S))
    mask = load_state((mask_ptr,), tile, 1)[0] if S.masked else 1.0

    if start < 0:
        # Raising an error for a length out of range would make the host wait, so that row becomes NaN.
        state = [tl.where(tile.clamped, float("nan"), part) for part in load_state(initial_ptrs, tile, S.states)]
        share_h(state[0] * mask, mailbox_ptr, tile, 1, T)
    else:
        state = load_state(carry_ptrs, tile, S.states)

    begin, longest = tl.maximum(start, 0), tl.max(tile.lengths)
    coming = load_planes(terms_ptr + step_offsets(tile, begin, S.terms, S), is_real(tile, begin), S.terms, S)
    for step in range(begin, tl.minimum(stop, longest)):
        x, real, fed = widened(coming), is_real(tile, step), state[0] * mask
        # Asked for a step early, so that the wait for memory is hidden.
        coming = load_planes(terms_ptr + step_offsets(tile, step + 1, S.terms, S), is_real(tile, step + 1), S.terms, S)
        products = recurrent_terms(fed, weights, weight_ptr, mailbox_ptr, tile, step + 1, S, T)
        r = ()
        for term in tl.static_range(S.terms):
            r += (products[term] if bias_ptrs is None else products[term] + biases[term],)
        after, gates = STEP(x, r, state)
        after = where_each(real, after, state)
        share_h(after[0] * mask, mailbox_ptr, tile, step + 2, T)

        tl.store(output_ptr + step_offsets(tile, step, 1, S), tl.where(real, after[0], 0.0), tile.owned)
        if saved_ptr is not None:
            record = saved_ptr + step_offsets(tile, step, S.saved_planes, S)
            store_planes(record, state, real, S)
            store_planes(record + S.states * S.hidden, gates, real, S)
            if S.masked:
                tl.store(record + S.fed_plane * S.hidden, fed, real)
        state = after

    store_state(carry_ptrs, state, tile)
    if stop > steps:
        store_state(final_ptrs, state, tile)
        for step in range(longest, steps):
            tl.store(output_ptr + step_offsets(tile, step, 1, S), 0.0, tile.owned)


@triton.jit
def _load_step(
    saved_ptr: tl.tensor, d_output_ptr: tl.tensor, tile: tl.tuple, step: tl.tensor, S: tl.constexpr
) -> tl.tuple:
    """The state before a step, its gates and its output's gradient."""
    step = tl.maximum(step, 0)
    record, real = saved_ptr + step_offsets(tile, step, S.saved_planes, S), is_real(tile, step)
    if d_output_ptr is None:
        d_output = tl.zeros(real.shape, tl.float32)
    else:
        d_output = tl.load(d_output_ptr + step_offsets(tile, step, 1, S), real, 0.0)
    return load_planes(record, real, S.states, S), load_planes(record + S.states * S.hidden, real, S.gates, S), d_output


@triton.jit
def _add_to_h(state: tl.tuple, extra: tl.tensor) -> tl.tuple:
    result = (state[0] + extra,)
    for index in tl.static_range(1, len(state)):
        result += (state[index],)
    return result


@triton.jit(do_not_specialize=_VARYING)
def backward_loop(
    saved_ptr: tl.tensor,
    weight_ptrs: tl.tuple,
    d_output_ptr: tl.tensor,
    d_final_ptrs: tl.tuple,
    d_terms_ptr: tl.tensor,
    d_initial_ptrs: tl.tuple,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    DERIVATIVE: tl.constexpr,
    S: tl.constexpr,
    T: tl.constexpr,
    mailbox_ptr: tl.tensor,
    carry_ptrs: tl.tuple,
    first_team: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
) -> None:
    tile = own_tile(lengths_ptr, first_team, batch, steps, row_stride, step_stride, S, T)
    weight_ptr = of_direction(weight_ptrs, tile.direction)
    transposed = tl.trans(load_weights(weight_ptr, 0, S, T))
    mask = load_state((mask_ptr,), tile, 1)[0] if S.masked else 1.0
    d_state = load_state(carry_ptrs, tile, S.states)
    if start < 0:
        d_state = load_state(d_final_ptrs, tile, S.states)
    kept = tl.zeros((T.rows, T.units), tl.float32)

    begin, longest = tl.maximum(start, 0), tl.max(tile.lengths)
    coming = _load_step(saved_ptr, d_output_ptr, tile, longest - 1 - begin, S)
    for turn in range(begin, tl.minimum(stop, longest)):
        step = longest - 1 - turn
        state, gates, d_output = coming
        coming = _load_step(saved_ptr, d_output_ptr, tile, step - 1, S)
        real = is_real(tile, step)
        d_next = _add_to_h(d_state, collect_d_h(kept, mailbox_ptr, tile, turn, T) * mask + d_output.to(tl.float32))
        d_x, d_r, d_before = DERIVATIVE(widened(gates), widened(state), d_next)
        d_state = where_each(real, d_before, d_next)
        d_r = [tl.where(real, term, 0.0) for term in d_r]
        kept = share_d_h(d_r, transposed, weight_ptr, mailbox_ptr, tile, turn + 1, S, T)

        record = d_terms_ptr + step_offsets(tile, step, S.gradient_planes, S)
        store_planes(record, d_x, real, S)
        if not S.sums_terms:
            store_planes(record + S.terms * S.hidden, d_r, real, S)

    store_state(carry_ptrs, d_state, tile)
    if stop > steps:
        store_state(d_initial_ptrs, _add_to_h(d_state, collect_d_h(kept, mailbox_ptr, tile, longest, T) * mask), tile)
