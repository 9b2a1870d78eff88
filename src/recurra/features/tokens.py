"""Text that comes as tokens. A step is a token's id, the ids of what it looks like, and its spelling."""

import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from recurra.batching import Encoded
from recurra.data.scratch import in_parts, joined
from recurra.data.steps import Steps
from recurra.data.text import series_text
from recurra.features.corpus import Corpus, normalize
from recurra.features.hash_index import HashIndex
from recurra.features.splitting import Splitter, are_characters
from recurra.features.text import Token
from recurra.features.tokenizers import CharTokenizer, Tokenizer, WordTokenizer, token_ids
from recurra.sequences import Ragged
from recurra.stored import stored

SPELLED_LETTERS, PIECES, CONTEXT_PIECES = 14, 4, 12
EARLIER = 2  # earlier tokens that a step's n-grams reach back to

_MOST_NGRAMS, _MOST_LETTERS = 300_000, 2000
_AFFIXES = (1, 2, 3, 4)
_FIRST_SYLLABLE, _SYLLABLE_COUNT, _FINALS = 0xAC00, 11_172, 28
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Tokens:
    """Sentences. Most tokens repeat, so features are worked out for each distinct one."""

    distinct: list[str]
    ids: Ragged  # places in `distinct`
    _looks: dict[bool, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, tokens: pl.Series, lengths: np.ndarray) -> Self:
        plain = series_text(tokens).cast(pl.String).str.normalize("NFC").str.strip_chars().replace("", None)
        plain = plain.fill_null(" ")
        distinct = plain.unique(maintain_order=True)
        ids = plain.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).to_numpy()
        return cls(distinct.to_list(), Ragged.from_lengths(ids, lengths))

    @classmethod
    def read(cls, steps: Steps, column: str) -> Self:
        return cls.of(steps.table.frame[column], steps.lengths)

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(dict(zip(self.distinct, np.bincount(self.ids.values).tolist(), strict=True)))

    @cached_property
    def checksums(self) -> np.ndarray:
        """A stable hash of each step's token."""
        return np.array([zlib.crc32(token.encode()) for token in self.distinct], np.uint32)[self.ids.values]

    @property
    def are_characters(self) -> bool:
        return are_characters(self.counts)

    def looks(self, characters: bool) -> np.ndarray:
        """[distinct, kinds of n-gram]: hashes, with 0 where a token has none."""
        if characters not in self._looks:
            self._looks[characters] = _looks(self.distinct, affixes=not characters)
        return self._looks[characters]

    def in_order(self) -> list[str]:
        return [self.distinct[index] for index in self.ids.values.tolist()]


@stored("tokens")
@dataclass(frozen=True)
class TokenInput:
    column: str
    splitter: Splitter
    tokenizer: WordTokenizer
    ngrams: HashIndex | None
    letters: str  # the alphabet of spellings; empty where tokens are not spelled
    pretrained: WordTokenizer | None  # the pieces that have a pretrained vector
    context: Tokenizer | None = None  # a language model's

    @classmethod
    def fit(
        cls,
        column: str,
        tokens: Tokens,
        size: int,
        pretrained: WordTokenizer | None,
        splitter: Splitter | None = None,
        *,
        plain: bool,
    ) -> Self:
        """A `plain` input is one id a step."""
        splitter = splitter or Splitter.fit(tokens.in_order())
        # Words seen once stay out, so that the unknown word is trained. On a few lines that would leave nothing.
        least = 2 if len(tokens.ids.values) > 1000 else 1
        words = [word for word, count in tokens.counts.most_common(size - 2) if count >= least]
        ngrams, letters = None, ""
        if not plain:
            hashes = tokens.looks(splitter.characters)[tokens.ids.values]
            hashes = np.hstack([hashes, _phrases(tokens, None)]) if splitter.characters else hashes
            ngrams, _ = HashIndex.fit(hashes[hashes > 0], min_count=2, max_size=_MOST_NGRAMS)
        if not plain and not splitter.characters:
            used = Counter(unicodedata.normalize("NFD", "".join(tokens.distinct)))
            letters = "".join(letter for letter, count in used.most_common(_MOST_LETTERS) if count >= least)
        return cls(column, splitter, WordTokenizer(words, split_symbols=False), ngrams, letters, pretrained)

    @property
    def table_size(self) -> int:
        """Rows of the embedding: the tokens, then the n-grams."""
        return len(self.tokenizer.pieces) + (len(self.ngrams) if self.ngrams else 0)

    def tokenize(self, text: str) -> list[Token]:
        tokens, spans = self.splitter.split(text)
        return [Token(self._word_ids.get(token, 1), *span) for token, span in zip(tokens, spans, strict=True)]

    def encode(self, tokens: Tokens, before: np.ndarray | None = None) -> Encoded:
        """`before` holds the checksums of the `EARLIER` tokens that the sentences continue, the latest last."""
        distinct, which = tokens.distinct, tokens.ids.values
        tables = {"tokens": np.array([self._word_ids.get(token, 1) for token in distinct], np.int32)[:, None]}
        phrases = None
        if self.ngrams is not None:
            characters = self.splitter.characters
            tables["tokens"] = np.hstack([tables["tokens"], self._ngram_ids(tokens.looks(characters))])
            phrases = self._ngram_ids(_phrases(tokens, before)) if characters else None
        if self.letters:
            tables["spellings"] = self._spell(distinct)
        if self.pretrained:
            pieces = (self.pretrained.split_word(token[:100]) for token in distinct)
            tables["pieces"] = _padded(([piece[0] for piece in parts[:PIECES]] for parts in pieces), PIECES)
        if self.context:
            tables["context"] = self._in_pieces(self.context, distinct)

        def steps(name: str, part: slice) -> np.ndarray:
            own = tables[name].take(which[part], axis=0)
            return np.hstack([own, phrases[part]]) if name == "tokens" and phrases is not None else own

        columns = {name: joined(steps(name, part) for part in in_parts(len(which))) for name in tables}
        return Encoded({name: tokens.ids.with_values(values) for name, values in columns.items()})

    def _ngram_ids(self, hashes: np.ndarray) -> np.ndarray:
        assert self.ngrams is not None
        found = self.ngrams.lookup(hashes)
        return (found + (len(self.tokenizer.pieces) - 1)) * ((hashes > 0) & (found > 0))

    def _in_pieces(self, tokenizer: Tokenizer, tokens: list[str]) -> np.ndarray:
        # A model of characters knows that a word has ended once it has read the space.
        after = " " * (isinstance(tokenizer, CharTokenizer) and not self.splitter.characters)
        pieces = token_ids(tokenizer, Corpus([(normalize(token) or " ") + after for token in tokens]))
        return _padded((pieces[row][-CONTEXT_PIECES:].tolist() for row in range(len(tokens))), CONTEXT_PIECES)

    def _spell(self, tokens: list[str]) -> np.ndarray:
        """Hangul is spelled in its letters, not in syllables. A long token keeps its start and its end."""
        head, spelled = SPELLED_LETTERS // 3, [unicodedata.normalize("NFD", token) for token in tokens]
        cut = [own[:head] + own[head - SPELLED_LETTERS :] if len(own) > SPELLED_LETTERS else own for own in spelled]
        codes = np.array(cut, f"U{SPELLED_LETTERS}").view(np.uint32).reshape(-1, SPELLED_LETTERS)
        inside = np.arange(SPELLED_LETTERS) < np.array([*map(len, cut)], np.int64)[:, None]
        return np.maximum(self._letter_ids[codes], inside) * inside

    @cached_property
    def _word_ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.tokenizer.words, start=2)}

    @cached_property
    def _letter_ids(self) -> np.ndarray:
        ids = np.zeros(sys.maxunicode + 1, np.int32)
        ids[[*map(ord, self.letters)]] = 2 + np.arange(len(self.letters))
        return ids


