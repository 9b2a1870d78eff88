"""A whole forward or backward pass in compiled code: sort the rows, pack the weights, run the loops, collect.

Both return whether the lengths and the ids were in range. If not, they have done nothing.
"""

from functools import cache
from typing import Any

import numpy as np

from recurra.kernels.cells import bind
from recurra.kernels.cpu.bands import deal_rows
from recurra.kernels.cpu.jit import entry
from recurra.kernels.cpu.layout import Grid, Layout, Pass, Weights
from recurra.kernels.cpu.loops import loops_of
from recurra.kernels.cpu.operands import panels_at
from recurra.kernels.cpu.product import product
from recurra.kernels.cpu.tables import ids_in_range, project, unproject
from recurra.kernels.cpu.threads import run_parts
from recurra.kernels.cpu.weights import collect, pack

loop: Any = None  # bound to a cell's own


@cache
def forward_pass(cell_name: str) -> Any:
    return entry(bind(_forward_pass, loop=loops_of(cell_name)[0]), cell_name)


@cache
def backward_pass(cell_name: str) -> Any:
    return entry(bind(_backward_pass, loop=loops_of(cell_name)[1]), cell_name)


def _forward_pass(layout: Layout, job: Pass) -> bool:
    rows = np.empty((job.batch, 2), np.int64)
    if not deal_rows(job, rows) or not ids_in_range(job):
        return False
    if job.weights[1]:
        pack(layout, job, True)
    if job.table.vectors:
        project(layout, job)
    run_parts(loop, job.pool, job.directions * job.groups, (layout, job, rows))
    if job.logits:
        (panels, bias, columns), width = job.head, job.directions * layout.hidden
        pooled, size = (job.pooling.values, width, 1), (job.batch, columns, width)
        product((job.logits, columns), (bias, 0), pooled, panels_at(panels, width, False), size, False)
    return True


def _backward_pass(layout: Layout, job: Pass, d_weights: Weights, d_x: Grid) -> bool:
    rows, parts = np.empty((job.batch, 2), np.int64), job.directions * job.groups
    if not deal_rows(job, rows):
        return False
    d_x_reverse = Grid(job.scratch + parts * layout.backward_size if d_x.address else 0, d_x.row, d_x.step)
    pack(layout, job, False)
    d_xs, none = (d_x.address, d_x_reverse.address), Grid(0, 0, 0)
    run_parts(loop, job.pool, parts, (layout, job, rows, (none, none) if job.table.terms else (d_x, d_x_reverse)))
    if job.table.terms:
        unproject(layout, job, d_xs)
    collect(layout, job, d_weights, d_xs)
    return True
