"""Encoded data that is too large to keep in memory lies in a scratch file, and is mapped from there.

Such a file has no name, so the system takes its space back however the process ends.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from recurra.errors import RecurraError
from recurra.sequences import Ragged

_MOST_BYTES_IN_MEMORY = 128_000_000
_ROWS_A_PART = 1 << 16


class Spool(ExitStack):
    """One array from parts of the same type and width. A large one is read-only."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[np.ndarray] = []
        self._rows = self._bytes = 0
        self._file: IO[bytes] | None = None

    def add(self, part: np.ndarray) -> None:
        self._waiting.append(part)
        self._last, self._rows, self._bytes = part, self._rows + len(part), self._bytes + part.nbytes
        if self._bytes > _MOST_BYTES_IN_MEMORY:
            self._write()

    def array(self) -> np.ndarray:
        if self._file is None:
            return self._last if len(self._waiting) == 1 else np.concatenate(self._waiting)
        return np.asarray(np.memmap(self._file, self._last.dtype, "r", shape=(self._rows, *self._last.shape[1:])))

    def _write(self) -> None:
        # Many systems keep /tmp in memory, and /var/tmp never.
        folder = "/var/tmp" if not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK) else None
        try:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder))  # noqa: SIM115
            # Through a map, a full disk would end the process with SIGBUS.
            for part in self._waiting:
                left = np.ascontiguousarray(part).reshape(-1).view(np.uint8)
                while len(left):
                    left = left[self._file.write(left.data) :]
        except OSError as error:
            raise RecurraError(
                f"Cannot keep the encoded data, {self._bytes / 1e6:,.0f} MB so far, in "
                f"{folder or tempfile.gettempdir()}: {error.strerror}. Make room there, or set TMPDIR to another disk."
            ) from error
        self._waiting = []


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """One below the other. There must be at least one."""
    with Spool() as spool:
        for part in parts:
            spool.add(part)
        return spool.array()


def joined_rows(parts: Iterable[Ragged]) -> Ragged:
    lengths = []
    with Spool() as spool:
        for part in parts:
            spool.add(part.values)
            lengths.append(part.lengths)
        values = spool.array()
    return part.with_values(values) if len(lengths) == 1 else Ragged.from_lengths(values, np.concatenate(lengths))


def in_parts(count: int) -> Iterator[slice]:
    """So many rows, few enough at a time for their working arrays to stay small. No rows are one empty part."""
    return (slice(start, min(count, start + _ROWS_A_PART)) for start in range(0, max(1, count), _ROWS_A_PART))
