"""A tile of a matrix product, whose sums stay in registers. Each height and width has an unrolled loop of its own."""

from itertools import product
from typing import Any

from numba import types
from numba.extending import intrinsic

from recurra.kernels.cpu.bfloat16 import emit_paired_products
from recurra.kernels.cpu.target import BFLOAT16, TARGET
from recurra.kernels.cpu.vectors import (
    FLOATS,
    I64,
    LANES,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_pointer,
    emit_prefetch,
    emit_store,
)

PANEL = TARGET.panel * LANES  # columns in one panel of the right-hand matrix
TILE_ROWS = 6


def _widest(rows: int) -> int:
    """Vectors across a tile. It takes eight independent sums to keep two multipliers of latency four busy."""
    vectors = TARGET.panel
    while rows * vectors < 8:
        vectors *= 2
    return vectors


WIDEST = (0, *(_widest(rows) for rows in range(1, TILE_ROWS + 1)))


@intrinsic
def multiply_tile(typing: Any, size: Any, out: Any, left: Any, right: Any, ahead: Any) -> Any:
    """Jump to the unrolled loop for this height and width. `ahead` is an address to prefetch and its step, or zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (rows, vectors, paired, depth), *operands, coming = (
            [builder.extract_value(arg, index) for index in range(len(kind))]
            for arg, kind in zip(args, signature.args, strict=True)
        )
        done = builder.append_basic_block()
        switch = builder.switch(
            builder.add(builder.add(builder.shl(vectors, I64(4)), builder.shl(paired, I64(3))), rows), done
        )
        for height, pairs in product(range(1, TILE_ROWS + 1), range(1 + BFLOAT16)):
            for width in (1 << bit for bit in range(_widest(height).bit_length())):
                case = builder.append_basic_block()
                switch.add_case(I64(width * 16 + pairs * 8 + height), case)
                builder.position_at_end(case)
                # A low or narrow tile is bound by its loads, so a prefetch would only be one more.
                if height > TILE_ROWS // 2 and width == TARGET.panel:
                    with builder.if_then(builder.icmp_signed("!=", coming[1], I64(0))):
                        _emit_tile(builder, height, width, pairs, depth, operands, coming)
                        builder.branch(done)
                _emit_tile(builder, height, width, pairs, depth, operands, None)
                builder.branch(done)
        builder.position_at_end(done)

    return types.none(size, out, left, right, ahead), emit


def _emit_products(builder: Any, left: Any, right: Any, sums: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, sums)


def _emit_tile(builder: Any, height: int, width: int, paired: int, depth: Any, operands: Any, ahead: Any) -> None:
    (out, out_row, start, start_row), (left, left_row, left_step), (right, right_step, right_panel) = operands
    cells = [(m, n) for m in range(height) for n in range(width)]

    def at(pointer: Any, stride: Any, index: int, lanes: int = 0) -> Any:
        return builder.gep(pointer, [builder.add(builder.mul(stride, I64(index)), I64(lanes))])

    out, start_pointer = emit_pointer(builder, out), emit_pointer(builder, start)
    left, right = emit_pointer(builder, left), emit_pointer(builder, right)
    for m in range(height):
        for lanes in range(0, width * LANES, 16):
            emit_prefetch(builder, at(out, out_row, m, lanes))

    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed(">", depth, I64(0)), loop, after)
    builder.position_at_end(loop)
    k, sums = builder.phi(I64), [builder.phi(FLOATS) for _ in cells]
    column, row = (builder.gep(base, [builder.mul(k, step)]) for base, step in ((left, left_step), (right, right_step)))
    if ahead:
        emit_prefetch(builder, builder.gep(emit_pointer(builder, ahead[0]), [builder.mul(k, ahead[1])]))
    weights = [emit_load(builder, at(row, right_panel, *divmod(n * LANES, PANEL))) for n in range(width)]
    updated, add_products = [], emit_paired_products if paired else _emit_products
    for m in range(height):
        value = emit_broadcast(builder, builder.load(at(column, left_row, m)))
        for n in range(width):
            updated.append(add_products(builder, value, weights[n], sums[m * width + n]))
    following = builder.add(k, I64(1))
    k.add_incoming(I64(0), before)
    k.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, depth), loop, after)

    builder.position_at_end(after)
    totals = [builder.phi(FLOATS) for _ in cells]
    for phi, value in zip(sums + totals, updated + updated, strict=True):
        phi.add_incoming(FLOATS(None), before)
        phi.add_incoming(value, loop)
    with builder.if_else(builder.icmp_signed("!=", start, I64(0))) as branches:
        for branch, add_start in zip(branches, (True, False), strict=True):
            with branch:
                for (m, n), total in zip(cells, totals, strict=True):
                    if add_start:
                        total = builder.fadd(total, emit_load(builder, at(start_pointer, start_row, m, n * LANES)))
                    emit_store(builder, at(out, out_row, m, n * LANES), total)
