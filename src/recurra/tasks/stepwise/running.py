"""A stepwise network's outputs for whole sequences."""

from collections.abc import Iterator

import numpy as np

from recurra.batching import Encoded, sorted_batches
from recurra.engine import Arrays, Engine
from recurra.errors import SettingsError
from recurra.sequences import Ragged, runs
from recurra.tasks.stepwise.architecture import StepwiseArchitecture

_BATCH_ROWS, _BATCH_STEPS = 256, 8192


def steps_of(encoded: Encoded) -> Ragged:
    """Any of the columns: they all have a value for each step."""
    return encoded.ragged(next(iter(encoded.columns)))


def run_steps(engine: Engine, encoded: Encoded, architecture: StepwiseArchitecture) -> Arrays:
    """Each output as [steps of all sequences, width]."""
    steps = steps_of(encoded)
    names = ("network", "linear") if architecture.frame_width else ("network",)
    flat = {name: np.zeros((len(steps.values), architecture.output_width), np.float32) for name in names}
    for rows in sorted_batches(steps.lengths, np.flatnonzero(steps.lengths), _BATCH_ROWS, _BATCH_STEPS):
        batch, lengths = encoded.batch(rows), steps.lengths[rows]
        if lengths[0] <= _BATCH_STEPS or architecture.bidirectional:
            outputs = engine.run(batch)
        else:
            parts = list(_in_parts(engine, batch, lengths[0]))
            outputs = {name: np.concatenate([part[name] for part in parts], axis=1) for name in names}
        places, real = runs(steps.offsets[rows], lengths), np.arange(lengths.max()) < lengths[:, None]
        for name in names:
            flat[name][places] = outputs[name][real]
    return flat


def _in_parts(engine: Engine, batch: Arrays, length: int) -> Iterator[Arrays]:
    """One long sequence with its state carried on, so that the network's memory stays bounded."""
    state = engine.start(batch)
    for start in range(0, length, _BATCH_STEPS):
        part = {
            name: values[:, start : start + _BATCH_STEPS] if values.ndim > 1 else (values - start).clip(0, _BATCH_STEPS)
            for name, values in batch.items()
        }
        outputs, state = engine.step(part, state)
        yield outputs


def require_causal(architecture: StepwiseArchitecture) -> None:
    if architecture.bidirectional:
        raise SettingsError(
            "This model reads ahead, so it cannot work a step at a time. Train it with --no-bidirectional."
        )
