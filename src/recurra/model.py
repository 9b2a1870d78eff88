"""A trained model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from recurra import folder
from recurra.data.table import Table
from recurra.engine import Engine, require_trained
from recurra.errors import DataError, ModelError, SettingsError
from recurra.features.text import Token
from recurra.settings import LOOKING_OPTIONS, READING_OPTIONS, Settings
from recurra.stored import pack
from recurra.tasks.streams import Stream
from recurra.tasks.task import Predicted, Task, make_way

if TYPE_CHECKING:
    from recurra.analysis.embeddings import Embeddings
    from recurra.analysis.flow import Gradients
    from recurra.analysis.states import States
    from recurra.analysis.structure import Summary
    from recurra.explanation.results import Explanation


@dataclass(frozen=True, repr=False)
class Model:
    """What `recurra.train` and `recurra.load` return.

    `predict` and `evaluate` take a path, a pandas or Polars frame, a list of dicts, an array, or, for a model with one
    input, a list of its values. Their options are the command line's.
    """

    task: Task
    engine: Engine
    record: dict[str, Any]  # how the model was trained
    history: list[dict[str, Any]]

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each input column."""
        return self.task.input_kinds

    @property
    def targets(self) -> dict[str, str]:
        return self.task.target_kinds

    @property
    def validation(self) -> dict[str, Any]:
        """The scores that training ended with, laid out like `evaluate`'s."""
        return self.record["validation"]

    def predict(self, data: Any, **options: Any) -> Any:
        """The input's columns, `<target>_pred` and the like: a pandas frame for pandas, else a Polars one."""
        parts = list(self._predict_parts(data, options))
        given = pl.concat([part.given for part in parts], how="vertical_relaxed")
        predicted = pl.concat([part.columns for part in parts], how="vertical_relaxed")
        if not (hasattr(data, "iloc") and hasattr(data, "columns")):
            return Predicted(given, predicted).frame()
        if not parts[0].row_for_row:
            return type(data)(Predicted(given, predicted).frame().to_dict(as_series=False))
        # The user's own frame keeps its index and its types.
        own = data.rename(columns=make_way(list(data.columns), predicted.columns))
        return own.assign(**predicted.to_dict(as_series=False))

    def predict_chunks(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        """`predict` a part at a time, for a file that does not fit in memory."""
        return (part.frame() for part in self._predict_parts(data, options))

    def write_predictions(self, data: Any, out: str | Path | None, **options: Any) -> None:
        """`predict` into a file whose extension picks the format, or to standard output."""
        path = None if out is None else Path(out).expanduser()
        self.task.write(self._as_columns(data), self.engine, self.settings("predict", options), path)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """`{"rows": N, "targets": {COL: {"metrics": {...}, "baselines": {NAME: {...}}, ...}}}`."""
        return self.task.evaluate(data, self.engine, self.settings("evaluate", options))

    def generate(self, prompt: str | None = None, **options: Any) -> str:
        """`prompt`, and what a language model writes after it. Options: length, temperature, top_k, top_p, seed."""
        return (prompt or "") + "".join(self.generate_pieces(prompt, **options))

    def generate_pieces(self, prompt: str | None = None, **options: Any) -> Iterator[str]:
        """The new text of `generate`, as it is made."""
        return self.task.generate(self.engine, Settings.parse(options | {"prompt": prompt}, command="generate"))

    def stream(self, saved: bytes | None = None) -> Stream:
        """A causal model's predictions a step at a time: from a sequence's start, or from a `Stream.save()`."""
        stream = self.task.stream(self.engine)
        if saved is not None:
            stream.restore(saved)
        return stream

    def tokenize(self, text: str) -> list[Token]:
        """The steps that the network reads, each with its place in `text`."""
        if self.task.text_input is None:
            raise DataError("This model reads no text, so it has no tokenizer.")
        return self.task.text_input.tokenize(text)

    def explain(
        self,
        data: Any,
        *,
        row: int | None = None,
        target: str | None = None,
        label: str | None = None,
        step: int | None = None,
        by: str | None = None,
        **options: Any,
    ) -> "Explanation":
        """Which parts of one input mattered to its prediction, found by leaving each out and predicting again.

        The input is a text, a dict by column, or the `row` (from 1) of anything that `predict` takes. `label` follows
        another class than the predicted one, `step` picks a tagger's token or row, and `by` is `word` or `token`.
        """
        from recurra.explanation import Question, explain

        settings, question = self._looking(options), Question(target, label, step, by)
        return explain(self.task, self.engine, self._as_one(data, row), settings, row, question)

    def states(self, data: Any, *, row: int | None = None, **options: Any) -> "States":
        """Each recurrent layer's state and gates at each step of one input, which is given as to `explain`."""
        require_trained(self.engine, "Tracing states")
        from recurra.analysis.models import states_for
        from recurra.explanation.examples import read_example

        return states_for(
            self, read_example(self.task, self.engine, self._as_one(data, row), self._looking(options), row)
        )

    def gradients(self, data: Any, **options: Any) -> "Gradients":
        """How far back in time a gradient reaches on the first sequences of `data`, with a verdict."""
        require_trained(self.engine, "Tracing gradients")
        from recurra.analysis.models import SAMPLE_ROWS, gradients_of

        settings = self._looking(options)
        settings.refuse(["beam", "length_penalty"], "to gradients")
        return gradients_of(self, self.task.sample(self._as_columns(data), settings, SAMPLE_ROWS))

    def summary(self) -> "Summary":
        """The layers, with their shapes, sizes and wiring."""
        require_trained(self.engine, "A summary of the layers")
        from recurra.analysis.wiring import summary_of

        return summary_of(self)

    def neighbors(self, word: str, count: int = 10, *, among: Any = None, **options: Any) -> pl.DataFrame:
        """The nearest tokens by cosine similarity, or the nearest words of the data `among`."""
        embeddings, settings = self._embeddings, self._looking(options)
        settings.allow_only(() if among is None else READING_OPTIONS, "to this search for neighbors")
        words = None if among is None else embeddings.words_in(self._as_columns(among), settings)
        return embeddings.nearest([word], count, words)[0]

    def vector(self, word: str) -> np.ndarray:
        """What the recurrent layers read for a token, or the mean of that over a word's pieces."""
        return self._embeddings.vectors([word])[0]

    def similarity(self, words: Sequence[str]) -> pl.DataFrame:
        """The cosine similarity of each pair, with a row and a column for each word."""
        return self._embeddings.similarity(words)

    def report(
        self,
        data: Any = None,
        out: str | Path | None = None,
        *,
        texts: Sequence[Any] = (),
        title: str = "Model",
        **options: Any,
    ) -> Path:
        """Write one offline page, by default `report.html`. `texts` are inputs to explain. Options: `evaluate`'s."""
        require_trained(self.engine, "A report")
        from recurra.reporting.page import write_report

        path, texts = None if out is None else Path(out).expanduser(), [texts] if isinstance(texts, str) else texts
        return write_report(self, data, path, texts, title, self.settings("evaluate", options))

    def settings(self, command: str, options: Mapping[str, Any]) -> Settings:
        """The options of `predict` or `evaluate`, checked against what this model does."""
        settings = Settings.parse(options, command=command)
        settings.allow_only((*READING_OPTIONS, *self.task.options), f"to this `{self.record['task']}` model")
        return settings

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        require_trained(self.engine, "Saving")
        with folder.claim(Path(path).expanduser(), overwrite=overwrite) as writer:
            writer.save(self.contents())

    def contents(self) -> folder.Contents:
        arrays: dict[str, np.ndarray] = {}
        config = {**self.record, "model": pack(self.task, arrays, "model")}
        return folder.Contents(config, self.engine.weights(), arrays, self.history)

    def __repr__(self) -> str:
        wiring = f"{list(self.inputs)} -> {self.task.architecture.name} -> {list(self.targets)}"
        return f"<recurra.Model {self.record['task']}: {wiring}>"

    def _repr_html_(self) -> str | None:
        """A notebook shows the summary, or for an export, which has none, the plain `repr`."""
        try:
            return self.summary()._repr_html_()
        except ModelError:
            return None

    def _predict_parts(self, data: Any, options: Mapping[str, Any]) -> Iterator[Predicted]:
        return self.task.predict(self._as_columns(data), self.engine, self.settings("predict", options))

    @cached_property
    def _embeddings(self) -> "Embeddings":
        require_trained(self.engine, "Looking up word vectors")
        from recurra.analysis.embeddings import Embeddings

        return Embeddings(self)

    def _looking(self, options: Mapping[str, Any]) -> Settings:
        settings = self.settings("predict", options)
        settings.allow_only(LOOKING_OPTIONS, "to a look inside a model")
        return settings

    def _as_one(self, data: Any, row: int | None) -> Any:
        """With no `row`, a string is a text to a model that reads text."""
        is_text = isinstance(data, str) and row is None and "text" in self.inputs.values()
        return self._as_columns([data] if is_text else data)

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
