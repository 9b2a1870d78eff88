"""Encoded rows as each epoch's batches of tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recurra.batching import Encoded, bucket, shuffled_batches
from recurra.sequences import Ragged

Batch = dict[str, Tensor]
# Changes a batch's arrays at random, in place.
Vary = Callable[[dict[str, np.ndarray], np.random.Generator], None]

# Data that would take more than this much of a GPU's free memory stays on the host.
_MOST_RESIDENT = 0.25


@dataclass
class Shuffled:
    """`Trainer.batches` for encoded rows. The order and the augmentation depend on the seed and the epoch alone.

    For a GPU, ragged columns are padded to a few widths, so that a few graphs serve all batches.
    """

    data: Encoded
    size: int
    seed: int
    device: torch.device
    vary: Vary | None = None
    _resident: "Resident | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.device.type == "cuda" and self.vary is None:
            parts = [column.values if isinstance(column, Ragged) else column for column in self.data.columns.values()]
            if sum(part.nbytes for part in parts) < _MOST_RESIDENT * torch.cuda.mem_get_info(self.device)[0]:
                self._resident = Resident(self.data, self.device)

    def __call__(self, epoch: int) -> "_Epoch":
        random = np.random.default_rng([self.seed, epoch])
        order = shuffled_batches(self.data.costs, np.arange(len(self.data)), self.size, random)
        return _Epoch(order, self._resident.batches if self._resident else partial(self._on_host, random=random))

    def _on_host(self, order: list[np.ndarray], random: np.random.Generator) -> Iterator[Batch]:
        for rows in order:
            arrays = self.data.batch(rows, bucketed=self.device.type == "cuda")
            if self.vary:
                self.vary(arrays, random)
            yield {name: torch.as_tensor(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class _Epoch:
    order: list[np.ndarray]
    cut: Callable[[list[np.ndarray]], Iterator[Batch]]

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[Batch]:
        return self.cut(self.order)


class Resident:
    """A copy of the rows on a device, where batches are then cut with no copy from the host and no wait."""

    def __init__(self, data: Encoded, device: torch.device) -> None:
        self._device = device
        self._ragged = {name: column for name, column in data.columns.items() if isinstance(column, Ragged)}
        self._by_row = {
            name: self._upload(column) for name, column in data.columns.items() if isinstance(column, np.ndarray)
        }
        self._by_row |= {f"{name}.lengths": self._upload(column.lengths) for name, column in self._ragged.items()}
        self._starts = {name: self._upload(column.offsets[:-1]) for name, column in self._ragged.items()}
        # A first step of zeros, for the padding to point at.
        self._values = {
            name: self._upload(np.concatenate([np.zeros((1, *part.values.shape[1:]), part.values.dtype), part.values]))
            for name, part in self._ragged.items()
        }
        longest = max((int(column.lengths.max()) for column in self._ragged.values()), default=0)
        self._steps = torch.arange(1, bucket(longest) + 1, device=device)

    def batches(self, order: list[np.ndarray]) -> Iterator[Batch]:
        """What `Encoded.batch(rows, bucketed=True)` gives, for each `rows` in turn."""
        uploaded = self._upload(np.concatenate(order)).split([len(rows) for rows in order])
        for on_host, rows in zip(order, uploaded, strict=True):
            batch = {name: column.index_select(0, rows) for name, column in self._by_row.items()}
            for name, column in self._ragged.items():
                steps = self._steps[: bucket(int(column.lengths[on_host].max()))]
                places = self._starts[name].index_select(0, rows)[:, None] + steps
                batch[name] = self._values[name][places.mul_(steps <= batch[f"{name}.lengths"][:, None])]
            yield batch

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)
