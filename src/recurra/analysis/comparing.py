"""The three cells and two controls, trained on one split of the user's data."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from recurra import pipeline
from recurra.analysis.controls import remove_recurrence, shuffle_steps
from recurra.analysis.flow import spell_memory
from recurra.analysis.models import SAMPLE_ROWS, gradients_of
from recurra.charts.curves import draw_scores
from recurra.charts.grids import Grid
from recurra.charts.views import View
from recurra.data.files import refuse_standard_input
from recurra.engine import network_of
from recurra.errors import DataError, SettingsError
from recurra.model import Model
from recurra.notes import note, quietly
from recurra.pipeline.run import Trial
from recurra.scoring.metrics import LOWER_IS_BETTER
from recurra.settings import NOT_COMPARED, Settings
from recurra.summary import baseline_scores, format_score
from recurra.tasks.ahead import AheadTask
from recurra.tasks.presets import find_preset
from recurra.tasks.stepwise.series import SeriesTagger
from recurra.tasks.task import Task
from recurra.training.devices import choose_device, own_random_numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_RECURRENCE, SHUFFLED = "no recurrence", "shuffled steps"
_CELLS = {"RNN": "rnn", "LSTM": "lstm", "GRU": "gru"}
_CONTROLS = {NO_RECURRENCE: remove_recurrence, SHUFFLED: shuffle_steps}
_MOST_SEEDS = 100


@dataclass(frozen=True)
class Result:
    name: str
    score: float  # the mean of `scores`
    spread: float | None  # their standard deviation
    scores: list[float]  # one for each seed
    seconds: float  # that a run's epochs take
    parameters: int
    memory: float | None = None  # in steps; the median over the seeds
    reaches_the_end: bool = False


@dataclass(frozen=True, repr=False)
class Comparison(View):
    target: str
    metric: str
    rows: int  # in validation
    results: list[Result]
    baselines: dict[str, float]
    order_matters: bool | None  # None where one seed, or no control, cannot tell
    recurrence_helps: bool | None
    caveat: str | None  # what the controls still know of the order

    def grids(self) -> list[Grid]:
        rows: list[list[Any]] = [
            [
                "control: " * (result.name in _CONTROLS) + result.name,
                *(result.score, result.spread, float(f"{result.seconds:.3g}"), result.parameters),
                "" if result.memory is None else spell_memory(result.memory, result.reaches_the_end),
            ]
            for result in self.results
        ]
        rows += [[name, score, "", "", "", ""] for name, score in self.baselines.items()]
        title = f"Validation of {self.target!r} on one split, the mean of {len(self.results[0].scores)} seeds"
        return [Grid(title, ["", self.metric, "spread", "seconds", "parameters", "memory"], rows)]

    def remarks(self) -> list[str]:
        best, named = _best_cell(self.results, self.metric), {result.name: result for result in self.results}
        remarks = [f"The best cell is {best.name}, at {format_score(best.score)}."]
        if SHUFFLED not in named:
            return [*remarks, "An image has no steps, so there are no controls."]
        if self.order_matters is None:
            return [*remarks, "With one seed, a difference cannot be told from chance. Raise --seeds."]
        for control, clear, yes, no in (
            (SHUFFLED, self.order_matters, "Order matters", "No sign that order matters"),
            (NO_RECURRENCE, self.recurrence_helps, "Recurrence helps", "No sign that recurrence helps"),
        ):
            gap = "clearly worse" if clear else "not clearly worse"
            remarks.append(
                f"{yes if clear else no}: with {control} the score is {format_score(named[control].score)}, {gap}."
            )
        return [*remarks, *filter(None, [self.caveat])]

    def draw(self, figure: "Figure") -> None:
        draw_scores(figure, {result.name: result.scores for result in self.results}, self.baselines, self.metric)


def compare(task: str, data: Any, *, seeds: int = 3, config: str | Path | None = None, **options: Any) -> Comparison:
    """Train an RNN, an LSTM, a GRU and two controls on one split, `seeds` times each. No model is kept.

    `data` and the options are those of `train`. Scores are the networks' own, with no linear model blended in.
    """
    started = time.perf_counter()
    (settings, valid), shape = Settings.parse_training(options, config), find_preset(task).shape
    settings.refuse(NOT_COMPARED, "to a comparison of cells")
    if not isinstance(seeds, int) or not 1 <= seeds <= _MOST_SEEDS:
        raise SettingsError(f"--seeds must be from 1 to {_MOST_SEEDS}. Got {seeds!r}.")
    refuse_standard_input(data, "A comparison")
    names = [*_CELLS, *(_CONTROLS if task != "caption" else ())]
    fixed = replace(settings, refit=False, blend=False if shape in ("whole", "ahead") else None)
    runs: dict[str, list[_Run]] = {name: [] for name in names}
    plan = [(name, seed) for seed in range(seeds) for name in names]
    with quietly(settings.quiet):
        for done, (name, seed) in enumerate(plan):
            own = replace(fixed, cell=_CELLS.get(name, "gru"), seed=(settings.seed or 0) + seed)  # type: ignore[arg-type]
            if settings.time_limit:
                left = settings.time_limit - (time.perf_counter() - started)
                own = replace(own, time_limit=max(0.1, left / (len(plan) - done)))
            trial = Trial(settings.seed or 0, _CONTROLS.get(name))
            with quietly(True), own_random_numbers(choose_device(settings.device)):
                torch.manual_seed(own.seed)  # a control shuffles while it is scored, too
                model = pipeline.train(task, data, valid, own, None, time.perf_counter(), trial)
                run = _Run.of(model, None if name in _CONTROLS else model.task.sample(data, own, SAMPLE_ROWS))
            runs[name].append(run)
            note(f"{done + 1} of {len(plan)}: {name}, seed {own.seed}: {run.metric} {format_score(run.score)}")
    return _tabulate(runs, _caveat(model.task))


@dataclass(frozen=True)
class _Run:
    target: str
    metric: str
    rows: int
    score: float
    baselines: dict[str, float]
    seconds: float
    parameters: int
    memory: tuple[int, bool] | None

    @classmethod
    def of(cls, model: Model, sample: Any) -> "_Run":
        """Of several targets, the first is scored."""
        target, report = next(iter(model.validation["targets"].items()))
        metric, memory = report["metric"], None
        if sample is not None:
            try:
                flow = gradients_of(model, sample)
                memory = flow.memory, flow.reaches_the_end
            except DataError:
                pass  # sequences of one step have no memory to measure
        weights = network_of(model.engine, "A comparison").named_parameters()
        size = sum(weight.numel() for name, weight in weights if not name.startswith("linear."))
        # By the usual epoch, since a first one may also load or compile kernels.
        epochs = np.diff([0.0, *(epoch["seconds"] for epoch in model.history)])
        seconds = len(epochs) * float(np.quantile(epochs, 0.5, method="lower")) if len(epochs) else 0.0
        score = report.get("network", report["metrics"])[metric]
        return cls(target, metric, report["rows"], score, baseline_scores(report), seconds, size, memory)


def _tabulate(runs: dict[str, list[_Run]], caveat: str | None) -> Comparison:
    results = []
    for name, own in runs.items():
        scores, memories = [run.score for run in own], sorted(run.memory for run in own if run.memory)
        spread = float(np.std(scores, ddof=1)) if len(own) > 1 else None
        seconds = float(np.median([run.seconds for run in own]))
        memory = memories[len(memories) // 2] if memories else ()
        results.append(Result(name, float(np.mean(scores)), spread, scores, seconds, own[0].parameters, *memory))
    first = next(iter(runs.values()))[0]
    best, named = _best_cell(results, first.metric), {result.name: result for result in results}
    order, recurrence = (_clearly_better(best, named.get(name), first) for name in (SHUFFLED, NO_RECURRENCE))
    return Comparison(first.target, first.metric, first.rows, results, first.baselines, order, recurrence, caveat)


def _caveat(task: Task) -> str | None:
    if isinstance(task, AheadTask):
        return "Both controls still see the last value, the last season and the order within a segment."
    if isinstance(task, SeriesTagger) and task.inputs.spans:
        return "Both controls still see each column's running means; --recipe plain leaves those out."
    return None


def _best_cell(results: list[Result], metric: str) -> Result:
    return max((result for result in results if result.name in _CELLS), key=lambda one: _sign(metric) * one.score)


def _clearly_better(cell: Result, control: Result | None, run: _Run) -> bool | None:
    """By more than the seeds, or the luck of the validation rows, would make."""
    if control is None or cell.spread is None or control.spread is None:
        return None
    by_seeds = math.hypot(cell.spread, control.spread) / math.sqrt(len(cell.scores))
    by_rows = abs(cell.score) / math.sqrt(run.rows) / 2
    return _sign(run.metric) * (cell.score - control.score) > max(3 * by_seeds, by_rows)


def _sign(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1
