"""The many-to-one shape: a prediction for each row, group or case."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from recurra.architecture import Architecture
from recurra.batching import Encoded, sorted_batches
from recurra.data.grouping import group_rows
from recurra.data.options import reading_options
from recurra.data.reading import read_chunks, read_table
from recurra.data.table import BATCH_ROWS, Table, listing
from recurra.engine import Arrays, Engine
from recurra.errors import DataError, SettingsError
from recurra.features.schema import Inputs, LinearInputs
from recurra.features.text import TextInput, read_texts
from recurra.features.truth import Truth
from recurra.notes import note
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.readout import Target
from recurra.tasks.targeted import TargetedTask, by_target, note_unusable_rows
from recurra.tasks.task import Predicted

_BATCH_ROWS, _BATCH_STEPS = 512, 16_384


@stored("long_layout")
@dataclass(frozen=True)
class LongLayout:
    """The data has a row for each step. With no `group` column, each file is a sequence."""

    group: str | None
    time: str | None

    def sequences(self, table: Table, targets: Iterable[str]) -> Table:
        return group_rows(table, self.group, self.time, [name for name in targets if table.find(name)])


@stored("whole")
@dataclass(frozen=True)
class WholeTask(TargetedTask):
    layout: LongLayout | None
    inputs: Inputs
    linear_inputs: LinearInputs
    targets: list[Target]
    architecture: Architecture
    seen: np.ndarray  # a hash of each training row, which `--init-from` must not validate on

    @property
    def input_kinds(self) -> dict[str, str]:
        return self.inputs.kinds

    @property
    def options(self) -> tuple[str, ...]:
        return ("threshold", "all_probs", *["media_dir"] * ("audio" in self.inputs.kinds.values()))

    @property
    def text_input(self) -> TextInput | None:
        return self.inputs.text

    def read(self, data: Any, settings: Settings, *, with_targets: bool) -> Iterator[Table]:
        names = [field.column for field in self.fields]
        options = reading_options(settings, (*self.inputs.kinds, *(names if with_targets else ())))
        if self.layout is None:
            return read_chunks(data, options, BATCH_ROWS)
        table = read_table(data, options)
        # Events that were trained from a long table may come as lines of symbols.
        as_lines = (
            self.layout.group and not table.find(self.layout.group) and set(self.inputs.kinds.values()) == {"text"}
        )
        return iter([table if as_lines and not table.origins[0].name else self.layout.sequences(table, names)])

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        task = self.with_threshold(settings.threshold)
        for table in self.read(data, settings, with_targets=False):
            yield task._predict(table, engine, all_probs=bool(settings.all_probs))

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        return self.with_threshold(settings.threshold)._evaluate(self.read(data, settings, with_targets=True), engine)

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        table = next(self.read(data, settings, with_targets=False))
        return self._encode(table.take(np.arange(min(most, len(table)))), linear=False)

    def _predict(self, table: Table, engine: Engine, *, all_probs: bool) -> Predicted:
        """The table's columns, less those that hold steps, and the predictions."""
        if all_probs and all(field.loss == "squared" for field in self.fields):
            raise SettingsError("--all-probs does not apply to a model that predicts numbers. Leave it out.")
        blends = any("linear" in target.model.sources for target in self.targets)
        columns = []
        for target, raw in zip(self.targets, self._raw_outputs(table, engine, linear=blends), strict=True):
            columns += target.field.output(*target.model.apply(target.field, raw), all_probs=all_probs)
        steps = {table.find(name) for frames in self.inputs.frames for name in frames.columns}
        lists = [name for name, dtype in table.frame.schema.items() if dtype == pl.List]
        dropped = [name for name in lists if name in steps or self.layout]
        given = table.frame.drop(dropped) if dropped else table.frame
        return Predicted(given, pl.DataFrame(columns), row_for_row=self.layout is None)

    def _evaluate(self, tables: Iterable[Table], engine: Engine) -> dict[str, Any]:
        truths: list[list[Truth]] = [[] for _ in self.targets]
        raws: list[list[Arrays]] = [[] for _ in self.targets]
        for table in tables:
            fields = [field for field in self.fields if table.find(field.column)] or self.fields
            named = table.with_columns_named([field.column for field in fields], "a target of the model")
            outputs = self._raw_outputs(table, engine, linear=True)
            for index, field in enumerate(self.fields):
                if field in fields:
                    truths[index].append(field.truth(named))
                    raws[index].append(outputs[index])
        reports, rows = {}, 0
        for target, truth_parts, raw_parts in zip(self.targets, truths, raws, strict=True):
            if truth_parts:
                truth, raw = Truth.concatenate(truth_parts), _concatenate(raw_parts)
                rows = len(truth.present)
                note_unusable_rows(target.field, truth)
                if truth.present.any():
                    reports[target.field.column] = target.report(target.predict_parts(raw), truth)
        if not reports:
            names = listing(field.column for field in self.fields)
            raise DataError(
                f"{table.source} has no value in {names}, so there is nothing to score. Use `recurra predict`."
            )
        return {"rows": rows, "targets": reports}

    def _raw_outputs(self, table: Table, engine: Engine, *, linear: bool) -> list[Arrays]:
        if not len(table):
            table.with_columns_named(list(self.inputs.kinds), "an input of the model")
            empty = np.zeros((0, self.architecture.output_width), np.float32)
            return by_target(self.fields, {"network": empty, "linear": empty})
        return by_target(self.fields, run_in_batches(engine, self._encode(table, linear=linear)))

    def _encode(self, table: Table, *, linear: bool) -> Encoded:
        table = table.with_columns_named(list(self.inputs.kinds), "an input of the model")
        texts = {column: read_texts(table, column) for column in self.inputs.text_columns}
        encoded = self.inputs.encode(table, texts, self.architecture.max_length)
        if linear:
            encoded |= self.linear_inputs.encode(texts, encoded)
        return cut_and_tell(encoded, self.architecture.max_length)


def run_in_batches(engine: Engine, encoded: Encoded) -> Arrays:
    """The engine's outputs for every row, in the rows' order."""
    if len(encoded) == 1:
        return engine.run(encoded.batch(np.arange(1)))
    batches = sorted_batches(encoded.costs, np.arange(len(encoded)), _BATCH_ROWS, _BATCH_STEPS)
    places = np.argsort(np.concatenate(batches))
    outputs = _concatenate([engine.run(encoded.batch(rows)) for rows in batches])
    return {name: values[places] for name, values in outputs.items()}


def cut_and_tell(encoded: Encoded, max_length: int | None) -> Encoded:
    if max_length is not None and len(encoded) and encoded.longest > max_length:
        encoded, cut = encoded.cut(max_length)
        note(f"{cut:,} of {len(encoded):,} rows have over {max_length:,} steps; the network skips their ends.")
    return encoded


def _concatenate(parts: Sequence[Arrays]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
