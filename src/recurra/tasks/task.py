"""What `Model` asks of every shape."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from recurra.batching import Encoded
from recurra.data.writing import write_table
from recurra.engine import Engine
from recurra.errors import SettingsError
from recurra.features.text import TextInput
from recurra.settings import Settings
from recurra.tasks.streams import Stream


class Predicted(NamedTuple):
    """Some rows of a prediction."""

    given: pl.DataFrame  # the user's columns that are kept
    columns: pl.DataFrame
    row_for_row: bool = True  # whether these are the rows of the user's data, in order

    def frame(self) -> pl.DataFrame:
        renamed = make_way(self.given.columns, self.columns.columns)
        given = self.given.rename(renamed) if renamed else self.given
        return given.hstack(self.columns) if given.width else self.columns


class Task(ABC):
    """All that was fitted besides the weights. A subclass is a `@stored` dataclass, and imports no torch."""

    architecture: Any  # a stored dataclass with a `name`, from which the shape's network is built

    @property
    @abstractmethod
    def input_kinds(self) -> dict[str, str]: ...

    @property
    @abstractmethod
    def target_kinds(self) -> dict[str, str]: ...

    @property
    @abstractmethod
    def options(self) -> tuple[str, ...]:
        """The options of `predict` and `evaluate` that act on this model, besides those that read a file."""

    @property
    def text_input(self) -> TextInput | None:
        """The tokenizer and n-grams behind the network's `embedding`."""
        return None

    @abstractmethod
    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]: ...

    @abstractmethod
    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        """`{"rows": N, "targets": {COL: report}}`.

        A report has `rows`, `metric` (the main one), `metrics` and `baselines`. For printing it may have `unit` (what
        a row is), `shown` (the metrics worth a column) and `tables` (lists of flat dicts, by title).
        """

    @abstractmethod
    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        """At most `most` sequences of the data as the network's `forward` takes them, for a look inside it."""

    def write(self, data: Any, engine: Engine, settings: Settings, out: Path | None) -> None:
        """`predict` into a file, or to standard output."""
        write_table((part.frame() for part in self.predict(data, engine, settings)), out)

    def stream(self, engine: Engine) -> Stream:
        raise SettingsError("Only a causal `tag` model or a `language` model works a step at a time. Use `predict`.")

    def generate(self, engine: Engine, settings: Settings) -> Iterator[str]:
        raise SettingsError("Only a `language` model generates text. Use `predict`.")


def make_way(given: list[str], predicted: list[str]) -> dict[str, str]:
    """New names for the user's columns that are named like a prediction."""
    renamed = {}
    for name in set(given) & set(predicted):
        renamed[name] = name
        while renamed[name] in (*given, *predicted):
            renamed[name] += "_old"
    return renamed
