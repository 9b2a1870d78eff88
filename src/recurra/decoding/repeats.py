"""Keeps a decoder out of loops, while it may still repeat as much as its data does."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recurra.sequences import Ragged

PERIODS = np.arange(1, 13)


def longest_runs(rows: Ragged) -> np.ndarray:
    """[rows, periods]: the most tokens in a row that each equal the one a period before it."""
    owners, places = rows.owners(), np.arange(len(rows.values))
    runs = np.zeros((len(rows), len(PERIODS)), np.int64)
    for column, period in enumerate(PERIODS):
        same = np.zeros(len(places), bool)
        same[period:] = (rows.values[period:] == rows.values[:-period]) & (owners[period:] == owners[:-period])
        lengths = places - np.maximum.accumulate(np.where(same, 0, places))
        np.maximum.at(runs[:, column], owners[same], lengths[same])
    return runs


@dataclass(frozen=True)
class Repeats:
    limits: np.ndarray  # [rows, 1, periods]: the longest runs allowed
    runs: np.ndarray  # [rows, hypotheses, periods]
    recent: np.ndarray  # the same shape: each hypothesis's last tokens, latest first

    @classmethod
    def start(cls, limits: np.ndarray) -> Self:
        return cls(limits[:, None], np.zeros_like(limits[:, None]), np.full_like(limits[:, None], -1))

    def forbid(self, log_probs: np.ndarray, value: np.floating) -> None:
        rows, hypotheses, periods = np.nonzero((self.runs >= self.limits) & (self.recent > 0))
        log_probs[rows, hypotheses, self.recent[rows, hypotheses, periods]] = value

    def after(self, parents: np.ndarray, tokens: np.ndarray) -> "Repeats":
        each = np.arange(len(parents))[:, None]
        recent = self.recent[each, parents]
        runs = (self.runs[each, parents] + 1) * (recent == tokens[..., None])
        return Repeats(self.limits, runs, np.concatenate([tokens[..., None], recent[..., :-1]], axis=2))

    def select(self, rows: np.ndarray) -> "Repeats":
        return Repeats(self.limits[rows], self.runs[rows], self.recent[rows])
