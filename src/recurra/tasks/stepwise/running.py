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
        lengths, starts = steps.lengths[rows], steps.offsets[rows]
        if lengths[0] <= _BATCH_STEPS:
            outputs = engine.run(encoded.batch(rows))
            places, real = runs(starts, lengths), np.arange(lengths.max()) < lengths[:, None]
            for name in names:
                flat[name][places] = outputs[name][real]
            continue
        for done, outputs in _in_parts(engine, encoded, rows[0], causal=not architecture.bidirectional):
            for name in names:
                flat[name][starts[0] + done :][: outputs[name].shape[1]] = outputs[name][0]
    return flat


def _in_parts(engine: Engine, encoded: Encoded, row: int, *, causal: bool) -> Iterator[tuple[int, Arrays]]:
    """One long sequence in bounded memory: with its state carried on, or else in parts that overlap."""

    def part(start: int, end: int) -> Arrays:
        batch = {name: encoded.ragged(name)[row][None, start:end].copy() for name in encoded.columns}
        return batch | {f"{name}.lengths": np.array([values.shape[1]]) for name, values in batch.items()}

    state = engine.start(part(0, 1)) if causal else None
    for start in range(0, steps_of(encoded).lengths[row], _BATCH_STEPS):
        if causal:
            outputs, state = engine.step(part(start, start + _BATCH_STEPS), state)
        else:
            before = min(start, _OVERLAP)
            outputs = engine.run(part(start - before, start + _BATCH_STEPS + _OVERLAP))
            outputs = {name: values[:, before : before + _BATCH_STEPS] for name, values in outputs.items()}
        yield start, outputs


def require_causal(architecture: StepwiseArchitecture) -> None:
    if architecture.bidirectional:
        raise SettingsError(
            "This model reads ahead, so it cannot work a step at a time. Train it with --no-bidirectional."
        )
