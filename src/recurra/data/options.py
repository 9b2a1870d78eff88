"""What a caller can tell the readers."""

from dataclasses import dataclass
from pathlib import Path

from recurra.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str | None = None
    columns: tuple[str, ...] | None = None  # names for a file with no header
    sheet: str | None = None  # a name, or a number from 1
    media_dir: Path | str | None = None
    expected: tuple[str, ...] = ()  # columns the caller will ask for; they help to find the header
    conll: bool = False  # whether a token a line, with blank lines between, is read as sentences
    lines: str | None = None  # where plain text is welcome, the name of the column of its lines
    only_lines: bool = False  # whether a text file is plain whatever it looks like


def reading_options(settings: Settings, expected: tuple[str, ...] = ()) -> ReadOptions:
    names = settings.columns and tuple(name.strip() for entry in settings.columns for name in entry.split(","))
    return ReadOptions(
        encoding=settings.encoding,
        columns=names or None,
        sheet=settings.sheet,
        media_dir=settings.media_dir,
        expected=expected,
    )
