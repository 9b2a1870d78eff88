"""A tagger of text: parts of speech, or entities."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recurra.batching import Encoded
from recurra.data.conll import LINES, PLACES, annotated, as_conll, is_conll, is_conll_name
from recurra.data.options import reading_options
from recurra.data.reading import read_chunks, read_table
from recurra.data.steps import Steps
from recurra.data.table import Table, listing
from recurra.data.text import series_text, split_into_lists
from recurra.data.writing import write_table, write_text
from recurra.engine import Engine
from recurra.errors import DataError
from recurra.features.labels import read_labels, rounded
from recurra.features.tokens import EARLIER, TokenInput, Tokens
from recurra.notes import note
from recurra.scoring.entities import find_entities
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.stepwise.architecture import StepwiseArchitecture
from recurra.tasks.stepwise.running import require_causal, run_steps
from recurra.tasks.stepwise.sentences import (
    Sentences,
    find_targets,
    find_tokens,
    is_long,
    is_split,
    named_lists,
    raw_sentences,
    tagged_steps,
)
from recurra.tasks.stepwise.tags import Tags
from recurra.tasks.streams import Stream
from recurra.tasks.task import Predicted, Task

_CHUNK_SENTENCES = 5000
_TABLE_SUFFIXES = (".csv", ".jsonl", ".parquet", ".xlsx")


@stored("text_tagger")
@dataclass(frozen=True)
class TextTagger(Task):
    group: str | None  # with `time`, how a table with a token a row is laid out
    time: str | None
    inputs: TokenInput
    targets: list[Tags]
    architecture: StepwiseArchitecture
    seen: np.ndarray  # a hash of each training sentence, which `--init-from` must not validate on

    @property
    def input_kinds(self) -> dict[str, str]:
        return {self.inputs.column: "text"}

    @property
    def target_kinds(self) -> dict[str, str]:
        return {target.column: "label" for target in self.targets}

    @property
    def output_names(self) -> dict[str, list[str]]:
        return {target.column: target.output_names for target in self.targets}

    @property
    def options(self) -> tuple[str, ...]:
        return ("all_probs",)

    @property
    def text_input(self) -> Any:
        return self.inputs

    @property
    def causal(self) -> bool:
        return not self.architecture.bidirectional

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        for chunk in self._chunks(self.read(data, settings)):
            yield self._predict(chunk, engine, settings)

    def write(self, data: Any, engine: Engine, settings: Settings, out: Path | None) -> None:
        """CoNLL comes back as CoNLL, unless `out` is named like another format."""
        tables = self.read(data, settings)
        first = next(tables)
        chunks = self._chunks(itertools.chain([first], tables))
        suffix = out.suffix.lower() if out else ""
        if is_conll_name(suffix) or (is_conll(first) and suffix not in _TABLE_SUFFIXES):
            settings.refuse(["all_probs"], "to CoNLL output, which holds tags only")
            write_text((text for chunk in chunks for text in self._as_conll(chunk, engine)), out)
        else:
            write_table((self._predict(chunk, engine, settings).frame() for chunk in chunks), out)

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        parts: dict[str, list[pl.DataFrame]] = {}
        sentences = tokens = 0
        for table in self.read(data, settings, *self.target_kinds):
            found = find_targets(table, list(self.target_kinds))
            found = found or {table.column(self.targets[0].column, "a target of the model"): ""}
            steps = tagged_steps(table, self.inputs.column, found, self.group, self.time)
            sentences, tokens = sentences + len(steps), tokens + len(steps.table)
            for target, _, decided in self.decide(steps, engine):
                if target.column in found.values():
                    parts.setdefault(target.column, []).append(outcomes(target, decided, steps, self.inputs.column))
        reports = {}
        for target in self.targets:
            if target.column in parts and (rows := pl.concat(parts[target.column]))["truth"].count():
                _check_tags(target, rows["truth"], table)
                reports[target.column] = report(target, rows)
        if not reports:
            raise DataError(
                f"{table.source} has no value in {listing(self.target_kinds)}, so there is nothing to score. "
                "Use `recurra predict`."
            )
        return {"rows": tokens, "sentences": sentences, "targets": reports}

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        steps = self.sentences(next(self.read(data, settings))).steps
        return self.inputs.encode(Tokens.read(steps.take(np.arange(min(most, len(steps)))), self.inputs.column))

    def stream(self, engine: Engine) -> Stream:
        require_causal(self.architecture)
        return TextStream(self, engine)

    def read(self, data: Any, settings: Settings, *also: str) -> Iterator[Table]:
        options = reading_options(settings, (self.inputs.column, *also))
        options = replace(options, conll=True, lines=None if also else self.inputs.column)
        if self.group:
            return iter([read_table(named_lists(data), options)])
        return read_chunks(named_lists(data), options, _CHUNK_SENTENCES)

    def sentences(self, table: Table, split: bool | None = None) -> Sentences:
        """Unless told, it finds out whether the table is `split` into tokens already."""
        column, own = self.inputs.column, find_tokens(table, self.inputs.column)
        if split is None:
            targets = list(find_targets(table, list(self.target_kinds)))
            numbered = all(word.isdigit() for word in self.inputs.tokenizer.words)
            split = is_long(table, own, self.group) or is_split(table, own, targets, numbered=numbered)
        if split:
            return Sentences(table, tagged_steps(table, column, {}, self.group, self.time))
        if self.group and own == column and table.frame.width > 1:
            table.column(self.group, "which names each sentence")
        if table.frame.columns == [column] and column != "text":
            table, own = table.rename({column: "text"}), "text"
        return raw_sentences(table, own, column, self.inputs.splitter)

    def decide(self, steps: Steps, engine: Engine) -> Iterator[tuple[Tags, np.ndarray, np.ndarray]]:
        outputs = run_steps(engine, self.inputs.encode(Tokens.read(steps, self.inputs.column)), self.architecture)
        for target, logits in zip(self.targets, by_tags(self.targets, outputs["network"]), strict=True):
            yield target, logits, target.decide(logits, steps, causal=self.causal)

    def _chunks(self, tables: Iterator[Table]) -> Iterator[Sentences]:
        """All are read as the first is, so that their predictions have the same columns."""
        split = None
        for table in tables:
            chunk = self.sentences(table, split)
            split = chunk.texts is None
            yield chunk

    def _predict(self, sentences: Sentences, engine: Engine, settings: Settings) -> Predicted:
        steps, columns = sentences.steps, []
        if sentences.spans is not None:
            columns.append(steps.lists(steps.table.frame[self.inputs.column].alias("tokens")))
            columns.append(pl.Series("offsets", sentences.spans, pl.List(pl.List(pl.Int64))))
        for target, logits, decided in self.decide(steps, engine):
            output = target.output(logits, decided, all_probs=bool(settings.all_probs))
            columns += steps.as_given(output).get_columns()
            if target.scheme and steps.rows is None:
                columns.append(self._entities(sentences, *output[:2]).alias(f"{target.column}_entities"))
        return Predicted(sentences.given.frame.drop(LINES, PLACES, strict=False), pl.DataFrame(columns))

    def _entities(self, sentences: Sentences, tags: pl.Series, probabilities: pl.Series) -> pl.Series:
        """`start` and `end` count characters in raw text, and tokens otherwise."""
        steps = sentences.steps
        starts, ends, types = find_entities(tags, steps.positions == 0)
        owners = steps.ragged(steps.positions).owners()[starts]
        chances, tokens = probabilities.to_numpy(), series_text(steps.table.frame[self.inputs.column])
        words, between = tokens.fill_null(" ").to_list(), "" if self.inputs.splitter.characters else " "
        found = []
        for owner, start, end, kind in zip(
            owners.tolist(), starts.tolist(), ends.tolist(), types.tolist(), strict=True
        ):
            first, last = start - int(steps.starts[owner]), end - int(steps.starts[owner])
            if sentences.texts is None or sentences.spans is None:
                text = between.join(words[start:end])
            else:
                first, last = sentences.spans[owner][first][0], sentences.spans[owner][last - 1][1]
                text = sentences.texts[owner][first:last]
            found.append((text, kind, first, last, float(rounded(chances[start:end].min()))))
        schema = {"text": pl.String, "type": pl.String, "start": pl.Int64, "end": pl.Int64, "prob": pl.Float64}
        entities = pl.DataFrame(found, schema, orient="row").to_struct()
        return split_into_lists(entities, pl.Series(np.bincount(owners, minlength=len(steps))))

    def _as_conll(self, sentences: Sentences, engine: Engine) -> Iterator[str]:
        steps = sentences.steps
        tags = [
            steps.lists(target.spell(decided).alias(target.column)) for target, _, decided in self.decide(steps, engine)
        ]
        if is_conll(sentences.given):
            return annotated(sentences.given, pl.DataFrame(tags))
        tokens = series_text(steps.table.frame[self.inputs.column]).fill_null(" ").str.replace_all(r"\s", " ")
        return as_conll(pl.DataFrame([steps.lists(tokens), *tags]))


class TextStream(Stream):
    """Takes a sentence a token at a time."""

    def __init__(self, task: TextTagger, engine: Engine) -> None:
        self._task = task
        memory = {"before": np.zeros(EARLIER, np.uint32), "states": np.full(len(task.targets), -1)}
        super().__init__(engine, engine.start(task.inputs.encode(_one(" ")).batch(np.arange(1))), memory)

    def step(self, x: Any) -> dict[str, Any]:
        if not isinstance(x, str):
            raise DataError(f"A step of this model is one token, as a string. Got {x!r:.60}.")
        task, token, memory = self._task, _one(x), self._memory
        batch = task.inputs.encode(token, memory["before"]).batch(np.arange(1))
        outputs, self._state = self._engine.step(batch, self._state)
        memory["before"] = np.append(memory["before"][1:], token.checksums)
        predicted: dict[str, Any] = {}
        for index, logits in enumerate(by_tags(task.targets, outputs["network"][0])):
            target, before = task.targets[index], memory["states"][index]
            decided = logits.argmax(axis=1)
            if target.scheme:
                rules = target.scheme.rules
                decided = (target.scores_of(logits) + (rules.first if before < 0 else rules.follows[before])).argmax(1)
                memory["states"][index] = decided[0]
                decided = target.scheme.as_written(decided, np.array([max(before, 0)]))
            predicted |= {column.name: column[0] for column in target.output(logits, decided, all_probs=False)}
        return predicted


def _one(token: str) -> Tokens:
    return Tokens.of(pl.Series([token]), np.ones(1, np.int64))


def by_tags(targets: Sequence[Tags], outputs: np.ndarray) -> list[np.ndarray]:
    return np.split(outputs, np.cumsum([target.width for target in targets])[:-1], axis=1)


def outcomes(target: Tags, decided: np.ndarray, steps: Steps, tokens: str) -> pl.DataFrame:
    """What `report` needs of each step."""
    truth, usual = read_labels(steps.table, target.column), target.lexicon.tag(Tokens.read(steps, tokens))
    return pl.DataFrame({"truth": truth, "said": target.spell(decided), "usual": usual, "first": steps.positions == 0})


def report(target: Tags, rows: pl.DataFrame) -> dict[str, Any]:
    return target.report(rows["truth"], rows["said"], rows["usual"].to_numpy(), rows["first"].to_numpy())


def _check_tags(target: Tags, truth: pl.Series, table: Table) -> None:
    known = truth.is_in([*target.field.classes, *(target.scheme.spellings if target.scheme else ())])
    if not known.any():
        raise DataError(
            f"{table.source} has tags such as {listing(truth.drop_nulls().unique(maintain_order=True), 3)}, and the "
            f"model knows {listing(target.field.classes, 3)}. Name its fields with --columns, with {target.column} "
            "for the one to score."
        )
    if missing := truth.null_count():
        note(f"{missing:,} tokens have no {target.column!r} and are not scored for it.")
    if unseen := int((~known).sum()):
        note(f"{unseen:,} tokens have a {target.column!r} that training never saw. They count as wrong.")
