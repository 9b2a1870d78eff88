"""Sensors as frames for a causal model: each row's values, and how they stand against their own recent past.

Levels drift from day to day and differ between machines. A change against a running mean means the same on all of them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np

from recurra.data.reading import read_table
from recurra.data.scratch import joined
from recurra.data.steps import Steps
from recurra.features.labels import Label
from recurra.features.numbers import Number, squash
from recurra.features.series import encode_channels, fit_channels
from recurra.stored import stored

SPANS = (4, 16, 64, 256)  # steps that the running means remember
_MOST_VALUES = 200_000_000
# A block's closed form divides by a decay to this power, which float64 must hold.
_BLOCK = 512
Memory = dict[str, np.ndarray]


def useful_spans(steps: Steps, columns: int) -> list[int]:
    spans = [span for span in SPANS if span <= 2 * np.median(steps.lengths)]
    return spans[: _MOST_VALUES // (len(steps.table) * columns)]


@stored("trends")
@dataclass(frozen=True)
class TrendInput:
    """A frame is the channels, then for each span a trend of each number: a running mean less the next slower one."""

    channels: list[Number | Label]
    spans: list[int]
    scales: np.ndarray  # each trend's size in training

    @classmethod
    def fit(cls, steps: Steps, kinds: dict[str, str], spans: list[int]) -> Self:
        numbers = list(kinds.values()).count("number")
        unscaled = cls(fit_channels(steps.table, kinds), spans, np.ones(len(spans) * numbers, np.float32))
        trends = (frames[:, unscaled.level_width :] for frames in unscaled._frames(steps))
        sizes = np.sqrt(sum(np.square(part).sum(axis=0, dtype=np.float64) for part in trends) / len(steps.table))
        return replace(unscaled, scales=np.where(sizes > 1e-6, sizes, 1).astype(np.float32))

    @property
    def kinds(self) -> dict[str, str]:
        return {channel.column: channel.kind for channel in self.channels}

    @property
    def level_width(self) -> int:
        return sum(channel.input_width for channel in self.channels)

    @property
    def width(self) -> int:
        return self.level_width + len(self.scales)

    @cached_property
    def number_places(self) -> np.ndarray:
        """Where a frame has each number's level."""
        firsts = np.cumsum([0, *(channel.input_width for channel in self.channels)])[:-1]
        return firsts[[isinstance(channel, Number) for channel in self.channels]]

    def encode(self, steps: Steps) -> np.ndarray:
        """[steps, width]. No frame depends on a later step."""
        return joined(self._frames(steps))

    def _frames(self, steps: Steps) -> Iterator[np.ndarray]:
        done, memory = 0, self.first_memory()
        for levels in encode_channels(self.channels, steps.table, steps.lengths):
            frames = np.empty((len(levels), self.width), np.float32)
            frames[:, : self.level_width] = levels
            if len(self.scales):
                values, starts = levels[:, self.number_places], steps.starts - done
                firsts = set(starts[(starts >= 0) & (starts < len(levels))].tolist())
                for start, end in pairwise(sorted({*firsts, *range(0, len(levels), _BLOCK), len(levels)})):
                    memory = self.first_memory() if start in firsts else memory
                    frames[start:end, self.level_width :] = self._trends(values[start:end], memory)
            done += len(levels)
            yield frames

    def first_memory(self) -> Memory:
        numbers = len(self.number_places)
        return {"known": np.zeros(numbers), "sums": np.zeros((len(self.spans), numbers + 1))}

    def encode_next(self, row: Mapping[str, Any], memory: Memory) -> np.ndarray:
        """The frame that `encode` gives a row after those that left this `memory`, which is updated."""
        blocks: list[Any] = []
        numbers = []
        for channel in self.channels:
            value = row[channel.column]
            if isinstance(channel, Label):
                if str(value) in channel.classes:
                    blocks.append([name == str(value) for name in channel.classes])
                else:
                    blocks.append(channel.entries(read_table({channel.column: [value]})).dense()[0])
                continue
            if isinstance(value, Real) and not math.isinf(value):
                numbers.append((float(value) - channel.mean) / channel.scale)
            else:
                numbers.append(channel.standardised(read_table({channel.column: [value]}))[0])
            blocks.append([0.0, math.isnan(numbers[-1])][: channel.input_width])
        levels = np.concatenate(blocks).astype(np.float32)
        memory["known"] = np.where(np.isnan(numbers), memory["known"], numbers)
        levels[self.number_places] = squash(memory["known"])
        return np.concatenate([levels, self._trends(levels[None, self.number_places], memory)[0]], dtype=np.float32)

    def _trends(self, values: np.ndarray, memory: Memory) -> np.ndarray:
        """For a sequence's next steps, [steps, numbers]."""
        # Beside the values, a column of ones sums the weights, so a mean is right from the first step on.
        terms = np.column_stack([values, np.ones(len(values))])[:, None]
        fades = self._fades[: len(values)]
        sums = fades * (memory["sums"] + np.cumsum(terms / fades, axis=0))
        memory["sums"] = sums[-1]
        means = np.concatenate([values[:, None], sums[..., :-1] / sums[..., -1:]], axis=1)
        return squash((means[:, :-1] - means[:, 1:]).reshape(len(values), -1) / self.scales)

    @cached_property
    def _fades(self) -> np.ndarray:
        return ((1 - 1 / np.array(self.spans)) ** np.arange(1, _BLOCK + 1)[:, None])[..., None]
