"""When a helper kernel may stand in for plain torch operations."""

import torch
from torch import Tensor


def runs_eagerly_on_cpu(x: Tensor) -> bool:
    """Whether `x` is real float32 memory, and nothing is tracing the code that uses it."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    return not traced and x.is_cpu and x.dtype == torch.float32
