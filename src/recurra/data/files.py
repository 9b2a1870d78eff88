"""From a path to bytes: globs, standard input and compression."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any

from recurra import limits
from recurra.data.table import listing, quote
from recurra.errors import DataError, SettingsError

STANDARD_INPUT = Path("-")

_ZIP = b"PK\x03\x04"
_COMPRESSIONS = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}


@dataclass(frozen=True)
class File:
    name: str  # as messages show it
    suffix: str  # of the name inside any compression, in lower case
    stream: IO[bytes]  # unpacked and seekable

    def head(self, size: int = 512) -> bytes:
        self.stream.seek(0)
        head = self.stream.read(size)
        self.stream.seek(0)
        return head

    def blocks(self, size: int) -> Iterator[bytes]:
        self.stream.seek(0)
        while block := self.stream.read(size):
            yield block

    def archive_kind(self) -> str | None:
        """Workbooks and NumPy bundles are zip archives too."""
        if not self.head().startswith(_ZIP):
            return None
        names = zipfile.ZipFile(self.stream).namelist()
        self.stream.seek(0)
        if "content.xml" in names or any(name.startswith("xl/") for name in names):
            return "workbook"
        return "arrays" if all(name.endswith(".npy") for name in names) else "files"


def expand_paths(pattern: str | PurePath) -> list[Path]:
    if not pattern:
        raise DataError("The data's path is empty. Give a file or a folder.")
    path = Path(os.path.expanduser(pattern))  # noqa: PTH111 (Path's own raises on ~name with no such user)
    try:
        if path == STANDARD_INPUT or path.exists():
            return [path]
    except OSError as error:
        raise DataError(f"{quote(pattern)} cannot be read: {error.strerror}.") from error
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207 (absolute patterns)
    matches = sorted((match for match in matches if not is_hidden(PurePath(match.name))), key=natural_order)
    if not matches:
        raise DataError(f"{pattern} does not exist. Check the path; it is taken from {Path.cwd()}.")
    return matches


def refuse_standard_input(data: Any, reader: str) -> None:
    names = data if isinstance(data, list) else [data]
    if any(isinstance(name, str | Path) and Path(name) == STANDARD_INPUT for name in names):
        raise SettingsError(f"{reader} reads its data several times, so standard input will not do. Give a file.")


def is_hidden(path: PurePath) -> bool:
    """Dot files, and what macOS, Windows and Excel leave beside a person's own files."""
    return any(
        part.startswith((".", "~$")) or part.lower() in ("__macosx", "thumbs.db", "desktop.ini") for part in path.parts
    )


def natural_order(path: PurePath) -> list[str]:
    """Sorts part2 before part10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", path.as_posix())]


def check_unpacked_size(name: str, size: int, packed_size: int) -> None:
    limit = max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * packed_size)
    if size > limit:
        raise DataError(
            f"{name} unpacks to more than {limit // 10**6:,} MB, the limit for a compressed file of its size. "
            "Give the data uncompressed."
        )


@contextmanager
def open_file(path: Path) -> Iterator[File]:
    """Readers pass over a file more than once, so pipes and compressed files are copied to a temporary one."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    with ExitStack() as stack:
        try:
            stream: IO[bytes] = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            if path == STANDARD_INPUT or not stream.seekable():
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
            file = _unpack(File(name, path.suffix.lower(), stream), stack)
        except (OSError, EOFError, RuntimeError, MemoryError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or f"it is damaged, cut short or locked ({error})"
            raise DataError(f"{name} cannot be read: {reason}. Check the file, or copy it again.") from error
        yield file


def _unpack(file: File, stack: ExitStack) -> File:
    packed_size = file.stream.seek(0, io.SEEK_END)
    _check_archive(file, packed_size)
    opener = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, file.head())), None)
    if opener is not None:
        inner_name, packed = PurePath(file.name).stem, opener(file.stream)  # type: ignore[operator]
    elif file.archive_kind() == "files":
        archive = zipfile.ZipFile(file.stream)
        members = [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(PurePath(name))]
        if len(members) != 1:
            raise DataError(
                f"{file.name} holds {len(members)} files ({listing(members, 5)}). "
                "Unpack it, and give the file or folder that you mean."
            )
        inner_name, packed = members[0], archive.open(members[0])
    else:
        return file
    unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with packed:
        while block := packed.read(1 << 20):
            # By what has been read so far, so that a large file is refused as soon as a small one.
            check_unpacked_size(file.name, unpacked.tell() + len(block), file.stream.tell())
            unpacked.write(block)
    inner = File(file.name, PurePath(inner_name).suffix.lower(), unpacked)
    _check_archive(inner, packed_size)
    return inner


def _check_archive(file: File, packed_size: int) -> None:
    if file.archive_kind():
        members = zipfile.ZipFile(file.stream).infolist()
        check_unpacked_size(file.name, sum(member.file_size for member in members), packed_size)


def check_line_lengths(file: File) -> None:
    """Refuse a file with an endless line before a reader takes that line into memory."""
    run = 0
    for block in file.blocks(1 << 20):
        run = 0 if b"\n" in block or b"\r" in block else run + len(block)
        if run > limits.LINE_BYTES:
            raise DataError(
                f"{file.name} has a line of more than {limits.LINE_BYTES // 10**6} MB, which is the limit. "
                "Give a file with one row a line."
            )
