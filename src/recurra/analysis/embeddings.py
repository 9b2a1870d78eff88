"""Words as the model's embedding sees them."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import torch

from recurra.batching import Encoded
from recurra.data.table import quote
from recurra.engine import network_of
from recurra.engines.pytorch import to_tensors
from recurra.errors import DataError, SettingsError
from recurra.explanation.spans import check_length
from recurra.features.corpus import normalize
from recurra.features.text import read_texts
from recurra.features.tokenizers import CONTINUES, PADDING, UNKNOWN, count_words
from recurra.features.tokens import Tokens
from recurra.model import Model
from recurra.settings import Settings
from recurra.tasks.generative import ConditionalTask, LanguageTask
from recurra.tasks.generative.reading import read_inputs
from recurra.tasks.stepwise.text import TextTagger
from recurra.tasks.whole import WholeTask

MOST_CANDIDATES = 50_000
_AT_ONCE, _COMMON, _LONGEST_WORD = 1024, 1000, 100
_NO_WORD = re.compile(rf"{PADDING}|{UNKNOWN}|</?s>|<0x[0-9A-F]{{2}}>")
_STARTS_A_WORD = "▁"


class Embeddings:
    def __init__(self, model: Model) -> None:
        if model.task.text_input is None:
            raise SettingsError("This model reads and writes no text, so it has no word vectors.")
        self._task, self._text = model.task, model.task.text_input
        self._network: Any = network_of(model.engine, "Looking up word vectors")
        self._nameless = np.array([bool(_NO_WORD.fullmatch(piece)) for piece in self._text.tokenizer.pieces])

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """A row for each word: the mean of what the recurrent layers read for its steps."""
        if isinstance(words, str) or not words or not all(isinstance(word, str) for word in words):
            raise SettingsError(f"Give words as texts, in a list where there are several. Got {words!r:.60}.")
        for word in words:
            check_length(word)
        vectors = self._embed([normalize(word) for word in words])
        if len(unknown := np.flatnonzero(~vectors.any(axis=1))):
            raise DataError(
                f"The model knows no part of {quote(words[unknown[0]])}, so it has no vector. Try another word."
            )
        return vectors

    def similarity(self, words: Sequence[str]) -> pl.DataFrame:
        units = _unit(self.vectors(words))
        rows = dict(zip(words, (units @ units.T).astype(np.float64).round(6), strict=True))
        names = "word" + "_" * max((len(word) - 3 for word in words if word.rstrip("_") == "word"), default=0)
        return pl.DataFrame({names: list(words), **rows})

    def nearest(self, words: Sequence[str], count: int, among: Sequence[str] | None) -> list[pl.DataFrame]:
        """For each word, the most similar of the vocabulary's tokens, or of `among`."""
        if not isinstance(count, int) or count < 1:
            raise SettingsError(f"--count must be at least 1. Got {count!r}.")
        units = _unit(self.vectors(words))
        tokens, vectors = self._vocabulary if among is None else (list(among), self._embed(among))
        names, known, found = (
            pl.Series("token", tokens, pl.String),
            pl.Series(np.count_nonzero(vectors, axis=1)) > 0,
            [],
        )
        for word, similarities in zip(words, units @ _unit(vectors).T, strict=True):
            table = pl.DataFrame([names, pl.Series("similarity", similarities.astype(np.float64).round(6))])
            others = table.filter(known & (names.str.to_lowercase() != normalize(word).lower()))
            found.append(others.sort("similarity", descending=True, maintain_order=True).head(count))
        return found

    def notable(self, first: Sequence[str], among: Sequence[str] | None, count: int) -> list[str]:
        """Words worth a look: `first`, and then those common ones whose vectors training has made the longest."""
        first = [word for word in dict.fromkeys(map(normalize, first)) if any(map(str.isalpha, word))]
        common = [word for word in (among or self._vocabulary[0])[:_COMMON] if word.isalpha()]
        lengths = np.linalg.norm(self._embed([*first, *common]), axis=1)
        lengths[: len(first)] = np.where(lengths[: len(first)], np.inf, 0)
        ranked = [[*first, *common][at] for at in np.argsort(-lengths, kind="stable") if lengths[at]]
        return list(dict.fromkeys(ranked))[:count]

    def words_in(self, data: Any, settings: Settings) -> list[str]:
        """The words of the first part of some data, commonest first."""
        task = self._task
        if isinstance(task, TextTagger):
            counts = Tokens.read(task.sentences(next(task.read(data, settings))).steps, task.inputs.column).counts
        else:
            if isinstance(task, WholeTask):
                table, columns = next(task.read(data, settings, with_targets=False)), self._text.columns
            else:
                assert isinstance(task, LanguageTask | ConditionalTask)
                columns = self._text.columns or list(task.target_kinds)
                table = next(read_inputs(data, settings, columns[0]))
            table = table.with_columns_named(columns, "a text of the model")
            texts = [text for column in columns for text in read_texts(table, column)]
            counts = count_words(texts, split_symbols=self._text.script != "symbols")
        return [
            word
            for word, _ in counts.most_common(MOST_CANDIDATES)
            if any(map(str.isalnum, word)) and len(word) <= _LONGEST_WORD
        ]

    @cached_property
    def _vocabulary(self) -> tuple[list[str], np.ndarray]:
        """A piece that continues a word is marked ##, and has only its own row of the table."""
        pieces = self._text.tokenizer.pieces
        marks_starts = (
            any(piece.startswith(_STARTS_A_WORD) for piece in pieces) and self._text.tokenizer.unit == "subword"
        )
        ids = [at for at in np.flatnonzero(~self._nameless) if pieces[at].strip(_STARTS_A_WORD + " ")]
        inner = np.array(
            [
                not pieces[at].startswith(_STARTS_A_WORD) if marks_starts else pieces[at].startswith(CONTINUES)
                for at in ids
            ],
            bool,
        )
        words = [pieces[at].lstrip(_STARTS_A_WORD + CONTINUES) for at in ids]
        vectors = self._network.embedding.weight.detach()[ids].cpu().numpy()
        vectors[~inner] = self._embed([word for word, continues in zip(words, inner, strict=True) if not continues])
        return ["##" * bool(continues) + word for word, continues in zip(words, inner, strict=True)], vectors

    @torch.no_grad()
    def _embed(self, words: Sequence[str]) -> np.ndarray:
        """Zeros for a word of which the model knows nothing."""
        table = self._network.embedding.weight
        vectors = np.zeros((len(words), table.shape[1]), np.float32)
        for start in range(0, len(words), _AT_ONCE):
            encoded = self._encode(words[start : start + _AT_ONCE])
            ids = encoded.ragged("tokens")
            ids = ids.with_values(ids.values.copy())  # mapped ones are read-only
            encoded |= Encoded({"tokens": ids})
            # What stands for any unknown word says nothing of this one.
            ids.values[self._nameless[ids.values[:, 0]], 0] = 0
            if isinstance(self._task, TextTagger):
                padded = self._network.embed(to_tensors(encoded.batch(np.arange(len(ids))), table.device))[0].cpu()
                steps = padded[np.arange(padded.shape[1]) < ids.lengths[:, None]]
            else:
                given = torch.as_tensor(ids.values, device=table.device)
                steps = torch.nn.functional.embedding_bag(given, table, mode="sum", padding_idx=0).cpu()
            sums = torch.zeros(len(ids), table.shape[1]).index_add_(0, torch.from_numpy(ids.owners()), steps)
            vectors[start : start + _AT_ONCE] = sums.numpy() / ids.lengths.clip(1)[:, None]
        return vectors

    def _encode(self, words: Sequence[str]) -> Encoded:
        task = self._task
        if isinstance(task, TextTagger):
            split = [task.inputs.splitter.split(word)[0] for word in words]
            tokens = pl.Series([token for parts in split for token in parts], dtype=pl.String)
            return task.inputs.encode(Tokens.of(tokens, np.array([len(parts) for parts in split])))
        ids = self._text.encode(words)
        # A decoder's table serves both languages, and has no n-grams.
        return Encoded({"tokens": ids if isinstance(task, WholeTask) else ids.with_values(ids.values[:, :1])})


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
