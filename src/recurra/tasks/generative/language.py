"""A language model: it scores lines, and writes new ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from recurra.architecture import DecoderArchitecture
from recurra.batching import Encoded
from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.table import Origin, Table
from recurra.data.values import as_text
from recurra.engine import Engine
from recurra.errors import DataError
from recurra.features.labels import rounded
from recurra.features.text import TextInput
from recurra.features.tokenizers import CharTokenizer
from recurra.features.written import clean, encode_lines, in_pieces, spelled, teacher, token_name, unknown_ids
from recurra.scoring.ngrams import NgramModel
from recurra.sequences import Ragged
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.generative.likelihood import Likelihood, Totals, likelihood
from recurra.tasks.generative.reading import read_inputs
from recurra.tasks.generative.writer import TextStream
from recurra.tasks.task import Predicted, Task
from recurra.tasks.whole import LongLayout

_SAMPLE_STEPS = 256


@dataclass(frozen=True)
class _Scored:
    """A part of the data, with its tokens cut in three ways."""

    table: Table
    texts: list[str]  # of `lines`
    lines: Ragged
    rows: Ragged
    sequences: Ragged  # what a state is carried over
    likelihood: Likelihood


@stored("language")
@dataclass(frozen=True)
class LanguageTask(Task):
    text: TextInput
    sequence: Literal["line", "document"]
    baseline: NgramModel
    architecture: DecoderArchitecture
    layout: LongLayout | None
    seen: np.ndarray  # a hash of each training line

    @property
    def column(self) -> str:
        return self.text.columns[0]

    @property
    def input_kinds(self) -> dict[str, str]:
        return {self.column: "text"}

    @property
    def target_kinds(self) -> dict[str, str]:
        return self.input_kinds

    @property
    def options(self) -> tuple[str, ...]:
        return ()

    @property
    def text_input(self) -> TextInput:
        return self.text

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        for scored in self._score(data, engine, settings, blank_lines=True):
            rows, found = scored.rows, scored.likelihood
            sums = np.bincount(rows.owners(), found.log_probs, len(rows))
            worst = np.lexsort((found.log_probs, rows.owners()))[rows.offsets[:-1]]
            columns = {
                "log_prob": rounded(sums),
                "mean_log_prob": rounded(sums / rows.lengths),
                "min_log_prob": rounded(found.log_probs[worst].astype(np.float64)),
                "surprising_token": pl.Series(self._spell(scored, worst), dtype=pl.String),
            }
            if self.sequence == "line":
                columns["next_token"] = self._names.gather(found.next_tokens)
                columns["next_prob"] = rounded(np.exp(found.next_log_probs.astype(np.float64)))
            given = scored.table.frame.drop(pl.selectors.list()) if scored.table.group else scored.table.frame
            yield Predicted(given, pl.DataFrame(columns), row_for_row=scored.table.group is None)

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        totals, rows = Totals(), 0
        # Between independent lines, a blank one is only spacing, which training leaves out too.
        for scored in self._score(data, engine, settings, blank_lines=self.sequence == "document"):
            self.add(totals, scored.texts, scored.sequences, scored.likelihood)
            rows += len(scored.table)
        if not rows:
            raise DataError("The data has no rows, so there is nothing to score.")
        return self.report(totals, rows)

    def add(self, totals: Totals, lines: list[str], sequences: Ragged, found: Likelihood) -> None:
        totals.model += float(found.log_probs.sum(dtype=np.float64))
        totals.baseline += float(self.baseline.log_probs(sequences).sum())
        totals.tokens += len(sequences.values)
        totals.characters += sum(map(len, lines)) + len(lines)
        totals.unknown += int(np.isin(sequences.values, unknown_ids(self.text.tokenizer)).sum())

    def report(self, totals: Totals, rows: int) -> dict[str, Any]:
        metrics = totals.scores(totals.model)
        report = {
            "kind": "text",
            "rows": rows,
            "unit": "lines",
            "metric": "perplexity",
            "shown": list(metrics),
            "metrics": metrics,
            "baselines": {self.baseline.name: totals.scores(totals.baseline)},
        }
        return {"rows": rows, "targets": {self.column: report}}

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        table = next(self.read(data, settings))
        steps = in_pieces(teacher(self._encode(table, False)[3]), _SAMPLE_STEPS)
        return Encoded({"teacher": steps.take(np.arange(min(most, len(steps))))})

    def stream(self, engine: Engine) -> TextStream:
        return TextStream(engine, self.text.tokenizer, carries=self.sequence == "document")

    def generate(self, engine: Engine, settings: Settings) -> Iterator[str]:
        return self.stream(engine).write(settings)

    def read(self, data: Any, settings: Settings) -> Iterator[Table]:
        if self.layout is None:
            return read_inputs(data, settings, self.column)
        options = replace(reading_options(settings, (self.column,)), lines=self.column)
        return iter([grouped(read_table(data, options), self.layout)])

    def _score(self, data: Any, engine: Engine, settings: Settings, *, blank_lines: bool) -> Iterator[_Scored]:
        state, last_origin, is_frame = None, None, hasattr(data, "columns")
        for table in self.read(data, settings):
            if not blank_lines:
                cells = cell_lines(table, self.column, running=False)
                table = table.take([row for row, [line] in enumerate(cells) if line.strip()])
            texts, lines, rows, sequences = self._encode(table, is_frame)
            origins = [table.origins[number] for number in table.origin_numbers[[0, -1] if len(table) else []]]
            goes_on = last_origin in origins[:1] and self._runs_on(origins[0], is_frame)
            found = likelihood(engine, sequences, unknown_ids(self.text.tokenizer), state if goes_on else None)
            state, last_origin = found.state, origins[-1] if origins else None
            yield _Scored(table, texts, lines, rows, sequences, found)

    def _runs_on(self, origin: Origin, is_frame: bool) -> bool:
        """The rows of a file or a frame continue each other. The values of a list may be anybody's."""
        return self.sequence == "document" and (is_frame or bool(origin.name))

    def _encode(self, table: Table, is_frame: bool) -> tuple[list[str], Ragged, Ragged, Ragged]:
        running = self.sequence == "document"
        cells = cell_lines(table, self.column, running=running)
        keep_spacing = running and isinstance(self.text.tokenizer, CharTokenizer)
        texts = [clean(line, keep_spacing=keep_spacing) for cell in cells for line in cell]
        lines = encode_lines(self.text.tokenizer, texts)
        rows = Ragged(lines.values, lines.offsets[np.cumsum([0, *map(len, cells)])])
        files = table.origin_numbers
        runs_on = np.array([self._runs_on(origin, is_frame) for origin in table.origins])[files]
        edges = np.ones(len(table) + 1, bool)
        edges[1:-1] = ~runs_on[1:] | (files[1:] != files[:-1])
        return texts, lines, rows, Ragged(lines.values, rows.offsets[edges])

    def _spell(self, scored: _Scored, places: np.ndarray) -> list[str]:
        tokens, tokenizer = scored.lines.values[places], self.text.tokenizer
        names = self._names.gather(tokens).to_list()
        for row in np.flatnonzero(
            np.isin(tokens, unknown_ids(tokenizer)) | np.array(["\ufffd" in n for n in names], bool)
        ):
            line = int(np.searchsorted(scored.lines.offsets, places[row], side="right")) - 1
            names[row] = spelled(tokenizer, scored.texts[line], places[row] - scored.lines.offsets[line])
        return names

    @cached_property
    def _names(self) -> pl.Series:
        return pl.Series([token_name(self.text.tokenizer, token) for token in range(len(self.text.tokenizer.pieces))])


def grouped(table: Table, layout: LongLayout | None) -> Table:
    """A long table's events as a row for each sequence. Lines of events are that already."""
    if layout is None or (table.frame.width == 1 and layout.group):
        return table
    return layout.sequences(table, ())


def cell_lines(table: Table, column: str, *, running: bool) -> list[list[str]]:
    """Each row's lines. Only running text has more than one."""
    cells = as_text(table, table.frame.columns[0] if table.frame.width == 1 else table.column(column, "the input"))
    cells = (cells.list.join(" ") if cells.dtype == pl.List else cells).fill_null("")
    if not running:
        return [[cell] for cell in cells.to_list()]
    return cells.str.replace_all(r"\r\n?", "\n").str.strip_suffix("\n").str.split("\n").to_list()
