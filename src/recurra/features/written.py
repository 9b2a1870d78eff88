"""Text that a decoder writes: lines of tokens, each ended by token 0."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from recurra.data.scratch import in_parts, joined, joined_rows
from recurra.engine import END
from recurra.features.corpus import Corpus, corpora, normalize
from recurra.features.tokenizers import UNKNOWN, Tokenizer, token_ids
from recurra.sequences import Ragged, runs

END_NAME = "(end of line)"
_LONGEST_CHARACTER = 4  # bytes


def clean(line: str, *, keep_spacing: bool) -> str:
    return unicodedata.normalize("NFC", line) if keep_spacing else normalize(line)


def encode_lines(tokenizer: Tokenizer, lines: Sequence[str]) -> Ragged:
    def ended(tokens: Ragged) -> Ragged:
        return Ragged.from_lengths(np.insert(tokens.values, tokens.offsets[1:], END), tokens.lengths + 1)

    if not lines:
        return Ragged.from_lengths(np.zeros(0, np.int32), [])
    return joined_rows(ended(token_ids(tokenizer, corpus)) for corpus in corpora(lines))


def teacher(sequences: Ragged) -> Ragged:
    """[steps, 2]: the token before each one, and that one. Every sequence ends with the token that starts the next."""
    tokens = sequences.values
    parts = ((tokens[np.arange(part.start, part.stop) - 1], tokens[part]) for part in in_parts(len(tokens)))
    return sequences.with_values(joined(np.stack(pair, axis=1) for pair in parts))


def in_pieces(sequences: Ragged, size: int) -> Ragged:
    """Each sequence as rows of at most `size` steps."""
    counts = -(-sequences.lengths // size)
    starts = np.repeat(sequences.offsets[:-1], counts) + size * runs(np.zeros_like(counts), counts)
    return Ragged(sequences.values, np.append(starts, len(sequences.values)))


def blank_batch(rows: int) -> dict[str, np.ndarray]:
    """What a language model's `start` takes."""
    return {"teacher": np.zeros((rows, 1, 2), np.int32)}


def unknown_ids(tokenizer: Tokenizer) -> list[int]:
    """The token that stands for any word outside the vocabulary, if there is one. It is never written."""
    return [tokenizer.pieces.index(UNKNOWN)] if UNKNOWN in tokenizer.pieces else []


def token_name(tokenizer: Tokenizer, token: int) -> str:
    return END_NAME if token == END else tokenizer.decode([token]) or " "


def spelled(tokenizer: Tokenizer, line: str, place: int) -> str:
    """A token as the line spells it, which its id does not tell of an unknown word or a byte."""
    corpus = Corpus([line])
    return corpus.strings(tokenizer.split(corpus)[1][np.array([place])])[0]


def as_written(tokenizer: Tokenizer, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
    """The text that each token adds to the line `before`. A character's bytes wait for each other."""
    done, waiting = list(before[-_LONGEST_CHARACTER:]), []
    for token in tokens:
        waiting.append(token)
        text = tokenizer.decode(done + waiting)[len(tokenizer.decode(done)) :]
        if token == END:
            yield text + "\n"
            done, waiting = [], []
        elif not text.endswith("\ufffd") or len(waiting) >= _LONGEST_CHARACTER:
            yield text
            done, waiting = waiting, []
