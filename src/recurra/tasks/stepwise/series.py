"""A tagger of series: a label or a number for each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from recurra.batching import Encoded
from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.steps import Steps
from recurra.data.table import Table, find_name, listing
from recurra.engine import Arrays, Engine
from recurra.errors import DataError
from recurra.features.labels import Label
from recurra.features.numbers import Number
from recurra.features.schema import Field
from recurra.features.series import with_numbers
from recurra.features.trends import TrendInput
from recurra.features.truth import Truth
from recurra.notes import note
from recurra.scoring.events import event_scores
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.readout import Predictions, Target
from recurra.tasks.stepwise.architecture import StepwiseArchitecture
from recurra.tasks.stepwise.running import require_causal, run_steps
from recurra.tasks.stepwise.sentences import as_lists
from recurra.tasks.streams import Stream
from recurra.tasks.targeted import TargetedTask, by_target, note_unusable_rows
from recurra.tasks.task import Predicted

_SHOWN_FOR_A_FLAG = ["f1", "precision", "recall", "pr_auc", "events", "events_caught", "false_alarms"]
_FROM_PROBABILITIES = ("log_loss", "roc_auc", "pr_auc")


@stored("series_tagger")
@dataclass(frozen=True)
class SeriesTagger(TargetedTask):
    group: str | None
    time: str | None
    ahead: int  # a row's prediction is for the row this many steps later
    inputs: TrendInput
    targets: list[Target]
    architecture: StepwiseArchitecture
    seen: np.ndarray  # a hash of each training sequence, which `--init-from` must not validate on

    @property
    def input_kinds(self) -> dict[str, str]:
        return self.inputs.kinds

    @property
    def output_names(self) -> dict[str, list[str]]:
        return {field.column: output_names(field) for field in self.fields}

    @property
    def options(self) -> tuple[str, ...]:
        return ("threshold", *["all_probs"] * ("label" in self.target_kinds.values()))

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        targets, table = self.with_threshold(settings.threshold).targets, self.read(data, settings)
        steps = self.steps(table, ())
        columns = []
        for target, raw in zip(targets, self._raw_outputs(steps, engine), strict=True):
            columns += target.field.output(*target.model.apply(target.field, raw), all_probs=bool(settings.all_probs))
        yield Predicted(table.frame, steps.as_given(columns))

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        targets, table = self.with_threshold(settings.threshold).targets, self.read(data, settings, *self.target_kinds)
        names = [name for name in self.target_kinds if table.find(name)] or list(self.target_kinds)
        steps = self.steps(table.with_columns_named(names, "a target of the model"), names)
        reports, everywhere = {}, np.ones(len(steps.table), bool)
        for target, raw in zip(targets, self._raw_outputs(steps, engine), strict=True):
            if target.field.column in names and truth_ahead(target.field, steps, self.ahead).present.any():
                note_unusable_rows(target.field, target.field.truth(steps.table))
                reports[target.field.column] = report(target, target.predict_parts(raw), steps, self.ahead, everywhere)
        if not reports:
            later = f" {self.ahead} rows or more into a sequence" if self.ahead else ""
            raise DataError(
                f"{table.source} has no value in {listing(names)}{later}, so there is nothing to score. "
                "Use `recurra predict`."
            )
        return {"rows": len(steps.table), "targets": reports}

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        steps = self.steps(self.read(data, settings), ())
        return encode(self.inputs, steps.take(np.arange(min(most, len(steps)))))

    def stream(self, engine: Engine) -> Stream:
        require_causal(self.architecture)
        return SeriesStream(self, engine)

    def read(self, data: Any, settings: Settings, *also: str) -> Table:
        layout = [name for name in (self.group, self.time) if name]
        return read_table(named_steps(data), reading_options(settings, (*self.input_kinds, *layout, *also)))

    def steps(self, table: Table, targets: Sequence[str]) -> Steps:
        table = table.with_columns_named(self.input_kinds, "an input of the model")
        steps = series_steps(table, [*self.input_kinds, *targets], self.group, self.time)
        steps = replace(steps, table=with_numbers(steps.table, self.input_kinds))
        note_missing_values(self.inputs, steps)
        return steps

    def _raw_outputs(self, steps: Steps, engine: Engine) -> list[Arrays]:
        return by_target(self.fields, run_steps(engine, encode(self.inputs, steps), self.architecture))


class SeriesStream(Stream):
    """Takes a series a row at a time: a dict by column, or the values in the order of `Model.inputs`."""

    def __init__(self, task: SeriesTagger, engine: Engine) -> None:
        self._task, self._columns, self._fields = task, list(task.input_kinds), task.fields
        first = self._batch(np.zeros(task.inputs.width, np.float32))
        super().__init__(engine, engine.start(first), task.inputs.first_memory())

    def step(self, x: Any) -> dict[str, Any]:
        row = self._named(x)
        if several := [name for name, value in row.items() if isinstance(value, list | tuple | np.ndarray)]:
            raise DataError(f"This step has a list in {listing(several)}. Give one row at a time, or use `predict`.")
        frame = self._task.inputs.encode_next(row, self._memory)
        outputs, self._state = self._engine.step(self._batch(frame), self._state)
        raws = by_target(self._fields, {name: values[0] for name, values in outputs.items()})
        predicted: dict[str, Any] = {}
        for target, raw in zip(self._task.targets, raws, strict=True):
            columns = target.field.output(*target.model.apply(target.field, raw), all_probs=False)
            predicted |= {column.name: column[0] for column in columns}
        return predicted

    def _named(self, x: Any) -> Mapping[str, Any]:
        if hasattr(x, "keys"):
            keys = [key for key in x.keys() if isinstance(key, str)]  # noqa: SIM118 (a pandas row iterates over values)
            found = {name: find_name(name, keys) for name in self._columns}
            if missing := [name for name, own in found.items() if own is None]:
                raise DataError(f"This step has no {listing(missing)}. Give every input; None is a missing value.")
            return {name: x[own] for name, own in found.items()}
        values = np.asarray(x, object).ravel()
        if len(values) != len(self._columns):
            raise DataError(f"This step has {len(values)} values. Give one for each of: {listing(self._columns)}.")
        return dict(zip(self._columns, values, strict=True))

    @staticmethod
    def _batch(frame: np.ndarray) -> Arrays:
        return {"frames": frame[None, None], "frames.lengths": np.ones(1, np.int64)}


def output_names(field: Field) -> list[str]:
    """What each of a target's outputs means."""
    if isinstance(field, Number):
        return [f"{field.mean} + {field.scale}"]
    return field.classes if field.loss == "softmax" else [" < ".join(field.classes)]


