"""An export beside the trained network, on made-up batches of sizes that tracing never saw."""

from collections.abc import Iterator

import numpy as np

from recurra.engine import Arrays, Engine
from recurra.engines.pytorch import TorchEngine
from recurra.errors import ModelError

# Each batch's lengths: the least batch, uneven rows, and a long batch with an empty row.
_LENGTHS = ([1], [17, 4, 1], [2, 41, 0, 23, 7])
# Of an array's largest value, or of 1 if that is more.
_TOLERANCE = 1e-4


def largest_difference(trained: TorchEngine, exported: Engine, *, streams: bool) -> float:
    """Raises an error if it is more than rounding explains."""
    largest = 0.0
    for lengths in _LENGTHS:
        batch = _batch(trained, lengths)
        results = (_results(engine, batch, streams=streams) for engine in (trained, exported))
        for expected, found in zip(*results, strict=True):
            for name, wanted in expected.items():
                same_shape = name in found and found[name].shape == wanted.shape
                difference = float(np.abs(found[name] - wanted).max()) if same_shape else np.inf
                if not difference <= _TOLERANCE * max(1, np.abs(wanted).max()):
                    raise ModelError(
                        f"The exported {name!r} differs from the trained network's by {difference:.2g} for rows of "
                        f"lengths {lengths}, so nothing was written. Upgrade torch, onnxscript and onnxruntime."
                    )
                largest = max(largest, difference)
    return largest


def _batch(trained: TorchEngine, lengths: list[int]) -> Arrays:
    example = trained.network.example_batch(len(lengths), max(lengths))
    return {name: np.array(lengths) if name.endswith(".lengths") else x.numpy() for name, x in example.items()}


def _results(engine: Engine, batch: Arrays, *, streams: bool) -> Iterator[Arrays]:
    yield engine.run(batch)
    if streams:
        state = engine.start(batch)
        # The second step starts from a state that is not blank.
        for _ in range(2):
            outputs, state = engine.step(batch, state)
            yield outputs
            yield engine.dump(state)
