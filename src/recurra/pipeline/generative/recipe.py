"""Defaults that follow from how much text there is. An option that is given always wins."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.architecture import DecoderArchitecture, ImageEncoderLayout, TextEncoderLayout
from recurra.pipeline.choices import SIZES, CommonChoices
from recurra.pipeline.run import Run
from recurra.training.optimizer import Pace
from recurra.training.trainer import Regimen

_SIZES = (*SIZES, "attention")
FIXED_BY_A_PARENT = (*_SIZES, "bidirectional", "merge", "tokens", "vocab_size", "tokenizer", "image_encoder", "recipe")
_FEW_TOKENS, _FEW_PAIRS = 150_000, 3000
_LEAST_STEPS = 400


@dataclass(frozen=True, kw_only=True)
class Choices(CommonChoices):
    attention: bool = False
    bidirectional: bool = False
    merge: Any = "concat"
    token_dropout: float = 0.0
    smoothing: float = 0.0
    window: int = 512
    output_rate: float = 1.0  # of the token table and the projection that meets it, times the learning rate
    scoring_seconds: float = 0.0  # kept back from the time limit for the last validation


def for_language(run: Run, tokens: int, lines: int, vocabulary: int, *, running: bool, characters: bool) -> Choices:
    # A word says about as much as four characters, and is learned from far fewer sightings.
    narrow = characters or vocabulary < 1000
    hidden = _rounded(0.4 * math.sqrt(tokens) if narrow else 0.5 * math.sqrt(tokens), 64, 768)
    step_tokens = int(np.clip(2 ** round(math.log2(tokens) / 2 + 0.5), 128, 4096))
    # Characters are cheap, and more streams make better use of each pass over the weights.
    step_tokens = step_tokens * 3 // 2 if characters else step_tokens
    window = min(48, step_tokens // 8)
    batch_size = step_tokens // window if running else int(np.clip(step_tokens * lines // tokens, 4, 256))
    choices = Choices(
        hidden_size=hidden,
        embedding_size=min(hidden, 96 if vocabulary < 1000 else 256),
        dropout=0.1 if narrow else 0.3,
        recurrent_dropout=0.05 if narrow else 0.15,
        token_dropout=0.0 if narrow else 0.1,
        epochs=int(np.clip(max(min(12 if narrow else 10, 3e7 / tokens), _LEAST_STEPS * step_tokens / tokens), 1, 100)),
        patience=4,
        batch_size=batch_size,
        window=window if running else 512,
        learning_rate=6e-3 if narrow else 4e-3,
        clip=1.0,
        weight_decay=0.15,
        refit=tokens < _FEW_TOKENS,
    )
    if characters:
        # Every batch moves nearly all of the table. With that slowed, the recurrent layer bears a higher rate.
        choices = replace(choices, learning_rate=min(1.2e-2, 4 / hidden), output_rate=0.25)
    return _obeying(run, choices)


def for_pairs(run: Run, tokens: int, pairs: int, *, images: bool) -> Choices:
    hidden = 128 if tokens < _FEW_TOKENS // 5 or images else 256
    batch_size = int(np.clip(min(1200 * pairs / tokens, 2 ** round(math.log2(pairs) / 2 - 1)), 8, 64))
    few = pairs < _FEW_PAIRS
    choices = Choices(
        cell="gru",
        hidden_size=hidden,
        layers=1 if tokens < _FEW_TOKENS else 2,
        embedding_size=hidden,
        attention=True,
        bidirectional=True,
        dropout=0.1 if pairs < 200 else 0.25 if tokens < 1_000_000 else 0.1,
        token_dropout=0.0 if pairs < 200 else 0.1,
        smoothing=0.1,
        epochs=int(np.clip(max(min(40 if few else 20, 6e6 / tokens), _LEAST_STEPS * batch_size / pairs), 2, 100)),
        patience=0 if few else 5,
        batch_size=batch_size,
        learning_rate=3e-3,
        clip=1.0,
        weight_decay=0.1,
        refit=few,
        scoring_seconds=min(3 + 0.01 * (run.settings.time_limit or 0), 0.15 * (run.settings.time_limit or 0)),
    )
    if images:
        # Dropped words make the decoder look at the image, where other dropout only keeps it from learning to.
        choices = replace(choices, dropout=0.1, token_dropout=0.2, learning_rate=2e-3)
        choices = replace(choices, batch_size=min(64, 2 * batch_size))
    return _obeying(run, choices)


def _rounded(size: float, least: int, most: int) -> int:
    return int(np.clip(64 * round(size / 64), least, most))


def _obeying(run: Run, choices: Choices) -> Choices:
    settings = run.settings
    if settings.recipe == "plain":
        kept = ("hidden_size", "embedding_size", "epochs", "batch_size", "window", "token_dropout", "scoring_seconds")
        choices = Choices(**{name: getattr(choices, name) for name in kept})
    elif settings.hidden_size:
        # Adam moves every weight alike, so a wider layer's sum moves further.
        choices = replace(choices, learning_rate=choices.learning_rate * min(1, 512 / settings.hidden_size))
    if run.parent:
        choices = choices.inheriting(run.parent.task.architecture, _SIZES)
    choices = choices.obeying(settings)
    if not choices.bidirectional:
        settings.refuse(["merge"], "to an encoder with one direction")
    if settings.recurrent_dropout is None:
        choices = replace(choices, recurrent_dropout=min(choices.recurrent_dropout, choices.dropout))
    return replace(choices, token_dropout=min(choices.token_dropout, 2 * choices.dropout))


def architecture(
    run: Run, choices: Choices, vocabulary: int, encoder: TextEncoderLayout | ImageEncoderLayout | None
) -> DecoderArchitecture:
    encoder = run.parent.task.architecture.encoder if run.parent else encoder
    return DecoderArchitecture(**choices.fields_of(DecoderArchitecture), vocabulary=vocabulary, encoder=encoder)


def regimen(run: Run, choices: Choices) -> Regimen:
    output = dict.fromkeys(
        ("embedding.weight", "decoder.project.weight"), Pace(choices.output_rate, choices.weight_decay)
    )
    return run.regimen(
        choices,
        paces=output | {"encoder.ngrams.weight": Pace(3.0, 0.1, 1e-5)},
        unit="tokens",
    )
