"""What has been made from weights, such as their packed form, kept until they change.

A change shows in a tensor's address or version. torch's fused optimisers and writes through `.data` leave both alone,
so values spread over each tensor are compared as well.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import Parameter

from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.vectors import load_bits

T = TypeVar("T")

_SAMPLES = 32

# By the id of the first weight, and then by purpose.
_kept: dict[int, dict[Hashable, tuple[list[Any], list[Any], Any]]] = {}


@kernel
def _sample(address: int, size: int) -> int:
    mixed = 0
    for index in range(min(size, _SAMPLES)):
        # Fractions of the golden ratio spread evenly, and fall in step with no row length.
        place = index if size <= _SAMPLES else (index * 40503 & 0xFFFF) * size >> 16
        mixed = mixed * 1000003 + load_bits((address >> 2) + place)
    return mixed


def keep(weights: Sequence[Tensor], purpose: Hashable, make: Callable[[], T]) -> T | None:
    """What `make` returned for these float32 weights as they are now, or None if they cannot be watched."""
    marks = []
    for weight in weights:
        if type(weight) is not Parameter or weight.is_inference() or not weight.is_contiguous():
            return None
        address = weight.data_ptr()
        marks.append((id(weight), address, weight.shape, weight._version, _sample(address, weight.numel())))
    key = id(weights[0])
    if key not in _kept:
        _kept[key] = {}
        weakref.finalize(weights[0], _kept.pop, key, None)
    entry = _kept[key].get(purpose)
    # A dead weight's id and address may have passed to a new one.
    if entry is None or entry[0] != marks or any(alive() is None for alive in entry[1]):
        entry = _kept[key][purpose] = marks, [*map(weakref.ref, weights)], make()
    return entry[2]


def forget(weight: Tensor) -> None:
    """Drop what was made from a weight that is being trained."""
    if entries := _kept.get(id(weight)):
        entries.clear()
