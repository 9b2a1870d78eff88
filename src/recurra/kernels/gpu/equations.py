"""The cells of `kernels.cells`, as Triton functions."""

from functools import cache
from typing import Any

import triton
import triton.language as tl

from recurra.kernels.cells import CELLS, bind


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + tl.exp(-x))


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2.0 * _sigmoid(2.0 * x) - 1.0


@triton.jit
def _relu(x: tl.tensor) -> tl.tensor:
    # `tl.maximum` would swallow a NaN.
    return tl.where(x < 0.0, 0.0, x)


@cache
def equations_of(name: str) -> tuple[Any, Any]:
    """The cell's step and its derivative."""
    # Triton looks up the names in annotations too, and its interpreter wants `tl` in sight.
    names = {"sigmoid": _sigmoid, "tanh": _tanh, "relu": _relu, "Values": tl.tuple, "tl": tl}
    return triton.jit(bind(CELLS[name].step, **names)), triton.jit(bind(CELLS[name].derivative, **names))