def _padded(rows: Iterable[list[int]], width: int) -> np.ndarray:
    return np.array([row + [0] * (width - len(row)) for row in rows], np.int32).reshape(-1, width)


def _phrases(tokens: Tokens, before: np.ndarray | None) -> np.ndarray:
    """[steps, EARLIER]: hashes of each token together with the one before it, the two before it, and so on."""
    before = np.zeros(EARLIER, np.uint32) if before is None else before
    positions = np.arange(len(tokens.ids.values)) - np.repeat(tokens.ids.offsets[:-1], tokens.ids.lengths)
    mixed, phrases = tokens.checksums.astype(np.uint64), []
    for back in range(1, EARLIER + 1):
        earlier = np.where(positions >= back, np.roll(tokens.checksums, back), before[np.minimum(positions - back, -1)])
        mixed = (mixed * _MIX + earlier) * _MIX
        phrases.append((mixed >> np.uint64(32)).astype(np.uint32))
    return np.column_stack(phrases)


def _looks(tokens: Sequence[str], *, affixes: bool) -> np.ndarray:
    corpus = Corpus(tokens)
    starts = corpus.row_starts + 1
    sizes = np.array([len(token) for token in tokens], np.int64)
    ends = starts + sizes
    # A Hangul syllable's final consonant is often an ending of its own, as in 가, 간, 갈 and 갔.
    places = corpus.codes - np.uint32(_FIRST_SYLLABLE)  # wraps round below the first
    finals, is_hangul = places % _FINALS, places < _SYLLABLE_COUNT

    def stem(last: np.ndarray) -> np.ndarray:
        return corpus.hashes(starts, last, salt=corpus.codes[last] - finals[last]) * is_hangul[last]

    def ending(first: np.ndarray) -> np.ndarray:
        return corpus.hashes(first + 1, ends, salt=100 + finals[first]) * is_hangul[first]

    kinds = [_shapes(tokens), corpus.hashes(starts, ends, salt=2), stem(ends - 1), ending(ends - 1)]
    for size in _AFFIXES if affixes else ():
        inner, outer = np.minimum(starts + size, ends), np.maximum(ends - size, starts)
        kinds.append(corpus.hashes(starts, inner, salt=3) * (sizes >= size))
        kinds.append(corpus.hashes(outer, ends, salt=4) * (sizes >= size))
        if size < _AFFIXES[-1]:
            kinds.append(stem(inner - 1) * (sizes > size))
        if size > 1:
            # Korean stacks its endings, so those before the last count too.
            stacked = is_hangul[outer] & (sizes > size)
            kinds += [corpus.hashes(outer, np.minimum(outer + span, ends), salt=5) * stacked for span in (1, 2)]
        if size == 2:
            kinds.append(ending(outer) * (sizes > 1))
    return np.column_stack(kinds)


def _shapes(tokens: Sequence[str]) -> np.ndarray:
    """`McDonald's` is `LuLlLuLlLlPoLl`: its characters' categories, no more than two in a row."""
    heads = [token[:40] for token in tokens]
    categories = {ord(character): unicodedata.category(character) for character in set("".join(heads))}
    kinds = [head.translate(categories) for head in heads]
    shapes = {kind: zlib.crc32(re.sub(r"(..)\1{2,}", r"\1\1", kind).encode()) for kind in set(kinds)}
    return np.array([shapes[kind] for kind in kinds], np.uint32)
