"""Batched beam search. A beam of one is greedy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recurra.decoding.repeats import Repeats
from recurra.engine import END, Arrays, Engine

_FORBIDDEN = np.float32(-1e5)
_GROUP = 32


class Hypothesis(NamedTuple):
    score: float  # the log-probability over the length to the penalty's power
    log_prob: float
    tokens: list[int]


@dataclass(frozen=True, kw_only=True)
class Search:
    beam: int
    length_penalty: float
    banned: Sequence[int] = ()

    def run(self, engine: Engine, sources: Arrays, caps: np.ndarray, repeats: np.ndarray) -> list[list[Hypothesis]]:
        """Each source's finished hypotheses, best first, of at most its `caps` tokens and `repeats` (see `Repeats`)."""
        finished: list[list[Hypothesis]] = [[] for _ in caps]
        state, rows, guard = engine.start(sources), np.arange(len(caps)), Repeats.start(repeats)
        tokens = parents = np.zeros((len(rows), 1), np.int64)
        totals, history = np.zeros((len(rows), 1), np.float32), np.zeros((len(rows), 1, 0), np.int64)
        # The best score that each row has finished with, and how many hypotheses it has finished.
        best, counts = np.full(len(rows), -np.inf), np.zeros(len(rows), np.int64)
        while len(rows):
            outputs, state = engine.step({"tokens": tokens, "parents": parents}, state)
            totals, parents, tokens = self._candidates(
                outputs["log_probs"], totals, guard, history.shape[2] >= caps[rows]
            )
            divisor = (history.shape[2] + 1) ** self.length_penalty
            ends = (tokens == END) & (totals > _FORBIDDEN)
            for at, rank in zip(*np.nonzero(ends[:, : self.beam]), strict=True):
                total, row = float(totals[at, rank]), rows[at]
                finished[row].append(Hypothesis(total / divisor, total, history[at, parents[at, rank]].tolist()))
                best[row], counts[row] = max(best[row], total / divisor), counts[row] + 1

            totals = np.where(tokens == END, 2 * _FORBIDDEN, totals)
            each, kept = np.arange(len(rows))[:, None], np.argsort(-totals, axis=1, kind="stable")[:, : self.beam]
            totals, parents, tokens = totals[each, kept], parents[each, kept], tokens[each, kept]
            history = np.concatenate([history[each, parents], tokens[..., None]], axis=2)
            guard = guard.after(parents, tokens)
            # Poor hypotheses often finish first, so a row also goes on while a live one is ahead of them all.
            going = (totals[:, 0] > _FORBIDDEN) & ((counts[rows] < self.beam) | (totals[:, 0] / divisor > best[rows]))
            if not going.all():
                left = np.flatnonzero(going)
                state, guard = engine.select(state, left), guard.select(left)
                rows, totals, history = rows[left], totals[left], history[left]
                parents, tokens = parents[left], tokens[left]
        return [sorted(found, reverse=True) or [Hypothesis(-np.inf, -np.inf, [])] for found in finished]

    def _candidates(
        self, log_probs: np.ndarray, totals: np.ndarray, guard: Repeats, must_end: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best extensions of each row, as totals, parents and tokens. Twice the beam, since half may end."""
        log_probs[..., self.banned] = _FORBIDDEN
        guard.forbid(log_probs, _FORBIDDEN)
        log_probs[must_end, :, END + 1 :] = 2 * _FORBIDDEN
        sums, places = largest(log_probs, totals, 2 * self.beam)
        return sums, *np.divmod(places, log_probs.shape[2])


def largest(values: np.ndarray, offsets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` largest of `values + offsets[..., None]`, falling, and their places in the flattened row."""
    rows, live, size = values.shape
    each, groups = np.arange(rows)[:, None], size // _GROUP
    if live * groups <= 2 * count:
        places, sums = np.tile(np.arange(live * size), (rows, 1)), (values + offsets[..., None]).reshape(rows, -1)
    else:
        # They lie in the groups with the largest maxima. One vectorised pass finds those: a partition is slow.
        peaks = values[..., : groups * _GROUP].reshape(rows, live, _GROUP, groups).max(axis=2) + offsets[..., None]
        owners, firsts = np.divmod(_top(peaks.reshape(rows, -1), count), groups)
        members = (owners * size + firsts)[..., None] + groups * np.arange(_GROUP)
        ungrouped = (size * np.arange(live)[:, None] + np.arange(groups * _GROUP, size)).ravel()
        places = np.hstack([members.reshape(rows, -1), np.tile(ungrouped, (rows, 1))])
        sums = values.take(places + each * (live * size)) + offsets.take(places // size + each * live)
    chosen = _top(sums, count)
    sums, places = sums[each, chosen], places[each, chosen]
    order = np.lexsort((places, -sums))
    return sums[each, order], places[each, order]


def _top(values: np.ndarray, count: int) -> np.ndarray:
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, -count:]
