"""`exp`, `sigmoid`, `tanh` and `relu` on vectors, good to a few units in the last place, tails included.

With `x = n ln 2 + r`, Pade's approximant gives `exp(x) = 2**n (even + odd) / (even - odd)`. `sigmoid` and `tanh` are
ratios of exponentials, so that division merges with their own, and `tanh` loses no digits near zero, where `n` is 0.
"""

import math
from typing import Any

from recurra.kernels.cpu.jit import inline
from recurra.kernels.cpu.vectors import low_bits_as_exponent

_LN2 = math.log(2.0)
# Adding this rounds a float32 to an integer, and leaves it in the lowest bits with the exponent's bias of 127.
_ROUNDER = 1.5 * 2**23 + 127


@inline
def _exponential(x: Any, factor: float) -> tuple[Any, Any, Any]:
    """`exp(factor * x)` as `(2**n, even, odd)`. The factor is constant, so it folds into the coefficients."""
    rounded = x * (factor / _LN2) + _ROUNDER
    r = x - (rounded - _ROUNDER) * (_LN2 / factor)
    square = r * r
    even = square * (12.0 / factor) + 120.0 / (factor * factor * factor)
    return low_bits_as_exponent(rounded), even, r * (square + 60.0 / (factor * factor))


@inline
def exp(x: Any) -> Any:
    """For `x` up to 80."""
    scale, even, odd = _exponential(max(x, -80.0), 1.0)
    return scale * ((even + odd) / (even - odd))


@inline
def sigmoid(x: Any) -> Any:
    scale, even, odd = _exponential(min(max(x, -80.0), 80.0), -1.0)
    below = even - odd
    return below / (scale * (even + odd) + below)


@inline
def tanh(x: Any) -> Any:
    scale, even, odd = _exponential(min(max(x, -10.0), 10.0), 2.0)
    less, more = scale - 1.0, scale + 1.0
    return (less * even + more * odd) / (more * even + less * odd)


@inline
def relu(x: Any) -> Any:
    return max(x, 0.0)
