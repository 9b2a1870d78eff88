"""Weights from torch's layout into the product's panels, and their gradients back.

Each gate is padded with zeros to whole vectors, and the threads share out blocks of `LANES` rows.
"""

from recurra.kernels.cpu.jit import inline, routine
from recurra.kernels.cpu.layout import Layout, Pass, Weights
from recurra.kernels.cpu.operands import copy_columns, copy_rows, panels_at, share
from recurra.kernels.cpu.threads import run_parts
from recurra.kernels.cpu.tile import PANEL
from recurra.kernels.cpu.vectors import LANES, load_some, store, store_some


@inline
def _locate(layout: Layout, block: int) -> tuple[int, int, int, int]:
    """A block's direction, its first row with and without the padding, and how many of its rows are real."""
    direction, padded = divmod(block * LANES, layout.width)
    term, unit = divmod(padded, layout.units)
    return direction, padded, term * layout.hidden + unit, min(LANES, layout.hidden - unit)


@inline
def _pack_part(part: int, parts: int, layout: Layout, job: Pass, forward: bool) -> None:
    paired = layout.paired
    first, stop = share(part, parts, job.directions * layout.width // LANES, 1)
    for block in range(first, stop):
        direction, padded, row, real = _locate(layout, block)
        own = job.packed + direction * layout.packed_size
        for which in range(2):
            matrix, size = (own + layout.w_hh_at, layout.hidden) if which else (own, layout.features)
            source, bias = job.weights[4 * direction + which] + row * size, job.weights[4 * direction + 2 + which]
            if forward:
                target = matrix + padded // PANEL * panels_at(matrix, size, paired)[2] + padded % PANEL
                copy_columns((target, PANEL, 0), source, size, size, real, paired)
                target = own + (layout.b_hh_at if which else layout.b_ih_at) + padded
                store(target, load_some(bias + row, real if bias else 0))
            else:
                panels = panels_at(matrix + (padded >> paired) * PANEL, layout.width, paired)
                copy_rows(panels, source, size, real, size, paired)


@routine
def pack(layout: Layout, job: Pass, forward: bool) -> None:
    """The forward pass sums over a matrix's columns, so it gets the transpose; the backward pass sums over rows."""
    run_parts(_pack_part, job.pool, job.threads, (layout, job, forward))


@routine
def _add_up(target: int, source: int, size: int, count: int, stride: int) -> None:
    for n in range(0, size, LANES):
        total = load_some(source + n, size - n)
        for index in range(1, count):
            total = total + load_some(source + index * stride + n, size - n)
        store_some(target + n, total, size - n)


@inline
def _collect_part(part: int, parts: int, layout: Layout, job: Pass, d_weights: Weights, d_xs: tuple[int, int]) -> None:
    groups, apart = job.groups, layout.backward_size
    first, stop = share(part, parts, job.directions * layout.width // LANES, 1)
    for block in range(first, stop):
        direction, padded, row, real = _locate(layout, block)
        own = job.scratch + direction * groups * apart
        for which in range(2):
            matrix, bias = d_weights[4 * direction + which], d_weights[4 * direction + 2 + which]
            at, stride = (layout.d_w_hh_at, layout.unit_row) if which else (layout.d_w_ih_at, layout.input_row)
            size = layout.hidden if which else layout.features
            for k in range(real):
                _add_up(matrix + (row + k) * size, own + at + (padded + k) * stride, size, groups, apart)
            if bias:
                _add_up(
                    bias + row, own + (layout.d_b_hh_at if which else layout.d_b_ih_at) + padded, real, groups, apart
                )
    if d_xs[0] and job.directions == 2:
        first, stop = share(part, parts, (job.table.size or job.batch * job.steps) * layout.features, 1)
        _add_up(d_xs[0] + first, d_xs[0] + first, stop - first, 2, d_xs[1] - d_xs[0])


@routine
def collect(layout: Layout, job: Pass, d_weights: Weights, d_xs: tuple[int, int]) -> None:
    """Add up the groups' weight gradients, and add the reverse direction's input gradient to the forward one's."""
    run_parts(_collect_part, job.pool, job.threads, (layout, job, d_weights, d_xs))
