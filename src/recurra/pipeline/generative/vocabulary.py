"""The tokens that a decoder writes."""

from collections.abc import Sequence

import numpy as np

from recurra.features.text import Script
from recurra.features.tokenizers import UNKNOWN, CharTokenizer, SubwordTokenizer, Tokenizer, WordTokenizer, count_words
from recurra.notes import quietly
from recurra.settings import Settings

# Below this much text, subwords are each seen too seldom for a language model to gain by them.
_CHARACTERS_FOR_SUBWORDS = 3_000_000
# Even a little text needs room for whole words beside the bytes and its characters, or a decoder writes non-words.
_CHARACTERS_A_SUBWORD, _FEWEST_SUBWORDS, _MOST_SUBWORDS = 150, 1500, 6000


def usual_tokens(texts: Sequence[str], script: Script, *, language: bool) -> str:
    if language and (script == "symbols" or _marks_unknown_words(texts) or _has_few_words(texts)):
        return "word"
    small = language and sum(map(len, texts)) < _CHARACTERS_FOR_SUBWORDS
    return "char" if script == "letters" or small else "subword"


def fit_tokens(settings: Settings, texts: Sequence[str], tokens: str) -> Tokenizer:
    if settings.tokenizer:
        settings.refuse(("tokens", "vocab_size"), "with --tokenizer, which fixes the tokens")
        return SubwordTokenizer.open(settings.tokenizer)
    size = settings.vocab_size
    if tokens == "char":
        return CharTokenizer.fit(texts, size or 12_000)
    # Words are split at spaces alone, so that joining them gives the text back.
    if tokens == "word" and _marks_unknown_words(texts):
        counts = count_words(texts, split_symbols=False)
        del counts[UNKNOWN]
        return WordTokenizer([word for word, _ in counts.most_common((size or 50_000) - 2)], split_symbols=False)
    if tokens == "word":
        return WordTokenizer.fit(texts, size or 30_000, split_symbols=False)
    usual = int(np.clip(sum(map(len, texts)) // _CHARACTERS_A_SUBWORD, _FEWEST_SUBWORDS, _MOST_SUBWORDS))
    with quietly(size is None):
        return SubwordTokenizer.fit(texts, size or usual)


def _has_few_words(texts: Sequence[str]) -> bool:
    """Events with ordinary names, such as `home search cart`: a closed set, in which nearly every word recurs."""
    counts = count_words(texts[:: 1 + len(texts) // 20_000], split_symbols=False)
    once = sum(count == 1 for count in counts.values())
    return 200 * once < counts.total() and 20 * len(counts) < counts.total()


def _marks_unknown_words(texts: Sequence[str]) -> bool:
    """Such a text has had its vocabulary chosen already."""
    first = texts[:2000]
    return sum(UNKNOWN in text.split() for text in first) > len(first) / 20
