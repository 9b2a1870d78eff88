"""The matrix products outside the time loop, for all steps and both directions at once. `B` is a `Blocks`.

Unlike cuBLAS they never read padding, which may hold NaN or nothing at all.
"""

import triton
import triton.language as tl

from recurra.kernels.gpu.tile import of_direction

_VARYING = ["batch", "steps", "row_stride", "step_stride"]


@triton.jit
def _are_real(slots: tl.tensor, lengths_ptr: tl.tensor, grid: tl.tuple) -> tl.tensor:
    batch, steps, row_stride, step_stride = grid
    real = slots < batch * steps
    if lengths_ptr is not None:
        real &= slots // step_stride % steps < tl.load(lengths_ptr + slots // row_stride % batch, real, 0)
    return real


@triton.jit
def _add_product(
    total: tl.tensor,
    left: tl.tensor,
    real: tl.tensor,
    right: tl.tensor,
    inside: tl.tensor,
    DEPTH: tl.constexpr,
    RIGHT_STRIDE: tl.constexpr,
    S: tl.constexpr,
    B: tl.constexpr,
) -> tl.tensor:
    """`left` points at the start of each row, and `right` at the top of each column."""
    for first in range(0, DEPTH, B.depth):
        k = first + tl.arange(0, B.depth)
        a = tl.load(left[:, None] + k[None, :], real[:, None] & (k < DEPTH)[None, :], 0.0)
        b = tl.load(
            right[None, :] + k[:, None].to(tl.int64) * RIGHT_STRIDE, inside[None, :] & (k < DEPTH)[:, None], 0.0
        )
        total = tl.dot(a, b, total, input_precision=S.precision)
    return total


@triton.jit
def _own_block(WIDTH: tl.constexpr, B: tl.constexpr) -> tl.tuple:
    """Rows and columns of a result. Neighbouring programs take the same rows, which then stay in the cache."""
    across: tl.constexpr = (WIDTH + B.width - 1) // B.width
    block = tl.program_id(0)
    return block // across * B.height + tl.arange(0, B.height), block % across * B.width + tl.arange(0, B.width)


