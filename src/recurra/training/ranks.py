"""The processes that `torchrun` started for one run.

Every rank runs the same code on the same data. All that could tell them apart, such as the clock and the signals, is
agreed on whenever it is asked for, so they take the same decisions. A lone process agrees with itself at no cost.
"""

import atexit
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from recurra.errors import RecurraError, SettingsError
from recurra.notes import note

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    host_group: Any = None
    device_group: Any = None

    def share(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """This rank's rows, if any are left for it. Dealt in turn, rows in order of length make shares of one cost."""
        sizes = {name: tensor.shape[:1] for name, tensor in batch.items()}
        rows, *others = set(sizes.values())
        if others or not rows:
            raise ValueError(f"Every tensor of a batch must have the rows on its first axis, got {sizes}")
        if self.own >= rows[0]:
            return None
        return {name: tensor[self.own :: self.count].contiguous() for name, tensor in batch.items()}

    def first(self, value: Value) -> Value:
        """The first rank's value."""
        if self.count == 1:
            return value
        with _talking():
            if isinstance(value, float):
                number = torch.tensor(value, dtype=torch.float64)
                dist.broadcast(number, 0, self.host_group)
                return number.item()  # type: ignore[return-value]
            dist.broadcast_object_list(box := [value], 0, self.host_group)
            return box[0]

    def largest(self, number: int) -> int:
        if self.count == 1:
            return number
        with _talking():
            dist.all_reduce(largest := torch.tensor(number), dist.ReduceOp.MAX, self.host_group)
            return int(largest)

    def add_up(self, tensor: Tensor) -> None:
        """Replace `tensor`, which may be sparse, by its sum over the ranks."""
        with _talking():
            dist.all_reduce(tensor, group=self.device_group)

    def copy_first(self, module: torch.nn.Module) -> None:
        """Give every rank the first one's weights: another kind of processor may have rounded them otherwise."""
        with _talking():
            for tensor in module.state_dict().values():
                dist.broadcast(dense := tensor.contiguous(), 0, self.device_group)
                tensor.copy_(dense)


_current = _ALONE = Ranks()


def ranks() -> Ranks:
    return _current


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Work with the other ranks, if there are any, inside this block. Gives this rank's device."""
    global _current
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield device
        return
    # NCCL wants a GPU for each rank. Ranks that were all given the same one talk through the host.
    own_gpu = device.type == "cuda" and device.index is None
    device = _own_gpu() if own_gpu else device
    with _talking():
        host, nccl = _group("gloo"), _group("nccl") if own_gpu else None
    _current = together = Ranks(dist.get_rank(), dist.get_world_size(), host, nccl or host)
    try:
        note(f"Ranks: {together.count} processes share each batch")
        yield device
        # When one rank exits with an error status, as after Ctrl-C, torchrun ends the others. So all wait for the save.
        together.largest(0)
    finally:
        _current = _ALONE


def _own_gpu() -> torch.device:
    index, gpus = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if (processes := int(os.environ.get("LOCAL_WORLD_SIZE", index + 1))) > gpus:
        raise SettingsError(
            f"torchrun started {processes} processes on a machine with {gpus} GPU{'s' * (gpus != 1)}. "
            f"Use --nproc-per-node {gpus}, or --device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@cache
def _group(backend: str) -> Any:
    """Kept until the process ends, since ranks that have parted cannot safely meet again."""
    if not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist.new_group(backend=backend)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # The first sentence, without the place in gloo's source.
        cause = re.split(r"\.\s|\n", re.sub(r"^\[.*?\] ", "", str(error)))[0]
        raise RecurraError(
            f"Rank {os.environ['RANK']} lost contact with the others ({cause}). "
            "One of them has stopped or cannot be reached. Repeat the command with --resume to continue."
        ) from error
