"""Matrices arranged as `product` reads them: in panels, and with their terms in bfloat16 pairs if `paired`."""

from recurra.kernels.cpu.bfloat16 import pair_lanes, pair_neighbours
from recurra.kernels.cpu.jit import inline, routine
from recurra.kernels.cpu.tile import PANEL
from recurra.kernels.cpu.vectors import LANES, LINE, load_some, on_stack, store, transpose

Strided = tuple[int, int, int]  # an address, the stride of the rows and that of the columns. One of the two is 1.
Panels = tuple[int, int, int]  # an address, the stride of the terms and that of the panels

_SQUARE = LANES * LANES


def round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


def spaced(size: int) -> int:
    """An odd number of cache lines, so that a column of rows spreads over all of the cache's sets."""
    return (size + LINE - 1) // LINE * LINE | LINE


def panel_size(depth: int, paired: bool) -> int:
    return ((((depth + 1) // 2 if paired else depth) + LANES - 1) // LANES * LANES) * PANEL


def packed_size(depth: int, columns: int, paired: bool) -> int:
    return round_up(columns, PANEL) // PANEL * panel_size(depth, paired)


def left_size(rows: int, depth: int) -> int:
    """The room that `as_left` needs."""
    return spaced(rows) * spaced(depth)


_spaced, _panel_size = inline(spaced), inline(panel_size)


@inline
def panels_at(address: int, depth: int, paired: bool) -> Panels:
    return address, PANEL, _panel_size(depth, paired)


@inline
def share(part: int, parts: int, size: int, multiple: int) -> tuple[int, int]:
    """A part's range of `size` things, cut at whole multiples."""
    count = (size + multiple - 1) // multiple
    return min(size, part * count // parts * multiple), min(size, (part + 1) * count // parts * multiple)


@routine
def copy_rows(target: Panels, source: int, source_row: int, depth: int, columns: int, paired: bool) -> None:
    """Each of the source's rows is a term. Zeros fill both sizes up to whole vectors."""
    address, step, panel = target
    for k in range(0, (depth + LANES - 1) // LANES * LANES, 1 + paired):
        for n in range(0, columns, LANES):
            at = source + k * source_row + n
            values = load_some(at, columns - n if k < depth else 0)
            if paired:
                values = pair_lanes(values, load_some(at + source_row, columns - n if k + 1 < depth else 0))
            store(address + n // PANEL * panel + n % PANEL, values)
        address += step


@routine
def copy_columns(target: Panels, source: int, source_row: int, depth: int, columns: int, paired: bool) -> None:
    """Each of the source's columns is a term. Zeros fill both sizes up to whole vectors."""
    square = on_stack(_SQUARE)
    for n in range(0, columns, LANES):
        address = target[0] + n // PANEL * target[2] + n % PANEL
        for k in range(0, depth, LANES * (1 + paired)):
            for lane in range(LANES):
                at, real = source + (n + lane) * source_row + k, depth - k if n + lane < columns else 0
                values = load_some(at, real)
                if paired:
                    values = pair_neighbours(values, load_some(at + LANES, real - LANES))
                store(square + lane * LANES, values)
            transpose(address, target[1], square, LANES)
            address += LANES * target[1]


@routine
def as_right(room: int, matrix: Strided, depth: int, columns: int, paired: bool) -> Panels:
    """Pack a matrix of [depth, columns] into `room`."""
    panels = panels_at(room, depth, paired)
    if matrix[2] == 1:
        copy_rows(panels, matrix[0], matrix[1], depth, columns, paired)
    else:
        copy_columns(panels, matrix[0], matrix[2], depth, columns, paired)
    return panels


@routine
def as_left(room: int, matrix: Strided, rows: int, depth: int, paired: bool) -> Strided:
    """A matrix of [rows, depth]: itself if it will do, or else a copy in `room`."""
    address, row, step = matrix
    if step != 1 and (paired or step != _spaced(step)):
        copy_rows((room, _spaced(rows), PANEL), address, step, depth, rows, paired)
        return room, 1, _spaced(rows)
    if not paired:
        return matrix
    room_row = _spaced((depth + 1) // 2)
    for m in range(rows):
        for k in range(0, depth, 2 * LANES):
            at = address + m * row + k
            values = pair_neighbours(load_some(at, depth - k), load_some(at + LANES, depth - k - LANES))
            store(room + m * room_row + k // 2, values)
    return room, room_row, 1
