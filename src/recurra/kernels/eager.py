"""When a kernel may be called directly, in place of operations that torch can see."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN = {Tensor, torch.nn.Parameter, type(None)}


@cache
def cpu_kernels(name: str) -> Any:
    """A module of `kernels.cpu`, imported on first use. An import statement would add a microsecond to every call."""
    return import_module(f"recurra.kernels.cpu.{name}")


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether nobody is tracing or intercepting operations."""
    return (
        not torch.compiler.is_compiling()
        and _PLAIN.issuperset(map(type, tensors))
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._len_torch_function_stack()
        and not torch._C._is_tracing()
    )


def is_untransformed() -> bool:
    """Whether neither `torch.func` nor forward-mode derivatives are at work."""
    return not torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0


def runs_eagerly_on_cpu(x: Tensor) -> bool:
    """Whether `x` is real float32 memory, and nothing is tracing the code that uses it."""
    return is_eager(x) and is_untransformed() and x.is_cpu and x.dtype == torch.float32
