"""The language models' baseline: interpolated Kneser-Ney n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from recurra.sequences import Ragged
from recurra.stored import stored

_DISCOUNT = 0.75
# Stored models depend on this.
_MIX = np.uint64(0x9E3779B97F4A7C15)


@stored("ngram_table")
@dataclass(frozen=True)
class _Table:
    hashes: np.ndarray  # rising
    logs: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, values: np.ndarray) -> Self:
        return cls(hashes, np.log(values).astype(np.float16))

    def get(self, hashes: np.ndarray, otherwise: float) -> np.ndarray:
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, np.exp(self.logs[places].astype(np.float64)), otherwise)


@stored("ngram_model")
@dataclass(frozen=True)
class NgramModel:
    """For each order from 1: the n-grams' discounted probabilities, and what each context leaves to the order below."""

    vocabulary: int
    ngrams: list[_Table]
    contexts: list[_Table]

    @classmethod
    def fit(cls, sequences: Ragged, vocabulary: int, order: int) -> Self:
        ngrams, contexts, counted = [], [], np.arange(len(sequences.values))
        for context, ngram in reversed(list(_hashes(sequences, order))):
            hashes, first, counts = np.unique(ngram[counted], return_index=True, return_counts=True)
            # The order below counts each of these once: it is asked only how likely a token is in a new context.
            counted = counted[first]
            context_hashes, owners, kinds = np.unique(context[counted], return_inverse=True, return_counts=True)
            totals = np.bincount(owners, counts)
            ngrams.append(_Table.of(hashes, (counts - _DISCOUNT) / totals[owners]))
            contexts.append(_Table.of(context_hashes, _DISCOUNT * kinds / totals))
        return cls(vocabulary, ngrams[::-1], contexts[::-1])

    @property
    def name(self) -> str:
        return f"{len(self.ngrams)}-gram"

    def log_probs(self, sequences: Ragged) -> np.ndarray:
        probabilities = np.full(len(sequences.values), 1 / self.vocabulary)
        orders = zip(_hashes(sequences, len(self.ngrams)), self.ngrams, self.contexts, strict=True)
        for (context, ngram), ngrams, contexts in orders:
            probabilities = ngrams.get(ngram, 0) + contexts.get(context, 1) * probabilities
        return np.log(probabilities)


def _hashes(sequences: Ragged, order: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each order, 32-bit hashes of every token's context, and of the two together. Token 0 precedes a sequence."""
    tokens = sequences.values.astype(np.uint64) + np.uint64(1)
    places = np.arange(len(tokens)) - np.repeat(sequences.offsets[:-1], sequences.lengths)
    context = np.zeros(len(tokens), np.uint64)
    for back in range(1, order + 1):
        yield (
            (context >> np.uint64(32)).astype(np.uint32),
            (_mixed(~context, tokens) >> np.uint64(32)).astype(np.uint32),
        )
        context = _mixed(context, np.where(places >= back, np.roll(tokens, back), np.uint64(1)))


def _mixed(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ tokens) * _MIX
    return (hashes ^ (hashes >> np.uint64(29))) * _MIX
