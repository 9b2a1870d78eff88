"""What a model makes of labelled data: its worst errors, and a picture of its predictions."""

from dataclasses import dataclass, field, replace
from functools import partial, singledispatch
from typing import Any

import numpy as np
import polars as pl

from recurra.charts.grids import Grid
from recurra.charts.outcomes import draw_gallery, draw_scatter, draw_timeline
from recurra.charts.steps import short
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.engine import Engine
from recurra.explanation.whole import predict_encoded
from recurra.features.images import ImageInput
from recurra.features.labels import UNSEEN, Label, read_labels
from recurra.features.multi_labels import MultiLabel
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.text import read_texts
from recurra.features.truth import Truth
from recurra.notes import quietly
from recurra.pipeline.holdout import fingerprints
from recurra.reporting.blocks import Block, Chart, Listing, Words
from recurra.scoring.texts import text_scores
from recurra.settings import Settings
from recurra.tasks.ahead import AheadTask
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.readout import Predictions
from recurra.tasks.stepwise.running import run_steps
from recurra.tasks.stepwise.sentences import find_targets, tagged_steps
from recurra.tasks.stepwise.series import SeriesTagger, encode, truth_ahead
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.targeted import by_target
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask

_SHOWN, _SHOWN_INPUTS, _LONGEST_CELL = 10, 3, 240
_SEARCHED_ROWS, _SEARCHED_LINES, _SEARCHED_PAIRS = 3000, 500, 100
_TIMELINE_STEPS, _PICTURES, _PICTURE_SIDE = 5000, 6, 96
_CHANCE_OVERLAP = 0.1  # stock phrases recur in any two samples


@dataclass
class Findings:
    blocks: list[Block] = field(default_factory=list)
    worst: dict[str, Any] | None = None  # the options of `Model.explain` that pick the worst error
    seen: float = 0.0  # the share of the rows that training had too, where that is known and worth a word
    # The searched rows and their numbers, where the other views can use them and spare themselves the file.
    rows: Table | None = None
    numbers: list[int] = field(default_factory=list)


@singledispatch
def find_mistakes(task: Task, engine: Engine, data: Any, settings: Settings) -> Findings:
    raise NotImplementedError(type(task))


@find_mistakes.register
def _rows(task: WholeTask, engine: Engine, data: Any, settings: Settings) -> Findings:
    task, passed = task.with_threshold(settings.threshold), 0
    tables: list[Table] = []
    rows: list[np.ndarray] = []
    for table in task.read(data, settings, with_targets=True):  # a few of each part, so that memory stays bounded
        some = _spread(len(table), _SEARCHED_ROWS)
        tables, rows, passed = [*tables, table.take(some)], [*rows, passed + some], passed + len(table)
    kept = _spread(sum(map(len, tables)), _SEARCHED_ROWS)
    frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    table, numbers = replace(tables[0], frame=frame, places=None).take(kept), np.concatenate(rows)[kept] + 1
    table = table.with_columns_named([*task.input_kinds, *filter(table.find, task.target_kinds)], "the model's")
    texts = {column: read_texts(table, column) for column in task.inputs.text_columns}
    others = [name for name in (table.group, *task.input_kinds) if name and table.frame[name].dtype != pl.List]
    inputs = texts | {name: as_text(table, name).to_list() for name in others if name not in texts}
    inputs, found = {"row": numbers.tolist()} | dict(list(inputs.items())[:_SHOWN_INPUTS]), Findings()
    seen = float(np.isin(fingerprints(table, texts, task.input_kinds).astype(np.uint32), task.seen).mean())
    found.seen = seen * (seen > _CHANCE_OVERLAP)
    if task.layout is None and not task.inputs.frames:
        found.rows, found.numbers = table, numbers.tolist()
    for own, predictions in zip(
        task.fields,
        predict_encoded(task, engine, task.inputs.encode(table, texts, task.architecture.max_length), texts),
        strict=True,
    ):
        if own.column in table.frame.columns and (truth := own.truth(table)).present.any():
            worst = _worst(own, predictions, truth)
            found.blocks.append(_errors(own, predictions, truth, worst, inputs, _among(len(table), passed, "rows")))
            if isinstance(own, Number):
                true = own.estimates(truth.values[truth.present, None])
                found.blocks.append(
                    Chart.of(
                        partial(draw_scatter, column=own.column, truth=true, predicted=predictions[0][truth.present])
                    )
                )
            if len(worst) and not found.worst:
                found.worst = {"row": int(worst[0] + 1 if found.rows else numbers[worst[0]]), "target": own.column}
    return found


