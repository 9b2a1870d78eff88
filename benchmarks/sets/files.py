"""Reading the packed sources."""

import io
import lzma
import tarfile
from collections.abc import Iterator
from pathlib import Path

SPLITS = {"train": "train", "dev": "valid", "test": "test"}


def unpack(path: Path) -> bytes:
    return lzma.decompress(path.with_name(f"{path.name}.xz").read_bytes())


def lines(path: Path, encoding: str = "utf-8") -> list[str]:
    return unpack(path).decode(encoding).replace("\r\n", "\n").rstrip("\n").split("\n")


def members(path: Path, suffix: str) -> Iterator[tuple[Path, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(unpack(path))) as archive:
        for member in archive:
            if member.isfile() and member.name.endswith(suffix):
                yield Path(member.name), archive.extractfile(member).read()


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
