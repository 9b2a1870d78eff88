"""Numba's compiler, with a disk cache that follows every kernel source."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from llvmlite import binding
from numba import njit, types
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, type_callable
from numpy import ndarray

from recurra.kernels.compiling import compiling
from recurra.kernels.cpu.target import TARGET

_HERE = Path(__file__).parent
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in (_HERE.parent / "cells.py", *sorted(_HERE.glob("*.py"))))
).hexdigest()[:10]


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that it could compile, SciPy included. Loading needs only its allocator."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None


def _jit(function: Callable[..., Any], variant: str, **options: object) -> Any:
    # Numba keys its cache and its symbols by this name, and notices edits to the function's own file only.
    function.__qualname__ = "_".join(filter(None, (function.__name__, variant, TARGET.name, _SOURCES)))
    return njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def kernel(function: Callable[..., Any], variant: str = "", **options: object) -> Any:
    """Compile `function` on its first call. `variant` tells apart copies that were bound to different globals."""
    dispatcher = _jit(function, variant, **options)
    # Numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder, and raises if none is writable.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def entry(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile `function` now, for the types that annotate it. Calls skip Numba's search for a signature that fits."""
    return kernel(function, variant).compile(_signature(function))


def inline(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile a function into the kernels that call it, and cache it only with them. Python cannot call it."""
    return _jit(function, variant, forceinline=True, no_cpython_wrapper=True)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a large function now, for the types that annotate it, and let kernels call it by its symbol.

    Numba would otherwise copy it into each caller, once for each mix of constant arguments, and optimise it again.
    """
    signature = _signature(function)
    result = signature.return_type
    dispatcher = kernel(function, no_cpython_wrapper=True)
    compiled = dispatcher.get_compile_result(signature)
    symbol = f"recurra_{function.__qualname__}"
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    @type_callable(function)
    def type_call(typing: Any) -> Any:
        def typer(*args: Any) -> Any:
            return signature

        typer.pysig = inspect.signature(function)  # type: ignore[attr-defined]
        return typer

    @lower_builtin(function, *signature.args)
    def emit_call(context: Any, builder: Any, _: Any, args: Any) -> Any:
        function_type = context.call_conv.get_function_type(result, signature.args)
        callee = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        status, value = context.call_conv.call_function(builder, callee, result, signature.args, args)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    return function


def _signature(function: Callable[..., Any]) -> Any:
    hints = get_type_hints(function)
    return _numba_type(hints.pop("return"))(*map(_numba_type, hints.values()))


def _numba_type(hint: Any) -> Any:
    plain = {int: types.int64, bool: types.boolean, NoneType: types.none, ndarray: types.int64[:, ::1]}
    if hint in plain:
        return plain[hint]
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(item) for item in get_args(hint)])
    return types.BaseTuple.from_types([_numba_type(field) for field in get_type_hints(hint).values()], hint)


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
