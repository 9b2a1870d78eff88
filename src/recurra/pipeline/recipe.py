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
from recurra.pipeline.inputs import FittedInputs
from recurra.pipeline.run import Run
from recurra.training.optimizer import Pace
from recurra.training.trainer import Regimen

_SHAPE_OPTIONS = ("cell", "hidden_size", "layers", "embedding_size", "bidirectional", "merge", "pooling")
_FIXED_BY_A_PARENT = (*_SHAPE_OPTIONS, "tokens", "vocab_size", "tokenizer", "vectors", "recipe", "input", "ignore")
_MOST_FLATTENED = 2_000_000
_STEPS_FOR_FRAMES = 64


@dataclass(frozen=True, kw_only=True)
class Choices:
    """Fields that are named like an option take that option's value."""

    cell: Any = "gru"
    hidden_size: int = 64
    layers: int = 1
    embedding_size: int = 64
    bidirectional: bool = True
    merge: Any = "concat"
    pooling: Any = "max"
    max_length: int | None = None
    dropout: float = 0.25
    recurrent_dropout: float = 0.0
    token_dropout: float = 0.15
    ngram_dropout: float = 0.4
    epochs: int = 8
    patience: int = 4
    batch_size: int = 32
    learning_rate: float = 3e-3
    clip: float = 1.0
    weight_decay: float = 0.05
    embedding_std: float = 0.05
    embedding_rate: float = 1.0  # times the learning rate
    embedding_decay: float = 0.0
    adversarial: float = 0.0  # the push on each input, as a share of its norm
    augment: float = 0.0
    blend: bool = True
    refit: bool = False


_PLAIN = Choices(
    cell="lstm",
    hidden_size=128,
    embedding_size=128,
    bidirectional=False,
    pooling="last",
    dropout=0.0,
    token_dropout=0.0,
    ngram_dropout=0.0,
    epochs=5,
    patience=0,
    batch_size=64,
    learning_rate=1e-3,
    clip=0.0,
    weight_decay=0.0,
    embedding_std=1.0,
    blend=False,
)


def check_options(run: Run) -> None:
    if run.parent:
        run.settings.refuse(_FIXED_BY_A_PARENT, "with --init-from, whose model fixes it")


def choose(run: Run, fitted: FittedInputs, encoded: Encoded) -> Choices:
    settings, inputs = run.settings, fitted.inputs
    choices = _PLAIN if settings.recipe == "plain" else _adapted(inputs, encoded)
    if fitted.vectors is not None:
        width = min(128, fitted.vectors.table.shape[1])
        choices = replace(choices, embedding_size=width, embedding_std=0.2, embedding_rate=0.3)
    if run.parent:
        inherited = {name: getattr(run.parent.task.architecture, name) for name in (*_SHAPE_OPTIONS, "max_length")}
        choices = replace(choices, **inherited, learning_rate=choices.learning_rate / 3, embedding_rate=0.3)
        if choices.pooling == "flatten":
            settings.refuse(["max_length"], "with --init-from, whose model fixes it")
    choices = replace(choices, **{name: value for name, value in settings.given().items() if hasattr(choices, name)})
    if not choices.bidirectional:
        settings.refuse(["merge"], "to a network with one direction")
    if choices.pooling == "flatten":
        choices = replace(choices, max_length=choices.max_length or max(1, encoded.longest))
        if (choices.max_length or 0) * choices.hidden_size > _MOST_FLATTENED:
            raise SettingsError(f"--pooling flatten over {choices.max_length:,} steps is too wide. Lower --max-length.")
    return choices


def _adapted(inputs: Inputs, encoded: Encoded) -> Choices:
    rows = len(encoded)
    strides = [_frame_layout(inputs, encoded, index).stride for index in range(len(inputs.frames))]
    steps = int(encoded.costs.sum()) // max(strides, default=1)
    batch_size = int(np.clip(2 ** round(math.log2(rows) / 2 - 1), 8, 256))
    if inputs.text is None:
        updates = 1500
        epochs = int(np.clip(min(updates * batch_size / rows, 4e6 / steps), 4, 300))
        return Choices(
            epochs=epochs, patience=0, batch_size=max(16, batch_size), dropout=0.1, augment=1.0, refit=steps < 300_000
        )
    if steps > 1_500_000:
        return Choices(epochs=4, batch_size=batch_size, learning_rate=4e-3, dropout=0.1)
    epochs = int(np.clip(600 * batch_size / rows, 6, 40))
    return Choices(epochs=epochs, patience=max(4, epochs // 3), batch_size=batch_size, refit=steps < 500_000)


def architecture(
    run: Run, choices: Choices, inputs: Inputs, encoded: Encoded, linear: int, outputs: int
) -> Architecture:
    if run.parent:
        frames = run.parent.task.architecture.frames
    elif run.settings.recipe == "plain":
        frames = [FrameLayout(frames.width, 1, 1) for frames in inputs.frames]
    else:
        frames = [_frame_layout(inputs, encoded, index) for index in range(len(inputs.frames))]
    shared = {name: value for name, value in vars(choices).items() if name in Architecture.__dataclass_fields__}
    return Architecture(
        **shared,
        texts=len(inputs.text_columns),
        table_size=inputs.text.table_size if inputs.text else 0,
        frames=frames,
        field_width=inputs.field_width,
        linear_width=linear,
        output_width=outputs,
    )


def regimen(run: Run, choices: Choices) -> Regimen:
    return Regimen(
        epochs=choices.epochs,
        learning_rate=choices.learning_rate,
        weight_decay=choices.weight_decay,
        clip=choices.clip,
        patience=choices.patience,
        constant_rate=run.settings.recipe == "plain",
        paces={"embedding.weight": Pace(choices.embedding_rate, choices.embedding_decay)},
        seed=run.seed,
        precision=run.settings.precision or "float32",
    )


def _frame_layout(inputs: Inputs, encoded: Encoded, index: int) -> FrameLayout:
    frames, length = inputs.frames[index], float(np.median(encoded.ragged(f"frames{index}").lengths))
    stride = int(np.clip(round(length / _STEPS_FOR_FRAMES), 2 if isinstance(frames, AudioInput) else 1, 32))
    return FrameLayout(frames.width, window=2 * stride + 3, stride=stride)
