"""Products of bfloat16 numbers, summed in float32, on processors that have an instruction for them.

Two bfloat16 numbers fill the place of one float, and the instruction adds both of their products to a sum. So an
operand whose neighbouring terms are paired is read just like a float32 one of half the depth.
"""

from typing import Any

import torch
from llvmlite import ir
from numba.extending import intrinsic

from recurra.kernels.cpu.target import BFLOAT16
from recurra.kernels.cpu.vectors import FLOATS, I32, LANES, emit_call, vector


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat16)

    def __hash__(self) -> int:
        return hash(_Bfloat16)


_PAIRS = ir.VectorType(_Bfloat16(), 2 * LANES)


def pairs_wanted() -> bool:
    """Whether autocast asks for bfloat16, and this processor has it."""
    return BFLOAT16 and torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16


def emit_paired_products(builder: Any, left: Any, right: Any, sums: Any) -> Any:
    operands = builder.bitcast(left, _PAIRS), builder.bitcast(right, _PAIRS)
    return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *operands)


def _rounding(order: list[int]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not BFLOAT16:  # never reached then, but LLVM aborts on an instruction that its target lacks
            return args[0]
        rounded = emit_call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _PAIRS, args[1], args[0])
        return builder.bitcast(builder.shuffle_vector(rounded, rounded, ir.VectorType(I32, 2 * LANES)(order)), FLOATS)

    return vector(vector, vector), emit


@intrinsic
def pair_neighbours(typing: Any, first: Any, second: Any) -> Any:
    """Round two vectors into one: all of the first, then all of the second."""
    return _rounding(list(range(2 * LANES)))


@intrinsic
def pair_lanes(typing: Any, first: Any, second: Any) -> Any:
    """Round two vectors into one, in which each lane holds that lane of both."""
    return _rounding([half * LANES + lane for lane in range(LANES) for half in range(2)])
