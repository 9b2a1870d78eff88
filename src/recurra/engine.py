"""What prediction needs from a network, with no mention of the library that runs it."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from recurra.errors import ModelError

Arrays = Mapping[str, np.ndarray]
END = 0  # the token that ends a decoder's line, and so also starts one


class Engine(Protocol):
    exported: bool  # whether it runs an export's graphs, and so has no torch module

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


def under(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Those whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def require_trained(engine: Engine, purpose: str) -> None:
    if engine.exported:
        raise ModelError(
            f"{purpose} needs a trained model, and this is an export. Give the folder that training wrote."
        )


def network_of(engine: Any, purpose: str) -> Any:
    """The torch module, for a `purpose` such as "Tracing gradients"."""
    require_trained(engine, purpose)
    return engine.network
