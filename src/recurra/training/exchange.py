"""The sum of a step's gradients over the ranks.

`DistributedDataParallel` does not serve: it wants the loss to be one call of `forward`, and takes a mean of means.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra.training.ranks import Ranks


class Exchange:
    """One message holds the total, the count and all dense gradients. A table sends only the rows that it used."""

    def __init__(self, weights: Sequence[Tensor], ranks: Ranks, tables: Sequence[bool]) -> None:
        self._ranks = ranks
        self._tables = [weight for weight, is_table in zip(weights, tables, strict=True) if is_table]
        self._dense = [weight for weight, is_table in zip(weights, tables, strict=True) if not is_table]
        sizes = [weight.numel() for weight in self._dense]
        self._message = weights[0].new_zeros(sum(sizes) + 2)
        *places, self._sums = self._message.split([*sizes, 2])
        self._gradients = [
            place.as_strided(weight.shape, weight.stride()) for place, weight in zip(places, self._dense, strict=True)
        ]

    def pack(self, sums: Tensor) -> None:
        """Move the weights' dense gradients into the message. One that is missing counts as zero."""
        own = [torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense() for weight in self._dense]
        torch._foreach_copy_([*self._gradients, self._sums], [*own, sums])
        for weight in self._dense:
            weight.grad = None

    def add_up(self) -> None:
        self._ranks.add_up(self._message)
        for table in self._tables:
            gradient = torch.zeros_like(table) if table.grad is None else table.grad
            table.grad = gradient if gradient.is_sparse else gradient.to_sparse(1)
            self._ranks.add_up(table.grad)

    def unpack(self) -> Tensor:
        """Give the weights their summed gradients, and return the summed total and count."""
        for weight, gradient in zip(self._dense, self._gradients, strict=True):
            weight.grad = gradient
        return self._sums
