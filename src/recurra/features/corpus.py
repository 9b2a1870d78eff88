"""Many texts as one array of characters, so that tokens and n-grams are spans found without a Python loop."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from recurra.sequences import slices_within

# Small enough for a corpus's working arrays to stay in the processor's cache.
_CHUNK_CHARACTERS = 1 << 16
# Stored models depend on these: changing one changes every n-gram's id.
_BASE, _MIX, _SALT = 0x9E3779B97F4A7C15, np.uint64(0xD6E8FEB86659FD93), np.uint64(0xC2B2AE3D27D4EB4F)

_SPACE, _LETTER, _SYMBOL, _JOINER = 1, 2, 3, 4
_classes = np.zeros(0x110000, np.uint8)  # filled as characters are met


def normalize(text: str) -> str:
    """NFC with single spaces. NFKC would turn `ㅋㅋㅠㅠ` into other characters."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def given_offsets(text: str) -> list[tuple[int, int]]:
    """For each character of `normalize(text)`, the span of `text` that it came from."""
    spans: list[tuple[int, int]] = []
    for word in re.finditer(r"\S+", text):
        if spans:
            spans.append((spans[-1][1], word.start()))
        start = word.start()
        for end in range(start + 1, word.end() + 1):
            cluster = unicodedata.normalize("NFC", text[start:end])
            if end == word.end() or not _composes(cluster, text[end]):
                spans += [(start, end)] * len(cluster)
                start = end
    return spans


def _composes(cluster: str, character: str) -> bool:
    return unicodedata.combining(character) > 0 or len(unicodedata.normalize("NFC", cluster + character)) <= len(
        cluster
    )


@dataclass(frozen=True)
class Spans:
    """Stretches of a corpus's characters, in order."""

    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray

    def __getitem__(self, which: np.ndarray) -> "Spans":
        return Spans(self.starts[which], self.ends[which], self.rows[which])


class Corpus:
    """Normalised texts, each with a space on both sides so that an n-gram can tell the edge of a word."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        self.text = "".join([f" {text} " for text in texts])
        self.codes = _code_points(self.text)
        sizes = np.array([len(text) + 2 for text in texts], np.int64)
        self.row_starts = sizes.cumsum() - sizes
        self.row_of = np.arange(len(texts)).repeat(sizes)

    def characters(self) -> Spans:
        inside = np.ones(len(self.codes), bool)
        inside[self.row_starts] = inside[self.row_starts - 1] = False
        starts = np.flatnonzero(inside)
        return Spans(starts, starts + 1, self.row_of[starts])

    def words(self, *, split_symbols: bool) -> Spans:
        """Runs between spaces. With `split_symbols`, each mark or emoji stands alone, but `don't` stays whole."""
        classes = _classify(self.codes)
        solid = classes != _SPACE
        letter = solid
        if split_symbols:
            letter = classes == _LETTER
            letter[1:-1] |= (classes[1:-1] == _JOINER) & letter[:-2] & letter[2:]
        apart = ~(letter[1:] & letter[:-1])
        starts, ends = np.flatnonzero(solid[1:] & apart) + 1, np.flatnonzero(solid[:-1] & apart) + 1
        return Spans(starts, ends, self.row_of[starts])

    def phrases(self, spans: Spans, size: int, salt: int) -> np.ndarray:
        """A hash of the `size` spans that end with each one. Near a row's start, it stands for how the row opens."""
        earlier = np.arange(len(spans.starts)) - (size - 1)
        inside = (earlier >= 0) & (spans.rows[np.maximum(earlier, 0)] == spans.rows)
        starts = np.where(inside, spans.starts[np.maximum(earlier, 0)], self.row_starts[spans.rows])
        return self.hashes(starts, spans.ends, salt)

    def strings(self, spans: Spans) -> list[str]:
        return [self.text[start:end] for start, end in zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)]

    def hashes(self, starts: np.ndarray | slice, ends: np.ndarray | slice, salt: int | np.ndarray) -> np.ndarray:
        """A stable 32-bit hash of each span's lower-cased characters. `salt` keeps kinds of n-gram apart."""
        sums, inverse_powers = self._prefix_sums
        hashed = (sums[ends] - sums[starts]) * inverse_powers[starts]
        if not isinstance(salt, int) or salt:
            hashed += np.array(salt, np.uint64, ndmin=1) * _SALT
        hashed *= _MIX
        hashed >>= 32
        return hashed.astype(np.uint32)

    @cached_property
    def _prefix_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """A polynomial hash of every prefix, modulo 2**64, from which any span's hash takes constant time."""
        # U+0130 is the one character whose lower case is longer than itself.
        lowered = _code_points(self.text.replace("İ", "I").lower())
        powers, inverse_powers = _powers(len(lowered).bit_length())
        sums = np.zeros(len(lowered) + 1, np.uint64)
        (lowered * powers[: len(lowered)]).cumsum(out=sums[1:])
        return sums, inverse_powers


def corpora(texts: Sequence[str]) -> Iterator[Corpus]:
    """Normalised `texts` in consecutive parts of bounded size."""
    for part in slices_within(np.array([len(text) + 2 for text in texts]), _CHUNK_CHARACTERS):
        yield Corpus(texts[part])


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


@cache
def _powers(bits: int) -> tuple[np.ndarray, np.ndarray]:
    def powers_of(base: int) -> np.ndarray:
        return np.cumprod(np.full(1 << bits, base, np.uint64))

    return powers_of(_BASE), powers_of(pow(_BASE, -1, 2**64))


def _classify(codes: np.ndarray) -> np.ndarray:
    for code in set(codes[_classes[codes] == 0].tolist()):
        if chr(code) in " '’_-":
            _classes[code] = _SPACE if chr(code) == " " else _JOINER
        else:
            _classes[code] = _SYMBOL if unicodedata.category(chr(code))[0] in "PS" else _LETTER
    return _classes[codes]
