"""The tokenizer, and any pretrained vectors, that the options and the text call for."""

from collections.abc import Sequence

import numpy as np

from recurra.errors import SettingsError
from recurra.features.text import Script
from recurra.features.tokenizers import UNKNOWN, CharTokenizer, SubwordTokenizer, Tokenizer, WordTokenizer, count_words
from recurra.features.vectors import Vectors
from recurra.notes import quietly
from recurra.settings import Settings

TEXT_OPTIONS = ("tokens", "vocab_size", "tokenizer", "vectors", "freeze_embeddings")

# Below this much text, subwords are each seen too seldom for a language model to gain by them.
_CHARACTERS_FOR_SUBWORDS = 3_000_000
# Even a little text needs room for whole words beside the bytes and its characters, or a decoder writes non-words.
_CHARACTERS_A_SUBWORD, _FEWEST_SUBWORDS, _MOST_SUBWORDS = 150, 1500, 6000


def fit_tokenizer(settings: Settings, texts: list[str], script: Script) -> tuple[Tokenizer, Vectors | None]:
    """For text that a network reads."""
    if settings.freeze_embeddings and not settings.vectors:
        raise SettingsError("--freeze-embeddings needs --vectors or --init-from: there is nothing to keep.")
    vectors = None
    if settings.vectors:
        words = count_words(texts, split_symbols=True)
        vectors = Vectors.load(settings.vectors, words)
        if settings.tokens in (None, "word") and not settings.tokenizer:
            return vectors.tokenizer(words, settings.vocab_size), vectors
    usual = "subword" if settings.recipe == "plain" else "word" if script == "words" else "char"
    tokens = settings.tokens or ("word" if script == "symbols" else usual)
    return _tokenizer(settings, texts, tokens, subwords=8000, split_symbols=script != "symbols"), vectors


def usual_written_tokens(texts: Sequence[str], script: Script, *, language: bool) -> str:
    if language and (script == "symbols" or _marks_unknown_words(texts) or _has_few_words(texts)):
        return "word"
    small = language and sum(map(len, texts)) < _CHARACTERS_FOR_SUBWORDS
    return "char" if script == "letters" or small else "subword"


def fit_written_tokenizer(settings: Settings, texts: Sequence[str], tokens: str) -> Tokenizer:
    """For text that a decoder writes. Words are split at spaces alone, so that joining them gives the text back."""
    if tokens == "word" and not settings.tokenizer and _marks_unknown_words(texts):
        counts = count_words(texts, split_symbols=False)
        del counts[UNKNOWN]
        words = counts.most_common((settings.vocab_size or 50_000) - 2)
        return WordTokenizer([word for word, _ in words], split_symbols=False)
    subwords = int(np.clip(sum(map(len, texts)) // _CHARACTERS_A_SUBWORD, _FEWEST_SUBWORDS, _MOST_SUBWORDS))
    with quietly(settings.vocab_size is None):
        return _tokenizer(settings, texts, tokens, subwords=subwords, split_symbols=False)


def _tokenizer(
    settings: Settings, texts: Sequence[str], tokens: str, *, subwords: int, split_symbols: bool
) -> Tokenizer:
    if settings.tokenizer:
        settings.refuse(("tokens", "vocab_size"), "with --tokenizer, which fixes the tokens")
        return SubwordTokenizer.open(settings.tokenizer)
    if tokens == "char":
        return CharTokenizer.fit(texts, settings.vocab_size or 12_000)
    if tokens == "word":
        return WordTokenizer.fit(texts, settings.vocab_size or 30_000, split_symbols=split_symbols)
    return SubwordTokenizer.fit(texts, settings.vocab_size or subwords)


def _has_few_words(texts: Sequence[str]) -> bool:
    """Events with ordinary names, such as `home search cart`: a closed set, in which nearly every word recurs."""
    counts = count_words(texts[:: 1 + len(texts) // 20_000], split_symbols=False)
    once = sum(count == 1 for count in counts.values())
    return 200 * once < counts.total() and 20 * len(counts) < counts.total()


def _marks_unknown_words(texts: Sequence[str]) -> bool:
    """Such a text has had its vocabulary chosen already."""
    first = texts[:2000]
    return sum(UNKNOWN in text.split() for text in first) > len(first) / 20
