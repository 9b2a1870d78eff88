"""What has been made from weights, such as their packed form, kept until they change.

A change shows in a tensor's address or version. torch's fused optimisers and writes through `.data` leave both alone,
so values spread over each tensor are compared as well.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from recurra.kernels.eager import cpu_kernels, runs_eagerly_on_cpu

_address, _version = Tensor.data_ptr, attrgetter("_version")
_PARAMETERS = {Parameter}


class _Entry(NamedTuple):
    marks: list[int]
    sample: Callable[[], int]
    sampled: int
    made: Any


# By the id of the first weight, and then by purpose.
_entries: dict[int, dict[Hashable, _Entry]] = {}


def keep(weights: Sequence[Any], purpose: Hashable, make: Callable[..., Any], *args: object) -> Any:
    """What `make(*args)` returned for these weights as they are now, or None unless they are float32 CPU parameters."""
    if not _PARAMETERS.issuperset(map(type, weights)):
        return None
    key = id(weights[0])
    entry = _entries[key].get(purpose) if key in _entries else None
    if entry is None or entry.marks != _marks(weights) or entry.sample() != entry.sampled:
        if not all(runs_eagerly_on_cpu(w) and w.is_contiguous() and not w.is_inference() for w in weights):
            return None
        if key not in _entries:
            _entries[key] = {}
            weakref.finalize(weights[0], _entries.pop, key, None)
        sample = cpu_kernels("checksum").sampler(weights)
        entry = _entries[key][purpose] = _Entry(_marks(weights), sample, sample(), make(*args))
    return entry.made


def forget(weight: Tensor | None) -> None:
    """Drop what was made from the weights that start with this one."""
    if entries := _entries.get(id(weight)):
        entries.clear()


def _marks(weights: Sequence[Tensor]) -> list[int]:
    return [*map(_address, weights), *map(_version, weights)]
