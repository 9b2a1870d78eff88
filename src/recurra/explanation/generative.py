"""Explains a language model's next token, a translation or a caption."""

import math
from itertools import product

import numpy as np

from recurra.batching import Encoded, sorted_batches
from recurra.engine import END, Engine
from recurra.explanation.examples import Example, prompt_ids
from recurra.explanation.results import Attention, Explanation, Part, Question
from recurra.explanation.spans import choose_spans, stretches, without
from recurra.features.corpus import normalize
from recurra.features.written import END_NAME, token_name, unknown_ids
from recurra.sequences import Ragged
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.generative.likelihood import Likelihood, likelihood

_PATCHES = 4  # a side, as many as the decoder attends to
_BATCH_ROWS, _BATCH_STEPS = 32, 4096


def explain_next_token(task: LanguageTask, engine: Engine, example: Example, question: Question) -> Explanation:
    question.allow_only("by")
    question.place_of_target([task.column])
    text, tokenizer = example.texts[task.column], task.text.tokenizer
    spans = choose_spans(text, example.tokens[task.column], question.by)

    def read(texts: list[str], *ending: int) -> tuple[Ragged, Likelihood]:
        lines = Ragged.from_rows([np.array([*prompt_ids(task, one), *ending, END], np.int32) for one in texts])
        found = likelihood(engine, lines, unknown_ids(tokenizer))
        return lines.with_values(found.log_probs.astype(np.float64)), found

    following = int(read([text])[1].next_tokens[0])
    lines = read([text, *(without(text, span) for span in spans), *(text[:end] for _, end in spans)], following)[0]
    log_probs = lines.values[lines.offsets[1:] - 2]
    totals = [lines[1 + len(spans) + index][:-2].sum() for index in range(len(spans))]
    own = np.exp(np.diff([0.0, *totals]).clip(max=0)).tolist()
    parts = [
        Part(task.column, text[slice(*span)], *span, *_without(log_probs, 1 + index), own[index])
        for index, span in enumerate(spans)
    ]
    name = token_name(tokenizer, following)
    return Explanation(
        target=task.column,
        prediction=name,
        measure=f"probability that {name!r} comes next",
        score=math.exp(log_probs[0]),
        unit="nats",
        texts=example.texts,
        parts=parts,
        running_name="its own probability",
    )


def explain_output(task: ConditionalTask, engine: Engine, example: Example, question: Question) -> Explanation:
    question.allow_only(*["by"] * (not task.reads_images))
    question.place_of_target([task.target])
    places: list[tuple[str, int | None, int | None]]
    if task.reads_images:
        image = np.asarray(example.encoded.columns["image"])[0]
        read, images = _without_patches(image)
        places, sources = [(name, None, None) for name in read], Encoded({"image": images})
    else:
        image, text, read = None, example.texts[task.column], example.steps["encoder"]
        spans = choose_spans(text, example.tokens[task.column], question.by)
        places, texts = [(text[slice(*span)], *span) for span in spans], [text, *(without(text, s) for s in spans)]
        sources = Encoded({"source": task.text_input.encode([normalize(one) for one in texts])})
    variants = example.encoded.take(np.zeros(len(sources), np.int64)) | sources
    log_probs = np.zeros(len(variants))
    for rows in sorted_batches(variants.costs, np.arange(len(variants)), _BATCH_ROWS, _BATCH_STEPS):
        log_probs[rows] = engine.run(variants.batch(rows))["log_probs"].sum(axis=1)
    attention = None
    if task.architecture.attention:
        weights = engine.run(example.encoded.batch(np.arange(1)))["attention"][0]
        written = [*example.steps["decoder"][1:], END_NAME]
        attention = Attention(written, read, weights[: len(written), : len(read)], image)
    return Explanation(
        target=task.target,
        prediction=example.output,
        measure="probability of that output",
        score=math.exp(log_probs[0]),
        unit="nats",
        texts=example.texts,
        parts=[Part(task.column, *place, *_without(log_probs, 1 + index)) for index, place in enumerate(places)],
        attention=attention,
    )


def _without(log_probs: np.ndarray, variant: int) -> tuple[float, float]:
    return float(log_probs[0] - log_probs[variant]), math.exp(log_probs[variant])


def _without_patches(image: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The patches' names, and the image followed by a copy for each, which has that patch in its usual colour."""
    bands = [slice(*band) for band in stretches(len(image), _PATCHES)]
    images, names = np.repeat(image[None], 1 + _PATCHES**2, axis=0), []
    for copy, (down, across) in zip(images[1:], product(range(_PATCHES), repeat=2), strict=True):
        copy[bands[down], bands[across]] = np.median(image, axis=(0, 1))
        names.append(f"row {down + 1}, column {across + 1}")
    return names, images
