"""Input terms that are looked up by id, in place of a product. `job.x` then holds one int32 id for each step.

Before the forward loop, each of the table's vectors is multiplied by W_ih. The backward loop adds up each id's gradient
in a table for each group, and the products with W_ih and with the vectors follow it.
"""

from numpy import ndarray

from recurra.kernels.cpu.bands import place, running
from recurra.kernels.cpu.jit import inline, routine
from recurra.kernels.cpu.layout import Layout, Pass
from recurra.kernels.cpu.operands import as_left, share
from recurra.kernels.cpu.terms import add_matrix_gradient, multiply
from recurra.kernels.cpu.threads import run_parts
from recurra.kernels.cpu.vectors import LANES, broadcast, load, load_bits, load_integer, load_some, store


@inline
def ids_in_range(job: Pass) -> bool:
    for row in range(job.batch if job.table.terms else 0):
        for step in range(job.steps):
            if not 0 <= load_bits(job.x.address + row * job.x.row + step * job.x.step) < job.table.size:
                return False
    return True


@inline
def table_of(layout: Layout, job: Pass, direction: int, group: int) -> int:
    """The address of id 0's terms, or zero if there is no table."""
    offset = (group * job.directions + direction) * job.table.size * layout.term_row
    return job.table.terms + offset if job.table.terms else 0


@inline
def id_at(job: Pass, rows: ndarray, index: int, step: int, direction: int) -> int:
    return load_bits(place(job.x, rows, index, step, direction))


@inline
def clear(address: int, size: int) -> None:
    for n in range(0, size, LANES):
        store(address + n, broadcast(0.0))


@inline
def _add(target: int, source: int, size: int) -> None:
    for n in range(0, size, LANES):
        store(target + n, load(target + n) + load(source + n))


@inline
def add_step(layout: Layout, job: Pass, table: int, rows: ndarray, direction: int, step: int, slot: int) -> None:
    """Add the gradients of one step's terms to those of their ids."""
    for index in range(running(rows, step)):
        own = table + id_at(job, rows, index, step, direction) * layout.term_row
        _add(own, slot + index * layout.term_row, layout.width)


@inline
def _fetch_vectors(layout: Layout, job: Pass, first: int, count: int, chunk: int) -> None:
    for index in range(count):
        row = load_integer(job.table.rows, first + index) if job.table.rows else first + index
        for n in range(0, layout.features, LANES):
            values = load_some(job.table.vectors + row * layout.features + n, layout.features - n if row else 0)
            store(chunk + index * layout.input_row + n, values)


@inline
def _project_part(part: int, parts: int, layout: Layout, job: Pass) -> None:
    direction, group = divmod(part, job.groups)
    packed, band = job.packed + direction * layout.packed_size, job.scratch + part * layout.forward_size
    first, stop = share(group, job.groups, job.table.size, 1)
    for top in range(first, stop, layout.slots):
        count, x = min(layout.slots, stop - top), (band + layout.x_at, layout.input_row)
        _fetch_vectors(layout, job, top, count, x[0])
        terms = table_of(layout, job, direction, 0) + top * layout.term_row, layout.term_row
        multiply(layout, band, terms, packed + layout.b_ih_at, x, packed, (count, layout.width, layout.features))


@routine
def project(layout: Layout, job: Pass) -> None:
    run_parts(_project_part, job.pool, job.directions * job.groups, (layout, job))


@inline
def _unproject_part(part: int, parts: int, layout: Layout, job: Pass, d_xs: tuple[int, int]) -> None:
    direction, group = divmod(part, job.groups)
    packed, band = job.packed + direction * layout.packed_size, job.scratch + part * layout.backward_size
    width, row, features = layout.width, layout.term_row, layout.features
    first, stop = share(group, job.groups, job.table.size, 1)
    # A part with no share still has its zeros to write.
    for top in range(first, max(stop, first + 1), layout.slots):
        count, d_terms = min(layout.slots, stop - top), table_of(layout, job, direction, group) + top * row
        for other in range(job.groups):
            if other != group:
                _add(d_terms, table_of(layout, job, direction, other) + top * row, count * row)
        _fetch_vectors(layout, job, top, count, band + layout.x_at)
        left = as_left(band + layout.left_at, (d_terms, 1, row), width, count, layout.paired)
        add_matrix_gradient(layout, band, left, count, False, top == first)
        if d_xs[0]:
            d_x = d_xs[direction] + top * features, features
            multiply(layout, band, d_x, 0, (d_terms, row), packed, (count, features, width))


@routine
def unproject(layout: Layout, job: Pass, d_xs: tuple[int, int]) -> None:
    """From the terms' gradients to those of W_ih and of the vectors, which each direction leaves in its own place."""
    run_parts(_unproject_part, job.pool, job.directions * job.groups, (layout, job, d_xs))
