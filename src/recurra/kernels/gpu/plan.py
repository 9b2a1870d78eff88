"""The constants that a kernel is compiled for: a layer's sizes, and how its work is cut into programs.

A *team* runs one direction of some rows through time. Each of its programs, or *parts*, owns some hidden units and
keeps their recurrent weights on chip.
"""

from dataclasses import asdict, astuple, dataclass
from functools import cache, cached_property
from typing import NamedTuple

import triton.language as tl

from recurra.kernels.cells import CELLS


class Card(NamedTuple):
    processors: int
    shared_bytes: int  # the most that one program may use


class _Constants:
    """A plan as a kernel takes it: every field a `tl.constexpr`, and the text that Triton's cache goes by."""

    def __init__(self, plan: "_Plan") -> None:
        vars(self).update({name: tl.constexpr(value) for name, value in asdict(plan).items()})
        self._text = "_".join(map(str, astuple(plan)))

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True)
class _Plan:
    @cached_property
    def constants(self) -> _Constants:
        return _constants_of(self)


# Equal plans must give one object, which is how Triton finds a kernel that it has loaded.
_constants_of = cache(_Constants)


@dataclass(frozen=True)
class Sizes(_Plan):
    hidden: int
    directions: int
    terms: int
    states: int
    gates: int
    sums_terms: bool
    masked: bool
    item_bytes: int
    precision: str  # of float32 products: tf32, or tf32x3 for nearly all of float32's digits
    # A step's saved record is planes of `hidden` values: the state before it, the gates and, under dropout, masked h.
    saved_planes: int
    fed_plane: int  # the plane that went into the recurrent product
    gradient_planes: int  # d_x, then d_r where that differs


@dataclass(frozen=True)
class Tiling(_Plan):
    rows: int  # of a team
    units: int  # of a part
    parts: int
    stacked: int  # `terms`, rounded up to a power of two
    span: int  # hidden units that one product reaches across; the weights stay on chip if that is all of them
    warps: int


@dataclass(frozen=True)
class Blocks(_Plan):
    """The tile of a matrix product that is outside the time loop."""

    height: int
    width: int
    depth: int
    warps: int
    stages: int


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@cache
def sizes_of(name: str, hidden: int, directions: int, masked: bool, item_bytes: int, exact: bool) -> Sizes:
    cell = CELLS[name]
    planes = cell.states + len(cell.gates)
    return Sizes(
        hidden=hidden,
        directions=directions,
        terms=cell.terms,
        states=cell.states,
        gates=len(cell.gates),
        sums_terms=cell.sums_terms,
        masked=masked,
        item_bytes=item_bytes,
        precision="tf32x3" if exact else "tf32",
        saved_planes=planes + masked,
        fed_plane=planes if masked else 0,
        gradient_planes=cell.terms * (1 if cell.sums_terms else 2),
    )


@cache
def tiling_of(sizes: Sizes, batch: int, card: Card) -> Tiling:
    """One part if it can hold the weights, and as few rows a team as leave every program a processor."""
    stacked, span = _power_of_two(sizes.terms), max(16, _power_of_two(sizes.hidden))
    item_bytes = sizes.item_bytes * (3 if sizes.precision == "tf32x3" else 1)
    if stacked * span * span * item_bytes <= 64 * 1024:
        return Tiling(8, span, 1, stacked, span, 4 if stacked * span <= 128 else 8)
    # Hopper's matrix instruction is 64 high.
    units = 64 // stacked
    parts, rows = ceil_div(sizes.hidden, units), 8
    while rows < 32 and ceil_div(batch, rows) * sizes.directions * parts > card.processors:
        rows *= 2
    # Weights that do not fit beside h are read again at every step.
    if (64 + rows) * span * item_bytes > card.shared_bytes - 16 * 1024:
        span = 64
    return Tiling(rows, units, parts, stacked, span, 4 if rows == 8 or rows * span <= 4096 else 8)


@cache
def blocks_of(sizes: Sizes, card: Card) -> Blocks:
    depth = 128 // sizes.item_bytes
    if sizes.hidden >= 256 and sizes.precision == "tf32" and card.shared_bytes > 160 * 1024:
        return Blocks(128, 128, depth, 8, 3)
    return Blocks(64, 64, depth, 4, 3)
