"""A column of image files, as squares of RGB bytes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurra import limits
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.errors import DataError, import_extra
from recurra.stored import stored

IMAGE_FILE = r"(?i)\.(png|jpe?g|gif|bmp|webp|tiff?)\s*$"
FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")


@stored("image")
@dataclass(frozen=True)
class ImageInput:
    column: str
    side: int

    def encode(self, table: Table) -> np.ndarray:
        """[rows, side, side, 3]: upright, on white, and stretched to the square."""
        pillow, operations = (import_extra(f"PIL.{name}", "images", "Reading images") for name in ("Image", "ImageOps"))
        images = np.empty((len(table), self.side, self.side, 3), np.uint8)
        for row, cell in enumerate(as_text(table, self.column)):
            with _open_image(table, row, cell, self.column) as image:
                image.draft(None, (2 * self.side, 2 * self.side))  # a large JPEG is decoded at a fraction of its size
                upright = operations.exif_transpose(image)
                if upright.mode.startswith("I;16"):  # converting would clip it
                    upright = pillow.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                square = upright.convert("RGBA").resize((self.side, self.side), reducing_gap=2.0)
                images[row] = pillow.alpha_composite(pillow.new("RGBA", square.size, "white"), square).convert("RGB")
        return images


def usual_side(table: Table, column: str) -> float:
    """The median of the longer sides of the first images."""
    sides = []
    for row, cell in enumerate(as_text(table, column).head(50)):
        with _open_image(table, row, cell, column) as image:
            sides.append(max(image.size))
    return float(np.median(sides))


@contextmanager
def _open_image(table: Table, row: int, cell: str | None, column: str) -> Iterator[Any]:
    pillow = import_extra("PIL.Image", "images", "Reading images")
    if not cell:
        raise DataError(f"{table.locate(row)} names no image in {column!r}. Fill it in, or remove the row.")
    path = table.media_path(row, cell)
    too_large = f"{path} has over {limits.IMAGE_PIXELS // 10**6} million pixels, the limit for an image. Shrink it."
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(path, formats=FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise DataError(too_large)
            yield image
    except pillow.DecompressionBombError as error:
        raise DataError(too_large) from error
    except DataError:
        raise
    except (OSError, ValueError, SyntaxError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise table.unopened_media(row, path, error) from error
        raise DataError(f"{path} ({table.locate(row)}) cannot be read as an image. Save it as PNG or JPEG.") from error
