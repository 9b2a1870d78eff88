"""Fits the network's linear branch, which is both the baseline and the blend's other half."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array

from recurra.batching import Encoded
from recurra.data.scratch import Spool
from recurra.features.schema import Field, Inputs, LinearInputs
from recurra.features.truth import Truth
from recurra.notes import note
from recurra.pipeline.whole.examples import Examples
from recurra.pipeline.whole.inputs import affordable_characters, fit_linear_inputs
from recurra.scoring.linear import Regression, Weights
from recurra.sequences import slices_within
from recurra.settings import Settings
from recurra.tasks.readout import calibrated_loss

# The affordable characters are for this many outputs. Each output is a fit of its own.
_OUTPUTS_AT_FULL_SIZE = 10
_CHARACTERS_A_PART = 1 << 16


@dataclass(frozen=True)
class Rows:
    """Examples with their encoded inputs and each target's truth."""

    examples: Examples
    encoded: Encoded
    truths: list[Truth]

    def linear_part(self, rows: np.ndarray) -> "Rows":
        return Rows(self.examples.take(rows), self.without_tokens(rows), [truth[rows] for truth in self.truths])

    def without_tokens(self, rows: np.ndarray) -> Encoded:
        """The linear model reads the texts themselves."""
        columns = self.encoded.columns
        return Encoded({name: columns[name] for name in columns if not name.startswith("text")}).take(rows)


@dataclass(frozen=True)
class LinearBranch:
    inputs: LinearInputs
    weight: np.ndarray
    bias: np.ndarray
    strengths: list[float]
    valid_outputs: np.ndarray | None


def fit_linear_branch(
    settings: Settings, inputs: Inputs, fields: Sequence[Field], train: Rows, guide: Rows | LinearBranch
) -> LinearBranch:
    """`guide` is the validation rows to choose each target's regularisation on, or the branch that they chose."""
    outputs = sum(field.width for field in fields)
    rows = train.examples.sample_rows(affordable_characters(settings) / max(1, outputs / _OUTPUTS_AT_FULL_SIZE))
    if len(rows) < len(train.examples):
        note(f"To save time, the linear model learns from {len(rows):,} of the {len(train.examples):,} rows.")
        train = train.linear_part(rows)
    linear = fit_linear_inputs(
        inputs, train.examples, train.encoded, outputs, None if isinstance(guide, Rows) else guide.inputs
    )

    x, valid_x = _matrix(linear, train), _matrix(linear, guide) if isinstance(guide, Rows) else None
    fits = []
    for index, (field, truth) in enumerate(zip(fields, train.truths, strict=True)):
        known = np.flatnonzero(truth.known)
        regression = Regression(
            x, known, truth.values[known], field.loss, field.width, linear.ngram_width, torch.get_num_threads()
        )
        if isinstance(guide, Rows):
            fits.append(regression.search(partial(_judge, field, valid_x, guide.truths[index])))
        else:
            fits.append((guide.strengths[index], regression.fit(guide.strengths[index])))
    weight, bias = (np.concatenate(parts, axis=-1) for parts in zip(*(weights for _, weights in fits), strict=True))
    if linear.ngram_width:
        # Stored in half the space, and scored as stored.
        weight = weight.astype(np.float16).astype(np.float32)
    valid_outputs = None if valid_x is None else valid_x @ weight + bias
    return LinearBranch(linear, weight, bias, [strength for strength, _ in fits], valid_outputs)


def _matrix(linear: LinearInputs, rows: Rows) -> csr_array:
    texts, lengths = rows.examples.texts, [np.zeros(1, np.int64)]
    sizes = sum((np.array([*map(len, column)]) for column in texts.values()), np.full(len(rows.examples), 2))
    with Spool() as ids, Spool() as values:
        for part in slices_within(sizes, _CHARACTERS_A_PART):
            encoded = rows.without_tokens(np.arange(part.start, part.stop))
            features = linear.encode({name: column[part] for name, column in texts.items()}, encoded)
            ids.add(features.ragged("linear.ids").values)
            values.add(features.ragged("linear.values").values)
            lengths.append(features.ragged("linear.ids").lengths)
        offsets = np.concatenate(lengths).cumsum().astype(np.int32)
        return csr_array((values.array(), ids.array(), offsets), shape=(len(rows.examples), linear.width))


def _judge(field: Field, x: csr_array, truth: Truth, weights: Weights) -> float:
    return calibrated_loss(field, x @ weights[0] + weights[1], truth)
