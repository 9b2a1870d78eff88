"""Fits the inputs of the network and of the linear model to the training rows."""

import itertools
import math
from dataclasses import dataclass

import polars as pl

from recurra.batching import Encoded
from recurra.errors import SettingsError
from recurra.features.audio import AudioInput
from recurra.features.bag import NgramBag
from recurra.features.labels import Label
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.schema import Field, Frames, Inputs, LinearInputs
from recurra.features.series import SeriesInput
from recurra.features.summary import FrameSummary
from recurra.features.text import Script, TextInput, detect_script
from recurra.features.tokenizers import CharTokenizer, SubwordTokenizer, Tokenizer, WordTokenizer, count_words
from recurra.features.vectors import Vectors
from recurra.pipeline.examples import Examples
from recurra.pipeline.run import Run
from recurra.settings import Settings

_MOST_INPUT_LABELS = 10_000
_MOST_STEP_NGRAMS = 140_000
_MOST_LINEAR_FEATURES, _MOST_LINEAR_WEIGHTS = 800_000, 4_000_000
# Vocabularies and the linear model learn from at most this much text, and from less when time is short.
_MOST_CHARACTERS, _CHARACTERS_A_SECOND_OF_LIMIT = 12_000_000, 300_000
_TEXT_OPTIONS = ("tokens", "vocab_size", "tokenizer", "vectors", "freeze_embeddings")


@dataclass(frozen=True)
class FittedInputs:
    inputs: Inputs
    vectors: Vectors | None = None


def affordable_characters(settings: Settings) -> float:
    return min(_MOST_CHARACTERS, (settings.time_limit or math.inf) * _CHARACTERS_A_SECOND_OF_LIMIT)


def fit_inputs(run: Run, train: Examples, kinds: dict[str, str]) -> FittedInputs:
    settings, table = run.settings, train.table
    if not train.texts:
        settings.refuse(_TEXT_OPTIONS, "to data with no text column")
    if "audio" not in kinds.values():
        settings.refuse(["media_dir"], "to data with no audio column")
    if run.parent:
        return FittedInputs(run.parent.task.inputs)
    per_step = {
        name: kind for name, kind in kinds.items() if kind in ("number", "label") and table.frame[name].dtype == pl.List
    }
    frames: list[Frames] = [SeriesInput.fit(table, per_step)] if per_step else []
    fields: list[Field] = []
    for name, kind in kinds.items():
        if kind == "audio":
            frames.append(AudioInput.fit(table, name))
        elif kind == "number" and name not in per_step:
            fields.append(Number.fit(table, name))
        elif kind != "text" and name not in per_step:
            fields.append((Label if kind == "label" else MultiLabel).fit(table, name, _MOST_INPUT_LABELS))
    if not train.texts:
        return FittedInputs(Inputs(None, frames, fields))
    sample = train.take(train.sample_rows(affordable_characters(settings)))
    texts = list(itertools.chain.from_iterable(sample.texts.values()))
    script = detect_script(texts)
    tokenizer, vectors = _fit_tokenizer(settings, texts, script)
    one_id_a_step = settings.recipe == "plain" or settings.freeze_embeddings
    text = TextInput.fit(list(train.texts), texts, script, tokenizer, 0 if one_id_a_step else _MOST_STEP_NGRAMS)
    return FittedInputs(Inputs(text, frames, fields), vectors)


def fit_linear_inputs(inputs: Inputs, sample: Examples, encoded: Encoded, outputs: int) -> LinearInputs:
    size = min(_MOST_LINEAR_FEATURES, _MOST_LINEAR_WEIGHTS // outputs) // max(1, len(sample.texts))
    bags = [
        bag for name, texts in sample.texts.items() for bag in NgramBag.fit_all(name, texts, detect_script(texts), size)
    ]
    names = [f"frames{i}" for i in range(len(inputs.frames))]
    return LinearInputs(bags, [FrameSummary.fit(name, encoded.ragged(name)) for name in names], inputs.field_width)


def _fit_tokenizer(settings: Settings, texts: list[str], script: Script) -> tuple[Tokenizer, Vectors | None]:
    if settings.freeze_embeddings and not settings.vectors:
        raise SettingsError("--freeze-embeddings needs --vectors or --init-from: there is nothing to keep.")
    vectors, tokens, size = None, settings.tokens, settings.vocab_size
    if settings.vectors:
        words = count_words(texts, split_symbols=True)
        vectors = Vectors.load(settings.vectors, words)
        if tokens in (None, "word") and not settings.tokenizer:
            return vectors.tokenizer(words, size), vectors
    if settings.tokenizer:
        settings.refuse(("tokens", "vocab_size"), "with --tokenizer, which fixes the tokens")
        return SubwordTokenizer.open(settings.tokenizer), vectors
    if tokens is None:
        usual = "subword" if settings.recipe == "plain" else "word" if script == "words" else "char"
        return _tokenizer("word" if script == "symbols" else usual, texts, size, script), vectors
    return _tokenizer(tokens, texts, size, script), vectors


def _tokenizer(tokens: str, texts: list[str], size: int | None, script: Script) -> Tokenizer:
    if tokens == "char":
        return CharTokenizer.fit(texts, size or 12_000)
    if tokens == "word":
        return WordTokenizer.fit(texts, size or 30_000, split_symbols=script != "symbols")
    return SubwordTokenizer.fit(texts, size or 8000)
