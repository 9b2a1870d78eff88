"""From plain text, or a table's column, to a language model's lesson."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from recurra.batching import Encoded
from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.scratch import in_parts
from recurra.data.table import Table
from recurra.engines.pytorch import TorchEngine
from recurra.errors import DataError
from recurra.features.corpus import normalize
from recurra.features.text import TextInput, detect_script
from recurra.features.tokenizers import CharTokenizer
from recurra.features.written import clean, encode_lines, in_pieces, teacher
from recurra.notes import note, warn
from recurra.pipeline.generative import recipe
from recurra.pipeline.generative.columns import only_column
from recurra.pipeline.generative.fitting import Lesson, new_network
from recurra.pipeline.generative.running_text import Windows, is_running, split_passages
from recurra.pipeline.holdout import FLATTERED, hashes_of, seen_after, seen_before, split_unseen
from recurra.pipeline.run import Run
from recurra.pipeline.tokenizing import fit_written_tokenizer, usual_written_tokens
from recurra.scoring.ngrams import NgramModel
from recurra.sequences import Ragged
from recurra.tasks.generative.language import LanguageTask, cell_lines, grouped
from recurra.tasks.generative.likelihood import Totals, likelihood
from recurra.tasks.generative.reading import TEXT, is_plain
from recurra.tasks.whole import LongLayout
from recurra.training.batches import Shuffled
from recurra.training.trainer import Validate

_OPTIONS = (
    "input",
    "target",
    "ignore",
    "group",
    "time_column",
    "sequence",
    "window",
    "tokens",
    "vocab_size",
    "tokenizer",
)
_FEWEST_CHARACTERS = 20
_SAMPLE_ROWS = 4000
_BASELINE_TOKENS = 2_000_000
# Running text is validated as this many readers' shares at once, each at least this long.
_VALID_STREAMS, _LEAST_STREAM = 32, 1500


class LanguageJob:
    def __init__(self, run: Run, data: Any, valid_data: Any) -> None:
        run.allow_options(*_OPTIONS)
        self._run, self._parent, settings = run, run.parent_task(LanguageTask), run.settings
        named = list(dict.fromkeys([*(settings.input or ()), *(settings.target or ())]))
        options = replace(reading_options(settings, tuple(named)), lines=named[0] if named else TEXT)
        self._layout = self._parent.layout if self._parent else None
        if settings.group or settings.time_column:
            self._layout, options = LongLayout(settings.group, settings.time_column), replace(options, lines=None)
        table = read_table(data, options)
        others = [*(settings.ignore or ()), *filter(None, [settings.group, settings.time_column])]
        self._column = only_column(table, named, "--input", others, "text")
        table = grouped(table, self._layout)
        raw = list(self._cell_lines(table, running=True))
        if not any(count >= _FEWEST_CHARACTERS for count in accumulate(len(line.strip()) for line in raw)):
            raise DataError(f"{table.source} has too little text to learn from. Give at least a few lines.")
        first = table.take(np.arange(min(len(table), _SAMPLE_ROWS)))
        sample = list(map(normalize, self._cell_lines(first, running=True)))
        self._script = detect_script(list(filter(None, sample)) or [""])
        self._running = settings.sequence == "document" if settings.sequence else self._infer(table, sample)
        usual = "word" if self._layout else usual_written_tokens(raw, self._script, language=True)
        self._tokens = settings.tokens or usual
        characters = isinstance(self._parent.text.tokenizer, CharTokenizer) if self._parent else self._tokens == "char"
        self._keep_spacing = self._running and characters and not settings.tokenizer

        self._all = self._lines(table, raw)
        del table, raw
        self._hashes = hashes_of(line.lower().encode() for line in self._all)
        if valid_data is not None:
            self._train, self._valid = self._all, self._lines(grouped(read_table(valid_data, options), self._layout))
        else:
            self._train, self._valid = split_passages(self._all) if self._running else self._split_lines()
        if not any(self._valid):
            raise DataError("There is no text to validate on. Give more lines that differ, or a --valid file.")
        if self._parent and (self._running or valid_data is not None):
            self._warn_if_seen()
        self.spare_rows = len(self._valid) if valid_data is None else 0
        meaning = "document (running text, whose state carries over)" if self._running else "line (each on its own)"
        note(f"Sequence: {meaning}. --sequence sets it.")
        note(f"Lines: {len(self._train):,} to train on, {len(self._valid):,} to validate on")

    def lesson(self, validated: recipe.Choices | None) -> Lesson:
        run, lines = self._run, self._all if validated else self._train
        tokenizer = (
            self._parent.text.tokenizer if self._parent else fit_written_tokenizer(run.settings, lines, self._tokens)
        )
        encoded, characters = encode_lines(tokenizer, lines), isinstance(tokenizer, CharTokenizer)
        tokens, size = encoded.values, len(tokenizer.pieces)
        choices = validated or recipe.for_language(
            run, len(tokens), len(lines), size, running=self._running, characters=characters
        )
        offsets = np.array([0, len(tokens)]) if self._running else encoded.offsets
        counted = Ragged(
            tokens[:_BASELINE_TOKENS], np.unique(offsets[: _BASELINE_TOKENS + 1].clip(max=_BASELINE_TOKENS))
        )
        task = LanguageTask(
            TextInput([self._column], self._script, tokenizer, None),
            "document" if self._running else "line",
            NgramModel.fit(counted, size, 5 if characters else 3),
            recipe.architecture(run, choices, size, None),
            self._layout,
            seen_after(run, self._hashes),
        )
        batches: Any = partial(Windows, tokens, choices.batch_size, choices.window, run.seed)
        if not self._running:
            data = Encoded({"teacher": in_pieces(teacher(encoded), choices.window)})
            batches = Shuffled(data, size=choices.batch_size, seed=run.seed, device=run.device)
        return Lesson(task, choices, new_network(run, task, tokens), len(lines), batches, Encoded({"tokens": tokens}))

    def validator(self, lesson: Lesson) -> Validate:
        sequences, engine = self._valid_sequences(lesson), TorchEngine(lesson.network)

        def validate() -> tuple[float, dict[str, float]]:
            loss = -float(likelihood(engine, sequences, []).log_probs.mean(dtype=np.float64))
            return loss, {"valid_loss": loss, "valid_perplexity": math.exp(min(loss, 700))}

        return validate

    def report(self, lesson: Lesson) -> dict[str, Any]:
        assert isinstance(lesson.task, LanguageTask)
        sequences, totals = self._valid_sequences(lesson), Totals()
        lesson.task.add(totals, self._valid, sequences, likelihood(TorchEngine(lesson.network), sequences, []))
        return lesson.task.report(totals, len(self._valid))

    def _valid_sequences(self, lesson: Lesson) -> Ragged:
        lines = encode_lines(lesson.task.text_input.tokenizer, self._valid)
        if not self._running:
            return lines
        streams = int(np.clip(len(lines.values) // _LEAST_STREAM, 1, _VALID_STREAMS))
        edges = np.searchsorted(lines.offsets, np.arange(streams + 1) * len(lines.values) // streams)
        return Ragged(lines.values, np.unique(lines.offsets[edges]))

    def _infer(self, table: Table, sample: list[str]) -> bool:
        if self._parent:
            return self._parent.sequence == "document"
        if self._layout:
            return False
        # The rows of a table are strangers, but a cell of many lines is a document.
        return is_running(sample, self._script) if is_plain(table) else len(sample) > 5 * min(len(table), _SAMPLE_ROWS)

    def _lines(self, table: Table, raw: list[str] | None = None) -> list[str]:
        """`raw` holds the table's lines as running text, if they are at hand."""
        found = raw if raw and self._running else self._cell_lines(table, running=self._running)
        lines = [clean(line, keep_spacing=self._keep_spacing) for line in found]
        return lines if self._running else list(filter(None, lines))

    def _cell_lines(self, table: Table, *, running: bool) -> Iterator[str]:
        for part in in_parts(len(table)):
            rows = table.take(np.arange(part.start, part.stop))
            yield from chain.from_iterable(cell_lines(rows, self._column, running=running))

    def _split_lines(self) -> tuple[list[str], list[str]]:
        strata, seen = np.zeros(len(self._all), np.int64), seen_before(self._run)
        train, valid = split_unseen(self._hashes, strata, seen, self._run.split_seed)
        return [self._all[row] for row in train], [self._all[row] for row in valid]

    def _warn_if_seen(self) -> None:
        hashes = hashes_of(line.lower().encode() for line in self._valid if line).astype(np.uint32)
        if np.isin(hashes, seen_before(self._run)).mean() > 0.9:
            warn(FLATTERED)
