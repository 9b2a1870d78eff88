"""What prediction needs from a network, with no mention of the library that runs it."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

Arrays = Mapping[str, np.ndarray]


class Engine(Protocol):
    def run(self, inputs: Arrays) -> Arrays:
        """Outputs for a batch of whole sequences."""

    def start(self, inputs: Arrays) -> object:
        """The state before the first step, for a network that works a step at a time."""

    def step(self, inputs: Arrays, state: object) -> tuple[Arrays, object]:
        """One step's outputs and the next state. The given state stays valid."""

    def select(self, state: object, rows: np.ndarray) -> object:
        """The state of the chosen rows, which may repeat, as in a beam search."""

    def dump(self, state: object) -> Arrays:
        """A state as arrays whose first axis is the batch."""

    def restore(self, arrays: Arrays) -> object:
        """The state that `dump` made these arrays of."""

    def weights(self) -> Arrays:
        """The arrays that a model folder stores."""
