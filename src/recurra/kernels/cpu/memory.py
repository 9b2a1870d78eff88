"""Large buffers that are used again from call to call.

The system hands a large allocation back as soon as it is freed, and mapping its pages anew costs a third of a pass.
"""

import math
import threading
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from recurra.kernels.checks import CPU

_SMALL = 1 << 20  # floats; the ordinary allocator keeps these
_LARGEST = 1 << 26  # floats; larger blocks are not kept
_ALIGNMENT = 64  # bytes

# A deque needs no lock, which matters because a finaliser may run at any point, on any thread.
_free: deque[np.ndarray] = deque(maxlen=24)
_thread = threading.local()


def scratch(size: int) -> Tensor:
    """At least `size` floats, to use until this thread asks again."""
    space = getattr(_thread, "scratch", None)
    if space is None or space.numel() < size:
        space = empty(size)
        if size <= _LARGEST:
            _thread.scratch = space
    return space


def empty(*shape: int) -> Tensor:
    """A float32 tensor, aligned to a cache line, whose memory is kept for reuse when nothing refers to it any more."""
    size = math.prod(shape)
    if not _SMALL < size <= _LARGEST:
        return torch.empty(*shape, dtype=torch.float32, device=CPU)
    block = _reuse(size)
    if block is None:
        # Room to spare serves batches of many lengths, and costs nothing until it is touched.
        block = np.empty((1 << (size - 1).bit_length()) + _ALIGNMENT, np.float32)
        block = block[-block.ctypes.data % _ALIGNMENT // 4 :]
    view = block[:size].reshape(shape)
    weakref.finalize(view, _free.append, block).atexit = False
    return torch.from_numpy(view)


def _reuse(size: int) -> np.ndarray | None:
    for _ in range(len(_free)):
        try:
            block = _free.pop()
        except IndexError:
            break
        if size <= len(block) <= 4 * size:
            return block
        _free.appendleft(block)
    return None
