"""One input of any task: as the user gave it, and as the network takes it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any, TypeVar

import numpy as np
import polars as pl

from recurra.batching import Encoded
from recurra.data.table import Table
from recurra.data.text import series_text
from recurra.engine import END, Engine
from recurra.errors import DataError, SettingsError
from recurra.explanation.spans import Span, check_length
from recurra.features.text import TextInput, read_texts
from recurra.features.tokenizers import CharTokenizer, Tokenizer
from recurra.features.tokens import Tokens
from recurra.features.windows import History
from recurra.features.written import END_NAME, clean, encode_lines, teacher, token_name
from recurra.sequences import Ragged
from recurra.settings import Settings
from recurra.tasks.ahead import AheadTask, read_panel
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.generative.language import cell_lines
from recurra.tasks.stepwise.series import SeriesTagger, encode
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.task import Task
from recurra.tasks.whole import WholeTask

Chunk = TypeVar("Chunk")
_START_NAME = "(start)"


@dataclass(frozen=True)
class Example:
    table: Table  # one row, or for a tagger a row a step
    encoded: Encoded  # one row of what the network's `forward` takes
    texts: dict[str, str] = field(default_factory=dict)  # by column
    tokens: dict[str, list[Span]] = field(default_factory=dict)  # each step's place in that text
    # By the path of a recurrent layer, or of a module above it: what it reads at each step.
    steps: dict[str, list[str]] = field(default_factory=dict)
    output: str = ""  # what a decoder wrote for it


def read_example(task: Task, engine: Engine, data: Any, settings: Settings, row: int | None) -> Example:
    """`row` counts from 1, over what the task predicts for: rows, sentences, sequences, or a forecast's series."""
    if row is not None and (not isinstance(row, int) or row < 1):
        raise SettingsError(f"--row must be a whole number from 1. Got {row!r}.")
    return _read(task, engine, data, settings, (row or 1) - 1)


