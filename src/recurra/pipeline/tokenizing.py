"""The tokenizer, and any pretrained vectors, that the options and the text call for."""

from recurra.errors import SettingsError
from recurra.features.text import Script
from recurra.features.tokenizers import CharTokenizer, SubwordTokenizer, Tokenizer, WordTokenizer, count_words
from recurra.features.vectors import Vectors
from recurra.settings import Settings

TEXT_OPTIONS = ("tokens", "vocab_size", "tokenizer", "vectors", "freeze_embeddings")


def fit_tokenizer(settings: Settings, texts: list[str], script: Script) -> tuple[Tokenizer, Vectors | None]:
    if settings.freeze_embeddings and not settings.vectors:
        raise SettingsError("--freeze-embeddings needs --vectors or --init-from: there is nothing to keep.")
    vectors, tokens, size = None, settings.tokens, settings.vocab_size
    if settings.vectors:
        words = count_words(texts, split_symbols=True)
        vectors = Vectors.load(settings.vectors, words)
        if tokens in (None, "word") and not settings.tokenizer:
            return vectors.tokenizer(words, size), vectors
    if settings.tokenizer:
        settings.refuse(("tokens", "vocab_size"), "with --tokenizer, which fixes the tokens")
        return SubwordTokenizer.open(settings.tokenizer), vectors
    if tokens is None:
        usual = "subword" if settings.recipe == "plain" else "word" if script == "words" else "char"
        return _tokenizer("word" if script == "symbols" else usual, texts, size, script), vectors
    return _tokenizer(tokens, texts, size, script), vectors


def _tokenizer(tokens: str, texts: list[str], size: int | None, script: Script) -> Tokenizer:
    if tokens == "char":
        return CharTokenizer.fit(texts, size or 12_000)
    if tokens == "word":
        return WordTokenizer.fit(texts, size or 30_000, split_symbols=script != "symbols")
    return SubwordTokenizer.fit(texts, size or 8000)
