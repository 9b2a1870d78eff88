"""Translation and captions: a text is written for each input."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from recurra import limits
from recurra.architecture import DecoderArchitecture
from recurra.batching import Encoded, sorted_batches
from recurra.data.options import reading_options
from recurra.data.reading import read_chunks
from recurra.data.table import Table
from recurra.decoding.beam import Hypothesis, Search
from recurra.decoding.repeats import longest_runs
from recurra.engine import Engine
from recurra.errors import DataError, SettingsError
from recurra.features.images import ImageInput
from recurra.features.text import TextInput, read_texts
from recurra.features.tokenizers import Tokenizer
from recurra.features.written import encode_lines, teacher, unknown_ids
from recurra.scoring.texts import text_scores
from recurra.settings import Settings
from recurra.stored import stored
from recurra.tasks.generative.pairs import Pairs, read_sides
from recurra.tasks.generative.reading import read_inputs
from recurra.tasks.task import Predicted, Task

_HYPOTHESES_A_BATCH, _BATCH_STEPS, _IMAGES_AT_ONCE = 256, 8192, 256
_SPARE_TOKENS = 10
_SAMPLES = 10
_LENGTH_BANDS = 4


@stored("output_limits")
@dataclass(frozen=True)
class Limits:
    """What training's outputs were like, which a search does not go far beyond."""

    longest: int
    ratio: float  # tokens out for a token in; 0 for images
    repeats: list[int]  # see `decoding.repeats`


