"""Defaults that follow from what the data is like. An option that is given always wins."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.architecture import Architecture, FrameLayout
from recurra.batching import Encoded
from recurra.errors import SettingsError
from recurra.features.audio import AudioInput
from recurra.features.schema import Inputs
from recurra.pipeline.choices import SIZES, ReaderChoices
from recurra.pipeline.run import Run
from recurra.pipeline.tokenizing import TEXT_OPTIONS
from recurra.pipeline.whole.inputs import FittedInputs
from recurra.training.trainer import Regimen

_SHAPE_OPTIONS = (*SIZES, "bidirectional", "merge", "pooling")
_FIXED_BY_A_PARENT = (*_SHAPE_OPTIONS, "tokens", "vocab_size", "tokenizer", "vectors", "recipe", "input", "ignore")
_MOST_FLATTENED = 2_000_000
_STEPS_FOR_FRAMES = 64
_FEW_ROWS, _LONG_DOCUMENT = 20_000, 200
# Sequence steps, over all epochs, that keep a small data set to about a minute on two cores.
_STEPS_TO_SPEND = 3_000_000


@dataclass(frozen=True, kw_only=True)
class Choices(ReaderChoices):
    pooling: Any = "last"
    max_length: int | None = None
    augment: bool = False


_USUAL = Choices(
    cell="gru",
    hidden_size=64,
    embedding_size=64,
    bidirectional=True,
    pooling="max",
    dropout=0.1,
    token_dropout=0.15,
    ngram_dropout=0.4,
    learning_rate=3e-3,
    clip=1.0,
    weight_decay=0.05,
    patience=4,
    embedding_std=0.05,
    embedding_epsilon=1e-5,
    blend=True,
)


def check_options(run: Run) -> None:
    run.allow_options(
        *("target", "input", "ignore", "kind", "group", "time_column", "media_dir", "max_length"),
        *(*_SHAPE_OPTIONS, *TEXT_OPTIONS, "blend", "metric", "positive", "threshold"),
    )
    run.check_parent(_FIXED_BY_A_PARENT)


def choose(run: Run, fitted: FittedInputs, encoded: Encoded) -> Choices:
    settings, inputs = run.settings, fitted.inputs
    choices = Choices() if settings.recipe == "plain" else _adapted(fitted, encoded)
    if settings.recipe == "plain" and fitted.vectors is not None:
        choices = replace(choices, embedding_size=fitted.vectors.table.shape[1])
    if run.pretrained:
        # It is many times wider than a network from scratch, and has less to learn.
        choices = replace(choices, **run.pretrained.sizes, epochs=min(choices.epochs, 8), adversarial=0.0, dropout=0.3)
        choices = replace(choices, learning_rate=_USUAL.learning_rate / 2, embedding_rate=2.0, embedding_decay=0.0)
    if run.parent:
        choices = choices.inheriting(run.parent.task.architecture, (*_SHAPE_OPTIONS, "max_length"))
        choices = replace(choices, embedding_rate=1.0, embedding_decay=0.0)
        if choices.pooling == "flatten":
            settings.refuse(["max_length"], "with --init-from, whose model fixes it")
    choices = choices.obeying(settings)
    if settings.dropout is not None:
        tokens, ngrams = min(choices.token_dropout, choices.dropout), min(choices.ngram_dropout, 4 * choices.dropout)
        choices = replace(choices, token_dropout=tokens, ngram_dropout=ngrams)
    if not inputs.text and not inputs.frames:
        unused = {*_SHAPE_OPTIONS, "max_length", "recurrent_dropout"} - {"hidden_size"}
        settings.refuse(sorted(unused), "to data with no text, sound or series")
    if not choices.bidirectional:
        settings.refuse(["merge"], "to a network with one direction")
    if choices.pooling == "flatten":
        choices = replace(choices, max_length=choices.max_length or max(1, encoded.longest))
        if (choices.max_length or 0) * choices.hidden_size > _MOST_FLATTENED:
            raise SettingsError(f"--pooling flatten over {choices.max_length:,} steps is too wide. Lower --max-length.")
    return choices


def _adapted(fitted: FittedInputs, encoded: Encoded) -> Choices:
    inputs, rows = fitted.inputs, len(encoded)
    stride = max((_frame_layout(inputs, encoded, index).stride for index in range(len(inputs.frames))), default=1)
    steps = int(encoded.costs.sum()) // stride
    batch_size = int(np.clip(2 ** round(math.log2(rows) / 2 - 1), 8, 256))
    batches, few_rows = rows / batch_size, rows < _FEW_ROWS
    if inputs.text is None:
        epochs = int(np.clip(min(1500 / batches, _STEPS_TO_SPEND / steps), 4, 300))
        return replace(_USUAL, epochs=epochs, patience=0, batch_size=max(16, batch_size), augment=True, refit=few_rows)

    # Rare n-grams memorise their rows. A table that learns fast and fades within about an epoch keeps only what recurs.
    choices = replace(_USUAL, batch_size=batch_size, embedding_rate=3.0, embedding_decay=min(0.5, 300 / batches))
    if not few_rows:
        choices = replace(choices, epochs=7, learning_rate=4e-3, embedding_rate=4.0, ngram_dropout=0.45)
        if steps > _STEPS_TO_SPEND / 2:
            return _with_vectors(choices, fitted)
    # An adversarial step costs two, which pays where rows, not time, are what is short.
    epochs = int(np.clip(min(max(10, 600 / batches), _STEPS_TO_SPEND / steps), 4 if few_rows else 8, 40))
    choices = replace(choices, epochs=epochs, patience=max(4, epochs // 2), adversarial=0.05)
    if few_rows:
        choices = replace(choices, dropout=0.25, adversarial=0.1, refit=True)
    if steps > _LONG_DOCUMENT * rows:
        # A few long documents overfit a wider network, and cost the most.
        choices = replace(choices, hidden_size=32, embedding_size=32, dropout=0.1)
    elif few_rows and inputs.text.script == "words" and fitted.vectors is None:
        # A few sentences show most words once or twice, and a slower table leaves more to their order.
        choices = replace(choices, learning_rate=6e-3, embedding_rate=1.0, embedding_std=0.2)
    return _with_vectors(choices, fitted)


def _with_vectors(choices: Choices, fitted: FittedInputs) -> Choices:
    """Pretrained vectors are kept wide and moved gently, or they would lose what they know."""
    if fitted.vectors is None:
        return choices
    width = min(4 * choices.hidden_size, fitted.vectors.table.shape[1])
    gentle = replace(choices, embedding_rate=0.1, embedding_decay=0.0, adversarial=choices.adversarial / 10)
    return replace(gentle, embedding_size=width, embedding_std=0.2, dropout=0.4, token_dropout=0.05, ngram_dropout=0.7)


def frame_layouts(run: Run, inputs: Inputs, encoded: Encoded) -> list[FrameLayout]:
    if run.parent:
        return run.parent.task.architecture.frames
    if run.settings.recipe == "plain":
        return [FrameLayout(frames.width, 1, 1) for frames in inputs.frames]
    return [_frame_layout(inputs, encoded, index) for index in range(len(inputs.frames))]


def architecture(
    choices: Choices, inputs: Inputs, frames: list[FrameLayout], linear: int, outputs: int
) -> Architecture:
    return Architecture(
        **choices.fields_of(Architecture),
        texts=len(inputs.text_columns),
        table_size=inputs.text.table_size if inputs.text else 0,
        # A refit keeps the strides, but may know more of a label's values.
        frames=[replace(layout, width=own.width) for layout, own in zip(frames, inputs.frames, strict=True)],
        field_width=inputs.field_width,
        linear_width=linear,
        output_width=outputs,
    )


def regimen(run: Run, choices: Choices) -> Regimen:
    return run.regimen(choices, paces={"embedding.weight": choices.embedding_pace})


def _frame_layout(inputs: Inputs, encoded: Encoded, index: int) -> FrameLayout:
    frames, length = inputs.frames[index], float(np.median(encoded.ragged(f"frames{index}").lengths))
    stride = int(np.clip(round(length / _STEPS_FOR_FRAMES), 2 if isinstance(frames, AudioInput) else 1, 32))
    return FrameLayout(frames.width, window=2 * stride + 3, stride=stride)
