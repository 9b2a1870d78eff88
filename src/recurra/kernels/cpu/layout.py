"""Where a fused pass keeps things. Sizes, strides and addresses all count floats.

A pass is cut into parts, one for each direction and group of rows, that never meet inside the time loop. A part takes
its rows a band at a time, longest first, so the rows still running at any step are the first of the band. One step of
one row is a slot, and consecutive steps are gathered into chunks, over which the products that need no recurrence run.
"""

from functools import lru_cache
from typing import NamedTuple

from recurra.kernels.cells import CELLS
from recurra.kernels.cpu.operands import left_size, packed_size, round_up, spaced
from recurra.kernels.cpu.vectors import LANES, LINE

BAND_ROWS = 96
_CHUNK_SLOTS = 192

# W_ih, W_hh, b_ih and b_hh of the forward direction, then of the reverse one.
Weights = tuple[int, int, int, int, int, int, int, int]


class Layout(NamedTuple):
    features: int
    hidden: int
    terms: int
    states: int
    inputs: int  # `features`, in whole vectors
    units: int  # `hidden`, in whole vectors
    width: int  # `terms * units`: one slot's input terms, or its recurrent terms
    record: int  # what a slot saves for the backward pass: the state before it, then the gates
    slots: int  # the most in a chunk
    paired: bool  # whether products are in bfloat16

    # Strides of rows in the scratch space.
    input_row: int
    unit_row: int
    term_row: int
    band_row: int  # a row's state, then these
    mask_at: int
    fed_at: int  # the operand or result of its recurrent product
    pooled_at: int
    pooled_step_at: int

    # One direction's packed weights: W_ih at 0, and these.
    w_hh_at: int
    b_ih_at: int
    b_hh_at: int
    packed_size: int

    # One part's scratch space: the band at 0, a chunk of these, and for the backward pass the rest.
    x_at: int
    x_terms_at: int
    r_terms_at: int
    left_at: int  # room for the copy of a product's operand
    forward_size: int
    h_at: int
    right_at: int
    d_w_ih_at: int
    d_w_hh_at: int
    d_b_ih_at: int
    d_b_hh_at: int
    backward_size: int


class Grid(NamedTuple):
    """A tensor of one vector for each row and step."""

    address: int
    row: int
    step: int


class Table(NamedTuple):
    """Each id's input terms, for each direction. In a backward pass, their gradients, for each group as well."""

    terms: int
    size: int  # the number of ids
    vectors: int  # an embedding, whose row 0 counts as zeros; absent if the terms are there already
    rows: int  # the embedding's row for each id, as int64; absent if that is the id itself


class Pooling(NamedTuple):
    """One vector for each row, of [batch, directions * hidden]. In a backward pass `values` are gradients."""

    values: int
    steps: int  # the step that each value came from
    peak: int  # whether that is where the feature peaks, or else the last


class Head(NamedTuple):
    """A dense layer over the pooled vectors, in float32."""

    panels: int
    bias: int
    columns: int


NO_GRID, NO_TABLE, NO_POOLING, NO_HEAD = Grid(0, 0, 0), Table(0, 0, 0, 0), Pooling(0, 0, 0), Head(0, 0, 0)
NO_WEIGHTS = (0, 0, 0, 0, 0, 0, 0, 0)  # they are packed already


class Pass(NamedTuple):
    """What the parts of a forward or backward pass share. In a backward pass `first` and `last` are gradients."""

    pool: int
    threads: int
    directions: int
    groups: int
    batch: int
    steps: int
    lengths: int
    weights: Weights
    x: Grid
    output: Grid
    first: tuple[int, int]  # the h and c that the loop starts from
    last: tuple[int, int]  # where it leaves them
    mask: int
    saved: int
    packed: int
    scratch: int
    table: Table = NO_TABLE
    pooling: Pooling = NO_POOLING
    head: Head = NO_HEAD
    logits: int = 0  # where the head writes


def _offsets(*sizes: int) -> list[int]:
    """Where each region ends, when they follow each other on line boundaries."""
    return [sum(round_up(size, LINE) for size in sizes[: index + 1]) for index in range(len(sizes))]


@lru_cache(maxsize=256)
def layout_of(cell_name: str, features: int, hidden: int, paired: bool) -> Layout:
    cell = CELLS[cell_name]
    inputs, units = round_up(features, LANES), round_up(hidden, LANES)
    width = cell.terms * units
    input_row, unit_row, term_row = spaced(inputs), spaced(units), spaced(width)
    band_row = spaced((cell.states + 4) * units)
    # A packed matrix has room for either pass's arrangement.
    rooms = [max(packed_size(size, width, paired), packed_size(width, size, paired)) for size in (features, hidden)]
    packed = _offsets(*rooms, width, width)
    slots = _CHUNK_SLOTS
    scratch = _offsets(
        BAND_ROWS * band_row,
        *(slots * row for row in (input_row, term_row, term_row)),
        left_size(slots, max(width, inputs)),
        slots * unit_row,
        packed_size(slots, max(inputs, units), paired),
        *(width * row for row in (input_row, unit_row, 1, 1)),
    )
    sizes = features, hidden, cell.terms, cell.states, inputs, units, width, (cell.states + len(cell.gates)) * units
    rows = input_row, unit_row, term_row, band_row, *((cell.states + index) * units for index in range(4))
    return Layout._make((*sizes, slots, paired, *rows, *packed, *scratch[:5], *scratch[4:]))
