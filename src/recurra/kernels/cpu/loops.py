"""The forward and backward time loops, written once and compiled for each cell. `layout.py` explains the terms."""

from typing import Any

from numpy import ndarray

from recurra.kernels.cells import CELLS, bind
from recurra.kernels.cpu.activations import relu, sigmoid, tanh
from recurra.kernels.cpu.bands import (
    bands_of,
    close_band,
    fetch,
    move_chunk,
    next_chunk,
    open_band,
    place,
    running,
    slots_in,
    zero_padding,
)
from recurra.kernels.cpu.jit import inline
from recurra.kernels.cpu.layout import Grid, Layout, Pass
from recurra.kernels.cpu.tables import add_step, clear, id_at, table_of
from recurra.kernels.cpu.terms import add_weight_gradients, multiply
from recurra.kernels.cpu.vectors import (
    LANES,
    load,
    load_each,
    load_some,
    store,
    store_each,
    store_some,
)

# `loops_of` binds these to a cell's own.
cell_step: Any = None
cell_derivative: Any = None
TERMS = STATES = GATES = 0
SUMS_TERMS = False


def names_of(cell_name: str) -> dict[str, Any]:
    """What a kernel that is written once for all cells must be bound to."""
    cell = CELLS[cell_name]
    return {
        "cell_step": inline(bind(cell.step, sigmoid=sigmoid, tanh=tanh, relu=relu), cell_name),
        "cell_derivative": inline(bind(cell.derivative, sigmoid=sigmoid, tanh=tanh, relu=relu), cell_name),
        "TERMS": cell.terms,
        "STATES": cell.states,
        "GATES": len(cell.gates),
        "SUMS_TERMS": cell.sums_terms,
    }


def loops_of(cell_name: str) -> tuple[Any, Any]:
    names = names_of(cell_name)
    return inline(bind(_forward, **names), cell_name), inline(bind(_backward, **names), cell_name)


