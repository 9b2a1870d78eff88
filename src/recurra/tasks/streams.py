"""A causal model's output a step at a time, in constant time and memory."""

import zlib
from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy

from recurra.engine import Arrays, Engine, under
from recurra.errors import ModelError

_CHECKSUM = "checksum"
_FINGERPRINTS: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()  # of the weights, which an export shares


class Stream(ABC):
    """What `Model.stream` returns."""

    def __init__(self, engine: Engine, state: object, memory: dict[str, np.ndarray]) -> None:
        """`state` is the engine's. `memory` is all else that a step leaves for the next, in arrays of fixed shapes."""
        self._engine, self._state, self._memory = engine, state, memory

    @abstractmethod
    def step(self, x: Any) -> dict[str, Any]:
        """Take the next step of the sequence, and return its prediction."""

    def save(self) -> bytes:
        """Where the stream stands, for `Model.stream(saved)`. It is plain arrays, in the safetensors format."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self._arrays().items()}
        return safetensors.numpy.save(arrays | {_CHECKSUM: np.array([self._checksum(arrays)])})

    def restore(self, saved: bytes) -> None:
        try:
            arrays = safetensors.numpy.load(saved)
        except (safetensors.SafetensorError, TypeError, KeyError) as error:
            raise ModelError("That is not a stream's state. Give the bytes that `stream.save()` returned.") from error
        checksum = arrays.pop(_CHECKSUM, np.zeros(0)).tolist()
        if checksum != [self._checksum(arrays)] or _layout(arrays) != _layout(self._arrays()):
            raise ModelError("That state is damaged, or was saved by another model's stream. Restore it there.")
        arrays = {name: array.copy() for name, array in arrays.items()}  # as loaded, they are read-only
        self._state = self._engine.restore(under("state/", arrays))
        self._memory = under("memory/", arrays)

    def _arrays(self) -> Arrays:
        state = {f"state/{name}": array for name, array in self._engine.dump(self._state).items()}
        return state | {f"memory/{name}": array for name, array in self._memory.items()}

    def _checksum(self, arrays: Arrays) -> int:
        """Of a state and the weights together, since two models may have all their sizes in common."""
        if self._engine not in _FINGERPRINTS:
            _FINGERPRINTS[self._engine] = _crc(self._engine.weights(), 0)
        return _crc(arrays, _FINGERPRINTS[self._engine])


def _crc(arrays: Arrays, value: int) -> int:
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].tobytes(), value)
    return value


def _layout(arrays: Arrays) -> dict[str, Any]:
    return {name: (np.atleast_1d(array).shape, array.dtype) for name, array in arrays.items()}
