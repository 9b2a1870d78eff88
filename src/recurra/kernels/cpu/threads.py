"""`launch`: run the parts of a serial kernel on torch's own threads.

A second pool would lose its cores to torch's spinning threads, and Numba's pools survive either a fork or Python
threads but not both. So the parts go to `torch_parallel_for`, from torch's stable C interface.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recurra.kernels import FIRST_PROCESS
from recurra.kernels.cells import bind
from recurra.kernels.cpu.jit import kernel
from recurra.kernels.cpu.target import ARCHITECTURE
from recurra.kernels.cpu.vectors import I32, I64, emit_call

_POINTER = cgutils.voidptr_t
_WORKER = ir.FunctionType(ir.VoidType(), [I64, I64, _POINTER])  # begin, end, shared
_PARALLEL_FOR = ir.FunctionType(I32, [I64, I64, I64, _WORKER.as_pointer(), _POINTER])  # begin, end, grain, ...
_LIBRARY = {"win32": "torch_cpu.dll", "darwin": "libtorch_cpu.dylib"}.get(sys.platform, "libtorch_cpu.so")
_BUNDLED = Path(torch.__file__).parent / "lib" / _LIBRARY
_TORCH = ctypes.CDLL(str(_BUNDLED) if _BUNDLED.exists() else _LIBRARY)
_PARALLEL_FOR_ADDRESS = ctypes.cast(_TORCH.torch_parallel_for, ctypes.c_void_p).value or 0

WORTH_THREADS = 1 << 19  # multiplications, some ten microseconds
# Below this many values, waking a second thread costs more than it saves.
_VALUES_A_THREAD = 50_000

_serial_kernel: Any = None  # bound into each copy of `_enter`


def launch(serial_kernel: Any, parts: int, *args: object) -> None:
    """Call `serial_kernel(part, parts, *args)` for each part, on up to `torch.get_num_threads()` threads.

    Parts must not wait for each other: in a forked process they run in turn. Denormal numbers count as zero meanwhile,
    because fading gradients would otherwise slow some processors a hundredfold.
    """
    if _entry(serial_kernel)(thread_pool(), parts, *args):
        raise RuntimeError(f"The kernel {serial_kernel.__name__} raised an exception")


def threads_for(multiplications: int) -> int:
    return torch.get_num_threads() if multiplications > WORTH_THREADS else 1


def parts_for(values: int) -> int:
    """For a pass that does little with each value."""
    return max(1, min(torch.get_num_threads(), values // _VALUES_A_THREAD))


def thread_pool() -> int:
    """What `run_parts` needs to reach torch's threads; zero in a forked process, which has lost them."""
    return _PARALLEL_FOR_ADDRESS if os.getpid() == FIRST_PROCESS else 0


@cache
def _entry(serial_kernel: Any) -> Any:
    function = serial_kernel.py_func
    return kernel(bind(_enter, _serial_kernel=serial_kernel), f"{function.__module__}.{function.__qualname__}")


def _enter(pool: int, parts: int, *args: object) -> bool:
    return run_parts(_serial_kernel, pool, parts, args)


@intrinsic
def run_parts(typing: Any, function: Any, pool: Any, parts: Any, args: Any) -> Any:
    """`launch` from within a kernel, with the arguments as a tuple. It returns whether any part raised."""
    call = function.get_call_type(typing, (types.int64, types.int64, *args), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, address, count, packed = values
        shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [I32(0), count, packed]))
        worker = _emit_worker(context, builder.module, function.dispatcher.overloads[call.args], shared.type)
        opaque = builder.bitcast(shared, _POINTER)
        with builder.if_else(builder.icmp_signed("==", address, I64(0))) as (in_turn, together):
            with in_turn:
                builder.call(worker, [I64(0), count, opaque])
            with together:
                run = builder.inttoptr(address, _PARALLEL_FOR.as_pointer())
                builder.call(run, [I64(0), count, I64(1), worker, opaque])
        return builder.icmp_signed("!=", builder.extract_value(builder.load(shared), 0), I32(0))

    return types.boolean(function, types.int64, types.int64, args), emit


def _emit_worker(context: Any, module: Any, compiled: Any, shared_type: Any) -> Any:
    """A C function that runs a range of parts. `shared` points to (failed, parts, arguments)."""
    context.add_linking_libs([compiled.library])
    worker = ir.Function(module, _WORKER, "worker")
    worker.linkage = "internal"
    builder = ir.IRBuilder(worker.append_basic_block())
    begin, end, opaque = worker.args
    shared = builder.bitcast(opaque, shared_type)
    _, parts, packed = cgutils.unpack_tuple(builder, builder.load(shared), 3)
    args = cgutils.unpack_tuple(builder, packed, len(compiled.signature.args) - 2)
    restore = _flush_denormals(builder)
    with cgutils.for_range(builder, end, start=begin) as loop:
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, [loop.index, parts, *args]
        )
        with builder.if_then(status.is_error):
            builder.store(I32(1), cgutils.gep_inbounds(builder, shared, 0, 0))
    restore()
    builder.ret_void()
    return worker


def _flush_denormals(builder: Any) -> Any:
    """Set this thread's floating-point mode, and return a function that emits the way back."""
    if ARCHITECTURE == "aarch64":
        mode = emit_call(builder, "llvm.aarch64.get.fpcr", I64)
        emit_call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), builder.or_(mode, I64(1 << 24)))
        return lambda: emit_call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
    if ARCHITECTURE == "x86_64":
        before, during = builder.alloca(I32), builder.alloca(I32)
        emit_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), before)
        builder.store(builder.or_(builder.load(before), I32(0x8040)), during)
        emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
        return lambda: emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), before)
    return lambda: None
