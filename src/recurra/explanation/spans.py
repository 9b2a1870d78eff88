"""The spans of a text that an explanation leaves out, one at a time."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recurra.errors import DataError, SettingsError

Span = tuple[int, int]

MOST_CHARACTERS = 20_000
# The text is read twice for each span, so a long one gets fewer and longer spans.
_MOST_SPANS, _CHARACTERS_TO_SPEND = 200, 300_000


def choose_spans(text: str, tokens: Sequence[Span], by: str | None) -> list[Span]:
    """The model's tokens, or the words that they make up, which is the default where a text has spaces."""
    if by not in (None, "word", "token"):
        raise SettingsError(f"--by must be one of: word, token. Got {by!r}.")
    words = by == "word" or (by is None and len(text.split()) > 1)
    spans: list[Span] = []
    for start, end in tokens:
        if not text[start:end].strip():
            continue
        touches = spans and start == spans[-1][1] and _is_symbol(text[start - 1]) == _is_symbol(text[start])
        if spans and (start < spans[-1][1] or (words and touches)):  # a character's bytes share its span
            start = spans.pop()[0]
        spans.append((start, end))
    most = min(_MOST_SPANS, _CHARACTERS_TO_SPEND // max(1, len(text)))
    return [(spans[first][0], spans[last - 1][1]) for first, last in stretches(len(spans), most)]


def stretches(length: int, most: int) -> list[Span]:
    """`range(length)` in at most `most` runs of about one size."""
    edges = np.linspace(0, length, min(length, most) + 1).round().astype(int).tolist()
    return list(pairwise(edges))


def without(text: str, span: Span) -> str:
    """A word takes one of its spaces along."""
    before, after = text[: span[0]], text[span[1] :]
    return before + (after.removeprefix(" ") if not before or before[-1].isspace() else after)


def check_length(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise DataError(
            f"The text has {len(text):,} characters, and the limit for a look inside is {MOST_CHARACTERS:,}. "
            "Give a part of it."
        )


def _is_symbol(character: str) -> bool:
    return unicodedata.category(character)[0] in "PS" and character not in "'’_"
