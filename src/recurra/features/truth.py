"""A target's encoded values, with masks for the rows that lack one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Truth:
    values: np.ndarray
    present: np.ndarray  # the row has a value, so it is scored
    known: np.ndarray  # and the network has an output for that value, so it is trained on

    @staticmethod
    def concatenate(parts: Sequence["Truth"]) -> "Truth":
        return Truth(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> "Truth":
        return Truth(self.values[rows], self.present[rows], self.known[rows])
