"""Explains one step's tag: by deleting each other token, or by holding each sensor at its mean."""

from dataclasses import replace

import numpy as np
import polars as pl

from recurra.data.steps import Steps
from recurra.engine import Engine
from recurra.errors import DataError
from recurra.explanation.examples import Example
from recurra.explanation.results import Explanation, Part, Question, log_odds
from recurra.explanation.whole import Reading
from recurra.features.numbers import Number
from recurra.tasks.stepwise.running import run_steps
from recurra.tasks.stepwise.series import SeriesTagger, encode
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.targeted import by_target

MOST_TOKENS = 300
_LEAST_PROBABILITY = 1e-6  # what a tagger's probabilities are rounded to


def explain_token(task: TextTagger, engine: Engine, example: Example, question: Question) -> Explanation:
    """By default, the token whose tag leans most on one of the others."""
    question.allow_only("step")
    place, column, count = question.place_of_target(list(task.target_kinds)), task.inputs.column, len(example.table)
    if count > MOST_TOKENS:
        raise DataError(
            f"The sentence has {count:,} tokens, and the limit for an explanation is {MOST_TOKENS}. Cut it."
        )
    kept = ~np.eye(count + 1, count, k=-1, dtype=bool)  # the sentence, then once without each token
    tokens = np.nonzero(kept)[1]
    target, logits, decided = list(task.decide(Steps(example.table.take(tokens), kept.sum(axis=1)), engine))[place]
    tags, chances = target.output(logits, decided[tokens], all_probs=False)[:2]
    scores = np.tile(chances.to_numpy()[:count], (count + 1, 1))
    scores[kept] = chances.to_numpy()
    evidence = log_odds(scores.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    step = question.place_of_step(count)
    step = int((scores[0] - scores).max(axis=0).argmax()) if step is None else step
    words, measure = (
        example.steps["recurrent"],
        f"probability that {example.steps['recurrent'][step]!r} is {tags[step]}",
    )
    reading = Reading(target.column, tags[step], measure, "log-odds", scores[:, step], evidence[:, step])
    spans = enumerate(example.tokens[column])
    parts = [Part(column, words[index], *span, *reading.without(1 + index)) for index, span in spans if index != step]
    return reading.explanation(example.texts, parts, step + 1)


def explain_row(task: SeriesTagger, engine: Engine, example: Example, question: Question) -> Explanation:
    """By default, the sequence's last row."""
    place, table = question.place_of_target(list(task.target_kinds)), example.table
    target = task.targets[place]
    question.allow_only("step", *["label"] * (not isinstance(target.field, Number)))
    step = question.place_of_step(len(table))
    step = len(table) - 1 if step is None else step
    if not task.architecture.bidirectional:
        table = table.take(np.arange(step + 1))
    frames = [table.frame]
    for channel in task.inputs.channels:
        usual = pl.lit(channel.mean) if isinstance(channel, Number) else pl.lit(None, pl.String)
        frames.append(table.frame.with_columns(usual.alias(channel.column)))
    found = []
    for frame in frames:
        encoded = encode(task.inputs, Steps(replace(table, frame=frame), np.array([len(frame)])))
        outputs = {name: values[[step]] for name, values in run_steps(engine, encoded, task.architecture).items()}
        found.append(target.model.apply(target.field, by_target(task.fields, outputs)[place]))
    reading = Reading.of(target, tuple(np.concatenate(parts) for parts in zip(*found, strict=True)), question.label)
    parts = [Part(name, name, None, None, *reading.without(1 + index)) for index, name in enumerate(task.input_kinds)]
    return reading.explanation({}, parts, step + 1)
