"""Weights from torch's layout into the product's panels, and their gradients back.

`weights` holds the addresses of W_ih, W_hh, b_ih and b_hh for the forward direction, then for the reverse one. Each
gate is padded with zeros to whole vectors, and the parts share out blocks of `LANES` rows.
"""

from recurra.kernels.cpu.jit import inline, kernel
from recurra.kernels.cpu.layout import Layout
from recurra.kernels.cpu.tile import PANEL
from recurra.kernels.cpu.vectors import LANES, broadcast, copy_one, load_some, store, store_some, transpose


@inline
def _share(part: int, parts: int, count: int) -> tuple[int, int]:
    return part * count // parts, (part + 1) * count // parts


@inline
def _locate(layout: Layout, block: int) -> tuple[int, int, int, int]:
    """A block's direction, its first row with and without the padding, and how many of its rows are real."""
    direction, padded = divmod(block * LANES, layout.width)
    term, unit = divmod(padded, layout.units)
    return direction, padded, term * layout.hidden + unit, min(LANES, layout.hidden - unit)


@kernel
def pack(
    part: int, parts: int, layout: Layout, weights: tuple[int, ...], directions: int, packed: int, forward: bool
) -> None:
    """The forward pass sums over a matrix's columns, so it gets the transpose; the backward pass sums over rows."""
    first, stop = _share(part, parts, directions * layout.width // LANES)
    for block in range(first, stop):
        direction, padded, row, real = _locate(layout, block)
        own = packed + direction * layout.packed_size
        for which in range(2):
            matrix, size = (own + layout.w_hh_at, layout.hidden) if which else (own, layout.features)
            source, bias = weights[4 * direction + which] + row * size, weights[4 * direction + 2 + which]
            if forward:
                _pack_transposed(matrix + padded // PANEL * PANEL * size + padded % PANEL, source, real, size)
                target = own + (layout.b_hh_at if which else layout.b_ih_at) + padded
                store(target, load_some(bias + row, real if bias else 0))
            else:
                for n in range(0, size, LANES):
                    target = matrix + n // PANEL * PANEL * layout.width + padded * PANEL + n % PANEL
                    for k in range(LANES):
                        store(target + k * PANEL, load_some(source + k * size + n, size - n if k < real else 0))


@inline
def _pack_transposed(target: int, source: int, real: int, size: int) -> None:
    whole = size - size % LANES if real == LANES else 0
    for k in range(0, whole, LANES):
        transpose(target + k * PANEL, PANEL, source + k, size)
    for k in range(whole, size):
        store(target + k * PANEL, broadcast(0.0))
        for lane in range(real):
            copy_one(target + k * PANEL + lane, source + lane * size + k)


@kernel
def collect(
    part: int,
    parts: int,
    layout: Layout,
    d_weights: tuple[int, ...],
    directions: int,
    groups: int,
    scratch: int,
    d_x: tuple[int, int, int],
) -> None:
    """Add up the groups' weight gradients, and the two directions' input gradients: `d_x` is (first, second, size)."""
    first, stop = _share(part, parts, directions * layout.width // LANES)
    for block in range(first, stop):
        direction, padded, row, real = _locate(layout, block)
        own = scratch + direction * groups * layout.backward_size
        matrices = (
            (layout.d_w_ih_at, layout.input_row, layout.features),
            (layout.d_w_hh_at, layout.unit_row, layout.hidden),
        )
        for which in range(2):
            at, stride, size = matrices[which]
            matrix, bias = d_weights[4 * direction + which], d_weights[4 * direction + 2 + which]
            for k in range(real):
                _add_up(matrix + (row + k) * size, own + at + (padded + k) * stride, size, groups, layout.backward_size)
            if bias:
                source = own + (layout.d_b_hh_at if which else layout.d_b_ih_at) + padded
                _add_up(bias + row, source, real, groups, layout.backward_size)
    first, stop = _share(part, parts, d_x[2])
    _add_up(d_x[0] + first, d_x[0] + first, stop - first, 2, d_x[1] - d_x[0])


@inline
def _add_up(target: int, source: int, size: int, count: int, stride: int) -> None:
    for n in range(0, size, LANES):
        total = load_some(source + n, size - n)
        for index in range(1, count):
            total = total + load_some(source + index * stride + n, size - n)
        store_some(target + n, total, size - n)
