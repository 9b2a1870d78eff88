"""Text columns: each step is a token's id followed by the ids of the n-grams that end with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from recurra.data.scratch import joined_rows
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.features.corpus import Corpus, Spans, corpora, given_offsets, normalize
from recurra.features.hash_index import HashIndex
from recurra.features.tokenizers import CharTokenizer, Tokenizer, WordTokenizer, token_ids
from recurra.sequences import Ragged
from recurra.stored import stored

# What the text is like: syllables that carry meaning (Hangul, Han, kana), spelled words, a log's symbols, or letters
# with no spaces (names, DNA).
Script = Literal["syllables", "words", "symbols", "letters"]

# Lengths in letters, and in syllables.
_PREFIXES, _SUFFIXES = ((3, 1), (4, 2), (6, 3)), ((2, 1), (3, 2))
_FIRST_EAST_ASIAN = 0x2E80
_FIRST_SYLLABLE, _SYLLABLE_COUNT, _FINALS = 0xAC00, 11_172, 28
_SYLLABLES = r"[\p{Hangul}\p{Han}\p{Hiragana}\p{Katakana}]"


class Token(NamedTuple):
    id: int
    start: int
    end: int


def read_texts(table: Table, column: str) -> list[str]:
    """A column's normalised texts. A list, such as a session's events, is read as one line."""
    cells = as_text(table, column)
    if cells.dtype == pl.List:
        cells = cells.list.join(" ")
    return [normalize(text) if text else "" for text in cells.to_list()]


def detect_script(texts: Sequence[str]) -> Script:
    sample = pl.Series([text[:2000] for text in texts[:: 1 + len(texts) // 2000]], dtype=pl.String)
    words = sample.str.split(" ").explode().drop_nulls()
    distinct = words.unique()
    coded = distinct.str.contains(r"[\d_/]").mean()
    if 4 * len(distinct) < len(words) and (isinstance(coded, float) and coded > 0.5):
        return "symbols"
    # A syllable says about as much as three letters. In a mix, reading by characters harms the other script less.
    syllables = int(sample.str.count_matches(_SYLLABLES).sum())
    if 3 * syllables > 0.5 * (int(sample.str.count_matches(r"\p{L}").sum()) - syllables):
        return "syllables"
    return "letters" if len(words) < 1.2 * len(sample) and 2 * len(distinct) > len(words) else "words"


@stored("text")
@dataclass(frozen=True)
class TextInput:
    """Every text column of a model. They share one tokenizer and one embedding."""

    columns: list[str]
    script: Script
    tokenizer: Tokenizer
    ngrams: HashIndex | None

    @classmethod
    def fit(cls, columns: list[str], texts: Sequence[str], script: Script, tokenizer: Tokenizer, ngrams: int) -> Self:
        """`ngrams` is the most n-grams to keep; 0 gives one id a step."""
        index = None
        if ngrams:
            found = [
                hashes[usable]
                for corpus in corpora(texts)
                for hashes, usable in _ngrams(corpus, tokenizer, tokenizer.split(corpus)[1])
            ]
            index, _ = HashIndex.fit(np.concatenate(found), min_count=2, max_size=ngrams)
        return cls(columns, script, tokenizer, index)

    @property
    def table_size(self) -> int:
        """Rows of the embedding: the tokens, then the n-grams."""
        return len(self.tokenizer.pieces) + (len(self.ngrams) if self.ngrams else 0)

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Ids of normalised texts, [steps, 1 + n-grams a step]; 0 stands for no n-gram."""
        return joined_rows(map(self._encode_corpus, corpora(texts)))

    def tokenize(self, text: str) -> list[Token]:
        """One text's steps, with offsets into the text as given."""
        ids, spans = self.tokenizer.split(Corpus([normalize(text)]))
        given = [(0, 0), *given_offsets(text), (len(text), len(text))]
        return [
            Token(token, given[start][0], max(given[start][0], given[end - 1][1]))
            for token, start, end in zip(ids.tolist(), spans.starts.tolist(), spans.ends.tolist(), strict=True)
        ]

    def _encode_corpus(self, corpus: Corpus) -> Ragged:
        if self.ngrams is None:
            tokens = token_ids(self.tokenizer, corpus)
            return tokens.with_values(tokens.values[:, None])
        ids, spans = self.tokenizer.split(corpus)
        slots = [ids]
        for hashes, usable in _ngrams(corpus, self.tokenizer, spans):
            found = self.ngrams.lookup(hashes)
            slots.append((found + (len(self.tokenizer.pieces) - 1)) * (usable & (found > 0)))
        return Ragged.from_owners(np.stack(slots, axis=1), spans.rows, len(corpus.texts))


def _ngrams(corpus: Corpus, tokenizer: Tokenizer, tokens: Spans) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each kind of n-gram, a hash a step and whether the step has one. None reaches past its step's end."""
    starts, ends = tokens.starts, tokens.ends
    if isinstance(tokenizer, CharTokenizer):
        first = corpus.row_starts[tokens.rows]
        for span in (2, 3):
            yield corpus.hashes(np.maximum(ends - span, first), ends, salt=0), ends - span >= first
        # A Hangul syllable without its final consonant, which is often an ending of its own, as in 가, 간, 갈 and 갔.
        codes = corpus.codes[starts]
        place = codes - np.uint32(_FIRST_SYLLABLE)  # wraps round below the first
        for before in (0, 1):
            yield corpus.hashes(starts - before, starts, salt=codes - place % _FINALS), place < _SYLLABLE_COUNT
        return
    yield corpus.phrases(tokens, 2, salt=1), np.ones(len(ends), bool)
    if isinstance(tokenizer, WordTokenizer) and not tokenizer.split_symbols:
        return
    yield corpus.hashes(starts, ends, salt=2), ends > starts
    in_syllables = corpus.codes[starts] >= _FIRST_EAST_ASIAN
    for letters, syllables in _PREFIXES:
        size = np.where(in_syllables, syllables, letters)
        yield corpus.hashes(starts, np.minimum(starts + size, ends), salt=3), ends - starts >= size
    for letters, syllables in _SUFFIXES:
        size = np.where(in_syllables, syllables, letters)
        yield corpus.hashes(np.maximum(ends - size, starts), ends, salt=4), ends - starts > size
