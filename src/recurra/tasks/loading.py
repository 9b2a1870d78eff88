"""A model folder's contents as a task, once its parts are known to fit together."""

from importlib import import_module
from typing import Any

import numpy as np

from recurra import limits
from recurra.data.spacing import WEEK
from recurra.decoding.repeats import PERIODS
from recurra.folder import Contents
from recurra.stored import Misfit, Rules, unpack
from recurra.tasks.presets import PRESETS
from recurra.tasks.record import check_record
from recurra.tasks.task import Task

_MOST_STATES = 4 * limits.ENTITY_TYPES + 1
_MOST_ORDERS = 16  # kinds of n-gram, running means or calendar cycles: each is a pass over the data


def load_task(contents: Contents) -> Task:
    """Raises errors that `folder.reading` reports as damage."""
    check_record(contents.config)
    if (name := contents.config["task"]) not in PRESETS:
        raise Misfit(f"its task is {name!r:.40}, which only a newer Recurra may know")
    module = f"recurra.tasks.{PRESETS[name].shape}"
    import_module(module)  # which registers what it stores
    task = unpack(contents.config["model"], contents.features, Task, "model", _RULES)
    if not type(task).__module__.startswith(module):
        raise Misfit(f"its model is not one for `{name}`")
    return task


def _is(array: np.ndarray, kinds: str, *shape: int | None) -> bool:
    """Of one of NumPy's `kinds` of type, and of this shape, in which None is any size."""
    return array.dtype.kind in kinds and all(size in (None, own) for size, own in zip(shape, array.shape, strict=True))


def _rows(tokenizer: Any) -> int:
    return len(tokenizer.pieces) if tokenizer else 0


def _classes(it: Any) -> bool:
    return len(set(it.classes)) == len(it.classes) == len(it.counts)


def _answers(field: Any) -> bool:
    """Whether a target can be predicted. Writing no row shows that its classes are of their stated type."""
    if field.kind == "label":
        field.output(np.zeros((0, len(field.classes))), np.zeros(0, np.int64), all_probs=False)
    return field.kind == "number" or (field.width > 0 and min(field.counts) > 0)


def _target(it: Any) -> bool:
    cutoffs = {len(readout.cutoffs) for readout in (it.model, it.network, it.linear)}
    return _answers(it.field) and cutoffs <= {0, len(getattr(it.field, "classes", ()))}


def _outputs(it: Any, fields: list[Any]) -> bool:
    widths = {field.column: field.width for field in fields}
    return 0 < len(widths) == len(fields) and it.architecture.output_width == sum(widths.values())


def _whole(it: Any) -> bool:
    inputs, linear, sizes = it.inputs, it.linear_inputs, it.architecture
    frames = {f"frames{index}": frames.width for index, frames in enumerate(inputs.frames)}
    return (
        _outputs(it, it.fields)
        and sizes.texts == len(inputs.text_columns)
        and sizes.table_size == (inputs.text.table_size if inputs.text else 0)
        and [layout.width for layout in sizes.frames] == list(frames.values())
        and sizes.field_width == inputs.field_width == linear.field_width
        and sizes.linear_width == linear.width
        and all(bag.column in inputs.text_columns for bag in linear.bags)
        and all(part.width == (part.segments + 6) * frames[part.sequence] + 1 for part in linear.summaries)
    )


def _text_tagger(it: Any) -> bool:
    inputs, sizes = it.inputs, it.architecture
    return (
        _outputs(it, it.targets)
        and inputs.column != ""
        and (sizes.frame_width, sizes.table_size, len(sizes.slots)) == (0, inputs.table_size, 4)
        and sizes.letters == (len(inputs.letters) + 2 if inputs.letters else 0)
        and sizes.vector_count == _rows(inputs.pretrained)
        and (sizes.context.tokens if sizes.context else 0) == _rows(inputs.context)
    )


def _tags(it: Any) -> bool:
    tags = np.append(it.lexicon.tags, it.lexicon.otherwise)
    return _answers(it.field) and 0 <= tags.min() <= tags.max() < len(it.field.classes)


