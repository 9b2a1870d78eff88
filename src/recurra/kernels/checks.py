"""The kernels index raw memory, so every way into one passes its tensors through these first."""

from collections.abc import Sequence

import torch
from torch import Tensor

CPU = torch.device("cpu")
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_tensor(
    name: str,
    tensor: Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype = torch.float32,
    device: torch.device = CPU,
) -> None:
    if tensor is not None and (
        tensor.shape != shape
        or tensor.dtype is not dtype
        or tensor.layout is not torch.strided
        or not (tensor.is_cpu if device is CPU else tensor.device == device)
    ):
        raise RuntimeError(
            f"Expected {name} of size {list(shape)}, {dtype}, {torch.strided}, on {device}, "
            f"got {list(tensor.shape)}, {tensor.dtype}, {tensor.layout}, on {tensor.device}"
        )


def checked(name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """A CPU tensor whose address is all that a kernel needs to know. Keep it until the kernel is done."""
    check_tensor(name, tensor, shape, dtype)
    return dense(tensor)


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself if its values lie in order in its memory, and otherwise a copy."""
    if tensor.is_contiguous() and not tensor.data_ptr() & 3 and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def sizes_of(name: str, tensor: Tensor, axes: int) -> torch.Size:
    """For the tensor whose sizes the others must match."""
    if tensor.dim() != axes:
        raise RuntimeError(f"Expected {name} with {axes} axes, got size {list(tensor.shape)}")
    return tensor.shape


def check_indices(name: str, indices: Tensor, size: int) -> None:
    """Each must be one of `size` places."""
    if (outside := _first_outside(name, indices, size)) is not None:
        raise IndexError(f"{name} {outside} is out of bounds for size {size}")


def check_length_range(lengths: Tensor, steps: int) -> None:
    if (outside := _first_outside("lengths", lengths, steps + 1)) is not None:
        raise ValueError(f"lengths must be between 0 and the input's {steps} steps, got {outside}")


def _first_outside(name: str, integers: Tensor, stop: int) -> int | None:
    if integers.dtype not in INTEGERS:
        raise RuntimeError(f"Expected integers as {name}, got {integers.dtype}")
    ends = map(int, integers.aminmax() if integers.numel() else ())
    return next((end for end in ends if not 0 <= end < stop), None)
