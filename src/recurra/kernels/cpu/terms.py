"""The products that make the cells' terms, and those that take their gradients to the weights."""

from recurra.kernels.cpu.jit import routine
from recurra.kernels.cpu.layout import Layout
from recurra.kernels.cpu.operands import Strided, as_left, as_right, panels_at
from recurra.kernels.cpu.product import product
from recurra.kernels.cpu.tile import PANEL
from recurra.kernels.cpu.vectors import LANES, load, on_stack, store, store_one

Rows = tuple[int, int]  # an address and a stride
Size = tuple[int, int, int]  # rows, columns, depth


@routine
def multiply(layout: Layout, band: int, out: Rows, bias: int, left: Rows, weights: int, size: Size) -> None:
    """`out = left @ weights + bias`, for weights that are packed."""
    rows, _, depth = size
    operand = as_left(band + layout.left_at, (left[0], left[1], 1), rows, depth, layout.paired)
    product(out, (bias, 0), operand, panels_at(weights, depth, layout.paired), size, layout.paired)


@routine
def add_matrix_gradient(layout: Layout, band: int, d_terms: Strided, slots: int, recurrent: bool, fresh: bool) -> None:
    """Add a chunk's share to the gradient of W_hh or W_ih. `d_terms` is a left operand of [width, slots]."""
    operand, row, columns, at = (
        (layout.h_at, layout.unit_row, layout.units, layout.d_w_hh_at)
        if recurrent
        else (layout.x_at, layout.input_row, layout.inputs, layout.d_w_ih_at)
    )
    right, total = as_right(band + layout.right_at, (band + operand, row, 1), slots, columns, layout.paired), band + at
    product((total, row), (0 if fresh else total, row), d_terms, right, (layout.width, columns, slots), layout.paired)


@routine
def add_weight_gradients(layout: Layout, band: int, d_r_terms: int, slots: int, fresh: bool, tabled: bool) -> None:
    """Add a chunk's share to every weight's gradient. With a table, W_ih's comes later."""
    width, row, d_x_terms, one, left = layout.width, layout.term_row, band + layout.x_terms_at, on_stack(1), (0, 0, 0)
    store_one(one, 1.0)
    for recurrent, d_terms, d_bias in ((True, d_r_terms, layout.d_b_hh_at), (False, d_x_terms, layout.d_b_ih_at)):
        own_terms, total = recurrent or d_x_terms != d_r_terms, (band + d_bias, 0)
        if own_terms:
            product(total, (0, 0) if fresh else total, (one, 0, 0), (d_terms, row, PANEL), (1, width, slots), False)
        else:
            for n in range(0, width, LANES):
                store(band + d_bias + n, load(band + layout.d_b_hh_at + n))
        if recurrent or not tabled:
            if own_terms:
                left = as_left(band + layout.left_at, (d_terms, 1, row), width, slots, layout.paired)
            add_matrix_gradient(layout, band, left, slots, recurrent, fresh)
