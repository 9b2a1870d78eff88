"""How likely a language model finds sequences of any length, in bounded memory."""

import math
from dataclasses import dataclass

import numpy as np

from recurra.batching import sorted_batches
from recurra.engine import END, Engine
from recurra.features.written import blank_batch, teacher
from recurra.scoring.metrics import Scores
from recurra.sequences import Ragged, runs

_BATCH_ROWS, _BATCH_STEPS = 256, 8192
_EXPORTED_STEPS = 2048  # a graph holds every step's whole distribution at once


@dataclass(frozen=True)
class Likelihood:
    log_probs: np.ndarray  # of every token, flat
    next_tokens: np.ndarray  # for each sequence, the likeliest token had its last line gone on
    next_log_probs: np.ndarray
    state: np.ndarray | None  # after the last sequence


def likelihood(engine: Engine, sequences: Ragged, banned: list[int], state: np.ndarray | None = None) -> Likelihood:
    """Every sequence is read from a blank state, but the first from `state`, if that is given."""
    count, last_state, steps = len(sequences), None, teacher(sequences)
    log_probs = np.zeros(len(sequences.values), np.float32)
    next_tokens, next_log_probs = np.zeros(count, np.int64), np.zeros(count, np.float32)
    for rows in sorted_batches(sequences.lengths, np.arange(count), _BATCH_ROWS, _BATCH_ROWS * _BATCH_STEPS):
        h = np.array(engine.dump(engine.start(blank_batch(len(rows))))["h"])
        if state is not None:
            h[rows == 0] = state
        (padded, whole), size = steps.pad(rows), (_EXPORTED_STEPS if engine.exported else _BATCH_STEPS) // len(rows)
        for start in range(0, padded.shape[1], size):
            window, lengths = np.ascontiguousarray(padded[:, start : start + size]), (whole - start).clip(0, size)
            outputs = engine.run({"teacher": window, "teacher.lengths": lengths, "h": h})
            real = np.arange(window.shape[1]) < lengths[:, None]
            log_probs[runs(sequences.offsets[rows] + start, lengths)] = outputs["log_probs"][real]
            h, following = outputs["h"], outputs["following"][lengths > 0]
            following[:, [END, *banned]] = -np.inf
            next_tokens[rows[lengths > 0]], next_log_probs[rows[lengths > 0]] = following.argmax(1), following.max(1)
        last_state = h[rows == count - 1] if count - 1 in rows else last_state
    return Likelihood(log_probs, next_tokens, next_log_probs, last_state)


@dataclass
class Totals:
    """Running sums, and the scores that they give."""

    model: float = 0.0
    baseline: float = 0.0
    tokens: int = 0
    characters: int = 0
    unknown: int = 0

    def scores(self, log_prob: float) -> Scores:
        loss = -log_prob / self.tokens
        return {
            "perplexity": math.exp(min(loss, 700)),
            "loss": loss,
            "loss_per_character": -log_prob / self.characters,
            "tokens": self.tokens,
            "unknown_rate": self.unknown / self.tokens,
        }