@singledispatch
def _read(task: Task, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    raise NotImplementedError(type(task))


@_read.register
def _whole(task: WholeTask, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    table = _row(task.read(data, settings, with_targets=False), index)
    table = table.with_columns_named(list(task.input_kinds), "an input of the model")
    texts = {column: _as_given(table, column) for column in task.inputs.text_columns}
    tokens = {column: _places(task.inputs.text, text) for column, text in texts.items()}
    cells = {column: read_texts(table, column) for column in texts}
    encoded = task.inputs.encode(table, cells, task.architecture.max_length)
    steps = {f"readers.{place}": _spelled(texts[column], tokens[column]) for place, column in enumerate(texts)}
    return Example(table, encoded, texts, tokens, steps)


@_read.register
def _sentence(task: TextTagger, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    chunks = map(task.sentences, task.read(data, settings))
    chunk, index = _find(chunks, index, "sentences", lambda chunk: len(chunk.steps))
    steps, column = chunk.steps.take(np.array([index])), task.inputs.column
    words = series_text(steps.table.frame[column]).cast(pl.String).fill_null(" ").to_list()
    if chunk.texts is not None and chunk.spans is not None:
        text, spans = chunk.texts[index], chunk.spans[index]
    else:
        between = "" if task.inputs.splitter.characters else " "
        ends = np.cumsum([len(word) + len(between) for word in words], dtype=int) - len(between)
        text, spans = (
            between.join(words),
            [(end - len(word), end) for word, end in zip(words, ends.tolist(), strict=True)],
        )
    if not words:
        raise DataError("The sentence is empty, so it has no step to look at. Give another.")
    check_length(text)
    encoded = task.inputs.encode(Tokens.read(steps, column))
    return Example(steps.table, encoded, {column: text}, {column: spans}, {"recurrent": words})


@_read.register
def _series(task: SeriesTagger, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    steps = _find([task.steps(task.read(data, settings), ())], index, "sequences")[0].take(np.array([index]))
    if not len(steps.table):
        raise DataError(f"{steps.table.source} has no rows. Give some steps of a series.")
    return Example(steps.table, encode(task.inputs, steps))


@_read.register
def _history(task: AheadTask, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    forecaster = task.forecaster
    table, panel = read_panel(data, settings, task.layout, forecaster.covariates)
    windows, _ = _find([forecaster.windows(History(panel), panel.ends, panel.ends)], index, "series")
    cut, sizes = windows.cut(np.array([index])), task.architecture
    arrays = forecaster.network_inputs(panel, cut, forecaster.linear.forecast(cut))
    past = [f"t-{back * sizes.segment}" for back in range(arrays["past"].shape[1], 0, -1)]
    future = [f"t+{ahead}" for ahead in range(0, sizes.horizon, sizes.future_segment)]
    return Example(table, Encoded(arrays), steps={"recurrent": past, "decoder": future})


@_read.register
def _line(task: LanguageTask, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    table = _row(task.read(data, settings), index)
    text = "\n".join(cell_lines(table, task.column, running=task.sequence == "document")[0])
    check_length(text)
    encoded, names = _taught(task.text.tokenizer, prompt_ids(task, text))
    return Example(table, encoded, {task.column: text}, {task.column: _places(task.text, text)}, {"decoder": names})


@_read.register
def _source(task: ConditionalTask, engine: Engine, data: Any, settings: Settings, index: int) -> Example:
    table = _row(task.read(data, settings), index).with_columns_named([task.column], "the model's input")
    texts = {} if task.reads_images else {task.column: _as_given(table, task.column)}
    output, found = task.search(table, engine, settings)[0][0]
    taught, names = _taught(task.output_tokenizer, found.tokens)
    example = Example(table, task.encode(table) | taught, texts, steps={"decoder": names}, output=output)
    if task.reads_images:
        return example
    spans = _places(task.text_input, texts[task.column])
    read = [*_spelled(texts[task.column], spans), END_NAME]
    return replace(example, tokens={task.column: spans}, steps=example.steps | {"encoder": read})


def prompt_ids(task: LanguageTask, text: str) -> list[int]:
    """The tokens of a text whose last line goes on."""
    running, tokenizer = task.sequence == "document", task.text.tokenizer
    keep_spacing = running and isinstance(tokenizer, CharTokenizer)
    lines = [clean(line, keep_spacing=keep_spacing) for line in (text.split("\n") if running else [text])]
    return encode_lines(tokenizer, lines).values[:-1].tolist()


def _taught(tokenizer: Tokenizer, tokens: list[int]) -> tuple[Encoded, list[str]]:
    """The decoder's input for a line, and a name for each step of it."""
    line = Ragged.from_rows([np.array([*tokens, END], np.int32)])
    # A lone byte of a character has no spelling, so it keeps its piece's name.
    names = [
        name if (name := token_name(tokenizer, token)) != "\ufffd" else tokenizer.pieces[token] for token in tokens
    ]
    return Encoded({"teacher": teacher(line)}), [_START_NAME, *names]


def _find(chunks: Iterable[Chunk], index: int, unit: str, count: Callable[[Any], int] = len) -> tuple[Chunk, int]:
    passed = 0
    for chunk in chunks:
        if index < passed + count(chunk):
            return chunk, index - passed
        passed += count(chunk)
    if not passed:
        raise DataError(f"The data has no {unit}, so there is nothing to look at.")
    raise DataError(f"--row {index + 1:,} is past the end of the data, which has {passed:,} {unit}. Lower it.")


def _row(tables: Iterable[Table], index: int) -> Table:
    table, index = _find(tables, index, "rows")
    return table.take([index])


def _as_given(table: Table, column: str) -> str:
    cell = table.frame[column]
    text = cell[0] or "" if cell.dtype == pl.String else read_texts(table, column)[0]
    check_length(text)
    return text


def _places(text_input: TextInput | None, text: str) -> list[Span]:
    assert text_input is not None
    return [(token.start, token.end) for token in text_input.tokenize(text)]


def _spelled(text: str, spans: list[Span]) -> list[str]:
    return [text[start:end] for start, end in spans]
