"""`kernel`: Numba's compiler with a disk cache that follows every kernel source."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from recurra.kernels.compiling import compiling
from recurra.kernels.cpu.target import TARGET

_HERE = Path(__file__).parent
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in (_HERE.parent / "cells.py", *sorted(_HERE.glob("*.py"))))
).hexdigest()[:10]
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], variant: str = "", **options: object) -> Any:
    """Compile `function` on its first call. `variant` tells apart copies that were bound to different globals."""
    # Numba keys its cache and its symbols by this name, and notices edits to the function's own file only.
    function.__qualname__ = "_".join(filter(None, (function.__name__, variant, TARGET.name, _SOURCES)))
    dispatcher = njit(**_OPTIONS, **options)(function)
    # Numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder, and raises if none is writable.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def inline(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile a small function into the kernels that call it. Python cannot call it."""
    return kernel(function, variant, forceinline=True, no_cpython_wrapper=True)


class _CompileClock(event.Listener):
    """Times the outermost compilation of a kernel. Numba compiles under one lock, so events nest."""

    def __init__(self) -> None:
        self._open: list[ExitStack] = []

    def on_start(self, started: Any) -> None:
        self._open.append(ExitStack())
        if len(self._open) == 1 and started.data["dispatcher"].py_func.__qualname__.endswith(_SOURCES):
            self._open[0].enter_context(compiling())

    def on_end(self, ended: Any) -> None:
        self._open.pop().close()


event.register("numba:compile", _CompileClock())