def _forward(part: int, parts: int, layout: Layout, job: Pass, dealt: ndarray) -> None:
    direction, group = divmod(part, job.groups)
    features, hidden, units, width = layout.features, layout.hidden, layout.units, layout.width
    packed, band = job.packed + direction * layout.packed_size, job.scratch + part * layout.forward_size
    x, x_terms, r_terms = band + layout.x_at, band + layout.x_terms_at, band + layout.r_terms_at
    w_ih, w_hh, b_ih, b_hh = packed, packed + layout.w_hh_at, packed + layout.b_ih_at, packed + layout.b_hh_at
    output = Grid(job.output.address + direction * hidden if job.output.address else 0, job.output.row, job.output.step)
    table = table_of(layout, job, direction, 0)
    begin, count, bands = bands_of(job, group)
    record = job.saved + (direction * job.batch * job.steps + slots_in(dealt[:begin])) * layout.record

    for number in range(bands):
        rows = dealt[begin + number * count // bands : begin + (number + 1) * count // bands]
        open_band(layout, job, rows, direction, band, True)
        first, longest = 0, rows[0, 1] if count else 0
        while first < longest:
            stop, slots = next_chunk(rows, first, longest, 1, layout.slots)
            if not table:
                move_chunk(layout, job.x, rows, direction, first, stop, x, True)
                size = slots, width, features
                multiply(layout, band, (x_terms, layout.term_row), b_ih, (x, layout.input_row), w_ih, size)
            slot = x_terms
            for step in range(first, stop):
                live = running(rows, step)
                depth = hidden if step or job.first[0] else 0  # a state of zeros adds nothing to the bias
                fed = band + layout.fed_at, layout.band_row
                multiply(layout, band, (r_terms, layout.term_row), b_hh, fed, w_hh, (live, width, depth))
                for index in range(live):
                    own, recurrent = band + index * layout.band_row, r_terms + index * layout.term_row
                    target = place(output, rows, index, step, direction)
                    if table:
                        slot = table + id_at(job, rows, index, step, direction) * layout.term_row
                        coming = id_at(job, rows, index, min(step + 1, rows[index, 1] - 1), direction)
                        fetch(table + coming * layout.term_row, width)
                    else:
                        fetch(place(job.x, rows, index, step + stop - first, direction), features)
                    fetch(place(output, rows, index, step + 1, direction), hidden if output.address else 0)
                    for n in range(0, units, LANES):
                        before = load_each(own + n, units, STATES)
                        after, gates = cell_step(
                            load_each(slot + n, units, TERMS), load_each(recurrent + n, units, TERMS), before
                        )
                        store_each(own + n, units, after)
                        store(own + layout.fed_at + n, after[0] * load(own + layout.mask_at + n))
                        if output.address:
                            store_some(target + n, after[0], hidden - n)
                        if job.pooling.peak:
                            peak, peak_step = load(own + layout.pooled_at + n), own + layout.pooled_step_at + n
                            store(peak_step, max(load(peak_step), (after[0] > peak) * step))
                            store(own + layout.pooled_at + n, max(after[0], peak))
                        if job.saved:
                            store_each(record, LANES, before + gates)
                            record += (STATES + GATES) * LANES
                    slot += layout.term_row
            first = stop
        close_band(layout, job, rows, direction, band, True)
        zero_padding(output, rows, job.steps, hidden)


def _backward(part: int, parts: int, layout: Layout, job: Pass, dealt: ndarray, d_xs: tuple[Grid, Grid]) -> None:
    direction, group = divmod(part, job.groups)
    hidden, units, width, term_row = layout.hidden, layout.units, layout.width, layout.term_row
    packed, band = job.packed + direction * layout.packed_size, job.scratch + part * layout.backward_size
    x, h, d_x_terms = band + layout.x_at, band + layout.h_at, band + layout.x_terms_at
    d_r_terms = d_x_terms if SUMS_TERMS else band + layout.r_terms_at
    w_ih, w_hh = packed, packed + layout.w_hh_at
    d_output, d_x = Grid(job.output.address + direction * hidden, job.output.row, job.output.step), d_xs[direction]
    begin, count, bands = bands_of(job, group)
    records = job.saved + (direction * job.batch * job.steps + slots_in(dealt[:begin])) * layout.record
    fresh = True  # the weights' gradients are yet to be written, even if there is no step to take
    d_table = table_of(layout, job, direction, group)
    clear(d_table, job.table.size * term_row)

    for number in range(bands):
        rows = dealt[begin + number * count // bands : begin + (number + 1) * count // bands]
        open_band(layout, job, rows, direction, band, False)
        records += slots_in(rows) * layout.record
        step_records = records
        last = rows[0, 1] - 1 if count else -1
        while fresh or last >= 0:
            stop, slots = next_chunk(rows, last, -1, -1, layout.slots)
            slot = slots
            for step in range(last, stop, -1):
                live = running(rows, step)
                slot, step_records = slot - live, step_records - live * layout.record
                record = step_records
                for index in range(live):
                    own, terms = band + index * layout.band_row, (slot + index) * term_row
                    source = place(d_output, rows, index, step, direction)
                    if d_table:
                        fetch(d_table + id_at(job, rows, index, step, direction) * term_row, width)
                    else:
                        fetch(place(job.x, rows, index, step, direction), layout.features)
                    fetch(place(d_x, rows, index, step, direction), layout.features if d_x.address else 0)
                    fetch(place(d_output, rows, index, step - 1, direction), hidden if job.output.address else 0)
                    for n in range(0, units, LANES):
                        fetch(record - live * layout.record, (STATES + GATES) * LANES)
                        mask = load(own + layout.mask_at + n)
                        d_h = load(own + n) + mask * load(own + layout.fed_at + n)
                        if job.pooling.values:
                            d_h = d_h + load(own + layout.pooled_at + n) * (
                                load(own + layout.pooled_step_at + n) == step
                            )
                        store(own + n, d_h + load_some(source + n, hidden - n) if job.output.address else d_h)
                        before = load_each(record, LANES, STATES)
                        d_input, d_recurrent, d_before = cell_derivative(
                            load_each(record + STATES * LANES, LANES, GATES), before, load_each(own + n, units, STATES)
                        )
                        store_each(own + n, units, d_before)
                        store_each(d_x_terms + terms + n, units, d_input)
                        if not SUMS_TERMS:
                            store_each(d_r_terms + terms + n, units, d_recurrent)
                        store(h + (slot + index) * layout.unit_row + n, before[0] * mask)
                        record += (STATES + GATES) * LANES
                if d_table:
                    add_step(layout, job, d_table, rows, direction, step, d_x_terms + slot * term_row)
                if step or job.last[0]:
                    d_fed, d_terms = (band + layout.fed_at, layout.band_row), (d_r_terms + slot * term_row, term_row)
                    multiply(layout, band, d_fed, 0, d_terms, w_hh, (live, units, width))
            if not d_table:
                move_chunk(layout, job.x, rows, direction, stop + 1, last + 1, x, True)
            add_weight_gradients(layout, band, d_r_terms, slots, fresh, d_table != 0)
            if d_x.address:
                multiply(
                    layout, band, (x, layout.input_row), 0, (d_x_terms, term_row), w_ih, (slots, layout.inputs, width)
                )
                move_chunk(layout, d_x, rows, direction, stop + 1, last + 1, x, False)
            last, fresh = stop, False
        close_band(layout, job, rows, direction, band, False)
        zero_padding(d_x, rows, job.steps, layout.features)
