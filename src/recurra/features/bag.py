"""A text as TF-IDF weights of its character and word n-grams, for the linear model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recurra.features.corpus import Corpus, corpora
from recurra.features.hash_index import HashIndex
from recurra.features.sparse import Sparse
from recurra.features.text import Script
from recurra.sequences import Ragged
from recurra.stored import stored

_LONG_TEXT = 500
_BEFORE_ALL, _AFTER_ALL = np.array([[-1], [np.iinfo(np.int64).max]])


class BagKind(NamedTuple):
    unit: str
    sizes: list[int]
    norm: float


def usual_bags(texts: Sequence[str], script: Script) -> list[BagKind]:
    long_texts = sum(map(len, texts)) > _LONG_TEXT * len(texts)
    return {
        # A Korean word with its endings is rarely seen twice, so words count for less there.
        "syllables": [BagKind("char", [1, 2, 3], 1.0), BagKind("word", [1, 2], 0.5)],
        "words": [BagKind("char", [4] if long_texts else [3, 4, 5], 1.0), BagKind("word", [1, 2, 3], 1.0)],
        "letters": [BagKind("char", [1, 2, 3, 4, 5], 1.0)],
        "symbols": [BagKind("symbol", [1, 2, 3], 1.0)],
    }[script]


@stored("ngram_bag")
@dataclass(frozen=True)
class NgramBag:
    """Either the character n-grams or the word n-grams of one column. Each row's weights have length `norm`."""

    column: str
    unit: str  # "char", "word", or "symbol" for words that keep their punctuation
    sizes: list[int]
    norm: float
    index: HashIndex
    idf: np.ndarray

    @classmethod
    def fit_all(cls, column: str, texts: Sequence[str], units: Sequence[BagKind], max_size: int) -> list[Self]:
        bags = []
        for unit, sizes, norm in units:
            hashes = np.concatenate([_count(corpus, unit, sizes)[1] for corpus in corpora(texts)])
            min_count = 1 if len(hashes) < max_size // len(units) else 2
            index, counts = HashIndex.fit(hashes, min_count=min_count, max_size=max_size // len(units))
            idf = np.log((1 + len(texts)) / (1 + counts)) + 1
            bags.append(cls(column, unit, sizes, norm, index, idf.astype(np.float16)))
        return bags

    @property
    def width(self) -> int:
        return len(self.index)

    def encode(self, corpus: Corpus) -> Sparse:
        rows, hashes, counts = _count(corpus, self.unit, self.sizes)
        ids = self.index.lookup(hashes)
        [kept] = ids.nonzero()
        rows, ids = rows[kept], ids[kept] - 1
        values = (1 + np.log(counts[kept], dtype=np.float32)) * self.idf[ids]
        norms = (np.sqrt(np.bincount(rows, values * values)) / self.norm).astype(np.float32)
        return Sparse(Ragged.from_owners(ids, rows, len(corpus.texts)), values / norms[rows], self.width)


def encode_bags(bags: Sequence[NgramBag], texts: Sequence[str]) -> list[Sparse]:
    """A column's bags, which share the work of hashing its characters."""
    parts = [[bag.encode(corpus) for bag in bags] for corpus in corpora(texts)]
    return [Sparse.stacked(blocks) for blocks in zip(*parts, strict=True)]


def _count(corpus: Corpus, unit: str, sizes: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's distinct n-grams: the row, the hash and the number of times."""
    keys = [(rows << 32) | hashes for rows, hashes in _ngrams(corpus, unit, sizes)]
    # `np.unique`, less its preparations, which take longer than the sorting of one sentence's n-grams.
    ordered = np.concatenate([_BEFORE_ALL, *keys, _AFTER_ALL])
    ordered.sort()
    [lasts] = (ordered[1:] != ordered[:-1]).nonzero()
    distinct = ordered[lasts[1:]]
    return distinct >> 32, distinct.astype(np.uint32), lasts[1:] - lasts[:-1]


def _ngrams(corpus: Corpus, unit: str, sizes: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if unit == "char":
        for size in sizes:
            count = max(0, len(corpus.codes) - size + 1)
            rows = corpus.row_of[:count]
            inside = rows == corpus.row_of[size - 1 :]
            yield rows[inside], corpus.hashes(slice(0, count), slice(size, size + count), salt=0)[inside]
    else:
        words = corpus.words(split_symbols=unit == "word")
        for size in sizes:
            yield words.rows, corpus.phrases(words, size, salt=size)