@find_mistakes.register
def _steps(task: SeriesTagger, engine: Engine, data: Any, settings: Settings) -> Findings:
    table = task.read(data, settings, *task.target_kinds)
    names = list(filter(table.find, task.target_kinds))
    steps, found = task.steps(table.with_columns_named(names, "a target of the model"), names), Findings()
    sequences = np.repeat(np.arange(len(steps)), steps.lengths)
    inputs = {"sequence": (sequences + 1).tolist(), "step": (steps.positions + 1).tolist()}
    raws = by_target(task.fields, run_steps(engine, encode(task.inputs, steps), task.architecture))
    for target, raw in zip(task.with_threshold(settings.threshold).targets, raws, strict=True):
        own = target.field
        if own.column not in names or not (truth := truth_ahead(own, steps, task.ahead)).present.any():
            continue
        predictions = target.model.apply(own, raw)
        # Neighbouring rows go wrong together, so each stretch of a sequence gives only its worst.
        worst = _worst(own, predictions, truth, np.cumsum(steps.positions % max(1, len(sequences) // 50) == 0))
        middle = worst[0] if len(worst) else 0
        shown = np.flatnonzero(
            (sequences == sequences[middle]) & (abs(np.arange(len(sequences)) - middle) < _TIMELINE_STEPS)
        )
        true = own.estimates(truth.values[:, None]) if isinstance(own, Number) else truth.values
        lines: dict[str, Any] = {
            "truth": np.where(truth.known, true, np.nan)[shown],
            "predicted": predictions[1][shown],
        }
        found.blocks.append(
            Chart.of(partial(draw_timeline, column=own.column, classes=getattr(own, "classes", []), **lines))
        )
        found.blocks.append(_errors(own, predictions, truth, worst, inputs, ""))
        if len(worst) and not found.worst:
            found.worst = {"row": inputs["sequence"][middle], "step": inputs["step"][middle], "target": own.column}
    return found


@find_mistakes.register
def _sentences(task: TextTagger, engine: Engine, data: Any, settings: Settings) -> Findings:
    table = next(task.read(data, settings, *task.target_kinds))
    names = find_targets(table, list(task.target_kinds))
    steps = tagged_steps(table, task.inputs.column, names, task.group, task.time)
    steps, found = steps.take(np.arange(min(len(steps), _SEARCHED_LINES))), Findings()
    words, owners = (
        as_text(steps.table, task.inputs.column).fill_null(" ").to_list(),
        np.repeat(np.arange(len(steps)), steps.lengths),
    )
    between, reach = ("", 15) if task.inputs.splitter.characters else (" ", 6)
    for target, logits, decided in task.decide(steps, engine):
        if target.column not in names.values():
            continue
        (said, chances), true = (
            target.output(logits, decided, all_probs=False)[:2],
            read_labels(steps.table, target.column),
        )
        said = said.cast(pl.String)
        worst = _top((true != said).fill_null(False).to_numpy() * chances.to_numpy(), owners)
        rows = []
        for at in worst.tolist():
            first, last = (
                max(steps.starts[owners[at]], at - reach),
                min(steps.starts[owners[at]] + steps.lengths[owners[at]], at + reach + 1),
            )
            around = between.join([*words[first:at], f"[{words[at]}]", *words[at + 1 : last]])
            rows.append([int(owners[at]) + 1, short(around, _LONGEST_CELL), true[at], said[at], chances[at]])
        title = f"The surest wrong tags for {target.column!r}, in the first {len(steps):,} sentences"
        found.blocks.append(_listed(title, ["sentence", "token", "true", "predicted", "probability"], rows))
        if rows and not found.worst:
            found.worst = {"row": rows[0][0], "step": int(steps.positions[worst[0]]) + 1, "target": target.column}
    return found


@find_mistakes.register
def _forecast(task: AheadTask, engine: Engine, data: Any, settings: Settings) -> Findings:
    with quietly(True):
        chart = task.chart(data, engine, settings, backtested=True)
    rows = []
    for pane in chart.panes:
        times, true = pane.times[-len(pane.forecast) :], pane.values[-len(pane.forecast) :]
        for at in _top(np.nan_to_num(abs(true - pane.forecast)))[: max(1, _SHOWN // len(chart.panes))]:
            time = f"{times[at]:g}" if times.dtype.kind in "fi" else str(np.datetime_as_string(times[at], "auto"))
            rows.append([pane.title, time, float(true[at]), float(pane.forecast[at])])
    errors = _listed("The largest errors of those forecasts", ["series", "time", "true", "predicted"], rows)
    return Findings([Chart.of(chart.draw, "The backtest's last forecast, beside what happened"), errors])


@find_mistakes.register
def _lines(task: LanguageTask, engine: Engine, data: Any, settings: Settings) -> Findings:
    table = next(task.read(data, settings))
    table = table.take(np.arange(min(len(table), _SEARCHED_LINES)))
    scored = next(replace(task, layout=None).predict(table, engine, settings)).columns  # it is grouped already
    texts = read_texts(table, table.find(task.column) or table.frame.columns[0])
    rows = [
        [at + 1, short(texts[at], _LONGEST_CELL), scored["mean_log_prob"][at], scored["surprising_token"][at]]
        for at in _top(
            -scored["mean_log_prob"].to_numpy() * np.array(list(map(bool, texts))), np.array(texts, object)
        ).tolist()
    ]
    title = f"The least likely lines, of the first {len(table):,}"
    return Findings([_listed(title, ["row", "text", "mean log probability", "most surprising"], rows)])


@find_mistakes.register
def _outputs(task: ConditionalTask, engine: Engine, data: Any, settings: Settings) -> Findings:
    everything = task.read_pairs(data, settings.target_file, settings, "--target-file")
    pairs = everything.take(_spread(len(everything), _SEARCHED_PAIRS))
    outputs = [found[0][0] for found in task.search(pairs.table, engine, settings)]
    scores = [text_scores([output], [texts])["chrf"] for output, texts in zip(outputs, pairs.references, strict=True)]
    inputs = read_texts(pairs.table, task.column)
    rows = [
        [*(short(text, _LONGEST_CELL) for text in (inputs[at], pairs.references[at][0], outputs[at])), scores[at]]
        for at in _top(100 - np.array(scores)).tolist()
    ]
    title = f"The worst outputs{_among(len(pairs), len(everything), 'inputs')}"
    found = Findings([_listed(title, ["input", "reference", "output", "chrf"], rows)])
    if task.reads_images:
        some = _spread(len(pairs), _PICTURES)
        images = ImageInput(task.column, _PICTURE_SIDE).encode(pairs.table.take(some))
        found.blocks.insert(
            0, Chart.of(partial(draw_gallery, images=images, captions=[outputs[at] for at in some]), "Some captions")
        )
    return found


def _worst(own: Field, predictions: Predictions, truth: Truth, groups: np.ndarray | None = None) -> np.ndarray:
    """A wrong label is the worse, the surer the model was of it."""
    estimates, decided = predictions
    if isinstance(own, Number):
        badness = abs(own.estimates(truth.values[:, None]) - decided)
    elif isinstance(own, MultiLabel):
        badness = (abs(truth.values - estimates) * (decided != truth.values)).sum(axis=1)
    else:
        badness = (decided != truth.values) * estimates[np.arange(len(decided)), decided]
    return _top(badness * truth.present, groups)


def _top(badness: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """The worst places above zero, and only one of each group."""
    order = np.argsort(-badness, kind="stable")
    order = order if groups is None else order[np.sort(np.unique(groups[order], return_index=True)[1])]
    return order[badness[order] > 0][:_SHOWN]


def _errors(
    own: Field, predictions: Predictions, truth: Truth, worst: np.ndarray, inputs: dict[str, list], among: str
) -> Block:
    (estimates, decided), rows = predictions, []
    for at in worst.tolist():
        given = [
            short(str(v[at] or ""), _LONGEST_CELL) if not isinstance(v[at], int) else v[at] for v in inputs.values()
        ]
        if isinstance(own, Label):
            names = [*own.classes, UNSEEN]
            rows.append([*given, names[truth.values[at]], names[decided[at]], float(estimates[at, decided[at]])])
        elif isinstance(own, Number):
            rows.append([*given, float(own.estimates(truth.values[[at], None])[0]), float(decided[at])])
        else:
            rows.append([*given, *(", ".join(np.array(own.classes)[flags[at]]) for flags in (truth.values, decided))])
    header = [*inputs, "true", "predicted", *["probability"] * isinstance(own, Label)]
    return _listed(f"The worst errors for {own.column!r}{among}", header, rows)


def _listed(title: str, header: list[str], rows: list[list[Any]]) -> Block:
    return Listing(Grid(title, header, rows)) if rows else Words(f"{title}: there are none.")


def _spread(count: int, most: int) -> np.ndarray:
    """Evenly, since a file may be sorted."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def _among(searched: int, count: int, unit: str) -> str:
    return f", among {searched:,} of the {count:,} {unit}" * (searched < count)