@triton.jit(do_not_specialize=_VARYING)
def input_terms(
    x_ptr: tl.tensor,
    weight_ptrs: tl.tuple,
    bias_ptrs: tl.tuple,
    terms_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    FEATURES: tl.constexpr,
    S: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """`W_ih x + b_ih` at the real slots."""
    width: tl.constexpr = S.terms * S.hidden
    slots, columns = _own_block(width, B)
    real, inside = _are_real(slots, lengths_ptr, (batch, steps, row_stride, step_stride)), columns < width
    if tl.max(real.to(tl.int32)) != 0:
        far, direction = slots.to(tl.int64), tl.program_id(1)
        weights = of_direction(weight_ptrs, direction) + columns.to(tl.int64) * FEATURES
        total = tl.zeros((B.height, B.width), tl.float32)
        total = _add_product(total, x_ptr + far * FEATURES, real, weights, inside, FEATURES, 1, S, B)
        if bias_ptrs is not None:
            total += tl.load(of_direction(bias_ptrs, direction) + columns, inside, 0.0).to(tl.float32)[None, :]
        offsets = (far[:, None] * S.directions + direction) * width + columns[None, :]
        tl.store(terms_ptr + offsets, total, real[:, None] & inside[None, :])


@triton.jit(do_not_specialize=_VARYING)
def input_gradient(
    d_terms_ptr: tl.tensor,
    weight_ptrs: tl.tuple,
    d_x_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    FEATURES: tl.constexpr,
    S: tl.constexpr,
    B: tl.constexpr,
) -> None:
    slots, columns = _own_block(FEATURES, B)
    real, inside = _are_real(slots, lengths_ptr, (batch, steps, row_stride, step_stride)), columns < FEATURES
    slots = slots.to(tl.int64)
    total = tl.zeros((B.height, B.width), tl.float32)
    if tl.max(real.to(tl.int32)) != 0:
        for direction in tl.static_range(S.directions):
            d_terms = d_terms_ptr + (slots * S.directions + direction) * (S.gradient_planes * S.hidden)
            weights = weight_ptrs[direction] + columns
            total = _add_product(total, d_terms, real, weights, inside, S.terms * S.hidden, FEATURES, S, B)
    stored = (slots < batch * steps)[:, None] & inside[None, :]
    tl.store(d_x_ptr + slots[:, None] * FEATURES + columns[None, :], total, stored)


@triton.jit
def _matrix_and_bias(
    d_terms_ptr: tl.tensor,
    inputs_ptr: tl.tensor,
    matrix_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    block: tl.tensor,
    lengths_ptr: tl.tensor,
    grid: tl.tuple,
    WIDTH: tl.constexpr,
    INPUT_STRIDE: tl.constexpr,
    S: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """One block of `d_terms^T inputs` over this program's share of the slots. The block past the last is the bias."""
    rows = tl.program_id(1) * B.height + tl.arange(0, B.height)
    columns = block * B.width + tl.arange(0, B.width)
    in_height, in_width = rows < S.terms * S.hidden, columns < WIDTH
    begin, stride = tl.program_id(2) // S.directions * B.depth, tl.num_programs(2) // S.directions * B.depth
    d_stride: tl.constexpr = S.directions * S.gradient_planes * S.hidden
    if block * B.width < WIDTH:
        total = tl.zeros((B.height, B.width), tl.float32)
        for first in range(begin, grid[0] * grid[1], stride):
            slots = first + tl.arange(0, B.depth)[:, None]
            real, far = _are_real(slots, lengths_ptr, grid), slots.to(tl.int64)
            d_terms = tl.load(d_terms_ptr + far * d_stride + rows[None, :], real & in_height[None, :], 0.0)
            inputs = tl.load(inputs_ptr + far * INPUT_STRIDE + columns[None, :], real & in_width[None, :], 0.0)
            total = tl.dot(tl.trans(d_terms), inputs, total, input_precision=S.precision)
        offsets = rows[:, None].to(tl.int64) * WIDTH + columns[None, :]
        tl.store(matrix_ptr + offsets, total, in_height[:, None] & in_width[None, :])
    else:
        sums = tl.zeros((B.depth, B.height), tl.float32)
        for first in tl.range(begin, grid[0] * grid[1], stride, num_stages=B.stages):
            slots = first + tl.arange(0, B.depth)[:, None]
            real, far = _are_real(slots, lengths_ptr, grid), slots.to(tl.int64)
            sums += tl.load(d_terms_ptr + far * d_stride + rows[None, :], real & in_height[None, :], 0.0).to(tl.float32)
        tl.store(bias_ptr + rows, tl.sum(sums, 0), in_height)


@triton.jit(do_not_specialize=_VARYING)
def weight_gradient_shares(
    d_terms_ptr: tl.tensor,
    x_ptr: tl.tensor,
    saved_ptr: tl.tensor,
    shares_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    FEATURES: tl.constexpr,
    S: tl.constexpr,
    B: tl.constexpr,
) -> None:
    """Fill [share, direction, W_ih | W_hh | b_ih | b_hh]. The results are small, so the slots are split instead."""
    height: tl.constexpr = S.terms * S.hidden
    input_blocks: tl.constexpr = (FEATURES + B.width - 1) // B.width + 1
    block, direction = tl.program_id(0), tl.program_id(2) % S.directions
    grid = (batch, steps, row_stride, step_stride)
    d_x = d_terms_ptr + direction * (S.gradient_planes * S.hidden)
    w_ih = shares_ptr + tl.program_id(2).to(tl.int64) * (height * (FEATURES + S.hidden + 2))
    b_ih = w_ih + height * (FEATURES + S.hidden)
    if block < input_blocks:
        _matrix_and_bias(d_x, x_ptr, w_ih, b_ih, block, lengths_ptr, grid, FEATURES, FEATURES, S, B)
    else:
        d_r = d_x + (S.gradient_planes - S.terms) * S.hidden
        fed = saved_ptr + (direction * S.saved_planes + S.fed_plane) * S.hidden
        fed_stride: tl.constexpr = S.directions * S.saved_planes * S.hidden
        w_hh, b_hh = w_ih + height * FEATURES, b_ih + height
        _matrix_and_bias(d_r, fed, w_hh, b_hh, block - input_blocks, lengths_ptr, grid, S.hidden, fed_stride, S, B)


@triton.jit(do_not_specialize=["shares"])
def sum_shares(
    shares_ptr: tl.tensor,
    gradient_ptrs: tl.tuple,
    shares: tl.tensor,
    FEATURES: tl.constexpr,
    S: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Add up the shares in a fixed order, which atomics would not, and deal the sums out to the weights."""
    height: tl.constexpr = S.terms * S.hidden
    size: tl.constexpr = height * (FEATURES + S.hidden + 2)
    offsets, direction = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    total = tl.zeros((BLOCK,), tl.float32)
    pointers = shares_ptr + direction.to(tl.int64) * size + offsets
    for _ in tl.range(shares, loop_unroll_factor=4):
        total += tl.load(pointers, offsets < size, 0.0)
        pointers += S.directions * size
    for index in tl.static_range(len(gradient_ptrs)):
        count = height * (FEATURES if index == 0 else S.hidden if index == 1 else 1)
        tl.store(of_direction(gradient_ptrs[index], direction) + offsets, total, (offsets >= 0) & (offsets < count))
        offsets -= count
