"""Fits the network's linear branch, which is both the baseline and the blend's other half."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from recurra.batching import Encoded
from recurra.features.schema import Field, Inputs, LinearInputs
from recurra.features.truth import Truth
from recurra.notes import note
from recurra.pipeline.whole.examples import Examples
from recurra.pipeline.whole.inputs import affordable_characters, fit_linear_inputs
from recurra.scoring.linear import Weights, as_matrix, choose_strength, fit_linear
from recurra.settings import Settings
from recurra.tasks.readout import calibrated_loss

# The affordable characters are for this many outputs. Each output is a fit of its own.
_OUTPUTS_AT_FULL_SIZE = 10


@dataclass(frozen=True)
class Rows:
    """Examples with their encoded inputs and each target's truth."""

    examples: Examples
    encoded: Encoded
    truths: list[Truth]

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.examples.take(rows), self.encoded.take(rows), [truth[rows] for truth in self.truths])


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
        train = train.take(rows)
    linear = fit_linear_inputs(
        inputs, train.examples, train.encoded, outputs, None if isinstance(guide, Rows) else guide.inputs
    )

    def matrix(rows: Rows) -> csr_array:
        features = linear.encode(rows.examples.texts, rows.encoded)
        return as_matrix(features.ragged("linear.ids"), features.ragged("linear.values"), linear.width)

    x, valid_x = matrix(train), matrix(guide) if isinstance(guide, Rows) else None
    fits = []
    for index, (field, truth) in enumerate(zip(fields, train.truths, strict=True)):
        known = x if truth.known.all() else x[truth.known]
        problem = known, truth.values[truth.known], field.loss, field.width, linear.ngram_width
        if isinstance(guide, Rows):
            fits.append(choose_strength(*problem, partial(_judge, field, valid_x, guide.truths[index])))
        else:
            fits.append((guide.strengths[index], fit_linear(*problem, guide.strengths[index])))
    weight, bias = (np.concatenate(parts, axis=-1) for parts in zip(*(weights for _, weights in fits), strict=True))
    if linear.ngram_width:
        # Stored in half the space, and scored as stored.
        weight = weight.astype(np.float16).astype(np.float32)
    valid_outputs = None if valid_x is None else valid_x @ weight + bias
    return LinearBranch(linear, weight, bias, [strength for strength, _ in fits], valid_outputs)


def _judge(field: Field, x: csr_array, truth: Truth, weights: Weights) -> float:
    return calibrated_loss(field, x @ weights[0] + weights[1], truth)
