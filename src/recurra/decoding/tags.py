"""The best tags that a set of rules allows, for a batch of sequences."""

from typing import NamedTuple

import numpy as np

from recurra.batching import sorted_batches
from recurra.sequences import Ragged, runs

_MOST_CELLS = 2_000_000
_MOST_STEPS = 65_536


class Rules(NamedTuple):
    """Zero where something is allowed, and minus infinity where it is not."""

    first: np.ndarray  # [states]
    follows: np.ndarray  # [state, the next state]
    last: np.ndarray  # [states]


def decode(scores: Ragged, rules: Rules, *, causal: bool) -> np.ndarray:
    """A state for each step of `scores`, [steps, states]. A causal choice never depends on a later step."""
    states = np.zeros(len(scores.values), np.int64)
    size = max(1, _MOST_CELLS // rules.follows.size)
    for rows in sorted_batches(scores.lengths, np.arange(len(scores)), size, _MOST_STEPS):
        padded, lengths = scores.pad(rows)
        paths = _greedy(padded, rules) if causal else _viterbi(padded, lengths, rules)
        states[runs(scores.offsets[rows], lengths)] = paths[np.arange(paths.shape[1]) < lengths[:, None]]
    return states


def _greedy(scores: np.ndarray, rules: Rules) -> np.ndarray:
    paths, allowed = np.zeros(scores.shape[:2], np.int64), rules.first
    for step in range(scores.shape[1]):
        paths[:, step] = (scores[:, step] + allowed).argmax(axis=1)
        allowed = rules.follows[paths[:, step]]
    return paths


def _viterbi(scores: np.ndarray, lengths: np.ndarray, rules: Rules) -> np.ndarray:
    """`lengths` must be rising."""
    rows, steps = np.arange(len(scores)), scores.shape[1]
    firsts = np.searchsorted(lengths, np.arange(steps), side="right")  # the rows from here on have that step
    best, sources = scores[:, 0] + rules.first.astype(np.float64), np.zeros(scores.shape, np.int32)
    for step in range(1, steps):
        going = slice(firsts[step], None)
        candidates = best[going, None, :] + rules.follows.T
        sources[going, step] = candidates.argmax(axis=2)
        best[going] = np.take_along_axis(candidates, sources[going, step, :, None], 2)[..., 0] + scores[going, step]
    paths, states = np.zeros(scores.shape[:2], np.int64), (best + rules.last).argmax(axis=1)
    for step in reversed(range(steps)):
        going = slice(firsts[step], None)
        paths[going, step] = states[going]
        states[going] = sources[rows[going], step, states[going]]
    return paths
