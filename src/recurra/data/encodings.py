"""From bytes to text."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import chardet

from recurra.data.files import File
from recurra.errors import DataError

UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*UNICODE_ENCODINGS, "cp949", "cp1252", "cp932", "cp1251")
_BLOCK = 1 << 16
_WHOLE_FOR_A_DAMAGED = 2


@contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """The file's text with its line ends as they are, and without a byte-order mark."""
    encoding = encoding or _detect(file)
    file.stream.seek(0)
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        text = io.TextIOWrapper(file.stream, codec, newline="")
    except LookupError as error:
        raise DataError(f"--encoding {encoding} is not known. Usual ones are utf-8, cp949 and utf-16.") from error
    try:
        yield text
    except UnicodeError as error:
        raise DataError(
            f"{file.name} line {_first_undecodable_line(file, codec)} is not valid {encoding} text: it has a damaged "
            "byte, or is in another encoding. Correct or remove the line; or, if the whole file is in another "
            "encoding, name that with --encoding (such as cp949 or latin-1)."
        ) from error
    finally:
        text.detach()


def _detect(file: File) -> str:
    sample = _telling_bytes(file)
    if _is_damaged_utf8(sample):
        return "utf-8"
    if found := chardet.detect(sample, max_bytes=_BLOCK, include_encodings=_ENCODINGS)["encoding"]:
        return found
    raise DataError(
        f"{file.name} is neither text nor a format that Recurra reads. "
        "Save it as CSV, xlsx, JSON Lines or Parquet; if it is text, name its encoding with --encoding."
    )


def _is_damaged_utf8(sample: bytes) -> bool:
    """chardet rules UTF-8 out for one bad byte, and a legacy encoding would then garble all the good ones."""
    text = sample.decode(errors="surrogateescape")
    damaged = len(re.findall("[\udc80-\udcff]{1,3}", text))
    if not damaged or b"\0" in sample:
        return False
    # Bytes of cp949 often make a character of UTF-8 by chance, but seldom one of these common ones.
    return len(re.findall("[\xa0-\xff\u0430-\u044f\u2000-\ud7a3]", text)) >= _WHOLE_FOR_A_DAMAGED * damaged


def _telling_bytes(file: File) -> bytes:
    """From the first line that is not ASCII: chardet judges by a sample, and a plain start says nothing of the rest."""
    block = next((block for block in file.blocks(_BLOCK) if not block.isascii()), None)
    if block is None:
        return file.head(_BLOCK)
    plain = block.decode("ascii", "replace").index("\ufffd")
    line = block.rfind(b"\n", 0, plain) + 1
    return block[line - line % 4 :] + file.stream.read(2 * _BLOCK)  # UTF-16 and UTF-32 stay aligned


def _first_undecodable_line(file: File, codec: str) -> int:
    file.stream.seek(0)
    decoder, line = codecs.getincrementaldecoder(codec)(), 1
    try:
        for piece in file.stream:
            line += decoder.decode(piece).count("\n")
    except UnicodeError:
        pass
    return line
