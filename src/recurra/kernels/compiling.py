"""The account of time spent compiling kernels. It imports no compiler, so anyone may ask."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from recurra.notes import note

_seconds = 0.0


def compile_seconds() -> float:
    """Seconds that this process has spent compiling kernels. Loading them from the cache does not count."""
    return _seconds


@contextmanager
def compiling() -> Iterator[None]:
    """Time one compilation, and announce the first."""
    global _seconds
    if not _seconds:
        note("Compiling kernels for this processor. This happens once and takes some seconds.")
    start = time.perf_counter()
    try:
        yield
    finally:
        _seconds += time.perf_counter() - start
