"""The rows of a band: which they are, and moving their values between torch's tensors and the scratch space.

`rows` is an array of (row, length) pairs, longest first. The reverse direction counts its steps from a row's own end.
"""

from numpy import empty, inf, int64, ndarray

from recurra.kernels.cpu.jit import inline, routine
from recurra.kernels.cpu.layout import BAND_ROWS, Grid, Layout, Pass
from recurra.kernels.cpu.vectors import (
    LANES,
    LINE,
    broadcast,
    load,
    load_integer,
    load_some,
    prefetch,
    store,
    store_some,
)


@inline
def bands_of(job: Pass, group: int) -> tuple[int, int, int]:
    """A group's first index in the dealt rows, its number of rows, and its number of bands, which is never zero."""
    least, larger = divmod(job.batch, job.groups)
    count = least + (group < larger)
    return group * least + min(group, larger), count, max(1, (count + BAND_ROWS - 1) // BAND_ROWS)


@routine
def deal_rows(job: Pass, rows: ndarray) -> bool:
    """Sort the rows and deal them out to the groups in turn, so that each group gets a like share of the steps.

    Return whether every length is in range.
    """
    ranks = empty(job.steps + 1, int64)  # for each length: first its count, then the rank of its next row
    for length in range(job.steps + 1):
        ranks[length] = 0
    for row in range(job.batch):
        length = load_integer(job.lengths, row) if job.lengths else job.steps
        if not 0 <= length <= job.steps:
            return False
        ranks[length] += 1
    longer = job.batch
    for length in range(job.steps + 1):
        longer -= ranks[length]
        ranks[length] = longer
    for row in range(job.batch):
        length = load_integer(job.lengths, row) if job.lengths else job.steps
        turn, group = divmod(ranks[length], job.groups)
        ranks[length] += 1
        index = bands_of(job, group)[0] + turn
        rows[index, 0], rows[index, 1] = row, length
    return True


@inline
def running(rows: ndarray, step: int) -> int:
    count = len(rows)
    while count and rows[count - 1, 1] <= step:
        count -= 1
    return count


@inline
def slots_in(rows: ndarray) -> int:
    slots = 0
    for index in range(len(rows)):
        slots += rows[index, 1]
    return slots


@inline
def next_chunk(rows: ndarray, step: int, stop: int, stride: int, most: int) -> tuple[int, int]:
    """Walk from `step` towards `stop` while the steps fit a chunk. Return the first step left out, and the slots."""
    slots = 0
    while step != stop:
        count = running(rows, step)
        if slots + count > most:
            break
        slots, step = slots + count, step + stride
    return step, slots


@inline
def place(grid: Grid, rows: ndarray, index: int, step: int, direction: int) -> int:
    return grid.address + rows[index, 0] * grid.row + (rows[index, 1] - 1 - step if direction else step) * grid.step


@inline
def fetch(address: int, size: int) -> None:
    """Ask early for memory that a later step will use. It saves 3 to 6% where a batch outgrows the caches (Zen 3)."""
    for n in range(0, size, LINE):
        prefetch(address + n)


@routine
def move_chunk(
    layout: Layout, grid: Grid, rows: ndarray, direction: int, first: int, stop: int, chunk: int, inward: bool
) -> None:
    """Copy the features of steps `first` to `stop` into the chunk's slots, or out of them."""
    for step in range(first, stop):
        for index in range(running(rows, step)):
            outside = place(grid, rows, index, step, direction)
            for n in range(0, layout.features, LANES):
                if inward:
                    store(chunk + n, load_some(outside + n, layout.features - n))
                else:
                    store_some(outside + n, load(chunk + n), layout.features - n)
            chunk += layout.input_row


@routine
def zero_padding(grid: Grid, rows: ndarray, steps: int, size: int) -> None:
    for index in range(len(rows) if grid.address else 0):
        for step in range(rows[index, 1], steps):
            address = grid.address + rows[index, 0] * grid.row + step * grid.step
            for n in range(0, size, LANES):
                store_some(address + n, broadcast(0.0), size - n)


@inline
def _pooled_place(layout: Layout, job: Pass, row: int, direction: int) -> int:
    return (row * job.directions + direction) * layout.hidden


@routine
def open_band(layout: Layout, job: Pass, rows: ndarray, direction: int, band: int, forward: bool) -> None:
    """Fetch the rows' first states and masks, and start their pooling."""
    for index in range(len(rows)):
        own, at = band + index * layout.band_row, (direction * job.batch + rows[index, 0]) * layout.hidden
        for n in range(0, layout.units, LANES):
            for state in range(layout.states):
                real = layout.hidden - n if job.first[state] else 0
                store(own + state * layout.units + n, load_some(job.first[state] + at + n, real))
            mask = load_some(job.mask + at + n, layout.hidden - n) if job.mask else broadcast(1.0)
            store(own + layout.mask_at + n, mask)
            store(own + layout.fed_at + n, load(own + n) * mask if forward else broadcast(0.0))
            if job.pooling.values:
                pooled, real = (
                    _pooled_place(layout, job, rows[index, 0], direction) + n,
                    0 if forward else layout.hidden - n,
                )
                values = load_some(job.pooling.values + pooled, real)
                store(own + layout.pooled_at + n, broadcast(-inf) if forward and rows[index, 1] else values)
                store(own + layout.pooled_step_at + n, load_some(job.pooling.steps + pooled, real))


@routine
def close_band(layout: Layout, job: Pass, rows: ndarray, direction: int, band: int, forward: bool) -> None:
    """Hand back the rows' last states, and what was pooled."""
    for index in range(len(rows)):
        own, at = band + index * layout.band_row, (direction * job.batch + rows[index, 0]) * layout.hidden
        for n in range(0, layout.units, LANES):
            if not forward:
                store(own + n, load(own + n) + load(own + layout.mask_at + n) * load(own + layout.fed_at + n))
            for state in range(layout.states):
                if job.last[state]:
                    store_some(job.last[state] + at + n, load(own + state * layout.units + n), layout.hidden - n)
            if forward and job.pooling.values:
                pooled, real = _pooled_place(layout, job, rows[index, 0], direction) + n, layout.hidden - n
                store_some(job.pooling.values + pooled, load(own + n + job.pooling.peak * layout.pooled_at), real)
                if job.pooling.steps:
                    steps = load(own + layout.pooled_step_at + n) if job.pooling.peak else broadcast(rows[index, 1] - 1)
                    store_some(job.pooling.steps + pooled, steps, real)
