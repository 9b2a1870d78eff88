"""A number that changes when most of a tensor's values do, in well under a microsecond."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from recurra.kernels.cpu.jit import entry
from recurra.kernels.cpu.vectors import load_bits, load_integer

_SAMPLES = 32
# Fractions of the golden ratio spread evenly, and fall in step with no row length.
_PLACES = np.arange(_SAMPLES) * 0.6180339887498949 % 1


@entry
def _mix(addresses: int, count: int) -> int:
    mixed = 0
    for index in range(count):
        mixed += load_bits(load_integer(addresses, index)) * (2 * index + 1)
    return mixed


def sampler(tensors: Sequence[Tensor]) -> Callable[[], int]:
    """For contiguous float32 tensors. It keeps their memory alive, so that no other tensor can get their addresses."""
    held = [tensor.detach() for tensor in tensors if tensor.numel()]
    addresses = np.array([(t.data_ptr() >> 2) + (_PLACES * t.numel()).astype(np.int64) for t in held])
    first, count = addresses.ctypes.data >> 2, addresses.size
    return lambda _alive=(held, addresses): _mix(first, count)  # type: ignore[misc]
