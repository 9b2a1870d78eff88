"""Defaults that follow from what the data is like. An option that is given always wins."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.data.steps import Steps
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.tokens import Tokens
from recurra.pipeline.choices import SIZES, ReaderChoices
from recurra.pipeline.run import Run
from recurra.tasks.stepwise.architecture import StepwiseArchitecture
from recurra.training.optimizer import Pace
from recurra.training.trainer import Regimen

TEXT_OPTIONS = ("vocab_size", "vectors", "freeze_embeddings")
SERIES_OPTIONS = ("ahead", "blend", "metric", "positive", "threshold")
_SHAPE_OPTIONS = (*SIZES, "bidirectional", "merge")
_FIXED_BY_A_PARENT = (*_SHAPE_OPTIONS, "vocab_size", "vectors", "recipe", "input", "ignore")
# Steps, over all epochs, that keep training to about a minute on two cores.
_TOKENS_TO_SPEND, _ROWS_TO_SPEND = 2_500_000, 1_200_000
_FEW_TOKENS, _FEW_ROWS = 100_000, 100_000
_SPELLER_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class Choices(ReaderChoices):
    batch_size: int = 32
    table_dropout: float = 0.0
    smoothing: float = 0.0
    window: int = 256
    vector_rate: float = 1.0
    level_noise: float = 0.0  # how far a window's levels are shifted, in standard deviations
    noise: float = 0.0


def check_options(run: Run) -> None:
    run.allow_options(
        *("target", "input", "ignore", "kind", "group", "time_column", "window"),
        *(*_SHAPE_OPTIONS, *TEXT_OPTIONS, *SERIES_OPTIONS),
    )
    run.check_parent(_FIXED_BY_A_PARENT)


def for_text(run: Run, tokens: Tokens, *, in_time: bool, entities: bool) -> Choices:
    """Tokens that come `in_time` are events, and are tagged causally."""
    count = len(tokens.ids.values)
    batch_tokens = np.clip(2 * math.sqrt(count), 32, 1024)
    choices = Choices(
        cell="gru",
        bidirectional=not in_time,
        dropout=0.25,
        token_dropout=0.25,
        ngram_dropout=0.2,
        table_dropout=0.15,
        smoothing=0.05 if entities else 0.1,
        epochs=int(np.clip(_TOKENS_TO_SPEND / count, 4, 20 if count > 10_000 else 40)),
        batch_size=max(2, round(batch_tokens / min(tokens.ids.lengths.mean(), run.settings.window or Choices.window))),
        learning_rate=6e-3,
        clip=1.0,
        weight_decay=0.05,
        embedding_std=0.1,
        embedding_epsilon=1e-5,
        vector_rate=0.1,
        refit=count < _FEW_TOKENS,
    )
    if tokens.are_characters:
        # A character says little on its own and is rarely new; its n-grams are what is learned by heart.
        choices = replace(choices, dropout=0.3, token_dropout=0.1, ngram_dropout=0.35, table_dropout=0.0)
    elif count < _FEW_TOKENS:
        # Many words will be new, so spelling and context must do the work.
        choices = replace(choices, cell="lstm", hidden_size=96, layers=2, embedding_rate=0.5)
        choices = replace(choices, dropout=0.45, token_dropout=0.4, table_dropout=0.3)
    elif count < _TOKENS_TO_SPEND / 4:
        # An adversarial step costs two, which pays where tokens, not time, are what is short.
        choices = replace(choices, adversarial=0.03)
    return _settled(run, choices)


def for_series(run: Run, steps: Steps, fields: list[Field], ahead: int) -> Choices:
    rows, window = len(steps.table), max(64, 2 * ahead)
    batch_rows = np.clip(6 * math.sqrt(rows), 128, 8192)
    choices = Choices(
        hidden_size=64,
        embedding_size=64,
        dropout=0.1,
        token_dropout=0.05,
        epochs=int(np.clip(min(_ROWS_TO_SPEND / rows, 500 * batch_rows / rows), 4, 100)),
        batch_size=max(4, round(batch_rows / min(steps.lengths.mean(), run.settings.window or window))),
        window=window,
        learning_rate=4e-3,
        clip=1.0,
        weight_decay=0.05,
        blend=True,
        refit=rows < _FEW_ROWS,
        precision="float32",  # bfloat16 saves a tenth at most, and validated worse on SKAB's sensors
    )
    if all(_changes_slowly(field, steps) for field in fields):
        # Few of its rows say anything new, so it is easily learned by heart; and noise averages out over its steps.
        choices = replace(choices, noise=0.5, level_noise=0.2)
    return _settled(run, choices)


def _changes_slowly(field: Field, steps: Steps) -> bool:
    truth = field.truth(steps.table)
    values = truth.values[truth.known]
    if len(values) < 2:
        return False

    def apart(others: np.ndarray) -> float:
        return float(np.mean((values - others) ** 2 if isinstance(field, Number) else values != others))

    return apart(np.roll(values, 1)) < 0.05 * apart(np.random.default_rng(0).permutation(values))


def _settled(run: Run, choices: Choices) -> Choices:
    settings = run.settings
    if settings.recipe == "plain":
        choices = Choices()
    if run.parent:
        choices = choices.inheriting(run.parent.task.architecture, _SHAPE_OPTIONS)
    choices = choices.obeying(settings)
    if settings.dropout is not None:
        others = ("token_dropout", "ngram_dropout", "table_dropout")
        capped: dict[str, Any] = {name: min(getattr(choices, name), choices.dropout) for name in others}
        choices = replace(choices, **capped)
    if not choices.bidirectional:
        settings.refuse(["merge"], "to a network with one direction")
    return choices


def architecture(choices: Choices, **sizes: Any) -> StepwiseArchitecture:
    shared = choices.fields_of(StepwiseArchitecture)
    return StepwiseArchitecture(**shared, **sizes, speller_size=min(_SPELLER_SIZE, choices.hidden_size))


def regimen(run: Run, choices: Choices) -> Regimen:
    return run.regimen(
        choices,
        paces={
            "embedding.weight": choices.embedding_pace,
            "vectors.weight": Pace(choices.vector_rate, 0.0, choices.embedding_epsilon),
        },
    )
