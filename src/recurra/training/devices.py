"""Where a run computes, and in what precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from recurra.errors import SettingsError
from recurra.kernels import has_bfloat16_products

_BFLOAT16_FROM = 64  # hidden units; narrower layers gain nothing


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(f"--device {name} is not available to PyTorch here. Use --device cpu or auto.") from error
    return device


def usual_precision(device: torch.device, hidden_size: int) -> str:
    low = device.type == "cpu" and hidden_size >= _BFLOAT16_FROM and has_bfloat16_products()
    return "bfloat16" if low else "float32"


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def own_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """Seeding inside this block leaves the caller's random numbers as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])
