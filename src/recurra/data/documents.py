"""Labelled texts and recordings that are not in a table: class folders, and fastText's `__label__` lines."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import IO

import numpy as np
import polars as pl

from recurra import limits
from recurra.data.encodings import open_text
from recurra.data.files import File, is_hidden, natural_order, open_file
from recurra.data.table import BATCH_ROWS, Origin, Table, listing
from recurra.errors import DataError
from recurra.notes import note

_KINDS = {
    "text": ("", ".txt", ".text", ".md", ".log", ".eml"),
    "audio": (".wav", ".flac"),
    "table": (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"),
}
_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def list_folder(folder: Path) -> tuple[str, dict[Path, str | None]]:
    """The kind of file that a folder mostly holds, and those files with their classes."""
    kinds = {path: _kind(path) for path in sorted(_walk(folder, set()), key=natural_order)}
    counts = Counter(kind for kind in kinds.values() if kind)
    if not counts:
        raise DataError(
            f"{folder} holds no text, WAV, FLAC or table files. Give a folder with a subfolder for each class."
        )
    # Recordings often come with a transcript each.
    kind = max(counts, key=lambda kind: counts[kind] * (2 if kind == "audio" else 1))
    parts = {path: path.relative_to(folder).parts for path in kinds if kinds[path] == kind}
    nested = [path for path in parts if len(parts[path]) > 1]
    classes: dict[Path, str | None] = dict.fromkeys(parts)
    if 2 * len(nested) >= len(parts):
        classes = {path: _readable(parts[path][0]) for path in nested}
    found = {name.lower() for name in classes.values() if name}
    if len(found) == 1 and 2 * sum(len(parts[path]) > 2 for path in classes) >= len(classes):
        return list_folder(folder / parts[nested[0]][0])  # unpacking an archive often adds a level
    splits = found or {path.name.split(".")[0].lower() for path in classes}
    if "train" in splits and len(splits) > 1 and splits <= {"train", "test", "valid", "val", "validation", "dev"}:
        raise DataError(f"{folder} holds the splits {listing(sorted(splits))}. Give the path of one of them.")
    if skipped := [path.relative_to(folder) for path in kinds if path not in classes]:
        note(f"{folder}: reading {len(classes):,} {kind} files, and leaving out {listing(skipped, 3)}.")
    return kind, classes


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    try:
        entries = [path for path in folder.iterdir() if not is_hidden(PurePath(path.name))]
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from error
    for path in entries:
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def _kind(path: Path) -> str | None:
    suffix = (path.with_suffix("") if path.suffix in (".gz", ".bz2", ".xz") else path).suffix.lower()
    return next((kind for kind, suffixes in _KINDS.items() if suffix in suffixes), None)


def _readable(name: str) -> str:
    """macOS decomposes Hangul in file names, and an archive from Windows can leave bytes that are not text."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def read_documents(folder: Path, kind: str, classes: dict[Path, str | None], encoding: str | None) -> Iterator[Table]:
    remaining = iter(classes)
    while paths := list(islice(remaining, BATCH_ROWS)):
        names = [path.relative_to(folder).as_posix() for path in paths]
        columns: dict[str, list[str] | list[str | None]]
        if kind == "audio":
            if unnamed := [_readable(name) for name in names if re.search("[\ud800-\udfff]", name)]:
                raise DataError(f"{folder} has file names that are not valid text: {listing(unnamed, 3)}. Rename them.")
            columns = {"audio": names}
        else:
            columns = {"file": list(map(_readable, names)), "text": [_read_text(path, encoding) for path in paths]}
        if classes[paths[0]] is not None:
            columns["label"] = [classes[path] for path in paths]
        origins = tuple(Origin(_readable(str(path)), None, folder) for path in paths)
        places = np.column_stack([np.arange(len(paths)), np.ones(len(paths), np.int64)])
        yield Table(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)), str(folder), origins, places)


def _read_text(path: Path, encoding: str | None) -> str | None:
    with open_file(path) as file, open_text(file, encoding) as text:
        return text.read(limits.CELL_BYTES + 1).replace("\r\n", "\n").strip() or None


def read_labelled_lines(file: File, text: IO[str]) -> Iterator[Table]:
    text.seek(0)
    several = any(line.count("__label__") > 1 and len(_LABEL.findall(line)) > 1 for line in text)
    schema = {"label": pl.List(pl.String) if several else pl.String(), "text": pl.String()}
    origin = Origin(file.name, "line")
    text.seek(0)
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    while batch := list(islice(lines, BATCH_ROWS)):
        labels = [_LABEL.findall(line) or None for _, line in batch]
        columns = {
            "label": labels if several else [found and found[0] for found in labels],
            "text": [_LABEL.sub("", line).strip() or None for _, line in batch],
        }
        yield Table.at(pl.DataFrame(columns, schema=schema), origin, [number for number, _ in batch])
