"""What a caller can tell the readers."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str | None = None
    columns: tuple[str, ...] | None = None  # names for a file with no header
    sheet: str | None = None  # a name, or a number from 1
    media_dir: Path | str | None = None
    expected: tuple[str, ...] = ()  # columns the caller will ask for; they help to find the header
