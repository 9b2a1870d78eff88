"""A trained model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recurra import folder
from recurra.data.reading import ReadOptions
from recurra.data.table import Table
from recurra.engine import Engine
from recurra.errors import DataError, SettingsError
from recurra.features.text import Token
from recurra.settings import PREDICTION_OPTIONS, Settings
from recurra.stored import pack
from recurra.tasks.whole import WholeTask


@dataclass(frozen=True, repr=False)
class Model:
    """What `recurra.train` and `recurra.load` return.

    `predict` and `evaluate` take a path, a pandas or Polars frame, a list of dicts, an array, or, for a model with one
    input, a list of its values. Their options are `threshold`, and `encoding`, `columns`, `sheet` and `media_dir`.
    """

    task: WholeTask
    engine: Engine
    record: dict[str, Any]  # how the model was trained
    history: list[dict[str, Any]]

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each input column."""
        return self.task.inputs.kinds

    @property
    def targets(self) -> dict[str, str]:
        return {field.column: field.kind for field in self.task.fields}

    @property
    def validation(self) -> dict[str, Any]:
        """The scores that training ended with, laid out like `evaluate`'s."""
        return self.record["validation"]

    def predict(self, data: Any, *, all_probs: bool = False, **options: Any) -> Any:
        """The input's columns, `<target>_pred` and `<target>_prob`: a pandas frame for pandas, else a Polars one."""
        parts = zip(*self._predict_parts(data, all_probs, options), strict=True)
        given, predicted = (pl.concat(frames, how="vertical_relaxed") for frames in parts)
        if not (hasattr(data, "iloc") and hasattr(data, "columns")):
            return _side_by_side(given, predicted)
        if self.task.layout is not None:
            return type(data)(_side_by_side(given, predicted).to_dict(as_series=False))
        # The user's own frame keeps its index and its types.
        own = data.rename(columns=_make_way(list(data.columns), predicted.columns))
        return own.assign(**predicted.to_dict(as_series=False))

    def predict_chunks(self, data: Any, *, all_probs: bool = False, **options: Any) -> Iterator[pl.DataFrame]:
        """`predict` a part at a time, for a file that does not fit in memory."""
        return (_side_by_side(*parts) for parts in self._predict_parts(data, all_probs, options))

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """`{"rows": N, "targets": {COL: {"metrics": {...}, "baselines": {NAME: {...}}, ...}}}`."""
        task, reading = self._configured(options)
        return task.evaluate(task.read(data, reading, with_targets=True), self.engine)

    def tokenize(self, text: str) -> list[Token]:
        """The steps that the network reads, each with its place in `text`."""
        if self.task.inputs.text is None:
            raise DataError("This model reads no text, so it has no tokenizer.")
        return self.task.inputs.text.tokenize(text)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with folder.claim(Path(path).expanduser(), overwrite=overwrite) as writer:
            writer.save(self.contents())

    def contents(self) -> folder.Contents:
        arrays: dict[str, np.ndarray] = {}
        config = {**self.record, "model": pack(self.task, arrays, "model")}
        return folder.Contents(config, self.engine.weights(), arrays, self.history)

    def __repr__(self) -> str:
        wiring = f"{list(self.inputs)} -> {self.task.architecture.name} -> {list(self.targets)}"
        return f"<recurra.Model {self.record['task']}: {wiring}>"

    def _predict_parts(
        self, data: Any, all_probs: bool, options: Mapping[str, Any]
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        task, reading = self._configured(options)
        for table in task.read(self._as_columns(data), reading, with_targets=False):
            yield task.predict(table, self.engine, all_probs=all_probs)

    def _configured(self, options: Mapping[str, Any]) -> tuple[WholeTask, ReadOptions]:
        settings = Settings.parse(options)
        settings.refuse(set(settings.given()) - set(PREDICTION_OPTIONS), "to a trained model")
        if "audio" not in self.inputs.values():
            settings.refuse(["media_dir"], "to a model that reads no sound")
        task = self.task if settings.threshold is None else self.task.with_threshold(settings.threshold)
        return task, reading_options(settings)

    def _as_columns(self, data: Any) -> Any:
        """A list of strings is a list of values of the one input, never of file names."""
        if isinstance(data, Mapping) and data and all(np.isscalar(value) or value is None for value in data.values()):
            return [data]
        if isinstance(data, str) and " " in data and not set(data) & set("/\\*") and not Path(data[:200]).exists():
            raise DataError(f"There is no file {data[:60]!r}. To predict for a text, put it in a list.")
        if isinstance(data, Mapping | str | Path | Table) or hasattr(data, "columns") or not hasattr(data, "__len__"):
            return data
        if not all(isinstance(value, str | int | float | None) for value in data):
            return data
        values = list(data)
        if not values:
            return pl.DataFrame(schema=dict.fromkeys(self.inputs, pl.String))
        if not any(isinstance(value, str) for value in values) and "text" not in self.inputs.values():
            return data
        if len(self.inputs) != 1:
            raise SettingsError(
                f"This model reads {', '.join(map(repr, self.inputs))}, so one text is not enough. "
                "Give each with --field COL=VALUE, or in Python a list of dicts."
            )
        return {next(iter(self.inputs)): values}


def _side_by_side(given: pl.DataFrame, predicted: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([*given.rename(_make_way(given.columns, predicted.columns)), *predicted])


def _make_way(given: list[str], predicted: list[str]) -> dict[str, str]:
    """New names for the user's columns that are named like a prediction."""
    renamed = {}
    for name in set(given) & set(predicted):
        renamed[name] = name
        while renamed[name] in (*given, *predicted):
            renamed[name] += "_old"
    return renamed


def reading_options(settings: Settings, expected: tuple[str, ...] = ()) -> ReadOptions:
    names = settings.columns and tuple(name.strip() for entry in settings.columns for name in entry.split(","))
    return ReadOptions(
        encoding=settings.encoding,
        columns=names or None,
        sheet=settings.sheet,
        media_dir=settings.media_dir,
        expected=expected,
    )
