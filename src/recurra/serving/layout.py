"""What a model makes of a request's rows: a case each, or the steps of sequences."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from recurra.data.table import name_key
from recurra.features.series import SeriesInput
from recurra.model import Model
from recurra.serving.media import BLANKS
from recurra.tasks.ahead import AheadTask
from recurra.tasks.generative import LanguageTask
from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.whole import WholeTask

_EXAMPLES = {"text": "Your text here.", "label": "a label", "multi-label": ["a label"], "number": 0.5, **BLANKS}


@dataclass(frozen=True)
class Layout:
    inputs: dict[str, str]
    steps: bool = False  # whether rows are steps even with no `group` column
    group: str | None = None
    time: str | None = None
    dated: bool = False
    lists: tuple[str, ...] = ()  # inputs that hold a whole sequence in one cell

    @classmethod
    def of(cls, model: Model) -> Self:
        task, inputs = model.task, model.inputs
        match task:
            case AheadTask(layout=series):
                return cls(inputs, True, series.group, series.time, bool(series.spacing and series.spacing.dated))
            case SeriesTagger() | TextTagger():
                return cls(inputs, isinstance(task, SeriesTagger), task.group, task.time)
            case WholeTask(layout=None):
                lists = [name for part in task.inputs.frames if isinstance(part, SeriesInput) for name in part.columns]
                return cls(inputs, lists=tuple(lists))
            case WholeTask(layout=long) | LanguageTask(layout=long) if long is not None:
                takes_lines = long.group and set(inputs.values()) == {"text"}
                return cls(inputs, not takes_lines, long.group, long.time)
        return cls(inputs)

    @cached_property
    def _kinds(self) -> dict[str, str]:
        return {name_key(name): kind for name, kind in self.inputs.items()}

    def kind(self, column: str) -> str | None:
        """Of the input that the model would take `column` for."""
        return self._kinds.get(name_key(column))

    def are_steps(self, columns: Iterable[str]) -> bool:
        return self.steps or (self.group is not None and name_key(self.group) in map(name_key, columns))

    def example(self) -> list[dict[str, Any]]:
        """Rows of the right form."""
        row = {name: [_EXAMPLES[kind]] if name in self.lists else _EXAMPLES[kind] for name, kind in self.inputs.items()}
        if not self.steps:
            return [row]
        places = {self.group: "A", self.time: "2024-01-03 12:00" if self.dated else 1}
        return [{name: value for name, value in places.items() if name is not None} | row]