@stored("conditional")
@dataclass(frozen=True)
class ConditionalTask(Task):
    source: TextInput | ImageInput
    target: str
    tokenizer: Tokenizer | None  # None: the source's, with which it shares the embedding
    limits: Limits
    beam: int
    length_penalty: float
    architecture: DecoderArchitecture
    seen: np.ndarray  # a hash of each training input

    @property
    def column(self) -> str:
        return self.source.column if isinstance(self.source, ImageInput) else self.source.columns[0]

    @property
    def reads_images(self) -> bool:
        return isinstance(self.source, ImageInput)

    @property
    def output_tokenizer(self) -> Tokenizer:
        return self.text_input.tokenizer

    @property
    def input_kinds(self) -> dict[str, str]:
        return {self.column: "image" if self.reads_images else "text"}

    @property
    def target_kinds(self) -> dict[str, str]:
        return {self.target: "text"}

    @property
    def options(self) -> tuple[str, ...]:
        files = ("media_dir",) if self.reads_images else ("target_file", "training_target_file")
        return ("beam", "length_penalty", "n_best", "training_data", *files)

    @property
    def text_input(self) -> TextInput:
        if isinstance(self.source, TextInput):
            return self.source
        assert self.tokenizer is not None
        return TextInput([], "words", self.tokenizer, None)

    def predict(self, data: Any, engine: Engine, settings: Settings) -> Iterator[Predicted]:
        for table in self.read(data, settings):
            lists = [found[: settings.n_best or 1] for found in self.search(table, engine, settings)]
            columns = [
                pl.Series(
                    f"{self.target}_{name}", [[value(*pair) for pair in found] for found in lists], pl.List(dtype)
                )
                for name, dtype, value in (
                    ("pred", pl.String, lambda text, _: text),
                    ("prob", pl.Float64, lambda _, found: float(f"{math.exp(found.log_prob):.6g}")),
                    ("score", pl.Float64, lambda _, found: round(found.score, 5)),
                )
            ]
            yield Predicted(table.frame, pl.DataFrame([c if settings.n_best else c.list.first() for c in columns]))

    def evaluate(self, data: Any, engine: Engine, settings: Settings) -> dict[str, Any]:
        pairs, nearest = self.read_pairs(data, settings.target_file, settings, "--target-file"), None
        if settings.training_data is None:
            settings.refuse(["training_target_file"], "without --training-data")
        else:
            training = settings.training_data, settings.training_target_file
            nearest = self.read_pairs(*training, settings, "--training-target-file").nearest_answers(pairs)
        return self.score(pairs, engine, settings, nearest)

    def score(self, pairs: Pairs, engine: Engine, settings: Settings, nearest: list[str] | None) -> dict[str, Any]:
        """`nearest` is the answer of the nearest training input to each, where those are at hand."""
        outputs = [found[0][0] for found in self.search(pairs.table, engine, settings)]
        baselines = {} if nearest is None else {f"nearest_{'image' if self.reads_images else 'sentence'}": nearest}
        if isinstance(self.source, ImageInput):
            blank = Encoded({"image": np.full((1, self.source.side, self.source.side, 3), 255, np.uint8)})
            baselines["blank_image"] = [self._search(blank, engine, settings)[0][0][0]] * len(pairs)
        else:
            baselines["copy_of_input"] = pairs.sources
        shown = pairs.table.frame[self.column].cast(pl.String) if self.reads_images else pairs.sources
        picked = np.random.default_rng(0).permutation(len(pairs))[:_SAMPLES].tolist()
        metrics = text_scores(outputs, pairs.references)
        report = {
            "kind": "text",
            "rows": len(pairs),
            "unit": "images" if self.reads_images else "inputs",
            "metric": "chrf",
            "shown": list(metrics),
            "metrics": metrics,
            "baselines": {name: text_scores(texts, pairs.references) for name, texts in baselines.items()},
            "samples": [{"input": shown[i], "reference": pairs.references[i][0], "output": outputs[i]} for i in picked],
            "tables": {} if self.reads_images else _by_length(pairs, outputs),
        }
        return {"rows": len(pairs), "targets": {self.target: report}}

    def sample(self, data: Any, settings: Settings, most: int) -> Encoded:
        table = next(self.read(data, settings))
        table = table.take(np.arange(min(most, len(table))))
        found = table.find(self.target)
        texts = read_texts(table, found) if found else [""] * len(table)
        return self.encode(table) | Encoded({"teacher": teacher(encode_lines(self.output_tokenizer, texts))})

    def encode(self, table: Table) -> Encoded:
        table = table.with_columns_named([self.column], "the model's input")
        if isinstance(self.source, ImageInput):
            return Encoded({"image": self.source.encode(table)})
        return Encoded({"source": self.source.encode(read_texts(table, self.column))})

    def search(self, table: Table, engine: Engine, settings: Settings) -> list[list[tuple[str, Hypothesis]]]:
        """For each row, the distinct texts that the search found, best first."""
        if settings.n_best and settings.beam and settings.n_best > settings.beam:
            raise SettingsError(f"--n-best {settings.n_best} needs a --beam at least as wide.")
        results = []
        step = _IMAGES_AT_ONCE if self.reads_images else max(1, len(table))
        for start in range(0, len(table), step):
            part = table.take(np.arange(start, min(start + step, len(table))))
            encoded = self.encode(part)
            if encoded.longest > limits.PAIR_TOKENS:
                raise DataError(
                    f"{part.locate(int(encoded.costs.argmax()))} has {encoded.longest:,} tokens, and the limit for one "
                    f"input is {limits.PAIR_TOKENS:,}. Give a sentence or a paragraph a row."
                )
            results += self._search(encoded, engine, settings)
        return results

    def _search(self, encoded: Encoded, engine: Engine, settings: Settings) -> list[list[tuple[str, Hypothesis]]]:
        tokenizer = self.output_tokenizer
        search = Search(
            beam=settings.beam or max(self.beam, settings.n_best or 1),
            length_penalty=self.length_penalty if settings.length_penalty is None else settings.length_penalty,
            banned=unknown_ids(tokenizer),
        )
        caps = np.full(len(encoded), self.limits.longest)
        repeats = np.tile(self.limits.repeats, (len(encoded), 1))
        if not self.reads_images:
            source = encoded.ragged("source")
            caps = np.where(source.lengths, np.ceil(self.limits.ratio * source.lengths) + _SPARE_TOKENS, 0)
            caps = np.minimum(caps, 2 * np.maximum(self.limits.longest, source.lengths))
            repeats = np.maximum(repeats, longest_runs(source.with_values(source.values[:, 0])))
        results: list[Any] = [None] * len(encoded)
        size = max(1, _HYPOTHESES_A_BATCH // search.beam)
        for rows in sorted_batches(encoded.costs, np.arange(len(encoded)), size, _BATCH_STEPS):
            for row, found in zip(
                rows, search.run(engine, encoded.batch(rows), caps[rows], repeats[rows]), strict=True
            ):
                distinct: dict[str, Hypothesis] = {}
                for hypothesis in found[: None if settings.n_best else 1]:
                    distinct.setdefault(tokenizer.decode(hypothesis.tokens).strip(), hypothesis)
                results[row] = list(distinct.items())
        return results

    def read(self, data: Any, settings: Settings) -> Iterator[Table]:
        if self.reads_images:
            return read_chunks(data, reading_options(settings, (self.column,)), _IMAGES_AT_ONCE)
        return read_inputs(data, settings, self.column)

    def read_pairs(self, data: Any, target_file: Any, settings: Settings, option: str) -> Pairs:
        table = read_sides(data, target_file, settings, self.column, self.target, None if self.reads_images else option)
        return Pairs.of(table, self.column, self.target, images=self.reads_images)


def _by_length(pairs: Pairs, outputs: list[str]) -> Mapping[str, list[dict[str, Any]]]:
    """Scores for about each quarter of the inputs, by their words: a model without attention fails on long ones."""
    words = np.array([source.count(" ") + 1 for source in pairs.sources])
    bands = np.searchsorted(np.quantile(words, np.arange(1, _LENGTH_BANDS) / _LENGTH_BANDS), words)
    table = []
    for band in np.unique(bands):
        rows = np.flatnonzero(bands == band)
        scores = text_scores([outputs[row] for row in rows], [pairs.references[row] for row in rows])
        table.append({"words": f"{words[rows].min()} to {words[rows].max()}", "inputs": len(rows), **scores})
    return {"By the input's length": table} if len(table) > 1 else {}
