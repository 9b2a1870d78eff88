"""Character, word and subword tokenizers. Id 0 is padding in all of them."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import sentencepiece

from recurra.errors import SettingsError
from recurra.features.corpus import Corpus, Spans, corpora
from recurra.notes import note
from recurra.sequences import Ragged, runs
from recurra.stored import stored

PADDING, UNKNOWN = "<pad>", "<unk>"
# Marks a piece that continues a word. No token can start with a space, so it never clashes with one.
CONTINUES = " "
_BYTES = 256
_LONGEST_PIECE = 24
_SUBWORD_SAMPLE_CHARACTERS = 6_000_000


@stored("char_tokenizer")
@dataclass(frozen=True)
class CharTokenizer:
    """A step a character. One that is not in the vocabulary is spelled in UTF-8 bytes, so nothing is lost."""

    characters: str

    unit: ClassVar[str] = "character"

    @classmethod
    def fit(cls, texts: Sequence[str], size: int) -> Self:
        counts = np.zeros(0x110000, np.int64)
        for corpus in corpora(texts):
            np.add.at(counts, corpus.codes, 1)
        seen = np.flatnonzero(counts)
        commonest = seen[np.argsort(-counts[seen], kind="stable")]
        least = 1 + _BYTES + min(len(seen), _BYTES // 2)
        if size < least:
            note(f"Bytes and the commonest characters need {least} tokens, so the vocabulary grows to that.")
        return cls("".join(map(chr, commonest[: max(size, least) - 1 - _BYTES])))

    @cached_property
    def pieces(self) -> list[str]:
        return [PADDING, *(f"<0x{byte:02X}>" for byte in range(_BYTES)), *self.characters]

    def split(self, corpus: Corpus) -> tuple[np.ndarray, Spans]:
        spans = corpus.characters()
        ids = self._ids[corpus.codes[spans.starts]]
        unknown = np.flatnonzero(ids == 0)
        if len(unknown):
            spelled = [character.encode() for character in corpus.strings(spans[unknown])]
            widths = np.ones(len(ids), np.int64)
            widths[unknown] = [len(spelling) for spelling in spelled]
            source = np.repeat(np.arange(len(ids)), widths)
            ids, spans = ids[source], spans[source]
            ids[ids == 0] = np.frombuffer(b"".join(spelled), np.uint8).astype(np.int32) + 1
        return ids, spans

    def decode(self, ids: Sequence[int]) -> str:
        parts = [bytes([i - 1]) if i <= _BYTES else self.pieces[i].encode() for i in ids if i]
        return b"".join(parts).decode(errors="replace")

    @cached_property
    def _ids(self) -> np.ndarray:
        ids = np.zeros(0x110000, np.int32)
        ids[[ord(character) for character in self.characters]] = np.arange(1 + _BYTES, len(self.pieces))
        return ids


@stored("word_tokenizer")
@dataclass(frozen=True)
class WordTokenizer:
    """A step a word. With pretrained pieces among `words`, an unlisted word is split into the longest of them."""

    words: list[str]
    split_symbols: bool

    unit: ClassVar[str] = "word"

    @classmethod
    def fit(cls, texts: Sequence[str], size: int, *, split_symbols: bool) -> Self:
        counts = count_words(texts, split_symbols=split_symbols)
        # Words seen once stay out, so that the unknown word is trained. On a few lines that would leave nothing.
        min_count = 2 if counts.total() > 1000 else 1
        return cls([word for word, count in counts.most_common(size - 2) if count >= min_count], split_symbols)

    @cached_property
    def pieces(self) -> list[str]:
        return [PADDING, UNKNOWN, *self.words]

    def split(self, corpus: Corpus) -> tuple[np.ndarray, Spans]:
        spans = corpus.words(split_symbols=self.split_symbols)
        words, known = corpus.strings(spans), self._ids.get
        ids = np.array([known(word) or known(word.lower(), 1) for word in words], np.int32)
        unknown = np.flatnonzero(ids == 1)
        if not self._has_pieces or not len(unknown):
            return ids, spans
        splits = [self.split_word(words[index]) for index in unknown]
        widths = np.ones(len(ids), np.int64)
        widths[unknown] = [len(parts) for parts in splits]
        source = np.repeat(np.arange(len(ids)), widths)
        ids, spans = ids[source], spans[source]
        places = runs((np.cumsum(widths) - widths)[unknown], widths[unknown])
        ids[places], starts, ends = np.array(list(itertools.chain.from_iterable(splits))).T
        spans.starts[places], spans.ends[places] = spans.starts[places] + starts, spans.starts[places] + ends
        return ids, spans

    def split_word(self, word: str) -> list[tuple[int, int, int]]:
        """The id, start and end of each piece, longest first. What no piece matches is one unknown token."""
        parts, start = [], 0
        while start < len(word):
            mark = CONTINUES if start else ""
            for end in range(min(len(word), start + _LONGEST_PIECE), start, -1):
                piece = mark + word[start:end]
                if found := self._ids.get(piece) or self._ids.get(piece.lower()):
                    break
            else:
                found, end = 1, len(word)
            parts.append((found, start, end))
            start = end
        return parts

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces[i] for i in ids if i).replace(" " + CONTINUES, "")

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, start=2)}

    @cached_property
    def _has_pieces(self) -> bool:
        return any(word.startswith(CONTINUES) for word in self.words)


@stored("subword_tokenizer")
@dataclass(frozen=True)
class SubwordTokenizer:
    """SentencePiece. Our ids are its ids plus one, since a user's model need not reserve one for padding."""

    model: np.ndarray  # the serialised model's bytes

    unit: ClassVar[str] = "subword"

    @classmethod
    def fit(cls, texts: Sequence[str], size: int) -> Self:
        sample = texts[:: 1 + sum(map(len, texts)) // _SUBWORD_SAMPLE_CHARACTERS]
        needed = len(set("".join(sample))) + _BYTES + 3
        if size < needed:
            size = needed + needed // 4
            note(f"The text's characters alone need {needed:,} tokens, so the vocabulary grows to {size:,}.")
        # SentencePiece skips long lines, and needs at least one that is not empty.
        lines = [text[start : start + 1000] for text in sample for start in range(0, len(text), 1000)] or ["."]
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=size - 1,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
        tokenizer = cls(np.frombuffer(model.getvalue(), np.uint8))
        if len(tokenizer.pieces) < size:
            note(f"The text has only {len(tokenizer.pieces):,} subwords, so the vocabulary shrinks from {size:,}.")
        return tokenizer

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            tokenizer = cls(np.frombuffer(path.read_bytes(), np.uint8))
            if len(tokenizer.pieces) < 2:
                raise RuntimeError("it has no pieces")
        except (OSError, RuntimeError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a SentencePiece model"
            raise SettingsError(f"Cannot read --tokenizer {path}: {cause}. Give the .model file.") from error
        return tokenizer

    @cached_property
    def pieces(self) -> list[str]:
        return [PADDING, *self._processor.id_to_piece(list(range(self._processor.vocab_size())))]

    def ids(self, texts: Sequence[str]) -> Ragged:
        rows = self._processor.encode(list(texts), num_threads=1)
        return Ragged.from_lengths(np.fromiter(itertools.chain.from_iterable(rows), np.int32) + 1, [*map(len, rows)])

    def split(self, corpus: Corpus) -> tuple[np.ndarray, Spans]:
        encoded = [self._processor.encode(text, return_type="offset_mapping") for text in corpus.texts]
        ids = np.fromiter(itertools.chain.from_iterable(row["ids"] for row in encoded), np.int32)
        edges = np.fromiter((edge for row in encoded for span in row["offsets"] for edge in span), np.int64)
        rows = np.repeat(np.arange(len(encoded)), [len(row["ids"]) for row in encoded])
        starts, ends = edges.reshape(-1, 2).T + corpus.row_starts[rows] + 1
        # A piece that starts a word includes the space before it.
        starts = np.minimum(starts + (corpus.codes[starts] == ord(" ")), ends)
        return ids + 1, Spans(starts, ends, rows)

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode([int(i) - 1 for i in ids if i])

    @cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model.tobytes())


Tokenizer = CharTokenizer | WordTokenizer | SubwordTokenizer


def token_ids(tokenizer: Tokenizer, corpus: Corpus) -> Ragged:
    """Each text's tokens without their places, which for subwords take longer to find than the tokens do."""
    if isinstance(tokenizer, SubwordTokenizer):
        return tokenizer.ids(corpus.texts)
    ids, spans = tokenizer.split(corpus)
    return Ragged.from_owners(ids, spans.rows, len(corpus.texts))


def count_words(texts: Sequence[str], *, split_symbols: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for corpus in corpora(texts):
        counts.update(corpus.strings(corpus.words(split_symbols=split_symbols)))
    return counts
