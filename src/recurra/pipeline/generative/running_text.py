"""Running text: how to tell it from independent lines, split it, and cut it into windows."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recurra.features.text import Script

_VALID_SHARE, _MOST_VALID_CHARACTERS = 0.03, 200_000
_MOST_PASSAGES, _SHORTEST_PASSAGE = 16, 2000
_NEIGHBOURS = 3
_LONG_LINE = 1000
# So that the model also learns to start from nothing, as it must at a prompt.
_FRESH_STARTS = 0.02


def is_running(lines: Sequence[str], script: Script) -> bool:
    """Whether lines continue each other: neighbours then share more of their rarer words than strangers do."""
    lines = [line for line in lines if line]
    if sum(map(len, lines)) > _LONG_LINE * len(lines) and (script != "symbols" or len(lines) < 10):
        return True
    # A sorted list has neighbours that are alike too.
    if sum(a.lower() > b.lower() for a, b in pairwise(lines)) < 0.02 * len(lines):
        return False
    if 10 * len(set(lines)) < len(lines) and sum(line.count(" ") for line in lines) < 3 * len(lines):
        # A log with an event a line.
        return True
    if script == "symbols" or all(" " not in line for line in lines):
        return False
    words = [set(re.findall(r"\w+", line.lower())) for line in lines]
    counts = Counter(word for line in words for word in line)
    rare = [{word for word in line if counts[word] <= max(4, len(lines) // 100)} for line in words]

    def shared(order: list[set[str]]) -> int:
        return sum(len(a & b) for back in range(1, _NEIGHBOURS + 1) for a, b in zip(order, order[back:], strict=False))

    strangers = shared([rare[row] for row in np.random.default_rng(0).permutation(len(rare))])
    return shared(rare) > 1.5 * strangers + 3 * strangers**0.5


def split_passages(lines: list[str]) -> tuple[list[str], list[str]]:
    """Training and validation lines. One long passage would take a whole chapter's names out of training."""
    text = "\n".join(lines).rstrip()
    held = max(1, min(_MOST_VALID_CHARACTERS, round(_VALID_SHARE * len(text))))
    count = int(np.clip(held // _SHORTEST_PASSAGE, 1, _MOST_PASSAGES))
    size, edges = held // count, [0]
    for number in range(count):
        middle = (2 * number + 1) * len(text) // (2 * count)
        edges.append(_next_break(text, middle, size))
        edges.append(_next_break(text, edges[-1] + size, size))
    parts = [text[start:end].removesuffix("\n") for start, end in pairwise([*edges, len(text)])]
    train, valid = ("\n".join(parts[side::2]).split("\n") for side in (0, 1))
    return train, valid


def _next_break(text: str, place: int, reach: int) -> int:
    """The start of a line if one is near, or else of a word."""
    found = (text.find(mark, place, place + max(reach, _LONG_LINE // 10)) + 1 for mark in "\n ")
    return next(filter(None, found), place)


@dataclass(frozen=True)
class Windows:
    """One epoch. The text is a ring, which `streams` readers go round from evenly spaced, shifting places."""

    tokens: np.ndarray
    streams: int
    window: int
    seed: int
    number: int

    @property
    def _shape(self) -> tuple[int, int]:
        """The streams and the window, made smaller where one step would go round the text more than once."""
        streams = min(self.streams, len(self.tokens))
        return streams, min(self.window, -(-len(self.tokens) // streams))

    def __len__(self) -> int:
        return -(-len(self.tokens) // math.prod(self._shape))

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        random, count = np.random.default_rng([self.seed, self.number]), len(self.tokens)
        streams, window = self._shape
        starts = random.integers(count) + np.arange(streams) * count // streams
        places = starts[:, None, None] + np.arange(window)[:, None] + [-1, 0]
        for step in range(len(self)):
            yield {
                "teacher": torch.from_numpy(self.tokens[(places + step * window) % count]),
                "teacher.lengths": torch.full((streams,), window),
                "keep": torch.from_numpy(random.random(streams) >= _FRESH_STARTS).float(),
            }