def named_steps(data: Any) -> Any:
    """In `(X, y)`, a `y` of [cases, steps] is one target with a value a step."""
    if isinstance(data, tuple) and len(data) == 2 and not hasattr(data[0], "columns") and hasattr(data[1], "shape"):
        return data[0], data[1].tolist()
    return data


def series_steps(table: Table, columns: Sequence[str], group: str | None, time: str | None) -> Steps:
    """From a long table, or from one whose `columns` hold a list for each sequence."""
    columns = list(dict.fromkeys(columns))
    if parsed := [cells for name in columns if (cells := as_lists(table.frame[name])) is not None]:
        table = replace(table, frame=table.frame.with_columns(parsed))
    if lists := [name for name in columns if table.frame[name].dtype == pl.List]:
        return Steps.from_lists(table, list(dict.fromkeys([*lists, *columns])))
    if len(table) < 2:
        return Steps(table, np.array([len(table)]), np.arange(len(table)))
    return Steps.from_long(table, group, time)


def encode(inputs: TrendInput, steps: Steps) -> Encoded:
    return Encoded({"frames": steps.ragged(inputs.encode(steps))})


def note_missing_values(inputs: TrendInput, steps: Steps) -> None:
    numbers = [channel for channel in inputs.channels if isinstance(channel, Number)]
    counts = {channel.column: int(np.isnan(channel.standardised(steps.table)).sum()) for channel in numbers}
    if total := sum(counts.values()):
        columns = listing((name for name, count in counts.items() if count), 5)
        note(f"{steps.table.source}: {total:,} missing values in {columns} take the last one known before them.")


def truth_ahead(field: Field, steps: Steps, ahead: int) -> Truth:
    """For each step, the target `ahead` steps later in its sequence."""
    truth = field.truth(steps.table)
    within = steps.positions + ahead < np.repeat(steps.lengths, steps.lengths)
    later = truth[np.where(within, np.arange(len(within)) + ahead, 0)]
    return Truth(later.values, later.present & within, later.known & within)


def report(target: Target, parts: dict[str, Predictions], steps: Steps, ahead: int, rows: np.ndarray) -> dict[str, Any]:
    """`parts` are the predictions for the steps that `rows` flags."""
    field, truth = target.field, truth_ahead(target.field, steps, ahead)[rows]
    result = target.report(parts, truth)
    scores = {"model": result["metrics"], "network": result["network"], **result["baselines"]}
    decisions = {name: decided for name, (_, decided) in parts.items()}
    if ahead:
        # What a person would say who knew the target now and expected no change.
        now, usual = field.truth(steps.table)[rows], field.estimates(field.constant_logits()[None])
        values = field.estimates(now.values[:, None]) if isinstance(field, Number) else now.values
        decided = decisions["no_change"] = np.where(now.known, values, field.decide(usual, []))
        estimates, present = usual.repeat(len(decided), axis=0), truth.present
        found = field.scores(estimates[present], decided[present], truth.values[present])
        scores["no_change"] = {name: value for name, value in found.items() if name not in _FROM_PROBABILITIES}
        result["baselines"]["no_change"] = scores["no_change"]
    if isinstance(field, Label) and field.positive is not None:
        decisions[field.constant_name] = np.full(len(truth.values), np.argmax(field.counts))
        # Rows with no label neither end an event nor start one.
        sequences = np.repeat(np.arange(len(steps)), steps.lengths)[rows][truth.present]
        flags, firsts = truth.values[truth.present] == field.positive, np.diff(sequences, prepend=-1) > 0
        for name, decided in decisions.items():
            scores[name] |= event_scores(flags, decided[truth.present] == field.positive, firsts, ahead)
        result["shown"] = _SHOWN_FOR_A_FLAG
    return result | ({"ahead": ahead} if ahead else {})
