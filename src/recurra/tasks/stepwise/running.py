"""A stepwise network's outputs for whole sequences."""

from collections.abc import Iterator

import numpy as np

from recurra.batching import Encoded, sorted_batches
from recurra.engine import Arrays, Engine
from recurra.errors import SettingsError
from recurra.sequences import Ragged, runs
from recurra.tasks.stepwise.architecture import StepwiseArchitecture

_BATCH_ROWS, _BATCH_STEPS = 256, 8192
_OVERLAP = 512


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
        if lengths[0] <= _BATCH_STEPS:
            outputs = engine.run(batch)
        else:
            parts = list(_in_parts(engine, batch, lengths[0], causal=not architecture.bidirectional))
            outputs = {name: np.concatenate([part[name] for part in parts], axis=1) for name in names}
        places, real = runs(steps.offsets[rows], lengths), np.arange(lengths.max()) < lengths[:, None]
        for name in names:
            flat[name][places] = outputs[name][real]
    return flat


def _in_parts(engine: Engine, batch: Arrays, length: int, *, causal: bool) -> Iterator[Arrays]:
    """One long sequence in bounded memory: with its state carried on, or else in parts that overlap."""

    def part(start: int, end: int) -> Arrays:
        steps = np.array([min(end, length) - start])
        return {name: values[:, start:end] if values.ndim > 1 else steps for name, values in batch.items()}

    state = engine.start(batch) if causal else None
    for start in range(0, length, _BATCH_STEPS):
        if causal:
            outputs, state = engine.step(part(start, start + _BATCH_STEPS), state)
        else:
            before = min(start, _OVERLAP)
            outputs = engine.run(part(start - before, start + _BATCH_STEPS + _OVERLAP))
            outputs = {name: values[:, before : before + _BATCH_STEPS] for name, values in outputs.items()}
        yield outputs


def require_causal(architecture: StepwiseArchitecture) -> None:
    if architecture.bidirectional:
        raise SettingsError(
            "This model reads ahead, so it cannot work a step at a time. Train it with --no-bidirectional."
        )
