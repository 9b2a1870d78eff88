"""Why a model said what it said: each part of an input is left out in turn, and the model predicts again.

That needs no gradient and no torch, and it covers all that a prediction is made of, the linear model included.
"""

from collections.abc import Callable
from typing import Any

from recurra.engine import Engine
from recurra.errors import SettingsError
from recurra.explanation.examples import read_example
from recurra.explanation.generative import explain_next_token, explain_output
from recurra.explanation.results import Explanation, Question
from recurra.explanation.stepwise import explain_row, explain_token
from recurra.explanation.whole import explain_whole
from recurra.settings import Settings
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask

_EXPLAINERS: dict[type, Callable[..., Explanation]] = {
    WholeTask: explain_whole,
    TextTagger: explain_token,
    SeriesTagger: explain_row,
    LanguageTask: explain_next_token,
    ConditionalTask: explain_output,
}


def can_explain(task: Task) -> bool:
    return type(task) in _EXPLAINERS


def explain(
    task: Task, engine: Engine, data: Any, settings: Settings, row: int | None, question: Question
) -> Explanation:
    if not can_explain(task):
        raise SettingsError(
            "A forecast has no tokens to leave out, so it has no explanation. `recurra inspect states` and "
            "`recurra inspect gradients` show what it keeps of its history."
        )
    return _EXPLAINERS[type(task)](task, engine, read_example(task, engine, data, settings, row), question)
