"""Input terms that are looked up by id, in place of a product. `job.x` then holds one int32 id for each step."""

from numpy import ndarray

from recurra.kernels.cpu.bands import place, running
from recurra.kernels.cpu.jit import inline, routine
from recurra.kernels.cpu.layout import Layout, Pass
from recurra.kernels.cpu.vectors import LANES, broadcast, load, load_bits, load_some, store, store_some


@inline
def ids_in_range(job: Pass) -> bool:
    for row in range(job.batch if job.table.address else 0):
        for step in range(job.steps):
            if not 0 <= load_bits(job.x.address + row * job.x.row + step * job.x.step) < job.table.size:
                return False
    return True


@inline
def terms_of(table: int, job: Pass, rows: ndarray, index: int, step: int, direction: int) -> int:
    return table + load_bits(place(job.x, rows, index, step, direction)) * job.table.row


@routine
def move_terms(
    layout: Layout,
    job: Pass,
    table: int,
    rows: ndarray,
    direction: int,
    first: int,
    stop: int,
    chunk: int,
    inward: bool,
) -> None:
    """Copy the terms of steps `first` to `stop` from the table into the chunk's slots, or add the slots to it."""
    for step in range(first, stop):
        for index in range(running(rows, step)):
            outside = terms_of(table, job, rows, index, step, direction)
            for term in range(layout.terms):
                for n in range(0, layout.units, LANES):
                    values, own = load_some(outside + n, layout.hidden - n), chunk + term * layout.units + n
                    if inward:
                        store(own, values)
                    else:
                        store_some(outside + n, values + load(own), layout.hidden - n)
                outside += layout.hidden
            chunk += layout.term_row


@inline
def clear_terms(table: int, job: Pass, width: int) -> None:
    for row in range(job.table.size):
        for n in range(0, width, LANES):
            store_some(table + row * job.table.row + n, broadcast(0.0), width - n)
