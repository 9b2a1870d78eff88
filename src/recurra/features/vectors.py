"""Pretrained token vectors, from a text file or a Hugging Face model's token table."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from recurra import limits
from recurra.data.encodings import open_text
from recurra.data.files import check_line_lengths, open_file
from recurra.errors import DataError, SettingsError
from recurra.features.corpus import normalize
from recurra.features.hub import fetch
from recurra.features.tokenizers import CONTINUES, Tokenizer, WordTokenizer

# Beyond the words of the training rows, this many of the source's commonest are kept for text yet unseen.
_SPARE_WORDS = 30_000
_TOKEN_TABLE = re.compile(r"(word_embeddings|embed_tokens|wte|shared|^embeddings?)(\.weight)?$")
# Byte-level tokenizers spell a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
_BYTE_OF = {chr(byte): byte for byte in range(256)} | {chr(256 + n): byte for n, byte in enumerate(_UNPRINTABLE)}


@dataclass(frozen=True)
class Vectors:
    """Pieces in the source's order, which is about commonest first."""

    pieces: list[str]
    table: np.ndarray

    @classmethod
    def load(cls, source: str, words: Counter[str]) -> Self:
        """A file or folder at `source`, or else the hub's model of that name. `words` are the training rows'."""
        path = Path(source).expanduser()
        if path.is_file():
            return cls(*_read_text_file(path, {*words, *map(str.lower, words)}))
        if not path.is_dir() and (not re.fullmatch(r"[\w-]+/[\w.-]+", source) or _looks_like_a_file(path)):
            raise SettingsError(
                f"--vectors {source} is no file. Give a text file of vectors, or a Hugging Face name as owner/model."
            )
        try:
            return cls(*_read_model(source))
        except DataError:
            raise
        except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(
                f"--vectors {source} has a damaged tokenizer or weights file. Download it again."
            ) from error

    def tokenizer(self, words: Counter[str], size: int | None) -> WordTokenizer:
        """The source's pieces that training uses, spare ones in the same script, and common words that it lacks."""
        whole = WordTokenizer(self.pieces, split_symbols=True)
        used: Counter[str] = Counter()
        for word, count in words.items():
            ids = [part[0] for part in whole.split_word(word)]
            if 1 not in ids:
                used.update({whole.pieces[i]: count for i in ids})
            elif count > 1:
                used[word] += count
        alphabet = {*"".join(words), *"".join(words).lower(), CONTINUES}
        spare = (piece for piece in self.pieces if piece not in used and alphabet.issuperset(piece))
        kept = [piece for piece, _ in used.most_common()] + list(itertools.islice(spare, _SPARE_WORDS))
        return WordTokenizer(kept[: size and size - 2], split_symbols=True)

    def for_tokens(self, tokenizer: Tokenizer, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the tokens that have a vector, and those vectors, centred and `width` wide, of variance one."""
        place = {piece: index for index, piece in enumerate(self.pieces)}
        found = {}
        for token, piece in enumerate(tokenizer.pieces):
            spellings = [piece] if isinstance(tokenizer, WordTokenizer) else _spellings(piece)
            if known := [name for spelling in spellings for name in (spelling, spelling.lower()) if name in place]:
                found[token] = place[known[0]]
        found.pop(0, None)
        if not found:
            raise DataError("--vectors has none of the training text's tokens. Give vectors for the same language.")
        rows = self.table[list(found.values())].astype(np.float64)
        rows -= self.table.mean(axis=0)
        if width < rows.shape[1]:
            rows = rows @ np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :width]
        rows = np.pad(rows / (rows.std() or 1), ((0, 0), (0, width - rows.shape[1])))
        return np.array(list(found)), rows.astype(np.float32)


def _spellings(piece: str) -> list[str]:
    return [piece[1:]] if piece.startswith("▁") else [CONTINUES + piece, piece]


def _looks_like_a_file(path: Path) -> bool:
    return path.suffix in (".txt", ".vec", ".bin", ".gz", ".xz", ".zip") or path.parent.is_dir()


def _read_text_file(path: Path, needed: set[str]) -> tuple[list[str], np.ndarray]:
    """GloVe's layout, or word2vec's and fastText's, which start with a line of two counts."""
    if path.suffix == ".bin":
        raise DataError(f"{path} is a binary file. Give --vectors the text form, often named .vec or .txt.")
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with open_file(path) as file, open_text(file, None) as text:
        check_line_lengths(file)
        text.seek(0)
        for number, line in enumerate(text, start=1):
            word, _, rest = line.rstrip().replace("\t", " ").partition(" ")
            if not rest or (number == 1 and word.isdigit() and rest.isdigit()):
                continue
            word = normalize(word)
            if word and word not in vectors and (len(vectors) < 2 * _SPARE_WORDS or word in needed):
                values = rest.split()
                width = width or _checked_width(len(values), f"{path} line {number}")
                try:
                    vector = np.array(values[-width:], np.float32)
                except ValueError:
                    vector = np.zeros(0, np.float32)
                if len(vector) != width or not np.isfinite(vector).all():
                    raise DataError(f"{path} line {number} is not a word and {width} numbers. Give a file of vectors.")
                if len(values) == width:  # more would be a phrase with spaces, which is never one token
                    vectors[word] = vector
    if not vectors:
        raise DataError(f"{path} holds no vectors. Each line must be a word followed by numbers.")
    return list(vectors), np.stack(list(vectors.values()))


def _checked_width(width: int, place: str) -> int:
    if width > limits.WIDTH:
        raise DataError(f"{place} has {width:,} numbers a word, and the limit is {limits.WIDTH:,}. Give other vectors.")
    return width


def _read_model(name: str) -> tuple[list[str], np.ndarray]:
    tokenizer = json.loads(fetch(name, "tokenizer.json", "--vectors").read_bytes())
    table = _token_table(name, fetch(name, "model.safetensors", "--vectors"))
    ids: dict[str, int] = {}
    for index, piece in _plain_pieces(tokenizer):
        if index < len(table):
            ids.setdefault(piece, index)
    return list(ids), table[list(ids.values())]


def _token_table(name: str, weights: Path) -> np.ndarray:
    # Through torch, because NumPy has no bfloat16.
    with safe_open(weights, "pt") as file:
        keys: Sequence[str] = [key for key in file.keys() if _TOKEN_TABLE.search(key)]  # noqa: SIM118
        if not keys:
            raise DataError(f"--vectors {name} has no token table. Give a text model.")
        rows, width = file.get_slice(keys[0]).get_shape()
        if rows * _checked_width(width, f"--vectors {name}") > limits.WEIGHTS:
            raise DataError(
                f"--vectors {name} has {rows * width:,} numbers in its token table, and the limit is "
                f"{limits.WEIGHTS:,}. Give a smaller model."
            )
        return file.get_tensor(keys[0]).float().numpy()


def _plain_pieces(tokenizer: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """Each ordinary token as plain text, marked where it continues a word, whatever the model's own convention."""
    model, special = tokenizer["model"], {token["id"] for token in tokenizer.get("added_tokens", ())}
    vocabulary = model["vocab"]
    tokens = vocabulary if isinstance(vocabulary, dict) else {token: i for i, (token, _) in enumerate(vocabulary)}
    prefix = model.get("continuing_subword_prefix")
    byte_level = "ByteLevel" in json.dumps([tokenizer.get("pre_tokenizer"), tokenizer.get("decoder")])
    marks_starts = byte_level or any(token.startswith("▁") for token in tokens)
    for token, index in sorted(tokens.items(), key=lambda entry: entry[1]):
        if prefix:
            text = token.removeprefix(prefix) if token.startswith(prefix) else " " + token
        elif byte_level:
            text = bytes(_BYTE_OF.get(character, 0xFF) for character in token).decode(errors="replace")
        else:
            text = token.replace("▁", " ") if marks_starts else " " + token
        piece = normalize(text)
        if piece and index not in special and " " not in piece and "\ufffd" not in piece:
            # Our tokenizer sets punctuation apart, so a mark always starts a word.
            yield index, piece if text.startswith(" ") or not piece[0].isalnum() else CONTINUES + piece
