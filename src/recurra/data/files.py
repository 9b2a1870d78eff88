"""From a path to bytes and text: globs, standard input, compression and encodings."""

import bz2
import codecs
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
from typing import IO

import chardet

from recurra.data.table import listing, quote
from recurra.errors import DataError

STANDARD_INPUT = Path("-")
MAX_CELL_BYTES = 10_000_000
MAX_LINE_BYTES = 50_000_000
# A compressed file may unpack to this size, or to this many times its own, whichever is more.
MAX_UNPACKED_BYTES = 250_000_000
MAX_UNPACKED_RATIO = 200

UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*UNICODE_ENCODINGS, "cp949", "cp1252", "cp932", "cp1251")
_BLOCK = 1 << 16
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


def is_hidden(path: PurePath) -> bool:
    """Dot files, and what macOS, Windows and Excel leave beside a person's own files."""
    return any(
        part.startswith((".", "~$")) or part.lower() in ("__macosx", "thumbs.db", "desktop.ini") for part in path.parts
    )


def natural_order(path: PurePath) -> list[str]:
    """Sorts part2 before part10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", path.as_posix())]


def check_unpacked_size(name: str, size: int, packed_size: int) -> None:
    limit = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * packed_size)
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
        except (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or f"it is damaged, cut short or locked ({error})"
            raise DataError(f"{name} cannot be read: {reason}. Check the file, or copy it again.") from error
        yield file


def _unpack(file: File, stack: ExitStack) -> File:
    packed_size = file.stream.seek(0, io.SEEK_END)
    opener = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, file.head())), None)
    if opener is not None:
        inner_name, packed = PurePath(file.name).stem, opener(file.stream)  # type: ignore[operator]
    elif kind := file.archive_kind():
        archive = zipfile.ZipFile(file.stream)
        check_unpacked_size(file.name, sum(member.file_size for member in archive.infolist()), packed_size)
        if kind != "files":
            return file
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
            check_unpacked_size(file.name, unpacked.tell() + len(block), packed_size)
            unpacked.write(block)
    return File(file.name, PurePath(inner_name).suffix.lower(), unpacked)


def check_line_lengths(file: File) -> None:
    """Refuse a file with an endless line before a reader takes that line into memory."""
    run = 0
    for block in file.blocks(1 << 20):
        run = 0 if b"\n" in block or b"\r" in block else run + len(block)
        if run > MAX_LINE_BYTES:
            raise DataError(
                f"{file.name} has a line of more than {MAX_LINE_BYTES // 10**6} MB, which is the limit. "
                "Give a file with one row a line."
            )


@contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """The file's text with its line ends as they are, and without a byte-order mark."""
    if encoding is None:
        sample = _telling_bytes(file)
        encoding = chardet.detect(sample, max_bytes=_BLOCK, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise DataError(
                f"{file.name} is neither text nor a format that Recurra reads. "
                "Save it as CSV, xlsx, JSON Lines or Parquet; if it is text, name its encoding with --encoding."
            )
    file.stream.seek(0)
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        text = io.TextIOWrapper(file.stream, codec, newline="")
    except LookupError as error:
        raise DataError(f"--encoding {encoding} is not known. Usual ones are utf-8, cp949 and utf-16.") from error
    try:
        yield text
    except UnicodeError as error:
        file.stream.seek(0)
        line = _first_undecodable_line(file, codec)
        raise DataError(
            f"{file.name} line {line} is not valid {encoding} text. "
            "Name the file's encoding with --encoding (such as cp949 or latin-1), or save it as UTF-8."
        ) from error
    finally:
        text.detach()


def _telling_bytes(file: File) -> bytes:
    """From the first line that is not ASCII: chardet judges by a sample, and a plain start says nothing of the rest."""
    block = next((block for block in file.blocks(_BLOCK) if not block.isascii()), None)
    if block is None:
        return file.head(_BLOCK)
    plain = block.decode("ascii", "replace").index("\ufffd")
    line = block.rfind(b"\n", 0, plain) + 1
    return block[line - line % 4 :] + file.stream.read(2 * _BLOCK)  # UTF-16 and UTF-32 stay aligned


def _first_undecodable_line(file: File, codec: str) -> int:
    decoder, line = codecs.getincrementaldecoder(codec)(), 1
    try:
        for piece in file.stream:
            line += decoder.decode(piece).count("\n")
    except UnicodeError:
        pass
    return line