def _forecaster(it: Any) -> bool:
    framing, sizes, linear, covariates = it.framing, it.architecture, it.linear, it.covariates
    targets, horizon, effects = len(it.targets), framing.horizon, linear.effects
    past = sum(1 if field.kind == "number" else field.input_width for field in covariates.past)
    known = sum(field.input_width + (field.column in covariates.curved) for field in covariates.known)
    each_segment = covariates.calendar_width + 2 + sizes.echoes
    return (
        0 < targets == sizes.targets == len(framing.logarithmic) == len(it.never_negative)
        and sizes.horizon == horizon
        and sizes.past_width == sizes.segment * (2 + past + known) + each_segment
        and sizes.future_width == sizes.future_segment * (2 + known) + each_segment
        and framing.season * (sizes.echoes + 1) <= framing.lookback
        and _is(it.spread, "f", targets, horizon)
        and _is(it.widening, "f", targets, 2)
        and _is(linear.weights, "f", None, horizon)
        and 0 < len(linear.weights) <= framing.lookback
        and (not linear.past_weights.size or _is(linear.past_weights, "f", targets, None, 1 + past, horizon))
        and (not effects.slopes.size or _is(effects.slopes, "f", targets, known))
        and 0 < effects.lag <= framing.lookback
        and effects.firmness > 0
    )


def _spacing(it: Any) -> bool:
    slots_fit = it.open_slots is None or (_is(it.open_slots, "b", int(WEEK / it.step)) and it.open_slots.any())
    return slots_fit and it.step <= {"month": 1200, "microsecond": 5300 * WEEK, "number": np.inf}[it.unit]


def _conditional(it: Any) -> bool:
    encoder, sizes = it.architecture.encoder, it.architecture
    source_fits = it.source.side == encoder.side if it.reads_images else encoder.ngrams == len(it.source.ngrams or ())
    return source_fits and sizes.vocabulary == _rows(it.output_tokenizer) and _is(it.seen, "u", None)


# What the fields of each stored class have in common, beyond their types and `limits.STORED`. The engine compares the
# architecture with the weights, so no size that passes here can be larger than the files bear out.
_RULES: Rules = {
    "label": lambda it: _classes(it) and (it.positive is None or it.positive < len(it.classes) == 2),
    "multi_label": lambda it: _classes(it) and len(it.separator) == 1 and max(it.counts, default=0) <= it.rows,
    "hash_index": lambda it: _is(it.buckets, "u", None) and int(it.buckets.max(initial=0)) < 1 << it.bits,
    "subword_tokenizer": lambda it: _is(it.model, "u", None) and it.model.size and _rows(it) > 1,
    "text": lambda it: 0 < len(it.columns) == len(set(it.columns)),
    "ngram_bag": lambda it: 0 < len(it.sizes) <= _MOST_ORDERS and _is(it.idf, "f", len(it.index)),
    "series": lambda it: 0 < len(it.columns) == len(set(it.columns)),
    "frame_summary": lambda it: _is(it.mean, "f", None) and _is(it.scale, "f", it.width),
    "frame_layout": lambda it: it.stride <= it.window,
    "readout": lambda it: 0 < len(it.sources) == len(it.weights) and set(it.sources) <= {"network", "linear"},
    "target": _target,
    "whole": lambda it: _whole(it) and _is(it.seen, "u", None),
    "trends": lambda it: len(it.spans) <= _MOST_ORDERS and _is(it.scales, "f", len(it.spans) * len(it.number_places)),
    "series_tagger": lambda it: _outputs(it, it.fields) and it.architecture.frame_width == it.inputs.width > 0,
    "lexicon": lambda it: _is(it.checksums, "u", None) and _is(it.tags, "i", len(it.checksums)) and len(it.tags),
    "tag_scheme": lambda it: it.roles in ("BI", "BIES") and 1 < len(it.names) == len(it.spellings) <= _MOST_STATES,
    "tags": _tags,
    "text_tagger": _text_tagger,
    "spacing": _spacing,
    "covariates": lambda it: len(it.calendar) <= _MOST_ORDERS and (not it.calendar or it.phases(np.zeros(1)).size),
    "forecaster": _forecaster,
    "seen_series": lambda it: _is(it.identities, "u", None) and _is(it.last_times, "f", len(it.identities)),
    "ahead": lambda it: it.layout.spacing and it.layout.targets == [field.column for field in it.forecaster.targets],
    "ngram_table": lambda it: _is(it.hashes, "u", None) and _is(it.logs, "f", len(it.hashes)) and len(it.logs),
    "ngram_model": lambda it: 0 < len(it.ngrams) == len(it.contexts) <= _MOST_ORDERS and it.vocabulary,
    "language": lambda it: not it.architecture.encoder and it.architecture.vocabulary == _rows(it.text.tokenizer),
    "image_encoder": lambda it: len(it.blocks) <= 4 and it.side >= (128 if it.blocks else 32),
    "output_limits": lambda it: len(it.repeats) == len(PERIODS),
    "conditional": _conditional,
}
