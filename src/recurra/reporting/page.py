"""One HTML file about a model, which needs no network and runs no script."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from recurra.analysis.embeddings import Embeddings
from recurra.analysis.flow import Gradients, spell_memory
from recurra.analysis.models import SAMPLE_ROWS, gradients_of
from recurra.batching import Encoded
from recurra.charts.figures import check_chart_file
from recurra.charts.grids import Grid
from recurra.data.files import refuse_standard_input
from recurra.data.writing import write_text
from recurra.errors import DataError, RecurraError, SettingsError, import_extra
from recurra.explanation import can_explain
from recurra.explanation.results import Explanation
from recurra.model import Model
from recurra.notes import logger, quietly
from recurra.reporting import sections
from recurra.reporting.blocks import Block, Listing, Section, Words
from recurra.reporting.mistakes import Findings, find_mistakes
from recurra.reporting.sections import Input
from recurra.scoring.metrics import LOWER_IS_BETTER
from recurra.settings import LOOKING_OPTIONS, Settings
from recurra.summary import baseline_scores, format_score

DEFAULT_FILE = Path("report.html")
_SIGNATURE = b'<meta name="generator" content="Recurra'
_READABLE_STEPS = 24
_WRITTEN_TOKENS, _PROMPT_CHARACTERS = 200, 60


def write_report(
    model: Model, data: Any, out: Path | None, texts: Sequence[Any], title: str, settings: Settings
) -> Path:
    path = _checked_path(out)
    jinja = import_extra("jinja2", "charts", "Writing a report")
    check_chart_file(path)
    settings.refuse(
        ["plot"] if data is not None else set(settings.given()) - {"beam", "length_penalty"}, "to this report"
    )
    refuse_standard_input(data, "A report")
    with _warnings_once() as warnings:
        report = _Report(model, data, texts, settings, warnings)
        made = report.sections()
    template = (files("recurra.reporting") / "page.html").read_text(encoding="utf-8")
    page = jinja.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        title=title, model=model, sections=made, figures=report.figures(), score=format_score
    )
    write_text([page.encode(errors="replace").decode()], path)
    return path


def _checked_path(out: Path | None) -> Path:
    path = out or DEFAULT_FILE
    if path.suffix.lower() != ".html":
        raise SettingsError(f"{path} is no name for a web page. Set --out to one that ends in .html.")
    if not path.parent.is_dir():
        raise DataError(f"{path} cannot be written: there is no folder {path.parent}. Create it, or change --out.")
    if out is None and path.is_file() and _SIGNATURE not in path.read_bytes()[:1000]:
        raise DataError(f"{path} is not an earlier report, so it is left alone. Set --out to another name.")
    return path


@contextmanager
def _warnings_once() -> Iterator[list[str]]:
    """Collects them for the page. Several views read the data, and each would warn again."""
    said: list[str] = []

    def is_new(record: logging.LogRecord) -> bool:
        if record.getMessage() in said:
            return False
        if record.levelno >= logging.WARNING:
            said.append(record.getMessage())
        return True

    logger.addFilter(is_new)
    try:
        yield said
    finally:
        logger.removeFilter(is_new)


class _Report:
    def __init__(self, model: Model, data: Any, texts: Sequence[Any], settings: Settings, warnings: list[str]) -> None:
        self._warnings = warnings
        self._model, self._data, self._texts, self._settings = model, data, texts, settings
        self._looking = {name: value for name, value in settings.given().items() if name in LOOKING_OPTIONS}
        self._scores = model.validation if data is None else model.task.evaluate(data, model.engine, settings)

    def sections(self) -> list[Section]:
        model, given = self._model, self._data is not None
        rows = "the data that this report was given" if given else "the rows that training held out"
        plan: list[tuple[str, str, Callable[[], Iterable[Block]]]] = [
            ("Scores", f"Beside cheap baselines, on {rows}.", self._score_blocks),
            ("Predictions", "What the model makes of real inputs.", self._predictions),
            ("Learning", "After each pass over the training rows.", lambda: sections.learning(model)),
            (
                "Why",
                "Each part is left out in turn. Blue speaks for the prediction, and orange against it.",
                lambda: sections.explanations(self._explanations),
            ),
            ("Memory", "How much of a gradient gets from the last step back to an earlier one.", self._memory),
            (
                "States",
                "A row for each unit and a column for each step. Near 1, a forget or update gate keeps the state.",
                self._states,
            ),
            ("Words", "What the model takes to be alike.", self._neighbors),
            ("Network", "From the inputs to the outputs.", lambda: sections.structure(model.summary())),
        ]
        with quietly(True):  # scoring has said all that there is to say of the data
            _ = self._explanations  # a text that the user gave must not fail in silence
            made = [Section(name, about, _attempt(make)) for name, about, make in plan]
        return [section for section in made if section.blocks]

    def figures(self) -> list[tuple[str, str]]:
        """The few numbers at the top, each with what it is."""
        figures, training = [], self._model.record["training"]
        for column, report in islice(self._scores["targets"].items(), 1):
            metric = report["metric"]
            figures.append((format_score(report["metrics"].get(metric)), f"{metric} of {column}"))
            if baselines := baseline_scores(report):
                name, score = (min if metric in LOWER_IS_BETTER else max)(baselines.items(), key=lambda one: one[1])
                figures.append((format_score(score), f"best {name}"))
        with suppress(RecurraError):
            if flow := self._flow:
                figures.append(
                    (spell_memory(flow.memory, flow.reaches_the_end).replace("at least ", "≥ "), "steps of memory")
                )
        return [*figures, (f"{training['seconds']:,.0f} s", f"to train on {training['rows']:,} rows")]

    @cached_property
    def _findings(self) -> Findings:
        model = self._model
        return Findings() if self._data is None else find_mistakes(model.task, model.engine, self._data, self._settings)

    @property
    def _rows(self) -> Any:
        return self._findings.rows or self._data

    def _number(self, row: int) -> int:
        """In the data, of a row of `_rows`."""
        return self._findings.numbers[row - 1] if self._findings.rows else row

    @cached_property
    def _written(self) -> list[str]:
        """What a language model writes."""
        if self._model.record["task"] != "language":
            return []
        return [self._model.generate(length=_WRITTEN_TOKENS, temperature=heat, seed=0).strip() for heat in (0.6, 1.0)]

    @cached_property
    def _own_texts(self) -> list[str]:
        """A language model's writing, or the inputs of the sample translations."""
        samples = [sample for report in self._scores["targets"].values() for sample in report.get("samples", [])]
        return self._written or [sample["input"] for sample in samples if "text" in self._model.inputs.values()]

    @cached_property
    def _sample(self) -> Encoded | None:
        model = self._model
        if self._data is not None:
            return model.task.sample(self._rows, self._settings, SAMPLE_ROWS)
        texts = [text for text in (*self._texts, *self._own_texts) if isinstance(text, str)]
        return model.task.sample({next(iter(model.inputs)): texts}, Settings(), SAMPLE_ROWS) if texts else None

    @cached_property
    def _flow(self) -> Gradients | None:
        return None if self._sample is None else gradients_of(self._model, self._sample)

    @cached_property
    def _inputs(self) -> list[Input]:
        searching = {name: value for name, value in self._looking.items() if name in ("beam", "length_penalty")}
        if self._texts:
            return [Input("Your input", [text], searching) for text in self._texts]
        if self._written:
            lines = [max(text.split("\n"), key=len)[:_PROMPT_CHARACTERS].rpartition(" ")[0] for text in self._written]
            return [Input("From its own writing", [f"{line} "], {}) for line in lines if line]
        if self._own_texts:
            return [
                Input("A sample", [text], searching)
                for text in sorted(self._own_texts, key=len)[1:4:2] or self._own_texts
            ]
        if self._sample is None:
            return []
        row = (
            1
            if self._model.record["task"] == "forecast"
            else int(np.abs(self._sample.costs - _READABLE_STEPS).argmin()) + 1
        )
        inputs = [Input(f"Input {self._number(row):,}", self._rows, {"row": row} | self._looking)]
        if worst := self._findings.worst:
            inputs.append(
                Input(f"The worst error: input {self._number(worst['row']):,}", self._rows, worst | self._looking)
            )
        return inputs

    @cached_property
    def _explanations(self) -> list[tuple[Input, Explanation]]:
        found = []
        for one in self._inputs if self._texts or can_explain(self._model.task) else ():
            with suppress(*[DataError] * (not self._texts)):  # one that we picked may be too long
                found.append((one, self._model.explain(one.data, **one.picks)))
        return found

    def _score_blocks(self) -> Iterable[Block]:
        yield from (Words(text, "warning") for text in self._warnings)
        if seen := self._findings.seen:
            yield Words(
                f"About {seen:.0%} of these rows were in the training data, so their scores flatter the model.",
                "warning",
            )
        yield from sections.scores(self._scores, "Validation" if self._data is None else "Scores")
        if self._data is not None:
            yield from sections.validation(self._model)

    def _predictions(self) -> Iterable[Block]:
        if self._written:
            yield Listing(
                Grid("What it writes", ["temperature", "text"], list(zip(("0.6", "1"), self._written, strict=True)))
            )
        if self._data is None:
            yield Words(
                "For the worst errors and a closer look inside, give labelled data: recurra report MODEL test.csv",
                "hint",
            )
        yield from self._findings.blocks

    def _memory(self) -> Iterable[Block]:
        return sections.memory(self._flow) if self._flow else ()

    def _states(self) -> Iterable[Block]:
        for one in self._inputs[:1]:
            yield from sections.states(self._model.states(one.data, **one.picks), one.title)

    def _neighbors(self) -> Iterable[Block]:
        if self._model.task.text_input is None:
            return ()
        embeddings = Embeddings(self._model)
        # Single characters have no telling neighbours, so the data's words stand in for them.
        spelled = self._model.task.text_input.tokenizer.unit == "character"
        among = embeddings.words_in(self._rows, self._settings) if spelled and self._data is not None else None
        return sections.neighbors(embeddings, [explanation for _, explanation in self._explanations], among)


def _attempt(make: Callable[[], Iterable[Block]]) -> list[Block]:
    """A view that this model does not allow says why, and the rest of the report stands."""
    try:
        return list(make())
    except RecurraError as refusal:
        return [Words(str(refusal), "hint")]
