"""Splits raw text into tokens, the way that a tagged corpus does."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Self

from recurra.features.corpus import given_offsets, normalize
from recurra.stored import stored

Span = tuple[int, int]

_ADDRESS = re.compile(
    r"(?:https?://|www\.)[!-~]*[A-Za-z0-9/=#]|[\w.+-]{1,64}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+", re.ASCII
)
# Over a text whose letters are `a`, digits 0, accents and skin tones `j`, and zero-width joiners `z`.
_PIECE = re.compile(r"(?:0[.,:/](?=0)|[a0]['’_](?=[a0])|[a0][jz]*)+|(\S)(?:\1|j|z\S?)*")
_CLITIC = re.compile(r"(?i)(?<=\w)(?:n['’]t|['’](?:s|re|ve|ll|d|m))$")
_MOST_PIECES = 8
_SAMPLE_TOKENS = 300_000


@stored("splitter")
@dataclass(frozen=True)
class Splitter:
    characters: bool  # each character is a token
    spaces: bool  # and so is a space
    attached: str  # symbols that the corpus mostly leaves on their words
    wholes: list[str]  # tokens with punctuation inside, such as U.S.
    clitics: bool  # whether don't is do and n't

    @classmethod
    def fit(cls, tokens: Sequence[str]) -> Self:
        tokens = tokens[:_SAMPLE_TOKENS]
        counts = Counter(tokens)
        if are_characters(counts):
            return cls(True, " " in counts, "", [], False)
        balance: Counter[str] = Counter()
        clitics = 0
        for token, count in counts.items():
            for symbol in {character for character in token if _kind(character) not in "a0jz'’ "}:
                balance[symbol] += count if token.strip(symbol) else -count
            clitics += count * (bool(_CLITIC.fullmatch(f"a{token}", 1)) - bool(_CLITIC.search(token)))
        splitter = cls(False, False, "".join(sorted(+balance)), [], clitics > 0)
        neighbours = Counter(pairwise(tokens))
        wholes = []
        for token, count in counts.items():
            pieces = [] if token.isalnum() or count < 2 else [token[a:b] for a, b in splitter._pieces(token)]
            if 1 < len(pieces) <= _MOST_PIECES and count > neighbours[pieces[0], pieces[1]]:
                wholes.append(token)
        return cls(False, False, splitter.attached, wholes, splitter.clitics)

    def split(self, text: str) -> tuple[list[str], list[Span]]:
        """The tokens, in NFC, and their places in `text` as it is given."""
        plain = normalize(text)
        if self.characters:
            spans = [(place, place + 1) for place, character in enumerate(plain) if self.spaces or character != " "]
        else:
            spans = [span for word in re.finditer(r"\S+", plain) for span in self._split_word(word[0], word.start())]
        tokens = [plain[start:end] for start, end in spans]
        if plain != text:
            given = given_offsets(text)
            spans = [(given[start][0], given[end - 1][1]) for start, end in spans]
        return tokens, spans

    def _split_word(self, word: str, offset: int) -> list[Span]:
        if word.isalnum():
            return [(offset, offset + len(word))]
        pieces, spans = self._pieces(word), []
        first = 0
        while first < len(pieces):
            start = pieces[first][0]
            longer = range(min(len(pieces), first + _MOST_PIECES) - 1, first, -1)
            last = next((last for last in longer if word[start : pieces[last][1]] in self._wholes), first)
            end, first = pieces[last][1], last + 1
            clitic = _CLITIC.search(word[start:end]) if self.clitics else None
            edges = [start, *([start + clitic.start()] if clitic else []), end]
            spans += [(offset + a, offset + b) for a, b in pairwise(edges)]
        return spans

    def _pieces(self, word: str) -> list[Span]:
        """Addresses, words, numbers, and runs of one symbol."""
        kinds = "".join(["a" if character in self.attached else _kind(character) for character in word])
        pieces, start = [], 0
        for address in _ADDRESS.finditer(word):
            pieces += [*(piece.span() for piece in _PIECE.finditer(kinds, start, address.start())), address.span()]
            start = address.end()
        return pieces + [piece.span() for piece in _PIECE.finditer(kinds, start)]

    @cached_property
    def _wholes(self) -> frozenset[str]:
        return frozenset(self.wholes)


def are_characters(counts: Counter[str]) -> bool:
    return sum(count for token, count in counts.items() if len(token) == 1) > 0.99 * counts.total()


@cache
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if character == "\u200d":
        return "z"
    if category[0] == "M" or "\U0001f3fb" <= character <= "\U0001f3ff":
        return "j"
    return character if category[0] in "PSZ" else "0" if category[0] == "N" else "a"
