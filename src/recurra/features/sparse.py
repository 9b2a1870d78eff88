"""Sparse rows of features, as the linear model and the network's field layer read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from recurra.sequences import Ragged, runs


@dataclass(frozen=True)
class Sparse:
    ids: Ragged  # int32, below `width`
    values: np.ndarray  # float32, one for each id
    width: int

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> Self:
        rows, width = matrix.shape
        ids = Ragged(np.tile(np.arange(width, dtype=np.int32), rows), np.arange(rows + 1) * width)
        return cls(ids, matrix.astype(np.float32).ravel(), width)

    @classmethod
    def from_flags(cls, owners: np.ndarray, ids: np.ndarray, rows: int, width: int) -> Self:
        """A one at each (owner, id); owners are in rising order."""
        return cls(Ragged.from_owners(ids.astype(np.int32), owners, rows), np.ones(len(ids), np.float32), width)

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """The rows of each block, one below the other."""
        values = np.concatenate([block.values for block in blocks])
        return cls(Ragged.concatenate([block.ids for block in blocks]), values, blocks[0].width)

    @classmethod
    def side_by_side(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        offsets = reduce(np.add, [block.ids.offsets for block in blocks])
        ids = Ragged(np.empty(offsets[-1], np.int32), offsets)
        values, starts, width = np.empty(offsets[-1], np.float32), offsets[:-1], 0
        for block in blocks:
            places = runs(starts, block.ids.lengths)
            ids.values[places], values[places] = block.ids.values + width, block.values
            starts, width = starts + block.ids.lengths, width + block.width
        return cls(ids, values, width)

    def dense(self) -> np.ndarray:
        matrix = np.zeros((len(self.ids), self.width), np.float32)
        matrix[self.ids.owners(), self.ids.values] = self.values
        return matrix

    def named(self, name: str) -> dict[str, Ragged]:
        return {f"{name}.ids": self.ids, f"{name}.values": self.ids.with_values(self.values)}
