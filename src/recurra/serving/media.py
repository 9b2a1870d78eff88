"""Images and sound, which come as base64. The model reads them from files that the server alone has named."""

import base64
import io
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recurra.errors import DataError, import_extra
from recurra.features.images import FORMATS

# A pixel, and a moment of silence.
BLANKS = {
    "image": "R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs=",
    "audio": "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQQAAACAgICA",
}
# A few bytes can unpack to gigabytes. A request may hold this much, counted in pixels.
MOST_PIXELS, MOST_SECONDS = 100_000_000, 600
_SAMPLES_A_SECOND = 2 * 48_000  # sound with more counts as longer
_DATA_URL = re.compile(r"^data:[^,]{0,100};base64,")


def decode(cell: Any, kind: str, place: str) -> tuple[bytes, float]:
    """The file's content, and the share of a request's allowance that it takes once unpacked."""
    try:
        content = base64.b64decode("".join(_DATA_URL.sub("", cell).split()), validate=True)
        return content, _image_share(content) if kind == "image" else _sound_share(content)
    except (TypeError, ValueError, OSError, SyntaxError) as error:
        wanted = "an image, such as a PNG or JPEG file" if kind == "image" else "sound, such as a WAV or FLAC file"
        raise DataError(
            f"{place} must be the bytes of {wanted}, in base64 or as a data: URL. The server opens no path or address."
        ) from error


@contextmanager
def as_files(rows: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """The rows with a temporary file's path in place of each cell of bytes."""
    with tempfile.TemporaryDirectory(prefix="recurra-") as folder:

        def stored(number: int, place: int, cell: Any) -> Any:
            if not isinstance(cell, bytes):
                return cell
            path = Path(folder, f"{number}-{place}")
            path.write_bytes(cell)
            return str(path)

        try:
            yield [
                {name: stored(number, place, cell) for place, (name, cell) in enumerate(row.items())}
                for number, row in enumerate(rows)
            ]
        except DataError as error:
            raise DataError(re.sub(rf"{re.escape(folder)}.\d+-\d+", "The file", str(error))) from error


def _image_share(content: bytes) -> float:
    pillow = import_extra("PIL.Image", "images", "Reading images")
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(io.BytesIO(content), formats=FORMATS) as image:
            return image.width * image.height / MOST_PIXELS
    except pillow.DecompressionBombError:
        return float("inf")


def _sound_share(content: bytes) -> float:
    soundfile = import_extra("soundfile", "audio", "Reading sound")
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as sound:
            seconds = sound.frames / min(sound.samplerate, _SAMPLES_A_SECOND / sound.channels)
    except soundfile.SoundFileError as error:
        raise ValueError(error) from error
    return seconds / MOST_SECONDS
