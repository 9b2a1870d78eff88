"""A column of sound files, as log-mel frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from recurra import limits
from recurra.data.table import Table
from recurra.data.values import as_text
from recurra.errors import DataError, import_extra
from recurra.sequences import Ragged
from recurra.stored import stored

_HIGHEST_RATE = 16_000
_WINDOW_SECONDS, _HOP_SECONDS = 0.025, 0.010
# Nats kept below a clip's loudest band: about 60 dB. Measured from the peak, loudness does not matter.
_DYNAMIC_RANGE = 14.0


@stored("audio")
@dataclass(frozen=True)
class AudioInput:
    column: str
    rate: int
    width: int = 40

    kind: ClassVar[str] = "audio"

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Work at the lowest rate among the files, so that a class cannot be told by its bandwidth."""
        rates = [_HIGHEST_RATE]
        for row, cell in enumerate(as_text(table, column)):
            if cell:
                with _open_sound(table, row, cell) as sound:
                    rates.append(sound.samplerate)
        return cls(column, max(4000, min(rates)))

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def encode(self, table: Table) -> Ragged:
        soxr = import_extra("soxr", "audio", "Reading sound")
        clips = []
        for row, cell in enumerate(as_text(table, self.column)):
            samples = np.zeros(0, np.float32)
            if cell:
                with _open_sound(table, row, cell) as sound:
                    samples = np.nan_to_num(sound.read(dtype="float32", always_2d=True).mean(axis=1))
                    if sound.samplerate != self.rate:
                        samples = soxr.resample(samples, sound.samplerate, self.rate)
            clips.append(self._log_mel(samples))
        return Ragged.from_rows(clips)

    def _log_mel(self, samples: np.ndarray) -> np.ndarray:
        if not len(samples):
            return np.zeros((0, self.width), np.float32)
        window = np.hanning(round(_WINDOW_SECONDS * self.rate)).astype(np.float32)
        padded = np.pad(samples - samples.mean(), len(window) // 2 + 1)
        frames = np.lib.stride_tricks.sliding_window_view(padded, len(window))[:: round(_HOP_SECONDS * self.rate)]
        power = np.abs(np.fft.rfft(frames * window, 2 * (len(self._filters) - 1))) ** 2
        energy = np.log(power @ self._filters + 1e-20)
        relative = np.maximum(energy - max(energy.max(), -20.0), -_DYNAMIC_RANGE)
        return (4 * relative / _DYNAMIC_RANGE + 2.5).astype(np.float32)

    @cached_property
    def _filters(self) -> np.ndarray:
        """Triangles that are evenly spaced in mels, [frequencies, width]."""
        size = 1 << round(_WINDOW_SECONDS * self.rate).bit_length()
        mels = np.log1p(np.fft.rfftfreq(size, 1 / self.rate) / 700)
        # The top of the band is left out, because resamplers differ there.
        centres, spacing = np.linspace(0, np.log1p(0.46 * self.rate / 700), self.width + 2, retstep=True)
        return np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing).astype(np.float32)


@contextmanager
def _open_sound(table: Table, row: int, cell: str) -> Iterator[Any]:
    soundfile = import_extra("soundfile", "audio", "Reading sound")
    path = table.media_path(row, cell)
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            if sound.frames > min(limits.SOUND_SECONDS * sound.samplerate, limits.SOUND_SAMPLES / sound.channels):
                raise DataError(
                    f"{path} ({table.locate(row)}) is past the limit for a clip: {limits.SOUND_SECONDS // 60} minutes, "
                    f"and {limits.SOUND_SAMPLES // 10**6} million samples over all channels. Cut it up."
                )
            yield sound
    except OSError as error:
        raise table.unopened_media(row, path, error) from error
    except soundfile.SoundFileError as error:
        raise DataError(f"{path} ({table.locate(row)}) cannot be read as sound. Save it as WAV or FLAC.") from error
