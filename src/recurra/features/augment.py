"""Random changes to frames that leave their meaning alone, so that a few rows teach more."""

import numpy as np

_NOISE, _GAIN, _WARP, _MASKED = 0.05, 0.05, 0.05, 0.15


def vary_frames(frames: np.ndarray, lengths: np.ndarray, kind: str, random: np.random.Generator) -> np.ndarray:
    """`frames` is [batch, time, width], zero past `lengths`, and so is the result."""
    batch, time, width = frames.shape
    last = np.maximum(lengths - 1, 0)[:, None]
    # A smooth warp of time that keeps both ends where they are.
    place = np.minimum(np.arange(time), last) / np.maximum(last, 1)
    bend = _WARP * random.standard_normal((2, batch, 1))
    source = np.clip(place + bend[0] * np.sin(np.pi * place) + bend[1] / 2 * np.sin(2 * np.pi * place), 0, 1) * last
    varied = frames[np.arange(batch)[:, None], np.rint(source).astype(np.int64)]
    varied *= 1 + _GAIN * random.standard_normal((batch, 1, 1), np.float32)
    varied += _NOISE * random.standard_normal(frames.shape, np.float32)
    if kind == "audio":
        varied *= _outside_a_band(np.full(batch, width), width, random)[:, None, :]
        varied *= _outside_a_band(lengths, time, random)[:, :, None]
    varied[np.arange(time) >= lengths[:, None]] = 0
    return varied


def _outside_a_band(extents: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    widths = random.random(len(extents)) * _MASKED * extents
    offsets = np.arange(size) - (random.random(len(extents)) * (extents - widths))[:, None]
    return (offsets < 0) | (offsets >= widths[:, None])
