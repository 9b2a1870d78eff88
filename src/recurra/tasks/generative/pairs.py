"""Inputs with the texts that should be written for them."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from recurra.data.options import reading_options
from recurra.data.reading import read_table
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.errors import DataError, SettingsError
from recurra.features.corpus import normalize
from recurra.features.images import ImageInput
from recurra.features.text import read_texts
from recurra.notes import note
from recurra.settings import Settings
from recurra.tasks.generative.reading import TEXT, is_plain, read_parallel

THUMBNAIL_SIDE = 16


@dataclass(frozen=True)
class Pairs:
    """Rows with both sides. Those that name one image have become one, with several references."""

    table: Table
    column: str
    sources: list[str]  # normalised texts, or the images' paths
    references: list[list[str]]
    images: bool
    _thumbnails: dict[str, np.ndarray] = field(default_factory=dict)  # by path, and shared with parts of these rows

    @classmethod
    def of(cls, table: Table, source: str, target: str, *, images: bool) -> Self:
        table = table.with_columns_named([source], "the input").with_columns_named([target], "the target")
        if images:
            cells = enumerate(as_text(table, source))
            sources = [str(table.media_path(row, cell)) if cell else "" for row, cell in cells]
        else:
            sources = read_texts(table, source)
        first_rows: dict[str, int] = {}
        references: dict[int, list[str]] = {}
        incomplete = []
        for row, (key, texts) in enumerate(zip(sources, _references(table, target, images), strict=True)):
            if key and texts:
                references.setdefault(first_rows.setdefault(key, row) if images else row, []).extend(texts)
            elif key or texts:
                incomplete.append(row)
        if not references:
            raise DataError(f"{table.source} has no row with both {source!r} and {target!r}. Check those columns.")
        if incomplete:
            note(f"Left out {len(incomplete):,} rows with one side blank, the first at {table.locate(incomplete[0])}.")
        return cls(
            table.take(list(references)),
            source,
            [sources[row] for row in references],
            list(references.values()),
            images,
        )

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: np.ndarray) -> "Pairs":
        sources, references = [self.sources[row] for row in rows], [self.references[row] for row in rows]
        return replace(self, table=self.table.take(rows), sources=sources, references=references)

    def thumbnails(self) -> np.ndarray:
        if not all(path in self._thumbnails for path in self.sources):
            images = ImageInput(self.column, THUMBNAIL_SIDE).encode(self.table)
            self._thumbnails.update(zip(self.sources, images, strict=True))
        return np.stack([self._thumbnails[path] for path in self.sources])

    def keys(self) -> list[bytes]:
        """Equal for copies of an input. Letter case and a final stop make no new sentence."""
        if self.images:
            return [image.tobytes() for image in self.thumbnails()]
        return list(map(sentence_key, self.sources))

    def nearest_answers(self, asked: "Pairs") -> list[str]:
        """For each asked input, the reference of the most similar one here."""
        if find_spec("sklearn") is None:  # as in an install that only runs exports
            raise SettingsError("--training-data needs scikit-learn. Install it, or leave the option out.")
        from recurra.scoring.nearest import nearest_images, nearest_texts

        if self.images:
            places = nearest_images(self.thumbnails(), asked.thumbnails())
        else:
            places = nearest_texts(self.sources, asked.sources)
        return [self.references[place][0] for place in places]


def sentence_key(text: str) -> bytes:
    return text.lower().rstrip(" .!?").encode()


def read_sides(
    data: Any, target_file: Path | None, settings: Settings, source: str, target: str, option: str | None
) -> Table:
    """A table, or two parallel files, the second of which `option` names."""
    if target_file is not None:
        return read_parallel(data, target_file, settings, source, target)
    return read_both_sides(data, settings, (source, target), option)


def read_both_sides(data: Any, settings: Settings, columns: tuple[str, ...], option: str | None) -> Table:
    table = read_table(data, replace(reading_options(settings, columns), lines=option and TEXT))
    if is_plain(table):
        raise DataError(
            f"{table.source} has one text a line. Name the file of its translations with {option}, or give a table."
        )
    return table


def _references(table: Table, column: str, images: bool) -> list[list[str]]:
    """A list in an image's cell holds its several captions. Beside a text, it holds the tokens of one output."""
    cells = as_text(table, column)
    if not (images and cells.dtype.is_nested()):
        return [[text] if text else [] for text in read_texts(table, column)]
    return [list(filter(None, map(normalize, filter(None, cell or ())))) for cell in cells.to_list()]
