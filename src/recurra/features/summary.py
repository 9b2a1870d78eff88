"""A sequence of frames as a fixed set of numbers, for the linear model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recurra.features.numbers import squash
from recurra.features.sparse import Sparse
from recurra.sequences import Ragged, slices_within
from recurra.stored import stored

_MOST_SEGMENTS, _MOST_SEGMENT_FEATURES = 32, 400
_VALUES_A_PART = 1_000_000


@stored("frame_summary")
@dataclass(frozen=True)
class FrameSummary:
    """Each channel's mean over equal segments, its spread, extremes, ends and roughness, and the length."""

    sequence: str
    segments: int
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, sequence: str, frames: Ragged) -> Self:
        affordable = _MOST_SEGMENT_FEATURES // frames.values.shape[1]
        segments = max(1, min(_MOST_SEGMENTS, affordable, int(np.median(frames.lengths))))
        summary = _summarise(frames, segments)
        spread = summary.std(axis=0)
        return cls(sequence, segments, summary.mean(axis=0), np.where(spread > 1e-6, spread, 1))

    @property
    def width(self) -> int:
        return len(self.mean)

    def encode(self, frames: Ragged) -> Sparse:
        """Scaled so that a row has about length one, as a text's n-grams do."""
        return Sparse.from_dense(squash((_summarise(frames, self.segments) - self.mean) / self.scale) / self.width**0.5)


def _summarise(frames: Ragged, segments: int) -> np.ndarray:
    parts = list(slices_within(frames.lengths * frames.values.shape[1], _VALUES_A_PART))
    if len(parts) > 1:
        return np.vstack([_summarise(frames.take(np.arange(part.start, part.stop)), segments) for part in parts])
    channels = frames.values.shape[1]
    summary = np.zeros((len(frames), (segments + 6) * channels + 1))
    filled = np.flatnonzero(frames.lengths)
    if not len(filled):
        return summary
    values, starts, lengths = frames.values.astype(np.float64), frames.offsets[filled], frames.lengths[filled, None]
    sums = np.vstack([np.zeros(channels), values.cumsum(axis=0)])
    edges = lengths * np.arange(segments + 1) // segments
    first, last = edges[:, :-1], np.maximum(edges[:, 1:], edges[:, :-1] + 1)
    means = (sums[starts[:, None] + last] - sums[starts[:, None] + first]) / (last - first)[..., None]
    changes = np.abs(np.diff(values, axis=0, prepend=values[:1]))
    changes[starts] = 0

    def average(steps: np.ndarray) -> np.ndarray:
        return np.add.reduceat(steps, starts) / lengths

    summary[filled] = np.hstack(
        [
            means.reshape(len(filled), -1),
            np.sqrt(np.maximum(average(values**2) - average(values) ** 2, 0)),
            np.minimum.reduceat(values, starts),
            np.maximum.reduceat(values, starts),
            values[starts],
            values[starts + lengths[:, 0] - 1],
            average(changes),
            np.log(lengths),
        ]
    )
    return summary
