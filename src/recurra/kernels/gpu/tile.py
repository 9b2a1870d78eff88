"""The [rows, units] tile that one program of a time loop owns, and its place in memory.

A *slot* is one step of one row, numbered as in the input. What the kernels keep for each step is laid out as
[slot, direction, plane, hidden]. In every kernel of this package, `S` is a `Sizes` and `T` a `Tiling`.
"""

# Tuples grow here, and cannot be annotated: to Triton an annotated variable is a constant.
# mypy: disable-error-code="assignment"

from typing import NamedTuple

import triton
import triton.language as tl


class Tile(NamedTuple):
    team: tl.tensor
    direction: tl.tensor
    units: tl.tensor  # [1, units]
    owned: tl.tensor  # [rows, units]: within the batch and the hidden size
    in_state: tl.tensor  # [rows, units]: offsets into [directions, batch, hidden]
    lengths: tl.tensor  # [rows, 1], clamped to the steps that there are
    clamped: tl.tensor  # [rows, 1]
    first_slot: tl.tensor  # [rows, 1]
    step_stride: tl.tensor


@triton.jit
def own_tile(
    lengths_ptr: tl.tensor,
    first_team: tl.tensor,
    batch: tl.tensor,
    steps: tl.tensor,
    row_stride: tl.tensor,
    step_stride: tl.tensor,
    S: tl.constexpr,
    T: tl.constexpr,
) -> Tile:
    team = first_team + tl.program_id(0) // T.parts
    direction = team % S.directions
    rows = (team // S.directions * T.rows + tl.arange(0, T.rows)[:, None]).to(tl.int64)
    units = own_part(T) * T.units + tl.arange(0, T.units)[None, :]
    given = tl.where(rows < batch, steps, 0) if lengths_ptr is None else tl.load(lengths_ptr + rows, rows < batch, 0)
    lengths = tl.minimum(tl.maximum(given, 0), steps).to(tl.int32)
    owned = (rows < batch) & (units < S.hidden)
    in_state = (direction * batch + rows) * S.hidden + units
    return Tile(team, direction, units, owned, in_state, lengths, lengths != given, rows * row_stride, step_stride)


@triton.jit
def own_part(T: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) % T.parts


@triton.jit
def of_direction(pointers: tl.tuple, direction: tl.tensor) -> tl.tensor:
    pointer = pointers[0]
    if direction == 1:
        pointer = pointers[len(pointers) - 1]
    return pointer


@triton.jit
def is_real(tile: Tile, step: tl.tensor) -> tl.tensor:
    return tile.owned & (step < tile.lengths)


@triton.jit
def step_offsets(tile: Tile, step: tl.tensor, PLANES: tl.constexpr, S: tl.constexpr) -> tl.tensor:
    """Where the first plane of the tile's `step`th step is. The reverse direction starts at each row's true end."""
    time = tl.where(step < tile.direction * tile.lengths, tile.lengths - 1 - step, step)
    slot = tile.first_slot + time * tile.step_stride
    return (slot * S.directions + tile.direction) * (PLANES * S.hidden) + tile.units


@triton.jit
def load_planes(pointers: tl.tensor, mask: tl.tensor, COUNT: tl.constexpr, S: tl.constexpr) -> tl.tuple:
    planes = ()
    for plane in tl.static_range(COUNT):
        planes += (tl.load(pointers + plane * S.hidden, mask, 0.0),)
    return planes


@triton.jit
def store_planes(pointers: tl.tensor, planes: tl.tuple, mask: tl.tensor, S: tl.constexpr) -> None:
    for plane in tl.static_range(len(planes)):
        tl.store(pointers + plane * S.hidden, planes[plane], mask)


@triton.jit
def load_state(pointers: tl.tuple, tile: Tile, PARTS: tl.constexpr) -> tl.tuple:
    """Each part of a state in float32: zeros if `pointers` is None."""
    state = ()
    for index in tl.static_range(PARTS):
        if pointers is None:
            state += (tl.zeros(tile.owned.shape, tl.float32),)
        else:
            state += (tl.load(pointers[index] + tile.in_state, tile.owned, 0.0).to(tl.float32),)
    return state


@triton.jit
def store_state(pointers: tl.tuple, state: tl.tuple, tile: Tile) -> None:
    if pointers is not None:
        for index in tl.static_range(len(pointers)):
            tl.store(pointers[index] + tile.in_state, state[index], tile.owned)


@triton.jit
def widened(values: tl.tuple) -> tl.tuple:
    return [value.to(tl.float32) for value in values]


@triton.jit
def where_each(condition: tl.tensor, chosen: tl.tuple, others: tl.tuple) -> tl.tuple:
    result = ()
    for index in tl.static_range(len(others)):
        result += (tl.where(condition, chosen[index], others[index]),)
    return result
