"""Explains a prediction for a row: words are deleted, and stretches, channels and fields are set to their mean."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from recurra.batching import Encoded
from recurra.engine import Engine
from recurra.explanation.examples import Example
from recurra.explanation.results import Explanation, Part, Question, log_odds, place_among
from recurra.explanation.spans import choose_spans, stretches, without
from recurra.features.corpus import normalize
from recurra.features.numbers import Number
from recurra.features.schema import Texts
from recurra.features.series import SeriesInput
from recurra.tasks.readout import Predictions, Target
from recurra.tasks.targeted import by_target
from recurra.tasks.whole import WholeTask, run_in_batches

_STRETCHES = 12
_VALUES_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class _Variant:
    """The input with another text in `column`, or with zeros at `blanked` in one of its arrays."""

    column: str = ""
    text: str | None = None
    array: str = ""
    blanked: tuple[slice | np.ndarray, ...] = field(default=())


@dataclass(frozen=True)
class _Cut:
    name: str
    span: tuple[int | None, int | None]
    variant: _Variant


def explain_whole(task: WholeTask, engine: Engine, example: Example, question: Question) -> Explanation:
    place = question.place_of_target(list(task.target_kinds))
    target = task.targets[place]
    question.allow_only(*["by"] * bool(example.texts), *["label"] * (not isinstance(target.field, Number)))
    cuts, starts = [], []
    for column, text in example.texts.items():
        for span in choose_spans(text, example.tokens[column], question.by):
            cuts.append(_Cut(text[slice(*span)], span, _Variant(column, without(text, span))))
            starts.append(_Variant(column, text[: span[1]]))
    cuts += [*_cuts_of_frames(task, example), *_cuts_of_fields(task, example)]
    variants = [_Variant(), *(cut.variant for cut in cuts), *starts]
    size = max(
        1, _VALUES_AT_ONCE // sum(1 + example.encoded.ragged(name).values.size for name in example.encoded.columns)
    )
    found = [_predict(task, engine, example, variants[at : at + size], place) for at in range(0, len(variants), size)]
    reading = Reading.of(target, tuple(np.concatenate(parts) for parts in zip(*found, strict=True)), question.label)
    running: list[float | None] = [*reading.scores[1 + len(cuts) :].tolist(), *[None] * len(cuts)]
    parts = [
        Part(cut.variant.column, cut.name, *cut.span, *reading.without(1 + index), running[index])
        for index, cut in enumerate(cuts)
    ]
    return reading.explanation(example.texts, parts)


@dataclass(frozen=True)
class Reading:
    """One score for each variant of an input, of which the first is the input itself."""

    target: str
    prediction: object
    measure: str
    unit: str
    scores: np.ndarray
    evidence: np.ndarray

    @classmethod
    def of(cls, target: Target, predictions: Predictions | tuple[np.ndarray, ...], label: str | None) -> "Reading":
        (estimates, decided), own = predictions, target.field
        prediction = own.output(estimates[:1], decided[:1], all_probs=False)[0].to_list()[0]
        if isinstance(own, Number):
            return cls(own.column, prediction, "prediction", "its own units", estimates, estimates)
        # Of several labels, the likeliest of those that were chosen.
        chosen = int(decided[0] if decided.ndim == 1 else (estimates[0] + decided[0]).argmax())
        chosen = chosen if label is None else place_among(own.classes, label, "--label")
        scores = estimates[:, chosen]
        return cls(
            own.column, prediction, f"probability of {own.classes[chosen]!r}", "log-odds", scores, log_odds(scores)
        )

    def without(self, variant: int) -> tuple[float, float]:
        """The weight of what a variant lacks, and its score."""
        return float(self.evidence[0] - self.evidence[variant]), float(self.scores[variant])

    def explanation(self, texts: dict[str, str], parts: list[Part], step: int | None = None) -> Explanation:
        named = {name: getattr(self, name) for name in ("target", "prediction", "measure", "unit")}
        return Explanation(**named, score=float(self.scores[0]), texts=texts, parts=parts, step=step)


def predict_encoded(task: WholeTask, engine: Engine, encoded: Encoded, texts: Texts) -> list[Predictions]:
    """For each target, what `predict` would give before rounding, with the linear model and the calibration."""
    encoded = (encoded | task.linear_inputs.encode(texts, encoded)).cut(task.architecture.max_length)[0]
    raws = by_target(task.fields, run_in_batches(engine, encoded))
    return [target.model.apply(target.field, raw) for target, raw in zip(task.targets, raws, strict=True)]


def _cuts_of_frames(task: WholeTask, example: Example) -> Iterator[_Cut]:
    for index, frames in enumerate(task.inputs.frames):
        array, columns = f"frames{index}", ", ".join(frames.columns)
        for start, end in stretches(len(example.encoded.ragged(array).values), _STRETCHES):
            variant = _Variant(columns, array=array, blanked=(slice(start, end),))
            yield _Cut(f"steps {start + 1}–{end}" if end > start + 1 else f"step {end}", (start, end), variant)
        if isinstance(frames, SeriesInput) and len(frames.channels) > 1:
            for channel, place in zip(frames.channels, _side_by_side(frames.channels), strict=True):
                variant = _Variant(channel.column, array=array, blanked=(slice(None), place))
                yield _Cut(channel.column, (None, None), variant)


def _cuts_of_fields(task: WholeTask, example: Example) -> Iterator[_Cut]:
    for own, place in zip(task.inputs.fields, _side_by_side(task.inputs.fields), strict=True):
        ids, value = example.encoded.ragged("fields.ids").values, example.table.frame[own.column].to_list()[0]
        variant = _Variant(own.column, array="fields.values", blanked=((place.start <= ids) & (ids < place.stop),))
        yield _Cut(f"{own.column} = {'(blank)' if value is None else value}", (None, None), variant)


def _side_by_side(fields: list) -> list[slice]:
    ends = np.cumsum([own.input_width for own in fields]).tolist()
    return [slice(end - own.input_width, end) for own, end in zip(fields, ends, strict=True)]


def _predict(task: WholeTask, engine: Engine, example: Example, variants: list[_Variant], place: int) -> Predictions:
    encoded, texts = example.encoded.take(np.zeros(len(variants), np.int64)), {}
    for index, (column, text) in enumerate(example.texts.items()):
        assert task.inputs.text is not None
        texts[column] = [normalize(one.text or "" if one.column == column else text) for one in variants]
        encoded |= Encoded({f"text{index}": task.inputs.text.encode(texts[column])})
    for row, variant in enumerate(variants):
        if variant.array:
            encoded.ragged(variant.array)[row][variant.blanked] = 0
    return predict_encoded(task, engine, encoded, texts)[place]
