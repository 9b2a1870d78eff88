"""Fits the inputs of the network and of the linear model to the training rows."""

import itertools
import math
from dataclasses import dataclass

import polars as pl

from recurra.batching import Encoded
from recurra.features.audio import AudioInput
from recurra.features.bag import BagKind, NgramBag, usual_bags
from recurra.features.labels import Label
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.schema import Field, Frames, Inputs, LinearInputs
from recurra.features.series import SeriesInput
from recurra.features.summary import FrameSummary
from recurra.features.text import TextInput, detect_script
from recurra.features.vectors import Vectors
from recurra.pipeline.run import Run
from recurra.pipeline.tokenizing import TEXT_OPTIONS, fit_tokenizer
from recurra.pipeline.whole.examples import Examples
from recurra.settings import Settings
from recurra.tasks.whole import WholeTask

_MOST_INPUT_LABELS = 10_000
_MOST_STEP_NGRAMS = 140_000
_MOST_LINEAR_FEATURES, _MOST_LINEAR_WEIGHTS = 800_000, 4_000_000
# Vocabularies and the linear model learn from at most this much text, and from less when time is short.
_MOST_CHARACTERS, _CHARACTERS_A_SECOND_OF_LIMIT = 12_000_000, 300_000


@dataclass(frozen=True)
class FittedInputs:
    inputs: Inputs
    vectors: Vectors | None = None


def affordable_characters(settings: Settings) -> float:
    return min(_MOST_CHARACTERS, (settings.time_limit or math.inf) * _CHARACTERS_A_SECOND_OF_LIMIT)


def fit_inputs(run: Run, train: Examples, kinds: dict[str, str], validated: Inputs | None = None) -> FittedInputs:
    """A refit reads the text as the `validated` inputs did."""
    settings, table = run.settings, train.table
    if not train.texts:
        settings.refuse([*TEXT_OPTIONS, *["init_from"] * bool(run.pretrained)], "to data with no text column")
    if "audio" not in kinds.values():
        settings.refuse(["media_dir"], "to data with no audio column")
    if parent := run.parent_task(WholeTask):
        return FittedInputs(parent.inputs)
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
    script = validated.text.script if validated and validated.text else detect_script(texts)
    tokenizer, vectors = (
        (run.pretrained.text.tokenizer, None) if run.pretrained else fit_tokenizer(settings, texts, script)
    )
    one_id_a_step = settings.recipe == "plain" or settings.freeze_embeddings
    text = TextInput.fit(list(train.texts), texts, script, tokenizer, 0 if one_id_a_step else _MOST_STEP_NGRAMS)
    return FittedInputs(Inputs(text, frames, fields), vectors)


def fit_linear_inputs(
    inputs: Inputs, sample: Examples, encoded: Encoded, outputs: int, validated: LinearInputs | None
) -> LinearInputs:
    size = min(_MOST_LINEAR_FEATURES, _MOST_LINEAR_WEIGHTS // outputs) // max(1, len(sample.texts))
    bags = []
    for name, texts in sample.texts.items():
        earlier = validated and [BagKind(bag.unit, bag.sizes, bag.norm) for bag in validated.bags if bag.column == name]
        bags += NgramBag.fit_all(name, texts, earlier or usual_bags(texts, detect_script(texts)), size)
    names = [f"frames{i}" for i in range(len(inputs.frames))]
    return LinearInputs(bags, [FrameSummary.fit(name, encoded.ragged(name)) for name in names], inputs.field_width)
